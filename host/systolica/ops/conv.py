"""Convolutions. Images have their channels last, and weights are (outputs, *kernel, inputs).

The groups follow from the shapes: weights with fewer input channels than the image make a grouped
convolution, and with one a depthwise convolution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..ir import FLOAT32, Builder, Role, Roles, Shape, Tensor, Window, example, require
from ..numerics import float_math, formula
from .matmul import MatMul
from .movement import ConstantPad, concat, cut, reshape, transpose
from .product import ArrayProduct, Linear, rearranged, reshaped, scaled_axes
from .vector import apply


def conv_shape(window: Window, image: Tensor, weights: Tensor) -> Shape:
    fits = image.rank == weights.rank == window.rank + 2 and weights.shape[1:-1] == window.size
    require(fits and weights.size, f"weights of shape {weights.shape} do not fit {image.shape}")
    groups, rest = divmod(image.shape[-1], weights.shape[-1])
    require(
        groups and not rest and weights.shape[0] % groups == 0,
        f"weights of shape {weights.shape} do not fit {image.shape[-1]} input channels",
    )
    return (image.shape[0], *window.output_shape(image.shape[1:-1]), weights.shape[0])


def _convolve(window: Window, image: np.ndarray, weights: np.ndarray) -> Any:
    depth, total = weights.shape[-1], 0
    groups = image.shape[-1] // depth
    for tap, seen in window.taps(image, padding=0):
        kernel = np.moveaxis(weights, 0, -2)[tap].reshape(groups, -1, depth)
        sums = np.einsum("pgi,goi->pgo", seen.reshape(-1, groups, depth), kernel)
        total = total + sums.reshape(*seen.shape[:-1], -1)
    return total


def as_nhwc(shape: Shape) -> Shape:
    """The shape of an image with one spatial axis, as that of one that is a pixel high."""
    return (shape[0], *(1, *shape[1:-1])[-2:], shape[-1])


@dataclass(frozen=True, kw_only=True)
class ArrayConv(ArrayProduct):
    """The convolution of an NHWC image with constant weights. Padding adds nothing."""

    window: Window = Window()
    channel_axis = 0

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel maps to one pixel, so that the image is just a matrix."""
        window = self.window
        return window.size == window.stride == (1, 1) and window.before == window.after == (0, 0)

    def shape(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        require(self.window.rank == 2, "its window does not have two axes")
        require(weights.is_constant, "its weights are not a constant")
        return conv_shape(self.window, image, weights)

    def evaluate(self, image: np.ndarray, weights: np.ndarray, bias: Any = 0) -> np.ndarray:
        sums = _convolve(self.window, *self.operands(image, weights))
        return formula.requantize(sums + bias, self.requantization)

    def roles(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Roles:
        channels: int | Role = Role.WHOLE
        depth = Role.WHOLE
        if image.shape[3] == weights.shape[3]:
            channels = depth = Role.SUMMED
        elif image.shape[3] == weights.shape[0] and weights.shape[3] == 1:
            channels = 3
        roles: Roles = [(0, Role.WHOLE, Role.WHOLE, channels), (3, Role.WHOLE, Role.WHOLE, depth)]
        grouped = channels == Role.WHOLE  # a part of the outputs would make other groups
        if grouped:
            roles[1] = (Role.WHOLE,) * 4
        return [*roles, (Role.WHOLE if grouped else 3,)] if bias else roles

    def macs(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> int:
        return math.prod(self.shape(image, weights)) * math.prod(weights.shape[1:])


_KERNELS = np.sin(np.arange(6 * 3 * 2 * 5, dtype=FLOAT32)).reshape(6, 3, 2, 5)
_CUBE = Window(
    size=(3, 2, 3), stride=(2, 1, 1), dilation=(1, 2, 1), before=(1, 0, 1), after=(1,) * 3
)


@example((1, 7, 6, 5), _KERNELS, window=Window(size=(3, 2), stride=(2, 1), before=(1, 1)))
@example((2, 7, 6, 6), _KERNELS[..., :1], _KERNELS[:, 0, 0, 0], window=Window(size=(3, 2)))
@example((2, 4, 5, 3, 2), _KERNELS.reshape(10, 3, 2, 3, 1), window=_CUBE)
@example((1, 7, 6, 4), (6, 3, 2, 2), (6,), window=Window(size=(3, 2), stride=(1, 2), after=(1, 1)))
@dataclass(frozen=True, kw_only=True)
class Conv(Linear):
    """The convolution of an image with weights, plus a bias if there is a third input."""

    window: Window

    def shape(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        shape = conv_shape(self.window, image, weights)
        require(not bias or bias.size in (1, shape[-1]), "its bias does not fit its weights")
        return shape

    def evaluate(self, image: np.ndarray, weights: np.ndarray, bias: Any = 0) -> np.ndarray:
        return _convolve(self.window, image, weights) + bias

    def has_integer_form(self, x: Tensor, weights: Tensor, *bias: Tensor) -> bool:
        return super().has_integer_form(x, weights, *bias) and scaled_axes(weights) <= {0}

    def decompose(self, builder: Builder, image: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        if bias and not bias[0].is_constant:
            return apply(builder, float_math.add, builder.add(self, image, weights), *bias)
        if not weights.is_constant:
            y = self.by_patches(builder, image, weights, *bias)
        elif self.window.rank > 2:
            y = self._by_slices(builder, image, weights, *bias)
        else:
            x = reshape(builder, image, as_nhwc(image.shape))
            kernels = reshaped(builder, weights, as_nhwc(weights.shape))
            window = self.window.in_two_dimensions()
            if self.quantization:
                y = self.integer_product(builder, ArrayConv(window=window), x, kernels, *bias)
            else:
                biases = (builder.constant(np.resize(b.stored, weights.shape[0])) for b in bias)
                y = builder.add(ArrayConv.of_floats(window=window), x, kernels, *biases)
        return reshape(builder, y, self.shape(image, weights))

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> Tensor | None:
        return self.decompose(builder, *inputs) if self.runs_in_integers(*inputs) else None

    def _by_slices(self, builder: Builder, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        """A volume, as a convolution that has one axis less."""
        window, rank = self.window, self.window.rank
        if window.of_axes([rank - 1]) == window.of_axes([rank - 2]) == Window().of_axes([0]):
            # Its last two axes are pointwise, and so are one.
            x = reshape(builder, x, (*x.shape[:-3], math.prod(x.shape[-3:-1]), x.shape[-1]))
            kernels = reshaped(builder, weights, (*weights.shape[:-2], weights.shape[-1]))
            window = window.of_axes(range(rank - 1))
        else:
            x = unfold(builder, x, window, 0, groups=x.shape[-1] // weights.shape[-1])
            x = reshape(builder, x, (math.prod(x.shape[:2]), *x.shape[2:]))
            shape = (weights.shape[0], *window.size[1:], -1)
            kernels = rearranged(weights, lambda each: np.moveaxis(each, 1, -2).reshape(shape))
            window = window.of_axes(range(1, rank))
        return builder.add(replace(self, window=window), x, kernels, *bias)

    def by_patches(self, builder: Builder, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        """Computed weights, as a matrix product for each group with its windows (im2col)."""
        groups, depth = x.shape[-1] // weights.shape[-1], math.prod(weights.shape[1:])
        for axis in reversed(range(self.window.rank)):
            x = unfold(builder, x, self.window, axis, groups=groups)
        patches = reshape(builder, x, (math.prod(x.shape[:-1]), groups, depth))
        matrices = reshape(builder, weights, (groups, weights.shape[0] // groups, depth))
        operands = transpose(builder, patches, (1, 0, 2)), transpose(builder, matrices, (0, 2, 1))
        biases = [reshaped(builder, b, (groups, 1, -1) if b.size > 1 else (1,)) for b in bias]
        product = MatMul(quantization=self.quantization)
        if not (self.quantization and bias and groups > 1):
            return transpose(builder, builder.add(product, *operands, *biases), (1, 0, 2))
        parts = []  # an integer product takes one row of biases
        for group in range(groups):
            left, right = (cut(builder, x, {0: range(group, group + 1)}) for x in operands)
            row = rearranged(biases[0], partial(np.take, indices=group, axis=0, mode="clip"))
            parts.append(builder.add(product, left, right, row))
        return concat(builder, parts, 2)


def unfold(
    builder: Builder, x: Tensor, window: Window, axis: int, *, groups: int = 1, padding: float = 0
) -> Tensor:
    """An image in which each pixel has all that its window sees along one spatial `axis`.

    The channels are in the order (group, tap, channel).
    """
    along, size = window.of_axes([axis]), x.shape[axis + 1]
    (count,), (stride,), (dilation,) = along.output_shape([size]), along.stride, along.dilation
    along = along.padded_to([size], [count])
    if any(widths := (along.before[0], along.after[0])):
        x = builder.add(ConstantPad({axis + 1: widths}, padding + x.grid.zero_point), x)
    x = reshape(builder, x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    taps = [
        cut(builder, x, {axis + 1: range(first, first + (count - 1) * stride + 1, stride)})
        for first in range(0, along.reach(0), dilation)
    ]
    y = concat(builder, taps, x.rank - 1)
    return reshape(builder, y, (*y.shape[:-2], math.prod(y.shape[-2:])))


def convolve_from(
    builder: Builder,
    conv: Conv,
    inputs: Sequence[Tensor],
    starts: Sequence[int],
    outputs: Sequence[int],
) -> Tensor:
    """So many `outputs` of a convolution with a stride of 1, whose first window is at the indices
    `starts`. The image is padded or cropped as that requires, and some window must touch it."""
    (image, *rest), window = inputs, conv.window
    seen = {
        axis + 1: range(max(start, 0), min(start + count + window.reach(axis) - 1, size))
        for axis, (start, count, size) in enumerate(
            zip(starts, outputs, image.shape[1:-1], strict=True)
        )
    }
    x = cut(builder, image, seen)
    window = replace(window, before=tuple(max(-start, 0) for start in starts))
    return builder.add(replace(conv, window=window.padded_to(x.shape[1:-1], outputs)), x, *rest)
