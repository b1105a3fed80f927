"""ONNX's RNN, GRU and LSTM with random shapes and options."""

from dataclasses import dataclass

import numpy as np
import onnx

from .onnx_networks import Network
from .onnx_runtime import declare, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Each activation with its alpha and beta.
SQUASHING = [("Sigmoid",), ("Sigmoid",), ("HardSigmoid", 0.25, 0.4)]
IN_FIXED_POINT = [("Tanh",), ("Relu",), ("LeakyRelu", 0.2), ("Affine", 0.6, 0.1)]
IN_FIXED_POINT += [("ScaledTanh", 1.5, 0.7), ("Tanh",), *SQUASHING[1:]]
IN_FLOATS = [("Elu", 0.8), ("Softsign",), ("Softplus",), ("ThresholdedRelu", 0.02)]


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: dict
    expected: list
    steps: list
    """The scale of each output, if they are quantized."""


def recurrent(kind, seed, *, quantized=False, sizes=None, plain=False):
    """One operator, or if `quantized` one between QuantizeLinear and DequantizeLinear.

    `sizes` are the time steps, the batch, the input's width and the units. A `plain` operator has
    the usual activations.
    """
    arguments = kind, seed, sizes, plain
    model, feeds = _model(*arguments, [] if quantized else None, for_runtime=True)
    expected, steps = [*run_onnxruntime(model, feeds).values()], None
    if quantized:
        steps = [float(np.abs(y).max() / 110 + 1e-4) for y in expected]
        expected = [*run_onnxruntime(*_model(*arguments, steps, for_runtime=True)).values()]
    return Case(*_model(*arguments, steps, for_runtime=False), expected, steps)


def _model(kind, seed, sizes, plain, output_steps, *, for_runtime):
    """onnxruntime lacks `layout`, so it gets the operator between transpositions."""
    quantized, rng = output_steps is not None, np.random.default_rng([seed, GATES[kind]])
    steps, batch, depth, units = sizes or rng.integers(1, [7, 4, 12, 12]).tolist()
    layout, direction = seed // 3 % 2, ["forward", "reverse", "bidirectional"][seed % 3]
    count, width = 1 + (direction == "bidirectional"), GATES[kind] * units
    net = Network([batch, steps, depth] if layout else [steps, batch, depth], rng)
    feeds = {"x": net.samples()}

    def computed(values):
        feeds[name := f"input{len(feeds)}"] = values
        return name

    def swapped(x, order=(1, 0, 2)):
        return net.add("Transpose", x, perm=order) if layout and for_runtime else x

    def activation(x):
        return net.rounded(x, 0.025, net.pick(0, 9)) if quantized else x

    def state():
        values = 0.5 * net.normal(*((batch, count) if layout else (count, batch)), units)
        form = net.pick("absent", "constant", "computed")
        if form == "absent":
            return ""
        return swapped(activation(computed(values)) if form == "computed" else values)

    def weights(values):
        if net.pick(0, 0, 1) == 0:
            return values
        if not quantized:
            return computed(values)
        scales = np.abs(values).max((0, 2)) / 127
        integers = np.rint(values / scales[:, None]).astype(np.int8)
        return net.add("DequantizeLinear", integers, scales, axis=1)

    lengths = rng.integers(0, steps + 1, batch).astype(np.int32)
    lengths[0] = max(lengths[0], 1)
    inputs = [
        swapped(activation("x")),
        weights(net.normal(count, width, depth, over=depth)),
        weights(net.normal(count, width, units, over=units)),
        net.pick("", *[net.normal(count, 2 * width, over=4)] * 3),
        "" if plain else net.pick(lambda: "", lambda: lengths, lambda: computed(lengths))(),
        state(),
    ]
    options = {"hidden_size": units, "direction": direction} | net.pick({}, {}, {"clip": 0.9})
    if kind == "LSTM":
        inputs += [state(), net.pick("", net.normal(count, 3 * units, over=4))]
        options["input_forget"] = net.pick(0, 0, 1)
    if kind == "GRU":
        options["linear_before_reset"] = net.pick(0, 1)
    if not plain and net.pick(0, 1, 1):
        options |= _activations(net, kind, count, IN_FIXED_POINT + IN_FLOATS * (not quantized))
    options["layout"] = 0 if for_runtime else layout
    y, *last = net.add(kind, *inputs, outputs=2 + (kind == "LSTM"), **options)
    outputs = [swapped(y, (2, 0, 1, 3)), *map(swapped, last)]
    if output_steps:
        outputs = [net.rounded(*each, zero=-3) for each in zip(outputs, output_steps, strict=True)]
    model = net.model(*outputs)
    model.graph.input.extend(declare(name, x) for name, x in feeds.items() if name != "x")
    return model, feeds


def _activations(net, kind, directions, choices):
    roles = {"RNN": [choices], "GRU": [SQUASHING, choices], "LSTM": [SQUASHING, choices, choices]}
    picked = [net.pick(*each) for each in roles[kind] * directions]
    if kind == "RNN":  # which has an alpha and a beta for each direction
        picked = [(*each, 0.0, 0.0)[:3] for each in picked]
    options = {"activations": [each[0] for each in picked]}
    for index, name in (1, "activation_alpha"), (2, "activation_beta"):
        if values := [each[index] for each in picked if len(each) > index]:
            options[name] = values
    return options


def speech_network(kind, seed):
    """A convolution, two bidirectional layers and a dense one, joined as PyTorch exports them."""
    net, units = Network([1, 5, 12], seed), 9
    x = net.add("Transpose", net.add("Relu", net.conv("x", 7, kernel_shape=[3])), perm=[2, 0, 1])
    for depth in 7, 2 * units:
        shapes = (depth,), (units,)
        weights = [net.normal(2, GATES[kind] * units, *each, over=each[0]) for each in shapes]
        options = {"linear_before_reset": 1} if kind == "GRU" else {}
        bias = net.normal(2, 2 * GATES[kind] * units, over=9)
        y = net.add(
            kind, x, *weights, bias, hidden_size=units, direction="bidirectional", **options
        )
        x = net.add("Reshape", net.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    return net, net.add("MatMul", x, net.normal(2 * units, 6, over=units))
