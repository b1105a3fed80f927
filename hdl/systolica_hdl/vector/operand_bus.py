"""The bus that brings terms and operands to the vector unit's lanes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..interfaces.accumulators import int32_lanes
from ..interfaces.engine import operand_layout
from ..isa import Activate, Element, Space, Term
from ..isa.latency import BUFFER_READ_CYCLES
from ..parts.block import Block
from ..parts.pipeline import delayed, one_hot_mux, registered, wire
from ..parts.streams import flow
from .elements import BROADCAST, BYTE, HALF_WORD, WORD, size_code, unpack
from .lane import LOADS, TERMS, mode_layout

SLOTS = data.StructLayout({"bias": 1, "multiplier": 1, "shift": 1, "second": 1, "source": 1})
"""The vectors that an iteration may fetch, in their order."""


def beat_layout(config: Config) -> data.StructLayout:
    """One read: beat `index` of the vector in `slot`, and what its iteration does."""
    flags = dict.fromkeys(("from_buffer", "restart", "writes", "final"), 1)
    part = {"part": range(config.vector_parts)} if config.vector_parts > 1 else {}
    return data.StructLayout({"slot": SLOTS, "index": range(Element.INT32.bytes), **flags, **part})


class OperandBus(Block):
    """Collects the beats that were read into vectors, and hands each lane its word.

    `beat` names a read in the cycle in which its memory accepts it. Both memories have the same
    latency, so beats stay in order. A vector is on `words` 6 cycles after its last beat, with
    `load` and `mode` for the lanes, and `writes` if a result of it is to be stored.

    In the 6 cycles from `start` there must be no beat. The bus broadcasts the instruction's six
    terms in their place, so no lane needs a multiplexer for them. It never stalls, and looks at
    `op` only in those cycles and beside a beat.
    """

    def __init__(self, config: Config) -> None:
        self._mode = mode_layout(config.has_float_lanes, config.vector_parts)
        super().__init__(
            {
                "op": In(operand_layout(Activate, config)),
                "start": In(1),
                "beat": In(flow(beat_layout(config))),
                "buffer_data": In(8 * config.row_bytes),
                "row_data": In(int32_lanes(config.lanes)),
                "words": Out(int32_lanes(config.vector_lanes)),
                "load": Out(LOADS),
                "mode": Out(self._mode),
                "writes": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # One-hot: the term that takes this cycle's place on the bus.
        turn: Any = Signal(len(TERMS))
        later_turns = registered(m, turn[:-1], reset=True)
        m.d.comb += turn.eq(Cat(self.start, later_turns))
        term = one_hot_mux(
            (bit, self.op[name].as_unsigned()) for bit, name in zip(turn, TERMS, strict=True)
        )
        self._deliver(
            m,
            delayed(m, self.beat.valid | turn.any(), BUFFER_READ_CYCLES, "arrived", reset=True),
            delayed(m, self._describe(m, turn), BUFFER_READ_CYCLES, "item"),
            delayed(m, term, BUFFER_READ_CYCLES, "term"),
        )
        return m

    def _describe(self, m: Module, turn: Value) -> Any:
        """All that later stages must know of this cycle's term or beat."""
        op, beat = self.op, self.beat.payload
        flags = ("is_term", "from_buffer", "is_signed", "broadcast", "is_bfloat16", "writes")
        fields = {"load": LOADS, "mode": self._mode, "index": len(beat.index), "size": 2}
        item: Any = Signal(data.StructLayout(fields | dict.fromkeys(flags, 1)))
        m.d.comb += [
            item.size.eq(WORD),
            item.index.eq(beat.index),
            item.writes.eq(beat.writes),
            item.mode.restart.eq(beat.restart),
            *(item.mode[name].eq(op[name]) for name in ("rounding", "function", "reduction")),
        ]
        if self._config.has_float_lanes:
            narrow = (op.result.element == Element.BFLOAT16) & (op.result.space == Space.BUFFER)
            m.d.comb += [item.mode.arithmetic.eq(op.arithmetic), item.mode.narrow_result.eq(narrow)]
        if self._config.vector_parts > 1:
            m.d.comb += [item.mode.part.eq(beat.part), item.mode.every_part.eq(item.is_term)]

        with m.If(turn.any()):
            m.d.comb += [item.is_term.eq(1), item.broadcast.eq(1), item.load.eq(turn)]
        with m.Else():
            m.d.comb += item.from_buffer.eq(beat.from_buffer)
            with m.If(beat.index == 0):  # a vector's beats come last to first
                m.d.comb += item.load.source.eq(beat.slot.source)
                for name in TERMS:
                    from_second = beat.slot.second & (op.term == Term[name.upper()])
                    from_block = beat.slot[name] if name in SLOTS.members else 0
                    m.d.comb += item.load[name].eq(from_second | from_block)
            with m.If(beat.slot.shift):
                m.d.comb += item.size.eq(BYTE)
            if self._config.short_biases:
                with m.If(beat.slot.bias & op.short_biases):
                    m.d.comb += [item.size.eq(HALF_WORD), item.is_signed.eq(1)]
            for name in ("source", "second"):
                with m.If(beat.slot[name] & beat.from_buffer):
                    element = op[name].element
                    m.d.comb += [
                        item.size.eq(size_code(element)),
                        item.is_signed.eq(element.matches(Element.INT8, Element.INT16)),
                        item.is_bfloat16.eq(element == Element.BFLOAT16),
                        item.broadcast.eq(op[name].broadcast),
                    ]
        return item

    def _deliver(self, m: Module, arrived: Value, item: Any, term: Value) -> None:
        """Register what has arrived, and unpack it in the next cycle."""
        config, beat_bits = self._config, len(self.buffer_data)
        raw = Signal(32 * config.vector_lanes, reset_less=True)
        row = self.row_data.as_value()
        if config.vector_parts > 1:
            row = wire(m, row.word_select(item.mode.part, len(raw)))
        not_buffer = wire(m, Cat(Mux(item.is_term, term, row[:32]), row[32:]))
        for index, first in enumerate(range(0, len(raw), beat_bits)):
            bits = slice(first, first + beat_bits)
            with m.If(arrived & (~item.from_buffer | (item.index == index))):
                m.d.sync += raw[bits].eq(Mux(item.from_buffer, self.buffer_data, not_buffer[bits]))

        held = registered(m, item, enable=arrived)
        layout = registered(m, Mux(item.broadcast, BROADCAST, item.size), enable=arrived)
        m.d.sync += self.load.eq(Mux(arrived, item.load, 0))
        m.d.comb += [self.mode.eq(held.mode), self.writes.eq(held.writes)]
        for lane, word in enumerate(unpack(m, raw, held.size, held.is_signed, layout)):
            m.d.comb += self.words[lane].eq(word)
            if config.has_float_lanes:
                with m.If(held.is_bfloat16):
                    m.d.comb += self.words[lane].eq(word.shift_left(16))
