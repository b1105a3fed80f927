"""Quotients and square roots as IEEE 754 rounds them, as programs for the vector unit.

The approximations in `float_math` can be off in the last place, which turns `floor(x / x)` into
0. Here they are only the first estimate. Operands are split into sign, exponent and significand,
so nothing overflows on the way, and the lanes' 64-bit integer products settle the last bit.
Subnormal operands count with their value; a subnormal result is zero, as everywhere on the chip.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from systolica_hdl.isa import INT32_MIN, float_bits

from ..ir import FLOAT32, VectorOp
from . import float_math
from .float_math import Operand, Real

T = TypeVar("T")

_FRACTION_BITS = 23
_ONE_IN_EXPONENT = 1 << _FRACTION_BITS
_ONE, _INFINITY = float_bits(1.0), float_bits(math.inf)
_LIMITS = np.finfo(FLOAT32)
_EXPONENT_BIAS = 300
"""Twice the 127 + 23 of a float32, as `_unpack` adds two exponent fields."""
_POWER_BITS = 8
"""From the 256th on, only the powers of 0 and ±1 are floats."""


class _Unpacked(NamedTuple):
    """A finite, nonzero float is ±significand · 2^(exponent − _EXPONENT_BIAS)."""

    sign: VectorOp  # the sign bit, in its place
    exponent: VectorOp
    significand: VectorOp  # from 2^23 up to 2^24
    category: VectorOp  # the float 1.0, or else the magnitude itself: 0, ∞ or NaN


class Divisor(NamedTuple, Generic[T]):
    """The part of a division that depends on the divisor alone, and so can be shared."""

    exponent: T
    significand: T
    reciprocal: T  # of the significand, approximately
    factor: T  # the float ±1.0, or else the divisor's own reciprocal: ±∞, ±0 or NaN


def _unpack(x: Real) -> _Unpacked:
    def significand(bits: VectorOp, field: VectorOp) -> VectorOp:
        return VectorOp(field, bias=-1, multiplier=-_ONE_IN_EXPONENT, offset=bits)

    sign = VectorOp(VectorOp(x, multiplier=-1, low=0, high=1), multiplier=INT32_MIN)
    magnitude = VectorOp(x, bias=sign)  # the sum wraps, which clears the bit
    field = VectorOp(magnitude, shift=_FRACTION_BITS, low=1)
    normalized = float_math.from_integer(
        significand(magnitude, field)
    )  # which shifts a subnormal's up
    second_field = VectorOp(normalized, shift=_FRACTION_BITS)
    one_unless_zero = VectorOp(magnitude, multiplier=_ONE, high=_ONE)
    return _Unpacked(
        sign=sign,
        exponent=VectorOp(field, bias=second_field),
        significand=significand(normalized, second_field),
        category=VectorOp.of_floats(magnitude, bias=-float(_LIMITS.max), low=one_unless_zero),
    )


def _solve(
    target: VectorOp, cofactor: Callable[[VectorOp], Operand], guess: VectorOp, slope: Operand
) -> VectorOp:
    """The float nearest to 2q, where q · cofactor(q) = target · 2^25 and q is at least 2^24.

    `guess` is a float within 32 of q, and `slope` is about the change in q for one in the product.
    """
    # A step of Newton's method, on a residual in integers, gives a whole number next to q.
    first = float_math.to_integer(guess)
    product = VectorOp(first, multiplier=cofactor(first), shift=20)
    excess = float_math.from_integer(VectorOp(target, multiplier=-(2**5), offset=product))
    change = float_math.multiply(replace(excess, multiplier=-(2.0**20)), slope)
    positive_change = float_math.to_integer(
        float_math.add(change, 64.5)
    )  # so that truncation rounds
    near = VectorOp(first, bias=positive_change, offset=-64)
    # One more product tells on which side q lies. The odd number on that side of 2 · near rounds
    # to 24 bits as 2q does, because no quotient or root is halfway between two floats.
    product = VectorOp(near, multiplier=cofactor(near), shift=25)
    shortfall = VectorOp(product, multiplier=-1, offset=target)
    side = VectorOp(shortfall, multiplier=2, offset=-1, low=-1, high=1)
    return float_math.from_integer(VectorOp(near, multiplier=2, offset=side))


def _scale(x: VectorOp, exponent: VectorOp) -> VectorOp:
    """x · 2^exponent, for a positive x."""
    return VectorOp(exponent, multiplier=_ONE_IN_EXPONENT, offset=x, low=0, high=_INFINITY)


def divisor(b: Real) -> Divisor[VectorOp]:
    sign, exponent, significand, category = _unpack(b)
    # Negating the exponent field swaps 0 and ∞, keeps NaN, and makes 2 of 1.
    inverse = float_math.multiply(VectorOp(category, multiplier=-1, offset=_INFINITY), 0.5)
    reciprocal = float_math.reciprocal(float_math.from_integer(significand))
    return Divisor(exponent, significand, reciprocal, VectorOp(inverse, bias=sign))


@np.errstate(all="ignore")
def constant_divisor(b: np.ndarray) -> Divisor[np.ndarray]:
    """What `divisor` gives, for float32 values that are known beforehand."""
    finite = np.clip(np.nan_to_num(np.abs(b)), _LIMITS.smallest_subnormal, _LIMITS.max)
    fraction, exponent = np.frexp(finite)
    significand = np.ldexp(fraction, _FRACTION_BITS + 1)
    return Divisor(
        exponent=np.asarray(exponent - (_FRACTION_BITS + 1) + _EXPONENT_BIAS, np.int32),
        significand=np.asarray(significand, np.int32),
        reciprocal=np.asarray(1 / significand, FLOAT32),
        factor=np.asarray(np.where(finite == np.abs(b), np.sign(b), 1 / b), FLOAT32),
    )


def quotient(a: Operand, b: Divisor[Operand]) -> VectorOp:
    sign, exponent, significand, category = _unpack(float_math.source(a))
    numerator = replace(float_math.from_integer(significand), multiplier=2.0**25)
    guess = float_math.multiply(numerator, b.reciprocal)
    ratio = _solve(significand, lambda _: b.significand, guess, slope=b.reciprocal)
    difference = VectorOp(float_math.source(b.exponent), bias=26, multiplier=-1, offset=exponent)
    factor = float_math.multiply(VectorOp(category, bias=sign), b.factor)
    return float_math.multiply(_scale(ratio, difference), factor)


def divide(a: Operand, b: Operand) -> VectorOp:
    return quotient(a, Divisor[Operand](*divisor(float_math.source(b))))


def sqrt(x: Real) -> VectorOp:
    sign, exponent, significand, category = _unpack(x)
    # x = radicand · 2^25 · 4^half, where the radicand is the significand or twice that.
    bias = _EXPONENT_BIAS + 25
    half = VectorOp(exponent, bias=-bias, shift=1)
    doubling = VectorOp(VectorOp(half, multiplier=-2, offset=exponent), bias=1 - bias)
    radicand = VectorOp(significand, multiplier=doubling)
    square = replace(float_math.from_integer(radicand), multiplier=2.0**25)
    inverse = float_math.rsqrt(square)
    guess, slope = float_math.multiply(square, inverse), float_math.multiply(inverse, 0.5)
    root = float_math.multiply(_solve(radicand, lambda q: q, guess, slope), 0.5)
    factor = VectorOp(category, bias=sign)
    factor = float_math.subtract(factor, float_math.less(factor, 0.0, math.nan))
    return float_math.multiply(_scale(root, half), factor)


def power(x: Operand, y: Operand) -> VectorOp:
    """By roots, products and a quotient, each of which is exact if the power is a float.

    That takes an exponent that is a multiple of 1/2, or one constant that is a multiple of 1/16.
    Others go to `float_math.power`.
    """
    x = float_math.source(x)
    if isinstance(y, float) and math.isfinite(y):
        numerator, denominator = abs(y).as_integer_ratio()
        if denominator > 16 or y == 0:
            return float_math.power(x, y)
        if numerator <= 64:
            for _ in range(denominator.bit_length() - 1):
                x = sqrt(x)
            whole = float_math.whole_power(x, numerator)
            return whole if y > 0 else divide(1.0, whole)
    y = float_math.source(y)
    is_whole = float_math.equal(float_math.rint(y), y)
    base = float_math.select(is_whole, x, sqrt(x))
    count = float_math.multiply(float_math.absolute(y), float_math.select(is_whole, 1.0, 2.0))
    whole = _computed_power(base, float_math.to_integer(count))
    result = float_math.select(float_math.less(y, 0.0), divide(1.0, whole), whole)
    in_reach = float_math.less(
        count, 2.0**_POWER_BITS, float_math.equal(float_math.rint(count), count)
    )
    return float_math.select(
        VectorOp(in_reach, high=float_math.equal(base, base)), result, float_math.power(x, y)
    )


def _computed_power(x: VectorOp, count: VectorOp) -> VectorOp:
    """By squaring, for a count of up to `_POWER_BITS` bits."""
    factors = []
    for _ in range(_POWER_BITS):
        rest = VectorOp(count, shift=1)
        factors.append(float_math.select(VectorOp(rest, multiplier=-2, offset=count), x, 1.0))
        x, count = float_math.multiply(x, x), rest
    return reduce(float_math.multiply, factors)
