"""Random TFLite networks, compiled and run, against TFLite Micro."""

import numpy as np
import pytest

from systolica import load_config, run
from systolica.compiler import compile_graph
from systolica_sim import checker, toolchain
from tests.support.needs import need, need_tflite_micro
from tests.support.random_networks import random_network, single_operator, with_float_ends
from tests.support.random_operators import KINDS
from tests.support.tools import BUILT
from tests.support.unusual_networks import UNUSUAL

RTL_CONFIGS = {name: BUILT[name] for name in ("tiny", "edge-64", "edge-256")}
RTL_CONFIGS["cramped-2"] = BUILT["smallest"]
CONFIGS = RTL_CONFIGS | {
    "cramped-8": load_config(buffer_bytes=1024, accumulator_rows=64, weight_fifo_tiles=4),
    "wide-32": load_config(array_size=32, buffer_bytes=16384, weight_bytes_per_cycle=16),
}


def check(network, config, *, tapped, backend="golden", stall_seed=None):
    """Compare the outputs and, if `tapped`, every layer. Returns the program."""
    need_tflite_micro()
    outputs, layers = network.reference()
    graph = network.graph()
    program = compile_graph(graph, config, taps=graph.layers if tapped else ())
    assert checker.check(program.image, config) == [], str(network.model)
    inputs = [example[None] for example in network.inputs]
    result = run(program, inputs, backend=backend, stall_seed=stall_seed)

    assert list(result.taps) == list(graph.layers if tapped else ())
    expected = {name: layers[name] for name in result.taps}
    expected |= zip(result.outputs, outputs, strict=True)
    for name, value in (result.taps | result.outputs).items():
        where = f"{name} of\n{network.model}"
        np.testing.assert_array_equal(value.ravel(), expected[name].ravel(), where, strict=True)
    return program


def networks(config, count, first=0):
    """Each configuration gets networks of its own, and the slowest gets smaller ones."""
    start = 1000 * list(CONFIGS).index(config) + first
    size = 7 if config == "cramped-2" else 12
    return [random_network(seed, layers=6, size=size) for seed in range(start, start + count)]


@pytest.mark.parametrize("kind", KINDS)
def test_operator_alone_on_the_golden_model(kind):
    for seed, config in enumerate(CONFIGS.values()):
        check(single_operator(kind, seed), config, tapped=False)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.slow
def test_networks_on_the_golden_model(config):
    spilled = 0
    for network in networks(config, 34):
        check(network, CONFIGS[config], tapped=True)
        # Taps keep layers from being fused, and give them a place outside the chip.
        spilled += check(network, CONFIGS[config], tapped=False).image.work_bytes > 0
    assert spilled >= 5 or not config.startswith("cramped")


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_network_on_the_golden_model(case):
    for config in ("edge-64", "cramped-2"):
        check(UNUSUAL[case], CONFIGS[config], tapped=True)


@pytest.mark.parametrize(
    ("kind", "seed", "config"),
    [("DEPTHWISE_CONV_2D", 109, "edge-64"), ("CONV_2D", 663, "cramped-2")],
)
def test_dilation_over_a_part_of_the_channels(kind, seed, config):
    check(single_operator(kind, seed, size=6), CONFIGS[config], tapped=False)


def test_float_ends_on_the_golden_model():
    for seed in range(10):
        check(with_float_ends(random_network(seed, layers=2), seed), CONFIGS["tiny"], tapped=False)


@pytest.mark.parametrize("config", RTL_CONFIGS)
def test_networks_on_rtl(config):
    need(toolchain.find("verilator"), "Verilator")
    rtl = RTL_CONFIGS[config]
    for seed, network in enumerate(networks(config, 8, first=500)):
        check(network, rtl, tapped=True, backend="verilator")
        check(network, rtl, tapped=False, backend="verilator", stall_seed=seed)
