"""One chip's part of a step of stochastic gradient descent on a multilayer perceptron."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from systolica_hdl.isa import Reduction

from ..compiler.graph.collectives import ChipBuilder
from ..ir import FLOAT32, INT32, Graph, IOTensor, State, Tensor, VectorOp
from ..numerics import float_math
from ..ops.matmul import ArrayMatMul
from ..ops.movement import concat, cut, reshape, transpose
from ..ops.reduce import reduce
from ..ops.vector import apply

ACTIVATIONS: dict[str, tuple[Callable[[Tensor], VectorOp], Callable[[Tensor], VectorOp]]] = {
    "relu": (lambda x: float_math.maximum(x, 0.0), lambda y: float_math.less(0.0, y, 1.0)),
    "tanh": (float_math.tanh, lambda y: float_math.subtract(1.0, float_math.multiply(y, y))),
    "sigmoid": (float_math.sigmoid, lambda y: float_math.multiply(float_math.subtract(1.0, y), y)),
}
"""Each function, and its derivative in terms of its own result."""


def _reduced(builder: ChipBuilder, x: Tensor, axis: int, how: Reduction = Reduction.SUM) -> Tensor:
    return reduce(builder, x, (axis,), how)


def _matmul(builder: ChipBuilder, a: Tensor, b: Tensor) -> Tensor:
    return builder.add(ArrayMatMul.of_floats(), a, b)


def _transposed(builder: ChipBuilder, x: Tensor) -> Tensor:
    return transpose(builder, x, (1, 0))


def _cross_entropy(builder: ChipBuilder, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its gradient."""
    numbers = np.arange(logits.shape[1], dtype=FLOAT32)
    classes = Tensor("classes", numbers.shape, FLOAT32, numbers)
    one_hot = apply(
        builder, lambda c, k: float_math.equal(c, float_math.from_integer(k), 1.0), classes, labels
    )
    shifted = apply(
        builder, float_math.subtract, logits, _reduced(builder, logits, 1, Reduction.MAX)
    )
    exponentials = apply(builder, float_math.exp, shifted)
    total = _reduced(builder, exponentials, 1)
    probabilities = apply(
        builder, float_math.multiply, exponentials, apply(builder, float_math.reciprocal, total)
    )
    label_logit = _reduced(builder, apply(builder, float_math.multiply, shifted, one_hot), 1)
    loss = apply(builder, float_math.subtract, apply(builder, float_math.log, total), label_logit)
    return loss, apply(builder, float_math.subtract, probabilities, one_hot)


def _squared_error(builder: ChipBuilder, y: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    error = apply(builder, float_math.subtract, y, targets)
    half_squares = apply(
        builder, lambda e: float_math.multiply(float_math.multiply(e, 0.5), e), error
    )
    return _reduced(builder, half_squares, 1), error


LOSSES = {"cross_entropy": _cross_entropy, "squared_error": _squared_error}


def step_graph(
    builder: ChipBuilder, sizes: Sequence[int], rows: int, activation: str, loss: str
) -> Graph:
    """One chip's graph for a training step: forward, loss, backward, all-reduce and update.

    It takes `rows` examples, and the input `present` is 1 for each that is not padding. It returns
    the mean loss and gradients of the whole batch. The weights and biases are states, and every
    chip updates its own copy.
    """
    x, present = Tensor("x", (rows, sizes[0]), FLOAT32), Tensor("present", (rows, 1), FLOAT32)
    targets, rate = Tensor("targets", (rows, sizes[-1]), FLOAT32), Tensor("rate", (1,), FLOAT32)
    if loss == "cross_entropy":
        targets = Tensor("targets", (rows, 1), INT32)
    layers = [
        (Tensor(f"weights{k}", shape, FLOAT32), Tensor(f"bias{k}", shape[1:], FLOAT32))
        for k, shape in enumerate(itertools.pairwise(sizes))
    ]
    function, derivative = ACTIVATIONS[activation]

    values = [x]
    for k, (weights, bias) in enumerate(layers):
        builder.begin(f"forward{k}", "FORWARD")
        y = apply(builder, float_math.add, _matmul(builder, values[-1], weights), bias)
        values.append(apply(builder, function, y) if k < len(layers) - 1 else y)
    builder.begin("loss", loss.upper())
    losses, error = (
        apply(builder, float_math.multiply, y, present)
        for y in LOSSES[loss](builder, values.pop(), targets)
    )
    sums = [_reduced(builder, losses, 0), _reduced(builder, present, 0)]
    for k, ((weights, _), h) in reversed(list(enumerate(zip(layers, values, strict=True)))):
        builder.begin(f"backward{k}", "BACKWARD")
        sums[:0] = _matmul(builder, _transposed(builder, h), error), _reduced(builder, error, 0)
        if k:
            error = _matmul(builder, error, _transposed(builder, weights))
            error = apply(builder, lambda e, y: float_math.multiply(e, derivative(y)), error, h)

    builder.begin("all_reduce", "ALL_REDUCE")
    flat = concat(builder, list(map(builder.flat, sums)), 0)
    total = builder.all_reduce(flat, builder.mesh.axes(builder.mesh.axis_names))
    builder.begin("update", "SGD")
    bounds = itertools.accumulate((each.size for each in sums), initial=0)
    *parts, count = (cut(builder, total, {0: range(*span)}) for span in itertools.pairwise(bounds))
    inverse_count = apply(builder, float_math.reciprocal, count)
    *gradients, mean = (apply(builder, float_math.multiply, part, inverse_count) for part in parts)
    negative_rate = apply(builder, float_math.negative, rate)
    states, outputs = [], [IOTensor.of(mean, "loss")]
    for before, gradient in zip(itertools.chain(*layers), gradients, strict=True):
        gradient = reshape(builder, gradient, before.shape)
        change = apply(builder, float_math.multiply, gradient, negative_rate)
        states.append(State(before, apply(builder, float_math.add, before, change), 0))
        outputs.append(IOTensor.of(gradient, before.name))
    return builder.graph(
        list(map(IOTensor.of, (x, targets, present, rate))), outputs, states=tuple(states)
    )
