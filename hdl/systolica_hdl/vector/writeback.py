"""The vector unit's back end: it stores results."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..control.issue import operand_layout
from ..isa import Element, Space, Vectors
from ..isa.latency import RESULTS_IN_FLIGHT
from ..matrix.accumulators import int32_lanes, vector_port
from ..memory.buffer import write_port
from ..parts.block import Block
from ..parts.pipeline import lanes_through, named, staged
from ..parts.streams import Fifo, Skid, flow, stream_of
from .elements import last_byte, pack
from .lane import TABLE_WRITE


def target_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {"address": config.address_bits, "last_lane": range(config.lanes), "final": 1}
    )


class Writeback(Block):
    """Pairs each of `results` with an earlier `target`, and stores it where `vectors` says.

    A result is offered to its memory 2 cycles after it arrives. It takes a cycle for each
    `row_bytes` in the buffer, or one cycle elsewhere. `done` pulses after the final one.
    """

    def __init__(self, config: Config) -> None:
        lanes = config.lanes
        super().__init__(
            {
                "vectors": In(operand_layout(Vectors, config)),
                "target": In(stream_of(target_layout(config))),
                "results": In(flow(int32_lanes(lanes))),
                "buffer": Out(write_port(config)),
                "row": vector_port(lanes, config.accumulator_rows).members["write"],
                "table": Out(TABLE_WRITE),
                "done": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, width = self._config.lanes, self._config.row_bytes
        # A target comes long before its result, so it has time for a skid buffer's short `ready`.
        m.submodules.early = early = Fifo(target_layout(self._config), RESULTS_IN_FLIGHT - 2)
        m.submodules.targets = targets = Skid(target_layout(self._config))
        m.submodules.queue = results = Fifo(32 * lanes, RESULTS_IN_FLIGHT)
        connect(m, flipped(self.target), early.i)
        connect(m, early.o, targets.i)
        m.d.comb += [
            results.i.valid.eq(self.results.valid),
            results.i.payload.eq(self.results.payload),
        ]

        to_buffer = staged(m, self.vectors.space == Space.BUFFER)
        to_row = staged(m, self.vectors.space == Space.ACCUMULATORS)
        element = staged(m, Mux(to_buffer, self.vectors.element, Element.INT32))

        # The result on offer. After each beat its bytes move down by one beat.
        holding = Signal()
        target: Any = Signal(target_layout(self._config), reset_less=True)
        packed = Signal(32 * lanes, reset_less=True)
        bytes_left = Signal(range(max(4 * lanes, 2 * width)), reset_less=True)  # less one
        lane_bits = width.bit_length() - 1
        more = Signal(reset_less=True)
        taken = named(m, Mux(to_buffer, self.buffer.ready, ~to_row | self.row.ready))
        m.d.comb += [
            results.o.ready.eq(~holding | taken & ~more),
            targets.o.ready.eq(results.o.valid & results.o.ready),
        ]
        with m.If(results.o.ready):
            m.d.sync += holding.eq(results.o.valid)
            last = last_byte(targets.o.payload.last_lane, element)
            with m.If(results.o.valid):
                m.d.sync += [
                    target.eq(targets.o.payload),
                    packed.eq(pack(results.o.payload, element)),
                    bytes_left.eq(last),
                    more.eq(to_buffer & last[lane_bits:].any()),
                ]
        with m.Elif(taken):
            m.d.sync += [
                target.address.eq(target.address + width),
                packed[: -8 * width].eq(packed[8 * width :]),
                bytes_left.eq(bytes_left - width),
                more.eq(bytes_left[lane_bits + 1 :].any()),
            ]

        last_in_beat = Mux(more, width - 1, bytes_left[:lane_bits])
        m.d.comb += [
            self.buffer.valid.eq(holding & to_buffer),
            self.buffer.payload.address.eq(target.address),
            self.buffer.payload.mask.eq(lanes_through(last_in_beat, width)),
            self.buffer.payload.data.eq(packed),
            self.row.valid.eq(holding & to_row),
            self.row.payload.row.eq(target.address),
            self.row.payload.lanes.eq(lanes_through(target.last_lane, lanes)),
            self.row.payload.data.eq(packed),
        ]
        to_table = holding & ~to_buffer & ~to_row
        m.d.sync += [
            self.table.valid.eq(to_table),
            self.done.eq(holding & taken & ~more & target.final),
        ]
        with m.If(to_table):
            m.d.sync += [self.table.entry.eq(target.address), self.table.data.eq(packed)]
        return m
