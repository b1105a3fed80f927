"""Instruction fetch."""

from typing import Any

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect

from ..config import Config
from ..interfaces.memory import memory_reader, window_layout
from ..isa import WORD_BYTES
from ..isa.latency import FETCH_AHEAD_BEATS, FETCH_BURST_BEATS
from ..parts.block import Block
from ..parts.pipeline import registered, wire, wrapping_counter
from ..parts.streams import Fifo, SkidBuffer, fires, stream_of

FETCHED = data.StructLayout({"word": 8 * WORD_BYTES, "error": 1})
"""An instruction word, and whether reading it gave a bus error."""


class InstructionFetch(Block):
    """Prefetches the `code` window from its start, up to 64 beats ahead, and offers one word a
    cycle.

    It begins when its reset ends, and its first request comes 2 cycles later. A word is offered 3
    cycles after its beat arrives. When `words` stalls, it stops requesting once its FIFO is spoken
    for. A bus error travels with its words and is not reported here, because they may never be
    executed.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "code": In(window_layout(config)),
                "memory": Out(memory_reader(config, config.port_bytes)),
                "words": Out(stream_of(FETCHED)),
            }
        )
        self._width_bytes = config.port_bytes

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat = self.memory.beat
        m.submodules.beats = beats = Fifo(beat.payload.shape(), FETCH_AHEAD_BEATS, block_ram=True)
        m.submodules.head = head = SkidBuffer(beat.payload.shape())
        m.d.comb += [beats.i.valid.eq(beat.valid), beats.i.payload.eq(beat.payload)]
        connect(m, beats.o, head.i)
        self._request_bursts(m, beat_consumed=fires(head.o))
        self._split_into_words(m, head.o)
        return m

    def _request_bursts(self, m: Module, beat_consumed: Value) -> None:
        """Read on while a whole burst fits. Its length is found a cycle before it is offered."""
        request, lane_bits = self.memory.request, self._width_bytes.bit_length() - 1
        begun = Signal()
        address = Signal(len(self.code.base) - lane_bits)
        unread = Signal(signed(len(self.code.size) - lane_bits + 1))  # beats, minus one
        beats_ahead = Signal(range(FETCH_AHEAD_BEATS + 1))
        to_boundary = ~address[: FETCH_BURST_BEATS.bit_length() - 1]
        last_beat = registered(
            m, Mux(unread < to_boundary, unread, to_boundary)[: len(to_boundary)]
        )
        requested = wire(m, Mux(fires(request), last_beat + 1, 0))
        m.d.comb += [
            request.payload.address.eq(address.shift_left(lane_bits)),
            request.payload.last_beat.eq(last_beat),
        ]
        has_room = beats_ahead <= FETCH_AHEAD_BEATS - FETCH_BURST_BEATS
        m.d.sync += [
            begun.eq(1),
            request.valid.eq(begun & ~fires(request) & (unread >= 0) & has_room),
            beats_ahead.eq(beats_ahead + requested - beat_consumed),
        ]
        with m.If(~begun):
            m.d.sync += [
                address.eq(self.code.base[lane_bits:]),
                unread.eq((self.code.size - 1).shift_right(lane_bits)),
            ]
        with m.Elif(fires(request)):
            m.d.sync += [address.eq(address + last_beat + 1), unread.eq(unread - last_beat - 1)]

    def _split_into_words(self, m: Module, beats: Any) -> None:
        index, last = wrapping_counter(
            m, self._width_bytes // WORD_BYTES, fires(self.words), "index"
        )
        m.d.comb += [
            self.words.valid.eq(beats.valid),
            self.words.payload.word.eq(beats.payload.data.word_select(index, 8 * WORD_BYTES)),
            self.words.payload.error.eq(beats.payload.error),
            beats.ready.eq(self.words.ready & last),
        ]
