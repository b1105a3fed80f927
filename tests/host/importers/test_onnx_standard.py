"""Corners of the ONNX standard that its own test cases leave out."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import systolica
from systolica import SystolicaError
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import run_onnxruntime

FLOATS = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4) - 9
HALVES = (FLOATS / 4096).astype(np.float16)
INTEGERS = np.int32([[-(2**31), 2**31 - 1, -300, 0]])
BYTES = np.random.default_rng(0).integers(0, 256, (1, 2, 6, 6), np.uint8)
ODD = np.int32(2**24 + 1)  # no float32
GRID, ORT = (0.05, np.uint8(0)), {"domain": "com.microsoft"}
OVERHANG = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}


def built(make, x, opset):
    net = Network(x.shape, opset=opset, dtype=x.dtype)
    model = net.model(make(net))
    model.graph.output[0].ClearField("type")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def golden(path, x, config="v5e-mini"):
    return systolica.run(path, x, config, backend="golden").output


def plus(kind, *inputs, **attributes):
    """The input, plus an operator on constants."""
    return lambda net: net.add("Add", "x", net.add(kind, *inputs, **attributes))


def one(kind, *inputs, **attributes):
    return lambda net: net.add(kind, "x", *inputs, **attributes)


def rounded_weights(net):
    return net.add("Mul", "x", net.rounded(net.normal(3, 4)))


def half_weights(net):
    weights = net.add("DequantizeLinear", np.int8([1, -2, 3, 4]), np.float16(0.5))
    return net.add("Mul", "x", weights)


def residual(net):
    inputs = "x", net.normal(1, 3, 4), net.normal(4), net.normal(4), net.normal(4)
    y, _, _, total = net.add("SkipLayerNormalization", *inputs, outputs=4, **ORT)
    return net.add("Mul", y, total)


def by_size(net):
    return net.add("Div", "x", net.add("Cast", net.add("Size", "x"), to=TensorProto.FLOAT))


BLOCKS = np.arange(10, dtype=np.int8).reshape(2, 5), np.float32([[1, 2, 3], [4, 5, 6]])
AS_TENSORFLOW = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
NOTHING = np.float32([])
CASES = {
    "unsorted new axes": (plus("Unsqueeze", FLOATS[0, 0, :, 0], axes=[-2, -1]), FLOATS[0, :1], 11),
    "unsorted old axes": (plus("Squeeze", FLOATS[:, :, :1], axes=[2, 0]), FLOATS[:, :, 0], 11),
    "an old negative axis": (plus("Concat", *FLOATS[0, :, :, :2], axis=-1), FLOATS, 9),
    "a function of a constant": (plus("Sigmoid", FLOATS), FLOATS, 22),
    "blocks": (plus("DequantizeLinear", *BLOCKS, block_size=2), np.ones((1, 2, 5), "f"), 21),
    "weights rounded in the model": (rounded_weights, FLOATS, 22),
    "a tiny float16 divisor": (one("Div", np.float16(2**-17)), HALVES, 22),
    "an empty part": (one("Concat", FLOATS[:, :0], axis=1), FLOATS, 22),
    "a start before the first": (plus("Slice", FLOATS, [-9], [-99], [3], [-1]), FLOATS, 22),
    "Size": (by_size, FLOATS, 22),
    "Resize": (one("Resize", NOTHING, np.float32([1, 1, 2, 3]), **AS_TENSORFLOW), FLOATS, 11),
    "the sum of a SkipLayerNormalization": (residual, FLOATS[:, 0], 22),
    "Pad with a large integer": (one("Pad", [0, 1, 0, 0], ODD), INTEGERS, 22),
    "Pad with a truth": (one("Pad", [0, 1, 0, 0], np.True_), INTEGERS > 0, 22),
    "QLinearSoftmax": (one("QLinearSoftmax", *GRID, 2.0**-8, GRID[1], opset=11, **ORT), BYTES, 11),
    "QLinearAveragePool": (
        one("QLinearAveragePool", *GRID, *GRID, count_include_pad=1, **OVERHANG, **ORT),
        BYTES,
        22,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_corner_equals_onnxruntime(case, saved):
    make, x, opset = CASES[case]
    model = built(make, x, opset)
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    found = golden(saved(model), x)
    assert found.shape in (expected.shape, (1, *expected.shape))
    near = 1e-5 if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=near, atol=near)


@pytest.mark.parametrize(
    "make, x, config",
    [
        (one("Clip", ODD), INTEGERS, "edge-64"),
        (half_weights, HALVES, "v5e-mini"),
        (
            one("Conv", np.ones((1, 2, 1, 1), "f"), strides=[6, 3], auto_pad="SAME_UPPER"),
            BYTES.astype("f"),
            "v5e-mini",
        ),
    ],
    ids=["Clip to a large integer", "a float16 scale", "SAME with a long stride"],
)
def test_a_corner_equals_the_reference_evaluator(make, x, config, saved):
    model = built(make, x, 22)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(golden(saved(model), x, config), expected)


def test_an_old_prelu_has_a_slope_for_each_channel(saved):
    x, slopes = FLOATS.reshape(1, 2, 6, 2), np.float32([0.5, 0.25])
    modern = built(one("PRelu", slopes[:, None, None]), x, 22)
    (expected,) = run_onnxruntime(modern, {"x": x}).values()
    np.testing.assert_array_equal(golden(saved(built(one("PRelu", slopes), x, 6)), x), expected)


def test_a_quantized_model_may_have_functions(saved):
    inner = Network([1, 4], opset=20)
    y = inner.rounded(inner.add("Tanh", inner.rounded("x")), 0.01)
    body = [helper.make_node("Constant", [], [each.name], value=each) for each in inner.constants]
    model = built(one("Block", domain="local"), x := FLOATS / 8, 20)
    model.opset_import.append(helper.make_opsetid("local", 1))
    versions = model.opset_import[:1]
    model.functions.append(
        helper.make_function("local", "Block", ["x"], [y], body + inner.nodes, versions)
    )
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    np.testing.assert_array_equal(golden(saved(model), x, "edge-64"), expected)


def training(net):
    return net.add("BatchNormalization", "x", *np.ones((4, 2), "f"), outputs=5)[0]


def cast_like(net):
    whole = net.add("Cast", "x", to=TensorProto.INT64)
    return net.add("Min", whole, net.add("CastLike", np.int64(2**40), whole))


def converted(quantize, dequantize):
    def make(net):
        x = net.add("QuantizeLinear", "x", *GRID, **quantize)
        return net.add("DequantizeLinear", x, *GRID, **dequantize)

    return make


ALIGNED, SQUARE = {"broadcast": 1, "axis": 2}, np.ones((1, 2, 3, 3), "f")
REFUSED = [
    *(
        (one(kind, np.float32([1, 2, 3]), **ALIGNED), 6, "broadcasts as before operator set 7")
        for kind in ("Add", "Div", "Pow", "Less")
    ),
    (plus("Mul", SQUARE, np.float32([1, 2, 3]), **ALIGNED), 6, "broadcasts as before"),
    (one("Dropout"), 6, "training mode"),
    (training, 9, "training mode"),
    (one("Relu", alpha=0.1), 22, "does not follow operator set 22.*alpha"),
    (one("Softmax", "x"), 22, "does not follow operator set 22"),
    (one("Gelu", approximate="sigmoid"), 22, "approximation 'sigmoid' is unknown"),
    (one("Conv", SQUARE, kernel_shape=[1, 1]), 22, "kernel_shape"),
    (one("Clip", np.int32(1)), 22, "differ in type"),
    (one("Cast", to=TensorProto.UINT32), 22, "Cast: it casts to uint32"),
    (cast_like, 22, "does not fit in 32 bits"),
    (converted({"precision": TensorProto.FLOAT16}, {}), 23, "divides in float16"),
    (converted({}, {"output_dtype": TensorProto.FLOAT16}), 23, "its result is float16"),
]


@pytest.mark.parametrize("make, opset, words", REFUSED, ids=[words for *_, words in REFUSED])
def test_what_would_be_misread_is_refused(make, opset, words, saved):
    with pytest.raises(SystolicaError, match=words):
        golden(saved(built(make, SQUARE, opset)), SQUARE)
