"""Long bursts, a cost for each burst, a narrow bus, and a latency that is not covered."""

import numpy as np
import pytest

import systolica
from systolica_hdl.config import load_config
from systolica_hdl.isa.latency import uncovered_latency
from tests.support.fuzz.legal import disagreement, open_machine
from tests.support.needs import model
from tests.support.tools import BUILT, tool

NARROW = BUILT["smallest"].updated({"memory_bus_bits": 32, "memory_burst_cycles": 2.5})
COPY = """
.input name=x shape=8192 dtype=uint8
.output name=y shape=8 dtype=uint8
read_host_memory segment=input size=8192
write_host_memory segment=output size=8 after=load:1
halt
"""


@pytest.mark.parametrize("backend", ["verilator", "amaranth"])
def test_each_burst_of_32_beats_costs_its_cycles(backend):
    tool("verilator")

    def cycles(cost):
        program = systolica.assemble(COPY, "tiny", memory_burst_cycles=cost)
        measured = systolica.run(program, np.zeros(8192, np.uint8), backend=backend).cycles
        assert systolica.estimate(program).cycles == pytest.approx(measured, rel=0.02)
        return measured

    assert cycles(10) - cycles(0) == pytest.approx(10 * 8192 / 256, abs=20)


def test_long_bursts_lessen_what_weights_lose():
    program = systolica.compile(model("anomaly.tflite"))
    keys = ({"memory_burst_cycles": 8, "long_bursts": long} for long in (False, True))
    short, long = (systolica.estimate(program, settings=each).cycles for each in keys)
    assert long < 0.75 * short


def test_a_narrow_bus_changes_only_the_time():
    tool("verilator")
    golden = open_machine(NARROW, "golden")
    with open_machine(NARROW, "verilator", stall_seed=3) as chip:
        assert [disagreement(chip, golden, seed) for seed in range(10)] == [None] * 10
    assert NARROW.architecture == BUILT["smallest"].architecture
    x = systolica.held_out_digits()[0][:1]
    result = systolica.run(systolica.digits_graph(), x, NARROW, backend="verilator", check=True)
    assert systolica.estimate(result.program).cycles == pytest.approx(result.cycles, rel=0.05)
    with pytest.raises(systolica.SystolicaError, match="one of 16, 32, 64 here, not 24"):
        load_config(memory_bus_bits=24)


def test_an_estimate_says_how_to_cover_the_latency():
    assert not any(map(uncovered_latency, systolica.PRESETS.values()))
    program = systolica.compile(model("anomaly.tflite"))
    near, far = (
        systolica.estimate(program, settings={"memory_latency_cycles": n}) for n in (32, 100)
    )
    assert not near.notes and "--set reads_in_flight=112" in far.notes[0]
    keys = {"memory_latency_cycles": 100, "reads_in_flight": 112}
    covered = systolica.estimate(program, settings=keys)
    assert not covered.notes and covered.cycles < 1.05 * near.cycles < far.cycles
