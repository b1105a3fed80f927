"""onnxruntime's requantization, and fixed point for the arithmetic that it does in float32."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import Rounding

from ..ir import INT32, Quantization, Requantization, Tensor, VectorOp, require

_MANTISSA_BITS = 24
_MAX_SHIFT = 62


def requantization(ratio: ArrayLike, to: Quantization) -> Requantization:
    """From sums, of which one is `ratio` steps of the result, as a float32 product rounds."""
    fraction, exponent = np.frexp(np.asarray(ratio, np.float32))
    shift = _MANTISSA_BITS - exponent.astype(np.int64)
    require(np.all(np.isfinite(fraction) & (shift >= 0)), "its scales are too far apart")
    multiplier = np.ldexp(fraction, _MANTISSA_BITS).astype(np.int64) * (shift <= _MAX_SHIFT)
    shift, (low, high) = np.minimum(shift, _MAX_SHIFT), to.range
    return Requantization(
        multiplier=multiplier if multiplier.ndim else int(multiplier),
        shift=shift if shift.ndim else int(shift),
        rounding=Rounding.FLOAT,
        offset=to.zero_point,
        low=low,
        high=high,
    )


def mean_requantization(scale: float, count: int, to: Quantization) -> Requantization:
    """From the sum of `count` inputs of this scale."""
    return requantization(np.float32(scale) / (np.float32(to.scale) * np.float32(count)), to)


def byte_values(x: Tensor) -> np.ndarray:
    """The real that each value of an 8-bit tensor stands for, in the order of a table."""
    return x.grid.dequantize(np.arange(256).astype(x.dtype))


def requantize(to: Quantization, x: Tensor) -> Tensor | VectorOp:
    """For inputs that are too wide for a table."""
    if x.grid.unbounded != to.unbounded:
        return requantization(x.grid.scale / to.scale, to).of(x, bias=-x.grid.zero_point)
    (low, high), (least, most) = to.range, x.grid.range
    return x if low <= least and most <= high else VectorOp(x, low=low, high=high)


class WeightedSum(NamedTuple):
    """`constant + Σ x · factor` of quantized tensors, in 31-bit fixed point."""

    terms: Sequence[tuple[Tensor, ArrayLike]]
    constant: ArrayLike = 0.0

    @property
    def largest(self) -> float:
        products = (x.grid.largest * float(np.abs(factor).max()) for x, factor in self.terms)
        return float(np.abs(self.constant).max()) + sum(products)

    def quantized(self, to: Quantization) -> VectorOp:
        # A power of two of the output's step keeps ties exact. The margin is for rounded factors.
        unit = to.scale * 2.0 ** (math.frexp(1.001 * self.largest / to.scale)[1] - 31)
        require(unit < to.scale / 256, "its scales are too far apart")

        def in_units(values: ArrayLike, role: str) -> int | Tensor:
            steps = np.rint(np.asarray(values, np.float64) / unit).astype(INT32)
            return steps.item() if steps.size == 1 else Tensor.constant(role, steps)

        offset: int | Tensor | VectorOp = in_units(self.constant, "offset")
        for x, factor in self.terms:
            multiplier = in_units(np.asarray(factor, np.float64) * x.grid.scale, "factor")
            if isinstance(multiplier, Tensor) and not isinstance(offset, int):
                total = VectorOp(VectorOp(x, -x.grid.zero_point, multiplier), offset=offset)
            else:
                total = VectorOp(x, -x.grid.zero_point, multiplier, offset=offset)
            offset = total
        return requantization(unit / to.scale, to).of(total)


class Product(NamedTuple):
    """The product of two quantized tensors."""

    a: Tensor
    b: Tensor

    @property
    def largest(self) -> float:
        return self.a.grid.largest * self.b.grid.largest

    def quantized(self, to: Quantization) -> VectorOp:
        a, b = self.a.grid, self.b.grid
        product = VectorOp(self.a, -a.zero_point, VectorOp(self.b, -b.zero_point))
        return requantization(a.scale * b.scale / to.scale, to).of(product)


FixedPoint = WeightedSum | Product


def add(a: Tensor, b: Tensor, sign: int = 1) -> FixedPoint:
    """`a + sign · b`, where either may be a constant."""
    signed = (a, 1), (b, sign)
    constant = sum(k * x.values.astype(np.float64) for x, k in signed if x.is_constant)
    return WeightedSum([(x, k) for x, k in signed if not x.is_constant], constant)


def subtract(a: Tensor, b: Tensor) -> FixedPoint:
    return add(a, b, sign=-1)


def multiply(a: Tensor, b: Tensor) -> FixedPoint:
    a, b = (b, a) if a.is_constant else (a, b)
    return WeightedSum([(a, b.values)]) if b.is_constant else Product(a, b)
