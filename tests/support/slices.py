"""What the tests and the benchmark of slices share."""

import numpy as np
from ml_dtypes import bfloat16

from systolica.demo import INK, TRAINING_IMAGES, load


def all_reduce_bound(size, chips, ring, config):
    """Cycles for `size` bytes along one axis, from "How to Scale Your Model"."""
    rate, hop = config.link_bytes_per_cycle, config.link_latency_cycles
    if ring:
        return 2 * max(hop * chips / 2, size / (2 * rate))
    return 2 * (chips - 1) * size / (chips * rate)


def digits():
    """The images to train on with their labels, and those held out."""
    data = load("digits.npz")
    x, labels = data["images"].reshape(-1, 64).astype(np.float32) / INK, data["labels"]
    return (x[:TRAINING_IMAGES], labels[:TRAINING_IMAGES]), (
        x[TRAINING_IMAGES:],
        labels[TRAINING_IMAGES:],
    )


FUNCTIONS = {
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda y: y * (1 - y)),
}


def forward(parameters, x, function, operands=np.float64):
    """Each layer's input, and the last one's output. Products round to `operands` first."""
    values, count = [x.astype(np.float64)], len(parameters) // 2
    for k in range(count):
        a, b = (m.astype(operands).astype(float) for m in (values[-1], parameters[f"weights{k}"]))
        y = a @ b + parameters[f"bias{k}"]
        values.append(function(y) if k < count - 1 else y)
    return values


def exact_step(parameters, x, targets, activation, *, same_kinks=False):
    """The mean loss and its gradients, in float64. Integer targets are classes.

    With `same_kinks`, a ReLU is on where bfloat16 products would have it on.
    """
    (function, slope), count = FUNCTIONS[activation], len(parameters) // 2
    values = forward(parameters, x, function)
    sloped = forward(parameters, x, function, bfloat16 if same_kinks else np.float64)
    if targets.dtype.kind == "f":
        error = values.pop() - targets
        loss = (error**2).sum(1).mean() / 2
    else:
        chances = np.exp(values.pop())
        chances /= chances.sum(1, keepdims=True)
        wanted = np.eye(chances.shape[1])[targets]
        error, loss = chances - wanted, -np.log((chances * wanted).sum(1)).mean()
    gradients = {}
    for k in reversed(range(count)):
        gradients |= {f"weights{k}": values[k].T @ error / len(x), f"bias{k}": error.mean(0)}
        error = error @ parameters[f"weights{k}"].T * slope(sloped[k])
    return loss, gradients


def gradient_error(found, exact):
    """The largest, over the tensors, of the error's norm over the gradient's."""
    return max(np.linalg.norm(found[k] - exact[k]) / np.linalg.norm(exact[k]) for k in exact)
