"""The expander of compact code, which turns each `RUN` word into the words that it stands for."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..isa.words import DISTANCE_BITS, SHORT_WAITS, WORD_FIELDS, Opcode
from ..parts.block import Block
from ..parts.streams import fires, stream_of

_WORD = data.StructLayout(WORD_FIELDS)


class Expander(Block):
    """Replaces a `RUN` word with its `CONFIGURE`, its `WAIT` if it has one, and an `ISSUE`.

    Other words, and the rest of a payload of type `layout`, pass unchanged. It offers one word a
    cycle with no latency, and stalls `i` until the last word of an expansion is taken. `more` is
    high with each word before that one.
    """

    def __init__(self, layout: data.StructLayout) -> None:
        super().__init__({"i": In(stream_of(layout)), "o": Out(stream_of(layout)), "more": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word, out = _WORD(self.i.payload.word), _WORD(self.o.payload.word)
        m.d.comb += [
            self.o.valid.eq(self.i.valid),
            self.o.payload.eq(self.i.payload),
            self.i.ready.eq(self.o.ready & ~self.more),
        ]
        wait_is_next = Signal()
        issue_is_next = Signal()
        with m.If(issue_is_next):
            m.d.comb += [out.opcode.eq(Opcode.ISSUE), out.register.eq(0)]
        with m.Elif(wait_is_next):
            m.d.comb += [out.opcode.eq(Opcode.WAIT), out.register.eq(0), self.more.eq(1)]
            m.d.comb += [out.index.eq(0), out.payload[:DISTANCE_BITS].eq(0)]
            with m.Switch(word.register):
                for code, (engine, distance) in SHORT_WAITS.items():
                    with m.Case(code):
                        m.d.comb += [out.index.eq(engine), out.payload[:DISTANCE_BITS].eq(distance)]
        with m.Elif(self.i.valid & (word.opcode == Opcode.RUN)):
            m.d.comb += [out.opcode.eq(Opcode.CONFIGURE), out.register.eq(0), self.more.eq(1)]

        with m.If(fires(self.o)):
            waits = word.register.any() & ~wait_is_next
            m.d.sync += [wait_is_next.eq(self.more & waits), issue_is_next.eq(self.more & ~waits)]
        return m
