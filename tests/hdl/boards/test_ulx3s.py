# amaranth: UnusedElaboratable=no

import re

import pytest
from amaranth import Module, Signal
from amaranth.sim import Simulator

from systolica_hdl.boards.board import Board
from systolica_hdl.boards.ulx3s import CONSTRAINTS, Ulx3s, pll_settings
from systolica_hdl.chip import Systolica
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.export import to_verilog


@pytest.mark.parametrize("mhz", [10, 12, *range(40, 101), 89.99, 93.3, 133.3, 400])
def test_the_pll_is_legal_and_just_within_the_clock(mhz):
    pll = pll_settings(mhz)
    phase_detector = 25 / pll.clki_div
    feedback = phase_detector * pll.clkfb_div
    vco = feedback * pll.clkop_div
    assert 10 <= phase_detector <= feedback <= 400 <= vco <= 800
    assert min(pll) >= 1 and max(pll) <= 128 and pll.clkfb_div <= 80
    assert 0.98 * mhz < pll.mhz == vco / pll.clkos_div <= mhz
    assert pll_settings(pll.mhz) == pll


def test_a_round_frequency_is_met_exactly():
    assert [pll_settings(mhz).mhz for mhz in (90, 100)] == [90, 100]


@pytest.mark.slow
def test_every_port_has_a_pin_of_its_own():
    text = to_verilog(Ulx3s(load_config("tiny", array_size=2)), "top")
    ports = re.search(r"^module top ?\((.*?)\);", text, re.M | re.S)[1]
    sites = dict(re.findall(r'LOCATE COMP "(.+)" SITE "(.+)"', CONSTRAINTS))
    assert set(re.findall(r"(\w+),?$", ports, re.M)) == {name.partition("[")[0] for name in sites}
    assert len(set(sites.values())) == len(sites) == 13


@pytest.mark.slow
def test_the_reset_lasts_until_the_pll_is_locked_and_the_button_is_up(monkeypatch):
    """The PLL cannot be simulated, and the board is left out for speed."""
    locked, calm = Signal(), 8

    def pll(self, output):
        (m := Module()).d.comb += output.eq(locked)
        return m

    monkeypatch.setattr(Ulx3s, "_pll", pll)
    monkeypatch.setattr(Board, "elaborate", lambda *_: Module())
    monkeypatch.setattr("systolica_hdl.boards.ulx3s._RESET_CYCLES", calm)
    top, resets = Ulx3s(PRESETS["tiny"]), []

    async def bench(ctx):
        for cycle in range(80):
            ctx.set(locked, cycle >= 15 and cycle != 55)
            ctx.set(top.button, cycle == 35)
            resets.append((await ctx.tick())[1])

    simulator = Simulator(top)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    changes = [cycle for cycle in range(1, 80) if resets[cycle] != resets[cycle - 1]]
    assert resets[0] and changes == [26, 39, 47, 59, 67]


def test_what_a_board_cannot_be_is_refused():
    with pytest.raises(SystolicaError, match="clock_mhz of 10"):
        pll_settings(5)
    with pytest.raises(SystolicaError, match="one port"):
        Board(PRESETS["v1"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"memory_bytes": 100_000}, "power of two"),
        *(({"memory_bytes": size}, "from 16 to") for size in (8, -1024, 1 << 32, 4096.0)),
        ({"cycles_per_bit": 2}, "4 cycles a bit"),
        *(({"cycles_per_bit": n}, "finite number") for n in (float("nan"), float("inf"), "8")),
        ({"config": load_config("tiny", clock_mhz=5)}, "raise clock_mhz"),
    ],
)
def test_a_board_refuses_a_bad_parameter_at_once(parameters, message):
    with pytest.raises(SystolicaError, match=message):
        Board(**{"config": PRESETS["tiny"]} | parameters)


@pytest.mark.parametrize("block", [Board, Systolica])
def test_a_config_that_has_no_rtl_is_refused_at_once(block):
    with pytest.raises(SystolicaError, match="up to array_size=256"):
        block(load_config(array_size=512))
