"""Operators that only move elements. On constants, such as shapes, they are done at import."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from systolica.graph import Concat, Pad, Reshape, Slice, Transpose

from ..common import require, resolve_axis
from .layer import INTEGERS, Layer, Operand, operator

_ANY = "int8, uint8, int16 or int32."
_ON_SHAPES = "Only on int32 constants, in arithmetic on shapes."


def _parts(layer: Layer, indices: Sequence[int]) -> list[Operand]:
    first = layer.input(min(indices, default=0), *INTEGERS)
    return [layer.input(index, first.type) for index in indices]


@operator("RESHAPE", f"{_ANY} The new shape is the one that the file gives the output.")
@operator("SQUEEZE", _ANY)
@operator("EXPAND_DIMS", _ANY)
def _reshape(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    require(layer.outputs, "its output is missing")
    y, count = layer.outputs[0], math.prod(x.shape)
    shape = () if y.shape == (0,) else y.shape  # how old converters wrote a scalar
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple(count // -math.prod(shape) if size == -1 else size for size in shape)
    require(math.prod(shape) == count, f"shape {x.shape} cannot become {y.shape}")
    layer.outputs[0] = replace(y, tensor=replace(y.tensor, shape=shape))
    y = layer.output(shape, x.type)
    if (data := x.tensor.data) is not None:
        return layer.fold(y, lambda: data)
    layer.emit(Reshape, [x.tensor], y.tensor)


@operator("TRANSPOSE", f"{_ANY} Any constant permutation.")
def _transpose(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    rank = len(x.shape)
    order = tuple(resolve_axis(axis, rank) for axis in layer.integers(1, "permutation"))
    require(sorted(order) == list(range(rank)), f"{order} is no permutation of {rank} axes")
    y = layer.output([x.shape[axis] for axis in order], x.type)
    if (data := x.tensor.data) is not None:
        return layer.fold(y, lambda: data.transpose(order))
    layer.emit(Transpose, [x.tensor], y.tensor, permutation=order)


@operator("PAD", f"{_ANY} Constant amounts, on any axes.")
@operator(
    "PADV2", f"{_ANY} Constant amounts, on any axes, and a constant value with the output's scale."
)
def _pad(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    amounts = layer.integers(1, "padding")
    require(
        len(amounts) == 2 * len(x.shape) and min(amounts, default=-1) >= 0,
        f"its padding {amounts} does not fit shape {x.shape}",
    )
    before, after = amounts[::2], amounts[1::2]
    y = layer.output([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)], x.type)
    value = y.zero if y.tensor.dtype.itemsize == 1 else 0
    if layer.has_input(2):
        values = layer.constant(2, "value", x.type)
        require(values.size == 1, f"its value has {values.size} elements")
        y.require_scale_of(layer.input(2, x.type))
        value = values.item()
    if (data := x.tensor.data) is not None:
        widths = np.reshape(amounts, (-1, 2))
        return layer.fold(y, lambda: np.pad(data, widths, constant_values=value))
    layer.emit(Pad, [x.tensor], y.tensor, before=tuple(before), value=value)


def _join(layer: Layer, parts: list[Operand], shapes: list[tuple[int, ...]], axis: int) -> None:
    """Concatenate `parts`, each seen under its shape in `shapes`."""
    axis = resolve_axis(axis, len(shapes[0]))
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    require(len(others) == 1, f"its inputs' shapes differ along axes other than {axis}")
    _, outer, inner = others.pop()
    y = layer.output((*outer, sum(shape[axis] for shape in shapes), *inner), parts[0].type)
    tensors = [layer.reshaped(p.tensor, shape) for p, shape in zip(parts, shapes, strict=True)]
    constants = [tensor.data for tensor in tensors if tensor.data is not None]
    if len(constants) == len(tensors):
        return layer.fold(y, lambda: np.concatenate(constants, axis))
    layer.emit(Concat, tensors, y.tensor, axis=axis)


@operator(
    "CONCATENATION",
    f"{_ANY} Any axis; inputs may be constants or empty, and have the output's scale.",
)
def _concatenation(layer: Layer) -> None:
    require(not layer.option("FusedActivationFunction"), "it has a fused activation")
    parts = _parts(layer, [i for i in range(len(layer.inputs)) if not layer.is_empty(i)])
    _join(layer, parts, [part.shape for part in parts], layer.option("Axis"))
    for part in parts:
        layer.outputs[0].require_scale_of(part)


@operator("PACK", f"{_ANY} Any axis; inputs may be constants.")
def _pack(layer: Layer) -> None:
    parts = _parts(layer, range(len(layer.inputs)))
    layer.require_option("ValuesCount", len(parts))
    shape = parts[0].shape
    require(all(part.shape == shape for part in parts), "its inputs differ in shape")
    axis = resolve_axis(layer.option("Axis"), len(shape) + 1)
    _join(layer, parts, [(*shape[:axis], 1, *shape[axis:])] * len(parts), axis)


def _cut(
    layer: Layer, x: Operand, ranges: Sequence[range], shape: Sequence[int], index: int = 0
) -> None:
    """Make an output of the elements in `ranges`, under `shape`."""
    y = layer.output(shape, x.type, index=index)
    for picked, size in zip(ranges, x.shape, strict=True):
        inside = picked and 0 <= picked[0] < size and 0 <= picked[-1] < size
        require(inside, f"it reaches outside its input of shape {x.shape}")
    if (data := x.tensor.data) is not None:
        slices = tuple(slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in ranges)
        return layer.fold(y, lambda: data[slices], index)
    start = tuple(picked.start for picked in ranges)
    step = tuple(picked.step if len(picked) > 1 else 1 for picked in ranges)
    layer.emit_shaped(Slice, x.tensor, [*map(len, ranges)], y.tensor, start=start, step=step)


@operator("SLICE", f"{_ANY} Constant bounds.")
def _slice(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    starts, sizes = layer.integers(1, "start"), layer.integers(2, "size")
    require(len(starts) == len(sizes) == len(x.shape), f"its bounds do not fit shape {x.shape}")
    sizes = [
        whole - start if size == -1 else size
        for start, size, whole in zip(starts, sizes, x.shape, strict=True)
    ]
    _cut(layer, x, [range(at, at + size) for at, size in zip(starts, sizes, strict=True)], sizes)


@operator(
    "STRIDED_SLICE",
    f"{_ANY} Constant bounds; every mask. Any strides, negative too, but positive"
    " at an ellipsis and on an axis that is dropped.",
)
def _strided_slice(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    starts, stops, steps = map(layer.integers, (1, 2, 3), ("start", "end", "stride"))
    require(len(starts) == len(stops) == len(steps) and all(steps), "its bounds are malformed")
    require(not layer.option("Offset"), "its ends are offsets")

    def masked(mask: str, position: int) -> bool:
        return bool(layer.option(f"{mask}Mask") >> position & 1)

    plain = [not masked("Ellipsis", i) and not masked("NewAxis", i) for i in range(len(starts))]
    require(sum(plain) <= len(x.shape), f"its bounds do not fit shape {x.shape}")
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
            take_whole(until=len(x.shape) - sum(plain[i:]))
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
    take_whole(until=len(x.shape))
    _cut(layer, x, ranges, shape)


def _divide(layer: Layer, x: Operand, axis: int, sizes: list[int], *, keep: bool = True) -> None:
    require(
        len(sizes) == len(layer.outputs) and sum(sizes) == x.shape[axis],
        f"its {len(layer.outputs)} outputs do not divide {x.shape[axis]} elements",
    )
    ranges = [range(size) for size in x.shape]
    for index, (size, end) in enumerate(zip(sizes, itertools.accumulate(sizes), strict=True)):
        ranges[axis] = range(end - size, end)
        _cut(layer, x, ranges, (*x.shape[:axis], *[size] * keep, *x.shape[axis + 1 :]), index)


def _axis_input(layer: Layer, index: int, x: Operand) -> int:
    return resolve_axis(int(layer.constant(index, "axis", "int32").flat[0]), len(x.shape))


@operator("SPLIT", f"{_ANY} A constant axis.")
def _split(layer: Layer) -> None:
    x = layer.input(1, *INTEGERS)
    axis = _axis_input(layer, 0, x)
    _divide(layer, x, axis, [x.shape[axis] // len(layer.outputs) for _ in layer.outputs])


@operator("SPLIT_V", f"{_ANY} A constant axis and constant sizes.")
def _split_v(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    axis = _axis_input(layer, 2, x)
    sizes = layer.integers(1, "size list", most=len(layer.outputs))
    rest = x.shape[axis] - sum(sizes) - 1
    _divide(layer, x, axis, [rest if size == -1 else size for size in sizes])


@operator("UNPACK", f"{_ANY} Any axis.")
def _unpack(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    axis = resolve_axis(layer.option("Axis"), len(x.shape))
    layer.require_option("Num", len(layer.outputs))
    _divide(layer, x, axis, [1] * len(layer.outputs), keep=False)


@operator("SHAPE", "The result is a constant.")
def _shape(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS, "float32")
    layer.fold(layer.output([len(x.shape)], "int32"), lambda: np.array(x.shape))


@operator("GATHER", _ON_SHAPES)
def _gather(layer: Layer) -> None:
    sizes = layer.constant(0, "input", "int32")
    picks = layer.constant(1, "index list", "int32", "int64")
    require(sizes.ndim == 1, "its input is not a shape")
    resolve_axis(layer.option("Axis"), 1)
    require(not layer.option("BatchDims"), "it has batch axes")
    layer.spend(picks.nbytes)
    require(np.all((picks >= 0) & (picks < sizes.size)), "an index is out of range")
    layer.fold(layer.output(picks.shape, "int32"), lambda: sizes[picks])


@operator("REDUCE_PROD", _ON_SHAPES)
def _reduce_prod(layer: Layer) -> None:
    sizes = layer.constant(0, "input", "int32")
    axes = layer.integers(1, "axis list")
    require(sizes.ndim == 1 and axes in ([0], [-1]), "its input is not a shape")
    layer.spend(sizes.nbytes)
    layer.fold(layer.output([1] * layer.option("KeepDims"), "int32"), sizes.prod)
