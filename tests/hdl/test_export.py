import re

import pytest
from amaranth.hdl import Fragment, Module
from amaranth.lib.wiring import In, Out

from systolica import export_verilog
from systolica_hdl.chip import Systolica
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.export import BLOCKS, to_verilog, verilog
from systolica_hdl.parts.block import Block
from systolica_sim.rtl.verilator_build import chip_verilog
from tests.support.tools import BUILT, tool

WAIVED = ("DECLFILENAME", "PROCASSINIT", "UNUSEDSIGNAL", "WIDTH", "CASEINCOMPLETE")


def lint(path):
    options = ["--lint-only", "-Wall", "--default-language", "1364-2005", "--top-module", path.stem]
    waivers = [f"-Wno-{name}" for name in WAIVED]
    return tool("verilator").run([*options, *waivers, path.name], cwd=path.parent)


@pytest.mark.parametrize("name", ["smallest", "edge-64", "two-ports"])
@pytest.mark.slow
def test_the_chip_is_clean_verilog_2005(name, tmp_path):
    (tmp_path / "systolica.v").write_text(chip_verilog(BUILT[name]))
    assert "%Warning" not in lint(tmp_path / "systolica.v")


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_stands_alone(block, tmp_path):
    path = export_verilog(tmp_path, BUILT["smallest"], block=block)
    assert path.name == f"systolica_{block}.v"
    assert "%Warning" not in lint(path)


@pytest.mark.slow
def test_a_concatenation_as_long_as_those_of_v1_can_be_read(tmp_path):
    class Reversal(Block):
        def elaborate(self, platform):
            (m := Module()).d.comb += self.o.eq(self.i[::-1])
            return m

    (path := tmp_path / "top.v").write_text(
        to_verilog(Reversal({"i": In(9000), "o": Out(9000)}), "top")
    )
    assert "%Warning" not in lint(path)


@pytest.mark.slow
def test_repeated_parts_are_defined_once():
    text = chip_verilog(PRESETS["edge-64"])
    for part, count in (("cell", 64), ("lane", 8)):
        assert len(re.findall(rf"^module systolica_{part}_[\d_]+\b", text, re.M)) == 1
        assert len(re.findall(rf"^  systolica_{part}_[\d_]+ ", text, re.M)) == count


@pytest.mark.slow
def test_every_signal_has_a_name():
    design = Fragment.get(Systolica(PRESETS["tiny"]), None).prepare()
    signals = [signal for part in design.fragments.values() for signal in part.signal_names]
    assert [signal.src_loc for signal in signals if "$" in signal.name] == []


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(SystolicaError, match="unknown block 'aray'; did you mean 'array'"):
        verilog(PRESETS["tiny"], "aray")
    with pytest.raises(SystolicaError, match="up to array_size=256"):
        verilog(load_config("v1", array_size=512))
