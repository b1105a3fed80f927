"""Systolic data setup: the address generator that turns a convolution into rows for the array.

A matrix product is a 1×1 convolution, with a pixel for each row of the left operand.
docs/instruction-set.md gives the loops and the address formula, under `matrix_multiply`.
"""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..interfaces.buffer import locate, read_port
from ..interfaces.engine import FAULT, operand_layout, report_fault
from ..interfaces.operands import cell_options, operand_shape, takes_two_bytes
from ..isa import Fault, MatrixMultiply
from ..isa.latency import BUFFER_READ_CYCLES, MATRIX_SETUP_CYCLES
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.loop_nest import LoopNest, LoopVariable
from ..parts.pipeline import delayed, mask_below, mask_through, registered, wire
from ..parts.streams import fires, first_cycle, stream_of
from .decode import decode_row, encoding_of
from .line_buffers import LINE_MODE
from .weight_fifo import tile_port, tile_shape
from .window import WindowMask

_STAGE_1_TO_OUTPUT = MATRIX_SETUP_CYCLES - 1
_STAGE_2_TO_OUTPUT = MATRIX_SETUP_CYCLES - 2

# The loops of a `matrix_multiply`, innermost first: the output pixel (i, j) and the example b of
# the batch, the K tile, the kernel position (u, v), and the group of output columns.
_I, _J, _B, _K_TILE, _U, _V, _GROUP = range(7)

_TARGET_MODES = ("byte_shift", "floating")
"""Operands of the instruction that travel with a row to its sums, on chips that have them."""


@dataclass(frozen=True)
class _Position:
    """The registers of pipeline stage 1: where a row of activations lies."""

    valid: Value
    final: Value  # the instruction's last row
    swap: Value  # the first row to meet a new tile
    is_pixel: Value  # low for the extra rows that fill a depthwise filter
    first_pixel: Value  # no output pixel has met this tile before
    opens_group: Value  # the first tile of a group of output columns
    opens_instruction: Value  # the instruction's first group
    address: Value  # in the buffer
    lanes_before_image: Value  # padding on the left
    lanes_to_image_end: Value  # padding on the right begins here
    unlimited_x: Value  # the instruction has no padding along x
    within_y: Value  # low if the whole row is padding
    last_row: Value  # of the tile of weights, as the instruction expects it
    last_column: Value
    offered_tile: Value  # the tile's shape, as the weight FIFO gave it


class Setup(Block):
    """Generates the addresses of a `matrix_multiply`, and feeds the array one row a cycle.

    It reads each row of activations from the unified buffer, subtracts the zero point, and replaces
    padding with zeros. So a convolution needs no im2col copy in memory. `target` names the
    accumulator row for each row's sums.

    It stalls only for `tile`, before the first row of each tile of weights: the buffer always
    serves it. The latency from there to `values` is 8 cycles, and 4 idle cycles separate two
    instructions. In a depthwise convolution each line of the image takes `depth - 1` more rows than
    it has output pixels, to fill the filter. `has_target` is low for those.

    A multiline product also begins with lines that only fill the line buffers. Taps that lie above
    its first line, or past the end of a line, are left out of `rows`.
    """

    def __init__(self, config: Config) -> None:
        size, self._options = config.array_size, cell_options(config)
        layout = operand_layout(MatrixMultiply, config)
        self._modes = {name: field.shape for name, field in layout if name in _TARGET_MODES}
        self.target_layout = data.StructLayout(
            {"row": range(config.accumulator_rows), "accumulate": 1, **self._modes}
        )
        super().__init__(
            {
                "issue": In(stream_of(layout)),
                "pc": In(PC_BITS),
                "fault": Out(FAULT),
                "tile": In(tile_port(size, **self._options)),
                "buffer": Out(read_port(config)),
                "values": Out(data.ArrayLayout(operand_shape(**self._options), config.lanes)),
                "rows": Out(size),
                "swap": Out(1),
                "depthwise": Out(1),
                **({"line_mode": Out(LINE_MODE)} if config.line_buffers else {}),
                "target": Out(self.target_layout),
                "has_target": Out(1),
                "final": Out(1),
                "active": Out(1),
                "starved": Out(1),
            }
        )
        self._config = config
        self._row_bits = config.array_size.bit_length() - 1
        self._lane_bits = config.lanes.bit_length() - 1

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        iterations = self._iterate(m)
        window = None
        if self._config.line_buffers:
            window = self._add_window(m, iterations)

        # Stage 1.
        position = self._find_position(m, iterations, window)

        # Stage 2. Nothing later reads the instruction, so the next one may then be issued.
        lanes = self._request_row(m, position)
        accumulator_row = self._accumulator_row(m, position)
        has_target = registered(m, position.is_pixel, reset=True)
        m.d.comb += self.issue.ready.eq(delayed(m, position.final, 1, "release", reset=True))
        self._check(m, position, lanes, accumulator_row, has_target)

        # The buffer's read latency, and then the output registers.
        self._feed_array(m, position, lanes, has_target, window)
        self._send_target(m, position, accumulator_row)
        return m

    def _last_pixels(self) -> tuple[Value, Value]:
        """The last indices of loops i and j, with the rows that fill a depthwise filter."""
        op = self.issue.payload
        fill = Mux(op.depthwise, op.depth[: self._row_bits], 0)
        if not self._config.line_buffers:
            return op.counts[0] + fill, op.counts[1]
        return op.counts[0] + Mux(op.multiline, op.fill[0], fill), op.counts[1] + op.fill[1]

    def _add_window(self, m: Module, iterations: Any) -> WindowMask:
        op, at = self.issue.payload, iterations.payload
        m.submodules.window = window = WindowMask(self._config.array_size)
        mode: Any = Signal(LINE_MODE)
        m.d.comb += [
            mode.multiline.eq(op.multiline),
            mode.last_pixel.eq(self._last_pixels()[0]),
            window.mode.eq(mode),
            window.fill_lines.eq(op.fill[1]),
            window.step.eq(fires(iterations)),
            window.pixel.eq(at.i),
            window.opens_line.eq(at.first[_I]),
            window.first_line.eq(at.first[_J]),
            self.line_mode.eq(delayed(m, mode, _STAGE_2_TO_OUTPUT, "line_mode")),
        ]
        return window

    def _loop_nest(self) -> LoopNest:
        """The seven loops, with the `x`, `y` and `base` of the instruction's address formula."""
        config, op = self._config, self.issue.payload
        size, address = config.array_size, signed(config.address_bits)
        last_i, last_j = self._last_pixels()
        last_k_tile, last_group = op.depth[self._row_bits :], op.width[self._lane_bits :]
        tile_bytes = Mux(takes_two_bytes(op, config), 2 * size, size) if config.bfloat16 else size
        x_strides = {_I: op.strides[0], _K_TILE: tile_bytes, _U: op.kernel_strides[0]}
        return LoopNest(
            [last_i, last_j, op.counts[2], last_k_tile, *op.kernel, last_group],
            x=LoopVariable(address, op.x_start, x_strides),
            y=LoopVariable(address, op.y_start, {_J: op.strides[1], _V: op.kernel_strides[1]}),
            base=LoopVariable(address, op.address, {_B: op.strides[2], _GROUP: op.group_stride}),
            i=LoopVariable(len(last_i), 0, {_I: 1}),
        )

    def _iterate(self, m: Module) -> Any:
        """The stream of loop iterations, one for each row. It stalls until a new tile is ready."""
        m.submodules.loops = loops = self._loop_nest()
        new_tile = loops.o.payload.first[:_K_TILE].all()
        m.d.comb += [
            loops.start.eq(first_cycle(m, self.issue)),
            loops.o.ready.eq(self.tile.valid | ~new_tile),
            self.tile.ready.eq(loops.o.valid & new_tile),
            self.active.eq(fires(loops.o)),
            self.starved.eq(loops.o.valid & ~loops.o.ready),
        ]
        return loops.o

    def _find_position(self, m: Module, iterations: Any, window: WindowMask | None) -> _Position:
        """Work out where an iteration's row lies in the buffer and in the image."""
        config, op, at = self._config, self.issue.payload, iterations.payload
        is_pixel = fires(iterations) & (at.i <= op.counts[0])
        first_pixel = fires(self.tile)
        if window:
            is_pixel &= window.has_outputs
            first_pixel = window.first_output & at.first[_B]
        position = {
            "valid": fires(iterations),
            "final": fires(iterations) & at.final,
            "swap": fires(self.tile),
            "is_pixel": is_pixel,
            "first_pixel": first_pixel,
            "opens_group": at.first[_K_TILE:_GROUP].all(),
            "opens_instruction": at.first[_GROUP],
            "address": (at.base + at.y + at.x)[: config.address_bits].as_signed(),
            "lanes_before_image": self._bytes_to_lanes(-at.x),
            "lanes_to_image_end": self._bytes_to_lanes(op.x_limit - at.x),
            "unlimited_x": op.x_limit == 0,
            "within_y": (op.y_limit == 0) | (at.y >= 0) & (at.y < op.y_limit),
            "last_row": Mux(at.last[_K_TILE], op.depth[: self._row_bits], config.array_size - 1),
            "last_column": Mux(at.last[_GROUP], op.width[: self._lane_bits], config.lanes - 1),
            "offered_tile": self.tile.payload,
        }
        registers = {}
        for name, value in position.items():
            is_control = name in ("valid", "final", "swap", "is_pixel")
            registers[name] = Signal.like(value, name=name, reset_less=not is_control)
            m.d.sync += registers[name].eq(value)
        return _Position(**registers)

    def _bytes_to_lanes(self, distance: Value, *, round_down: bool = False) -> Value:
        """A signed distance in bytes, as a number of operands. A bfloat16 or a pair takes two."""
        if not self._config.bfloat16:
            return distance
        rounding = 0 if round_down else 1
        is_wide = takes_two_bytes(self.issue.payload, self._config)
        return Mux(is_wide, (distance + rounding).shift_right(1), distance)

    def _request_row(self, m: Module, position: _Position) -> Value:
        """Ask the buffer for the row. Returns the mask of lanes that hold data, not padding."""
        op, width = self.issue.payload, self._config.lanes
        in_image = position.unlimited_x.replicate(width) | (
            ~mask_below(position.lanes_before_image, width)
            & mask_below(position.lanes_to_image_end, width)
        )
        used = mask_through(Mux(op.depthwise, position.last_column, position.last_row), width)
        has_data = position.valid & position.within_y
        lanes = registered(m, Mux(has_data, in_image & used, 0), reset=True)
        location = registered(m, locate(m, self._config, position.address))
        reading = registered(m, has_data, reset=True)
        m.d.comb += [
            self.buffer.request.valid.eq(reading),
            self.buffer.request.payload.eq(location),
        ]
        return lanes

    def _accumulator_row(self, m: Module, position: _Position) -> Signal:
        """Output pixels take consecutive rows. Each tile of a group revisits the same ones."""
        first = self.issue.payload.accumulator
        row = Signal(len(first) + 1, reset_less=True)
        group_row = Signal.like(row, reset_less=True)
        next_group = wire(m, Mux(position.opens_instruction, first, row + 1))
        with m.If(position.swap & position.opens_group):
            m.d.sync += [row.eq(next_group), group_row.eq(next_group)]
        with m.Elif(position.swap):
            m.d.sync += row.eq(group_row)
        with m.Elif(position.is_pixel & ~position.first_pixel):
            m.d.sync += row.eq(row + 1)
        return row

    def _check(
        self, m: Module, position: _Position, lanes: Value, row: Value, has_target: Value
    ) -> None:
        """Fault on a tile of the wrong shape, or on an address outside either memory."""
        config, address = self._config, position.address
        last_row = position.last_row[: self._row_bits]
        expected_tile = tile_shape(last_row, self.issue.payload, **self._options)

        lanes_before_buffer = registered(m, self._bytes_to_lanes(-address))
        lanes_to_buffer_end = registered(
            m, self._bytes_to_lanes(config.buffer_bytes - address, round_down=True)
        )
        outside = mask_below(lanes_before_buffer, config.lanes) | ~mask_below(
            lanes_to_buffer_end, config.lanes
        )
        out_of_bounds = registered(m, lanes & outside, reset=True)
        out_of_bounds_pc = registered(m, self.pc)
        report_fault(
            m,
            self.fault,
            (position.swap & (position.offered_tile != expected_tile), Fault.TILE_SHAPE, self.pc),
            (out_of_bounds.any(), Fault.BUFFER_ADDRESS, out_of_bounds_pc),
            (has_target & (row >= config.accumulator_rows), Fault.ACCUMULATOR_ADDRESS, self.pc),
        )

    def _feed_array(
        self,
        m: Module,
        position: _Position,
        lanes: Value,
        has_target: Value,
        window: WindowMask | None,
    ) -> None:
        """Decode the buffer's data, zero its padding, and delay the array's controls to match."""
        config, op = self._config, self.issue.payload
        lanes_read = delayed(m, lanes, BUFFER_READ_CYCLES, "lanes")
        encoding = delayed(m, encoding_of(op, **self._options), BUFFER_READ_CYCLES, "encoding")
        operands = decode_row(self.buffer.data, config.lanes, encoding, **self._options)
        padded = Cat(Mux(lanes_read[k], value, 0)[: len(value)] for k, value in enumerate(operands))
        values = registered(m, padded)

        last_row = delayed(m, position.last_row, _STAGE_1_TO_OUTPUT - 1, "last_row")
        is_pixel = delayed(m, has_target, _STAGE_2_TO_OUTPUT - 1, "has_target", reset=True)
        rows = mask_through(last_row, config.array_size)
        if window:
            rows &= window.rows
        if config.bfloat16:  # padding must be skipped, since 0 times an infinite weight is NaN
            skips = delayed(m, op.floating & ~op.depthwise, BUFFER_READ_CYCLES, "skips")
            rows = Mux(skips, lanes_read[: config.array_size], rows)
        m.d.sync += [self.rows.eq(Mux(is_pixel, rows, 0)), self.has_target.eq(is_pixel)]
        m.d.comb += [
            self.values.eq(values),
            self.swap.eq(delayed(m, position.swap, _STAGE_1_TO_OUTPUT, "swap")),
            self.depthwise.eq(delayed(m, op.depthwise, _STAGE_2_TO_OUTPUT, "depthwise")),
        ]

    def _send_target(self, m: Module, position: _Position, row: Value) -> None:
        """Say where the row's sums go. A group's first tile overwrites, unless `accumulate`."""
        op = self.issue.payload
        accumulate = registered(m, op.accumulate | ~position.opens_group)
        target: Any = Signal(self.target_layout)
        m.d.comb += [
            target.row.eq(row),
            target.accumulate.eq(accumulate),
            *(target[name].eq(op[name]) for name in self._modes),
            self.target.eq(delayed(m, target, _STAGE_2_TO_OUTPUT, "target")),
            self.final.eq(delayed(m, self.issue.ready, _STAGE_2_TO_OUTPUT, "final", reset=True)),
        ]
