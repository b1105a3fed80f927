"""Systolic data setup: the address generator that turns a convolution into rows for the array."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..control.issue import FAULT, operand_layout, report
from ..isa import Fault, MatrixMultiply
from ..isa.latency import MATRIX_SETUP_CYCLES
from ..isa.words import PC_BITS
from ..memory.buffer import READ_CYCLES, locate, read_port
from ..parts.block import Block
from ..parts.nest import Cursor, Nest
from ..parts.pipeline import delayed, lanes_below, lanes_through, named, staged
from ..parts.streams import first_cycle, moves, stream_of
from .cell import coding_of, operand_shape, operands
from .weight_fifo import tile_port

_I, _J, _B, _DEPTH, _U, _V, _GROUP = range(7)
_MODES = ("byte_shift", "floating")
"""Operands that go with a row to its sums, on chips that have them."""


class Setup(Block):
    """Walks a `matrix_multiply`, and feeds the array one row a cycle, padding included.

    It waits only for `tile`, before each tile's first row; the buffer always serves it. Rows take
    8 cycles from there to `values`, and 4 idle cycles separate two instructions. A depthwise line
    reads `depth - 1` more rows than it has pixels, and `target.valid` is low for those.
    """

    def __init__(self, config: Config) -> None:
        size = config.array_size
        layout = operand_layout(MatrixMultiply, config)
        self._modes = {name: field.shape for name, field in layout if name in _MODES}
        self.target_layout = data.StructLayout(
            {"row": range(config.accumulator_rows), "accumulate": 1, **self._modes}
        )
        super().__init__(
            {
                "issue": In(stream_of(layout)),
                "pc": In(PC_BITS),
                "fault": Out(FAULT),
                "tile": In(tile_port(size, config.bfloat16)),
                "buffer": Out(read_port(config)),
                "values": Out(data.ArrayLayout(operand_shape(config.bfloat16), config.lanes)),
                "rows": Out(size),
                "swap": Out(1),
                "depthwise": Out(1),
                "target": Out(self.target_layout),
                "has_target": Out(1),
                "final": Out(1),
                "active": Out(1),
                "starved": Out(1),
            }
        )
        self._config = config

    def _nest(self) -> Nest:
        op, size = self.issue.payload, self._config.array_size
        bits, address = size.bit_length() - 1, signed(self._config.address_bits)
        line = op.counts[0] + Mux(op.depthwise, op.depth[:bits], 0)
        groups = op.width[self._config.lanes.bit_length() - 1 :]
        tile_bytes = Mux(op.floating, 2 * size, size) if self._config.bfloat16 else size
        return Nest(
            [line, op.counts[1], op.counts[2], op.depth[bits:], *op.kernel, groups],
            x=Cursor(
                address,
                op.x_start,
                {_I: op.strides[0], _DEPTH: tile_bytes, _U: op.kernel_strides[0]},
            ),
            y=Cursor(address, op.y_start, {_J: op.strides[1], _V: op.kernel_strides[1]}),
            base=Cursor(address, op.address, {_B: op.strides[2], _GROUP: op.group_stride}),
            i=Cursor(len(line), 0, {_I: 1}),
        )

    def _lanes_in(self, distance: Value, *, whole: bool = False) -> Value:
        """How many operands begin within a signed number of bytes, or lie wholly within it."""
        if not self._config.bfloat16:
            return distance
        return Mux(self.issue.payload.floating, (distance + (not whole)).shift_right(1), distance)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, op = self._config, self.issue.payload
        size, bits = config.array_size, config.array_size.bit_length() - 1
        columns = config.lanes
        m.submodules.nest = nest = self._nest()
        turn = nest.o.payload
        new_tile = turn.first[:_DEPTH].all()
        m.d.comb += [
            nest.start.eq(first_cycle(m, self.issue)),
            nest.o.ready.eq(self.tile.valid | ~new_tile),
            self.tile.ready.eq(nest.o.valid & new_tile),
            self.active.eq(moves(nest.o)),
            self.starved.eq(nest.o.valid & ~nest.o.ready),
        ]

        # First stage: where the row lies in the buffer and in the image.
        valid = staged(m, moves(nest.o), reset=True)
        final = staged(m, moves(nest.o) & turn.final, reset=True)
        swap = staged(m, moves(self.tile), reset=True)
        is_pixel = staged(m, moves(nest.o) & (turn.i <= op.counts[0]), reset=True)
        opens_group = staged(m, turn.first[_DEPTH:_GROUP].all())
        opens_instruction = staged(m, turn.first[_GROUP])
        address = staged(m, (turn.base + turn.y + turn.x)[: config.address_bits].as_signed())
        before_x = staged(m, self._lanes_in(-turn.x))
        within_x = staged(m, self._lanes_in(op.x_limit - turn.x))
        within_y = staged(m, (op.y_limit == 0) | (turn.y >= 0) & (turn.y < op.y_limit))
        last_row = staged(m, Mux(turn.last[_DEPTH], op.depth[:bits], size - 1))
        last_width = op.width[: columns.bit_length() - 1]
        last_column = staged(m, Mux(turn.last[_GROUP], last_width, columns - 1))
        tile_last_row = staged(m, self.tile.payload)
        unlimited_x = staged(m, op.x_limit == 0)

        # Second stage: the lanes that hold data, and the read.
        inside = unlimited_x.replicate(columns) | (
            ~lanes_below(before_x, columns) & lanes_below(within_x, columns)
        )
        used = lanes_through(Mux(op.depthwise, last_column, last_row), columns)
        lanes = staged(m, Mux(valid & within_y, inside & used, 0), reset=True)
        location = staged(m, locate(m, config, address))
        reading = staged(m, valid & within_y, reset=True)
        m.d.comb += [
            self.buffer.request.valid.eq(reading),
            self.buffer.request.payload.eq(location),
        ]
        row = self._accumulator_row(m, swap, is_pixel, opens_group, opens_instruction)
        m.d.comb += self.issue.ready.eq(delayed(m, final, 1, "release", reset=True))

        before_buffer = staged(m, self._lanes_in(-address))
        within_buffer = staged(m, self._lanes_in(config.buffer_bytes - address, whole=True))
        stray = lanes & (lanes_below(before_buffer, columns) | ~lanes_below(within_buffer, columns))
        strayed = staged(m, stray, reset=True)
        strayed_pc = staged(m, self.pc)
        has_target = staged(m, is_pixel, reset=True)
        expected = Cat(last_row[:bits], op.floating) if config.bfloat16 else last_row
        report(
            m,
            self.fault,
            (swap & (tile_last_row != expected), Fault.TILE_SHAPE, self.pc),
            (strayed.any(), Fault.BUFFER_ADDRESS, strayed_pc),
            (has_target & (row >= config.accumulator_rows), Fault.ACCUMULATOR_ADDRESS, self.pc),
        )

        # The rest travels beside the read.
        lanes_read = delayed(m, lanes, READ_CYCLES, "lanes")
        coding = delayed(m, coding_of(op, config.bfloat16), READ_CYCLES, "coding")
        read = operands(self.buffer.data, columns, coding, config.bfloat16)
        values = staged(m, Cat(Mux(lanes_read[k], v, 0)[: len(v)] for k, v in enumerate(read)))
        target: Any = Signal(self.target_layout)
        accumulate = staged(m, op.accumulate | ~opens_group)
        m.d.comb += [
            target.row.eq(row),
            target.accumulate.eq(accumulate),
            *(target[name].eq(op[name]) for name in self._modes),
        ]
        rest = MATRIX_SETUP_CYCLES - 2
        height = delayed(m, last_row, rest, "last_row")
        pixel_next = delayed(m, has_target, rest - 1, "has_target", reset=True)
        rows = lanes_through(height, size)
        if config.bfloat16:  # zero times an infinite weight would not add nothing
            skips = delayed(m, op.floating & ~op.depthwise, READ_CYCLES, "skips")
            rows = Mux(skips, lanes_read[:size], rows)
        m.d.sync += self.rows.eq(Mux(pixel_next, rows, 0))
        m.d.sync += self.has_target.eq(pixel_next)
        m.d.comb += [
            self.values.eq(values),
            self.swap.eq(delayed(m, swap, rest + 1, "swap")),
            self.depthwise.eq(delayed(m, op.depthwise, rest, "depthwise")),
            self.target.eq(delayed(m, target, rest, "target")),
            self.final.eq(delayed(m, self.issue.ready, rest, "final", reset=True)),
        ]
        return m

    def _accumulator_row(
        self, m: Module, swap: Value, is_pixel: Value, opens_group: Value, opens_instruction: Value
    ) -> Signal:
        """Pixels take consecutive rows, and each tile of a group goes over the group's again."""
        first = self.issue.payload.accumulator
        row = Signal(len(first) + 1, reset_less=True)
        group_row = Signal.like(row, reset_less=True)
        next_group = named(m, Mux(opens_instruction, first, row + 1))
        with m.If(swap & opens_group):
            m.d.sync += [row.eq(next_group), group_row.eq(next_group)]
        with m.Elif(swap):
            m.d.sync += row.eq(group_row)
        with m.Elif(is_pixel):
            m.d.sync += row.eq(row + 1)
        return row
