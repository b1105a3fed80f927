"""The chip's float arithmetic: IEEE 754's, with subnormals flushed and a single NaN."""

from functools import reduce

import numpy as np

_SIGN, _EXPONENT, _NAN = map(np.uint32, (0x8000_0000, 0x7F80_0000, 0x7FC0_0000))
_ONE, _LEAST_NORMAL_DOUBLED = np.uint32(1), np.uint32(1 << 24)


def has_subnormals(values: np.ndarray) -> bool:
    """Without its sign, and less 1, a zero wraps around and a subnormal is least."""
    magnitudes = np.array(values.view(np.uint32), ndmin=1)
    magnitudes <<= _ONE
    magnitudes -= _ONE
    return bool(np.minimum.reduce(magnitudes, None) < _LEAST_NORMAL_DOUBLED - _ONE)


def flush_subnormals(values: np.ndarray) -> np.ndarray:
    """float32 values with zeros in place of subnormals."""
    if not values.size or not has_subnormals(values):
        return values
    bits = np.asarray(values).view(np.uint32)
    is_normal = (bits & _EXPONENT) != 0
    return (bits * is_normal | bits & _SIGN).view(np.float32)  # `np.where` is far slower


def from_bits(bits: np.ndarray) -> np.ndarray:
    """The float32 operands whose bits are the low 32 of each integer, with subnormals flushed."""
    return flush_subnormals(np.asarray(bits).astype(np.uint32).view(np.float32))


def to_bits(values: np.ndarray) -> np.ndarray:
    """The int32 that a lane holds for each result."""
    is_nan = np.isnan(values)
    bits = np.where(is_nan, _NAN, values.view(np.uint32)) if is_nan.any() else values
    return bits.view(np.int32)


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sum as the chip rounds it. The operands have no subnormals."""
    with np.errstate(all="ignore"):
        return flush_subnormals(a + b)


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product as the chip rounds it. The operands have no subnormals."""
    with np.errstate(all="ignore"):
        return flush_subnormals(a * b)


def maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN if either is. Of two that are equal, which zeros of either sign are, it is `a`."""
    return np.where((a < b) | np.isnan(b), b, a)


def running_sum(values: np.ndarray, axis: int) -> np.ndarray:
    """The sum along `axis`, added in its order. The operands have no subnormals."""
    with np.errstate(all="ignore"):
        partial_sums = np.add.accumulate(values, axis)
    if has_subnormals(partial_sums):
        return reduce(add, np.moveaxis(values, axis, 0))
    return partial_sums.take(-1, axis)


def running_maximum(values: np.ndarray, axis: int) -> np.ndarray:
    """The same for `maximum`. `argmax` too finds the first NaN, or else the first of equals."""
    return np.take_along_axis(values, values.argmax(axis, keepdims=True), axis).squeeze(axis)


def to_integer(values: np.ndarray) -> np.ndarray:
    """int32 values: rounded toward zero and saturated, with 0 for NaN."""
    limits = np.iinfo(np.int32)
    numbers = np.where(np.isnan(values), 0, values)
    return numbers.astype(np.float64).clip(limits.min, limits.max).astype(np.int32)


def from_bfloat16(halves: np.ndarray) -> np.ndarray:
    """The float32 operands that bfloat16 bits stand for."""
    return from_bits(halves.astype(np.uint32) << 16)


def widen_bfloat16(halves: np.ndarray) -> np.ndarray:
    """The float32 bits of bfloat16 bits."""
    return halves.astype(np.int64) << 16


def round_to_bfloat16(bits: np.ndarray) -> np.ndarray:
    """The bfloat16 bits nearest to float32 bits, with ties to even."""
    exact = to_bits(from_bits(bits)).astype(np.int64)
    return exact + 0x7FFF + (exact >> 16 & 1) >> 16
