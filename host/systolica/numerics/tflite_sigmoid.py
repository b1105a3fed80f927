"""TFLite's int16 logistic and tanh, as programs for the vector unit.

Both interpolate in one table of the logistic function, at the input's magnitude, since
tanh(x) = 2·logistic(2x) − 1. So a program that mixes them loads the chip's table once.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import Rounding

from ..ir import INT8, INT16, Tensor, VectorOp, require
from .integer_math import absolute

# The runtime's table is 65536·logistic(i/24), rounded down and then raised by these amounts.
_RAISED = (
    "0110101011111111111111111111221112121111111211111111111111111111"
    "1011101011111111111110111100011001111101000110111011101100010011"
    "0101001100011010111110111100110010000001010001000110101001110000"
    "0111001101101010101001011011001100110001100001110000011111000001"
)
_KNOTS = np.array([int(65536 / (1 + math.exp(-i / 24))) + int(up) for i, up in enumerate(_RAISED)])
_FRACTION_BITS = 9
_SLOPE_SHIFT = 17
"""It leaves a spare bit above the intercept, so that an entry can be doubled."""
HALF = 1 << 14
"""The logistic function of 0, in steps of 2^−15."""
TANH_FLAT_FROM = 256 / 48
"""Past the table's end."""


def _lines() -> np.ndarray:
    """Each segment's line in one entry: minus three times its slope, above twice its intercept."""
    slopes = np.append(np.diff(_KNOTS), 0)
    intercepts = np.append(_KNOTS[:-1], 65535) - _KNOTS[0] - slopes * np.arange(256)
    return (2 * intercepts - (3 * slopes << _SLOPE_SHIFT)).astype(np.int32)


_LINES = _lines()


def logistic(x: Tensor | VectorOp, scale: float) -> VectorOp:
    """The logistic function of `x · scale`, in steps of 2^−15."""
    result = _curve(*_position(x, scale, exact_powers=(-12,)), doublings=0)
    return replace(result, offset=HALF, low=1, high=2 * HALF - 1)


def tanh(x: Tensor | VectorOp, scale: float) -> VectorOp:
    """The hyperbolic tangent of `x · scale`, in steps of 2^−15."""
    return _curve(*_position(x, scale, exact_powers=(-12, -11)), doublings=1)


def tanh_of_power(x: Tensor | VectorOp, power: int) -> VectorOp:
    """The hyperbolic tangent of `x · 2^power`, as the runtime's LSTM takes it."""
    if power >= -12:
        return _curve(x, 3 << (12 + power), doublings=1)
    return _curve(VectorOp(x, multiplier=3, shift=-12 - power, rounding=Rounding.DOUBLE), 1, 1)


def gates(x: VectorOp, is_tanh: np.ndarray) -> VectorOp:
    """Of `x · 2^−12`: tanh in the lanes where `is_tanh`, and elsewhere logistic less HALF."""
    signs = VectorOp(VectorOp(x, low=-1, high=1), multiplier=_gains(is_tanh))
    magnitude = VectorOp(x, multiplier=signs)
    height = _height(_entry(magnitude, 3), magnitude, 3)
    return VectorOp(height, multiplier=signs, shift=2, rounding=Rounding.AWAY)


def _gains(is_tanh: np.ndarray, factor: int = 1) -> Tensor:
    return Tensor.constant("gains", np.where(is_tanh, 2 * factor, factor).astype(INT8))


def prompt_tanh_magnitude(x: VectorOp, power: int) -> VectorOp:
    """The magnitude of `tanh_of_power`, with more fetches but a shorter chain of ops.

    It has two pairs of twins, each of which can be one instruction: the lookups for either sign,
    which need not wait for the magnitude, and the two terms of the line.
    """
    doublings, unit = 1 + max(12 + power, 0), 3
    if power < -12:
        x, unit = VectorOp(x, multiplier=3, shift=-12 - power, rounding=Rounding.DOUBLE), 1
    elif doublings >= _FRACTION_BITS - 1:
        x, doublings = VectorOp(x, multiplier=1 << doublings), 0
    shift = _FRACTION_BITS - doublings
    above, below = (_entry(x, _operand(sign * unit), shift) for sign in (1, -1))
    entry = VectorOp(above, low=below)  # the wrong sign finds the first entry, which is the least
    # As in `_height`, but halved. Twins share their bias, which adds a constant to the second
    # term, and each offset takes back half of that.
    bias = 3 // unit << _SLOPE_SHIFT + shift - 1
    terms: dict[str, Any] = {"shift": shift, "rounding": Rounding.AWAY}
    terms |= {"bias": bias, "offset": -bias // 4}
    rise = VectorOp(absolute(x), multiplier=_slope(entry, unit), **terms)
    half = VectorOp(_operand(1 << shift - 1))
    return VectorOp(rise, bias=VectorOp(entry, multiplier=half, **terms))


def _operand(number: int) -> Tensor:
    return Tensor.constant("number", np.array(number, INT16))


def prompt_gates(x: VectorOp, is_tanh: np.ndarray) -> VectorOp:
    """`gates`, with more fetches but a shorter chain of ops.

    This is `_height` with twins for its two terms. In a tanh's lanes, the argument and both terms
    are doubled. The magnitude and the slope are negated, which the entry gives without a pass.
    """
    gain, to_steps, shift = _gains(is_tanh), _gains(is_tanh, -3), _FRACTION_BITS - 1
    negated = VectorOp(x, multiplier=-1, high=x)
    entry, weight = _entry(negated, to_steps), VectorOp(gain, multiplier=1 << shift)
    slope = VectorOp(entry, multiplier=weight, shift=_SLOPE_SHIFT + shift)
    place = VectorOp(negated, multiplier=gain, offset=-(1 << _SLOPE_SHIFT + shift))
    rise = VectorOp(place, multiplier=slope, shift=shift)
    height = VectorOp(rise, bias=VectorOp(entry, multiplier=weight, shift=shift))
    sign = VectorOp(x, low=-1, high=1)
    return VectorOp(height, multiplier=sign, shift=2, rounding=Rounding.AWAY)


def _position(
    x: Tensor | VectorOp, scale: float, exact_powers: tuple[int, ...]
) -> tuple[Tensor | VectorOp, int]:
    """Two factors of `x` in steps of 1/(3·4096). A scale near one of `exact_powers` of two counts
    as that."""
    for power in exact_powers:
        if abs(math.log2(scale) - power) < 1e-3:
            return x, 3 << (12 + power)
    multiplier, shift = scale * 3 * 4096, 0
    require(multiplier < 1 << 15, "its input's scale is too large")
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return VectorOp(x, multiplier=int(multiplier), shift=shift, rounding=Rounding.DOUBLE), 1


def _curve(x: Tensor | VectorOp, factor: int, doublings: int) -> VectorOp:
    """`2^doublings · (logistic(2^doublings · x · factor) − 1/2)`. `factor` is 1 or 3·2^n."""
    unit = 1 if factor == 1 else 3
    gain = factor // unit << doublings
    sign = VectorOp(x, multiplier=gain, low=-gain, high=gain)
    magnitude = VectorOp(x, multiplier=sign)
    height = _height(_entry(magnitude, unit), magnitude, unit)
    shift = gain.bit_length() + 1 - doublings
    return VectorOp(height, multiplier=sign, shift=shift, rounding=Rounding.AWAY)


def _entry(x: VectorOp, unit: int | Tensor, shift: int = _FRACTION_BITS) -> VectorOp:
    return VectorOp.lookup(x, _LINES, multiplier=unit, shift=shift, low=0, high=255)


def _slope(entry: VectorOp, unit: int) -> VectorOp:
    """The segment's slope, times `unit`."""
    third = -unit * 2**30 // 3
    return VectorOp(entry, bias=1 - (1 << _SLOPE_SHIFT), multiplier=third, shift=30 + _SLOPE_SHIFT)


def _height(entry: VectorOp, magnitude: VectorOp, unit: int) -> VectorOp:
    """How far the logistic function is above 1/2, in steps of 2^−17 and rounded down, at
    `magnitude · unit / (3·4096)`, which lies in the segment of `entry`. `unit` is 1 or 3."""
    # The bias cancels the slope's bits of the entry, which saves the passes that would unpack it.
    shift = _FRACTION_BITS - 1
    bias = 3 // unit << _SLOPE_SHIFT + shift
    rise = VectorOp(magnitude, bias=bias, multiplier=_slope(entry, unit), shift=shift)
    return VectorOp(rise, bias=entry)
