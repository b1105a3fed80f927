"""Operators that only move elements."""

import itertools
import math

import numpy as np

from ...ir import is_float, require
from ...ir.types import broadcast_shapes, resolve_axis
from ...ops.movement import Repeat, broadcast_to, concat, cut
from ...ops.rearrange import Pad, SpaceToDepth
from ...ops.shuffle import DepthToSpace
from .layer import EXACT, Layer, Results, operator
from .linear import image, on_image
from .reader import element_type
from .values import Constant, Value

_FREE = "Costs nothing until an operator needs another order."


@operator("Identity", "Costs nothing.", EXACT)
@operator("Dropout", "As at inference: it costs nothing.", EXACT)
def _identity(layer: Layer) -> Results:
    trains = layer.given(2) and layer.constant(2, "mode").data.any()
    require(not trains, "it is in training mode")
    x = layer.value(0)
    mask_type = bool if layer.opset >= 10 else layer.declared_type(0)
    return x, Constant(np.broadcast_to(np.ones((), mask_type), x.shape))


@operator("Shape", "The result is a constant.", EXACT)
def _shape(layer: Layer) -> Value:
    shape = layer.value(0).shape
    part = slice(layer.attribute("start", 0), layer.attribute("end", len(shape)))
    return Constant(np.array(shape[part], np.int64))


@operator("Size", "The result is a constant.", EXACT)
def _size(layer: Layer) -> Value:
    return Constant(np.array(math.prod(layer.value(0).shape), np.int64))


@operator("EyeLike", "The result is a constant.", EXACT)
def _eye(layer: Layer) -> Value:
    shape, code = layer.value(0).shape, layer.attribute("dtype", 0)
    require(len(shape) == 2, f"its input has shape {shape}, which is not a matrix's")
    # A view of its diagonals, so that a large one takes no room.
    diagonals = np.arange(1 - shape[0], shape[1]) == layer.attribute("k", 0)
    diagonals = diagonals.astype(element_type(code) if code else layer.declared_type(0))
    if 0 in shape:
        return Constant(np.zeros(shape, diagonals.dtype))
    return Constant(np.lib.stride_tricks.sliding_window_view(diagonals, shape[1])[::-1])


@operator("Reshape", f"A constant shape. {_FREE}", EXACT)
def _reshape(layer: Layer) -> Value:
    x, sizes = layer.input(), layer.integers(1, "shape")
    if not layer.attribute("allowzero", 0):
        sizes = [x.shape[i] if n == 0 and i < x.rank else n for i, n in enumerate(sizes)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return layer.reshape(x, sizes)


@operator("Flatten", _FREE, EXACT)
def _flatten(layer: Layer) -> Value:
    x, axis = layer.input(), layer.attribute("axis", 1)
    require(abs(axis) <= x.rank, f"axis {axis} does not exist in shape {x.shape}")
    return layer.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", f"Constant axes. {_FREE}", EXACT)
def _squeeze(layer: Layer) -> Value:
    x = layer.input()
    axes = [resolve_axis(axis, x.rank) for axis in layer.integers(1, "axes")]
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    return layer.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze", f"Constant axes. {_FREE}", EXACT)
def _unsqueeze(layer: Layer) -> Value:
    x, axes = layer.input(), layer.integers(1, "axes")
    shape = list(x.shape)
    for axis in sorted(resolve_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return layer.reshape(x, shape)


@operator("Transpose", _FREE, EXACT)
def _transpose(layer: Layer) -> Value:
    x = layer.input()
    return layer.transpose(x, layer.attribute("perm", list(range(x.rank))[::-1]))


@operator("DepthToSpace", "Both modes. The block's area divides the channels.", EXACT)
@operator("SpaceToDepth", "The block's size divides the height and the width.", EXACT)
def _space_to_depth(layer: Layer) -> Value:
    mode = layer.attribute("mode", "DCR")
    require(mode in ("DCR", "CRD"), f"its mode {mode!r} is unknown")
    kind = SpaceToDepth if layer.node.op_type == "SpaceToDepth" else DepthToSpace
    op = kind(layer.attribute("blocksize", 0), by_channel=mode == "CRD")
    return on_image(layer, op, image(layer))


@operator("Concat", "Any axis. Inputs may be constants, and have any scales.", EXACT)
def _concat(layer: Layer) -> Value:
    # A cache, for one, starts empty.
    parts = [layer.input(i) for i in range(len(layer.inputs)) if 0 not in layer.value(i).shape]
    parts = parts or [layer.input(i) for i in range(len(layer.inputs))]
    return concat(layer.builder, parts, resolve_axis(layer.attribute("axis", 1), parts[0].rank))


@operator("Slice", "Constant bounds; any steps, negative too.", EXACT)
def _slice(layer: Layer) -> Value:
    x, starts, ends = layer.input(), layer.integers(1, "starts"), layer.integers(2, "ends")
    axes = layer.integers(3, "axes") or list(range(len(starts)))
    steps = layer.integers(4, "steps") or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its bounds are malformed")
    require(all(steps), "a step is 0")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis := resolve_axis(axis, x.rank)]
        ranges[axis] = range(size)[max(start, -size) : end : step]
    return cut(layer.builder, x, ranges)


@operator("Split", "Constant sizes.", EXACT)
def _split(layer: Layer) -> list[Value]:
    x, count, axis = layer.input(), len(layer.node.output), layer.axis(0)
    whole = x.shape[axis]
    even = -(-whole // count)
    sizes = layer.integers(1, "split") or [*[even] * (count - 1), whole - even * (count - 1)]
    require(
        len(sizes) == count and sum(sizes) == whole and min(sizes) >= 0,
        f"its {count} outputs do not divide {whole} elements",
    )
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [cut(layer.builder, x, {axis: range(*each)}) for each in bounds]


@operator("Tile", "Constant repeats.", EXACT)
def _tile(layer: Layer) -> Value:
    x, repeats = layer.input(), layer.integers(1, "repeats")
    require(len(repeats) == x.rank, f"its repeats {repeats} do not fit shape {x.shape}")
    several = {axis: count for axis, count in enumerate(repeats) if count != 1}
    return layer.add(Repeat(several), x) if several else x


@operator("Expand", "A constant shape.", EXACT)
def _expand(layer: Layer) -> Value:
    x, sizes = layer.input(), tuple(layer.integers(1, "shape"))
    return broadcast_to(layer.builder, x, broadcast_shapes(x.shape, sizes))


@operator("Pad", "Constant amounts, negative too, on any axes; every mode.", EXACT)
def _pad(layer: Layer) -> Value:
    x, amounts, mode = layer.input(), layer.integers(1, "pads"), layer.attribute("mode", "constant")
    axes = [resolve_axis(axis, x.rank) for axis in layer.integers(3, "axes") or range(x.rank)]
    require(len(amounts) == 2 * len(axes), f"its pads {amounts} do not fit shape {x.shape}")
    require(mode in ("constant", "edge", "reflect", "wrap"), "its mode is unknown")
    sides = {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}
    kept = {axis: range(max(-a, 0), x.shape[axis] + min(b, 0)) for axis, (a, b) in sides.items()}
    widths = {}
    for axis, (before, after) in sides.items():
        size = x.shape[axis]
        require(before + size + after >= 0, f"its pads {amounts} cut more than shape {x.shape} has")
        if max(before, after) > 0:  # a cut that is longer than the input goes on into the padding
            widths[axis] = (
                max(before + min(size + after, 0), 0),
                max(after + min(size + before, 0), 0),
            )
    x = cut(layer.builder, x, kept)
    if not widths:
        return x
    require(x.size or mode == "constant", "it has no elements to repeat")
    if mode != "constant":
        return layer.add(Pad(widths, mode), x)
    real = layer.scalar(2, "value") if layer.given(2) else layer.attribute("value", 0.0)
    value = np.array(real).astype(x.dtype)
    require(is_float(x.dtype) or value == real, f"its value does not fit in {x.dtype}")
    return layer.add(Pad(widths), x, layer.builder.constant(value))
