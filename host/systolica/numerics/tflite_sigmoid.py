"""TFLite's int16 logistic and tanh, as programs for the vector unit.

Both interpolate in one table of the logistic function, at the input's magnitude, since
tanh(x) = 2·logistic(2x) − 1. So a program that mixes them loads the chip's table once.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import Function, Rounding

from ..ir import Tensor, VectorOp, require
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
_SLOPE_SHIFT = 16
HALF = 1 << 14
"""The logistic function of 0, in steps of 2^−15."""


def _lines() -> np.ndarray:
    """Each segment's line in one entry: three times its slope, above twice its intercept."""
    slopes = np.append(np.diff(_KNOTS), 0)
    intercepts = np.append(_KNOTS[:-1], 65535) - _KNOTS[0] - slopes * np.arange(256)
    return ((3 * slopes << _SLOPE_SHIFT) + 2 * intercepts).astype(np.int32)


_LINES = _lines()


def logistic(x: Tensor | VectorOp, scale: float) -> VectorOp:
    """The logistic function of `x · scale`, in steps of 2^−15."""
    result = _curve(*_position(x, scale, exact_powers=(-12,)), doublings=0)
    return replace(result, offset=HALF, low=1, high=2 * HALF - 1)


def tanh(x: Tensor | VectorOp, scale: float) -> VectorOp:
    """The hyperbolic tangent of `x · scale`, in steps of 2^−15."""
    return _curve(*_position(x, scale, exact_powers=(-12, -11)), doublings=1)


def tanh_magnitude(x: Tensor | VectorOp, power: int) -> VectorOp:
    """|tanh(x · 2^power)|, as the runtime's LSTM takes it."""
    doublings, unit = 1 + max(12 + power, 0), 3
    if power < -12:
        x, unit = VectorOp(x, multiplier=3, shift=-12 - power, rounding=Rounding.DOUBLE), 1
    elif doublings >= _FRACTION_BITS:
        x, doublings = VectorOp(x, multiplier=1 << doublings), 0
    return replace(_height(absolute(x), unit, doublings), shift=1, rounding=Rounding.AWAY)


def gates(x: VectorOp, kinds: Tensor) -> VectorOp:
    """Of `x · 2^−12`: logistic less HALF where `kinds` is 1, and tanh where it is 2."""
    signs = VectorOp(VectorOp(x, low=-1, high=1), multiplier=kinds)
    height = _height(VectorOp(x, multiplier=signs), 3)
    return VectorOp(height, multiplier=signs, shift=2, rounding=Rounding.AWAY)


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
    height = _height(VectorOp(x, multiplier=sign), unit)
    shift = gain.bit_length() + 1 - doublings
    return VectorOp(height, multiplier=sign, shift=shift, rounding=Rounding.AWAY)


def _height(magnitude: VectorOp, unit: int, doublings: int = 0) -> VectorOp:
    """How far the logistic function is above 1/2, in steps of 2^−17 and rounded down, at
    `magnitude · unit · 2^doublings / (3·4096)`. `unit` is 1 or 3."""
    lookup: dict[str, Any] = {"high": 255, "function": Function.LOOKUP, "table": _LINES}
    entry = VectorOp(magnitude, multiplier=unit, shift=_FRACTION_BITS - doublings, **lookup)
    slope = VectorOp(entry, multiplier=-(-unit * 2**30 // 3), shift=30 + _SLOPE_SHIFT)
    # The bias cancels the slope's bits of the entry, which saves the passes that would unpack it.
    shift = _FRACTION_BITS - 1 - doublings
    rise = VectorOp(
        magnitude, bias=-(3 // unit << _SLOPE_SHIFT + shift), multiplier=slope, shift=shift
    )
    return VectorOp(rise, bias=entry)
