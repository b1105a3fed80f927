# amaranth: UnusedElaboratable=no

from amaranth import Module

from systolica_hdl.boards.board import Board
from systolica_hdl.boards.bridge import Bridge
from systolica_hdl.chip import Systolica
from systolica_hdl.config import PRESETS
from tests.support.bench import Bench


def test_each_light_follows_its_cause_and_the_one_for_damage_stays_on(monkeypatch):
    """The bridge and the chip are left empty, so that the test can drive their outputs."""
    blocks = {}

    def empty(self, platform):
        blocks[type(self)] = self
        return Module()

    for block in (Bridge, Systolica):
        monkeypatch.setattr(block, "elaborate", empty)
    bench = Bench(board := Board(PRESETS["tiny"], memory_bytes=64))
    bridge, chip = blocks[Bridge], blocks[Systolica]
    causes = chip.activity.busy, chip.irq, bridge.serving, bridge.damaged
    for k, cause in enumerate(causes):
        bench.pulse(cause, 2 * k)
    lit = [bench.pulses(board.lights[name]) for name in ("busy", "done", "serving", "damaged")]
    bench.run(10)
    assert [light.cycles for light in lit] == [[1], [3], [5], [7, 8, 9]]
