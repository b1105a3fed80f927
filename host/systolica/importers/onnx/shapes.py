"""Operators that only move elements. Reshapes and transpositions move none until they must."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from systolica.graph import Concat, Pad, Slice, Step, Tensor, is_float

from ..common import require, resolve_axis
from .functions import quantized, requantized, scalar
from .layer import Layer, float_operator, operator, result
from .layout import Layout
from .values import Activation, Constant, NotQuantized, Quantization, Value, chip_values

_FREE = "Costs nothing until an operator needs another order."
_MAX_PIECES = 256
_ROUNDS = ("round_prefer_floor", "round_prefer_ceil")
# The roundings of each of Resize's coordinates with which a whole factor repeats each element.
_REPEATING = {
    **dict.fromkeys(("asymmetric", "tf_half_pixel_for_nn"), ("floor",)),
    **dict.fromkeys(("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"), _ROUNDS),
}


@operator("Identity", "Costs nothing.", selects=True)
@operator("Dropout", "As at inference: it costs nothing.", selects=True)
def _identity(layer: Layer) -> Value:
    require(
        not layer.given(2) or not layer.constant(2, "mode").data.any(), "it is in training mode"
    )
    return layer.value(0)


@operator("Cast", "Only to the type that its input has, or on constants.", selects=True)
def _cast(layer: Layer) -> Value:
    x = layer.activation()
    own = np_dtype_to_tensor_dtype(np.dtype(np.float32) if x.quantization else x.dtype)
    require(layer.attribute("to", 0) == own, "it changes the type of an activation")
    return x


@operator("Shape", "The result is a constant.")
@float_operator("Shape", "The result is a constant.")
def _shape(layer: Layer) -> Value:
    shape = layer.value(0).shape
    part = slice(layer.attribute("start", 0), layer.attribute("end", len(shape)))
    return Constant(np.array(shape[part], np.int64))


@operator("Size", "The result is a constant.")
@float_operator("Size", "The result is a constant.")
def _size(layer: Layer) -> Value:
    return Constant(np.array(math.prod(layer.value(0).shape), np.int64))


@operator("Reshape", f"A constant shape. {_FREE}", selects=True)
def _reshape(layer: Layer) -> Value:
    x, sizes = layer.activation(), layer.integers(1, "shape")
    if not layer.attribute("allowzero", 0):
        sizes = [x.shape[i] if n == 0 and i < len(x.shape) else n for i, n in enumerate(sizes)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = math.prod(x.shape) // -math.prod(sizes)
    return x.reshaped(tuple(sizes))


@operator("Flatten", _FREE, selects=True)
def _flatten(layer: Layer) -> Value:
    x, axis = layer.activation(), layer.attribute("axis", 1)
    require(abs(axis) <= len(x.shape), f"axis {axis} does not exist in shape {x.shape}")
    return x.reshaped((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", f"Constant axes. {_FREE}", selects=True)
def _squeeze(layer: Layer) -> Value:
    x = layer.activation()
    axes = [resolve_axis(axis, len(x.shape)) for axis in layer.integers(1, "axes")]
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    return x.reshaped(tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


@operator("Unsqueeze", f"Constant axes. {_FREE}", selects=True)
def _unsqueeze(layer: Layer) -> Value:
    x, axes = layer.activation(), layer.integers(1, "axes")
    shape = list(x.shape)
    for axis in sorted(resolve_axis(axis, len(x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshaped(tuple(shape))


@operator("Transpose", _FREE, selects=True)
def _transpose(layer: Layer) -> Value:
    x = layer.activation()
    axes = list(range(len(x.shape)))
    order = layer.attribute("perm", axes[::-1])
    require(sorted(order) == axes, f"{order} is no permutation of {len(axes)} axes")
    return layer.transposed(x, order)


def _join(layer: Layer, parts: Sequence[Value], axis: int) -> Activation:
    """Parts that have one type, and one quantization."""
    activations = [x for x in parts if isinstance(x, Activation)]
    lead = max(activations, key=lambda x: math.prod(x.shape))
    others = {(x.shape[:axis], x.shape[axis + 1 :], len(x.shape)) for x in parts}
    require(len(others) == 1, f"its inputs' shapes differ along axes other than {axis}")
    order, tensors = lead.layout.order, []
    for x in parts:
        if isinstance(x, Activation):
            tensors.append(layer.stored(x, order))
        else:
            data = chip_values(x.value).transpose(order).copy()
            tensors.append(Tensor(f"{layer.name}.part{len(tensors)}", data.shape, data.dtype, data))
    require(all(tensor.dtype == lead.dtype for tensor in tensors), "its inputs differ in type")
    shape = (*lead.shape[:axis], sum(x.shape[axis] for x in parts), *lead.shape[axis + 1 :])
    tensor = layer.emit(Concat, tensors, [shape[i] for i in order], axis=order.index(axis))
    return Activation(tensor, Layout.stored(shape, order), lead.quantization)


@operator("Concat", "Any axis. Inputs may be constants, and have any scales.", selects=True)
def _concat(layer: Layer) -> Value:
    parts = [layer.value(index) for index in range(len(layer.inputs))]
    parts = [x for x in parts if 0 not in x.shape]  # such as a cache that starts empty
    grids = {x.quantization for x in parts if isinstance(x, Activation)}
    if reals := [grid for grid in grids if grid]:
        require(len(reals) == len(grids), "its inputs differ in type")
        wide = Quantization.spanning(max(grid.reach * grid.scale for grid in reals))
        plain = all(isinstance(x, Activation) and x.table is None for x in parts)
        if plain and len(reals) == 1:
            to = reals[0]
        elif target := layer.demand.target(wide):
            to = target.quantization
        else:
            raise NotQuantized("its inputs differ in scale, and its result is not quantized")
        parts = [quantized(layer, x, to) for x in parts]
    return _join(layer, parts, resolve_axis(layer.attribute("axis", 1), len(parts[0].shape)))


def _cut(layer: Layer, x: Activation, ranges: Mapping[int, range]) -> Activation:
    picks = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if picks == [*map(range, x.shape)]:
        return x
    order = x.layout.order
    tensor = layer.emit(
        Slice,
        [layer.stored(x, order)],
        [len(picks[axis]) for axis in order],
        start=tuple(picks[axis].start for axis in order),
        step=tuple(picks[axis].step if len(picks[axis]) > 1 else 1 for axis in order),
    )
    return result(tensor, tuple(map(len, picks)), order, x)


@operator("Slice", "Constant bounds; any steps, negative too.", selects=True)
def _slice(layer: Layer) -> Value:
    x, starts, ends = layer.activation(), layer.integers(1, "starts"), layer.integers(2, "ends")
    axes = layer.integers(3, "axes") or list(range(len(starts)))
    steps = layer.integers(4, "steps") or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its bounds are malformed")
    require(all(steps), "a step is 0")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis := resolve_axis(axis, len(x.shape))]
        ranges[axis] = range(size)[max(start, -size) : end : step]
    return _cut(layer, x, ranges)


@operator("Split", "Constant sizes.", selects=True)
def _split(layer: Layer) -> list[Value]:
    x, count = layer.activation(), len(layer.node.output)
    axis = resolve_axis(layer.attribute("axis", 0), len(x.shape))
    whole = x.shape[axis]
    even = -(-whole // count)
    sizes = layer.integers(1, "split") or [*[even] * (count - 1), whole - even * (count - 1)]
    require(
        len(sizes) == count and sum(sizes) == whole and min(sizes) > 0,
        f"its {count} outputs do not divide {whole} elements",
    )
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [_cut(layer, x, {axis: range(*each)}) for each in ends]


def _take(layer: Layer, x: Activation, axis: int, indices: Sequence[int]) -> Activation:
    """As one slice for each run of evenly spaced indices."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else range(0)
        step = index - last[-1] if last else 0
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    require(0 < len(runs) <= _MAX_PIECES, f"its indices form {len(runs)} runs")
    pieces = [_cut(layer, x, {axis: run}) for run in runs]
    return _join(layer, pieces, axis) if len(pieces) > 1 else pieces[0]


@operator("Gather", f"Constant indices, in up to {_MAX_PIECES} evenly spaced runs.", selects=True)
def _gather(layer: Layer) -> Value:
    picks, x = layer.constant(1, "list of indices").shape, layer.activation()
    axis = resolve_axis(layer.attribute("axis", 0), len(x.shape))
    indices, size = layer.integers(1, "indices"), x.shape[axis]
    require(all(-size <= index < size for index in indices), "an index is out of range")
    taken = _take(layer, x, axis, [index % size for index in indices])
    return taken.reshaped((*x.shape[:axis], *picks, *x.shape[axis + 1 :]))


@operator("GatherND", "As Gather, with no batch axes.", selects=True)
def _gather_nd(layer: Layer) -> Value:
    picks, x = layer.constant(1, "list of indices").shape, layer.activation()
    require(not layer.attribute("batch_dims", 0), "it has batch axes")
    require(picks and 0 < picks[-1] <= len(x.shape), f"its indices do not fit shape {x.shape}")
    outer, inner = x.shape[: picks[-1]], x.shape[picks[-1] :]
    indices = np.array(layer.integers(1, "indices"), np.int64).reshape(-1, len(outer))
    require(np.all((indices >= np.negative(outer)) & (indices < outer)), "an index is out of range")
    flat = np.ravel_multi_index(tuple(indices.T), outer, mode="wrap")
    taken = _take(layer, x.reshaped((math.prod(outer), *inner)), 0, np.ravel(flat).tolist())
    return taken.reshaped((*picks[:-1], *inner))


def _repeated(layer: Layer, x: Activation, factors: Sequence[int], *, whole: bool) -> Activation:
    """Each axis broadcasts along a new one: just outside it to repeat it `whole`, else inside."""
    require(min(factors, default=1) > 0, "its result is empty")
    if set(factors) <= {1}:
        return x
    order, way = x.layout.order, -1 if whole else 1
    loops = [loop for i in order for loop in ((x.shape[i], True), (factors[i], False))[::way]]
    loops = [(count, own) for count, own in loops if count > 1]
    source = layer.reshaped(layer.stored(x, order), [count if own else 1 for count, own in loops])
    tensor = layer.elementwise(Step(source), [count for count, _ in loops], x.dtype)
    shape = tuple(size * factor for size, factor in zip(x.shape, factors, strict=True))
    return result(tensor, shape, order, x)


@operator("Resize", "`nearest`, by whole factors that repeat each element.", selects=True)
def _resize(layer: Layer) -> Value:
    x, rank = layer.activation(), len(layer.value(0).shape)
    old = layer.context.opset < 11
    coordinates = layer.attribute("coordinate_transformation_mode", "half_pixel")
    rounding = layer.attribute("nearest_mode", "round_prefer_floor")
    require(
        layer.attribute("mode", "nearest") == "nearest"
        and layer.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
        and (old or rounding in _REPEATING.get(coordinates, ())),
        "it does not simply repeat elements",
    )
    axes = [resolve_axis(axis, rank) for axis in layer.attribute("axes", list(range(rank)))]
    sizes = layer.integers(3, "sizes")
    given = np.array(sizes) if sizes else layer.constant(1 if old else 2, "list of scales").value
    require(given.shape == (len(axes),) and given.dtype.kind in "if", "its sizes are malformed")
    factors = np.ones(rank)
    factors[axes] = given / [x.shape[axis] if sizes else 1 for axis in axes]
    require(np.all((factors >= 1) & (factors % 1 == 0)), "it does not enlarge by whole factors")
    return _repeated(layer, x, [int(factor) for factor in factors], whole=False)


@operator("Tile", "Constant repeats.", selects=True)
def _tile(layer: Layer) -> Value:
    x, repeats = layer.activation(), layer.integers(1, "repeats")
    require(len(repeats) == len(x.shape), f"its repeats {repeats} do not fit shape {x.shape}")
    return _repeated(layer, x, repeats, whole=True)


@operator("Expand", "A constant shape.", selects=True)
def _expand(layer: Layer) -> Value:
    x, sizes = layer.activation(), layer.integers(1, "shape")
    x = x.reshaped((1,) * (len(sizes) - len(x.shape)) + x.shape)
    pairs = list(zip(x.shape, [1] * (len(x.shape) - len(sizes)) + sizes, strict=True))
    require(all(1 in pair or len(set(pair)) == 1 for pair in pairs), "its shapes do not broadcast")
    return _repeated(layer, x, [size if own == 1 else 1 for own, size in pairs], whole=True)


@operator("Pad", "Constant amounts, negative too, on any axes; every mode.", selects=True)
def _pad(layer: Layer) -> Value:
    x, amounts = layer.activation(), layer.integers(1, "pads")
    rank, mode = len(x.shape), layer.attribute("mode", "constant")
    axes = [resolve_axis(axis, rank) for axis in layer.integers(3, "axes") or range(rank)]
    require(len(amounts) == 2 * len(axes), f"its pads {amounts} do not fit shape {x.shape}")
    require(mode in ("constant", "edge", "reflect", "wrap"), "its mode is unknown")
    sides = dict.fromkeys(range(rank), (0, 0))
    sides |= {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}
    x = _cut(
        layer, x, {i: range(max(-a, 0), x.shape[i] + min(b, 0)) for i, (a, b) in sides.items()}
    )
    sides = {axis: (max(a, 0), max(b, 0)) for axis, (a, b) in sides.items()}
    if mode != "constant":
        require(max(amounts, default=0) <= _MAX_PIECES, "its pads are too large")
        for axis in (axis for axis in axes if any(sides[axis])):
            x = _take(layer, x, axis, np.pad(np.arange(x.shape[axis]), sides[axis], mode).tolist())
        return x

    real = scalar(layer, 2, "value") if layer.given(2) else layer.attribute("value", 0.0)
    require(
        is_float(x.dtype) or x.quantization or x.grid.nearest(real) == real,
        f"its value does not fit in {x.dtype}",
    )
    if real and x.quantization:
        largest = max(abs(real), x.grid.reach * x.grid.scale)
        x = requantized(
            layer, x, layer.target(Quantization.spanning(min(largest, 1e30))).quantization
        )
    shape, order = tuple(size + sum(sides[i]) for i, size in enumerate(x.shape)), x.layout.order
    tensor = layer.emit(
        Pad,
        [layer.stored(x, order)],
        [shape[axis] for axis in order],
        before=tuple(sides[axis][0] for axis in order),
        value=real if is_float(x.dtype) else x.grid.nearest(real),
    )
    return Activation(tensor, Layout.stored(shape, order), x.quantization)
