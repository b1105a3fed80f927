"""Random networks of float functions and integer arithmetic, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

import systolica
from tests.support.onnx_functions import DECIDING, random_network
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import run_onnxruntime


def both(net, y, x, config, saved):
    model = net.model(y)
    model.graph.output[0].ClearField("type")
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    return systolica.run(saved(model), x, config, backend="golden").output, expected


@pytest.mark.parametrize("seed", range(2 * len(DECIDING)))
def test_random_networks(seed, saved):
    net, y = random_network(seed)
    np.testing.assert_allclose(*both(net, y, net.samples(), "v5e-mini", saved), 1e-4, 1e-5)


def test_sines_of_large_angles(saved):
    net = Network([1, 40, 129])
    x = net.samples() * np.geomspace(1e-3, 1e12, 129, dtype=np.float32)
    model = net.model(net.add("Sub", net.add("Sin", "x"), net.add("Cos", "x")))
    found = systolica.run(saved(model), x, "v5e-mini", backend="golden").output
    np.testing.assert_allclose(found, np.sin(x.astype(float)) - np.cos(x.astype(float)), atol=3e-7)


def test_a_rotary_embedding_keeps_its_angles_at_late_positions(saved):
    net = Network([1, 1, 5], dtype=np.int64)
    frequencies = np.geomspace(1, 1e-4, 8, dtype=np.float32).reshape(1, 8, 1)
    y = net.add("Cos", net.add("MatMul", frequencies, net.add("Cast", "x", to=TensorProto.FLOAT)))
    positions = np.array([[[0, 1, 257, 4097, 131071]]])
    np.testing.assert_allclose(*both(net, y, positions, "v5e-mini", saved), atol=1e-6)


@pytest.mark.parametrize("kind", ["Selu", "Mish", "Softsign", "Sin", "ArgMax", "ArgMin", "Hardmax"])
def test_quantized_without_floats(kind, saved):
    net = Network([3, 7, 5])
    y = net.add(kind, net.rounded("x", 0.25, 3))
    y = y if "Arg" in kind else net.rounded(y, 0.02)
    found, expected = both(net, y, net.samples(), "edge-64", saved)
    np.testing.assert_allclose(found, expected, atol=0.0201)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
@pytest.mark.parametrize("kind", ["Div", "Mod", "ArgMin", "ReduceMin", "Abs"])
def test_integers_without_floats(kind, dtype, saved):
    net, ends = Network([1, 3, 9], dtype=dtype), np.iinfo(dtype)
    x = net.rng.integers(ends.min, ends.max, net.input_shape, dtype, endpoint=True)
    x[0, 0, :2] = ends.min + (kind == "Abs"), ends.max
    if kind in ("Div", "Mod"):
        y = net.add(kind, "x", net.add("Clip", "x", dtype(3), dtype(100)))
    else:
        y = net.add(kind, "x", **{"axis": 2} if kind == "ArgMin" else {})
    np.testing.assert_array_equal(*both(net, y, x, "edge-64", saved), strict=True)
