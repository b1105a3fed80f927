"""What the importer knows of each of a model's tensors."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from systolica.graph import BFLOAT16, FLOAT32, Pair, Tensor
from systolica_hdl.isa import INT32_MAX, INT32_MIN, Rounding

from ..common import Unsupported, require
from .layout import Layout, Shape

INTEGERS = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16", "int32")))
_MANTISSA_BITS = 24
_MAX_SHIFT = 62


class NotQuantized(Unsupported):
    """An operator computes in floating point."""


class TooLarge(Unsupported):
    """A tensor, or the work of computing constants, is beyond a limit."""


def limits(dtype: np.dtype) -> Pair:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def chip_type(dtype: np.dtype) -> np.dtype:
    """What the chip keeps a float model's values in."""
    if dtype in (BFLOAT16, np.float16, np.float32, np.float64):
        return FLOAT32
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(np.int32) if dtype == np.int64 else dtype


def chip_values(values: np.ndarray) -> np.ndarray:
    stored = chip_type(values.dtype)
    require(stored == FLOAT32 or stored in INTEGERS, f"a constant is {values.dtype}")
    if values.dtype == np.int64:
        fits = np.all((values >= INT32_MIN) & (values <= INT32_MAX))
        require(fits, "a constant does not fit in 32 bits")
    return values.astype(stored, copy=False)


@dataclass(frozen=True)
class Quantization:
    """Integers of `dtype` stand for `(x − zero)·scale`. `scale` is a float32."""

    dtype: np.dtype
    scale: float = 1.0
    zero: int = 0

    @classmethod
    def spanning(cls, largest: float) -> "Quantization":
        """For a float result that the model does not quantize."""
        require(math.isfinite(largest), "its result is not finite")
        return cls(np.dtype(np.int16), float(np.float32(largest / 32767)) or 1.0)

    def quantize(self, reals: ArrayLike) -> np.ndarray:
        steps = np.rint(np.asarray(reals, np.float32) / np.float32(self.scale)).astype(np.float64)
        return np.clip(np.nan_to_num(steps) + self.zero, *limits(self.dtype)).astype(np.int64)

    def nearest(self, real: float) -> int:
        """As `quantize`, but a plain integer stays exact where a float32 would round it."""
        low, high = limits(self.dtype)
        if self == Quantization(self.dtype):
            return round(min(max(real, low), high))
        return int(self.quantize(real))

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        return (integers.astype(np.int64) - self.zero).astype(np.float32) * np.float32(self.scale)

    @property
    def reach(self) -> int:
        """The most steps that a value lies from zero."""
        return max(abs(end - self.zero) for end in limits(self.dtype))


@dataclass(frozen=True)
class Target:
    """How a float result is to be stored, and the reals beyond which no reader tells it apart."""

    quantization: Quantization
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounds(self) -> Pair:
        return self.quantization.nearest(self.low), self.quantization.nearest(self.high)

    def terms(self, ratio: ArrayLike) -> dict[str, Any]:
        """The terms of a step or a requantization that scale by `ratio` as onnxruntime does."""
        fraction, exponent = np.frexp(np.asarray(ratio, np.float32))
        shift = _MANTISSA_BITS - exponent.astype(np.int64)
        require(np.all(np.isfinite(fraction) & (shift >= 0)), "its scales are too far apart")
        multiplier = np.ldexp(fraction, _MANTISSA_BITS).astype(np.int64) * (shift <= _MAX_SHIFT)
        shift = np.minimum(shift, _MAX_SHIFT)
        low, high = self.bounds
        return {
            "multiplier": multiplier if multiplier.ndim else int(multiplier),
            "shift": shift if shift.ndim else int(shift),
            "rounding": Rounding.FLOAT,
            "offset": self.quantization.zero,
            "low": low,
            "high": high,
        }


@dataclass(frozen=True, eq=False)
class Constant:
    """`data`, or with a `scale` the floats that it stands for. `scale` and `zero` broadcast."""

    data: np.ndarray
    scale: np.ndarray | None = None
    zero: np.ndarray | int = 0

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def value(self) -> np.ndarray:
        if self.scale is None:
            return self.data
        return np.asarray((self.data.astype(np.int64) - self.zero).astype(np.float32) * self.scale)


@dataclass(frozen=True, eq=False)
class Activation:
    """A value that the chip computes: the elements of `tensor`, seen through `layout`.

    With a `quantization` the model sees floats, and the chip keeps the integers. With a `table`
    too, the floats are a function of those integers that has not been applied yet. `bounds` are
    integers that the elements are known to stay within.
    """

    tensor: Tensor
    layout: Layout
    quantization: Quantization | None = None
    table: np.ndarray | None = None
    bounds: Pair | None = None

    @classmethod
    def of(cls, tensor: Tensor, quantization: Quantization | None = None) -> "Activation":
        return cls(tensor, Layout.stored(tensor.shape), quantization)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.tensor.dtype

    @property
    def grid(self) -> Quantization:
        """The quantization, where plain integers stand for themselves."""
        return self.quantization or Quantization(self.dtype)

    def reshaped(self, shape: Shape) -> "Activation":
        count = math.prod(self.shape)
        require(
            math.prod(shape) == count and min(shape, default=1) > 0,
            f"shape {self.shape} cannot become {shape}",
        )
        return replace(self, layout=replace(self.layout, shape=shape))


Value = Activation | Constant
