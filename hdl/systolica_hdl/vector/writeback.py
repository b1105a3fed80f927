"""The vector unit's back end: it stores results."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.accumulators import int32_lanes, vector_port
from ..interfaces.buffer import write_port
from ..interfaces.engine import operand_layout
from ..isa import Element, Space, Vectors
from ..isa.latency import RESULTS_IN_FLIGHT
from ..parts.block import Block
from ..parts.pipeline import mask_through, registered, wire
from ..parts.streams import Fifo, SkidBuffer, flow, stream_of
from .elements import last_byte, pack
from .lane import TABLE_WRITE


def target_layout(config: Config) -> data.StructLayout:
    """Where a result goes, how many lanes it has, and whether it is the instruction's last."""
    return data.StructLayout(
        {"address": config.address_bits, "last_lane": range(config.lanes), "final": 1}
    )


class Writeback(Block):
    """Stores each of `results` at the address that came earlier on `target`, in the memory and type
    that `vectors` names.

    A result is offered to its memory 2 cycles after it arrives. It takes one cycle for each
    `row_bytes` in the buffer, or one cycle in the accumulators or the lookup table. While a memory
    stalls, results queue up, and `target` stalls before that queue can overflow. `done` pulses
    after the final result.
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
        lanes = self._config.lanes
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
        self._store(m, targets.o, results.o)
        return m

    def _store(self, m: Module, targets: Any, results: Any) -> None:
        """Pack each result, and offer it beat by beat to the buffer, accumulators or table."""
        lanes, width = self._config.lanes, self._config.row_bytes
        to_buffer = registered(m, self.vectors.space == Space.BUFFER)
        to_accumulators = registered(m, self.vectors.space == Space.ACCUMULATORS)
        element = registered(m, Mux(to_buffer, self.vectors.element, Element.INT32))

        # The result on offer. After each beat its bytes move down by one beat.
        holding = Signal()
        target: Any = Signal(target_layout(self._config), reset_less=True)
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
            last = last_byte(targets.payload.last_lane, element)
            with m.If(results.valid):
                m.d.sync += [
                    target.eq(targets.payload),
                    packed.eq(pack(results.payload, element)),
                    bytes_left.eq(last),
                    more_beats.eq(to_buffer & last[lane_bits:].any()),
                ]
        with m.Elif(taken):
            m.d.sync += [
                target.address.eq(target.address + width),
                packed[: -8 * width].eq(packed[8 * width :]),
                bytes_left.eq(bytes_left - width),
                more_beats.eq(bytes_left[lane_bits + 1 :].any()),
            ]

        last_in_beat = Mux(more_beats, width - 1, bytes_left[:lane_bits])
        m.d.comb += [
            self.buffer.valid.eq(holding & to_buffer),
            self.buffer.payload.address.eq(target.address),
            self.buffer.payload.mask.eq(mask_through(last_in_beat, width)),
            self.buffer.payload.data.eq(packed),
            self.row.valid.eq(holding & to_accumulators),
            self.row.payload.row.eq(target.address),
            self.row.payload.lanes.eq(mask_through(target.last_lane, lanes)),
            self.row.payload.data.eq(packed),
        ]
        to_table = holding & ~to_buffer & ~to_accumulators
        m.d.sync += [
            self.table.valid.eq(to_table),
            self.done.eq(holding & taken & ~more_beats & target.final),
        ]
        with m.If(to_table):
            m.d.sync += [self.table.entry.eq(target.address), self.table.data.eq(packed)]
