"""Pools over images that have their channels last."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import INT32_MIN, Reduction

from ..ir import Builder, Operator, Primitive, Requantization, Roles, Window, example, require
from ..ir.types import Quantization, Shape, Tensor, is_float
from ..numerics import formula, onnxruntime, tflite
from .conv import as_nhwc
from .division import Div
from .movement import parallel_but, reshape
from .rearrange import Pad

MAX_WINDOW = 1 << 22
_MAX_BORDER_CASES = 1 << 12


def _shape(window: Window, image: Tensor) -> Shape:
    return (image.shape[0], *window.output_shape(image.shape[1:-1]), image.shape[-1])


def _window_sums(window: Window, image: np.ndarray) -> Any:
    return sum(seen for _, seen in window.taps(image, padding=0))


def _window_maxima(window: Window, image: np.ndarray) -> np.ndarray:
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
    """

    window: Window
    reduction: Reduction
    each: Requantization
    finish: Mapping[int, Requantization] | None = None
    element: np.dtype

    def shape(self, image: Tensor) -> Shape:
        require(image.rank == 4, f"its input has shape {image.shape}, not four axes")
        counts = _counts(self.window, image)
        require(not self.finish or counts <= self.finish.keys(), "a window has no requantization")
        return _shape(self.window, image)

    def dtype(self, image: Tensor) -> np.dtype:
        return self.element

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        combine = _window_sums if self.reduction == Reduction.SUM else _window_maxima
        result = totals = combine(self.window, formula.requantize(image, self.each))
        counts = _window_sums(self.window, np.ones((1, *image.shape[1:3], 1), int))
        for count, how in (self.finish or {}).items():
            result = np.where(counts == count, formula.requantize(totals, how), result)
        return result

    def roles(self, image: Tensor) -> Roles:
        return [parallel_but(image, (1, 2))]


_WINDOW = Window(size=(3, 2), stride=(2, 1), before=(1, 0), after=(1, 1))


@example((2, 7, 6, 5), window=_WINDOW)
@dataclass(frozen=True)
class MaxPool(Operator):
    """The largest element of each window that lies inside the image."""

    window: Window
    selects = True

    def shape(self, image: Tensor) -> Shape:
        return _shape(self.window, image)

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        return _window_maxima(self.window, image)

    def decompose(self, builder: Builder, image: Tensor) -> Tensor:
        each = Requantization.of_floats() if is_float(image.dtype) else Requantization()
        if self.quantization:  # the same grid, in narrower bounds
            each = Requantization(low=self.quantization.range[0], high=self.quantization.range[1])
        window = self.window.in_two_dimensions()
        op = WindowReduce(window=window, reduction=Reduction.MAX, each=each, element=image.dtype)
        y = builder.add(op, reshape(builder, image, as_nhwc(image.shape)))
        return reshape(builder, y, self.shape(image))


@example((2, 7, 6, 5), window=_WINDOW)
@example((1, 8, 6, 3), window=replace(_WINDOW, ceil_mode=True), counts_padding=True)
@dataclass(frozen=True)
class AveragePool(Operator):
    """The mean of each window's elements inside the image, or with `counts_padding` inside the
    padded image, whose padding is zeros."""

    window: Window
    counts_padding: bool = False

    def shape(self, image: Tensor) -> Shape:
        return _shape(self.window, image)

    def _padding(self) -> tuple[Pad, "AveragePool"]:
        """The same as a pool with no padding, of an image that holds it."""
        window, none = self.window, (0,) * self.window.rank
        pad = Pad(dict(enumerate(zip(window.before, window.after, strict=True), 1)))
        inner = replace(window, before=none, after=none)
        return pad, replace(self, window=inner, counts_padding=False)

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        if not self.counts_padding:
            return _window_sums(self.window, image) / _window_sums(self.window, np.ones_like(image))
        (pad, pool), counts = self._padding(), self.window.output_shape(image.shape[1:-1])
        return pool.evaluate(pad.evaluate(image))[(slice(None), *map(slice, counts))]

    def wide_quantization(self, image: Tensor) -> Quantization | None:
        return Quantization.spanning(image.grid.largest) if image.dtype.itemsize == 1 else None

    def decompose(self, builder: Builder, image: Tensor) -> Tensor:
        if self.counts_padding and self._overhangs(image):  # which does not count
            pad, pool = self._padding()
            padded = builder.add(pad, image)
            window = pool.window.padded_to(padded.shape[1:-1], self.shape(image)[1:-1])
            return builder.add(replace(pool, window=window), padded)
        x, window = reshape(builder, image, as_nhwc(image.shape)), self.window.in_two_dimensions()
        counts, whole = _counts(window, x), math.prod(window.size)
        require(max(counts) <= MAX_WINDOW, "its window is too large")
        divisors = {count: whole if self.counts_padding else count for count in counts}
        if (
            self.exact
            and not self.quantization
            and any(n.bit_count() > 1 for n in divisors.values())
        ):
            return reshape(builder, _exact_means(builder, x, window, divisors), self.shape(image))
        finish = {count: self._division(builder, x, n) for count, n in divisors.items()}
        each = Requantization.of_floats()
        if self.quantization:  # TFLite averages the stored values, zero point and all
            each = Requantization(offset=0 if builder.runtime.is_tflite else -x.grid.zero_point)
        element = self.quantization.dtype if self.quantization else x.dtype
        op = WindowReduce(
            window=window, reduction=Reduction.SUM, each=each, finish=finish, element=element
        )
        return reshape(builder, builder.add(op, x), self.shape(image))

    def decompose_quantized(self, builder: Builder, image: Tensor) -> Tensor | None:
        return self.decompose(builder, image) if self.quantization and image.quantization else None

    def _overhangs(self, image: Tensor) -> bool:
        return self.shape(image) != _shape(replace(self.window, ceil_mode=False), image)

    def _division(self, builder: Builder, x: Tensor, count: int) -> Requantization:
        if not self.quantization:
            return Requantization.of_floats(multiplier=1 / count)
        if builder.runtime.is_tflite:
            return tflite.division(count, self.quantization)
        return onnxruntime.mean_requantization(x.grid.scale, count, self.quantization)


def _exact_means(builder: Builder, x: Tensor, window: Window, divisors: dict[int, int]) -> Tensor:
    """A product with a reciprocal can miss the last bit, so the sums are divided."""
    each = Requantization.of_floats()
    sums = WindowReduce(window=window, reduction=Reduction.SUM, each=each, element=x.dtype)
    by_pixel = np.array([*set(divisors.values())])
    if by_pixel.size > 1:
        spans = (window.spans(x.shape[1:3], axis) for axis in (0, 1))
        by_pixel = np.outer(*([s.taps for s in along for _ in s.outputs] for along in spans))
    return builder.add(Div(), builder.add(sums, x), builder.constant(by_pixel[..., None], x.dtype))
