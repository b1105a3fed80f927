"""onnxruntime's requantization, and fixed point for the arithmetic that it does in float32."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import INT32_MAX, Rounding

from ..ir import INT32, Quantization, Requantization, Tensor, VectorOp, require
from . import integer_math

_MANTISSA_BITS = 24
_MAX_SHIFT = 62
_PRECISION = 2.0**-29
"""Of one pass in fixed point, as a share of the range that it covers."""

Errors = Mapping[Tensor, float]
"""How far each operand may be from the model's floats."""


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


def rescaled(x: Tensor | VectorOp, ratio: ArrayLike, **terms: Any) -> VectorOp:
    """`x · ratio` to the nearest integer, by a multiplier of 31 bits, with any further terms."""
    ratios = np.nan_to_num(np.asarray(ratio, np.float64))
    shift = min(max(31 - math.frexp(np.abs(ratios).max())[1], 0), _MAX_SHIFT)
    factors = np.clip(np.rint(np.ldexp(ratios, shift)), -INT32_MAX, INT32_MAX)
    op = VectorOp(x, multiplier=_term(factors, "factor"), shift=shift, rounding=Rounding.AWAY)
    if isinstance(op.multiplier, Tensor) and isinstance(terms.get("offset"), Tensor | VectorOp):
        return VectorOp(replace(op, bias=terms.pop("bias", 0)), **terms)
    return replace(op, **terms)


def _term(integers: np.ndarray, role: str) -> int | Tensor:
    integers = integers.astype(INT32)
    return integers.item() if integers.size == 1 else Tensor.constant(role, integers)


def _stored(x: Tensor | VectorOp, step: float, to: Quantization, zero_point: int = 0) -> VectorOp:
    """From integers that count in `step`s. A float32 product would drop the low bits of 32."""
    (low, high), ratio = to.range, step / to.scale
    if to.dtype == INT32 or ratio >= 1 << _MANTISSA_BITS - 1:
        return rescaled(x, ratio, bias=-zero_point, offset=to.zero_point, low=low, high=high)
    return requantization(ratio, to).of(x, bias=-zero_point)


def requantize(to: Quantization, x: Tensor) -> Tensor | VectorOp:
    """The same reals on another grid, without a table."""
    if x.is_constant:
        return Tensor.constant(x.name, to.quantize(x.values))
    if x.grid.unbounded != to.unbounded:
        return _stored(x, x.grid.scale, to, x.grid.zero_point)
    (low, high), (least, most) = to.range, x.grid.range
    return x if low <= least and most <= high else VectorOp(x, low=low, high=high)


class WeightedSum(NamedTuple):
    """`constant + Σ x · factor` of quantized tensors, in 31-bit fixed point.

    Like each form below, it states the `extent` of its reals, a program that gives them
    `quantized`, and the `error` of that before its last rounding.
    """

    terms: Sequence[tuple[Tensor, ArrayLike]]
    constant: ArrayLike = 0.0

    @property
    def extent(self) -> tuple[float, float]:
        ends = [np.multiply.outer(x.extent, np.asarray(by, float)) for x, by in self.terms]
        low = sum(each.min(0) for each in ends) + np.asarray(self.constant)
        high = sum(each.max(0) for each in ends) + np.asarray(self.constant)
        return float(np.min(low)), float(np.max(high))

    def _plan(self, to: Quantization) -> tuple[list[tuple[Tensor, ArrayLike]], np.ndarray, float]:
        """The terms with the largest last, the constant, and the range that the sum must cover.

        Whichever is the largest may saturate, once the rest cannot bring it back within `to`.
        """
        terms = sorted(self.terms, key=_size)
        *rest, largest = map(_size, terms)
        beyond = 2 * (to.magnitude + sum(rest) + largest)
        constant = np.clip(np.asarray(self.constant, np.float64), -beyond, beyond)
        others = sum(rest) + float(np.abs(constant).max())
        return terms, constant, max(others, min(others + largest, to.magnitude))

    def quantized(self, to: Quantization) -> VectorOp:
        terms, constant, reach = self._plan(to)
        # A power of two of the output's step keeps ties exact. The margin is for rounded factors.
        unit = to.scale * 2.0 ** (math.frexp(1.001 * reach / to.scale)[1] - 30)
        is_final = to.dtype == INT32 and not to.zero_point and unit <= to.scale
        unit = to.scale if is_final else unit
        total: Any = _term(np.rint(np.nan_to_num(constant) / unit), "offset")
        for x, factor in terms:
            ratio = np.asarray(factor, np.float64) * x.grid.scale / unit
            total = rescaled(x, ratio, bias=-x.grid.zero_point, offset=total)
        if is_final:
            return replace(total, low=to.range[0], high=to.range[1])
        return _stored(total, unit, to)

    def error(self, to: Quantization, errors: Errors) -> float:
        # Factors that differ by element share a shift, so the largest sets the precision of all.
        reach = self._plan(to)[2] + sum(_size(term) for term in self.terms if np.size(term[1]) > 1)
        passed = sum(errors[x] * float(np.abs(factor).max()) for x, factor in self.terms)
        return passed + (len(self.terms) + 1) * _PRECISION * reach


def _size(term: tuple[Tensor, ArrayLike]) -> float:
    return term[0].magnitude * float(np.abs(term[1]).max())


class Product(NamedTuple):
    """The product of two quantized tensors."""

    a: Tensor
    b: Tensor

    @property
    def extent(self) -> tuple[float, float]:
        corners = np.outer(self.a.extent, self.b.extent)
        return 0.0 if self.a is self.b else float(corners.min()), float(corners.max())

    def _reach(self, to: Quantization) -> float:
        return min(self.a.magnitude * self.b.magnitude, to.magnitude)

    def quantized(self, to: Quantization) -> VectorOp:
        a, b = self.a.grid, self.b.grid
        shift = min(max(math.frexp(self._reach(to) / a.scale / b.scale)[1] - 30, 0), _MAX_SHIFT)
        factor = VectorOp(self.b, -b.zero_point) if b.zero_point else self.b
        product = VectorOp(self.a, -a.zero_point, factor, shift, rounding=Rounding.AWAY)
        return _stored(product, a.scale * b.scale * 2**shift, to)

    def error(self, to: Quantization, errors: Errors) -> float:
        a, b = self
        return errors[a] * b.magnitude + errors[b] * a.magnitude + _PRECISION * self._reach(to)


class Extreme(NamedTuple):
    """The larger or the smaller of two tensors. Rounding keeps order, so it may come first."""

    a: Tensor
    b: Tensor
    pick: Callable[[float, float], float]

    @property
    def extent(self) -> tuple[float, float]:
        low, high = map(self.pick, self.a.extent, self.b.extent)
        return low, high

    def quantized(self, to: Quantization) -> VectorOp:
        program = integer_math.maximum if self.pick is max else integer_math.minimum
        return program(requantize(to, self.a), requantize(to, self.b))

    def error(self, to: Quantization, errors: Errors) -> float:
        return max(errors[self.a], errors[self.b])


class Choice(NamedTuple):
    """`a` where a boolean is true, and elsewhere `b`."""

    condition: Tensor
    a: Tensor
    b: Tensor

    @property
    def extent(self) -> tuple[float, float]:
        ends = (*self.a.extent, *self.b.extent)
        return min(ends), max(ends)

    def quantized(self, to: Quantization) -> VectorOp:
        return integer_math.select(self.condition, requantize(to, self.a), requantize(to, self.b))

    def error(self, to: Quantization, errors: Errors) -> float:
        return max(errors[self.a], errors[self.b])


class Leaky(NamedTuple):
    """`x`, times `slope` where it is negative."""

    x: Tensor
    slope: Tensor

    @property
    def extent(self) -> tuple[float, float]:
        low, high = self.x.extent
        ends = (max(high, 0), 0, *(min(low, 0) * end for end in self.slope.extent))
        return min(ends), max(ends)

    def quantized(self, to: Quantization) -> VectorOp:
        x, slope = self
        if x.is_constant:
            parts = np.minimum(x.values, 0), np.maximum(x.values, 0)
            return WeightedSum([(slope, parts[0])], parts[1]).quantized(to)
        zero = x.grid.zero_point
        if not slope.is_constant:
            is_negative = integer_math.less(x, zero)
            return integer_math.select(
                is_negative, Product(x, slope).quantized(to), requantize(to, x)
            )
        negative = replace(x)
        total = WeightedSum([(x, 1), (negative, slope.values.astype(np.float64) - 1)])
        return total.quantized(to).reading({negative: VectorOp(x, high=zero)})

    def error(self, to: Quantization, errors: Errors) -> float:
        x, slope = self
        own = 4 * _PRECISION * x.magnitude
        return (errors[x] + own) * (1 + slope.magnitude) + errors[slope] * x.magnitude


FixedPoint = WeightedSum | Product | Extreme | Choice | Leaky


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


def maximum(a: Tensor, b: Tensor) -> FixedPoint:
    return Extreme(a, b, max)


def minimum(a: Tensor, b: Tensor) -> FixedPoint:
    return Extreme(a, b, min)
