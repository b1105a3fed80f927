"""The vector unit's back end: it stores results."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.accumulators import int32_lanes, vector_port
from ..interfaces.buffer import write_port
from ..isa.latency import RESULTS_IN_FLIGHT
from ..parts.block import Block
from ..parts.pipeline import mask_through, wire
from ..parts.streams import Fifo, SkidBuffer, flow, stream_of
from .elements import last_byte, pack
from .lane import TABLE_WRITE


def target_layout(config: Config) -> data.StructLayout:
    """Where a result goes, its lanes and their size code, and whether it is the instruction's last.

    One that goes neither to the buffer nor to the accumulators is for the lookup table.
    """
    place = {"address": config.address_bits, "to_buffer": 1, "to_accumulators": 1}
    part = {"part": range(config.vector_parts)} if config.vector_parts > 1 else {}
    lanes = {"last_lane": range(config.vector_lanes), "size": 2}
    return data.StructLayout({**place, **part, **lanes, "final": 1})


def stored_layout(config: Config) -> data.StructLayout:
    """A write that its memory has accepted, the bytes that it is short of a whole beat, and whether
    it is its instruction's last."""
    return data.StructLayout(
        {"address": config.address_bits, "unused_bytes": range(config.row_bytes), "final": 1}
    )


class Writeback(Block):
    """Stores each of `results` at the place that came earlier on `target`.

    A result is offered to its memory 2 cycles after it arrives, or 1 with `vector_overlap`. It
    takes one cycle for each `row_bytes` in the buffer, or one cycle in the accumulators or the
    lookup table. While a memory stalls, results queue up, and `target` stalls before that queue can
    overflow. `stored` reports each write, and `done` pulses after an instruction's final one.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "target": In(stream_of(target_layout(config))),
                "results": In(flow(int32_lanes(config.vector_lanes))),
                "buffer": Out(write_port(config)),
                "row": vector_port(config.lanes, config.accumulator_rows).members["write"],
                "table": Out(TABLE_WRITE),
                "stored": Out(flow(stored_layout(config))),
                "done": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes = self._config.vector_lanes
        # A target comes long before its result, so it has time for a skid buffer's short `ready`.
        m.submodules.early = early = Fifo(target_layout(self._config), RESULTS_IN_FLIGHT - 2)
        m.submodules.targets = targets = SkidBuffer(target_layout(self._config))
        m.submodules.queue = results = Fifo(32 * lanes, RESULTS_IN_FLIGHT)
        connect(m, flipped(self.target), early.i)
        connect(m, early.o, targets.i)
        m.d.comb += [
            results.i.valid.eq(self.results.valid),
            results.i.payload.eq(self.results.payload),
        ]
        oldest = self._bypass(m, results) if self._config.vector_overlap else results.o
        self._store(m, targets.o, oldest)
        return m

    def _bypass(self, m: Module, queue: Fifo) -> Any:
        """The stream of results, in which one that finds the queue empty goes past it."""
        oldest = stream_of(len(queue.o.payload)).create(path=("oldest",))
        m.d.comb += [
            oldest.valid.eq(queue.o.valid | self.results.valid),
            oldest.payload.eq(Mux(queue.o.valid, queue.o.payload, self.results.payload)),
            queue.o.ready.eq(oldest.ready),
            queue.i.valid.eq(self.results.valid & (queue.o.valid | ~oldest.ready)),
        ]
        return oldest

    def _store(self, m: Module, targets: Any, results: Any) -> None:
        """Pack each result, and offer it beat by beat to the buffer, accumulators or table."""
        lanes, width = self._config.vector_lanes, self._config.row_bytes

        # The result on offer. After each beat its bytes move down by one beat.
        holding = Signal()
        target: Any = Signal(target_layout(self._config), reset_less=True)
        to_buffer, to_accumulators = target.to_buffer, target.to_accumulators
        packed = Signal(32 * lanes, reset_less=True)
        bytes_left = Signal(range(max(4 * lanes, 2 * width)), reset_less=True)  # minus one
        lane_bits = width.bit_length() - 1
        more_beats = Signal(reset_less=True)
        taken = wire(m, Mux(to_buffer, self.buffer.ready, ~to_accumulators | self.row.ready))
        m.d.comb += [
            results.ready.eq(~holding | taken & ~more_beats),
            targets.ready.eq(results.valid & results.ready),
        ]
        with m.If(results.ready):
            m.d.sync += holding.eq(results.valid)
            last = last_byte(targets.payload.last_lane, targets.payload.size)
            with m.If(results.valid):
                m.d.sync += [
                    target.eq(targets.payload),
                    packed.eq(pack(results.payload, targets.payload.size)),
                    bytes_left.eq(last),
                    more_beats.eq(targets.payload.to_buffer & last[lane_bits:].any()),
                ]
        with m.Elif(taken):
            m.d.sync += [
                target.address.eq(target.address + width),
                packed[: -8 * width].eq(packed[8 * width :]),
                bytes_left.eq(bytes_left - width),
                more_beats.eq(bytes_left[lane_bits + 1 :].any()),
            ]

        last_in_beat = Mux(more_beats, width - 1, bytes_left[:lane_bits])
        parts, row_lanes = self._config.vector_parts, mask_through(target.last_lane, lanes)
        if parts > 1:
            row_lanes = Cat(Mux(target.part == part, row_lanes, 0) for part in range(parts))
        m.d.comb += [
            self.buffer.valid.eq(holding & to_buffer),
            self.buffer.payload.address.eq(target.address),
            self.buffer.payload.mask.eq(mask_through(last_in_beat, width)),
            self.buffer.payload.data.eq(packed),
            self.row.valid.eq(holding & to_accumulators),
            self.row.payload.row.eq(target.address),
            self.row.payload.lanes.eq(row_lanes),
            self.row.payload.data.eq(packed.replicate(parts)),
            self.stored.valid.eq(holding & taken),
            self.stored.payload.address.eq(target.address),
            self.stored.payload.final.eq(target.final & ~more_beats),
            self.stored.payload.unused_bytes.eq(Mux(to_buffer, ~last_in_beat, 0)),
        ]
        to_table = holding & ~to_buffer & ~to_accumulators
        m.d.sync += [
            self.table.valid.eq(to_table),
            self.done.eq(self.stored.valid & self.stored.payload.final),
        ]
        with m.If(to_table):
            m.d.sync += [self.table.entry.eq(target.address), self.table.data.eq(packed)]
