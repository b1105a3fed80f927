"""The vector unit's formula in numpy, for the interpreter. Lanes are int64 that hold 32 bits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Arithmetic, Function, Rounding

from ..ir import FLOAT32, Requantization, Tensor, VectorOp, dtype_named
from .gemmlowp import shift_away, shift_up

_NAN_BITS = 0x7FC0_0000


def wrap(x: ArrayLike) -> np.ndarray:
    """`x` as int32 arithmetic would leave it."""
    return np.asarray(x, np.int64).astype(np.int32).astype(np.int64)


def to_bits(x: ArrayLike) -> np.ndarray:
    """What a lane holds for floats or integers."""
    array = np.asarray(x)
    if array.dtype.kind == "f":
        array = array.astype(FLOAT32).view(np.int32)
    return array.astype(np.int64)


def from_bits(x: ArrayLike) -> np.ndarray:
    return np.asarray(x).astype(np.int32).view(FLOAT32)


def flush(x: np.ndarray) -> np.ndarray:
    """With subnormals as zeros, as the chip reads and writes them."""
    return np.where(np.abs(x) < np.finfo(FLOAT32).tiny, np.copysign(np.float32(0), x), x)


@np.errstate(all="ignore")
def to_bfloat16(x: np.ndarray) -> np.ndarray:
    """Rounded as the chip rounds an operand of the array."""
    return flush(x.astype(FLOAT32, copy=False)).astype(dtype_named("bfloat16"))


def _bit_length(x: np.ndarray) -> Any:
    return sum((x >> bit) != 0 for bit in range(63))


def _shift_even(magnitude: np.ndarray, bits: np.ndarray) -> np.ndarray:
    rounded = shift_up(magnitude, bits)
    tie = (bits > 0) & ((rounded << bits) - magnitude == (1 << bits) >> 1)
    return rounded - (tie & (rounded % 2 == 1))


def _to_24_bits(magnitude: np.ndarray) -> np.ndarray:
    excess = np.maximum(_bit_length(magnitude) - 24, 0)
    return _shift_even(magnitude, excess) << excess


def scale(x: ArrayLike, multiplier: ArrayLike, shift: ArrayLike, rounding: Rounding) -> np.ndarray:
    """`round(x · multiplier / 2^shift)` for int32 factors."""
    a, b, bits = (np.asarray(term, np.int64) for term in (x, multiplier, shift))
    if np.any(bits > 61):  # the half that is added may not fit in int64
        a, b, bits = (np.atleast_1d(term).astype(object) for term in (a, b, bits))
    product = a * b
    match rounding:
        case Rounding.FLOOR:
            result = product >> bits
        case Rounding.AWAY:
            result = shift_away(product, bits)
        case Rounding.DOUBLE:
            first = np.minimum(bits, 31)
            result = shift_away(shift_up(product, first), bits - first)
        case Rounding.FLOAT:
            magnitude = _to_24_bits(_to_24_bits(np.abs(a)) * np.abs(b))
            result = np.sign(product) * _shift_even(magnitude, bits)
    return np.asarray(result, np.int64)


def requantize(x: np.ndarray, how: Requantization) -> np.ndarray:
    if x.dtype.kind == "f":
        return np.clip(x * how.multiplier + how.offset, how.low, how.high)
    scaled = scale(wrap(x), how.multiplier, how.shift, how.rounding)
    y = np.clip(scaled + how.offset, how.low, how.high)
    return y if how.table is None else how.table.astype(np.int64)[y & 0xFF]


def _integer_op(op: VectorOp, source: np.ndarray, *terms: np.ndarray) -> np.ndarray:
    bias, multiplier, shift, offset, low, high = terms
    y = scale(wrap(source + bias), multiplier, shift & 63, op.rounding)
    y = np.minimum(np.maximum(y + offset, low), high)
    if op.function == Function.LEADING_ZEROS:
        return 32 - _bit_length(y & 0xFFFF_FFFF)
    return y if op.table is None else op.table.astype(np.int64)[y & 0xFF]


def _float_op(op: VectorOp, source: np.ndarray, *terms: np.ndarray) -> np.ndarray:
    bias, multiplier, _, offset, low, high = (flush(from_bits(term)) for term in terms)
    converts = op.arithmetic == Arithmetic.FROM_INTEGER
    y = source.astype(FLOAT32) if converts else flush(from_bits(source))
    y = flush(flush(flush(y + bias) * multiplier) + offset)
    if op.function in (Function.LESS, Function.EQUAL):
        return np.where(y < low if op.function == Function.LESS else y == low, terms[-1], 0)
    y = np.where((y < low) | np.isnan(low), low, y)
    y = np.where((y > high) | np.isnan(high), high, y)
    if op.function == Function.TO_INTEGER:
        return np.clip(np.nan_to_num(y.astype(np.float64)), INT32_MIN, INT32_MAX).astype(np.int64)
    return np.where(np.isnan(y), _NAN_BITS, to_bits(y))


@np.errstate(all="ignore")
def run(result: VectorOp, tensors: Mapping[Tensor, np.ndarray]) -> np.ndarray:
    """The bits of `result`, given the elements of the tensors that it reads."""
    known: dict[Any, np.ndarray] = {tensor: to_bits(x) for tensor, x in tensors.items()}
    for op in result.in_order():
        terms = op.source, op.bias, op.multiplier, op.shift, op.offset, op.low, op.high
        bits = (known[x] if isinstance(x, Tensor | VectorOp) else to_bits(x) for x in terms)
        known[op] = (_float_op if op.arithmetic else _integer_op)(op, *bits)
    return known[result]
