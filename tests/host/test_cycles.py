"""The public models and a large product, exact and within their cycles on the RTL."""

import numpy as np
import pytest

import systolica
from systolica.compiler import compile_graph
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import PRESETS
from systolica_sim.backends import open_device
from tests.support.evaluate import primitives
from tests.support.needs import model
from tests.support.programs import execute, random_values
from tests.support.tools import tool

CAPS = {
    "anomaly": {"edge-64": 34_800, "edge-256": 26_200},
    "dtln": {"edge-64": 52_400, "edge-256": 43_000},
    "kws": {"edge-64": 51_000, "edge-256": 15_500},
    "mnist_lstm": {"edge-64": 26_000, "edge-256": 20_000},
    "mobilenet_v2": {"edge-64": 5_550_000, "edge-256": 1_700_000},
    "resnet8": {"edge-64": 202_000, "edge-256": 52_500},
    "vww": {"edge-64": 146_000, "edge-256": 49_500},
    "wakeword": {"edge-64": 16_300, "edge-256": 8_300},
}


def run(graph, preset, x):
    tool("verilator")
    with open_device(PRESETS[preset], "verilator") as device:
        (y,), measurement = execute(device, compile_graph(primitives(graph), device.config), x)
    return y, measurement.counters.cycles


def exact_cycles(name, preset):
    """The cycles of a public model's first example, whose output must be its runtime's."""
    tool("verilator")
    x, expected = (np.load(model(f"{name}.{part}.npy"))[:1] for part in ("input", "expected"))
    result = systolica.run(model(f"{name}.tflite"), x, preset, backend="verilator")
    np.testing.assert_array_equal(result.output, expected)
    return result.cycles


@pytest.mark.parametrize("preset", ["edge-64", "edge-256"])
@pytest.mark.parametrize("name", CAPS)
def test_model_is_exact_within_its_cap(name, preset):
    assert exact_cycles(name, preset) <= CAPS[name][preset]


@pytest.mark.parametrize(("name", "edge_64_1_0_cycles"), [("kws", 57_738), ("resnet8", 204_234)])
def test_arty_is_exact_and_near_edge_64(name, edge_64_1_0_cycles):
    assert exact_cycles(name, "arty") <= 1.5 * edge_64_1_0_cycles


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
