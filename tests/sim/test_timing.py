import numpy as np
import pytest

import systolica
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.isa import Activate, Halt, MatrixMultiply, ReadScalar, ReadWeights, Sync, encode
from systolica_sim.backends import open_device
from systolica_sim.device import Hang, Image
from systolica_sim.timing import estimate
from tests.support.accuracy import errors, random_graphs
from tests.support.needs import model
from tests.support.tools import BUILT, tool


def assert_accurate(config, models):
    tool("verilator")
    found = np.abs(list(errors(config, models)))
    assert found.mean() <= 0.02, found
    assert found.max() <= 0.05, found


@pytest.mark.parametrize("name", BUILT)
def test_random_networks(name):
    assert_accurate(BUILT[name], random_graphs(10))


@pytest.mark.parametrize("name", ["tiny", "edge-64", "edge-256", "two-ports", "v5e-mini"])
def test_public_models(name):
    names = ("sine", "anomaly", "wakeword", "mnist_lstm")
    assert_accurate(BUILT[name], [model(f"{each}.tflite") for each in names])


def test_counters_and_trace_follow_the_rtl():
    tool("verilator")
    result = systolica.matmul(*np.ones((2, 56, 56), np.int8), "edge-64", backend="verilator")
    counted, estimated = result.measurement, estimate(result.program.image.code, PRESETS["edge-64"])
    for name in ("active_cycles", "read_bytes", "written_bytes"):
        assert getattr(estimated.counters, name) == getattr(counted.counters, name)
    for engine in counted.trace.retired:
        retired = (each.trace.retired[engine] for each in (estimated, counted))
        np.testing.assert_allclose(*retired, atol=0.03 * result.cycles)


def test_latencies_between_blocks_are_the_rtls():
    """The figures in `isa/latency.py` that span several blocks, which no block's test sees."""
    config = load_config("tiny", scalar_unit=True)
    with open_device(config, "amaranth") as chip:

        def error(*program):
            code = encode([*program, Halt()], config)
            chip.load(Image(code=code, constants=bytes(64)))
            return estimate(code, config).counters.cycles - chip.run().counters.cycles

        product = MatrixMultiply(depth=4)
        assert error(Activate()) == 0, "BARRIER_CYCLES"
        assert error(ReadWeights(depth=4, from_buffer=True), product) == 0, "TILE_READY_CYCLES"
        assert error(ReadWeights(depth=4), product) == 0, "WEIGHT_REQUEST_CYCLES"
        # The model starts the word after a `sync` a cycle early. A `read_scalar` adds no error.
        synced = Activate(), Sync()
        with_read = error(*synced, ReadScalar(1), Activate())
        assert with_read == error(*synced, Activate()), "READ_SCALAR_REQUEST_CYCLES"


def test_a_program_that_hangs_gets_no_estimate():
    with pytest.raises(Hang, match="never reaches a halt"):
        estimate(encode([MatrixMultiply(), Halt()], PRESETS["tiny"]), PRESETS["tiny"])
