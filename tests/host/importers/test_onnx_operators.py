"""The ONNX importer's arithmetic, against onnxruntime and the standard's own cases."""

import numpy as np
import onnx
import pytest

import systolica
from systolica.importers import import_model
from systolica.importers.onnx import OPERATORS
from tests.support import needs
from tests.support.evaluate import evaluate_outputs, primitives
from tests.support.onnx_networks import EXACT, INEXACT, Network, random_network
from tests.support.onnx_runtime import pieces, quantized, run_onnxruntime
from tests.support.tools import tool

SETTINGS = [
    {"form": form, "activations": activations, "weights": weights, "per_channel": per_channel}
    for form in ("QDQ", "QOperator")
    for activations, weights, per_channel in (
        ("QInt8", "QInt8", True),
        ("QUInt8", "QInt8", True),
        ("QUInt8", "QUInt8", False),
    )
]
ONE_STEP = {
    name.rpartition(".")[2] for name, entry in OPERATORS.items() if entry.quantized != "exact"
}


def random_model(seed, blocks):
    net, y = random_network(seed, blocks)
    return net, quantized(net.model(y), {"x": net.samples(4)}, **SETTINGS[seed % len(SETTINGS)])


@pytest.mark.parametrize("seed", range(12))
def test_random_integer_networks_equal_onnxruntime(seed, saved):
    net, model = random_model(seed, EXACT)
    x = net.samples(3)
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    assert len(np.unique(expected)) > 3
    (found,) = evaluate_outputs(primitives(import_model(saved(model)), 3), x)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("seed", range(100, 118))
def test_each_operator_of_a_random_network_is_as_near_as_the_manual_says(seed, saved):
    net, model = random_model(seed, EXACT + 2 * INEXACT)
    for piece in pieces(model, {"x": net.samples(2)}):
        (found,) = evaluate_outputs(import_model(saved(piece.model)), *piece.inputs)
        assert (found.shape, found.dtype) == (piece.expected.shape, piece.expected.dtype)
        allowed = bool(ONE_STEP.intersection(piece.kinds))
        assert np.abs(found.astype(int) - piece.expected).max() <= allowed, piece.kinds


@pytest.mark.parametrize("seed", range(200, 206))
def test_random_networks_compile(seed, saved):
    net, model = random_model(seed, EXACT + 2 * INEXACT)
    x, path = net.samples(2), saved(model)
    (expected,) = evaluate_outputs(primitives(import_model(path), 2), x)
    np.testing.assert_array_equal(systolica.run(path, x, backend="golden").output, expected)


def statistics(net):
    return net.normal(4), net.normal(4), net.normal(4), 1 + net.normal(4) ** 2


def gelu(net, x):
    gate = net.add("Add", net.add("Erf", net.add("Div", x, 2**0.5)), 1.0)
    return net.add("Mul", net.add("Mul", x, gate), 0.5)


def flatten_by_shape(net, x):
    batch = net.add("Unsqueeze", net.add("Gather", net.add("Shape", x), 0), [0])
    return net.add("Reshape", x, net.add("Concat", batch, [-1], axis=0))


def trained_with_quantization(net, x):
    """Float weights with their own QuantizeLinear, a transposition and a float bias."""
    terms = np.float32([0.01, 0.02, 0.03]), np.int8([0, 5, -7])
    weights = net.add("QuantizeLinear", net.normal(3, 120, over=120), *terms, axis=0)
    weights = net.add("Transpose", net.add("DequantizeLinear", weights, *terms, axis=0))
    return net.add("Gemm", net.add("Flatten", x), weights, net.normal(1, 3), alpha=0.5, beta=2.0)


def product(net, x, *shape):
    weights = net.rng.integers(-128, 128, shape, np.int8)
    return net.add("MatMul", x, net.add("DequantizeLinear", weights, 0.004))


def quantized_in_two_ways(net, x):
    both = net.add("Concat", x, net.rounded(net.add("Tanh", x), 0.0093), axis=1)
    first, second = net.add("Split", both, [3, 5], axis=1, outputs=2)
    return net.add("Concat", net.rounded(first, 0.0211), second, axis=1)


AS_PYTORCH = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
FUNCTIONS = (
    "Abs Elu Exp Gelu HardSigmoid HardSwish Neg Softplus Tanh GlobalMaxPool Dropout Identity"
)
CASES = {kind: lambda net, x, kind=kind: net.add(kind, x) for kind in FUNCTIONS.split()} | {
    "Sub": lambda net, x: net.add("Sub", net.rounded(net.add("Neg", x), 0.0713, 9), x),
    "Sub from a constant": lambda net, x: net.add("Sub", net.normal(5, 1), x),
    "Div": lambda net, x: net.add("Div", x, 1 + net.normal(4, 1, 1) ** 2),
    "BatchNormalization": lambda net, x: net.add("BatchNormalization", x, *statistics(net)),
    "ReduceMean": lambda net, x: net.add("ReduceMean", x, [1, 3], keepdims=0),
    "ReduceSum": lambda net, x: net.add("ReduceSum", x, [-1]),
    "ReduceMax": lambda net, x: net.add("ReduceMax", x),
    "Gather": lambda net, x: net.add("Gather", x, [[0, 2], [4, -1], [1, 1]], axis=2),
    "Squeeze": lambda net, x: net.add("Squeeze", net.add("Unsqueeze", x, [-1, 2]), [2]),
    "Cast": lambda net, x: net.add("Cast", x, to=onnx.TensorProto.FLOAT),
    "Clip": lambda net, x: net.add("Clip", x, "", 0.33),
    "Pad": lambda net, x: net.add("Pad", x, [2, -1, -2, 1], 0.7, [1, 3]),
    "Pad that wraps": lambda net, x: net.add("Pad", x, [2, 1], "", [2], mode="wrap"),
    "Concat": lambda net, x: net.add("Concat", x, net.normal(1, 4, 2, 6), axis=-2),
    "Sum": lambda net, x: net.add("Sum", x, net.normal(6)),
    "SpaceToDepth": lambda net, x: net.add(
        "SpaceToDepth", net.add("Tile", x, [1, 1, 2, 1]), blocksize=2
    ),
    "Resize": lambda net, x: net.add("Resize", x, "", np.float32([1, 1, 2, 3])),
    "Resize to a size": lambda net, x: net.add("Resize", x, "", "", [1, 4, 15, 6], **AS_PYTORCH),
    "quantized in two ways": quantized_in_two_ways,
    "overhang": lambda net, x: net.add("AveragePool", x, **POOL),
    "counted padding": lambda net, x: net.add("AveragePool", x, count_include_pad=1, **POOL),
    "MatMul by a vector": lambda net, x: product(net, x, 6),
    "MatMul by a stack": lambda net, x: product(net, x, 4, 6, 3),
    "spelled-out GELU": gelu,
    "computed shape": flatten_by_shape,
    "trained with quantization": trained_with_quantization,
}


@pytest.mark.parametrize("case", CASES)
def test_operators_between_dequantize_and_quantize(case, saved):
    net = Network([1, 4, 5, 6], opset=20)
    y = CASES[case](net, net.rounded("x", 0.0317, -11))
    # With its float as a second output, onnxruntime computes the operator as the standard says.
    rounded, x = net.rounded(y, 0.04, 3), net.samples()
    expected = run_onnxruntime(net.model(rounded, y), {"x": x})[rounded]
    found = systolica.run(saved(net.model(rounded)), x, backend="golden").output
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < 0.041
    assert np.mean(found != expected) < 0.05


@pytest.mark.parametrize("kind", ["Softmax", "Sigmoid", "GlobalAveragePool", "MatMul"])
def test_an_output_that_the_model_leaves_in_float_keeps_its_precision(kind, saved):
    net = Network([1, 4, 5, 6])
    x = net.rounded("x", 0.03)
    model = net.model(product(net, x, 6, 3) if kind == "MatMul" else net.add(kind, x))
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    found = systolica.run(saved(model), x, backend="golden").output
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_softmax_of_a_long_flat_row_in_an_old_operator_set(saved):
    net = Network([1, 3, 2000], opset=11)
    model = net.model(net.rounded(net.add("Softmax", net.rounded("x", 0.001)), 2.0**-15))
    (found,) = evaluate_outputs(import_model(saved(model)), np.zeros((1, 3, 2000), np.float32))
    np.testing.assert_allclose(found, 1 / 6000, atol=2.0**-15)


def test_a_cnn_transposes_once_and_its_clamps_are_free(saved):
    net = Network(["batch", 3, 8, 8])
    x = net.add("Clip", net.conv("x", 5, kernel_shape=[3, 3]), 0.0, 1.0)
    x = net.add("Relu", net.add("Add", net.conv(x, 5), x))
    x = net.add("Concat", x, net.conv("x", 2, kernel_shape=[3, 3]), axis=1)
    x = net.add("Flatten", net.add("MaxPool", x, kernel_shape=[2, 2]))
    options = {"op_types_to_quantize": ["Conv", "Add", "MatMul", "Gemm", "Clip", "Relu"]}
    model = quantized(net.model(net.dense(x, 4)), {"x": net.samples(4)}, **options)
    kinds = [node.op.name for node in primitives(import_model(saved(model))).nodes]
    kinds = [kind for kind in kinds if kind != "Reshape"]
    assert kinds[:2] == ["Transpose", "ArrayConv"]
    assert kinds.count("Transpose") == 1
    assert kinds.count("VectorProgram") <= 3  # the sum, and rescaling for the concatenation


@pytest.mark.parametrize("preset", ["edge-64", "edge-256"])
def test_mnist_on_the_rtl(preset):
    tool("verilator")
    x, expected = (np.load(needs.model(f"mnist_int8.{end}.npy")) for end in ("input", "expected"))
    result = systolica.run(needs.model("mnist_int8.onnx"), x, preset, backend="verilator")
    np.testing.assert_array_equal(result.output, expected, strict=True)
