"""Where LiteRT's reference kernels round otherwise than TFLite Micro's, which `tflite` has."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import INT32_MAX, Rounding

from ..ir import Quantization, Requantization, Tensor, VectorOp
from . import tflite
from .gemmlowp import round_away, shift_away
from .onnxruntime import byte_values


def rounded_once(
    ratio: ArrayLike, to: Quantization, reach: float, bias: ArrayLike = 0
) -> Requantization:
    """FULLY_CONNECTED multiplies its sums by `ratio` in float64, and rounds once.

    The chip's multiplier has 31 bits. Of the two around the ratio, this takes the one that agrees
    with float64 at more of the sums where an 8-bit result steps up. Only those count that are
    within `reach` of their channel's `bias`.
    """
    how = tflite.requantization(ratio, to)
    centres = np.abs(np.asarray(bias, np.float64))[..., None]
    real, shift = np.asarray(ratio, np.float64)[..., None], np.asarray(how.shift)[..., None]
    halves = np.arange(256) + 0.5
    sums = np.rint(np.minimum(halves / real, INT32_MAX)).astype(np.int64)
    below = np.floor(np.ldexp(real, shift)).astype(np.int64)
    above = np.minimum(below + 1, INT32_MAX)
    occurs = np.abs(sums - centres) <= reach
    if not np.ndim(ratio):  # one multiplier serves all channels
        occurs = np.asarray(occurs.reshape(-1, halves.size).any(0))
    misses = [
        np.sum(occurs & (shift_away(sums * each, shift) != round_away(sums * real)), axis=-1)
        for each in (below, above)
    ]
    nearest = np.asarray(how.multiplier)
    best = np.select(
        [misses[0] < misses[1], misses[1] < misses[0]], [below[..., 0], above[..., 0]], nearest
    )
    return replace(how, multiplier=best if best.ndim else int(best), rounding=Rounding.AWAY)


def table_of(function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., VectorOp]:
    """The kernel for a function of 8 bits. LiteRT fills its table in float32, and quantizes by a
    product with the reciprocal of the scale."""

    def kernel(to: Quantization, x: Tensor) -> VectorOp:
        reals = function(byte_values(x)).astype(np.float32)
        return _look_up(to, x, reals * (np.float32(1) / np.float32(to.scale)))

    return kernel


def _look_up(to: Quantization, x: Tensor, steps: np.ndarray) -> VectorOp:
    return VectorOp.lookup(x, np.clip(np.nan_to_num(round_away(steps)) + to.zero_point, *to.range))


def hard_swish(to: Quantization, x: Tensor) -> VectorOp:
    return tflite.hard_swish(to, x, ratios=np.float32)


def joined(to: Quantization, x: Tensor) -> VectorOp:
    """A uint8 input of CONCATENATION, on the output's grid."""
    ratio = np.float32(x.grid.scale) * (np.float32(1) / np.float32(to.scale))
    stored = np.arange(256, dtype=np.float32)
    return _look_up(to, x, stored * ratio + np.float32(-x.grid.zero_point) * ratio)
