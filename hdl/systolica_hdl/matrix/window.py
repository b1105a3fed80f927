"""Which taps of a multiline product lie inside the window of pixels that it reads."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from ..isa.geometry import LINE_BUFFER_ROWS, column_segments
from ..isa.latency import MATRIX_SETUP_CYCLES
from ..parts.block import Block
from ..parts.pipeline import delayed, registered, wire
from .line_buffers import LINE_MODE


class WindowMask(Block):
    """Follows a product's pixels, one for each `step`, and says which rows of the array count.

    A tap above the window's first line would see stale rows of a line buffer, and one past the end
    of a line would see the next line. Leaving them out makes them zeros. So the padding above an
    image and to its right takes no cycles.

    `has_outputs` is low during the first `fill_lines`, and `first_output` marks the pixel after
    them. Both belong to the same cycle as the inputs, and `rows` comes 7 cycles later. Unless the
    product is multiline, all rows count.
    """

    def __init__(self, size: int) -> None:
        self._segments = column_segments(size)
        super().__init__(
            {
                "mode": In(LINE_MODE),
                "fill_lines": In(range(max(2, self._segments.number))),
                "step": In(1),
                "pixel": In(range(LINE_BUFFER_ROWS)),
                "opens_line": In(1),
                "first_line": In(1),
                "has_outputs": Out(1),
                "first_output": Out(1),
                "rows": Out(size),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        segments, taps = self._segments

        # Bit s says that the window has a line s above this one.
        earlier_lines = Signal(segments + 1, reset_less=True)
        shifted = Mux(self.opens_line, Cat(1, earlier_lines), earlier_lines)
        lines = wire(m, Mux(self.first_line, 1, shifted)[: segments + 1])
        with m.If(self.step):
            m.d.sync += earlier_lines.eq(lines)
        from_fill = wire(m, lines >> self.fill_lines)
        m.d.comb += [
            self.has_outputs.eq(from_fill[0]),
            self.first_output.eq(self.opens_line & from_fill[0] & ~from_fill[1]),
        ]

        whole_column = registered(m, ~self.mode.multiline)
        has_line = registered(m, lines[:segments])
        pixels_after = registered(m, (self.mode.last_pixel - self.pixel)[: len(self.pixel)])
        has_pixel = Cat(1, *(pixels_after >= tap for tap in range(1, taps)))
        cycles = MATRIX_SETUP_CYCLES - 2
        inside = delayed(m, Cat(whole_column, has_line, has_pixel), cycles, "inside")
        every_row, in_line = inside[0], inside[1 + segments :]
        counted = Cat(Mux(line, in_line, 0) for line in inside[1 : 1 + segments])
        m.d.comb += self.rows.eq(counted | every_row.replicate(len(self.rows)))
        return m
