"""`Window`, against a list of the indices that each output reads."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from systolica.ir import Unsupported, Window


def along(size, stride=1, dilation=1, before=0, after=0, ceil_mode=False):
    parts = {"size": size, "stride": stride, "dilation": dilation, "before": before, "after": after}
    return Window(**{name: (value,) for name, value in parts.items()}, ceil_mode=ceil_mode)


def test_outputs_spans_and_taps_agree_with_a_list_of_indices():
    cases = itertools.product((1, 4, 7), (1, 2, 3), (1, 2, 3), (1, 2), (0, 1, 3), (0, 2))
    for length, size, stride, dilation, before, after in cases:
        window, image = along(size, stride, dilation, before, after), np.arange(length)
        starts = range(-before, length + after, stride)
        read = [[start + tap * dilation for tap in range(size)] for start in starts]
        read = [indices for indices in read if indices[-1] < length + after]
        if not read:
            with pytest.raises(Unsupported, match="does not fit an image"):
                window.output_shape([length])
            continue
        assert window.output_shape([length]) == (len(read),)
        taps = [seen.ravel() for _, seen in window.taps(image[None, :, None], padding=-9)]
        np.testing.assert_array_equal(np.transpose(taps), np.where(np.isin(read, image), read, -9))
        inside = [[at for at in indices if 0 <= at < length] for indices in read]
        if not all(inside):
            with pytest.raises(Unsupported, match="wholly outside"):
                window.spans([length], 0)
            continue
        assert inside == [
            [span.start + k * stride + tap * dilation for tap in range(span.taps)]
            for span in window.spans([length], 0)
            for k in range(len(span.outputs))
        ]


def test_outputs_that_are_clipped_alike_share_a_span():
    spans = along(3, before=1, after=1).spans([9], 0)
    assert spans == [(range(1), 0, 2), (range(1, 8), 0, 3), (range(8, 9), 7, 2)]


@pytest.mark.parametrize(
    ("length", "window", "floor", "ceil"),
    [(5, along(2, 2), 2, 3), (4, along(2, 2), 2, 2), (5, along(2, 2, before=1, after=1), 3, 3)],
)
def test_a_last_window_may_overhang_if_it_starts_in_the_image(length, window, floor, ceil):
    assert window.output_shape([length]) == (floor,)
    assert replace(window, ceil_mode=True).output_shape([length]) == (ceil,)


def test_same_padding_gives_an_output_for_each_stride():
    window = Window(size=(3, 2), stride=(2, 1), dilation=(1, 3))
    same = window.padded_same((8, 5))
    assert (same.before, same.after, same.output_shape((8, 5))) == ((0, 1), (1, 2), (4, 5))
    lower = window.padded_same((8, 5), odd_before=True)
    assert (lower.before, lower.after) == ((1, 2), (0, 1))


def test_padding_to_a_count_of_outputs():
    window = along(3, 2, before=1, after=9, ceil_mode=True)
    assert window.padded_to([6], [4]) == along(3, 2, before=1, after=2)
    assert window.padded_to([6], [3]) == along(3, 2, before=1)


def test_one_axis_becomes_the_width():
    expected = Window(size=(1, 3), stride=(1, 2), dilation=(1, 4), before=(0, 5), after=(0, 6))
    assert along(3, 2, 4, 5, 6).in_two_dimensions() == expected == expected.in_two_dimensions()
    with pytest.raises(Unsupported, match="3 axes"):
        Window(size=(1, 1, 1)).in_two_dimensions()


@pytest.mark.parametrize(
    "window",
    [along(0), along(1, 0), along(1, 1, 0), along(1, before=-1), along(300, 1, 300), Window()],
)
def test_windows_out_of_range_are_refused(window):
    with pytest.raises(Unsupported, match=r"out of range|does not have 1 axes"):
        window.output_shape([100_000])
