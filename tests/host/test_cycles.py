"""The public models and a large product, exact and within their cycles on the RTL."""

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.importers import import_model
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import PRESETS
from systolica_sim.backends import open_device
from tests.support.evaluate import primitives
from tests.support.needs import model
from tests.support.programs import execute, random_values
from tests.support.tools import tool

CAPS = {
    "anomaly": {"edge-64": 37_000, "edge-256": 37_000},
    "kws": {"edge-64": 68_000, "edge-256": 28_000},
    "mobilenet_v2": {"edge-64": 5_983_000, "edge-256": 2_484_000},
    "resnet8": {"edge-64": 215_000, "edge-256": 58_000},
    "vww": {"edge-64": 177_000, "edge-256": 73_000},
    "wakeword": {"edge-64": 17_000, "edge-256": 9_400},
}


def run(graph, preset, x):
    tool("verilator")
    with open_device(PRESETS[preset], "verilator") as device:
        (y,), measurement = execute(device, compile_graph(primitives(graph), device.config), x)
    return y, measurement.counters.cycles


@pytest.mark.parametrize("preset", ["edge-64", "edge-256"])
@pytest.mark.parametrize("name", CAPS)
def test_model_is_exact_within_its_cap(name, preset):
    x, expected = (np.load(model(f"{name}.{part}.npy"))[0] for part in ("input", "expected"))
    y, cycles = run(import_model(model(f"{name}.tflite")), preset, x)
    np.testing.assert_array_equal(y[0], expected)
    assert cycles <= CAPS[name][preset]


@pytest.mark.parametrize(("name", "edge_64_1_0_cycles"), [("kws", 57_738), ("resnet8", 204_234)])
def test_arty_is_exact_and_near_edge_64(name, edge_64_1_0_cycles):
    x, expected = (np.load(model(f"{name}.{part}.npy"))[0] for part in ("input", "expected"))
    y, cycles = run(import_model(model(f"{name}.tflite")), "arty", x)
    np.testing.assert_array_equal(y[0], expected)
    assert cycles <= 1.5 * edge_64_1_0_cycles


def test_a_large_product_keeps_the_array_busy():
    a, b = random_values(np.random.default_rng(0), (2, 256, 256), "int8")
    c, cycles = run(matmul_graph(a.shape, a.dtype, b), "edge-64", a)
    np.testing.assert_array_equal(c, a.astype(np.int32) @ b.astype(np.int32))
    assert 256**3 / PRESETS["edge-64"].peak_macs / cycles >= 0.95


def test_wide_products_take_a_pass_for_each_pair_of_bytes():
    def cycles_of(*types):
        rng = np.random.default_rng(0)
        a, b = (random_values(rng, (256, 256), dtype) for dtype in types)
        c, cycles = run(matmul_graph(a.shape, a.dtype, b), "edge-64", a)
        np.testing.assert_array_equal(c, a.astype(np.int32) @ b.astype(np.int32))
        return cycles

    narrow = 256**3 / PRESETS["edge-64"].peak_macs  # no 8×8 product takes fewer cycles
    assert cycles_of("int16", "int8") <= 2.1 * narrow
    assert cycles_of("int8", "uint16") <= 2.1 * narrow
    assert cycles_of("uint16", "int16") <= 4.2 * narrow
