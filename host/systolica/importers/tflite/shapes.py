"""Operators that only move elements. On constants, such as shapes, they are done at import."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...ir import INT32, Tensor, require
from ...ir.types import resolve_axis
from ...ops.elementwise import JOINED
from ...ops.movement import Concat, Reshape, Slice, Transpose, reshape
from ...ops.rearrange import Pad, SpaceToDepth
from .layer import ELEMENTS, Layer, operator

_ANY = "Any type."


@operator("RESHAPE", f"{_ANY} The new shape is the one that the file gives the output.")
@operator("SQUEEZE", _ANY)
@operator("EXPAND_DIMS", _ANY)
def _reshape(layer: Layer) -> Tensor:
    x, shape = layer.input(0, *ELEMENTS), layer.output().shape
    if shape == (0,):  # how old converters wrote a scalar
        shape = ()
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple(x.size // -math.prod(shape) if size == -1 else size for size in shape)
    return layer.add(Reshape(shape), x)


@operator("TRANSPOSE", f"{_ANY} Any constant permutation.")
def _transpose(layer: Layer) -> Tensor:
    x = layer.input(0, *ELEMENTS)
    order = tuple(resolve_axis(axis, x.rank) for axis in layer.integers(1, "permutation"))
    return layer.add(Transpose(order), x)


@operator("SPACE_TO_DEPTH", f"{_ANY} The block's size divides the height and the width.")
def _space_to_depth(layer: Layer) -> Tensor:
    return layer.add(SpaceToDepth(layer.option("BlockSize")), layer.input(0, *ELEMENTS))


@operator("PAD", f"{_ANY} Constant amounts, on any axes.")
@operator(
    "PADV2", f"{_ANY} Constant amounts, on any axes, and a constant value with the output's scale."
)
def _pad(layer: Layer) -> Tensor:
    x, amounts = layer.input(0, *ELEMENTS), layer.integers(1, "padding")
    require(
        len(amounts) == 2 * x.rank and min(amounts, default=-1) >= 0,
        f"its padding {amounts} does not fit shape {x.shape}",
    )
    zero_point = next(iter(layer.output().zero_points), 0) if x.dtype.itemsize == 1 else 0
    value = np.array(zero_point).astype(x.dtype)
    if layer.has_input(2):
        value = layer.input(2, layer.type(0), role="value").stored
        layer.require_output_scale(2)
    widths = {axis: (amounts[2 * axis], amounts[2 * axis + 1]) for axis in range(x.rank)}
    op = Pad({axis: sides for axis, sides in widths.items() if any(sides)})
    return layer.add(op, x, Tensor.constant("value", value, x.quantization))


def _parts(layer: Layer, indices: Sequence[int]) -> list[Tensor]:
    layer.input(first := min(indices, default=0), *ELEMENTS)
    return [layer.input(index, layer.type(first)) for index in indices]


def _rescaled(layer: Layer, x: Tensor) -> Tensor:
    op = layer.quantized(JOINED, "uint8")
    return x if x.quantization == op.quantization else layer.add(op, x)


@operator(
    "CONCATENATION",
    f"{_ANY} Any axis; inputs may be constants or empty."
    " They have the output's scale, unless they are uint8.",
)
def _concatenation(layer: Layer) -> Tensor:
    require(not layer.option("FusedActivationFunction"), "it has a fused activation")
    indices = [index for index in range(len(layer.inputs)) if not layer.is_empty(index)]
    parts = _parts(layer, indices)
    if layer.type(indices[0]) == "uint8" and layer.output().scales.size:
        parts = [_rescaled(layer, layer.real(index, "uint8")) for index in indices]
    else:
        for index in indices:
            layer.require_output_scale(index)
    return layer.add(Concat(resolve_axis(layer.option("Axis"), parts[0].rank)), *parts)


@operator("PACK", f"{_ANY} Any axis; inputs may be constants.")
def _pack(layer: Layer) -> Tensor:
    parts = _parts(layer, range(len(layer.inputs)))
    layer.require_option("ValuesCount", len(parts))
    shape = parts[0].shape
    require(all(part.shape == shape for part in parts), "its inputs differ in shape")
    axis = resolve_axis(layer.option("Axis"), len(shape) + 1)
    stacked = (reshape(layer.builder, part, (*shape[:axis], 1, *shape[axis:])) for part in parts)
    return layer.add(Concat(axis), *stacked)


def _cut(layer: Layer, x: Tensor, ranges: Sequence[range], shape: Sequence[int]) -> Tensor:
    """The elements in `ranges`, under `shape`."""
    parts = {axis: picked for axis, picked in enumerate(ranges) if picked != range(x.shape[axis])}
    require(all(ranges), "its output is empty")
    return reshape(layer.builder, layer.add(Slice(parts), x), shape)


@operator("SLICE", f"{_ANY} Constant bounds.")
def _slice(layer: Layer) -> Tensor:
    x = layer.input(0, *ELEMENTS)
    starts, sizes = layer.integers(1, "start"), layer.integers(2, "size")
    require(len(starts) == len(sizes) == x.rank, f"its bounds do not fit shape {x.shape}")
    bounds = zip(starts, sizes, x.shape, strict=True)
    ranges = [range(start, whole if size == -1 else start + size) for start, size, whole in bounds]
    return _cut(layer, x, ranges, [*map(len, ranges)])


@operator(
    "STRIDED_SLICE",
    f"{_ANY} Constant bounds; every mask. Any strides, negative too, but positive"
    " at an ellipsis and on an axis that is dropped.",
)
def _strided_slice(layer: Layer) -> Tensor:
    x = layer.input(0, *ELEMENTS)
    starts, stops, steps = map(layer.integers, (1, 2, 3), ("start", "end", "stride"))
    require(len(starts) == len(stops) == len(steps) and all(steps), "its bounds are malformed")
    require(not layer.option("Offset"), "its ends are offsets")

    def masked(mask: str, position: int) -> bool:
        return bool(layer.option(f"{mask}Mask") >> position & 1)

    plain = [not masked("Ellipsis", i) and not masked("NewAxis", i) for i in range(len(starts))]
    require(sum(plain) <= x.rank, f"its bounds do not fit shape {x.shape}")
    ranges: list[range] = []
    shape: list[int] = []

    def take_whole(until: int) -> None:
        sizes = x.shape[len(ranges) : until]
        ranges.extend(map(range, sizes))
        shape.extend(sizes)

    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        require(
            step > 0 or not (masked("Ellipsis", i) or masked("ShrinkAxis", i)),
            "it has a negative stride at an ellipsis, or on an axis that it drops",
        )
        if masked("Ellipsis", i):
            take_whole(until=x.rank - sum(plain[i:]))
        elif masked("NewAxis", i):
            shape.append(1)
        else:
            first, last = None if masked("Begin", i) else start, None if masked("End", i) else stop
            whole = range(x.shape[len(ranges)])
            if masked("ShrinkAxis", i):
                ranges.append(whole[first:][:1])
            else:
                ranges.append(whole[first:last:step])
                shape.append(len(ranges[-1]))
    take_whole(until=x.rank)
    return _cut(layer, x, ranges, shape)


def _divide(
    layer: Layer, x: Tensor, axis: int, sizes: list[int], *, keep: bool = True
) -> Iterator[Tensor]:
    require(
        len(sizes) == len(layer.outputs) and sum(sizes) == x.shape[axis],
        f"its {len(layer.outputs)} outputs do not divide {x.shape[axis]} elements",
    )
    ranges = [range(size) for size in x.shape]
    for size, end in zip(sizes, itertools.accumulate(sizes), strict=True):
        ranges[axis] = range(end - size, end)
        own = [size] if keep else []
        yield _cut(layer, x, ranges, (*x.shape[:axis], *own, *x.shape[axis + 1 :]))


def _axis_input(layer: Layer, index: int, x: Tensor) -> int:
    return resolve_axis(int(layer.constant(index, "axis", "int32").flat[0]), x.rank)


@operator("SPLIT", f"{_ANY} A constant axis.")
def _split(layer: Layer) -> Iterator[Tensor]:
    x = layer.input(1, *ELEMENTS)
    axis = _axis_input(layer, 0, x)
    return _divide(layer, x, axis, [x.shape[axis] // len(layer.outputs) for _ in layer.outputs])


@operator("SPLIT_V", f"{_ANY} A constant axis and constant sizes.")
def _split_v(layer: Layer) -> Iterator[Tensor]:
    x = layer.input(0, *ELEMENTS)
    axis = _axis_input(layer, 2, x)
    sizes = layer.integers(1, "size list", most=len(layer.outputs))
    rest = x.shape[axis] - sum(sizes) - 1
    return _divide(layer, x, axis, [rest if size == -1 else size for size in sizes])


@operator("UNPACK", f"{_ANY} Any axis.")
def _unpack(layer: Layer) -> Iterator[Tensor]:
    x = layer.input(0, *ELEMENTS)
    axis = resolve_axis(layer.option("Axis"), x.rank)
    layer.require_option("Num", len(layer.outputs))
    return _divide(layer, x, axis, [1] * len(layer.outputs), keep=False)


@operator("SHAPE", "The result is a constant.")
def _shape(layer: Layer) -> Tensor:
    return layer.builder.constant(layer.input(0, *ELEMENTS).shape, INT32)
