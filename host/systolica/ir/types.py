"""Tensors and their types. A type is a shape, how elements are stored, and what they stand for."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .errors import Unsupported, require

Shape = tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
INT8, INT16, INT32 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32)
INTEGERS = (INT8, np.dtype(np.uint8), INT16, np.dtype(np.uint16), INT32)
BOOL = np.dtype(np.uint8)
"""A boolean is a byte that holds 0 or 1."""
_HUGE = 1e29
"""A fixed-point range ends here, so that its scale and its reals stay normal in float32."""


def dtype_named(name: str) -> np.dtype:
    """numpy knows bfloat16 only once `ml_dtypes` is loaded, which is too slow to do for all."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype) -> bool:
    return np.dtype(dtype).type.__name__ == "bfloat16"


def is_float(dtype: np.dtype) -> bool:
    return dtype == FLOAT32 or is_bfloat16(dtype)


@cache
def limits(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def resolve_axis(axis: int, rank: int) -> int:
    """The number from 0 of an axis that may be counted from the end."""
    require(-rank <= axis < rank, f"axis {axis} does not exist in {rank} dimensions")
    return axis % rank


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise Unsupported(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from error


@dataclass(frozen=True)
class Quantization:
    """A stored integer q stands for the real number `(q − zero_point) · scale`.

    A constant's scale and zero point may be arrays that broadcast against it: one for each
    channel, or for each group of weights. `bounds` narrows the integers that occur, as int4 weights
    do in a byte. A result saturates there, so they are also how a ReLU is fused into an operator.
    """

    dtype: np.dtype
    scale: float = 1.0
    zero_point: int = 0
    bounds: tuple[int, int] | None = None

    @classmethod
    def spanning(cls, largest: float) -> "Quantization":
        """Sixteen bits for the reals up to ±`largest`."""
        require(math.isfinite(largest), "its result is not finite")
        return cls(INT16, float(np.float32(largest / 32767)) or 1.0)

    @classmethod
    def holding(cls, low: float, high: float) -> "Quantization":
        """Thirty bits for the reals from `low` to `high`, which leaves room for a difference."""
        low, high = np.clip([np.fmax(low, -_HUGE), np.fmin(high, _HUGE)], -_HUGE, _HUGE).tolist()
        scale = 2.0 ** (math.ceil(math.log2(max(-low, high, 1 / _HUGE))) - 29)
        return cls(INT32, scale, 0, (math.floor(low / scale), math.ceil(high / scale)))

    @property
    def per_tensor(self) -> bool:
        return not (np.ndim(self.scale) or np.ndim(self.zero_point))

    @property
    def range(self) -> tuple[int, int]:
        """The least and the greatest integer that occurs."""
        return self.bounds or limits(self.dtype)

    @property
    def unbounded(self) -> "Quantization":
        return replace(self, bounds=None)

    @property
    def largest(self) -> float:
        """The greatest magnitude that the type can stand for."""
        return max(abs(end - self.zero_point) for end in limits(self.dtype)) * self.scale

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest real that occurs."""
        low, high = ((end - self.zero_point) * self.scale for end in self.range)
        return float(np.min(low)), float(np.max(high))

    @property
    def magnitude(self) -> float:
        """The greatest magnitude that occurs."""
        return max(map(abs, self.extent))

    def clipped(self, low: float, high: float, *, ties_to_even: bool = True) -> "Quantization":
        """The same, bounded to the integers that are nearest to two reals."""
        least, most = self.quantize([low, high], ties_to_even=ties_to_even).tolist()
        return replace(self, bounds=None if (least, most) == limits(self.dtype) else (least, most))

    def quantize(self, reals: ArrayLike, *, ties_to_even: bool = True) -> np.ndarray:
        """The nearest integers, after a division in float32 as the runtimes make it."""
        with np.errstate(all="ignore"):
            steps = (np.asarray(reals, FLOAT32) / np.float32(self.scale)).astype(np.float64)
        steps = np.rint(steps) if ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
        return np.clip(np.nan_to_num(steps) + self.zero_point, *self.range).astype(self.dtype)

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        steps = (integers.astype(np.int64) - self.zero_point).astype(FLOAT32)
        return np.asarray(steps * np.float32(self.scale))


class TensorType(NamedTuple):
    shape: Shape
    dtype: np.dtype
    quantization: Quantization | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph, or a constant if it has `data`. Its elements are in row-major order.

    Tensors compare by identity.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    data: np.ndarray | None = None
    quantization: Quantization | None = None

    @classmethod
    def constant(
        cls, name: str, data: ArrayLike, quantization: Quantization | None = None
    ) -> "Tensor":
        array = np.asarray(data)
        return cls(name, array.shape, array.dtype, array, quantization)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype, self.quantization)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def grid(self) -> Quantization:
        """The quantization of an integer tensor. With none, integers stand for themselves."""
        return self.quantization or Quantization(self.dtype)

    @property
    def stored(self) -> np.ndarray:
        """A constant's elements as they are stored."""
        if self.data is None:
            raise Unsupported(f"its operand {self.name!r} is not a constant")
        return self.data

    @property
    def values(self) -> np.ndarray:
        """The numbers that a constant stands for."""
        return self.quantization.dequantize(self.stored) if self.quantization else self.stored

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest real of a constant, or that an integer tensor can hold."""
        if self.data is None:
            return self.grid.extent
        values = self.values
        return float(values.min()), float(values.max())

    @property
    def magnitude(self) -> float:
        return max(map(abs, self.extent))

    @cached_property
    def content(self) -> bytes:
        """A constant as it lies in the chip's memory."""
        size = self.dtype.itemsize
        return np.asarray(self.data, self.dtype).view(f"u{size}").astype(f"<u{size}").tobytes()
