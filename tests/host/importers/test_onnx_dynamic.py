"""Dynamic quantization, and scales and zero points that are tensors."""

import numpy as np
import onnx
import pytest
from onnx import helper

import systolica
from systolica import SystolicaError
from systolica.importers import import_model
from systolica.ops.product import ArrayProduct
from tests.support.architectures import encoder
from tests.support.evaluate import primitives
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import dynamically_quantized, run_onnxruntime
from tests.support.transformer import cosines

FLOAT = onnx.TensorProto.FLOAT


def dynamic(net, x):
    return net.add("DynamicQuantizeLinear", x, outputs=3)


def integers(net, *shape, dtype=np.uint8):
    return net.rng.integers(0, 256, shape).astype(dtype)


def product(kind, weights, zeros, **attributes):
    def make(net):
        x, _, zero = dynamic(net, "x")
        operands = x, integers(net, *weights), zero, integers(net, *zeros)
        return net.add("Cast", net.add(kind, *operands, **attributes), to=FLOAT)

    return make


def two_activations(net):
    (a, _, a_zero), (b, _, b_zero) = dynamic(net, "x"), dynamic(net, net.add("Add", "x", 0.7))
    b = net.add("Transpose", b, perm=[0, 1, 3, 2])
    return net.add("Cast", net.add("MatMulInteger", a, b, a_zero, b_zero), to=FLOAT)


def computed_weight_zero(net):
    x, _, zero = dynamic(net, "x")
    y = net.add("ConvInteger", x, integers(net, 3, 4, 2, 3), zero, zero, pads=[1, 0, 0, 2])
    return net.add("Cast", y, to=FLOAT)


def round_trip(net):
    _, scale, zero = dynamic(net, net.add("Relu", "x"))
    return net.add("DequantizeLinear", net.add("QuantizeLinear", "x", scale, zero), scale, zero)


def along_an_axis(net, shape, **attributes):
    terms = 0.01 + net.normal(*shape) ** 2 / 50, integers(net, *shape, dtype=np.int8)
    y = net.add("QuantizeLinear", "x", *terms, **attributes)
    return net.add("DequantizeLinear", y, *terms, **attributes)


def fused(kind):
    def make(net):
        b, scales, zeros = integers(net, 7, 5), 0.01 + net.normal(5) ** 2, integers(net, 5)
        x, scale, zero = dynamic(net, "x")
        inputs = (x, b, scale, scales, zero) if "Integer" in kind else ("x", b, scales)
        return net.add(kind, *inputs, zeros, net.normal(5), domain="com.microsoft")

    return make


CASES = {
    "MatMulInteger": product("MatMulInteger", (7, 3), ()),
    "a zero point for each column": product("MatMulInteger", (7, 3), (3,)),
    "two activations": two_activations,
    "ConvInteger": product("ConvInteger", (6, 2, 3, 3), (), pads=[1] * 4, group=2, strides=[2, 1]),
    "a computed zero point of weights": computed_weight_zero,
    "computed scales": round_trip,
    "a scale for each channel": lambda net: along_an_axis(net, [4]),
    "blocks": lambda net: along_an_axis(net, [2, 4, 5, 3], axis=3, block_size=3),
    "DynamicQuantizeMatMul": fused("DynamicQuantizeMatMul"),
    "MatMulIntegerToFloat": fused("MatMulIntegerToFloat"),
}


@pytest.mark.parametrize("case", CASES)
def test_results_are_onnxruntimes(case, saved):
    net = Network([2, 4, 5, 7])
    model = net.model(CASES[case](net))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    found = systolica.run(saved(model), x, "v5e-mini", backend="golden").output
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5)


def test_a_float_product_before_a_dynamic_quantization_is_as_precise_as_float32(saved):
    net = Network([40, 40])
    y = net.add("MatMul", "x", "x")
    model, x = net.model(y, net.add("DequantizeLinear", *dynamic(net, y))), net.samples()
    found = systolica.run(saved(model), x, "v5e-mini", backend="golden").outputs[y]
    np.testing.assert_allclose(found, x.astype(float) @ x, atol=1e-5)


def test_an_encoder_multiplies_its_weights_in_integers(saved):
    model, feeds = encoder(opset=14, layers=1)
    path = saved(model := dynamically_quantized(model))
    nodes = [n for n in primitives(import_model(path)).nodes if isinstance(n.op, ArrayProduct)]
    assert [n.inputs[1].dtype for n in nodes if n.inputs[1].is_constant] == [np.int8] * 7
    (expected,) = run_onnxruntime(model, feeds).values()
    found = systolica.run(path, feeds, "v5e-mini", backend="golden").output
    assert cosines(found, expected).min() > 0.999
    with pytest.raises(SystolicaError, match=r"model\.\n  DynamicQuantizeLinear: it quantizes dyn"):
        systolica.compile(path, "edge-256")
