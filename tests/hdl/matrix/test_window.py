import itertools

import pytest

from systolica_hdl.isa.geometry import column_segments
from systolica_hdl.isa.latency import MATRIX_SETUP_CYCLES
from systolica_hdl.matrix.window import WindowMask
from tests.support.bench import Bench

SIZE, WIDTH, HEIGHT = 16, 5, 6


@pytest.mark.parametrize(("multiline", "fill_lines"), [(1, 0), (1, 1), (1, 2), (0, 0)])
def test_only_taps_inside_the_window_count(multiline, fill_lines):
    bench = Bench(mask := WindowMask(SIZE))
    segments, taps = column_segments(SIZE)
    # Each pixel is shown for two cycles and taken in the second. Two images follow each other.
    pixels = [*itertools.product(range(2), range(HEIGHT), range(WIDTH), (0, 1))]
    bench.drive(mask.mode, [{"multiline": multiline, "last_pixel": WIDTH - 1}])
    bench.drive(mask.fill_lines, [fill_lines])
    bench.drive(mask.step, [step for *_, step in pixels])
    bench.drive(mask.pixel, [x for _, _, x, _ in pixels])
    bench.drive(mask.opens_line, [x == 0 for _, _, x, _ in pixels])
    bench.drive(mask.first_line, [y == 0 for _, y, _, _ in pixels])
    rows, outputs, first = map(bench.watch, (mask.rows, mask.has_outputs, mask.first_output))
    bench.run(len(pixels) + MATRIX_SETUP_CYCLES)

    for cycle, (_, y, x, _) in enumerate(pixels):
        inside = sum(
            1 << segment * taps + tap
            for segment, tap in itertools.product(range(segments), range(taps))
            if segment <= y and x + tap < WIDTH
        )
        assert rows[cycle + MATRIX_SETUP_CYCLES - 1] == (inside if multiline else 2**SIZE - 1)
        assert (outputs[cycle], first[cycle]) == (y >= fill_lines, (y, x) == (fill_lines, 0))
