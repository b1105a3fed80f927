"""Pools, and reductions as pools whose window covers the reduced axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from systolica.graph import MaxPool, Pad, Requantization, SumPool, Tensor, Window

from ..common import require, resolve_axis
from .layer import Layer, operator, result
from .values import Activation, Quantization, Target, Value
from .windows import Slide, slide

WINDOWS = "One or two dimensions; any window, stride, dilation, padding and `ceil_mode`."
_MAX_WINDOW = 1 << 22
_MAX_BORDER_CASES = 1 << 12


def _overlaps(how: Slide, axis: int) -> list[int]:
    """The numbers of a window's elements that lie inside the image, along one axis."""
    window, size, count = how.window, how.image.shape[axis + 1], how.pixels[axis]
    gap, taps = window.dilation[axis], window.size[axis]
    near_border = np.arange(max(0, min(count, window.before[axis] + taps * gap)))
    positions = np.concatenate([near_border, count - 1 - near_border])
    starts = positions * window.stride[axis] - window.before[axis]
    inside = np.minimum(taps, -((starts - size) // gap)) - np.maximum(0, -(starts // gap))
    require(count > 0 and inside.min() > 0, "a window lies wholly outside the image")
    return np.unique(inside).tolist()


def _counts(how: Slide) -> set[int]:
    heights, widths = _overlaps(how, 0), _overlaps(how, 1)
    require(len(heights) * len(widths) <= _MAX_BORDER_CASES, "its padding is too large")
    return {height * width for height in heights for width in widths}


@operator("MaxPool", f"{WINDOWS} No indices.", selects=True)
def _max_pool(layer: Layer) -> Value:
    x = layer.activation()
    how = slide(layer, x, layer.attribute("kernel_shape", []))
    _counts(how)
    shape = how.shape(how.image.shape[3])
    return how.result(layer.emit(MaxPool, [how.image], shape, window=how.window), x)


def _average(
    layer: Layer,
    x: Activation,
    image: Tensor,
    shape: Sequence[int],
    window: Window,
    divisors: dict[int, int],
) -> tuple[Tensor, Target | Activation]:
    """`divisors` is keyed by the number of a window's elements that lie inside the image."""
    require(max(divisors) <= _MAX_WINDOW, "its window is too large")
    largest = x.grid.reach * x.grid.scale * max(n / divisor for n, divisor in divisors.items())
    target = layer.target(Quantization.spanning(largest))
    before, after = np.float32(x.grid.scale), np.float32(target.quantization.scale)
    hows = {
        count: Requantization(**target.terms(before / (after * np.float32(divisor))))
        for count, divisor in divisors.items()
    }
    rest = {"window": window, "input_zero": x.grid.zero, "requantizations": hows}
    return layer.emit(SumPool, [image], shape, target.quantization.dtype, **rest), target


def average_pool(layer: Layer, average: Callable[..., tuple[Tensor, Target | Activation]]) -> Value:
    """`average` takes the arguments of `_average`."""
    x = layer.real()
    how = slide(layer, x, layer.attribute("kernel_shape", []))
    window, counts_padding = how.window, layer.attribute("count_include_pad", 0)
    if counts_padding and layer.attribute("ceil_mode", 0) and layer.node.op_type == "AveragePool":
        # The padding counts and the overhang does not, so the padding becomes part of the image.
        # In onnxruntime's QLinearAveragePool, both count.
        before, after = (0, *window.before, 0), (0, *how.after, 0)
        shape = [sum(sizes) for sizes in zip(before, how.image.shape, after, strict=True)]
        padded = layer.emit(Pad, [how.image], shape, before=before, value=x.grid.zero)
        how, counts_padding = replace(how, image=padded, window=replace(window, before=(0, 0))), 0
    divisors = {n: math.prod(window.size) if counts_padding else n for n in _counts(how)}
    require(max(divisors) <= _MAX_WINDOW, "its window is too large")
    pooled = how.shape(how.image.shape[3])
    return how.result(*average(layer, x, how.image, pooled, how.window, divisors))


@operator("AveragePool", f"{WINDOWS} With or without `count_include_pad`.", exact=False)
def _quantized_average_pool(layer: Layer) -> Value:
    return average_pool(layer, _average)


def _reduce(layer: Layer, axes: Sequence[int], *, keep: bool = True) -> Activation:
    kind = layer.node.op_type
    x = layer.activation() if "Max" in kind else layer.real()
    # What lies inside the reduced axes in memory stays the channels: the vector unit's lanes.
    order = x.layout.order
    last = max((order.index(axis) for axis in axes), default=-1)
    outer = [axis for axis in order[: last + 1] if axis not in axes]
    parts = outer, [axis for axis in order if axis in axes], list(order[last + 1 :])
    rows, count, lanes = (math.prod(x.shape[axis] for axis in part) for part in parts)
    stored = [axis for part in parts for axis in part]
    image = layer.reshaped(layer.stored(x, stored), (1, rows, count, lanes))
    pooled, window = (1, rows, 1, lanes), Window(size=(1, count))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if "Max" in kind:
        y = result(layer.emit(MaxPool, [image], pooled, window=window), shape, stored, x)
    else:
        divisors = {count: 1 if kind == "ReduceSum" else count}
        tensor, target = _average(layer, x, image, pooled, window, divisors)
        y = result(tensor, shape, stored, target)
    return y if keep else without(y, axes)


def without(x: Activation, axes: Sequence[int]) -> Activation:
    return x.reshaped(tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def global_axes(layer: Layer) -> Sequence[int]:
    rank = len(layer.value(0).shape)
    return range(1, rank - 1) if layer.attribute("channels_last", 0) else range(2, rank)


def reduced_axes(layer: Layer) -> Sequence[int]:
    rank = len(layer.value(0).shape)
    axes = [resolve_axis(axis, rank) for axis in layer.integers(1, "axes")]
    return axes if axes or layer.attribute("noop_with_empty_axes", 0) else range(rank)


@operator("GlobalAveragePool", "Any number of dimensions.")
@operator("GlobalMaxPool", "Any number of dimensions.", selects=True)
def _global_pool(layer: Layer) -> Value:
    return _reduce(layer, global_axes(layer))


@operator("ReduceMax", "Any constant axes.", selects=True)
@operator("ReduceMean", "Any constant axes.", exact=False)
@operator("ReduceSum", "Any constant axes.", exact=False)
def _reduction(layer: Layer) -> Value:
    return _reduce(layer, reduced_axes(layer), keep=bool(layer.attribute("keepdims", 1)))
