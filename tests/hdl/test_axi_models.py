"""The exported Verilog in Icarus, between cocotbext-axi's host and memory."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica.demo import digits_graph, held_out_digits
from systolica.importers.matmul import matmul_graph
from systolica.runtime.tensors import Examples
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.isa import (
    Engine,
    Fault,
    ReadHostMemory,
    ReadWeights,
    Segment,
    WriteHostMemory,
    decode,
)
from systolica_hdl.registers import COUNTERS, REGISTERS
from tests.support.axi.jobs import Run
from tests.support.axi.launch import REPORTING_CYCLES, perform
from tests.support.axi.monitor import CHANNELS, Monitor
from tests.support.chips import image
from tests.support.needs import model
from tests.support.programs import random_values
from tests.support.tools import tool

TINY = PRESETS["tiny"]
IDLE = REGISTERS["status"].mask("extended")
HALTED = IDLE | REGISTERS["status"].mask("halted")
A, B = random_values(np.random.default_rng(0), (2, 12, 12), "int8")
PRODUCT = (A.astype(np.int32) @ B).astype("<i4").tobytes()


@pytest.fixture(scope="module")
def product():
    program = systolica.compile(matmul_graph(A.shape, A.dtype, B), TINY)
    return Run(image=program.image, input=A.tobytes(), stall_seed=1)


@pytest.mark.slow
def test_models_are_exact_under_back_pressure(product):
    sine, digits = (systolica.compile(m, TINY) for m in (model("sine.tflite"), digits_graph()))
    x, y = (np.load(model(f"sine.{part}.npy"))[1:2] for part in ("input", "expected"))
    digit = held_out_digits()[0][:1]
    runs = [
        Run(image=sine.image, input=Examples.of(sine, x).input_segment(0), stall_seed=2),
        Run(image=digits.image, input=digit.tobytes(), stall_seed=3),
        product,
    ]
    outcomes = perform(TINY, runs)
    assert [outcome.registers["status"] for outcome in outcomes] == [HALTED] * 3
    found = Examples.of(sine, x).gather(sine.outputs[0], [outcomes[0].output])
    np.testing.assert_array_equal(found, y)
    scores = systolica.run(digits, digit, backend="golden").output
    np.testing.assert_array_equal(digits.outputs[0].read(outcomes[1].output), scores)
    assert outcomes[2].output == PRODUCT
    assert set().union(*(outcome.held_back for outcome in outcomes)) == set(CHANNELS)
    assert outcomes[2].boundaries == {"m_axi_ar", "m_axi_aw"}


@pytest.mark.slow
def test_a_bus_error_is_a_fault_of_the_instruction_that_met_it(product):
    culprits = {"input": ReadHostMemory, "constants": ReadWeights, "output": WriteHostMemory}
    windows = ["code", *culprits]
    *failed, good = perform(TINY, [*(replace(product, unmapped=w) for w in windows), product])
    at = {located.pc: type(located.instruction) for located in decode(product.image.code, TINY)}
    for window, outcome in zip(windows, failed, strict=True):
        status, pc = (
            REGISTERS["status"].unpack(outcome.registers["status"]),
            outcome.registers["pc"],
        )
        assert (status["fault"], status["halted"], status["busy"]) == (Fault.BUS_ERROR, 0, 0)
        assert pc == 0 if window == "code" else at[pc] is culprits[window], window
    assert (good.registers["status"], good.output) == (HALTED, PRODUCT)


@pytest.mark.parametrize("how", ["command", "pin"])
@pytest.mark.slow
def test_a_good_run_follows_a_reset_in_mid_burst(product, how):
    copy = (
        ReadHostMemory(segment=Segment.INPUT, size=512),
        WriteHostMemory(segment=Segment.OUTPUT, size=512, after=((Engine.LOAD, 1),)),
    )
    long_bursts = Run(image=image(TINY, *copy), input=b"\1" * 512, stall_seed=4, max_cycles=2000)
    runs = [run for c in "rw" for run in (replace(long_bursts, reset=(how, c)), product)]
    outcomes = perform(TINY, runs)
    assert [outcome.registers["status"] for outcome in outcomes] == [IDLE, HALTED] * 2
    assert outcomes[1].output == outcomes[3].output == PRODUCT
    assert sum(outcomes[0].output) == 0 < sum(outcomes[2].output) < 128


@pytest.mark.slow
def test_cycles_agree_with_ours_at_the_edge_presets_timing():
    tool("verilator")
    edge = PRESETS["edge-64"]
    config = load_config(TINY, memory_latency_cycles=edge.memory_latency_cycles)
    assert config.memory_bytes_per_cycle == edge.memory_bytes_per_cycle
    a, b = random_values(np.random.default_rng(1), (2, 24, 24), "int8")
    ours = systolica.matmul(a, b, config, backend="verilator")
    (outcome,) = perform(config, [Run(image=ours.program.image, input=a.tobytes(), paced=True)])
    assert outcome.output == (a.astype(np.int32) @ b).astype("<i4").tobytes()
    assert outcome.cycles - REPORTING_CYCLES == ours.cycles
    assert {name: outcome.registers[name] for name in COUNTERS} == vars(ours.measurement.counters)


READ = {"m_axi_arvalid": 1, "m_axi_arsize": 3, "m_axi_arburst": 1}
WRITE = {"m_axi_awvalid": 1, "m_axi_awready": 1, "m_axi_awsize": 3, "m_axi_awburst": 1}
BEAT = {"m_axi_wvalid": 1, "m_axi_wready": 1, "m_axi_wlast": 1}


@pytest.mark.parametrize(
    ("cycles", "words"),
    [
        ([READ, {}], "fell before"),
        ([READ, READ | {"m_axi_araddr": 8}], "changed before"),
        ([WRITE | {"m_axi_awaddr": 4088, "m_axi_awlen": 1}], "4 KiB"),
        ([WRITE | {"m_axi_awaddr": 4}], "not aligned"),
        ([BEAT, WRITE | {"m_axi_awlen": 1}], "wlast"),
        ([BEAT | {"m_axi_wstrb": 1, "m_axi_wdata": "X"}], "byte is unknown"),
        ([{"s_axil_rvalid": 1}], "answers nothing"),
        ([{"m_axi_arvalid": "X"}], "arvalid is unknown"),
    ],
)
def test_the_monitor_sees_a_broken_rule(cycles, words):
    wires = {}
    monitor = Monitor(lambda name: v if (v := wires.get(name, 0)) == "X" else f"{v:b}", 8)
    with pytest.raises(AssertionError, match=words):
        for cycle in cycles:
            wires = cycle
            monitor.cycle()
