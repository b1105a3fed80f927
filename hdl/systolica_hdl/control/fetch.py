"""Instruction fetch."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect

from ..config import Config
from ..isa import WORD_BYTES
from ..isa.latency import FETCH_AHEAD_BEATS
from ..memory.ports import ADDRESS_BITS, MAX_BURST_BEATS, WINDOW, memory_reader
from ..parts.block import Block
from ..parts.pipeline import counted, named, staged
from ..parts.streams import Fifo, Skid, moves, stream_of

FETCHED = data.StructLayout({"word": 8 * WORD_BYTES, "error": 1})


class InstructionFetch(Block):
    """Reads the `code` window from its start, up to 64 beats ahead, and offers a word a cycle.

    It begins when its reset ends, and its first request comes 2 cycles later. A word is offered
    3 cycles after its beat. A bus error travels with its words, as they may never be run.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "code": In(WINDOW),
                "memory": Out(memory_reader(config.port_bytes)),
                "words": Out(stream_of(FETCHED)),
            }
        )
        self._width_bytes = config.port_bytes

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lane_bits = self._width_bytes.bit_length() - 1
        request, beat = self.memory.request, self.memory.beat
        m.submodules.beats = beats = Fifo(beat.payload.shape(), FETCH_AHEAD_BEATS, block_ram=True)
        m.submodules.head = head = Skid(beat.payload.shape())
        m.d.comb += [beats.i.valid.eq(beat.valid), beats.i.payload.eq(beat.payload)]
        connect(m, beats.o, head.i)

        # A burst is measured in one cycle and offered in the next.
        begun = Signal()
        address = Signal(ADDRESS_BITS - lane_bits)
        unread = Signal(signed(ADDRESS_BITS - lane_bits + 1))  # beats, less one
        ahead = Signal(range(FETCH_AHEAD_BEATS + 1))
        to_boundary = ~address[: len(request.payload.last_beat)]
        last_beat = staged(m, Mux(unread < to_boundary, unread, to_boundary)[: len(to_boundary)])
        asked = named(m, Mux(moves(request), last_beat + 1, 0))
        m.d.comb += [
            request.payload.address.eq(address.shift_left(lane_bits)),
            request.payload.last_beat.eq(last_beat),
        ]
        has_room = ahead <= FETCH_AHEAD_BEATS - MAX_BURST_BEATS
        m.d.sync += [
            begun.eq(1),
            request.valid.eq(begun & ~moves(request) & (unread >= 0) & has_room),
            ahead.eq(ahead + asked - moves(head.o)),
        ]
        with m.If(~begun):
            m.d.sync += [
                address.eq(self.code.base[lane_bits:]),
                unread.eq((self.code.size - 1).shift_right(lane_bits)),
            ]
        with m.Elif(moves(request)):
            m.d.sync += [address.eq(address + last_beat + 1), unread.eq(unread - last_beat - 1)]

        index, last = counted(m, self._width_bytes // WORD_BYTES, moves(self.words), "index")
        m.d.comb += [
            self.words.valid.eq(head.o.valid),
            self.words.payload.word.eq(head.o.payload.data.word_select(index, 8 * WORD_BYTES)),
            self.words.payload.error.eq(head.o.payload.error),
            head.o.ready.eq(self.words.ready & last),
        ]
        return m
