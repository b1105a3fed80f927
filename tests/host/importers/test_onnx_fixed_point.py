"""What onnxruntime computes in floats between two quantizations, on chips that have no floats."""

import numpy as np
import onnx
import pytest

import systolica
from systolica import SystolicaError
from systolica.importers import import_model
from tests.support.architectures import Yolo11, decomposed_norm, encoder
from tests.support.evaluate import evaluate_outputs
from tests.support.onnx_networks import Network, convolution, random_network
from tests.support.onnx_normalizations import ARITHMETIC, NORMALIZATIONS
from tests.support.onnx_runtime import pieces, quantized, run_onnxruntime

SHAPE = [2, 6, 5, 7]
FLOAT, LOWEST = onnx.TensorProto.FLOAT, float(np.finfo(np.float32).min)


def other(net, x):
    """A second activation, on a grid of its own."""
    return net.rounded(net.add("Slice", x, [-1], [-99], [3], [-1]), 0.0213, 9)


def row(net, x):
    return net.rounded(net.add("Slice", x, [0], [1], [2]), 0.027, -3)


def sums(net, x, columns=7):
    weights = net.rng.integers(-127, 128, (7, columns), np.int8)
    scales = (0.002 + 0.002 * net.rng.random(columns)).astype(np.float32)
    return net.add("MatMul", x, net.add("DequantizeLinear", weights, scales, axis=1))


def biased(net, x):
    return net.add("Add", sums(net, x), net.normal(7))


def silu(net, x):
    return net.add("Mul", x, net.add("Sigmoid", x))


def scores(net, x):
    keys = net.add("Transpose", other(net, x), perm=[0, 1, 3, 2])
    return net.add("Div", net.add("MatMul", x, keys), 7**0.5)


def padding_mask(net, x):
    is_seen = net.add("Greater", net.add("Slice", x, [0, 0], [1, 5], [2, 3]), -0.3)
    seen = net.add("Cast", net.add("Cast", is_seen, to=onnx.TensorProto.INT64), to=FLOAT)
    return net.add("Mul", net.add("Sub", 1.0, seen), LOWEST)


def rms_norm(net, x):
    mean = net.add("ReduceMean", net.add("Mul", x, x), axes=[-1])
    return net.add("Mul", x, net.add("Reciprocal", net.add("Sqrt", net.add("Add", mean, 1e-6))))


def unit_length(net, x):
    norm = net.add("Clip", net.add("ReduceL2", x, axes=[1]), 1e-12)
    return net.add("Div", x, net.add("Expand", norm, SHAPE))


def truth(kind, second):
    return lambda net, x: net.add("Cast", net.add(kind, x, second(net, x)), to=FLOAT)


def op(kind, *operands, of=lambda net, x: x, **attributes):
    """An operand is a function of the network and its input, or the shape of a constant."""

    def make(net, x):
        rest = (each(net, x) if callable(each) else net.normal(*each) for each in operands)
        return net.add(kind, of(net, x), *rest, **attributes)

    return make


def statistic(index):
    return lambda net, x: net.add("LayerNormalization", x, net.normal(7), outputs=3)[index]


CAUSAL = np.tri(5, dtype=bool)
OPERATORS = {
    "LayerNormalization": op("LayerNormalization", [5, 7], [7], axis=2),
    "LayerNormalization by activations": op("LayerNormalization", row, row),
    "LayerNormalization's mean": statistic(1),
    "LayerNormalization's deviation": statistic(2),
    "InstanceNormalization": op("InstanceNormalization", [6], [6], epsilon=0.3),
    "GroupNormalization": op("GroupNormalization", [6], [6], num_groups=2),
    "RMSNormalization": op("RMSNormalization", [7]),
    "L1": op("LpNormalization", p=1, axis=1),
    "L2": op("LpNormalization"),
    "MeanVarianceNormalization": op("MeanVarianceNormalization"),
    "LRN": op("LRN", size=3, alpha=0.4, bias=1.5),
    "Softmax": op("Softmax", axis=2),
    "LogSoftmax": op("LogSoftmax", axis=1),
    "PRelu": op("PRelu", [6, 1, 1]),
    "PRelu by an activation": op("PRelu", row),
    "Max": op("Max", other, [7]),
    "Min": op("Min", row),
    "Div": op("Div", lambda net, x: net.rounded(net.add("Sub", row(net, x), 9.0), 0.1)),
    "Div of a constant": lambda net, x: net.add("Div", net.normal(7), net.add("Cosh", x)),
    "Where": lambda net, x: net.add("Where", net.add("Less", x, row(net, x)), x, net.normal(7)),
    "Equal": truth("Equal", lambda net, x: net.rounded(x, 0.0634, 3)),
    "GreaterOrEqual": truth(
        "GreaterOrEqual", lambda net, x: np.float32([0, 0.0317, 1, -9, 9, 2, 0])
    ),
    "ArgMin": op("Cast", of=op("ArgMin", axis=1), to=FLOAT),
    "ReduceMin": op("ReduceMin", lambda net, x: [1, 3]),
    "ReduceMean": op("ReduceMean", lambda net, x: [2, 3]),
    "Sum of three": op("Sum", other, row),
    "SiLU": silu,
}
"""In operator set 23."""
LEFT_BEHIND = {
    "bias": biased,
    "SiLU of sums": lambda net, x: silu(net, biased(net, x)),
    "HardSwish and a residual": lambda net, x: net.add(
        "Add", x, net.add("HardSwish", sums(net, x))
    ),
    "pooled SiLU": op("GlobalAveragePool", of=lambda net, x: silu(net, sums(net, x))),
    "ReLU6 and a product": lambda net, x: net.add(
        "Mul", net.add("Clip", sums(net, x), 0.0, 1.5), x
    ),
    "gated": lambda net, x: net.add("Mul", biased(net, x), net.add("Tanh", biased(net, x))),
    "joined": op("Concat", lambda net, x: net.add("Tanh", x), of=biased, axis=1),
    "decomposed LayerNorm": lambda net, x: decomposed_norm(net, net.add("Add", x, biased(net, x))),
    "decomposed RMSNorm": rms_norm,
    "unit length": unit_length,
    "LogSoftmax of sums": op("LogSoftmax", of=biased),
    "class": op("Cast", of=op("ArgMax", of=biased, axis=3), to=FLOAT),
    "causal mask": op(
        "Softmax", of=lambda net, x: net.add("Where", CAUSAL, scores(net, x), -np.inf)
    ),
    "added mask": op("Softmax", of=op("Add", lambda *_: np.float32(~CAUSAL * LOWEST), of=scores)),
    "computed mask": op("Softmax", of=op("Add", padding_mask, of=scores)),
    "attention": op("MatMul", lambda net, x: x, of=op("Softmax", of=scores)),
}
"""In operator set 17."""


def rounded_to(net, x, scale, zero):
    return net.add("DequantizeLinear", net.add("QuantizeLinear", x, scale, zero), scale, zero)


def assert_within_a_step(make, opset, saved, *, fineness=1):
    """On an output grid that just spans the result, with `fineness` times the steps of a byte."""
    net, dtype = Network(SHAPE, opset=opset), np.int8 if fineness == 1 else np.int16
    y, x = make(net, rounded_to(net, "x", 0.0317 / fineness, dtype(-11))), net.samples()
    (reals,) = run_onnxruntime(net.model(y), {"x": x}).values()
    step = np.abs(reals).max() / np.float32(120 * fineness)
    found = systolica.run(saved(net.model(rounded_to(net, y, step, dtype(3)))), x, backend="golden")
    steps = np.rint(found.output / step) - np.rint(reals / step)
    assert np.abs(steps).max() <= 1
    assert fineness > 1 or np.mean(steps != 0) < 0.05


@pytest.mark.parametrize("case", OPERATORS)
def test_an_operator_between_quantizations(case, saved):
    assert_within_a_step(OPERATORS[case], 23, saved)


@pytest.mark.parametrize("case", LEFT_BEHIND)
def test_arithmetic_with_no_quantization_between(case, saved):
    assert_within_a_step(LEFT_BEHIND[case], 17, saved)


@pytest.mark.parametrize(
    "case", ["LayerNormalization", "L2", "Softmax", "LogSoftmax", "PRelu", "ReduceMean", "SiLU"]
)
def test_sixteen_bit_activations(case, saved):
    assert_within_a_step(OPERATORS[case], 23, saved, fineness=256)


@pytest.mark.parametrize("length", [1, 2, 768, 70_001])
def test_rows_that_barely_vary_are_normalized(length, saved):
    net = Network([5, length], opset=17)
    gain = np.ones(length, np.float32)
    y = net.add("LayerNormalization", net.rounded("x", 0.05, -128), gain, epsilon=1e-12)
    integers = np.full((5, length), 77.0)
    integers[1, 0] += 1
    integers[2] += net.rng.integers(2, size=length)
    integers[2, 0], integers[3] = 255, net.rng.integers(256, size=length)
    integers[4, ::2], integers[4, 1::2] = 0, 255
    centred = integers - integers.mean(1, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-12 / 0.05**2)
    (found,) = evaluate_outputs(import_model(saved(net.model(y))), np.float32(integers * 0.05))
    np.testing.assert_allclose(found, expected, atol=length**0.5 / 2**14)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (op("Div", sums, of=biased), "Div: in fixed point its result could be off"),
        (op("Floor", of=biased), "in fixed point its result could be off"),
        (op("MatMul", [7, 3]), "MatMul: it has no integer form for int8 activations and float"),
    ],
)
def test_what_fixed_point_cannot_hold_stays_in_floats(make, cause, saved):
    net = Network(SHAPE)
    model = net.model(net.rounded(make(net, net.rounded("x", 0.03)), 0.05))
    with pytest.raises(SystolicaError, match=cause):
        systolica.compile(saved(model), "edge-256")
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    found = systolica.run(saved(model), x, "v5e-mini", backend="golden").output
    assert np.mean(np.abs(found - expected) < 0.051) > 0.9  # its products round to bfloat16


def assert_each_layer_is_within_a_step(model, feeds, saved):
    """The chip's outputs are those of the compiled layers, and each of those is near onnxruntime's
    result for the same inputs."""
    graph = import_model(path := saved(model))
    found = systolica.run(path, feeds, "edge-256", backend="golden").output
    np.testing.assert_array_equal(found, *evaluate_outputs(graph, *feeds.values()))
    kinds = set()
    for piece in pieces(model, feeds):
        (found,) = evaluate_outputs(import_model(saved(piece.model)), *piece.inputs)
        assert np.abs(found.astype(int) - piece.expected).max() <= 1, piece.kinds
        kinds.update(piece.kinds)
    return kinds


@pytest.mark.parametrize("seed", range(6))
def test_random_networks(seed, saved):
    net, y = random_network(seed, (*NORMALIZATIONS, *ARITHMETIC, convolution))
    feeds, activations = {"x": net.samples()}, ("QInt8", "QUInt8")[seed % 2]
    model = quantized(net.model(y), feeds, activations=activations)
    assert_each_layer_is_within_a_step(model, feeds, saved)


@pytest.mark.slow
def test_yolo11(saved):
    net = Yolo11()
    feeds = {"x": net.samples()}
    model = quantized(net.model(net.output), feeds, per_channel=True)
    kinds = assert_each_layer_is_within_a_step(model, feeds, saved)
    assert kinds >= {"Conv", "Sigmoid", "MaxPool", "Resize", "MatMul", "Softmax", "Sub", "Div"}


@pytest.mark.parametrize(
    ("opset", "layers", "settings"),
    [
        (17, 2, {"per_channel": True}),
        (14, 1, {"activations": "QUInt8"}),
        (14, 1, {"op_types_to_quantize": ["MatMul"]}),
    ],
)
def test_a_transformer_encoder(opset, layers, settings, saved):
    model, feeds = encoder(opset=opset, layers=layers)
    kinds = assert_each_layer_is_within_a_step(quantized(model, feeds, **settings), feeds, saved)
    assert kinds >= {"MatMul", "Softmax", "Erf", "LayerNormalization" if opset > 14 else "Sqrt"}
