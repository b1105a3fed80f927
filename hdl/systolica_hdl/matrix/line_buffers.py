"""The line buffers, which let a depthwise product see several lines of an image at once.

In a depthwise product each column of the array is a FIR filter that slides along a line. With line
buffers the column is cut into *segments*, and each segment filters the line above that of the
segment before it. So a 3×3 kernel takes one pass over the image, and not three.

    values ──┬─────────────────────► segment 0: line y
             └─► buffer ─┬─────────► segment 1: line y − 1
                         └─► buffer ► segment 2: line y − 2
"""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..isa.geometry import LINE_BUFFER_ROWS, Segments
from ..parts.block import Block
from ..parts.pipeline import delayed, registered
from ..parts.ram import Ram

_READ_CYCLES = 2
"""From a line buffer's read address to its output register."""

LINE_MODE = data.StructLayout({"multiline": 1, "last_pixel": range(LINE_BUFFER_ROWS)})
"""Whether a product uses the line buffers, and the index of the last pixel in each of its lines."""


class LineBuffers(Block):
    """Gives each segment of the array's columns but the first its row of `values`, on `lines`.

    A partial sum reaches segment s after it has passed `s · segments.rows` cells. So `lines[s - 1]`
    is `values`, delayed by that many cycles and by s lines of `mode.last_pixel + 1` cycles. Without
    `mode.multiline` it is `values` as they are, and the whole column is one filter.

    `mode` goes with `values`. The block takes a row in every cycle, and never stalls.
    """

    def __init__(self, *, row_bits: int, segments: Segments) -> None:
        super().__init__(
            {
                "values": In(row_bits),
                "mode": In(LINE_MODE),
                "lines": Out(data.ArrayLayout(row_bits, segments.number - 1)),
            }
        )
        self._segments = segments

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        rows, mode, line = self._segments.rows, self.mode, self.values
        write_row = Signal(range(LINE_BUFFER_ROWS))
        m.d.sync += write_row.eq(write_row + 1)

        # Each buffer is a ring that is read a fixed distance behind where it is written. The mode
        # moves down the column with the partial sums.
        for k, output in enumerate(self.lines):
            m.submodules[f"line{k + 1}"] = ring = Ram(rows=LINE_BUFFER_ROWS, word_bits=len(line))
            m.d.comb += [
                ring.write_enable.eq(mode.multiline),
                ring.write_row.eq(write_row),
                ring.write_data.eq(line),
            ]
            mode = delayed(m, mode, rows - _READ_CYCLES, f"read_mode{k + 1}")
            m.d.comb += [
                ring.read_enable.eq(mode.multiline),
                ring.read_row.eq(write_row - mode.last_pixel - (1 + rows - _READ_CYCLES)),
            ]
            mode = delayed(m, mode, _READ_CYCLES, f"mode{k + 1}")
            line = registered(m, ring.read_data)
            m.d.comb += output.eq(Mux(mode.multiline, line, self.values))
        return m
