import re

import pytest
import yaml
from amaranth.hdl import Fragment, Module
from amaranth.lib.wiring import In, Out

from systolica import export_verilog
from systolica_hdl.chip import Systolica, chip_ports
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.export import BLOCKS, to_verilog, verilog, verilog_file
from systolica_hdl.parts.block import Block
from systolica_sim.rtl.verilator_build import chip_verilog
from tests.support.tools import BUILT, tool


def lint(path):
    options = ["--lint-only", "-Wall", "--default-language", "1364-2005", "--top-module", path.stem]
    return tool("verilator").run([*options, path.name], cwd=path.parent)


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
        verilog_file(
            PRESETS["tiny"], [to_verilog(Reversal({"i": In(9000), "o": Out(9000)}), "top")]
        )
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


@pytest.mark.slow
def test_names_are_plain_and_modules_say_what_they_are():
    text = chip_verilog(PRESETS["edge-64"])
    assert "\\" not in text and "SPDX-License-Identifier" in text and "`timescale" in text
    assert len(re.findall(r"^// Made .*\.(?:py|v)\.\nmodule ", text, re.M)) == text.count(
        "\nmodule "
    )
    assert not re.search(r"^ +_\w+ <=", text, re.M), "a register has no name of its own"
    top = text.partition("\nmodule systolica (")[2].partition("\n);")[0]
    ports = re.findall(r"^  (?:in|out)put .*?(\w+)(?: = .*)?,?$", top, re.M)
    assert ports == ["clk", "rst", *chip_ports(PRESETS["edge-64"])]
    assert top.count("X_INTERFACE_INFO") == len(ports) - 1 and "] busy:" in top


@pytest.mark.slow
def test_two_configurations_share_a_design_and_pass_lint_as_exported(tmp_path):
    narrow = BUILT["smallest"].updated({"memory_bus_bits": 32, "clock_mhz": 80})
    export_verilog(tmp_path / "a", narrow, prefix="left_", split=True)
    export_verilog(tmp_path / "b", BUILT["smallest"], block="core", prefix="right")
    sources = (tmp_path / "a" / "left.f").read_text().split()
    assert len(sources) > 50 and all(name.startswith("left") for name in sources)
    assert "input wire [31:0] m_axi_rdata" in (tmp_path / "a" / "left.v").read_text()
    assert "-period 12.500" in (tmp_path / "a" / "left.sdc").read_text()
    core = yaml.safe_load((tmp_path / "a" / "left.core").read_text())
    assert core["filesets"]["rtl"]["files"] == sources
    everything = [*sources, "systolica_tb.v", "../b/right_core.v"]
    options = ["--lint-only", "-Wall", "-Wno-MULTITOP", *everything]
    assert "%Warning" not in tool("verilator").run(options, cwd=tmp_path / "a")


@pytest.mark.parametrize("prefix", ["", "9a", "a b", "a/../b", "a\n", "wire"])
def test_a_prefix_must_be_a_name(prefix):
    with pytest.raises(SystolicaError, match="prefix"):
        verilog(BUILT["smallest"], prefix=prefix)


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(SystolicaError, match="unknown block 'aray'; did you mean 'array'"):
        verilog(PRESETS["tiny"], "aray")
    with pytest.raises(SystolicaError, match="up to array_size=256"):
        verilog(load_config("v1", array_size=512))
