"""Pools over images that have their channels last."""

import math
from dataclasses import dataclass, replace

import numpy as np

from systolica_hdl.isa import Reduction, Rounding

from ..ir import Builder, Operator, Requantization, VectorOp, Window, example, require
from ..ir.types import FLOAT32, INT32, Quantization, Shape, Tensor
from ..numerics import onnxruntime, tflite
from .division import Div
from .elementwise import ABS, MUL, POW, SQRT
from .rearrange import Pad
from .vector import compute
from .window_reduce import (
    WindowReduce,
    in_one_step,
    is_small,
    pooled_shape,
    reduce_windows,
    taps_inside,
    window_maxima,
    window_sums,
)

MAX_WINDOW = 1 << 22

_WINDOW = Window(size=(3, 2), stride=(2, 1), before=(1, 0), after=(1, 1))
_WIDE = Window(size=(2, 27), stride=(2, 1), before=(1, 13), after=(0, 13))


@example((2, 7, 6, 5), window=_WINDOW)
@example((1, 3, 20, 2), window=_WIDE)
@dataclass(frozen=True)
class MaxPool(Operator):
    """The largest element of each window that lies inside the image."""

    window: Window
    selects = True

    def shape(self, image: Tensor) -> Shape:
        return pooled_shape(self.window, image)

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        return window_maxima(self.window, image)

    def decompose(self, builder: Builder, image: Tensor) -> Tensor:
        each = None
        if self.quantization:  # the same grid, in narrower bounds
            each = Requantization(low=self.quantization.range[0], high=self.quantization.range[1])
        return reduce_windows(builder, image, self.window, Reduction.MAX, each)


@example((2, 7, 6, 5), window=_WINDOW)
@example((1, 8, 6, 3), window=replace(_WINDOW, ceil_mode=True), counts_padding=True)
@example((1, 3, 20, 2), window=_WIDE)
@dataclass(frozen=True)
class AveragePool(Operator):
    """The mean of each window's elements inside the image, or with `counts_padding` inside the
    padded image, whose padding is zeros."""

    window: Window
    counts_padding: bool = False

    def shape(self, image: Tensor) -> Shape:
        return pooled_shape(self.window, image)

    def _padding(self) -> tuple[Pad, "AveragePool"]:
        """The same as a pool with no padding, of an image that holds it."""
        window, none = self.window, (0,) * self.window.rank
        pad = Pad(dict(enumerate(zip(window.before, window.after, strict=True), 1)))
        inner = replace(window, before=none, after=none)
        return pad, replace(self, window=inner, counts_padding=False)

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        if not self.counts_padding:
            return window_sums(self.window, image) / window_sums(self.window, np.ones_like(image))
        (pad, pool), counts = self._padding(), self.window.output_shape(image.shape[1:-1])
        return pool.evaluate(pad.evaluate(image))[(slice(None), *map(slice, counts))]

    def wide_quantization(self, image: Tensor) -> Quantization | None:
        return Quantization.spanning(image.grid.largest) if image.dtype.itemsize == 1 else None

    def decompose(self, builder: Builder, image: Tensor) -> Tensor:
        if self.counts_padding and self.overhangs(image):  # which does not count
            pad, pool = self._padding()
            padded = builder.add(pad, image)
            window = pool.window.padded_to(padded.shape[1:-1], self.shape(image)[1:-1])
            return builder.add(replace(pool, window=window), padded)
        window, to, counts = self.window, self.quantization, taps_inside(self.window, image)
        require(counts.max() <= MAX_WINDOW, "its window is too large")
        divisors = np.array(math.prod(window.size)) if self.counts_padding else counts
        # TFLite averages the stored values, zero point and all.
        zero = 0 if builder.runtime.is_tflite else image.grid.zero_point
        # A product with a reciprocal can miss a float's last bit.
        must_divide = self.exact and not to and np.any(divisors & (divisors - 1))
        if is_small(window, image) and not must_divide:
            finish = {
                count: self._division(
                    builder, image, divisors.item() if divisors.size == 1 else count
                )
                for count in np.unique(counts).tolist()
            }
            op = WindowReduce(
                window=window,
                reduction=Reduction.SUM,
                each=Requantization(offset=-zero) if to else Requantization.of_floats(),
                finish=finish,
                element=to.dtype if to else image.dtype,
            )
            return in_one_step(builder, op, image)
        x = compute(builder, VectorOp(image, bias=-zero), INT32) if zero else image
        sums = reduce_windows(builder, x, window, Reduction.SUM)
        if not to:
            return builder.add(Div(exact=self.exact), sums, builder.constant(divisors, x.dtype))
        how = self._division(builder, image, int(divisors.max()))
        if divisors.size == 1:
            return compute(builder, how.of(sums), to.dtype)
        ratio = 1.0 if builder.runtime.is_tflite else image.grid.scale / to.scale
        return compute(builder, _scaled_by_pixel(sums, ratio / divisors, how), to.dtype)

    def decompose_quantized(self, builder: Builder, image: Tensor) -> Tensor | None:
        return self.decompose(builder, image) if self.quantization and image.quantization else None

    def overhangs(self, image: Tensor) -> bool:
        """Whether `ceil_mode` adds a window that reaches beyond the padding."""
        return self.shape(image) != pooled_shape(replace(self.window, ceil_mode=False), image)

    def _division(self, builder: Builder, x: Tensor, count: int) -> Requantization:
        if not self.quantization:
            return Requantization.of_floats(multiplier=1 / count)
        if builder.runtime.is_tflite:
            return tflite.division(count, self.quantization)
        return onnxruntime.mean_requantization(x.grid.scale, count, self.quantization)


def _scaled_by_pixel(sums: Tensor, ratios: np.ndarray, how: Requantization) -> VectorOp:
    """`sums · ratios` to nearest with ties away from zero, and then the offset and bounds of `how`.

    An op takes one tensor for a term, so one multiplies and the next shifts. Each multiplier is
    just above its ratio, which carries a tie away from zero but no other sum across one.
    """
    fractions, exponents = np.frexp(ratios)
    multipliers = np.minimum(np.floor(np.ldexp(fractions, 31)) + 1, 2**31 - 1)
    shifts = 31 - exponents
    first, largest = int(shifts.min()) - 1, max(how.high - how.offset, how.offset - how.low)
    require(first >= 0 and shifts.max() <= 62, "its scales are too far apart")
    require(int(largest) << int(shifts.max() - first) < 1 << 31, "its padding is too large")
    multiplier, shift = (
        Tensor.constant("divisors", x.astype(INT32)) for x in (multipliers, shifts - first)
    )
    product = VectorOp(sums, multiplier=multiplier, shift=first)
    return how.of(product, multiplier=1, shift=shift, rounding=Rounding.DOUBLE)


@example((2, 7, 6, 5), window=_WINDOW, averages=True)
@example((1, 7, 6, 3), window=_WINDOW, p=3)
@dataclass(frozen=True)
class LpPool(Operator):
    """The p-norm of each window. If it `averages`, it takes the powers' mean, not their sum."""

    window: Window
    p: float = 2
    averages: bool = False

    def shape(self, image: Tensor) -> Shape:
        require(self.p > 0, f"its p is {self.p}")
        return pooled_shape(self.window, image)

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        counts = window_sums(self.window, np.ones_like(image)) if self.averages else 1
        return (window_sums(self.window, np.abs(image) ** self.p) / counts) ** (1 / self.p)

    def decompose(self, builder: Builder, image: Tensor) -> Tensor:
        def power(x: Tensor, exponent: float) -> Tensor:
            if exponent == 0.5:
                return builder.add(replace(SQRT, exact=False), x)
            to_the = builder.constant(exponent, FLOAT32)
            return x if exponent == 1 else builder.add(replace(POW, exact=False), x, to_the)

        if self.p == 2:
            powers = builder.add(MUL, image, image)
        else:
            powers = power(builder.add(ABS, image), self.p)
        if self.averages:
            return power(builder.add(AveragePool(self.window, exact=False), powers), 1 / self.p)
        return power(reduce_windows(builder, powers, self.window, Reduction.SUM), 1 / self.p)
