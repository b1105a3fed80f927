"""Transposed convolutions, as ordinary ones that multiply no inserted zeros.

With a stride of s, every s-th output along an axis meets the same taps of the kernel. Those outputs
are a *phase*, and each phase is a convolution of the input with its own taps. The phases are then
interleaved.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ir import FLOAT32, Builder, Shape, Tensor, Window, example, require
from ..ir.graph import MAX_OPERATIONS
from ..numerics import float_math
from .conv import Conv, conv_shape, convolve_from
from .movement import broadcast_to, concat, cut, reshape, transpose
from .product import Linear, rearranged, scaled_axes
from .vector import apply


class _Phases(NamedTuple):
    """Neighbouring phases of one axis that read the same inputs, and so can be the channels of one
    convolution. Output q of phase p is `Σ kernel[taps[p][j]] · input[q + offsets[j]]`."""

    offsets: range
    taps: list[list[int]]


_KERNELS = np.cos(np.arange(6 * 3 * 4 * 5, dtype=FLOAT32)).reshape(6, 3, 4, 5)


@example(
    (2, 3, 4, 5),
    _KERNELS,
    _KERNELS[:, 0, 0, 0],
    window=Window(size=(3, 4), stride=(2, 2), before=(1, 0)),
    pixels=(5, 10),
)
@example(
    (1, 3, 2, 4),
    _KERNELS[:, :2, :1, :2],
    window=Window(size=(2, 1), stride=(2, 3), dilation=(2, 1)),
    pixels=(7, 6),
)
@dataclass(frozen=True, kw_only=True)
class ConvTranspose(Linear):
    """Each input pixel adds its product with the weights to a window of the result, which has so
    many `pixels`. The weights and the bias are as `Conv`'s.

    The windows are those of a convolution over the result. The padding after it is ignored.
    """

    window: Window
    pixels: Shape

    def shape(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        fits = len(self.pixels) == image.rank - 2 and min(self.pixels, default=0) > 0
        require(fits, f"its result would have {self.pixels} pixels")
        require(weights.is_constant, "its weights are not a constant")
        padded = self.window.padded_same(image.shape[1:-1])  # so that any kernel fits
        batch, *_, channels = conv_shape(padded, image, weights)
        require(not bias or bias.size in (1, channels), "its bias does not fit its weights")
        return (batch, *self.pixels, channels)

    def evaluate(self, image: np.ndarray, weights: np.ndarray, bias: Any = 0) -> np.ndarray:
        window, (batch, *sizes, _), depth = self.window, image.shape, weights.shape[-1]
        y = np.zeros((batch, *self.pixels, len(weights)))
        grouped = image.reshape(*image.shape[:-1], -1, depth)
        for tap in np.ndindex(window.size):
            kernel = weights[(slice(None), *tap)].reshape(grouped.shape[-2], -1, depth)
            sums = np.einsum("...gi,goi->...go", grouped, kernel).reshape(batch, *sizes, -1)
            places = []
            for k, size in enumerate(sizes):
                first = tap[k] * window.dilation[k] - window.before[k]
                index = first + window.stride[k] * np.arange(size)
                inside = (index >= 0) & (index < self.pixels[k])
                sums = sums.compress(inside, k + 1)
                places.append(index[inside])
            y[np.ix_(range(batch), *places)] += sums
        return y + bias

    def has_integer_form(self, x: Tensor, weights: Tensor, *bias: Tensor) -> bool:
        return super().has_integer_form(x, weights, *bias) and scaled_axes(weights) <= {0}

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> Tensor | None:
        return self.decompose(builder, *inputs) if self.runs_in_integers(*inputs) else None

    def decompose(self, builder: Builder, image: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        if bias and not bias[0].is_constant:
            return apply(builder, float_math.add, builder.add(self, image, weights), *bias)
        (batch, *_, channels), rank = self.shape(image, weights), self.window.rank
        # A group's outputs must stay side by side, so its phases cannot be.
        is_dense = image.shape[-1] == weights.shape[-1]
        axes = [self._phases(axis, image.shape[axis + 1], joins=is_dense) for axis in range(rank)]
        joined, runs = [len(axis[0].taps) for axis in axes], [*map(len, axes)]
        strides = [n * count for n, count in zip(joined, runs, strict=True)]
        counts = [-(-size // stride) for size, stride in zip(self.pixels, strides, strict=True)]
        parts = [
            self._convolution(builder, phases, counts, image, weights, *bias)
            for phases in itertools.product(*axes)
        ]
        y = reshape(builder, concat(builder, parts, 0), (*runs, batch, *counts, *joined, channels))
        interleaved = (axis for k in range(rank) for axis in (rank + 1 + k, k, 2 * rank + 1 + k))
        order = (rank, *interleaved, y.rank - 1)
        moved = [axis for axis in order if y.shape[axis] > 1]
        y = y if moved == sorted(moved) else transpose(builder, y, order)
        y = reshape(builder, y, (batch, *np.multiply(counts, strides).tolist(), channels))
        return cut(builder, y, dict(enumerate(map(range, self.pixels), 1)))

    def _phases(self, axis: int, size: int, *, joins: bool) -> list[_Phases]:
        """The phases of an axis of `size` inputs, in runs of equal length."""
        window, pixels = self.window, self.pixels[axis]
        dilation, before = window.dilation[axis], window.before[axis]
        # One input has no neighbour, so each output can be a phase with at most one tap.
        stride = window.stride[axis] if size > 1 else before + pixels + window.reach(axis)
        count, step = -(-pixels // stride), dilation // math.gcd(dilation, stride)
        require(min(stride, pixels) <= MAX_OPERATIONS, "its stride is too large")
        found: list[dict[int, int]] = [{} for _ in range(min(stride, pixels))]
        for tap in reversed(range(window.size[axis])):
            lag, phase = divmod(tap * dilation - before, stride)
            if phase < len(found) and -size < lag < count:  # else it meets only padding
                found[phase][-lag] = tap
        lengths = (len([*run]) for _, run in itertools.groupby(found, list))
        length = math.gcd(*lengths) if joins else 1
        return [
            _Phases(
                range(min(found[first], default=0), max(found[first], default=-1) + 1, step),
                [[*taps.values()] for taps in found[first : first + length]],
            )
            for first in range(0, len(found), length)
        ]

    def _convolution(
        self,
        builder: Builder,
        phases: Sequence[_Phases],
        counts: Sequence[int],
        image: Tensor,
        weights: Tensor,
        *bias: Tensor,
    ) -> Tensor:
        """So many outputs of a run of phases on each axis, with the channels (*phase, output)."""
        joined, rank = math.prod(len(each.taps) for each in phases), len(phases)
        shape = (image.shape[0], *counts, joined * weights.shape[0])
        if is_blank := not all(each.offsets for each in phases):  # one pixel of the bias will do
            zeros = np.full(
                (*[1] * (rank + 1), image.shape[-1]), image.grid.zero_point, image.dtype
            )
            image, counts = Tensor.constant("zeros", zeros, image.quantization), [1] * rank
            phases = [_Phases(range(1), [[0]] * len(each.taps)) for each in phases]

        def kernels(whole: Any) -> np.ndarray:
            boxes = itertools.product(*(each.taps for each in phases))
            return np.concatenate([whole[(slice(None), *np.ix_(*taps))] for taps in boxes])

        window = Window(
            size=tuple(len(each.offsets) for each in phases),
            stride=(1,) * rank,
            dilation=tuple(each.offsets.step for each in phases),
        )
        biases = (rearranged(each, lambda row: np.resize(row, shape[-1])) for each in bias)
        inputs = (image, rearranged(weights, kernels), *biases)
        conv = Conv(window=window, quantization=self.quantization)
        y = convolve_from(builder, conv, inputs, [each.offsets.start for each in phases], counts)
        return broadcast_to(builder, y, shape) if is_blank else y
