"""Reductions along any axes. The reduced axes stay in the result, with a size of 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from systolica_hdl.isa import Reduction, Rounding

from ..ir import (
    Approximation,
    Builder,
    Operator,
    Primitive,
    Requantization,
    Roles,
    Sensitivity,
    VectorOp,
    example,
    require,
)
from ..ir.types import BOOL, FLOAT32, INT16, INT32, Quantization, Shape, Tensor, is_float, limits
from ..numerics import float_math, formula, integer_math, onnxruntime, tflite, tflite_functions
from .convert import Convert
from .division import Div
from .elementwise import ADD, EQUAL, LOG_ADD_EXP, MUL, NEG, Cast, Function
from .movement import ConstantPad, cut, parallel_but, reinterpret
from .pool import MAX_WINDOW
from .vector import apply, compute

_EXACT_INTEGERS = 1 << 24  # in a float32
_WIDE_ROW = 128


def _reduced_shape(x: Tensor, axes: tuple[int, ...]) -> Shape:
    parallel_but(x, axes)
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


@dataclass(frozen=True, kw_only=True)
class VectorReduce(Primitive):
    """The sum or the maximum of `each` element along `axes`, which `finish` may requantize.

    The result is stored as `element`.
    """

    axes: tuple[int, ...]
    reduction: Reduction = Reduction.SUM
    each: Requantization = Requantization()
    finish: Requantization | None = None
    element: np.dtype

    def shape(self, x: Tensor) -> Shape:
        require(is_float(x.dtype) == bool(self.each.arithmetic), "its arithmetic misfits its input")
        return _reduced_shape(x, self.axes)

    def dtype(self, x: Tensor) -> np.dtype:
        return self.element

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        combine = np.sum if self.reduction == Reduction.SUM else np.max
        total = combine(formula.requantize(x, self.each), self.axes, keepdims=True)
        return formula.requantize(total, self.finish) if self.finish else total

    def roles(self, x: Tensor) -> Roles:
        return [parallel_but(x, self.axes)]

    def renumbered(self, new_axis: Mapping[int, int]) -> "VectorReduce":
        return replace(self, axes=tuple(sorted(new_axis[axis] for axis in self.axes)))


def reduce(builder: Builder, x: Tensor, axes: tuple[int, ...], how: Reduction) -> Tensor:
    """Of the elements as they are stored, and in their type."""
    each = Requantization.of_floats() if is_float(x.dtype) else Requantization()
    return builder.add(VectorReduce(axes=axes, reduction=how, each=each, element=x.dtype), x)


def wide_sum(builder: Builder, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The sums of a quantized tensor, on the finest grid that holds them in 30 bits.

    Where that drops bits, the terms are summed without them. Their whole sum, which wraps, then
    tells what those bits came to.
    """
    grid, count = x.grid, math.prod(x.shape[axis] for axis in set(axes))
    low, high = (count * (end - grid.zero_point) for end in grid.range)
    drop = max((max(-low, high, 1) - 1).bit_length() - 29, 0)

    def total(**terms: Any) -> Tensor:
        return builder.add(VectorReduce(axes=axes, each=Requantization(**terms), element=INT32), x)

    y = total(shift=drop, rounding=Rounding.AWAY, offset=-round(grid.zero_point / 2**drop))
    if drop and count << drop < 1 << 31:
        above = VectorOp(y, bias=-(1 << 31 - drop), multiplier=-1, shift=32 - drop)
        below = VectorOp(above, multiplier=1 << 31 - drop)
        wrapped = VectorOp(VectorOp(below, multiplier=2, offset=y), multiplier=-(1 << drop))
        rest = VectorOp(total(offset=-grid.zero_point), wrapped, shift=drop, rounding=Rounding.AWAY)
        y = compute(builder, VectorOp(rest, bias=y), INT32)
    bounds = low >> drop, -(-high >> drop)
    return reinterpret(builder, y, Quantization(INT32, grid.scale * 2**drop, 0, bounds))


@dataclass(frozen=True)
class Reduce(Operator):
    """An operator that combines the elements along `axes`."""

    axes: tuple[int, ...]

    def shape(self, x: Tensor) -> Shape:
        return _reduced_shape(x, self.axes)

    def count(self, x: Tensor) -> int:
        return math.prod(x.shape[axis] for axis in set(self.axes))


@example((3, 5, 7), axes=(0, 2))
@dataclass(frozen=True)
class ReduceMax(Reduce):
    selects = True

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.max(self.axes, keepdims=True)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        return reduce(builder, x, self.axes, Reduction.MAX)


@example((3, 5, 7), axes=(1,))
@dataclass(frozen=True)
class ReduceMin(Reduce):
    selects = True

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.min(self.axes, keepdims=True)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        if is_float(x.dtype):
            return builder.add(NEG, builder.add(ReduceMax(self.axes), builder.add(NEG, x)))
        flip, largest = Requantization(multiplier=-1, offset=-1), Reduction.MAX  # −1 − x fits
        op = VectorReduce(
            axes=self.axes, reduction=largest, each=flip, finish=flip, element=x.dtype
        )
        return builder.add(op, x)


@example((3, 50, 2), axes=(1,))
@dataclass(frozen=True)
class ReduceSum(Reduce):
    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.sum(self.axes, keepdims=True)

    def divisor(self, x: Tensor) -> int:
        return 1

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        total = reduce(builder, x, self.axes, Reduction.SUM)
        if self.divisor(x) == 1:
            return total
        return builder.add(Div(exact=self.exact), total, builder.constant(self.divisor(x), x.dtype))

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        share = self.count(x) / self.divisor(x)
        return Quantization.holding(*(end * share for end in x.extent)) if x.quantization else None

    def error(self, *inputs: Approximation) -> float:
        (x,) = inputs
        count = self.count(x.tensor)
        dropped = 2.0**-28 * (count if count > 1 << 14 else 1) * (x.tensor.dtype.itemsize > 1)
        return (x.error + dropped * x.tensor.magnitude) * count / self.divisor(x.tensor)

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not x.quantization:
            return None
        if not builder.runtime.is_tflite and (x.dtype.itemsize > 1 or to.dtype == INT32):
            total = wide_sum(builder, x, self.axes)
            shares = replace(total.grid, scale=total.grid.scale / self.divisor(x))
            return builder.add(Convert(quantization=to), reinterpret(builder, total, shares))
        if builder.runtime.is_tflite:
            finish = tflite.mean_requantization(x.grid.scale / to.scale, self.divisor(x), to)
        else:
            require(self.count(x) <= MAX_WINDOW, "its window is too large")
            finish = onnxruntime.mean_requantization(x.grid.scale, self.divisor(x), to)
        each = Requantization(offset=-x.grid.zero_point)
        op = VectorReduce(axes=self.axes, each=each, finish=finish, element=to.dtype)
        return builder.add(op, x)


@example((2, 5, 7, 3), axes=(1, 2))
@dataclass(frozen=True)
class ReduceMean(ReduceSum):
    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.mean(self.axes, keepdims=True)

    def divisor(self, x: Tensor) -> int:
        return self.count(x)


@example((3, 5, 6), axes=(1, 2))
@dataclass(frozen=True)
class ReduceProd(Reduce):
    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.prod(self.axes, keepdims=True)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        """The lanes reduce only by sums and maxima, so this multiplies half by half."""
        for axis in self.axes:
            while (size := x.shape[axis]) > 1:
                x = builder.add(ConstantPad({axis: (0, 1)}, 1), x) if size % 2 else x
                half = -(-size // 2)
                halves = (cut(builder, x, {axis: range(at, at + half)}) for at in (0, half))
                x = builder.add(MUL, *halves)
        return x

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        """LiteRT rescales after each factor, so they must be taken one by one, and in order."""
        if not (to := self.quantization) or not builder.runtime.is_tflite:
            return None
        ratio, axes = x.grid.scale / to.scale ** (1 / self.count(x)), sorted(self.axes)
        places = np.ndindex(*(x.shape[axis] for axis in axes))
        boxes = ({a: range(k, k + 1) for a, k in zip(axes, at, strict=True)} for at in places)
        factors = (tflite_functions.steps(cut(builder, x, box)) for box in boxes)
        total = next(factors)
        for factor in factors:
            total = compute(builder, tflite_functions.product_step(total, factor, ratio), INT32)
        (low, high), y = to.range, tflite_functions.product_step(total, 1, ratio)
        return compute(builder, replace(y, offset=to.zero_point, low=low, high=high), to.dtype)


@example((3, 5, 7), axes=(2,))
@dataclass(frozen=True)
class ReduceLogSumExp(Reduce):
    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(x.astype(np.float64), self.axes, keepdims=True)

    def decompose(self, builder: Builder, numbers: Tensor) -> Tensor:
        """With the largest element taken out first, so that no exponential overflows."""
        x, huge = builder.add(Cast(FLOAT32), numbers), float(np.finfo(FLOAT32).max)
        largest = reduce(builder, x, self.axes, Reduction.MAX)
        # Kept finite, since ∞ − ∞ would be NaN.
        shift = apply(builder, lambda x: VectorOp.of_floats(x, low=-huge, high=huge), largest)
        powers = apply(builder, lambda x, by: float_math.exp(float_math.subtract(x, by)), x, shift)
        total = reduce(builder, powers, self.axes, Reduction.SUM)
        y = apply(builder, lambda x, by: float_math.add(float_math.log(x), by), total, shift)
        return builder.add(Cast(numbers.dtype), y)


def _positions(shape: Shape, axis: int) -> np.ndarray:
    """Each element's index along `axis`, to be broadcast."""
    return np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))


@example(Tensor("x", (3, 5, 7), INT32), axis=1)
@example((3, 5, 7), axis=1, prefers_last=True)
@example((3, 5, 7), axis=2)
@dataclass(frozen=True)
class ArgMax(Operator):
    """The index of the largest element along `axis`: the first of equals, unless it `prefers_last`.

    As in onnxruntime's scan, a NaN in the first place wins, and any other loses.
    """

    axis: int
    prefers_last: bool = False
    sensitivity = Sensitivity.DECIDES

    def shape(self, x: Tensor) -> Shape:
        shape = _reduced_shape(x, (self.axis,))
        require(x.shape[self.axis] <= _EXACT_INTEGERS, "its axis is too long")
        return shape

    def dtype(self, x: Tensor) -> np.dtype:
        return INT32

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        axis, contenders = self.axis, np.where(np.isnan(x), -np.inf, x)
        index = contenders.argmax(axis, keepdims=True)
        if self.prefers_last:
            index = x.shape[axis] - 1 - np.flip(contenders, axis).argmax(axis, keepdims=True)
        return np.where(np.isnan(x.take([0], axis)), 0, index)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        return (self._of_floats if is_float(x.dtype) else self._of_integers)(builder, x)

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor:
        """A scale is positive, so the integers are in the order of the reals."""
        return self.decompose(builder, reinterpret(builder, x, None))

    def error(self, *inputs: Approximation) -> float:
        return inputs[0].error

    def _of_integers(self, builder: Builder, x: Tensor) -> Tensor:
        """Only the largest elements keep their rank, which is highest for the preferred one."""
        axes, last, i = (self.axis,), x.shape[self.axis] - 1, integer_math
        positions = _positions(x.shape, self.axis)
        narrowest = np.min_scalar_type(last) if last < 1 << 16 else INT32  # is read the fastest
        ranks = builder.constant(positions if self.prefers_last else last - positions, narrowest)

        if (key_bits := 8 * x.dtype.itemsize + last.bit_length()) <= 32:
            # Then one reduction does, of keys that have the element above its rank.
            middle, bits = (sum(limits(x.dtype)) + 1) // 2, last.bit_length()
            key = VectorOp(x, bias=-middle, multiplier=1 << bits, offset=ranks)
            # With enough lanes to fill, the reduction computes the keys, and none is stored.
            is_stored = math.prod(x.shape[self.axis + 1 :]) < _WIDE_ROW
            keys = compute(builder, key, INT16 if key_bits <= 16 and is_stored else INT32)
            rank = i.split_bits(reduce(builder, keys, axes, Reduction.MAX), bits)[1]
            return compute(builder, rank if self.prefers_last else i.subtract(last, rank), INT32)

        def ranked(x: i.Real, largest: i.Operand, rank: i.Operand) -> VectorOp:
            return i.multiply(VectorOp(i.subtract(x, largest), offset=1, low=0), rank)

        largest = reduce(builder, x, axes, Reduction.MAX)
        kept = apply(builder, ranked, x, largest, ranks, dtype=INT32)
        best = reduce(builder, kept, axes, Reduction.MAX)
        return best if self.prefers_last else apply(builder, lambda x: i.subtract(last, x), best)

    def _of_floats(self, builder: Builder, x: Tensor) -> Tensor:
        axes, size, f = (self.axis,), x.shape[self.axis], float_math
        positions = _positions(x.shape, self.axis)

        def index(rank: f.Real) -> VectorOp:
            """A rank of 0 means that the first element is NaN, which nothing equals."""
            position = f.add(rank, -1.0) if self.prefers_last else f.subtract(float(size), rank)
            return f.to_integer(f.less(0.0, rank, position))

        for_nan = builder.constant(np.where(positions, -np.inf, np.nan), FLOAT32)
        contenders = apply(builder, lambda x, other: f.select(f.equal(x, x), x, other), x, for_nan)
        largest = reduce(builder, contenders, axes, Reduction.MAX)
        # The largest elements get their rank, from 1 up to the one that is preferred.
        is_largest = apply(builder, lambda a, b: f.equal(a, b, 1.0), x, largest)
        ranks = builder.constant(positions + 1 if self.prefers_last else size - positions, FLOAT32)
        best = reduce(builder, apply(builder, f.multiply, is_largest, ranks), axes, Reduction.MAX)
        return apply(builder, index, best, dtype=INT32)


@example(Tensor("x", (3, 5, 7), INT32), axis=2, prefers_last=True)
@example((3, 5, 7), axis=1)
@dataclass(frozen=True)
class ArgMin(ArgMax):
    """The same for the least element."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return super().evaluate(-x)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        if is_float(x.dtype):
            return super().decompose(builder, builder.add(NEG, x))
        # Inverting the bits reverses the order within any integer type.
        flipped = apply(builder, lambda x: integer_math.subtract(-1, x), x)
        return super().decompose(builder, flipped)


@example((3, 5, 7), axis=1)
@dataclass(frozen=True)
class Hardmax(Operator):
    """1.0 at the first largest element along `axis`, and 0.0 at the others."""

    axis: int
    sensitivity = Sensitivity.DECIDES

    def shape(self, x: Tensor) -> Shape:
        ArgMax(self.axis).shape(x)
        return x.shape

    def dtype(self, x: Tensor) -> np.dtype:
        return FLOAT32

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return ArgMax(self.axis).evaluate(x) == _positions(x.shape, self.axis)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        return builder.add(Cast(FLOAT32), self._marks(builder, x))

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor:
        marks = reinterpret(builder, self._marks(builder, x), Quantization(BOOL))
        return builder.add(Convert(quantization=self.quantization), marks)

    def wide_quantization(self, x: Tensor) -> Quantization:
        return Quantization(BOOL)

    def _marks(self, builder: Builder, x: Tensor) -> Tensor:
        positions = builder.constant(_positions(x.shape, self.axis), INT32)
        return builder.add(EQUAL, builder.add(ArgMax(self.axis), x), positions)


@example((3, 6, 7), axis=1, exclusive=True, reverse=True)
@example((3, 5, 7), axis=2)
@dataclass(frozen=True)
class CumSum(Operator):
    """Running sums along `axis`, which leave out their own element if they are `exclusive`."""

    axis: int
    exclusive: bool = False
    reverse: bool = False
    combines: ClassVar[Function] = ADD
    neutral: ClassVar[float] = 0

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, [self.axis])
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        flipped = (self.axis,) if self.reverse else ()
        terms = np.insert(np.flip(x, flipped), 0, self.neutral, self.axis)
        combine: Any = self.combines.meaning
        totals = combine.accumulate(terms, self.axis)
        return np.flip(np.delete(totals, -1 if self.exclusive else 0, self.axis), flipped)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        """By sums of spans that double."""
        axis, size = self.axis, x.shape[self.axis]

        def shifted(y: Tensor, by: int) -> Tensor:
            widths = {axis: (0, by) if self.reverse else (by, 0)}
            padded = builder.add(ConstantPad(widths, self.neutral), y)
            return cut(
                builder, padded, {axis: range(by, by + size) if self.reverse else range(size)}
            )

        total = shifted(x, 1) if self.exclusive else x
        for doubling in range((size - 1).bit_length()):
            total = builder.add(self.combines, total, shifted(total, 1 << doubling))
        return total

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not builder.runtime.is_tflite:
            return None
        steps = compute(builder, VectorOp(x, bias=-x.grid.zero_point), INT32)
        totals = self.decompose(builder, steps)
        return compute(builder, tflite_functions.sum_of_steps(to, x.grid, totals), to.dtype)


@example((3, 6, 7), axis=1, exclusive=True)
@dataclass(frozen=True)
class CumProd(CumSum):
    """The same with products."""

    combines = MUL
    neutral = 1


@example((3, 6, 7), axis=2)
@dataclass(frozen=True)
class LogCumSumExp(CumSum):
    """The logarithms of the running sums of the exponentials."""

    combines = LOG_ADD_EXP
    neutral = -math.inf
