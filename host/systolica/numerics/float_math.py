"""Functions of float32 values, as programs for the vector unit. docs/floats.md has their errors.

A Python `float` is a constant, and an `int` is a constant's bits. A boolean is the integer 0
or 1. The polynomials are minimax fits of the relative error, with coefficients from the constant
term up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.config import TABLE_ENTRIES
from systolica_hdl.isa import INT32_MIN, Arithmetic, Function, float_bits

from ..ir import FLOAT32, Tensor, VectorOp

Real = Tensor | VectorOp
Operand = Real | float

WHOLE_NUMBERS = 1.5 * 2**23
"""The floats near this are whole. So a sum with it rounds, and has the integer in its low bits."""

_op = VectorOp.of_floats
_TINY, _HUGE = 2.0**-126, float(np.finfo(np.float32).max)
_ONE_IN_EXPONENT = 1 << 23
_LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
_RECIPROCAL_SEED, _RSQRT_SEED = 0x7EF311C6, 0x5F37642E

_EXP = (1.0, 1.000006, 0.49987018, 0.16755837, 0.039055634, 0.011674146)
_EXPM1 = tuple(1 / math.factorial(n + 1) for n in range(9))  # Taylor's series, over x
_RECIPROCAL = (1.0, -0.99999785, 1.0000043, -1.0032841, 1.0)
_RSQRT = tuple(math.comb(2 * n, n) / (-4) ** n for n in range(6))  # the binomial series
_LOG = (
    *(0.0, 1.0, -0.4999999, 0.3333395, -0.25001755),
    *(0.1996207, -0.16570495, 0.14918, -0.1430764, 0.08734921),
)
_TANH_ABOVE = (1.0, 0.1338398, 0.0034989961, 2.0661264e-05, 1.34198235e-08)
_TANH_BELOW = (1.0, 0.467173, 0.025890207, 0.00032910384, 7.80473e-07)
_ERF = (
    *(0.3778954, -0.026918387, 0.0028473132, -0.00032712068, 3.7828388e-05, -4.1783546e-06),
    *(4.468839e-07, -5.0389726e-08, 4.71758e-09, -2.1331903e-10, 1.77238e-11, -4.851239e-12),
    3.4715433e-13,
)
# Where the fits end. Each has reached 1 there.
_TANH_EDGE, _ERF_EDGE = 9.0, 3.7


def varies(x: Operand) -> bool:
    return isinstance(x, Tensor | VectorOp)


def source(x: Operand) -> Real:
    """`x` in a form that an op can start from."""
    if isinstance(x, Tensor | VectorOp):
        return x
    data = np.array(x, FLOAT32 if isinstance(x, float) else np.int32)
    return Tensor(repr(x), (), data.dtype, data)


def commuted(a: Operand, b: Operand) -> tuple[Real, Operand]:
    """A source and a term, for an operation that takes them in either order."""
    return (source(b), a) if varies(b) and not varies(a) else (source(a), b)


def add(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return _op(a, offset=b)


def subtract(a: Operand, b: Operand) -> VectorOp:
    if isinstance(b, Tensor | VectorOp):
        return _op(b, multiplier=-1.0, offset=a)
    return add(a, -b)


def multiply(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return _op(a, multiplier=b)


def maximum(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return _op(a, low=b)


def minimum(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return _op(a, high=b)


def negative(x: Real) -> VectorOp:
    return _op(x, multiplier=-1.0)


def absolute(x: Real) -> VectorOp:
    return _op(x, multiplier=-1.0, offset=0.0, low=x)


def less(a: Operand, b: Operand, then: Operand = 1) -> VectorOp:
    """`then` where a < b, and elsewhere 0, which is also the bits of 0.0."""
    if isinstance(b, Tensor | VectorOp) and isinstance(a, float):
        return _op(b, multiplier=-1.0, low=-a, high=then, function=Function.LESS)
    return _op(source(a), low=b, high=then, function=Function.LESS)


def equal(a: Operand, b: Operand, then: Operand = 1) -> VectorOp:
    """`then` where a = b, and elsewhere 0."""
    a, b = commuted(a, b)
    return _op(a, low=b, high=then, function=Function.EQUAL)


def less_equal(a: Operand, b: Operand) -> VectorOp:
    return VectorOp(less(a, b), low=equal(a, b))


def is_nan(x: Real) -> VectorOp:
    return VectorOp(equal(x, x), multiplier=-1, offset=1)


def nonzero(x: Real) -> VectorOp:
    return VectorOp(equal(x, 0.0), multiplier=-1, offset=1)


def select(condition: Operand, a: Operand, b: Operand) -> VectorOp:
    """The bits of `a` where `condition` is 1, and of `b` where it is 0."""
    first, second = (
        replace(from_integer(source(condition)), low=wanted, high=value, function=Function.EQUAL)
        for wanted, value in ((1.0, a), (0.0, b))
    )
    return VectorOp(first, bias=second)


def from_integer(x: Real) -> VectorOp:
    return _op(x, arithmetic=Arithmetic.FROM_INTEGER)


def scaled_integer(x: Real, scale: Operand) -> VectorOp:
    return replace(from_integer(x), multiplier=scale)


def to_integer(x: Real) -> VectorOp:
    """Toward zero and saturated, with 0 for NaN."""
    return _op(x, function=Function.TO_INTEGER)


def sign(x: Real) -> VectorOp:
    return _op(multiply(x, 2.0**126), low=-1.0, high=1.0)


def unit_sign(x: Real) -> VectorOp:
    """±1, by the sign bit, which zeros have too."""
    return replace(from_integer(VectorOp(x, shift=31)), multiplier=2.0, offset=1.0)


def exponent_and_significand(size: Real) -> tuple[VectorOp, VectorOp]:
    """The integers for which a positive float is significand · 2^(exponent − 150)."""
    field = VectorOp(size, shift=23, low=1)
    return field, VectorOp(field, bias=-1, multiplier=-_ONE_IN_EXPONENT, offset=size)


def is_infinite(x: Real, negative: bool = True, positive: bool = True) -> VectorOp:
    ends = (equal(x, -math.inf, int(negative)), equal(x, math.inf, int(positive)))
    return VectorOp(*ends)


def rint(x: Real) -> VectorOp:
    """To the nearest whole number, with ties to even."""
    size = absolute(x)
    lever = less(size, 2.0**23, 2.0**23)  # a sum with it has no bits for a fraction
    sign_bit = VectorOp(x, multiplier=-1, low=0, high=1)
    return VectorOp(sign_bit, multiplier=INT32_MIN, offset=subtract(add(size, lever), lever))


def floor(x: Real) -> VectorOp:
    nearest = rint(x)
    return subtract(nearest, less(x, nearest, 1.0))


def ceil(x: Real) -> VectorOp:
    return negative(floor(negative(x)))


def polynomial(x: Real, coefficients: Sequence[float], **last: Any) -> VectorOp:
    """By Horner's rule. `last` has more terms for the last op."""
    *rest, third, second, first = coefficients
    if first == 1:
        value = _op(x, bias=second, multiplier=x, offset=third)
    else:
        value = _op(_op(x, multiplier=first, offset=second), multiplier=x, offset=third)
    for coefficient in reversed(rest):
        value = _op(value, multiplier=x, offset=coefficient)
    return replace(value, **last)


def exp(x: Real) -> VectorOp:
    """2^k·exp(r), where x = k·ln 2 + r and r is from 0 to ln 2."""
    # This leaves k + 127 in its low bits. The clamp's ends are the exponents of zero and infinity.
    base = WHOLE_NUMBERS
    k = _op(
        x,
        bias=-0.4999 * math.log(2),
        multiplier=1 / math.log(2),
        offset=base + 127,
        low=base,
        high=base + 255,
    )
    r = _op(k, bias=-base - 127, multiplier=-_LN2_HIGH, offset=x)
    r = _op(k, bias=-base - 127, multiplier=_LN2_HIGH - math.log(2), offset=r, low=-1.0, high=1.0)
    scale = VectorOp(k, bias=-float_bits(base), multiplier=_ONE_IN_EXPONENT)
    return multiply(polynomial(r, _EXP), scale)


def rough_exp(x: Real, bias: Operand) -> VectorOp:
    """exp(x + bias) within 0.08%, for a sum of at most 0. It gives 0 for NaN.

    A float's bits are nearly its base-2 logarithm, so a multiplication and a cast give a first
    guess. A table, indexed by the guess's leading fraction bits, corrects it.
    """
    guess = _op(
        x,
        bias=bias,
        multiplier=_ONE_IN_EXPONENT / math.log(2),
        offset=127.0 * _ONE_IN_EXPONENT,
        low=0.0,
        function=Function.TO_INTEGER,
    )
    fractions = (np.arange(TABLE_ENTRIES) + 0.5) / TABLE_ENTRIES
    corrections = np.rint((2**fractions - 1 - fractions) * _ONE_IN_EXPONENT)
    return VectorOp(guess, offset=VectorOp.lookup(guess, corrections, shift=15), low=0)


def ordinary_reciprocal(x: Real) -> VectorOp:
    """For |x| up to 2^126. Negating a float's bits comes within 5% of its reciprocal."""
    guess = VectorOp(x, bias=-_RECIPROCAL_SEED, multiplier=-1)
    excess = _op(x, multiplier=guess, offset=-1.0)
    return multiply(polynomial(excess, _RECIPROCAL), guess)


def reciprocal(x: Real) -> VectorOp:
    return ordinary_reciprocal(_op(x, low=-1 / _TINY, high=1 / _TINY))


def _roots(x: Real) -> tuple[VectorOp, VectorOp, VectorOp]:
    """Guesses at 1/√x and at √x, and how far their product is above 1."""
    # Every negative number becomes one whose guess saturates, to the bits of a NaN.
    guess = VectorOp(_op(x, offset=0.0, low=-_TINY), multiplier=-1, shift=1, offset=_RSQRT_SEED)
    root = multiply(x, guess)
    return guess, root, _op(root, multiplier=guess, offset=-1.0)


def sqrt(x: Real) -> VectorOp:
    _, root, excess = _roots(x)
    return multiply(polynomial(replace(excess, high=0.5), _RSQRT), root)


def rsqrt(x: Real) -> VectorOp:
    """Zeros of either sign give +∞."""
    guess, _, excess = _roots(x)
    # At infinity the polynomial is −∞, which the clamp makes 0.
    return maximum(multiply(polynomial(excess, _RSQRT), guess), equal(x, 0.0, math.inf))


def log(x: Real) -> VectorOp:
    """k·ln 2 + log(m), where x = 2^k·m and m is from √½ to √2."""
    k = VectorOp(x, bias=-float_bits(math.sqrt(0.5)), shift=23)
    m = VectorOp(k, multiplier=-_ONE_IN_EXPONENT, offset=x)
    y = replace(from_integer(k), multiplier=math.log(2), offset=polynomial(add(m, -1.0), _LOG))
    y = _op(x, bias=-_HUGE, low=y)  # which passes only ∞ and NaN
    return add(add(y, less(x, _TINY, -math.inf)), less(x, 0.0, math.inf))


def log1p(x: Real) -> VectorOp:
    """log(1 + x), with what the rounding of that sum has lost put back."""
    small = _op(x, low=-1.0, high=1024.0)
    total = add(small, 1.0)
    lost = _op(total, bias=-1.0, multiplier=-1.0, offset=small)
    correction = multiply(lost, ordinary_reciprocal(maximum(total, 2.0**-24)))
    return add(log(add(x, 1.0)), correction)


def expm1(x: Real) -> VectorOp:
    """exp(x) − 1, by its series where that difference would cancel."""
    near_zero = multiply(polynomial(x, _EXPM1), x)
    return select(less(absolute(x), 0.7), near_zero, add(exp(x), -1.0))


def log_add_exp(a: Real, b: Real) -> VectorOp:
    """log(exp(a) + exp(b)), from the larger so that nothing overflows."""
    larger = maximum(a, b)
    gap = select(equal(a, b), 0.0, subtract(minimum(a, b), larger))  # as ∞ − ∞ would be NaN
    return add(log1p(exp(gap)), larger)


def tanh(x: Real) -> VectorOp:
    x = _op(x, low=-_TANH_EDGE, high=_TANH_EDGE)
    square = multiply(x, x)
    above, below = (polynomial(square, each) for each in (_TANH_ABOVE, _TANH_BELOW))
    return _op(multiply(above, ordinary_reciprocal(below)), multiplier=x, low=-1.0, high=1.0)


def erf(x: Real, scale: float = 1.0) -> VectorOp:
    """Of x·scale."""
    x = _op(x, multiplier=scale, low=-_ERF_EDGE, high=_ERF_EDGE)
    centred = _op(x, multiplier=x, offset=-7.0)  # or the terms would cancel
    return _op(polynomial(centred, _ERF), multiplier=x, low=-1.0, high=1.0)


def sigmoid(x: Real) -> VectorOp:
    below = replace(exp(negative(x)), offset=1.0, high=1 / _TINY)
    return replace(ordinary_reciprocal(below), high=1.0)


def softplus(x: Real) -> VectorOp:
    return add(log(replace(exp(negative(absolute(x))), offset=1.0)), maximum(x, 0.0))


def hard_sigmoid(x: Real, slope: float, offset: float) -> VectorOp:
    return _op(x, multiplier=slope, offset=offset, low=0.0, high=1.0)


def hard_swish(x: Real) -> VectorOp:
    return multiply(hard_sigmoid(x, 1 / 6, 0.5), x)


def leaky_relu(x: Real, slope: Operand) -> VectorOp:
    return add(maximum(x, 0.0), multiply(minimum(x, 0.0), slope))


def elu(x: Real, alpha: float) -> VectorOp:
    return add(maximum(x, 0.0), _op(exp(minimum(x, 0.0)), bias=-1.0, multiplier=alpha))


def selu(x: Real, alpha: float, gamma: float) -> VectorOp:
    return multiply(elu(x, alpha), gamma)


def celu(x: Real, alpha: float) -> VectorOp:
    below = _op(exp(multiply(x, 1 / alpha)), bias=-1.0, multiplier=alpha, high=0.0)
    return add(maximum(x, 0.0), below)


def softsign(x: Real) -> VectorOp:
    x = _op(x, low=-(2.0**60), high=2.0**60)
    return _op(ordinary_reciprocal(add(absolute(x), 1.0)), multiplier=x, low=-1.0, high=1.0)


def mish(x: Real) -> VectorOp:
    """x · tanh(softplus(x)) is x · n / (n + 2), where n = e·(e + 2) and e = exp(x)."""
    power = exp(minimum(x, 20.0))
    n = _op(power, bias=2.0, multiplier=power)
    return multiply(multiply(n, ordinary_reciprocal(add(n, 2.0))), maximum(x, -_HUGE))


def shrink(x: Real, bias: float, threshold: float) -> VectorOp:
    return add(less(x, -threshold, add(x, bias)), less(threshold, x, add(x, -bias)))


def _gated(x: Real, gate: VectorOp) -> VectorOp:
    """x·(1 + gate)/2, for a gate that has reached −1 by x = −8."""
    return _op(gate, bias=1.0, multiplier=_op(x, multiplier=0.5, low=-4.0))


def gelu(x: Real) -> VectorOp:
    return _gated(x, erf(x, math.sqrt(0.5)))


def gelu_by_tanh(x: Real) -> VectorOp:
    slope = math.sqrt(2 / math.pi)
    factor = _op(multiply(x, x), multiplier=0.044715 * slope, offset=slope)
    return _gated(x, tanh(multiply(factor, x)))


def power(x: Operand, y: Operand) -> VectorOp:
    x = source(x)
    if isinstance(y, float) and abs(y) <= 64:
        if abs(y) == 0.5:
            return sqrt(x) if y > 0 else rsqrt(x)
        if y.is_integer() and y:
            whole = whole_power(x, int(abs(y)))
            return whole if y > 0 else reciprocal(whole)
    y, size = source(y), absolute(x)
    exponent = select(VectorOp(equal(y, 0.0), low=equal(size, 1.0)), 0.0, multiply(log(size), y))
    half = multiply(y, 0.5)
    parity = select(equal(rint(half), half), 1.0, -1.0)
    if_negative = select(equal(rint(y), y), parity, math.nan)
    return multiply(exp(exponent), select(less(x, 0.0), if_negative, 1.0))


def whole_power(x: Real, n: int) -> VectorOp:
    if n == 1:
        return _op(x)
    half = x if n < 4 else whole_power(x, n // 2)
    square = multiply(half, half)
    return multiply(square, x) if n % 2 else square
