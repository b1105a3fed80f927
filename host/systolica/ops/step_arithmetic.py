"""The arithmetic of a recurrent layer's time step, in floats or in fixed point.

A step is written once, against `Arithmetic`. Its values are expressions for the vector unit, which
become tensors only where a product, a slice or the next step needs one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar

import numpy as np

from systolica_hdl.isa import INT32_MAX, Rounding

from ..ir import Builder, VectorOp, require
from ..ir.types import FLOAT32, INT8, INT32, Quantization, Tensor, limits
from ..numerics import float_math, integer_math
from ..numerics.activations import FIXED, FRACTION_BITS, ONE, Activation, fixed, scaling, times
from ..numerics.float_math import Operand, Real
from .matmul import ArrayMatMul, MatMul
from .movement import cut, reinterpret
from .product import rearranged
from .vector import compute

Product = Callable[[Tensor], Real]
"""Rows times some weights, which all its uses share."""


@dataclass(frozen=True)
class Arithmetic:
    """Floats. `read` makes a value of an operand or a state, and `store` a state of a value."""

    builder: Builder
    dtype: ClassVar[np.dtype] = FLOAT32

    def number(self, real: float) -> float:
        return float(real)

    def read(self, x: Tensor) -> Real:
        return x

    def store(self, x: Real, to: Quantization | None) -> Tensor:
        return self.keep(x)

    def add(self, a: Real, b: Real) -> Real:
        return float_math.add(a, b)

    def subtract(self, a: Operand, b: Real) -> Real:
        return float_math.subtract(a, b)

    def multiply(self, a: Real, b: Real) -> Real:
        return float_math.multiply(a, b)

    def clamp(self, x: Real, limit: float) -> Real:
        return VectorOp.of_floats(x, low=-float(limit), high=float(limit))

    def activate(self, function: Activation, x: Real) -> Real:
        return function.floats(x)

    def product(self, weights: Tensor, *bias: Tensor) -> Product:
        return lambda rows: self.builder.add(MatMul(), rows, weights, *bias)

    def clip(self, x: Real, limit: float) -> Real:
        return self.clamp(x, limit) if limit < math.inf else x

    def keep(self, x: Real) -> Tensor:
        """The value as a tensor."""
        return compute(self.builder, x, self.dtype)

    def split(self, x: Real, *widths: int) -> list[Tensor]:
        """The value's columns, in parts of these widths."""
        return columns(self.builder, self.keep(x), *widths)


def columns(builder: Builder, x: Tensor, *widths: int) -> list[Tensor]:
    """Consecutive parts of the last axis. Those of a constant keep their own scales."""
    ends = np.cumsum(widths).tolist()
    parts = (range(end - width, end) for width, end in zip(widths, ends, strict=True))
    if x.is_constant:
        return [rearranged(x, partial(np.take, indices=part, axis=-1)) for part in parts]
    return [cut(builder, x, {x.rank - 1: part}) for part in parts]


@dataclass(frozen=True)
class FixedPoint(Arithmetic):
    """Integers that follow floats closely. Rounding errors recur at every step, so values have 16
    bits after the point, and weights have 16 bits unless 8 hold them exactly."""

    dtype = INT32

    def number(self, real: float) -> int:
        return fixed(real)

    def read(self, x: Tensor) -> Real:
        if x.is_constant:
            require(np.all(np.abs(x.values) < FIXED.largest), "a constant is too large")
            return self.builder.constant(FIXED.quantize(x.values))
        if x.grid == FIXED:
            return reinterpret(self.builder, x, None)
        return times(x, x.grid.scale * ONE, bias=-x.grid.zero_point)

    def store(self, x: Real, to: Quantization | None) -> Tensor:
        assert to
        y = x if to == FIXED else scaling(FIXED.scale / to.scale, to).of(x)
        return reinterpret(self.builder, compute(self.builder, y, to.dtype), to)

    def add(self, a: Real, b: Real) -> Real:
        return integer_math.add(a, b)

    def subtract(self, a: Operand, b: Real) -> Real:
        return integer_math.subtract(a, b)

    def multiply(self, a: Real, b: Real) -> Real:
        return VectorOp(a, multiplier=b, shift=FRACTION_BITS, rounding=Rounding.AWAY)

    def clamp(self, x: Real, limit: float) -> Real:
        return VectorOp(x, low=fixed(-limit), high=fixed(limit))

    def activate(self, function: Activation, x: Real) -> Real:
        assert function.fixed_point
        return function.fixed_point(x)

    def product(self, weights: Tensor, *bias: Tensor) -> Product:
        planes = _weight_planes(self.builder, weights)
        offsets = [self.read(each) for each in bias]

        def of(rows: Tensor) -> Real:
            terms: list[Real] = []
            for place, (byte, zero, scale) in enumerate(self._bytes(rows)):
                is_least = place == 0 and rows.dtype.itemsize > 1  # too small for the second plane
                for plane, scales in planes[:1] if is_least else planes:
                    op = ArrayMatMul(input_zero=zero, requantization=scaling(scale * scales * ONE))
                    terms.append(self.builder.add(op, byte, plane))
            return reduce(self.add, terms + offsets)

        return of

    def _bytes(self, x: Tensor) -> Iterator[tuple[Tensor, int, float]]:
        """Operands that any array takes, with zero points and scales by which they add up to `x`.
        The low byte comes first."""
        zero, size = x.grid.zero_point, x.dtype.itemsize
        for place in range(size):
            is_top, bits = place == size - 1, 8 * place
            dtype = INT8 if is_top and x.dtype.kind == "i" else np.dtype(np.uint8)
            byte = compute(self.builder, VectorOp(x, shift=bits) if size > 1 else x, dtype)
            yield byte, zero >> bits if is_top else zero >> bits & 255, x.grid.scale * 2**bits


def _weight_planes(builder: Builder, weights: Tensor) -> list[tuple[Tensor, np.ndarray]]:
    """One or two int8 matrices with a scale for each column, which add up to the weights.

    The second holds what the first rounds away.
    """
    rest, (low, high) = weights.values.astype(np.float64), limits(INT8)
    require(np.all(np.isfinite(rest)), "its weights are not finite")
    own = np.broadcast_to(weights.grid.scale if weights.quantization else 0, rest.shape).max(0)
    require(len(rest) * 255 * -low <= INT32_MAX, "its sums have too many terms")
    planes = []
    for least in own, 0 * own:
        needs = least, rest.max(0) / high, rest.min(0) / low
        scales = np.max(needs, axis=0).clip(min=1e-30)
        steps = np.rint(rest / scales)
        planes.append((builder.constant(steps, INT8), scales))
        rest = rest - steps * scales
        if np.all(np.abs(rest) <= scales / 512):
            break
    return planes
