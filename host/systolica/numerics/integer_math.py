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


def logical_not(x: Real) -> VectorOp:
    return VectorOp(x, multiplier=-1, offset=1)


def nonzero(x: Real) -> VectorOp:
    sign = VectorOp(x, low=-1, high=1)
    return VectorOp(sign, multiplier=sign)


def less(a: Operand, b: Operand) -> VectorOp:
    return VectorOp(source(a), multiplier=-1, offset=b, low=0, high=1)


def less_equal(a: Operand, b: Operand) -> VectorOp:
    return logical_not(less(b, a))


def equal(a: Operand, b: Operand) -> VectorOp:
    return logical_not(nonzero(subtract(a, b)))
