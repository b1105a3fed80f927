"""Gathers and scatters, and the operators that make or expand indices."""

from collections.abc import Callable

import numpy as np

from ...ir import FLOAT32, INT32, Quantization, Tensor, require
from ...ir.types import resolve_axis
from ...ops.convert import Convert
from ...ops.division import Div, Mod
from ...ops.elementwise import ADD, MAX, MIN, MUL, SUB, Cast, Function
from ...ops.indexing import (
    GatherAlong,
    OneHot,
    Scatter,
    gather_nd,
    positions,
    scatter_nd,
    update_slice,
)
from ...ops.movement import broadcast_to, cut
from ...ops.rearrange import Gather
from ...ops.topk import TopK
from .layer import EXACT, ONE_STEP, Layer, operator
from .values import Constant, Value

_LOADS = "Indices that are computed need the scalar unit."
_PASSES = "Each computed index along the axis costs a pass over the whole tensor."
_REDUCTIONS = {"none": None, "add": ADD, "mean": ADD, "mul": MUL, "max": MAX, "min": MIN}


def _indices(layer: Layer, index: int = 1) -> Tensor:
    return layer.input(index, "list of indices")


def _from_table(layer: Layer, gather: Callable[[Tensor], Tensor]) -> Tensor:
    """A gather from the first input. A quantized constant, such as an embedding, stays integers."""
    table = layer.value(0)
    if not isinstance(table, Constant) or table.scale is None or table.scale.size > 1:
        return gather(layer.input())
    grid = Quantization(table.data.dtype, table.scale.item(), np.asarray(table.zero).item())
    return layer.add(Convert(), gather(Tensor.constant("table", table.data, grid)))


@operator("Gather", f"Any axis. {_LOADS}", EXACT)
def _gather(layer: Layer) -> Value:
    return _from_table(layer, lambda x: layer.add(Gather(layer.axis(0)), x, _indices(layer)))


def _corner(layer: Layer, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The part of `x` that the indices cover, along the other axes."""
    require(x.rank == indices.rank, f"indices of shape {indices.shape} do not fit {x.shape}")
    return cut(layer.builder, x, {k: range(n) for k, n in enumerate(indices.shape) if k != axis})


@operator("GatherElements", f"Any axis. {_LOADS}", EXACT)
def _gather_elements(layer: Layer) -> Value:
    indices, axis = _indices(layer), layer.axis(0)
    op = GatherAlong(axis)
    return _from_table(layer, lambda x: layer.add(op, _corner(layer, x, indices, axis), indices))


@operator("GatherND", f"Batch axes too. {_LOADS}", EXACT)
def _gather_nd(layer: Layer) -> Value:
    batch = layer.attribute("batch_dims", 0)
    return _from_table(layer, lambda x: gather_nd(layer.builder, x, _indices(layer), batch))


def _reduced(
    layer: Layer, x: Tensor, scatter: Callable[[Tensor, Tensor, Function | None], Tensor]
) -> Tensor:
    """The result of `scatter` on `x`, the updates and the function of the operator's reduction."""
    reduction, updates = layer.attribute("reduction", "none"), layer.input(2, "update")
    require(reduction in _REDUCTIONS, f"its reduction {reduction!r} is unknown")
    combine = _REDUCTIONS[reduction]
    if layer.declared_type(0).kind == "b" and combine is ADD:
        combine = MAX
    if reduction != "mean":
        return scatter(x, updates, combine)
    wide = FLOAT32 if x.dtype == FLOAT32 else INT32
    one = layer.builder.constant(1, wide)
    ones = (broadcast_to(layer.builder, one, each.shape) for each in (x, updates))
    counts = scatter(next(ones), next(ones), ADD)
    sums = scatter(layer.add(Cast(wide), x), layer.add(Cast(wide), updates), ADD)
    if wide == INT32:  # the mean is rounded down
        sums = layer.add(SUB, sums, layer.add(Mod(), sums, counts))
    return layer.add(Cast(x.dtype), layer.add(Div(), sums, counts))


@operator("Scatter", "As ScatterElements.", EXACT)
@operator("ScatterElements", f"Every reduction; `mul` and `mean` need floats. {_PASSES}", ONE_STEP)
def _scatter_elements(layer: Layer) -> Value:
    x, indices, axis = layer.input(), _indices(layer), layer.axis(0)

    def scatter(corner: Tensor, updates: Tensor, combine: Function | None) -> Tensor:
        return layer.add(Scatter(axis, combine), corner, indices, updates)

    corner = _reduced(layer, _corner(layer, x, indices, axis), scatter)
    return update_slice(layer.builder, x, corner, layer.builder.constant([0] * x.rank, INT32))


@operator("ScatterND", "As ScatterElements.", ONE_STEP)
def _scatter_nd(layer: Layer) -> Value:
    def scatter(x: Tensor, updates: Tensor, combine: Function | None) -> Tensor:
        return scatter_nd(layer.builder, x, _indices(layer), updates, combine)

    return _reduced(layer, layer.input(), scatter)


@operator("TensorScatter", f"Both modes. {_PASSES}", EXACT)
def _tensor_scatter(layer: Layer) -> Value:
    cache, update, axis = layer.input(), layer.input(1, "update"), layer.axis(-2)
    mode, builder = layer.attribute("mode", "linear"), layer.builder
    require(mode in ("linear", "circular"), f"its mode {mode!r} is unknown")
    require(axis and cache.rank == update.rank, f"its update does not fit shape {cache.shape}")
    starts = _indices(layer, 2) if layer.given(2) else builder.constant([0], INT32)
    starts = layer.reshape(starts, (starts.size, *[1] * (cache.rank - 1)))
    indices = layer.add(ADD, starts, positions(builder, update.shape[axis], axis, cache.rank))
    if mode == "circular":
        indices = layer.add(Mod(), indices, builder.constant(cache.shape[axis], INT32))
    return layer.add(Scatter(axis), cache, indices, update)


@operator("TopK", "A constant k, and any axis. Each of the k results costs a few passes.", EXACT)
def _top_k(layer: Layer) -> list[Value]:
    count = int(layer.scalar(1, "k")) if layer.given(1) else layer.attribute("k", 0)
    op = TopK(count, layer.axis(-1), smallest=not layer.attribute("largest", 1))
    return list(layer.builder.add_all(op, layer.input()))


@operator("OneHot", "A constant depth.")
def _one_hot(layer: Layer) -> Value:
    indices, values = layer.add(Cast(INT32), layer.input()), layer.input(2, "pair of values")
    require(values.shape == (2,), f"its values have shape {values.shape}")
    axis = resolve_axis(layer.attribute("axis", -1), indices.rank + 1)
    off, on = (cut(layer.builder, values, {0: range(k, k + 1)}) for k in (0, 1))
    depth = layer.scalar(1, "depth")
    require(np.isfinite(depth), f"its depth is {depth}")
    return layer.add(OneHot(int(depth), axis, wraps=True), indices, on, off)
