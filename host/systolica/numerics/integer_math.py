"""Arithmetic and comparisons of plain integers, as programs for the vector unit."""

from functools import partial
from typing import Any

from ..ir import VectorOp
from .float_math import Operand, Real, commuted, source


def _as_term(term: str, a: Operand, b: Operand) -> VectorOp:
    """An operation that takes its operands in either order, and is one term of the formula."""
    first, second = commuted(a, b)
    terms: dict[str, Any] = {term: second}
    return VectorOp(first, **terms)


add, multiply = partial(_as_term, "offset"), partial(_as_term, "multiplier")
maximum, minimum = partial(_as_term, "low"), partial(_as_term, "high")


def subtract(a: Operand, b: Operand) -> VectorOp:
    return VectorOp(source(b), multiplier=-1, offset=a)


def negative(x: Real) -> VectorOp:
    return VectorOp(x, multiplier=-1)


def absolute(x: Real) -> VectorOp:
    return VectorOp(x, multiplier=-1, low=x)


def sign(x: Real) -> VectorOp:
    return VectorOp(x, low=-1, high=1)


def split_bits(x: Real, bits: int) -> tuple[VectorOp, VectorOp]:
    """The quotient by 2^bits, rounded down, and the remainder."""
    high = VectorOp(x, shift=bits)
    return high, VectorOp(high, multiplier=-(1 << bits), offset=x)


def power(x: Operand, y: Operand) -> VectorOp:
    """By squaring. A negative power is cut toward zero."""
    base = source(x)
    if isinstance(y, int) and 0 < y < 32:
        half = power(base, y // 2) if y > 3 else base
        square = multiply(half, half) if y > 1 else 1
        return multiply(square, base if y % 2 else 1)
    y = source(y)
    # From the 31st on, powers are 0 or ±1, or they saturate, so only the parity matters.
    count: Real = minimum(absolute(y), add(split_bits(y, 1)[1], 32))
    result = maximum(less(-1, y), equal(absolute(base), 1))
    for _ in range(6):
        count, bit = split_bits(count, 1)
        result = multiply(result, add(multiply(base, bit), logical_not(bit)))
        base = multiply(base, base)
    return result


def logical_not(x: Real) -> VectorOp:
    return VectorOp(x, multiplier=-1, offset=1)


def nonzero(x: Real) -> VectorOp:
    unit = sign(x)
    return VectorOp(unit, multiplier=unit)


def less(a: Operand, b: Operand) -> VectorOp:
    return VectorOp(source(a), multiplier=-1, offset=b, low=0, high=1)


def less_equal(a: Operand, b: Operand) -> VectorOp:
    return logical_not(less(b, a))


def equal(a: Operand, b: Operand) -> VectorOp:
    return logical_not(nonzero(subtract(a, b)))


def select(condition: Operand, a: Operand, b: Operand) -> VectorOp:
    """`a` where `condition` is 1, and `b` where it is 0."""
    return add(multiply(condition, a), multiply(logical_not(source(condition)), b))
