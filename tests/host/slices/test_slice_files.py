"""A slice's program as a file, its report, and the search for a difference on its chips."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import Divergence, SystolicaError
from systolica.report.figures import figures
from systolica.report.timeline import Timeline
from systolica.runtime.program_file import program_bytes
from systolica_hdl.isa import Activate, Segment, decode
from systolica_sim.golden import Golden
from tests.support.damage import with_checksum
from tests.support.tools import tool

DIGITS = systolica.held_out_digits()[0][:3]
BY_CHANNELS = {"*": (None, ("data", "model"))}


@pytest.fixture(scope="module")
def program():
    return systolica.compile(systolica.digits_graph(), "tiny", slice="2x2", partitions=BY_CHANNELS)


@pytest.mark.parametrize("how", [{"partitions": BY_CHANNELS}, {"batch": 6}])
def test_a_stored_slice_runs_as_it_did(how, tmp_path):
    mesh = systolica.Mesh("2x2", wrap=True)
    compiled = systolica.compile(systolica.digits_graph(), "tiny", slice=mesh, **how)
    systolica.save_program(compiled, path := tmp_path / "slice.tpu")
    assert systolica.load_program(path) == compiled
    alone = systolica.run(systolica.digits_graph(), DIGITS, "tiny", backend="golden").output
    np.testing.assert_array_equal(systolica.run(path, DIGITS, backend="golden").output, alone)


def test_a_slice_whose_chips_are_missing_is_refused(program, tmp_path):
    damaged = program_bytes(program).replace(b'"shape":[2,2]', b'"shape":[2,4]', 1)
    (path := tmp_path / "slice.tpu").write_bytes(with_checksum(damaged))
    with pytest.raises(SystolicaError, match="do not make a slice"):
        systolica.load_program(path)


def test_the_report_has_a_lane_for_each_chip_and_link(program, tmp_path):
    result = systolica.estimate(program)
    systolica.write_report(result, page := tmp_path / "page.html")
    data = figures(Timeline(result), "")
    assert "chip 3" in page.read_text()
    assert [lane["name"] for lane in data["chips"]] == [f"chip {k}" for k in range(4)]
    assert len(data["links"]) == 8 and all(lane["spans"] for lane in data["links"])
    assert all(span[-1].startswith("send") for lane in data["links"] for span in lane["spans"])


@pytest.mark.slow
def test_a_check_names_the_chip_and_the_instruction(program, monkeypatch):
    """The golden model is made wrong for one instruction of the last chip, after an exchange."""
    tool("verilator")
    last = program.chips[3]
    ops = [each.instruction for each in decode(last.image.code, last.config)]
    index = max(k for k, op in enumerate(ops) if isinstance(op, Activate))
    real = Golden._run_instruction

    def run_instruction(chip, op, fifo):
        is_wrong = isinstance(op, Activate) and op.result == ops[index].result
        if is_wrong and chip.read(Segment.CONSTANTS).startswith(last.image.constants):
            op = replace(op, offset=op.offset + 1)
        real(chip, op, fifo)

    monkeypatch.setattr(Golden, "_run_instruction", run_instruction)
    with pytest.raises(Divergence, match=r"on chip 3 at \(1, 1\)") as stop:
        systolica.run(program, DIGITS[:1], backend="verilator", check=True)
    assert (stop.value.chip, stop.value.instruction) == (3, index)
