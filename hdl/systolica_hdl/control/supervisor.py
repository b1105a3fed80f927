"""Starting and stopping the core."""

from typing import Any

from amaranth import Module
from amaranth.lib.wiring import In, Out

from ..interfaces.engine import FAULT
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.pipeline import delayed


class Supervisor(Block):
    """Holds the core in reset, except from `start` until it halts, faults or gets a `stop`.

    It then stays `busy` until `bus_idle`, so that no burst of one run reaches into the next, and
    pulses `done`. Until the next run, `finished` says whether this one halted, and `outcome` holds
    its fault and its last program counter.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "stop": In(1),
                "halted": In(1),
                "fault": In(FAULT),
                "pc": In(PC_BITS),
                "bus_idle": In(1),
                "core_reset": Out(1, init=1),
                "starting": Out(1),
                "busy": Out(1),
                "done": Out(1),
                "finished": Out(1),
                "outcome": Out(FAULT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # The core's last requests reach the bus a cycle after its reset.
        settled = delayed(m, self.core_reset, 2, "settled") & self.core_reset
        m.d.comb += self.starting.eq(self.start & ~self.stop & ~self.busy)
        m.d.sync += self.done.eq(0)
        with m.If(self.starting):
            m.d.sync += [self.busy.eq(1), self.core_reset.eq(0)]
            m.d.sync += [self.finished.eq(0), self.outcome.eq(0)]
        with m.Elif(~self.core_reset):
            m.d.sync += self.outcome.pc.eq(self.pc)
            with m.If(self.fault.cause.any()):
                m.d.sync += [self.core_reset.eq(1), self.outcome.eq(self.fault)]
            with m.Elif(self.halted | self.stop):
                m.d.sync += [self.core_reset.eq(1), self.finished.eq(self.halted)]
        with m.Elif(self.busy & settled & self.bus_idle):
            m.d.sync += [self.busy.eq(0), self.done.eq(1)]
        return m
