"""ONNX's products and pools on the golden model, in floats and quantized, against onnxruntime."""

import numpy as np
import pytest

import systolica
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import run_onnxruntime


def weights(net, *shape, axis=None):
    """Quantized, with a scale and a zero point for each index of `axis`."""
    count = () if axis is None else shape[axis]
    scale = np.asarray(net.rng.uniform(0.002, 0.004, count), np.float32)
    zero = np.asarray(net.rng.integers(-9, 9, count), np.int8)
    integers = net.rng.integers(-128, 128, shape, np.int8)
    return net.add("DequantizeLinear", integers, scale, zero, axis=axis or 0)


def other(net, x, *shape):
    """A second activation, with a scale of its own."""
    y = net.add("Reshape", net.add("Neg", x), list(shape))
    return net.rounded(y, 0.0523, 7)


def steps_apart(make, shape, saved):
    """Each result's distance from onnxruntime's, for an operator between DQ and Q."""
    net = Network(shape, opset=20)
    model = net.model(net.rounded(make(net, net.rounded("x", 0.0317, -11)), 0.0571, 3))
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    found = systolica.run(saved(model), x, "edge-64", backend="golden").output
    assert found.shape == expected.shape
    assert len(np.unique(expected)) > 3
    return np.rint(np.abs(found - expected) / 0.0571)


def attention(net, x):
    keys = net.rounded(
        net.add("Transpose", other(net, x, 2, 3, 5, 6), perm=[0, 1, 3, 2]), 0.0523, 7
    )
    return net.add("MatMul", x, keys)


MATMULS = {
    "attention": attention,
    "broadcast": lambda net, x: net.add("MatMul", x, other(net, x, 5, 2, 1, 6, 3)),
    "one matrix": lambda net, x: net.add("MatMul", x, other(net, x, 6, 30)),
    "constant on the left": lambda net, x: net.add("MatMul", weights(net, 7, 5), x),
    "scaled by row": lambda net, x: net.add("MatMul", weights(net, 7, 5, axis=0), x),
    "constant stack": lambda net, x: net.add("MatMul", x, weights(net, 2, 1, 6, 4)),
    "scaled by matrix": lambda net, x: net.add("MatMul", x, weights(net, 3, 6, 4, axis=0)),
}


@pytest.mark.parametrize("case", MATMULS)
def test_quantized_matmul(case, saved):
    """onnxruntime has an integer kernel only where each operand has one scale."""
    steps = steps_apart(MATMULS[case], [2, 3, 5, 6], saved)
    assert steps.max() <= case.startswith("scaled")
