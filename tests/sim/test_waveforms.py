"""Waveforms and their views. Surfer's own library, wellen, reads the files back."""

import numpy as np
import pytest
import pywellen

import systolica
from systolica.demo import digits_graph
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Engine
from tests.support.tools import BUILT, tool

A, B = np.int8([[1, -2], [3, 4], [-5, 6]]), np.int8([[7, -8], [9, 10]])
CHIP = BUILT["tiny"]
BACKENDS = pytest.mark.parametrize("backend", ["amaranth", "verilator"])


def multiply(backend, path, **options):
    if backend == "verilator":
        tool(backend)
    return systolica.matmul(A, B, CHIP, backend=backend, vcd=path, **options)


class Wave:
    def __init__(self, path):
        self.variables = {v.full_name: v for v in pywellen.Waveform(str(path)).all_vars()}
        self.times = {int(text): time for time, text in self.changes("by_name.cycle")}

    def named(self, ending):
        return next(v for name, v in self.variables.items() if name.endswith(ending))

    def changes(self, ending):
        return list(self.named(ending).signal)

    def by_cycle(self, ending):
        variable = self.named(ending)
        signal, bits = variable.signal, variable.bitwidth
        values = {cycle: signal.value_at(time) for cycle, time in self.times.items()}
        return {
            cycle: v if isinstance(v, str) else v - (v >> bits - 1 << bits) * (bits > 1)
            for cycle, v in values.items()
        }


@BACKENDS
def test_the_first_view_shows_the_wave_in_words_and_signed_numbers(backend, tmp_path):
    result = multiply(backend, tmp_path / "run.vcd")
    wave, trace = Wave(tmp_path / "run.vcd"), result.measurement.trace
    assert list(wave.times) == list(range(result.cycles))
    states, (start,) = wave.by_cycle("by_name.array"), trace.started[Engine.MATRIX]
    assert [*states.values()].count("active") == result.measurement.counters.active_cycles
    (layer,) = result.layers
    assert {f"waits_for_{n}" for n in ("load", "vector") if n in layer.waits} <= {*states.values()}
    instructions = wave.by_cycle("by_name.matrix")
    assert (instructions[start - 1], instructions[start]) == (
        "-",
        f"matrix_multiply#0@{layer.name}",
    )
    # The names are in step with the chip's own signals, whose busy bit lasts as long as the run.
    busy = wave.changes(".activity")
    assert next(time for time, value in busy if value >> 19) == wave.times[0]
    sums = list(wave.by_cycle("cell_1_1.total").values())
    assert any(sums[at : at + 3] == (A @ B)[:, 1].tolist() for at in range(len(sums)))

    lines = (tmp_path / "run.gtkw").read_text().splitlines()
    shown = [line.split()[-1].split("[")[0] for line in lines if line.startswith("+{")]
    assert 3 * 16 < len(shown) <= 100 and set(shown) <= wave.variables.keys()
    weight = next(at for at, line in enumerate(lines) if "row_0_weight" in line)
    flags = int(next(line for line in lines[weight::-1] if line.startswith("@"))[1:], 16)
    assert flags & 0x400 and not flags & 0x2  # signed, and not hexadecimal
    commands = (tmp_path / "run.sucl").read_text().splitlines()
    assert [c.split()[1] for c in commands if c.startswith("variable_add")] == shown
    assert commands.count("item_set_format Signed") == 3 * 16

    everything = (tmp_path / "run.all.gtkw").read_text().splitlines()
    for block in ("core.matrix.array", "core.vector", "core.buffer", "core.sequencer"):
        assert f"-{block}" in everything


@BACKENDS
@pytest.mark.parametrize("first", [0, 41])
def test_a_window_in_fst_holds_what_the_whole_vcd_does(backend, first, tmp_path):
    multiply(backend, tmp_path / "whole.vcd")
    multiply(backend, tmp_path / "part.fst", vcd_cycles=(first, first + 30))
    whole, part = Wave(tmp_path / "whole.vcd"), Wave(tmp_path / "part.fst")
    assert part.times == {cycle: whole.times[cycle] for cycle in range(first, first + 30)}
    for name in ("by_name.array", "by_name.load", "cell_1_0.total", ".activity", "core.pc"):
        assert part.by_cycle(name).items() <= whole.by_cycle(name).items()
    assert {path.name for path in tmp_path.glob("part*")} == {
        f"part.{suffix}" for suffix in ("fst", "gtkw", "all.gtkw", "sucl")
    }
    assert 10 * (tmp_path / "part.fst").stat().st_size < (tmp_path / "whole.vcd").stat().st_size * 3


def test_one_layer(tmp_path):
    tool("verilator")
    program = systolica.compile(digits_graph(), CHIP)
    x, path = np.zeros(program.inputs[0].shape, program.inputs[0].dtype), tmp_path / "layer.vcd"
    layer = systolica.run(program, x, vcd=path, vcd_layer=2).layers[2]
    wave = Wave(path)
    assert list(wave.times) == list(layer.window) and layer.window.start > 0
    assert any(text.endswith(f"@{layer.name}") for text in wave.by_cycle("by_name.vector").values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcd_cycles": (5, 5)}, "a later end"),
        ({"vcd_cycles": (-1, 5)}, "from 0 up"),
        ({"vcd_cycles": "10:20"}, "such as 100:300"),
        ({"vcd_cycles": (0, 5), "vcd": None}, "give --vcd too"),
        ({"vcd_cycles": (0, 5), "vcd_layer": 0}, "not both"),
        ({"vcd_layer": "nothing"}, "unknown layer"),
        ({"vcd_layer": 0, "switching": True}, "whole VCD"),
    ],
)
def test_bad_requests_leave_no_file(options, message, tmp_path):
    x = np.zeros((1, *digits_graph().inputs[0].tensor.shape[1:]), digits_graph().inputs[0].dtype)
    with pytest.raises(SystolicaError, match=message):
        systolica.run(digits_graph(), x, "tiny", **{"vcd": tmp_path / "run.vcd", **options})
    assert not [*tmp_path.iterdir()]


def test_a_window_after_the_run_is_an_error(tmp_path):
    with pytest.raises(SystolicaError, match="before the waveform's first, 10,000"):
        multiply("verilator", tmp_path / "run.vcd", vcd_cycles=range(10_000, 10_100))
