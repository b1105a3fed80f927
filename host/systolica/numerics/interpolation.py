"""TFLite's functions of int16: straight lines between 513 knots, 128 steps apart."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import INT16, Quantization, VectorOp, limits
from .fixed_point import Integers
from .gemmlowp import round_away

_SEGMENTS, _WIDTH_BITS = 512, 7
_WIDTH = 1 << _WIDTH_BITS


def knots(
    function: Callable[[np.ndarray], np.ndarray],
    of: Quantization,
    to: Quantization,
    real: Any = np.float32,
) -> np.ndarray:
    """The runtime's table, which it fills in the type `real`. Each knot gives way by half of the
    error at the middle of its segment. An infinity counts as the end of the result's range."""
    (first, last), (low, high) = (
        real(grid.scale) * (np.array(limits(INT16), real) - grid.zero_point) for grid in (of, to)
    )
    width, gain = (last - first) / _SEGMENTS, real(1 << 16) / (high - low)

    def steps(x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(function(x), posinf=high, neginf=low).astype(real) * gain

    places = first + np.arange(_SEGMENTS + 1, dtype=real) * width
    heights = steps(places)
    starts = round_away(heights[:-1]).astype(real)
    error = round_away((heights[1:] + starts) / 2) - round_away(steps(places[:-1] + width / 2))
    table = np.append(starts - round_away(error / 2), round_away(steps(last[None])))
    return np.clip(np.nan_to_num(table), *limits(INT16)).astype(np.int64)


def interpolate(x: Integers, table: np.ndarray) -> VectorOp:
    """The function with these knots, of an `x` within int16.

    The chip's table has 256 entries, so each stands for two segments: a line, and the change of its
    slope halfway. Slopes wrap to 16 bits, as the runtime's do and as the result must.
    """
    slopes = np.diff(table).astype(INT16).astype(np.int64)
    slope, bend = slopes[::2], slopes[1::2] - slopes[::2]
    starts = np.arange(-128, 128) * 2 * _WIDTH
    intercept = (table[:-1:2] - bend) * _WIDTH - slope * starts + _WIDTH // 2

    def entry(values: np.ndarray) -> VectorOp:
        return VectorOp.lookup(x, values, shift=_WIDTH_BITS + 1, offset=128)

    pair = VectorOp(x, shift=_WIDTH_BITS + 1)
    past_half = VectorOp(pair, multiplier=-2 * _WIDTH, offset=x, low=_WIDTH)
    line = VectorOp(VectorOp(x, multiplier=entry(slope)), bias=entry(intercept))
    return VectorOp(line, bias=VectorOp(past_half, multiplier=entry(bend)), shift=_WIDTH_BITS)
