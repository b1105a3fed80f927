"""The performance counters."""

from typing import Any

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..parts.block import Block
from ..registers import COUNTERS, ArrayState


class Counters(Block):
    """Counts cycles, in the four classes of the TPU paper, and the bytes of external memory
    traffic.

    It counts while `counting` is high. Counts show a cycle later, wrap at 32 bits, and hold until
    `clear`.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "clear": In(1),
                "counting": In(1),
                "array": In(ArrayState),
                "read_bytes": In(9),
                "written_bytes": In(9),
                "counts": Out(wiring.Signature({name: Out(32) for name in COUNTERS})),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        kinds = {
            "active_cycles": ArrayState.ACTIVE,
            "weight_stall_cycles": ArrayState.WEIGHT_STALL,
            "weight_shift_cycles": ArrayState.WEIGHT_SHIFT,
        }
        steps = {
            "cycles": 1,
            **{name: self.array == state for name, state in kinds.items()},
            "other_cycles": ~self.array.matches(*kinds.values()),
            "read_bytes": self.read_bytes,
            "written_bytes": self.written_bytes,
        }
        for name, step in steps.items():
            count = getattr(self.counts, name)
            with m.If(self.clear):
                m.d.sync += count.eq(0)
            with m.Elif(self.counting):
                m.d.sync += count.eq(count + step)
        return m
