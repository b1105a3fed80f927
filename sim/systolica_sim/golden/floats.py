"""The chip's float arithmetic: IEEE 754's, with subnormals flushed and a single NaN."""

import numpy as np

_SIGN, _EXPONENT, _NAN = map(np.uint32, (0x8000_0000, 0x7F80_0000, 0x7FC0_0000))


def flushed(values: np.ndarray) -> np.ndarray:
    """float32 values with zeros in place of subnormals."""
    bits = np.asarray(values).view(np.uint32)
    return np.where(bits & _EXPONENT, bits, bits & _SIGN).view(np.float32)


def from_bits(bits: np.ndarray) -> np.ndarray:
    """The operands that the low 32 bits of some integers stand for."""
    return flushed(np.asarray(bits).astype(np.uint32).view(np.float32))


def to_bits(values: np.ndarray) -> np.ndarray:
    """The int32 that a lane holds for each result."""
    return np.where(np.isnan(values), _NAN, values.view(np.uint32)).view(np.int32)


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return flushed(a + b)


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return flushed(a * b)


def maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN if either is. Of two that are equal, which zeros of either sign are, it is `a`."""
    return np.where((a < b) | np.isnan(b), b, a)


def to_integer(values: np.ndarray) -> np.ndarray:
    limits = np.iinfo(np.int32)
    numbers = np.where(np.isnan(values), 0, values)
    return numbers.astype(np.float64).clip(limits.min, limits.max).astype(np.int32)


def widened(halves: np.ndarray) -> np.ndarray:
    """The float32 bits of bfloat16 bits."""
    return halves.astype(np.int64) << 16


def narrowed(bits: np.ndarray) -> np.ndarray:
    """The bfloat16 bits nearest to float32 bits."""
    exact = to_bits(from_bits(bits)).astype(np.int64)
    return exact + 0x7FFF + (exact >> 16 & 1) >> 16
