"""gemmlowp's reciprocal, logarithm and inverse square root, as programs for the vector unit.

Qm.n is an int32 with m integer bits and n = 31 − m fractional ones. Each function rounds every
product as TFLite's integer kernels do, so it gives their very bits.
"""

import math
from typing import Any, NamedTuple

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Function, Rounding

from ..ir import Tensor, VectorOp

Integers = Tensor | VectorOp

_ONE = 1 << 29
"""The reciprocal works in Q2.29."""
_ROOT_OF_HALF = round(math.sqrt(0.5) * 2**31)


def _q31(real: float) -> int:
    return round(real * 2**31)


def product(a: Integers, b: int | Integers, **terms: Any) -> VectorOp:
    """A product of fixed-point numbers: the rounded high half of twice `a · b`."""
    return VectorOp(a, multiplier=b, shift=31, rounding=Rounding.DOUBLE, **terms)


def shifted(x: Integers, bits: int | Integers, **terms: Any) -> VectorOp:
    """`x / 2^bits` to nearest, with ties away from zero."""
    return VectorOp(x, shift=bits, rounding=Rounding.AWAY, **terms)


def bit_length(x: Integers) -> VectorOp:
    """Of a number that is not negative."""
    return VectorOp(VectorOp(x, function=Function.LEADING_ZEROS), multiplier=-1, offset=32)


def reciprocal(x: Integers, bits: Integers) -> VectorOp:
    """In Q0.31, one over `x` scaled to lie from 1 to 2. `x` has `bits` significant bits."""
    return _newton_reciprocal(VectorOp(x, multiplier=INT32_MIN, shift=bits))


def _newton_reciprocal(half: VectorOp) -> VectorOp:
    """In Q0.31, one over a denominator from 1 to 2. `half` is minus half of that.

    The estimate is kept negated too, which saves a pass in each of Newton's steps and leaves the
    sign of every rounded product as gemmlowp has it.
    """
    guess = product(half, round(32 / 17 * _ONE), offset=round(48 / 17 * _ONE))
    estimate = VectorOp(guess, multiplier=-1)
    for _ in range(3):
        correction = product(product(half, estimate, offset=-_ONE), estimate)
        estimate = VectorOp(correction, multiplier=-4, offset=estimate)
    return VectorOp(estimate, multiplier=-2)


def logarithm(x: Integers) -> VectorOp:
    """From Q12.19 to Q5.26, for an `x` of at least 1.

    It is split into r · 2^k, where k is whole or ends in a half, and r is from √½ to 1. A ratio of
    polynomials then covers r's distance from the middle of that range.
    """
    # Each of the two kinds of k gives an r, and the smaller is the one in range.
    whole = VectorOp(bit_length(x), bias=-1)
    halved = VectorOp(bit_length(product(x, _ROOT_OF_HALF)), bias=-1)
    scaled = product(VectorOp(x, multiplier=1 << 30, shift=whole), _ROOT_OF_HALF)
    r = VectorOp(scaled, multiplier=2, high=VectorOp(x, multiplier=1 << 30, shift=halved))
    # In Q6.25, and less a quarter, for the middle of r's range.
    k = VectorOp(whole, bias=-19, multiplier=1 << 25, offset=1 << 23)
    k = VectorOp(VectorOp(halved, bias=-18, multiplier=1 << 25, offset=-(1 << 23)), low=k)

    root = 2**0.25
    middle = _q31(1 / root)
    mean = VectorOp(r, bias=1 - middle, shift=1, offset=middle)
    distance = VectorOp(r, bias=-middle, multiplier=2)
    square = product(distance, distance)
    above = product(product(distance, square), _q31(11 / 240 * root), offset=product(distance, r))
    series = VectorOp(product(square, _q31(root / 20), offset=distance), bias=_q31(2 / root - root))
    below_less_one = product(distance, _q31(root / 4), offset=product(mean, series))
    half = VectorOp(VectorOp(below_less_one, shift=1, offset=1 << 30), multiplier=-1)
    ratio = product(shifted(above, 6), _newton_reciprocal(half))
    return VectorOp(product(k, _q31(math.log(2)), offset=ratio), multiplier=2)


class InverseRoot(NamedTuple):
    """`multiplier / 2^(31 + shift)`."""

    multiplier: VectorOp
    shift: VectorOp


def inverse_root(x: Integers) -> InverseRoot:
    """One over the square root of a whole number. That of 0 counts as 1."""
    zeros = VectorOp(x, low=1, function=Function.LEADING_ZEROS)
    pairs = VectorOp(zeros, bias=-3, shift=1)  # of bits, which take x to between 2^27 and 2^29
    # Five of Newton's steps in Q3.28, from a guess of 1.
    scaled = VectorOp(x, multiplier=1 << 30, shift=VectorOp(pairs, multiplier=-2, offset=31))
    half = shifted(scaled, 1)
    step = VectorOp(product(half, 1 << 28), multiplier=-1, offset=3 << 24)
    estimate = VectorOp(step, multiplier=8)
    for _ in range(4):
        cube = VectorOp(product(product(estimate, estimate), estimate), multiplier=64)
        step = VectorOp(product(half, cube), multiplier=-1, offset=product(estimate, 3 << 27))
        estimate = VectorOp(step, multiplier=8)
    # The shift is never negative: the multiplier grows instead, by up to two bits.
    unspent = VectorOp(pairs, multiplier=-1, offset=13, low=0, high=2)
    multiplier = VectorOp(product(estimate, _ROOT_OF_HALF), multiplier=4, shift=unspent)
    return InverseRoot(
        multiplier=VectorOp(x, bias=-2, multiplier=-INT32_MAX, low=multiplier),
        shift=VectorOp(pairs, multiplier=-1, offset=11, low=0),
    )
