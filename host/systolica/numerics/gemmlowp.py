"""TFLite's and gemmlowp's fixed-point arithmetic, on arrays of int64.

It turns scales into multipliers and fills lookup tables; no activation passes through it.
Qm.n is an int32 with m integer bits and n = 31 − m fractional ones.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import INT32_MAX

from ..ir import require

ONE = INT32_MAX  # as near as Q0.31 comes


def round_away(x: ArrayLike) -> np.ndarray:
    wide = np.asarray(x, np.float64)
    return np.trunc(wide + np.copysign(0.5, wide))


def quantize_multiplier(real: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """(multiplier, shift) with `real ≈ multiplier / 2^shift` and a multiplier of 31 bits."""
    wide = np.asarray(real, np.float64)
    require(np.all(np.abs(wide) <= INT32_MAX), "its scales are too far apart")
    fraction, exponent = np.frexp(wide)
    multiplier = round_away(fraction * 2**31).astype(np.int64)
    carry = multiplier == 2**31
    multiplier, shift = multiplier >> carry, 31 - exponent.astype(np.int64) - carry
    vanishes = shift > 62
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 31, shift)


def shift_up(x: np.ndarray, bits: ArrayLike) -> np.ndarray:
    """`x / 2^bits` to nearest, with ties upward."""
    bits = np.asarray(bits)
    return (x + (1 << bits >> 1)) >> bits


def shift_away(x: np.ndarray, bits: ArrayLike) -> np.ndarray:
    """`x / 2^bits` to nearest, with ties away from zero."""
    return np.sign(x) * shift_up(np.abs(x), bits)


def rescale(x: np.ndarray, real: ArrayLike) -> np.ndarray:
    """`x · real`, with TFLite's two roundings."""
    multiplier, shift = quantize_multiplier(real)
    first = np.minimum(shift, 31)
    return shift_away(shift_up(x * multiplier, first), shift - first)


def input_radius(real: float, integer_bits: int) -> int:
    """The largest input that, scaled by `real`, surely fits in so many integer bits."""
    exponent = 31 - int(quantize_multiplier(real)[1])
    return math.floor(math.ldexp((1 << integer_bits) - 1, 31 - integer_bits - exponent))


def _times(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    return shift_up(a * b, 31)


def _q31(real: float) -> int:
    return round(real * 2**31)


def exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """e^x in Q0.31, for x ≤ 0 with at most five integer bits."""
    quarter = 1 << (29 - integer_bits)
    fraction = x % quarter - quarter
    # Taylor's series around −1/8 covers [−1/4, 0), and each bit of the rest is one factor.
    t = (fraction << integer_bits) + _q31(1 / 8)
    t2 = _times(t, t)
    series = _times(shift_away(_times(t2, t2), 2) + _times(t2, t), _q31(1 / 3))
    centre = _q31(math.exp(-1 / 8))
    result = centre + _times(t + shift_away(series + t2, 1), centre)
    for bit in range(integer_bits + 2):
        factor = _q31(math.exp(-(2.0**bit) / 4))
        result = np.where((fraction - x) & (quarter << bit), _times(result, factor), result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """2 / (1 + x) in Q2.29, for x in Q0.31, by three of Newton's steps."""
    half = shift_up(x + ONE, 1)
    estimate = _q31(48 / 17 / 4) + _times(half, _q31(-32 / 17 / 4))
    for _ in range(3):
        estimate = estimate + 4 * _times(estimate, _q31(1 / 4) - _times(half, estimate))
    return estimate


def logistic(x: np.ndarray) -> np.ndarray:
    """From Q4.27 to Q0.31."""
    positive = np.minimum(2 * _two_over_one_plus(exp_of_negative(-np.abs(x), 4)), ONE)
    return np.select([x > 0, x < 0], [positive, ONE - positive], _q31(1 / 2))


def tanh(x: np.ndarray) -> np.ndarray:
    """From Q4.27 to Q0.31."""
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - _q31(1 / 4)
    return np.sign(x) * np.minimum(4 * ratio, ONE)
