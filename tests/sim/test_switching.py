"""Counting toggles in waveforms."""

import json

import numpy as np
import pytest
from vcd import VCDWriter

import systolica
from benchmarks.paper.standins import dense
from systolica import SystolicaError
from systolica_sim import toolchain
from systolica_sim.rtl import switching
from systolica_sim.rtl.switching import count_switching
from tests.support.needs import need


def toggles(values):
    return int(np.bitwise_count(values[1:] ^ values[:-1]).sum())


@pytest.mark.parametrize("held", [7, 1 << 20])
def test_each_net_counts_once_and_the_clock_and_glitches_never(tmp_path, monkeypatch, held):
    monkeypatch.setattr(switching, "_MAX_BUFFERED_CHANGES", held)
    sums, words = np.random.default_rng(0).integers(0, 1 << 12, (2, 101))
    nets = {
        ("top.core.matrix.cell", "total", 12): sums,
        ("top.core", "renamed", 12): sums,
        ("top.core.vector", "slice", 4): sums >> 8,
        ("top.core.load_queue", "word", 12): words,
        ("top", "all_ones_or_none", 3): np.arange(101) % 2 * 7,
    }
    with (tmp_path / "a.vcd").open("w") as file, VCDWriter(file) as writer:
        clock = writer.register_var("bench.top", "clk", "wire", 1, init=0)
        wires = {
            writer.register_var(f"bench.{scope}", name, "wire", width, init=0): values
            for (scope, name, width), values in nets.items()
        }
        for cycle in range(101):
            for time, level in enumerate((cycle > 0, 0), 2 * cycle):
                writer.change(clock, time, int(level))
                for wire, values in wires.items():
                    writer.change(wire, time, int(values[cycle]) if time % 2 else 0)
    counted = count_switching(tmp_path / "a.vcd")
    assert counted.cycles == 100
    assert counted.blocks == {"matrix": toggles(sums), "control": toggles(words), "shell": 300}


@pytest.mark.parametrize("content", [b"", b"\xff\x00 not a waveform\n"])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "a.vcd").write_bytes(content)
    with pytest.raises(SystolicaError, match="shows no cycle"):
        count_switching(tmp_path / "a.vcd")


@pytest.mark.parametrize("backend", ["golden", "serial"])
def test_only_a_simulator_can_count(backend):
    with pytest.raises(SystolicaError, match="choose amaranth or verilator"):
        systolica.run(dense(1, 4, 1), backend=backend, switching=True)


@pytest.mark.parametrize(("backend", "preset"), [("verilator", "tiny"), ("amaranth", "tiny")])
def test_the_cycle_counter_toggles_as_a_binary_counter_does(backend, preset):
    need(backend == "amaranth" or toolchain.find("verilator"), "Verilator")
    inputs = np.ones((1, 1, 1, 4), np.int8)
    result = systolica.run(dense(1, 4, 1), inputs, preset, backend=backend, switching=True)
    counted = result.switching
    expected = toggles(np.arange(result.cycles + 1))
    # The exported Verilog joins a field to its name with one underscore.
    name = "counts__cycles" if backend == "amaranth" else "counts_cycles"
    assert counted.signals[f"counters.{name}"] == expected
    assert result.cycles < counted.cycles < result.cycles + 100
    assert json.loads(json.dumps(result.stats()))["switching"]["toggles"] == counted.blocks
