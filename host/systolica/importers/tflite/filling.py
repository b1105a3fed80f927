"""Operators that repeat, mirror or count elements to fill a shape."""

import math

import numpy as np
import tflite

from ...ir import INT32, Tensor, require
from ...ir.types import broadcast_shapes, resolve_axis
from ...ops.movement import Repeat, Reshape, Slice, broadcast_to
from ...ops.rearrange import Pad
from .layer import ELEMENTS, Layer, operator

_MIRRORS = {tflite.MirrorPadMode.REFLECT: "reflect", tflite.MirrorPadMode.SYMMETRIC: "symmetric"}


@operator("MIRROR_PAD", "Any type; both modes, and constant amounts on any axes.")
def _mirror_pad(layer: Layer) -> Tensor:
    x, amounts = layer.input(0, *ELEMENTS), layer.integers(1, "padding")
    layer.needs_litert(layer.type(0) not in ("int8", "float32"))
    require((mode := _MIRRORS.get(layer.option("Mode"))), "its mode is unknown")
    most = np.repeat(x.shape, 2) - (mode == "reflect")
    fits = len(amounts) == len(most) and np.all((np.array(amounts) >= 0) & (amounts <= most))
    require(fits, f"its padding {amounts} does not fit shape {x.shape}")
    widths = {axis: (amounts[2 * axis], amounts[2 * axis + 1]) for axis in range(x.rank)}
    return layer.add(Pad({axis: sides for axis, sides in widths.items() if any(sides)}, mode), x)


@operator("REVERSE_V2", "Any type; constant axes.")
def _reverse(layer: Layer) -> Tensor:
    x = layer.input(0, *ELEMENTS)
    axes = (resolve_axis(axis, x.rank) for axis in layer.integers(1, "axes"))
    return layer.add(Slice({axis: range(x.shape[axis])[::-1] for axis in axes}), x)


@operator("TILE", "Any type; constant multiples.")
def _tile(layer: Layer) -> Tensor:
    x, counts = layer.input(0, *ELEMENTS), layer.integers(1, "multiples")
    require(len(counts) == x.rank, f"its multiples {counts} do not fit shape {x.shape}")
    return layer.add(Repeat({axis: n for axis, n in enumerate(counts) if n != 1}), x)


def broadcast(layer: Layer, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`x` repeated to a shape that the file gives."""
    fits = min(shape, default=1) > 0 and broadcast_shapes(x.shape, shape) == shape
    require(fits, f"shape {x.shape} does not broadcast to {shape}")
    return layer.add(Reshape(shape), broadcast_to(layer.builder, x, shape))


@operator("BROADCAST_TO", "Any type; a constant shape.")
def _broadcast_to(layer: Layer) -> Tensor:
    return broadcast(layer, layer.input(0, *ELEMENTS), tuple(layer.integers(1, "shape")))


@operator("FILL", "Any type; a constant shape.")
def _fill(layer: Layer) -> Tensor:
    value = layer.input(1, *ELEMENTS, role="value")
    layer.needs_litert(layer.type(1) not in ("int8", "int32", "float32"))
    require(value.size == 1, f"its value has {value.size} elements")
    return broadcast(layer, value, tuple(layer.integers(0, "shape")))


@operator("ZEROS_LIKE", "Any type. The result is a constant.")
def _zeros_like(layer: Layer) -> Tensor:
    x = layer.input(0, *ELEMENTS)
    layer.needs_litert(layer.type(0) not in ("int8", "int32", "int64", "float32"))
    return broadcast(layer, layer.builder.constant(0, x.dtype), x.shape)


@operator("BROADCAST_ARGS", "Of constants.")
def _broadcast_args(layer: Layer) -> Tensor:
    shapes = (tuple(layer.integers(index, "shape")) for index in (0, 1))
    return layer.builder.constant(broadcast_shapes(*shapes), INT32)


@operator("RANK", "The result is a constant.")
def _rank(layer: Layer) -> Tensor:
    return layer.builder.constant(layer.input(0, *ELEMENTS).rank, INT32)


@operator("RANGE", "Of constants.")
def _range(layer: Layer) -> Tensor:
    roles = enumerate(("start", "limit", "step"))
    bounds = [layer.input(k, "int32", "int64", "float32", role=role).stored for k, role in roles]
    require(all(each.size == 1 for each in bounds), "its bounds are not numbers")
    start, limit, step = (each.flat[0] for each in bounds)
    steps = (limit - start) / step if start.dtype.kind == "f" else (int(limit) - int(start)) / step
    require(0 < steps < math.inf, "its output is empty or endless")
    layer.spend(start.itemsize * (count := math.ceil(steps)))
    # The runtime adds one step after the other, and floats round each time.
    return layer.builder.constant(np.cumsum(np.repeat([start, step], [1, count - 1])), start.dtype)
