"""Pools, and reductions as pools whose window covers the reduced axes."""

import math
from dataclasses import replace

import numpy as np

from systolica.graph import MaxPool, Requantization, SumPool, Tensor, Transpose, Window
from systolica_hdl.isa import Rounding

from ..common import require, resolve_axis
from .layer import ACTIVATIONS, Layer, Operand, operator
from .options import activation_range, requantization, slide

_POOL = (
    "int8 or int16, with one scale for input and output."
    " Any window and stride; SAME or VALID padding. Fused activations."
)
_REDUCTION = "Any constant axes, with or without `keep_dims`."
_REQUANTIZATION_BYTES = 256  # of host memory, roughly


def _pool(layer: Layer) -> tuple[Operand, Window, Operand]:
    x = layer.input(0, *ACTIVATIONS)
    window, pixels = slide(layer, x, (layer.option("FilterHeight"), layer.option("FilterWidth")))
    y = layer.output((*pixels, x.shape[3]), x.type)
    y.require_scale_of(x)
    return x, window, y


@operator("MAX_POOL_2D", _POOL)
def _max_pool_2d(layer: Layer) -> None:
    x, window, y = _pool(layer)
    low, high = activation_range(layer, y)
    layer.emit(MaxPool, [x.tensor], y.tensor, window=window, low=low, high=high)


def _overlaps(window: Window, axis: int, image: int, outputs: int) -> list[int]:
    """The lengths that the window has inside the image, along one axis."""
    near_border = np.arange(min(outputs, window.size[axis]))
    positions = np.concatenate([near_border, outputs - 1 - near_border])
    starts = positions * window.stride[axis] - window.before[axis]
    return np.unique(np.minimum(starts + window.size[axis], image) - np.maximum(starts, 0)).tolist()


@operator("AVERAGE_POOL_2D", f"{_POOL} A window covers at most 2²² int8 or 2¹⁴ int16 elements.")
def _average_pool_2d(layer: Layer) -> None:
    x, window, y = _pool(layer)
    low, high = activation_range(layer, y)
    heights, widths = (_overlaps(window, i, x.shape[i + 1], y.shape[i + 1]) for i in (0, 1))
    # A multiplier just above 1/count carries no sum of up to 2^29 across a tie.
    require(heights[-1] * widths[-1] * -x.limits[0] <= 1 << 29, "its window is too large")
    layer.spend(len(heights) * len(widths) * _REQUANTIZATION_BYTES)

    def divide(count: int) -> Requantization:
        shift = 30 + (count - 1).bit_length()
        multiplier = -(-(1 << shift) // count)
        return Requantization(
            multiplier=multiplier, shift=shift, rounding=Rounding.AWAY, low=low, high=high
        )

    divisions = {h * w: divide(h * w) for h in heights for w in widths}
    layer.emit(SumPool, [x.tensor], y.tensor, window=window, requantizations=divisions)


def _as_pool(layer: Layer, x: Operand) -> tuple[Tensor, Window, tuple[int, ...], Operand]:
    """The image and window that do a reduction, the pool's shape and the layer's output."""
    rank = len(x.shape)
    axes = sorted({resolve_axis(axis, rank) for axis in layer.integers(1, "axis list")})
    kept = [axis for axis in range(rank) if axis not in axes]
    ones = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    y = layer.output(ones if layer.option("KeepDims") else [x.shape[i] for i in kept], x.type)
    if rank == 4 and set(axes) <= {1, 2}:
        size = x.shape[1] // ones[1], x.shape[2] // ones[2]
        return x.tensor, Window(size=size), tuple(ones), y

    # The last axis stays the channels if it is kept: those are the vector unit's lanes.
    axes = [axis for axis in axes if x.shape[axis] > 1]
    inner = [axis for axis in range(rank) if axis > max(axes, default=rank - 2)]
    outer = [axis for axis in range(rank) if axis not in axes + inner]
    order, image = outer + axes + inner, x.tensor
    moved = [axis for axis in order if x.shape[axis] > 1]
    if moved != sorted(moved):
        turned = layer.temporary([x.shape[axis] for axis in order], image.dtype)
        image = layer.emit(Transpose, [image], turned, permutation=tuple(order))
    rows, count, lanes = (math.prod(x.shape[i] for i in part) for part in (outer, axes, inner))
    image = layer.reshaped(image, (1, rows, count, lanes))
    return image, Window(size=(1, count)), (1, rows, 1, lanes), y


@operator("MEAN", f"int8 or int16. {_REDUCTION}")
@operator("SUM", f"int8 or int16. {_REDUCTION}")
def _mean_or_sum(layer: Layer) -> None:
    x = layer.input(0, *ACTIVATIONS)
    image, window, shape, y = _as_pool(layer, x)
    count = math.prod(window.size)
    how = requantization(layer, x.scale / y.scale, y)
    if layer.source.kind == "MEAN":
        extra = min(count.bit_length() - 1, 62 - int(how.shift))
        multiplier = (int(how.multiplier) << extra) // count
        how = replace(how, multiplier=multiplier, shift=how.shift + extra)
    rest = {"window": window, "input_zero": x.zero, "requantizations": {count: how}}
    layer.emit_shaped(SumPool, image, shape, y.tensor, **rest)


@operator("REDUCE_MAX", f"int8, with one scale for input and output. {_REDUCTION}")
def _reduce_max(layer: Layer) -> None:
    x = layer.input(0, "int8")
    image, window, shape, y = _as_pool(layer, x)
    y.require_scale_of(x)
    layer.emit_shaped(MaxPool, image, shape, y.tensor, window=window)
