"""Sums and maxima over the windows of an image that has its channels last.

A small window is one primitive, with a kernel for each way in which the borders clip it. Both that
and its work for each output grow with the window, so a large one goes axis by axis over a padded
image, and builds long windows from short ones.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import INT32_MIN, Reduction

from ..ir import Builder, Primitive, Requantization, Roles, Window, require
from ..ir.types import INT32, Shape, Tensor, is_float, limits
from ..numerics import formula
from .conv import as_nhwc
from .elementwise import ADD, MAX
from .movement import ConstantPad, cut, parallel_but, reinterpret, reshape

_MAX_BORDER_CASES = 1 << 12
_SMALL = 25
"""The most border cases, and the most reads of each input, of a window that is one primitive."""
_RADIX = 8
"""How many short windows make a longer one."""


def pooled_shape(window: Window, image: Tensor) -> Shape:
    return (image.shape[0], *window.output_shape(image.shape[1:-1]), image.shape[-1])


def window_sums(window: Window, image: np.ndarray) -> Any:
    return sum(seen for _, seen in window.taps(image, padding=0))


def window_maxima(window: Window, image: np.ndarray) -> np.ndarray:
    least = -np.inf if image.dtype.kind == "f" else max(INT32_MIN, np.iinfo(image.dtype).min)
    return np.max([seen for _, seen in window.taps(image, padding=least)], axis=0)


def _counts(window: Window, image: Tensor) -> set[int]:
    """The numbers of elements that the windows have inside the image."""
    heights, widths = ({span.taps for span in window.spans(image.shape[1:3], k)} for k in (0, 1))
    require(len(heights) * len(widths) <= _MAX_BORDER_CASES, "its padding is too large")
    return {height * width for height in heights for width in widths}


@dataclass(frozen=True, kw_only=True)
class WindowReduce(Primitive):
    """The sum or the maximum of `each` element of a window that lies inside an NHWC image.

    `finish` then requantizes it, by the number of those elements. The result is `element`.
    With a `padding`, the integers outside the image count too, and have that value.
    """

    window: Window
    reduction: Reduction
    each: Requantization
    finish: Mapping[int, Requantization] | None = None
    element: np.dtype
    padding: int | None = None

    def shape(self, image: Tensor) -> Shape:
        require(image.rank == 4, f"its input has shape {image.shape}, not four axes")
        counts = set(map(self.counted, _counts(self.window, image)))
        require(not self.finish or counts <= self.finish.keys(), "a window has no requantization")
        return pooled_shape(self.window, image)

    def dtype(self, image: Tensor) -> np.dtype:
        return self.element

    def counted(self, inside: int) -> int:
        """The number of elements that count, in a window that has so many inside the image."""
        return inside if self.padding is None else math.prod(self.window.size)

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        if self.padding is not None:
            widths = (0, 0), *zip(self.window.before, self.window.after, strict=True), (0, 0)
            inner = replace(self.window, before=(0, 0), after=(0, 0))
            padded = np.pad(image, widths, constant_values=self.padding)
            return replace(self, window=inner, padding=None).evaluate(padded)
        combine = window_sums if self.reduction == Reduction.SUM else window_maxima
        result = totals = combine(self.window, formula.requantize(image, self.each))
        counts = window_sums(self.window, np.ones((1, *image.shape[1:3], 1), int))
        for count, how in (self.finish or {}).items():
            result = np.where(counts == count, formula.requantize(totals, how), result)
        return result

    def roles(self, image: Tensor) -> Roles:
        return [parallel_but(image, (1, 2))]


def taps_inside(window: Window, image: Tensor) -> np.ndarray:
    """The number of elements inside the image in each window. It broadcasts against the result."""
    counts = np.ones((), np.int64)
    for axis in range(window.rank):
        taps = [span.taps for span in window.spans(image.shape[1:-1], axis) for _ in span.outputs]
        counts = np.multiply.outer(counts, taps if np.ptp(taps) else taps[:1])
    return counts[..., None]


def is_small(window: Window, image: Tensor) -> bool:
    pixels = image.shape[1:-1]
    spans = [window.spans(pixels, axis) for axis in range(window.rank)]
    reads = math.prod(sum(span.taps * len(span.outputs) for span in axis) for axis in spans)
    cases = math.prod(map(len, spans))
    return window.rank <= 2 and cases <= _SMALL and reads <= _SMALL * math.prod(pixels)


def in_one_step(builder: Builder, op: WindowReduce, image: Tensor) -> Tensor:
    """`op`, whose window may have one axis."""
    flat = replace(op, window=op.window.in_two_dimensions())
    y = builder.add(flat, reshape(builder, image, as_nhwc(image.shape)))
    return reshape(builder, y, pooled_shape(op.window, image))


def reduce_windows(
    builder: Builder,
    image: Tensor,
    window: Window,
    reduction: Reduction,
    each: Requantization | None = None,
) -> Tensor:
    """Of any window, and of the elements as they are stored. `each` may clamp them for a maximum.

    Sums of integers are int32.
    """
    x, floats, sums = reinterpret(builder, image, None), is_float(image.dtype), Reduction.SUM
    op = WindowReduce(
        window=window,
        reduction=reduction,
        each=each or (Requantization.of_floats() if floats else Requantization()),
        element=INT32 if reduction == sums and not floats else x.dtype,
    )
    if is_small(window, x):
        return in_one_step(builder, op, x)
    neutral = 0 if reduction == sums else -math.inf if floats else limits(x.dtype)[0]
    shape = pooled_shape(window, x)
    for axis in range(1, window.rank + 1):
        size, count, inner = x.shape[axis], shape[axis], x.shape[axis + 1 :]
        along = _clipped(window.of_axes([axis - 1]), size, count)
        if along == Window().of_axes([0]) and count == size and axis < window.rank:
            continue
        x = reshape(builder, x, (math.prod(shape[:axis]), size, math.prod(inner[:-1]), inner[-1]))
        if any(widths := (along.before[0], along.after[0])):
            x = builder.add(ConstantPad({1: widths}, neutral), x)
        x = _slide(builder, op, x, along.size[0], along.stride[0], along.dilation[0], count)
        x = reshape(builder, x, (*shape[: axis + 1], *inner))
    return x


def _clipped(window: Window, size: int, count: int) -> Window:
    """A window of one axis, without the taps that meet only padding in all `count` places."""
    (stride,), (dilation,), (before,) = window.stride, window.dilation, window.before
    first = max(-(((count - 1) * stride - before) // dilation), 0)
    past = min((before + size - 1) // dilation + 1, window.size[0])
    window = replace(window, size=(past - first,), before=(before - first * dilation,))
    if window.before[0] < 0:  # its first tap would start inside the image
        window = replace(window, size=(past - first + 1,), before=(window.before[0] + dilation,))
    return window.padded_to([size], [count])


def _slide(
    builder: Builder, op: WindowReduce, x: Tensor, taps: int, stride: int, gap: int, count: int
) -> Tensor:
    """The first `count` windows along the height of `x`, which need no padding."""

    def directly(taps: int, stride: int) -> Tensor:
        window = Window(size=(taps, 1), stride=(stride, 1), dilation=(gap, 1))
        return builder.add(replace(op, window=window), x)

    if taps * count <= 2 * _RADIX * x.shape[1]:  # two passes and a remainder would read as much
        return cut(builder, directly(taps, stride), {1: range(count)})
    blocks, rest = divmod(taps, _RADIX)
    y = _slide(builder, op, directly(_RADIX, 1), blocks, stride, _RADIX * gap, count)
    if not rest:
        return y
    tail = cut(builder, x, {1: range(blocks * _RADIX * gap, x.shape[1])})
    ends = _slide(builder, op, tail, rest, stride, gap, count)
    return builder.add(ADD if op.reduction == Reduction.SUM else MAX, y, ends)
