"""Whole quotients and remainders, as programs for the vector unit. All of them are exact."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import Function, float_bits

from ..ir import VectorOp
from . import float_math as f
from . import integer_math as i
from .float_math import Operand, Real

_ONE = 1 << 30
_ONE_IN_EXPONENT = 1 << 23
_BITS_PER_STEP = 12
"""Half of a float's significand, so that the product of two such numbers is exact."""
WIDEST_GAP = 253
"""Between the exponents of two floats."""


def divisor_shift(b: Real) -> VectorOp:
    """The s for which |b| is from 2^s to 2^(s+1)."""
    zeros = VectorOp(i.absolute(b), low=1, function=Function.LEADING_ZEROS)
    return VectorOp(zeros, multiplier=-1, offset=31)


def divisor_inverse(b: Real) -> VectorOp:
    """Under 2^(30+s) / |b| by at most a part in 2^16: a table, and a step of Newton's method."""
    scaled = VectorOp(i.absolute(b), multiplier=_ONE, shift=divisor_shift(b), low=_ONE)
    guess = VectorOp.lookup(scaled, (_ONE << 8) // np.arange(257, 513), shift=22)
    shortfall = i.subtract(_ONE - 1, VectorOp(scaled, multiplier=guess, shift=30))
    return i.add(VectorOp(guess, multiplier=shortfall, shift=30), guess)


class _Division(NamedTuple):
    """Of |a| by |b|. Both are negated, because −2^31 has no positive."""

    quotient: VectorOp
    remainder: VectorOp


def _divide(a: Real, b: Real, shift: Operand, inverse: Operand) -> _Division:
    """Two estimates that each fall short leave less than twice the divisor."""
    rest = VectorOp(a, multiplier=-1, high=a)
    divisor = i.minimum(VectorOp(b, multiplier=-1, high=b), -1)
    quotient: Operand = 0
    for _ in range(2):
        scaled = VectorOp(i.negative(rest), multiplier=inverse, shift=30)
        count = VectorOp(scaled, shift=shift)
        quotient, rest = i.subtract(quotient, count), i.subtract(rest, i.multiply(count, divisor))
    count = i.less_equal(rest, divisor)
    return _Division(i.subtract(quotient, count), i.subtract(rest, i.multiply(count, divisor)))


def integer_quotient(a: Operand, b: Operand, shift: Operand, inverse: Operand) -> VectorOp:
    """Toward zero, and 0 where b is 0. `shift` and `inverse` are the divisor's, as above."""
    a, b = f.source(a), f.source(b)
    opposite = VectorOp(VectorOp(a, multiplier=-1), multiplier=b, low=-1, high=1)
    return i.multiply(_divide(a, b, shift, inverse).quotient, opposite)


def integer_remainder(
    a: Operand, b: Operand, shift: Operand, inverse: Operand, *, floors: bool
) -> VectorOp:
    """With the sign of `a`, or of `b` if the quotient `floors`."""
    a, b = f.source(a), f.source(b)
    opposite = VectorOp(a, multiplier=-1, low=-1, high=1)
    rest = i.multiply(_divide(a, b, shift, inverse).remainder, opposite)
    if not floors:
        return rest
    differs = VectorOp(i.negative(rest), multiplier=b, low=0, high=1)
    return i.add(i.multiply(differs, b), rest)


def float_remainder(a: Operand, b: Operand, *, floors: bool, gap: int = WIDEST_GAP) -> VectorOp:
    """By long division of the significands, for exponents that are at most `gap` apart."""
    a, b = f.source(a), f.source(b)
    a_size, b_size = f.absolute(a), f.absolute(b)
    a_field, dividend = f.exponent_and_significand(a_size)
    b_field, significand = f.exponent_and_significand(b_size)
    divisor, one = f.from_integer(significand), float_bits(1.0)
    lower = f.from_integer(i.split_bits(significand, _BITS_PER_STEP)[1])
    halves, inverse = (f.subtract(lower, divisor), f.negative(lower)), f.reciprocal(divisor)
    whole = 1.5 * 2**23  # floats near this have no fraction

    def nearest_remainder(x: VectorOp) -> VectorOp:
        digit = VectorOp.of_floats(x, multiplier=inverse, offset=whole)
        for half in halves:
            x = f.add(VectorOp.of_floats(digit, bias=-whole, multiplier=half), x)
        return x

    rest, places = nearest_remainder(f.from_integer(dividend)), i.subtract(a_field, b_field)
    for done in range(0, gap, _BITS_PER_STEP):
        power = VectorOp(places, bias=-done, multiplier=_ONE_IN_EXPONENT, offset=one, low=one)
        power = replace(power, high=float_bits(2.0**_BITS_PER_STEP))
        rest = nearest_remainder(f.multiply(rest, power))
    rest = VectorOp.of_floats(rest, bias=f.less(rest, 0.0, divisor), multiplier=2.0**-23)
    size = f.multiply(rest, VectorOp(b_field, multiplier=_ONE_IN_EXPONENT))
    size = f.select(f.less(a_size, b_size), a_size, size)
    is_defined = f.less(a_size, math.inf, f.less(0.0, b_size))
    y = f.multiply(f.select(is_defined, size, math.nan), f.unit_sign(a))
    if not floors:
        return y
    y = f.multiply(y, f.unit_sign(b))
    return f.multiply(f.absolute(f.add(f.less(y, 0.0, b_size), y)), f.unit_sign(b))
