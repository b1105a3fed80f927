"""Quotients, roots and powers: correctly rounded in a layer that is `exact`, and else fast."""

import math

import numpy as np

from systolica import correctly_rounded, reals
from systolica.correctly_rounded import Divisor
from systolica.graph import FLOAT32, Step
from systolica.reals import Operand, Real

from ..layer import Layer, float_operator
from ..values import Activation, Constant, Value, chip_values
from .operands import as_floats, floats, mapped, number

_INT32 = np.dtype(np.int32)
_PART_TYPES = Divisor(exponent=_INT32, significand=_INT32, reciprocal=FLOAT32, factor=FLOAT32)


def _quotient(a: Operand, *divisor: Operand) -> Step:
    return correctly_rounded.quotient(a, Divisor(*divisor))


def _reciprocal_serves(b: np.ndarray, *, exact: bool) -> bool:
    """Whether a product with the reciprocal of the constant `b` can stand for a division by it."""
    size, least = np.abs(b), np.finfo(FLOAT32).smallest_normal
    if exact:
        return bool(np.all((np.frexp(size)[0] == 0.5) & (size >= 1) & (size <= 1 / least)))
    return bool(np.all((size >= least) & (size <= 1 / least)))


def _divisor_part(layer: Layer, b: Activation, index: int) -> Activation:
    def part(b: Real) -> Step:
        return correctly_rounded.divisor(b)[index]

    return mapped(layer, part, b, dtype=_PART_TYPES[index])


def divided(layer: Layer, a: Value, b: Value) -> Activation:
    if isinstance(b, Constant):
        values = chip_values(b.value)
        if _reciprocal_serves(values, exact=layer.exact):
            return mapped(layer, reals.multiply, a, number(1 / values))
        constants = map(Constant, correctly_rounded.constant_divisor(values))
        return mapped(layer, _quotient, a, *constants)
    if not layer.exact:
        return mapped(layer, reals.multiply, a, mapped(layer, reals.reciprocal, b))
    if 2 * math.prod(b.shape) >= math.prod(a.shape):
        return mapped(layer, correctly_rounded.divide, a, b)
    # Many elements share each divisor, so its part of the work is done once.
    parts = (_divisor_part(layer, b, index) for index in range(len(_PART_TYPES)))
    return mapped(layer, _quotient, a, *parts)


@float_operator("Div", "Floats. Operands broadcast, and may be constants.")
def _divide(layer: Layer) -> Value:
    return divided(layer, floats(layer, 0), floats(layer, 1, "divisor"))


@float_operator("Reciprocal", "Floats.")
def _reciprocal(layer: Layer) -> Value:
    x = floats(layer, 0)
    return divided(layer, number(1), x) if layer.exact else mapped(layer, reals.reciprocal, x)


@float_operator("Sqrt", "Floats.")
def _square_root(layer: Layer) -> Value:
    return mapped(layer, correctly_rounded.sqrt if layer.exact else reals.sqrt, floats(layer, 0))


@float_operator("Pow", "Operands broadcast, and may be constants.")
def _power(layer: Layer) -> Value:
    power = correctly_rounded.power if layer.exact else reals.power
    return mapped(layer, power, floats(layer, 0), as_floats(layer, layer.value(1)))
