"""Circular and hyperbolic functions and their inverses, as programs for the vector unit.

They follow the conventions of `float_math`, and docs/floats.md has their errors.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..ir import VectorOp
from . import float_math as f
from .float_math import Real
from .integer_math import split_bits

_op = VectorOp.of_floats

_TURNS_PER_RADIAN = 0x28BE60DB_9391054A_7F09D5F4_7D4D3770_36D8A566_4F10E410
"""1/2π, to 192 binary places."""
_PHASE_BITS = 31
"""A phase is an integer, in which a whole turn is 2^31."""
_QUARTER_BITS = _PHASE_BITS - 2
_FINE_BITS = 7

# Taylor's series, in x².
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5))
_COS = tuple((-1) ** n / math.factorial(2 * n) for n in range(6))
_SINH = tuple(1 / math.factorial(2 * n + 1) for n in range(6))
_LARGE = 2.0**24
"""From here on, the inverse hyperbolic functions are log(2x) to the last bit."""


class _Angle(NamedTuple):
    """|x| is `quarters` right angles, give or take whole turns, and a rest of up to ±45°."""

    quarters: VectorOp
    sin: VectorOp  # of the rest
    cos: VectorOp


def _turn_table(word: int) -> np.ndarray:
    """For each exponent field, one 31-bit word of the fraction of a turn that the last bit of such
    a float is worth."""
    places = [192 - (field - 150) - _PHASE_BITS * (word + 1) for field in range(256)]
    return np.array([(_TURNS_PER_RADIAN >> k) % (1 << _PHASE_BITS) for k in places])


def _low_product(significand: VectorOp, word: VectorOp) -> VectorOp:
    """Has the low 31 bits of the product of 24 and 31 bits. The lanes' own product saturates."""
    a_high, a_low = split_bits(significand, 12)
    b_high, b_low = split_bits(word, 19)
    _, first = split_bits(VectorOp(a_high, multiplier=b_low), 19)
    _, second = split_bits(VectorOp(a_low, multiplier=b_high), 12)
    total = VectorOp(VectorOp(a_low, multiplier=b_low), bias=VectorOp(first, multiplier=1 << 12))
    return VectorOp(total, bias=VectorOp(second, multiplier=1 << 19))


def _reduced(x: Real) -> _Angle:
    """By Payne and Hanek's method, which is as accurate for 10^38 as for 10: the exponent looks up
    the bits of 1/2π that matter, and their product with the significand is the phase."""
    size = f.absolute(x)
    field, significand = f.exponent_and_significand(size)
    upper, lower = (VectorOp.lookup(field, _turn_table(word)) for word in (0, 1))
    tail = VectorOp(significand, multiplier=lower, shift=_PHASE_BITS - _FINE_BITS)
    carry, fine = split_bits(tail, _FINE_BITS)
    eighth = 1 << (_QUARTER_BITS - 1)  # which makes the split below round to the nearest
    phase = VectorOp(_low_product(significand, upper), bias=VectorOp(carry, bias=eighth))
    quarters, rest = split_bits(phase, _QUARTER_BITS)
    whole = f.from_integer(VectorOp(rest, bias=-eighth))
    steps = replace(f.from_integer(fine), multiplier=2.0**-_FINE_BITS, offset=whole)
    # x · 0 is NaN for an infinity. A small angle keeps all of its bits.
    angle = _op(steps, multiplier=math.tau / 2**_PHASE_BITS, offset=f.multiply(size, 0.0))
    angle = f.select(f.less(size, 0.78), size, angle)
    square = f.multiply(angle, angle)
    return _Angle(
        quarters, f.multiply(f.polynomial(square, _SIN), angle), f.polynomial(square, _COS)
    )


def _sine(angle: _Angle, quarters: VectorOp) -> VectorOp:
    halves, is_odd = split_bits(quarters, 1)
    _, is_negative = split_bits(halves, 1)
    sign = replace(f.from_integer(is_negative), multiplier=-2.0, offset=1.0)
    return f.multiply(f.select(is_odd, angle.cos, angle.sin), sign)


def sin(x: Real) -> VectorOp:
    angle = _reduced(x)
    return f.multiply(_sine(angle, angle.quarters), f.unit_sign(x))


def cos(x: Real) -> VectorOp:
    angle = _reduced(x)
    return _sine(angle, VectorOp(angle.quarters, bias=1))


def tan(x: Real) -> VectorOp:
    angle = _reduced(x)
    _, is_odd = split_bits(angle.quarters, 1)
    above = f.select(is_odd, f.negative(angle.cos), angle.sin)
    below = f.select(is_odd, angle.sin, angle.cos)
    return f.multiply(f.multiply(above, f.reciprocal(below)), f.unit_sign(x))


@cache
def _odd_fit(function: Callable[..., np.ndarray], reach: float, degree: int) -> list[float]:
    """The polynomial p for which x · p(x²) follows `function` up to `reach`, after Chebyshev."""

    def excess(square: np.ndarray) -> np.ndarray:
        return (function(np.sqrt(square)) / np.sqrt(square) - 1) / square

    fit = np.polynomial.Chebyshev.interpolate(excess, degree - 1, domain=(0, reach**2))
    return [1.0, *map(float, fit.convert(kind=np.polynomial.Polynomial).coef.flat)]


def atan(x: Real) -> VectorOp:
    """Above 1, it is a right angle less the angle of the reciprocal."""
    size = f.absolute(x)
    z = f.minimum(size, f.reciprocal(size))
    angle = f.multiply(f.polynomial(f.multiply(z, z), _odd_fit(np.arctan, 1.0, 9)), z)
    y = f.select(f.less(1.0, size), f.subtract(math.pi / 2, angle), angle)
    return f.multiply(y, f.unit_sign(x))


def _arcsine(x: Real) -> tuple[VectorOp, VectorOp]:
    """Whether |x| is above 1/2, and then half of acos |x|, or else asin |x|."""
    size = f.absolute(x)
    is_steep = f.less(0.5, size)
    square = _op(size, bias=-1.0, multiplier=-0.5, offset=0.0, high=f.multiply(x, x))
    z = f.select(is_steep, f.sqrt(square), size)
    return is_steep, f.multiply(f.polynomial(square, _odd_fit(np.arcsin, 0.5, 6)), z)


def asin(x: Real) -> VectorOp:
    is_steep, angle = _arcsine(x)
    y = f.select(is_steep, _op(angle, multiplier=-2.0, offset=math.pi / 2), angle)
    return f.multiply(y, f.unit_sign(x))


def acos(x: Real) -> VectorOp:
    is_steep, angle = _arcsine(x)
    signed = f.multiply(angle, f.unit_sign(x))
    steep = _op(signed, multiplier=2.0, offset=f.less(x, 0.0, math.pi))
    return f.select(is_steep, steep, f.subtract(math.pi / 2, signed))


def _half_exponentials(size: VectorOp) -> tuple[VectorOp, VectorOp]:
    """Half of exp(size), which is finite a little longer than exp(size), and of exp(−size)."""
    root = f.exp(f.multiply(size, 0.5))
    rising = f.multiply(f.multiply(root, 0.5), root)
    return rising, f.multiply(f.reciprocal(rising), 0.25)


def sinh(x: Real) -> VectorOp:
    size = f.absolute(x)
    near_zero = f.multiply(f.polynomial(f.multiply(x, x), _SINH), size)
    y = f.select(f.less(size, 1.0), near_zero, f.subtract(*_half_exponentials(size)))
    return f.multiply(y, f.unit_sign(x))


def cosh(x: Real) -> VectorOp:
    return f.add(*_half_exponentials(f.absolute(x)))


def _area(x: Real, excess: VectorOp) -> VectorOp:
    """log(1 + excess), or log(2x) where x is so large that `excess` may have overflowed."""
    logarithm = f.log1p(f.select(f.less(_LARGE, x), x, excess))
    return f.add(logarithm, f.less(_LARGE, x, math.log(2)))


def asinh(x: Real) -> VectorOp:
    size, square = f.absolute(x), f.multiply(x, x)
    below = f.add(f.sqrt(f.add(square, 1.0)), 1.0)
    excess = f.add(f.multiply(square, f.reciprocal(below)), size)
    return f.multiply(_area(size, excess), f.unit_sign(x))


def acosh(x: Real) -> VectorOp:
    above_one = _op(x, offset=-1.0, low=-1.0)
    return _area(x, f.add(f.sqrt(_op(above_one, bias=2.0, multiplier=above_one)), above_one))


def atanh(x: Real) -> VectorOp:
    size = replace(f.absolute(x), high=2.0)
    ratio = f.multiply(f.multiply(size, 2.0), f.reciprocal(f.subtract(1.0, size)))
    return f.multiply(f.multiply(f.log1p(ratio), 0.5), f.unit_sign(x))
