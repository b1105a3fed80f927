"""Softmax: in floats, and in gemmlowp's fixed point for quantized inputs."""

import math
from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import INT32_MAX, Reduction, Rounding

from ..ir import (
    Approximation,
    Builder,
    Operator,
    Requantization,
    Sensitivity,
    VectorOp,
    example,
    require,
)
from ..ir.types import INT16, INT32, Quantization, Shape, Tensor, limits
from ..numerics import fixed_point, float_math, integer_math, onnxruntime, tflite, tflite_softmax
from .convert import Convert
from .division import Div
from .movement import cut, parallel_but, reinterpret
from .pointwise import function_of
from .reduce import VectorReduce, reduce, wide_sum
from .vector import apply, compute

_SUM_INTEGER_BITS = 12
"""The exponentials are summed in Q12.19."""
_FINE = Quantization(INT16, 2.0**-16, -(1 << 15))


@example((3, 5, 7), axis=1)
@example((2, 70), axis=1)
@dataclass(frozen=True)
class Softmax(Operator):
    """`exp(beta · x)`, divided by its sum along `axis`."""

    axis: int
    beta: float = 1.0
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, [self.axis])
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(self.beta * (x - x.max(self.axis, keepdims=True)))
        return powers / powers.sum(self.axis, keepdims=True)

    def exponentials(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The exponents, which are at most zero, their exponentials, and the sums of those."""
        largest = reduce(builder, x, (self.axis,), Reduction.MAX)
        exponents = apply(builder, float_math.subtract, x, largest)
        if self.beta != 1:
            exponents = apply(builder, float_math.multiply, exponents, self.beta)
        powers = apply(builder, float_math.exp, exponents)
        return exponents, powers, reduce(builder, powers, (self.axis,), Reduction.SUM)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        _, powers, total = self.exponentials(builder, x)
        inverse = apply(builder, float_math.reciprocal, total)
        return apply(builder, float_math.multiply, powers, inverse)

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        return Quantization.holding(0, 1) if x.quantization and self.beta > 0 else None

    def error(self, *inputs: Approximation) -> float:
        return self.beta * inputs[0].error / 2

    def wide_exponentials(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `exponentials`, in 32-bit fixed point."""
        each_row = VectorReduce(axes=(self.axis,), reduction=Reduction.MAX, element=INT32)
        below = VectorOp(builder.add(each_row, x), multiplier=-1, offset=x, low=-INT32_MAX)
        least = max(x.grid.range[0] - x.grid.range[1], -INT32_MAX)
        grid = Quantization(INT32, self.beta * x.grid.scale, bounds=(least, 0))
        exponents = reinterpret(builder, compute(builder, below, INT32), grid)
        powers = function_of(builder, exponents, np.exp, tolerance=2.0**-25)
        total = wide_sum(builder, powers, (self.axis,))
        from_one = total.grid.clipped(1, np.inf)  # the largest element's own term
        return exponents, powers, reinterpret(builder, total, from_one)

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        is_wide = self.quantization and max(x.dtype.itemsize, self.quantization.dtype.itemsize) > 1
        if is_wide and self.wide_quantization(x) and not builder.runtime.is_tflite:
            _, powers, total = self.wide_exponentials(builder, x)
            return builder.add(Div(quantization=self.quantization), powers, total)
        if not (to := self.quantization) or not x.quantization:
            return None
        step, (least, most) = self.beta * x.grid.scale, limits(to.dtype)
        if x.dtype.itemsize > 1:
            return _of_int16(builder, x, self.axis, step, to) if builder.runtime.is_tflite else None
        own = Quantization(to.dtype, 1 / (most + 1 - least), least)
        if builder.runtime.is_tflite:
            tflite.require_output(to, most + 1 - least, least)
            return _fixed_point(builder, x, self.axis, tflite.softmax_exponentials(step), to.dtype)
        # Scaled down so that the sum of a long row cannot overflow.
        peak = INT32_MAX // -(-x.shape[self.axis] // ((1 << _SUM_INTEGER_BITS) - 1))
        table = np.rint(peak * np.exp(-step * np.arange(256)))
        made = own if to.unbounded == own and to.dtype.itemsize == 1 else _FINE
        y = reinterpret(builder, _fixed_point(builder, x, self.axis, table, made.dtype), made)
        return builder.add(Convert(quantization=to), y)


@example((3, 5, 7), axis=2)
@dataclass(frozen=True)
class LogSoftmax(Operator):
    """The logarithm of `Softmax`."""

    axis: int
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor) -> Shape:
        return Softmax(self.axis).shape(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x - np.logaddexp.reduce(x, self.axis, keepdims=True)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        exponents, _, total = Softmax(self.axis).exponentials(builder, x)
        return apply(builder, float_math.subtract, exponents, apply(builder, float_math.log, total))

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        low, high = x.extent
        least = low - high - math.log(x.shape[self.axis])
        return Quantization.holding(least, 0) if x.quantization else None

    def error(self, *inputs: Approximation) -> float:
        return 2 * inputs[0].error

    def _in_fixed_point(self, builder: Builder, x: Tensor, to: Quantization) -> Tensor:
        exponents, _, total = Softmax(self.axis).wide_exponentials(builder, x)
        logarithm = function_of(builder, total, np.log, tolerance=2.0**-22)
        return compute(builder, onnxruntime.subtract(exponents, logarithm).quantized(to), to.dtype)

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        """For TFLite, its kernel for 8 bits, which subtracts in Q5.26."""
        if not (to := self.quantization) or not x.quantization:
            return None
        if not builder.runtime.is_tflite:
            return self._in_fixed_point(builder, x, to)
        (least, most), step = limits(to.dtype), x.grid.scale
        tflite.require_output(to, 16, most)
        exponentials = tflite.softmax_exponentials(step)
        largest, _, total = _summed_exponentials(builder, x, self.axis, exponentials)
        logarithm = fixed_point.logarithm(total)
        offset = compute(builder, VectorOp(logarithm, multiplier=-1), INT32)
        # An exponent of −16 gives the least result already, and leaves room for the offset.
        exponents = np.maximum(tflite.softmax_exponents(step), -16 << 26)
        exponent = VectorOp.lookup(x, exponents, multiplier=-1, offset=largest)
        y = fixed_point.shifted(exponent, 26 - 4, bias=offset, offset=most, low=least, high=most)
        return compute(builder, y, to.dtype)


def _summed_exponentials(
    builder: Builder, x: Tensor, axis: int, exponentials: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    """The largest of each row of 8 bits, the elements' exponentials, and the sums of those.

    `exponentials[d]` is the Q0.31 exponential of an input that is d steps under its row's largest.
    """
    largest = builder.add(VectorReduce(axes=(axis,), reduction=Reduction.MAX, element=INT32), x)
    # Loading an entry takes a cycle, so the table ends at the first that is under 2^−20 of the
    # largest. Such a one rounds to nothing, in the sum and in the result.
    last = min(int(np.count_nonzero(exponentials > exponentials[0] // 2**20)), 255)
    below = {"multiplier": -1, "offset": largest, "low": 0, "high": last}
    powers = compute(builder, VectorOp.lookup(x, exponentials[: last + 1], **below), INT32)
    to_q19 = Requantization(shift=_SUM_INTEGER_BITS, rounding=Rounding.AWAY)
    total = builder.add(VectorReduce(axes=(axis,), each=to_q19, element=INT32), powers)
    return largest, powers, total


def _fixed_point(
    builder: Builder, x: Tensor, axis: int, exponentials: np.ndarray, dtype: np.dtype
) -> Tensor:
    """gemmlowp's softmax, in which 0 to 1 is the whole range of `dtype`."""
    if x.shape[axis] == 2 and dtype.itemsize == 1:
        return _of_two_classes(builder, x, axis, exponentials, dtype)
    return _of_any_classes(builder, x, axis, exponentials, dtype)


def _of_two_classes(
    builder: Builder, x: Tensor, axis: int, exponentials: np.ndarray, dtype: np.dtype
) -> Tensor:
    """Both results depend only on the distance between the two inputs, so they are looked up: the
    larger input's is an entry's high byte, and the other's its low byte."""
    pairs = builder.constant(np.stack([np.arange(256), np.zeros(256)], 1), INT16)
    larger, smaller = _of_any_classes(builder, pairs, 1, exponentials, dtype).stored.astype(INT32).T
    table = larger << 8 | smaller & 0xFF
    last = int(np.flatnonzero(table != table[-1]).max(initial=-1)) + 1
    lead = VectorOp(cut(builder, x, {axis: range(1, -1, -1)}), multiplier=-1, offset=x)
    entry = VectorOp.lookup(integer_math.absolute(lead), table[: last + 1], low=0, high=last)
    byte = VectorOp(entry, shift=VectorOp(lead, multiplier=8, low=0, high=8))
    return compute(builder, byte, dtype)


def _of_any_classes(
    builder: Builder, x: Tensor, axis: int, exponentials: np.ndarray, dtype: np.dtype
) -> Tensor:
    least, most = limits(dtype)
    _, powers, total = _summed_exponentials(builder, x, axis, exponentials)
    bits = compute(builder, fixed_point.bit_length(total), INT32)
    shift = compute(builder, VectorOp(bits, bias=_SUM_INTEGER_BITS - 1 - 8 * dtype.itemsize), INT32)
    scale = compute(builder, fixed_point.reciprocal(total, bits), INT32)
    quotient = fixed_point.product(powers, scale)
    rounded = VectorOp(quotient, shift=shift, rounding=Rounding.AWAY, offset=least, high=most)
    return compute(builder, rounded, dtype)


def _of_int16(builder: Builder, x: Tensor, axis: int, step: float, to: Quantization) -> Tensor:
    """TFLite's softmax of 16 bits, which interpolates its exponentials and their sum's inverse."""
    tflite.require_output(to, 1 << 15, 0)
    require(x.shape[axis] <= 1 << 16, "its rows are too long to sum in 32 bits")
    largest = builder.add(VectorReduce(axes=(axis,), reduction=Reduction.MAX, element=INT32), x)
    exponents = VectorOp(largest, multiplier=-1, offset=x)
    powers = compute(builder, tflite_softmax.exponential(exponents, step, builder.runtime), INT16)
    total = builder.add(VectorReduce(axes=(axis,), element=INT32), powers)
    bits = compute(builder, fixed_point.bit_length(total), INT32)
    scale = compute(builder, tflite_softmax.reciprocal(total, bits, builder.runtime), INT32)
    product = VectorOp(powers, multiplier=scale)
    y = VectorOp(product, multiplier=2, shift=bits, rounding=Rounding.AWAY, high=to.range[1])
    return compute(builder, y, INT16)
