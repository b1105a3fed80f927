"""Functions of float32 values, as steps of the vector unit. docs/floats.md has their errors.

A Python `float` is a constant, and an `int` is a constant's bits. A truth value is the integer 0
or 1. The polynomials are minimax fits of the relative error, with coefficients from the constant
term up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import INT32_MIN, Arithmetic, Function, float_bits

from .graph import FLOAT32, Step, Tensor

Real = Tensor | Step
Operand = Real | float

_step = Step.of_floats
_TINY, _HUGE = 2.0**-126, float(np.finfo(np.float32).max)
_ONE_IN_EXPONENT = 1 << 23
_LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
_RECIPROCAL_SEED, _RSQRT_SEED = 0x7EF311C6, 0x5F37642E

_EXP = (1.0, 1.000006, 0.49987018, 0.16755837, 0.039055634, 0.011674146)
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
    return isinstance(x, Tensor | Step)


def source(x: Operand) -> Real:
    """`x` in a form that a step can start from."""
    if isinstance(x, Tensor | Step):
        return x
    data = np.array(x, FLOAT32 if isinstance(x, float) else np.int32)
    return Tensor(repr(x), (), data.dtype, data)


def commuted(a: Operand, b: Operand) -> tuple[Real, Operand]:
    """A source and a term, for an operation that takes them in either order."""
    return (source(b), a) if varies(b) and not varies(a) else (source(a), b)


def add(a: Operand, b: Operand) -> Step:
    a, b = commuted(a, b)
    return _step(a, offset=b)


def subtract(a: Operand, b: Operand) -> Step:
    if isinstance(b, Tensor | Step):
        return _step(b, multiplier=-1.0, offset=a)
    return add(a, -b)


def multiply(a: Operand, b: Operand) -> Step:
    a, b = commuted(a, b)
    return _step(a, multiplier=b)


def maximum(a: Operand, b: Operand) -> Step:
    a, b = commuted(a, b)
    return _step(a, low=b)


def minimum(a: Operand, b: Operand) -> Step:
    a, b = commuted(a, b)
    return _step(a, high=b)


def negative(x: Real) -> Step:
    return _step(x, multiplier=-1.0)


def absolute(x: Real) -> Step:
    return _step(x, multiplier=-1.0, offset=0.0, low=x)


def less(a: Operand, b: Operand, then: Operand = 1) -> Step:
    """`then` where a < b, and elsewhere 0, which is also the bits of 0.0."""
    if isinstance(b, Tensor | Step) and isinstance(a, float):
        return _step(b, multiplier=-1.0, low=-a, high=then, function=Function.LESS)
    return _step(source(a), low=b, high=then, function=Function.LESS)


def equal(a: Operand, b: Operand, then: Operand = 1) -> Step:
    """`then` where a = b, and elsewhere 0."""
    a, b = commuted(a, b)
    return _step(a, low=b, high=then, function=Function.EQUAL)


def select(condition: Operand, a: Operand, b: Operand) -> Step:
    """The bits of `a` where `condition` is 1, and of `b` where it is 0."""
    first, second = (
        replace(from_integer(source(condition)), low=truth, high=value, function=Function.EQUAL)
        for truth, value in ((1.0, a), (0.0, b))
    )
    return Step(first, bias=second)


def from_integer(x: Real) -> Step:
    return _step(x, arithmetic=Arithmetic.FROM_INTEGER)


def to_integer(x: Real) -> Step:
    """Toward zero and saturated, with 0 for NaN."""
    return _step(x, function=Function.TO_INTEGER)


def sign(x: Real) -> Step:
    return _step(multiply(x, 2.0**126), low=-1.0, high=1.0)


def rint(x: Real) -> Step:
    """To the nearest whole number, with ties to even."""
    size = absolute(x)
    lever = less(size, 2.0**23, 2.0**23)  # a sum with it has no bits for a fraction
    sign_bit = Step(x, multiplier=-1, low=0, high=1)
    return Step(sign_bit, multiplier=INT32_MIN, offset=subtract(add(size, lever), lever))


def floor(x: Real) -> Step:
    nearest = rint(x)
    return subtract(nearest, less(x, nearest, 1.0))


def ceil(x: Real) -> Step:
    return negative(floor(negative(x)))


def _polynomial(x: Real, coefficients: Sequence[float], **last: Any) -> Step:
    """By Horner's rule. `last` has more terms for the last step."""
    *rest, third, second, first = coefficients
    if first == 1:
        value = _step(x, bias=second, multiplier=x, offset=third)
    else:
        value = _step(_step(x, multiplier=first, offset=second), multiplier=x, offset=third)
    for coefficient in reversed(rest):
        value = _step(value, multiplier=x, offset=coefficient)
    return replace(value, **last)


def exp(x: Real) -> Step:
    """2^k·exp(r), where x = k·ln 2 + r and r is from 0 to ln 2."""
    # Floats near `base` are whole, so this sum rounds, and leaves k + 127 in its low bits. The
    # ends of the clamp are the exponents of zero and infinity.
    base = 1.5 * 2**23
    k = _step(
        x,
        bias=-0.4999 * math.log(2),
        multiplier=1 / math.log(2),
        offset=base + 127,
        low=base,
        high=base + 255,
    )
    r = _step(k, bias=-base - 127, multiplier=-_LN2_HIGH, offset=x)
    r = _step(k, bias=-base - 127, multiplier=_LN2_HIGH - math.log(2), offset=r, low=-1.0, high=1.0)
    scale = Step(k, bias=-float_bits(base), multiplier=_ONE_IN_EXPONENT)
    return multiply(_polynomial(r, _EXP), scale)


def _ordinary_reciprocal(x: Real) -> Step:
    """For |x| up to 2^126. Negating a float's bits comes within 5% of its reciprocal."""
    guess = Step(x, bias=-_RECIPROCAL_SEED, multiplier=-1)
    excess = _step(x, multiplier=guess, offset=-1.0)
    return multiply(_polynomial(excess, _RECIPROCAL), guess)


def reciprocal(x: Real) -> Step:
    return _ordinary_reciprocal(_step(x, low=-1 / _TINY, high=1 / _TINY))


def _roots(x: Real) -> tuple[Step, Step, Step]:
    """Guesses at 1/√x and at √x, and how far their product is above 1."""
    # Every negative number becomes one whose guess saturates, to the bits of a NaN.
    guess = Step(_step(x, offset=0.0, low=-_TINY), multiplier=-1, shift=1, offset=_RSQRT_SEED)
    root = multiply(x, guess)
    return guess, root, _step(root, multiplier=guess, offset=-1.0)


def sqrt(x: Real) -> Step:
    _, root, excess = _roots(x)
    return multiply(_polynomial(replace(excess, high=0.5), _RSQRT), root)


def rsqrt(x: Real) -> Step:
    """Zeros of either sign give +∞."""
    guess, _, excess = _roots(x)
    # At infinity the polynomial is −∞, which the clamp makes 0.
    return maximum(multiply(_polynomial(excess, _RSQRT), guess), equal(x, 0.0, math.inf))


def log(x: Real) -> Step:
    """k·ln 2 + log(m), where x = 2^k·m and m is from √½ to √2."""
    k = Step(x, bias=-float_bits(math.sqrt(0.5)), shift=23)
    m = Step(k, multiplier=-_ONE_IN_EXPONENT, offset=x)
    y = replace(from_integer(k), multiplier=math.log(2), offset=_polynomial(add(m, -1.0), _LOG))
    y = _step(x, bias=-_HUGE, low=y)  # which passes only ∞ and NaN
    return add(add(y, less(x, _TINY, -math.inf)), less(x, 0.0, math.inf))


def tanh(x: Real) -> Step:
    x = _step(x, low=-_TANH_EDGE, high=_TANH_EDGE)
    square = multiply(x, x)
    above, below = (_polynomial(square, each) for each in (_TANH_ABOVE, _TANH_BELOW))
    return _step(multiply(above, _ordinary_reciprocal(below)), multiplier=x, low=-1.0, high=1.0)


def erf(x: Real, scale: float = 1.0) -> Step:
    """Of x·scale."""
    x = _step(x, multiplier=scale, low=-_ERF_EDGE, high=_ERF_EDGE)
    centred = _step(x, multiplier=x, offset=-7.0)  # or the terms would cancel
    return _step(_polynomial(centred, _ERF), multiplier=x, low=-1.0, high=1.0)


def sigmoid(x: Real) -> Step:
    below = replace(exp(negative(x)), offset=1.0, high=1 / _TINY)
    return replace(_ordinary_reciprocal(below), high=1.0)


def softplus(x: Real) -> Step:
    return add(log(replace(exp(negative(absolute(x))), offset=1.0)), maximum(x, 0.0))


def _gated(x: Real, gate: Step) -> Step:
    """x·(1 + gate)/2, for a gate that has reached −1 by x = −8."""
    return _step(gate, bias=1.0, multiplier=_step(x, multiplier=0.5, low=-4.0))


def gelu(x: Real) -> Step:
    return _gated(x, erf(x, math.sqrt(0.5)))


def gelu_by_tanh(x: Real) -> Step:
    slope = math.sqrt(2 / math.pi)
    factor = _step(multiply(x, x), multiplier=0.044715 * slope, offset=slope)
    return _gated(x, tanh(multiply(factor, x)))


def power(x: Operand, y: Operand) -> Step:
    x = source(x)
    if isinstance(y, float) and abs(y) <= 64:
        if abs(y) == 0.5:
            return sqrt(x) if y > 0 else rsqrt(x)
        if y.is_integer() and y:
            whole = whole_power(x, int(abs(y)))
            return whole if y > 0 else reciprocal(whole)
    y, size = source(y), absolute(x)
    exponent = select(Step(equal(y, 0.0), low=equal(size, 1.0)), 0.0, multiply(log(size), y))
    half = multiply(y, 0.5)
    parity = select(equal(rint(half), half), 1.0, -1.0)
    if_negative = select(equal(rint(y), y), parity, math.nan)
    return multiply(exp(exponent), select(less(x, 0.0), if_negative, 1.0))


def whole_power(x: Real, n: int) -> Step:
    if n == 1:
        return _step(x)
    half = x if n < 4 else whole_power(x, n // 2)
    square = multiply(half, half)
    return multiply(square, x) if n % 2 else square
