"""Normalizations. Their gains, biases and statistics broadcast against the input."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from systolica_hdl.isa import Function, Rounding

from ..ir import Approximation, Builder, Operator, Sensitivity, VectorOp, example, require
from ..ir.types import FLOAT32, INT32, Quantization, Shape, Tensor, broadcast_shapes
from ..numerics import float_math, onnxruntime, piecewise
from ..numerics.onnxruntime import WeightedSum, rescaled
from .division import Div
from .elementwise import ABS, ADD, MUL, POW, SQRT, SUB, Clip
from .movement import ConstantPad, broadcast_to, cut, parallel_but, reinterpret
from .pointwise import Pointwise, function_of, widely
from .reduce import ReduceMean, ReduceSum, VectorReduce, wide_sum
from .vector import apply, compute

_GAIN = np.linspace(0.5, 2, 11, dtype=FLOAT32)
_LONGEST_ROW = 1 << 22
"""In fixed point, where each term of a sum takes at least one of its steps."""
_LEAST_SPREAD = 2.0**-14
"""A row's error is bounded if its elements spread over this share of their range."""


def _count(x: Tensor, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _relative_error(x: Approximation, least_spread: float = 0.0) -> float:
    """What an input's error comes to, once it is divided by the spread of its row."""
    magnitude = x.tensor.magnitude
    own = 2.0**-27 * magnitude if x.tensor.dtype == INT32 else 0
    return 2 * (x.error + own) / max(least_spread, _LEAST_SPREAD * magnitude, 1e-38)


class _Rows:
    """Each row along `axes`, perhaps less its mean, over `√(Σ squares + count · epsilon)`.

    Rows differ widely in their sums of squares. So each gets a shift t of its own, which is refined
    until the sum fills its 32 bits: the row is `deviations · 2^(30 − t)`, and its squares count in
    steps of 2^30.
    """

    def __init__(
        self, builder: Builder, x: Tensor, axes: tuple[int, ...], epsilon: float, *, centres: bool
    ) -> None:
        self.builder, self.x, self.axes = builder, x, axes
        count, grid = _count(x, axes), x.grid
        steps = grid.magnitude / grid.scale
        self.count, self.first_shift = count, 29 + math.ceil(math.log2(count) / 2)
        self.places = 27 - math.frexp(max(steps, math.sqrt(epsilon) / grid.scale))[1]
        """The bits of fraction that deviations have, beyond the input's step."""
        unit = grid.scale / 2.0**self.places
        self.sums = wide_sum(builder, x, axes) if centres else None
        mean = self.sums and self.stored(rescaled(self.sums, -self.sums.grid.scale / count / unit))
        self.deviations = rescaled(x, 2.0**self.places, bias=-grid.zero_point, offset=mean or 0)
        by_shift = epsilon * count / unit**2 * 4.0 ** (15 - np.arange(256))
        self.epsilons = np.rint(np.minimum(by_shift, 2**30))
        least = max(1, count * epsilon / grid.scale**2)
        bits = math.log2(count * min(2 * steps + 1, 1 << 18) ** 2 / least) - 8
        self.refinements = max(math.ceil(bits / (28 - math.log2(count))), 1)

    def stored(self, values: VectorOp) -> Tensor:
        return compute(self.builder, values, INT32)

    def summed(self, values: VectorOp, dtype: np.dtype = INT32) -> Tensor:
        terms = compute(self.builder, values, dtype)
        return self.builder.add(VectorReduce(axes=self.axes, element=INT32), terms)

    def shifted(self, shift: int | Tensor) -> VectorOp:
        return VectorOp(self.deviations, multiplier=1 << 30, shift=shift, rounding=Rounding.AWAY)

    def with_epsilon(self, total: Tensor | VectorOp, shift: int | Tensor) -> VectorOp:
        if isinstance(shift, int):
            return VectorOp(total, offset=int(self.epsilons[shift]) + 1)
        return VectorOp(total, offset=VectorOp.lookup(shift, self.epsilons))

    def refined(self, shift: int | Tensor, bound: Tensor | VectorOp) -> Tensor:
        """The least shift that surely fits, given a bound on the sum at this one."""
        zeros = VectorOp(self.with_epsilon(bound, shift), function=Function.LEADING_ZEROS)
        room = VectorOp(zeros, bias=-2, shift=1)
        return self.stored(
            VectorOp(room, multiplier=-1, offset=shift, low=0, high=self.first_shift)
        )

    def squares(self) -> tuple[Tensor, Tensor | VectorOp]:
        """Each row's shift, and its sum of squares. Those before the last are rounded up."""
        shift: Any = self.first_shift
        for _ in range(self.refinements):
            rows = self.shifted(shift)
            shift = self.refined(shift, self.summed(VectorOp(rows, 0, rows, 30, offset=1)))
        rows = self.shifted(shift)
        return shift, self.summed(VectorOp(rows, 0, rows, 30, rounding=Rounding.AWAY))

    def squares_of_bytes(self) -> tuple[Tensor, Tensor | VectorOp]:
        """The same from one sum, which is exact: that of the squares around a whole mean."""
        x, count, sums = self.x, self.count, self.sums
        whole = sums and self.stored(rescaled(sums, -1 / count))
        around = VectorOp(x, bias=-x.grid.zero_point, offset=whole or 0)
        total = self.summed(VectorOp(around, multiplier=around), np.dtype(np.uint16))
        bound = rescaled(total, 4.0 ** (self.places + 15 - self.first_shift))
        shift = self.refined(self.first_shift, bound)
        places = VectorOp(shift, bias=-self.places, multiplier=2, low=0, high=62)
        scaled = VectorOp(total, multiplier=1 << 30, shift=places)
        if not (sums and whole):
            return shift, scaled
        rest = VectorOp(whole, multiplier=count, offset=sums)
        excess = rescaled(VectorOp(rest, multiplier=rest), 2**16 / count)
        return shift, VectorOp(VectorOp(excess, multiplier=-(1 << 14), shift=places), offset=scaled)

    def scaled_to(self, length: float, finish: Callable[[Tensor], Tensor | VectorOp]) -> VectorOp:
        """The program that `finish` makes of the rows, once they have this length. It starts from
        the input again, since a tensor of 32 bits takes longer to store than to compute."""
        is_short = self.x.dtype.itemsize == 1 and self.count <= 1 << 14
        shift, total = self.squares_of_bytes() if is_short else self.squares()
        mantissa, exponent = piecewise.inverse_root(self.stored(self.with_epsilon(total, shift)), 2)
        places = VectorOp(exponent, multiplier=-1, offset=21)
        inverse = self.stored(VectorOp(mantissa, multiplier=1 << 15, shift=places))
        grid = Quantization(INT32, length / 2**30, bounds=(-(1 << 30), 1 << 30))
        rows = Tensor("rows", self.x.shape, INT32, quantization=grid)
        program = finish(rows)
        y = VectorOp(self.shifted(shift), multiplier=inverse, shift=23, rounding=Rounding.AWAY)
        return program.reading({rows: y}) if isinstance(program, VectorOp) else y


@example((2, 3, 11), (11,), (3, 1), axes=(1, 2), centres=False)
@example((2, 3, 11), axes=(0, 2))
@example((2, 3, 11), _GAIN, -_GAIN, axes=(2,))
@dataclass(frozen=True)
class LayerNorm(Operator):
    """To a mean of 0 and a variance of 1 along `axes`, times any gain, plus any bias.

    Along an image's pixels, it is instance normalization. One that does not subtract the mean, as
    one that `centres` does, is RMS normalization.
    """

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    centres: bool = True
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor, *terms: Tensor) -> Shape:
        ReduceMean(self.axes).shape(x)
        return broadcast_shapes(x.shape, *(term.shape for term in terms))

    def evaluate(self, x: np.ndarray, gain: Any = 1, bias: Any = 0) -> np.ndarray:
        x = x - x.mean(self.axes, keepdims=True) if self.centres else x
        return x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon) * gain + bias

    def _statistics(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
        """The deviations, and the means of their squares."""
        mean = ReduceMean(self.axes, exact=self.exact)
        x = builder.add(SUB, x, builder.add(mean, x)) if self.centres else x
        return x, builder.add(mean, builder.add(MUL, x, x))

    def decompose(self, builder: Builder, x: Tensor, *terms: Tensor) -> Tensor:
        centred, variance = self._statistics(builder, x)
        scale = apply(
            builder, lambda x: float_math.rsqrt(float_math.add(x, self.epsilon)), variance
        )
        y = builder.add(MUL, centred, scale)
        for op, term in zip((MUL, ADD), terms, strict=False):
            y = builder.add(op, y, term)
        return y

    def wide_quantization(self, x: Tensor, *terms: Tensor) -> Quantization | None:
        count = _count(x, self.axes)
        fits = count <= _LONGEST_ROW and 0 <= self.epsilon < math.inf and x.quantization
        if not fits or not all(term.is_constant or term.quantization for term in terms):
            return None
        gain, bias = [term.magnitude for term in terms] + [1, 0][len(terms) :]
        largest = math.sqrt(count) * gain + bias
        return Quantization.holding(-largest, largest)

    def error(self, *inputs: Approximation) -> float:
        x, *terms = inputs
        gain, root = (
            terms[0].tensor.magnitude if terms else 1,
            math.sqrt(_count(x.tensor, self.axes)),
        )
        passed = sum(term.error * factor for term, factor in zip(terms, (root, 1), strict=False))
        return _relative_error(x, math.sqrt(self.epsilon)) * gain + passed

    def decompose_quantized(self, builder: Builder, x: Tensor, *terms: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not self.wide_quantization(x, *terms):
            return None
        if all(term.is_constant for term in terms):
            rows = _Rows(builder, x, self.axes, self.epsilon, centres=self.centres)
            length = math.sqrt(rows.count)
            gain, bias = [term.values for term in terms] + [np.ones(()), np.zeros(())][len(terms) :]
            line = rows.scaled_to(length, lambda y: WeightedSum([(y, gain)], bias).quantized(to))
            return broadcast_to(builder, compute(builder, line, to.dtype), self.shape(x, *terms))
        y = widely(builder, self, x)
        y = widely(builder, MUL, y, terms[0]) if len(terms) > 1 else y
        return builder.add(replace(ADD if len(terms) > 1 else MUL, quantization=to), y, terms[-1])


@example((2, 3, 11), axes=(0, 2))
@dataclass(frozen=True)
class MeanVarianceNorm(LayerNorm):
    """The same with no gain or bias, and with its `epsilon` added after the square root."""

    epsilon: float = 1e-9

    def evaluate(self, x: np.ndarray, *_: Any) -> np.ndarray:
        centred = x - x.mean(self.axes, keepdims=True)
        return centred / (x.std(self.axes, keepdims=True) + self.epsilon)

    def decompose(self, builder: Builder, x: Tensor, *_: Tensor) -> Tensor:
        centred, variance = self._statistics(builder, x)
        deviation = builder.add(replace(SQRT, exact=False), variance)
        divisor = apply(builder, float_math.add, deviation, self.epsilon)
        return builder.add(Div(exact=False), centred, divisor)

    def wide_quantization(self, x: Tensor, *_: Tensor) -> Quantization | None:
        """In fixed point the epsilon goes under the root, so it must be too small to matter."""
        step = max(x.grid.scale, _LEAST_SPREAD * x.magnitude)
        matters = self.epsilon * math.sqrt(_count(x, self.axes)) > step / 256
        return None if matters else super().wide_quantization(x)

    def decompose_quantized(self, builder: Builder, x: Tensor, *_: Tensor) -> Tensor | None:
        op = LayerNorm(self.axes, self.epsilon**2, quantization=self.quantization)
        return builder.add(op, x) if self.quantization and self.wide_quantization(x) else None


@example((2, 3, 11), axes=(1,), order=1)
@example((2, 3, 11), axes=(2,))
@dataclass(frozen=True)
class LpNorm(Operator):
    """Each row along `axes` over its norm of `order` 1 or 2, or over `floor` if that is larger.
    Zeros stay zeros."""

    axes: tuple[int, ...]
    order: int = 2
    floor: float = 0.0
    sensitivity = Sensitivity.APPROXIMATES

    @property
    def _least(self) -> float:
        return max(self.floor, float(np.finfo(FLOAT32).smallest_normal))

    def shape(self, x: Tensor) -> Shape:
        require(self.order in (1, 2), f"its norm is of order {self.order}, not 1 or 2")
        parallel_but(x, self.axes)
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        norm = (np.abs(x) ** self.order).sum(self.axes, keepdims=True) ** (1 / self.order)
        return x / np.maximum(norm, self._least)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        powers = builder.add(ABS, x) if self.order == 1 else builder.add(MUL, x, x)
        total = builder.add(ReduceSum(self.axes), powers)
        norm = total if self.order == 1 else builder.add(replace(SQRT, exact=self.exact), total)
        return builder.add(Div(exact=self.exact), x, builder.add(Clip(self._least), norm))

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        step = max(x.grid.scale, _LEAST_SPREAD * x.magnitude)
        fits = _count(x, self.axes) <= _LONGEST_ROW and self.floor <= step
        return Quantization.holding(-1, 1) if x.quantization and fits else None

    def error(self, *inputs: Approximation) -> float:
        return _relative_error(inputs[0])

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not self.wide_quantization(x):
            return None
        if self.order == 2:
            rows = _Rows(builder, x, self.axes, 0.0, centres=False)
            return compute(
                builder, rows.scaled_to(1.0, partial(onnxruntime.requantize, to)), to.dtype
            )
        grid = x.grid
        centred = VectorOp(x, bias=-grid.zero_point)
        sizes = compute(builder, VectorOp(centred, multiplier=-1, low=centred), INT32)
        span = Quantization(INT32, grid.scale, bounds=(0, round(grid.magnitude / grid.scale)))
        total = wide_sum(builder, reinterpret(builder, sizes, span), self.axes)
        return builder.add(Div(quantization=to), x, total)


@example((2, 3, 11), axis=1, size=4, alpha=0.3, beta=0.5, bias=2.0)
@example((2, 3, 11), axis=2, size=5, alpha=0.1)
@dataclass(frozen=True)
class LocalResponseNorm(Operator):
    """`x / (bias + alpha · mean square)^beta`, where the mean is over `size` neighbours along
    `axis`, and those beyond its ends are zeros."""

    axis: int
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor) -> Shape:
        require(self.size > 0, "its size is not positive")
        parallel_but(x, [self.axis])
        return x.shape

    def _neighbours(self, length: int) -> tuple[ConstantPad, list[range]]:
        """The padding, and where each neighbour then lies. Those out of any reach are left out."""
        before, after = (min(side // 2, length - 1) for side in (self.size - 1, self.size))
        places = [range(k, k + length) for k in range(before + after + 1)]
        return ConstantPad({self.axis: (before, after)}), places

    def _factor(self, sums: np.ndarray) -> np.ndarray:
        return (self.bias + self.alpha / self.size * sums) ** -self.beta

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        pad, places = self._neighbours(x.shape[self.axis])
        squares = pad.evaluate(x * x)
        return x * self._factor(np.sum([squares.take(each, self.axis) for each in places], 0))

    def _sums(self, builder: Builder, squares: Tensor) -> Tensor:
        pad, places = self._neighbours(squares.shape[self.axis])
        padded = builder.add(pad, squares)
        total, *rest = (cut(builder, padded, {self.axis: each}) for each in places)
        for term in rest:
            total = builder.add(ADD, total, term)
        return total

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        terms = {"multiplier": self.alpha / self.size, "offset": self.bias}
        sums = self._sums(builder, builder.add(MUL, x, x))
        base = compute(builder, VectorOp.of_floats(sums, **terms), FLOAT32)
        exponent = builder.constant(-self.beta, FLOAT32)
        return builder.add(MUL, x, builder.add(replace(POW, exact=False), base, exponent))

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        """The bias must not be lost beside the largest sum, nor the least factor beside its own."""
        if not (x.quantization and self.bias > 0 and self.alpha >= 0 and self.beta >= 0):
            return None
        if math.log2(1 + self.alpha * x.magnitude**2 / self.bias) * max(self.beta, 1) > 16:
            return None
        return Quantization.holding(
            *(end * self.bias**-self.beta for end in (-x.magnitude, x.magnitude))
        )

    def error(self, *inputs: Approximation) -> float:
        (x,) = inputs
        by_sum = min(math.sqrt(self.size), self.alpha * x.tensor.magnitude**2 / self.bias)
        return x.error * (1 + 2 * self.beta * by_sum) * self.bias**-self.beta

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not self.wide_quantization(x):
            return None
        count = len(self._neighbours(x.shape[self.axis])[1])
        grid = Quantization.holding(0, count * x.magnitude**2)
        squares = reinterpret(builder, builder.add(replace(MUL, quantization=grid), x, x), None)
        sums = reinterpret(builder, self._sums(builder, squares), grid)
        factors = function_of(builder, sums, self._factor, tolerance=2.0**-20)
        return builder.add(replace(MUL, quantization=to), x, factors)


@example((2, 3, 11), _GAIN, -_GAIN, _GAIN / 3, _GAIN)
@dataclass(frozen=True)
class BatchNorm(Pointwise):
    """As at inference. The inputs are x, and then a constant gain, bias, mean and variance."""

    epsilon: float = 1e-5

    def shape(self, x: Tensor, *statistics: Tensor) -> Shape:
        require(all(each.is_constant for each in statistics), "its statistic is not a constant")
        return super().shape(x, *statistics)

    def _line(self, *statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset that it comes to."""
        gain, bias, mean, variance = (each.astype(np.float64) for each in statistics)
        factor = gain / np.sqrt(variance + self.epsilon)
        return factor, bias - mean * factor

    def evaluate(self, x: np.ndarray, *statistics: np.ndarray) -> np.ndarray:
        factor, offset = self._line(*statistics)
        return x * factor + offset

    def decompose(self, builder: Builder, x: Tensor, *statistics: Tensor) -> Tensor:
        line = self._line(*(each.values for each in statistics))
        factor, offset = (builder.constant(term, FLOAT32) for term in line)
        return builder.add(ADD, builder.add(MUL, x, factor), offset)

    def fixed_point(self, x: Tensor, *statistics: Tensor) -> onnxruntime.FixedPoint:
        factor, offset = self._line(*(each.values for each in statistics))
        return onnxruntime.WeightedSum([(x, factor)], offset)
