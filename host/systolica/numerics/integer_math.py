"""Arithmetic and comparisons of plain integers, as programs for the vector unit."""

from ..ir import VectorOp
from .float_math import Operand, Real, commuted, source


def add(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return VectorOp(a, offset=b)


def subtract(a: Operand, b: Operand) -> VectorOp:
    return VectorOp(source(b), multiplier=-1, offset=a)


def multiply(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return VectorOp(a, multiplier=b)


def maximum(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return VectorOp(a, low=b)


def minimum(a: Operand, b: Operand) -> VectorOp:
    a, b = commuted(a, b)
    return VectorOp(a, high=b)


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
