"""Each segment of a column sees the image a whole number of lines late, whatever their length."""

from amaranth import Array, Cat

from systolica_hdl.isa.geometry import Segments
from tests.formal.harness import Bug
from tests.formal.solver import Proof

RING_ROWS = 8
SEGMENTS = Segments(number=3, rows=3)
LONGEST_DELAY = (SEGMENTS.number - 1) * RING_ROWS


def line_buffers(h):
    source = h.source("matrix.line_buffers")
    source.LINE_BUFFER_ROWS = RING_ROWS
    dut = source.LineBuffers(row_bits=2, segments=SEGMENTS)
    h.place(dut)
    pixels = h.constant(range(RING_ROWS))
    h.assume((pixels >= 1) & (pixels <= RING_ROWS - SEGMENTS.rows))

    # Index k is about the last k cycles. Any mode may have come before those.
    is_ours = dut.mode.multiline & (dut.mode.last_pixel == pixels - 1)
    values, steady = [dut.values], [1]
    for _ in range(LONGEST_DELAY):
        values.append(h.past(values[-1]))
        steady.append(h.past(is_ours & steady[-1]))
    for segment, line in enumerate(dut.lines, 1):
        delay = h.wire(segment * (SEGMENTS.rows + pixels))
        is_due = Cat(steady).bit_select(delay, 1)
        h.check(line == Array(values)[delay], when=is_due)
        h.check(line == dut.values, when=h.past(~dut.mode.multiline, segment * SEGMENTS.rows))
    h.cover(is_due & (delay == LONGEST_DELAY) & (line == 3))


_BUGS = (
    Bug("a_pixel_early", "matrix.line_buffers", "(1 + rows - _READ", "(rows - _READ"),
    Bug("mode_too_soon", "matrix.line_buffers", "mode, _READ_CYCLES, f", "mode, 1, f"),
)

PROOFS = [Proof("line_buffers", line_buffers, LONGEST_DELAY + 2, LONGEST_DELAY + 3, _BUGS)]
