"""From strided runs of bytes to bursts."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..control.issue import FAULT, report
from ..isa import Fault
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.nest import Cursor, Nest
from ..parts.pipeline import lanes_below, lanes_through, named, staged
from ..parts.streams import stream_of
from .ports import ADDRESS_BITS, BURST, MAX_BURST_BEATS, WINDOW


def piece_layout(config: Config, width_bytes: int) -> data.StructLayout:
    """A burst, and what its engine must remember about it."""
    return data.StructLayout(
        {
            "burst": BURST,
            "note": data.StructLayout(
                {
                    "address": config.address_bits,  # in the buffer, of the first beat's byte 0
                    "first_byte": range(width_bytes),  # in the first beat
                    "last_byte": range(width_bytes),  # in the last beat
                    "final": 1,
                    "pc": PC_BITS,
                }
            ),
        }
    )


def beat_mask(note: Any, first: Value, last: Value, width_bytes: int) -> Value:
    """The bytes of a burst's beat that belong to its run."""
    skipped = Mux(first, lanes_below(note.first_byte, width_bytes), 0)
    return ~skipped & Mux(last, lanes_through(note.last_byte, width_bytes), (1 << width_bytes) - 1)


class Bursts(Block):
    """Walks runs of `last_byte + 1` bytes, and cuts them into aligned bursts of whole beats.

    `offset` moves through `window`, and `address`, if given, through the buffer. A run that leaves
    either is a fault, and neither it nor any later one is sent. The arguments must hold still
    from `start` to `done`. The first piece comes 5 cycles after `start`, then one every 2 cycles.
    """

    def __init__(
        self,
        config: Config,
        *,
        width_bytes: int,
        last_byte: Value,
        lasts: Sequence[Value],
        offset: Cursor,
        address: Cursor | None = None,
        max_beats: int = MAX_BURST_BEATS,
    ) -> None:
        super().__init__(
            {
                "start": In(1),
                "done": Out(1),
                "window": In(WINDOW),
                "pc": In(PC_BITS),
                "fault": Out(FAULT),
                "o": Out(stream_of(piece_layout(config, width_bytes))),
            }
        )
        self._config, self._width_bytes, self._max_beats = config, width_bytes, max_beats
        self._last_byte, self._lasts = last_byte, lasts
        self._cursors = {"offset": offset} | ({"address": address} if address else {})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, lane_bits = self._config, self._width_bytes.bit_length() - 1
        m.submodules.runs = runs = Nest(self._lasts, **self._cursors)
        run, buffered = runs.o.payload, "address" in self._cursors
        run_address = run.address if buffered else Signal(signed(config.address_bits))
        window = staged(m, self.window)
        m.d.comb += runs.start.eq(self.start)

        # A run waits here, with its ends worked out.
        held = Signal()
        m.d.comb += runs.o.ready.eq(~held)
        start = staged(m, window.base + run.offset, enable=~held)
        end_offset = staged(m, run.offset + self._last_byte, enable=~held)
        reach = staged(m, run.offset[:lane_bits] + self._last_byte, enable=~held)
        address = staged(m, run_address, enable=~held)
        end_address = staged(m, run_address + self._last_byte, enable=~held)
        final = staged(m, run.final, enable=~held)

        # The run being cut. Its next piece is measured in one cycle and offered in the next.
        cutting = Signal()
        beat = Signal(ADDRESS_BITS - lane_bits, reset_less=True)
        beats_after = Signal(max(len(reach) - lane_bits, 1), reset_less=True)
        note: Any = Signal.like(self.o.payload.note, name="note", reset_less=True)
        to_boundary = ~beat[: self._max_beats.bit_length() - 1]
        ends_run = staged(m, beats_after <= to_boundary)
        last_beat = named(m, Mux(ends_run, beats_after, to_boundary)[: len(to_boundary)])
        piece, sent = self.o.payload, self.o.valid & self.o.ready
        m.d.comb += [
            piece.burst.address.eq(beat.shift_left(lane_bits)),
            piece.burst.last_beat.eq(last_beat),
            piece.note.eq(note),
            piece.note.last_byte.eq(Mux(ends_run, note.last_byte, self._width_bytes - 1)),
            piece.note.final.eq(note.final & ends_run),
        ]
        take = named(m, ~cutting | sent & ends_run)
        off_window = staged(m, end_offset >= window.size, enable=take)
        beyond = (address < 0) | (end_address >= config.buffer_bytes)
        off_buffer = staged(m, beyond & buffered, enable=take)
        report(
            m,
            self.fault,
            (cutting & off_window, Fault.MEMORY_ADDRESS, note.pc),
            (cutting & off_buffer, Fault.BUFFER_ADDRESS, note.pc),
        )
        m.d.comb += self.done.eq(held & take & final)
        m.d.sync += [
            held.eq(Mux(held, ~take, runs.o.valid)),
            self.o.valid.eq(cutting & ~sent & ~off_window & ~off_buffer),
        ]
        with m.If(take):
            m.d.sync += [
                cutting.eq(held),
                beat.eq(start[lane_bits:]),
                beats_after.eq(reach[lane_bits:]),
                note.address.eq(address - start[:lane_bits]),
                note.first_byte.eq(start),
                note.last_byte.eq(reach),
                note.final.eq(final),
                note.pc.eq(self.pc),
            ]
        with m.Elif(sent):
            beats = to_boundary + 1
            m.d.sync += [
                beat.eq(beat + beats),
                beats_after.eq(beats_after - beats),
                note.address.eq(note.address + beats.shift_left(lane_bits)),
                note.first_byte.eq(0),
            ]
        return m
