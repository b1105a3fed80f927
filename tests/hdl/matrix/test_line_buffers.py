import pytest

from systolica_hdl.isa.geometry import column_segments
from systolica_hdl.matrix.line_buffers import LineBuffers
from tests.support.bench import Bench


def lines_of(segments, mode, cycles):
    """What each segment but the first sees in the last of `cycles`, if `values` counts them."""
    buffers = LineBuffers(row_bits=9, segments=segments)
    bench = Bench(buffers)
    bench.drive(buffers.mode, [mode])
    bench.drive(buffers.values, range(cycles + 2))
    lines = bench.watch(buffers.lines)
    bench.run(cycles + 2)
    return list(lines[cycles])


@pytest.mark.parametrize("size", [16, 4, 32])
def test_each_segment_is_a_line_and_its_own_rows_behind_the_last(size):
    segments = column_segments(size)
    for pixels in (1, 7, segments.longest_line):
        delays = [s * (pixels + segments.rows) for s in range(1, segments.number)]
        found = lines_of(segments, {"multiline": 1, "last_pixel": pixels - 1}, 300)
        assert found == [300 - delay for delay in delays]


def test_other_products_have_one_line_in_all_segments():
    assert lines_of(column_segments(16), {"multiline": 0, "last_pixel": 5}, 40) == [40, 40]
