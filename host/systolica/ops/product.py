"""The arithmetic that matrix products and convolutions share."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from systolica_hdl.isa import INT32_MAX

from ..ir import (
    Approximation,
    Builder,
    Operator,
    Primitive,
    Requantization,
    Sensitivity,
    VectorOp,
    require,
)
from ..ir.types import FLOAT32, INT8, INT16, INT32, Quantization, Tensor, is_float, limits
from ..numerics import formula, litert, onnxruntime, tflite, wide_sums
from .movement import reshape, transpose
from .vector import compute

_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class ArrayProduct(Primitive):
    """`requantization(bias + Σ (x − input_zero) · (w − weight_zero))`, stored as `element`.

    The inputs are x, the weights w, and perhaps a constant bias for each output channel. Integer
    operands have 8 or 16 bits, and their sum wraps as int32 does. Float operands are rounded to
    bfloat16 and summed in float32, in an order that the compiler chooses.
    """

    input_zero: int = 0
    weight_zero: int = 0
    requantization: Requantization = Requantization()
    element: np.dtype = INT32

    channel_axis: ClassVar[int]
    """The axis of the weights that the output channels lie along."""

    @classmethod
    def of_floats(cls, **attributes: Any) -> Any:
        return cls(requantization=Requantization.of_floats(), element=FLOAT32, **attributes)

    def dtype(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> np.dtype:
        floats = is_float(x.dtype)
        require(floats == is_float(weights.dtype), f"it multiplies {x.dtype} by {weights.dtype}")
        for role, dtype in ("inputs", x.dtype), ("weights", weights.dtype):
            narrow = dtype.kind in "iu" and dtype.itemsize <= 2
            require(floats or narrow, f"{role} must be int8, uint8, int16 or uint16, not {dtype}")
        require(
            floats == bool(self.requantization.arithmetic) == is_float(self.element),
            f"its operands are {x.dtype}, but its requantization or its result is not of that kind",
        )
        require(not bias or bias.stored.shape == self.shape(x, weights)[-1:], "its bias misfits")
        return self.element

    def has_weights(self, x: Tensor, weights: Tensor, *_: Tensor) -> bool:
        """Whether the second operand is one constant for all rows of the first."""
        return weights.is_constant

    def operands(self, x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """As the cells multiply them. Floats are widened, so that the order of sums is moot."""
        if x.dtype.kind == "f":
            return tuple(formula.to_bfloat16(each).astype(np.float64) for each in (x, weights))
        return x - self.input_zero, weights - self.weight_zero

    def for_channels(self, channels: range | np.ndarray) -> "ArrayProduct":
        return replace(self, requantization=self.requantization.for_channels(channels))


def rearranged(weights: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """A constant whose elements are picked or moved, each with its scale and zero point."""
    if grid := weights.quantization:
        scale, zero = (
            move(np.broadcast_to(part, weights.shape)) if np.size(part) > 1 else np.ravel(part)[0]
            for part in (grid.scale, grid.zero_point)
        )
        grid = replace(grid, scale=scale, zero_point=zero)  # type: ignore[arg-type]
    return Tensor.constant(weights.name, move(weights.stored), grid)


def reshaped(builder: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """As `reshape`, for an operand that may be a constant with several scales."""
    if x.is_constant and x.shape != tuple(shape):
        return rearranged(x, lambda each: each.reshape(shape))
    return reshape(builder, x, shape)


def transposed(builder: Builder, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """As `transpose`, for such an operand. By default, its last two axes are swapped."""
    axes = (*range(x.rank - 2), x.rank - 1, x.rank - 2) if order is None else order
    if x.is_constant:
        return rearranged(x, lambda each: each.transpose(axes))
    return transpose(builder, x, axes)


def scaled_axes(x: Tensor) -> set[int]:
    """The axes along which the scale or the zero point varies."""
    parts = (np.array(part, ndmin=x.rank, copy=None) for part in (x.grid.scale, x.grid.zero_point))
    pairs = itertools.product(parts, range(x.rank))
    return {axis for part, axis in pairs if part.strides[axis] and np.ptp(part, axis).any()}


@dataclass(frozen=True, kw_only=True)
class Linear(Operator):
    """`alpha · (x times weights) + beta · bias`: what `MatMul` and `Conv` have in common.

    A bias of plain integers counts in the steps of the sum, as quantized runtimes store it. As in
    TFLite, the sums of a 16-bit operand have 64 bits, unless the bias is int32. With
    `rounds_once`, sums are requantized as LiteRT's FULLY_CONNECTED does it.
    """

    alpha: float = 1.0
    beta: float = 1.0
    rounds_once: bool = False
    sensitivity = Sensitivity.ROUNDS_AWAY

    def wide_quantization(self, x: Tensor, weights: Tensor, *bias: Tensor) -> Quantization | None:
        """That of the sums themselves, if they fit in 32 bits."""
        if not self.has_integer_form(x, weights, *bias):
            return None
        step = float(np.abs(self._sum_step(np.max(x.grid.scale), weights.grid.scale)).max()) or 1.0
        require(math.isfinite(step), "its scales are too far apart")
        offset = sum(abs(self.beta) * each.magnitude for each in bias)
        offset *= step if bias and not (bias[0].quantization or is_float(bias[0].dtype)) else 1
        largest = 1.001 * (x.magnitude * self.gain(weights) + offset) + step
        if largest / step <= INT32_MAX and (scaled_axes(x) or scaled_axes(weights)):
            largest = max(largest, 256 * step)  # finer than any channel's own step
            return Quantization.holding(-largest, largest)
        if largest / step <= INT32_MAX:
            return Quantization(INT32, step, 0, (-int(largest / step), int(largest / step)))
        return Quantization.spanning(largest) if _is_wide(x, weights) else Quantization(INT32, step)

    def summed_axes(self, weights: Tensor) -> tuple[int, ...]:
        return tuple(range(1, weights.rank))

    def gain(self, weights: Tensor) -> float:
        """The most that a result can change, if no input changes by more than 1."""
        axes = self.summed_axes(weights)
        if weights.is_constant:
            return abs(self.alpha) * float(np.abs(weights.values).sum(axes).max())
        return abs(self.alpha) * weights.magnitude * math.prod(weights.shape[k] for k in axes)

    def error(self, *inputs: Approximation) -> float:
        x, weights, *_ = inputs
        terms = math.prod(weights.tensor.shape[k] for k in self.summed_axes(weights.tensor))
        from_input = x.error * self.gain(weights.tensor) if x.error else 0.0
        return from_input + abs(self.alpha) * weights.error * terms * x.tensor.magnitude

    def has_integer_form(self, x: Tensor, weights: Tensor, *bias: Tensor) -> bool:
        return bool(x.quantization and weights.quantization) and all(b.is_constant for b in bias)

    def runs_in_integers(self, x: Tensor, weights: Tensor, *bias: Tensor) -> bool:
        """If not, the operands are dequantized. A bias of plain integers cannot be."""
        integers = bool(self.quantization) and self.has_integer_form(x, weights, *bias)
        has_reals = all(each.quantization or is_float(each.dtype) for each in bias)
        require(integers or has_reals, "its bias of integers is not one constant for each channel")
        return integers

    def _sum_step(self, input_scale: Any, weight_scales: Any) -> Any:
        return np.float32(self.alpha) * np.float32(input_scale) * np.float32(weight_scales)

    def integer_product(
        self, builder: Builder, op: ArrayProduct, x: Tensor, weights: Tensor, *bias: Tensor
    ) -> Tensor:
        """The quantized result, by `op` on operands that have the shapes that it takes."""
        assert self.quantization
        to, axis, is_wide = self.quantization, op.channel_axis % weights.rank, _is_wide(x, weights)
        require(not scaled_axes(x), "its input has more than one scale or zero point")
        require(scaled_axes(weights) <= {axis}, "its weights' scales vary within an output channel")
        input_scale, input_zero = (np.ravel(part)[0] for part in (x.grid.scale, x.grid.zero_point))
        scales, zeros = (
            _per_channel(np.broadcast_to(part, weights.shape), axis)
            for part in (weights.grid.scale, weights.grid.zero_point)
        )
        if zeros.ndim:  # the array subtracts one zero point, but it multiplies wider weights
            centred = weights.stored.astype(INT16) - weights.grid.zero_point
            weights, zeros = builder.constant(centred, INT16), np.zeros((), int)
        op = replace(op, input_zero=int(input_zero), weight_zero=int(zeros), element=to.dtype)
        step = self._sum_step(input_scale, scales)
        ratio = np.float64(input_scale) * np.float64(scales) / to.scale
        steps = [self._integer_bias(each, step, weights.shape[axis]) for each in bias]

        wraps = not is_wide or (builder.runtime.is_tflite and bias and bias[0].dtype == INT32)
        if not wraps and _largest_sum(op, x, weights, *steps) > INT32_MAX:
            return _by_planes(builder, op, x, weights, steps, self.alpha * ratio, to)
        fits = all(np.all(np.abs(each + 0.5) <= INT32_MAX + 0.5) for each in steps)
        require(fits, "its bias does not fit in 32 bits")
        inputs = (x, weights, *(builder.constant(each, INT32) for each in steps))
        if builder.runtime.is_tflite and not (wraps or self.rounds_once):
            return _in_one_product(builder, op, inputs, ratio, to)
        if self.rounds_once:
            how = litert.rounded_once(ratio, to, _largest_sum(op, x, weights), *steps)
        elif builder.runtime.is_tflite:
            how = tflite.requantization(ratio, to)
        elif to.dtype == INT32 and not to.zero_point and np.all(step == to.scale):
            how = Requantization(low=to.range[0], high=to.range[1])  # float32 would drop low bits
        else:
            how = onnxruntime.requantization(step / np.float32(to.scale), to)
        return builder.add(replace(op, requantization=how), *inputs)

    def _integer_bias(self, bias: Tensor, step: np.ndarray, channels: int) -> np.ndarray:
        require(
            bias.size in (1, channels) and math.prod(bias.shape[:-1]) == 1,
            f"its bias has shape {bias.shape}, for {channels} channels",
        )
        steps = bias.stored.astype(np.float64) - bias.grid.zero_point
        if bias.quantization or is_float(bias.dtype):
            ratio = self.beta * np.float64(bias.grid.scale) / step
            # A quantizer's scale for the bias is the sum's, but for its rounding.
            steps = np.where(steps, np.rint(steps * np.where(abs(ratio - 1) < 1e-6, 1, ratio)), 0)
        return np.broadcast_to(steps.ravel(), channels)


def _is_wide(x: Tensor, weights: Tensor) -> bool:
    return max(x.dtype.itemsize, weights.dtype.itemsize) > 1


def _per_channel(values: np.ndarray, axis: int) -> np.ndarray:
    """One value for each index of `axis`, or one for all."""
    column = values[tuple(slice(None) if k == axis else 0 for k in range(values.ndim))]
    return column if np.ptp(column) else np.asarray(column[0])


def _weight_sums(op: ArrayProduct, x: Tensor, weights: Tensor) -> Any:
    """For each output channel, the most that the magnitudes of its weights can add up to."""
    if not weights.is_constant:
        return x.shape[-1] * max(abs(end - op.weight_zero) for end in limits(weights.dtype))
    magnitudes = np.abs(weights.stored.astype(INT32) - op.weight_zero)
    summed = tuple(range(1, weights.rank)) if op.channel_axis == 0 else -2
    return magnitudes.sum(summed, np.int64)


def _largest_sum(op: ArrayProduct, x: Tensor, weights: Tensor, bias: Any = 0) -> float:
    largest_input = max(abs(end - op.input_zero) for end in limits(x.dtype))
    return float(np.max(largest_input * _weight_sums(op, x, weights) + np.abs(bias)))


def _in_one_product(
    builder: Builder, op: ArrayProduct, inputs: tuple[Tensor, ...], ratio: Any, to: Quantization
) -> Tensor:
    """A product whose 64-bit sums are known to fit in 32 bits."""
    multiplier, shift = wide_sums.scaling(ratio)
    if np.all(shift <= wide_sums.ONE_ROUNDING):
        how = wide_sums.rounding(to, multiplier, shift)
        return builder.add(replace(op, requantization=how), *inputs)
    how = Requantization(multiplier=multiplier, shift=shift - 1)
    halves = builder.add(replace(op, requantization=how, element=INT32), *inputs)
    return compute(builder, wide_sums.rounding(to, 1, 1).of(halves), to.dtype)


def _planes(builder: Builder, x: Tensor, zero_point: int) -> list[tuple[Tensor, int]]:
    """An operand's bytes as operands of their own, the low one first, with their zero points."""
    if x.dtype.itemsize == 1:
        return [(x, zero_point)]
    high = compute(builder, VectorOp(x, shift=8), INT8 if x.dtype.kind == "i" else _UINT8)
    return [(compute(builder, VectorOp(x), _UINT8), zero_point & 255), (high, zero_point >> 8)]


def _by_planes(
    builder: Builder,
    op: ArrayProduct,
    x: Tensor,
    weights: Tensor,
    bias: list[np.ndarray],
    ratio: Any,
    to: Quantization,
) -> Tensor:
    """A product whose sums may pass 32 bits. The array multiplies bytes in any case, so it takes
    no longer to keep the sums of each pair of byte planes apart."""
    require(to.dtype.itemsize <= 2, "its sums may not fit in its result")
    limit = 1 << wide_sums.SUM_BITS
    require(_largest_sum(op, x, weights, *bias) < limit, "its sums may not fit in 48 bits")
    depth = math.prod(weights.shape[1:]) if op.channel_axis == 0 else x.shape[-1]
    per_plane = 2 * 255 * depth if weights.dtype.itemsize > 1 else _weight_sums(op, x, weights)
    require(256 * np.max(per_plane) + (1 << 16) <= INT32_MAX, "its sums have too many terms")

    high_bias, low_bias = np.divmod(np.asarray(bias[0] if bias else 0, np.int64), 1 << 16)
    parts: dict[int, Tensor | VectorOp] = {}
    for (i, (a, a_zero)), (j, (b, b_zero)) in itertools.product(
        enumerate(_planes(builder, x, op.input_zero)),
        enumerate(_planes(builder, weights, op.weight_zero)),
    ):
        plain = replace(op, input_zero=a_zero, weight_zero=b_zero, element=INT32)
        biases = [builder.constant(low_bias, INT32)] if bias and not parts else []
        sums = builder.add(plain, a, b, *biases)
        parts[i + j] = VectorOp(sums, bias=parts[i + j]) if i + j in parts else sums
    return compute(builder, wide_sums.requantize(to, [*parts.values()], high_bias, ratio), to.dtype)
