"""Gathers and scatters, and the operators that make or expand indices.

They move elements as they are stored, whatever their scales, and the file gives the output its own.
"""

from collections.abc import Iterator

import numpy as np

from ...ir import FLOAT32, Tensor, require
from ...ir.types import resolve_axis
from ...ops.elementwise import ADD, MAX, MUL, Cast
from ...ops.indexing import OneHot, gather_batches, gather_nd, scatter_nd, update_slice
from ...ops.movement import Reshape, reinterpret, reshape
from ...ops.rearrange import Gather
from ...ops.topk import TopK
from .filling import broadcast
from .layer import ELEMENTS, Layer, operator

_LOADS = "Indices that are computed need the scalar unit."
_PASSES = "Each computed index costs a pass over the whole tensor."
_INDICES = ("int16", "int32", "int64")


def _stored(layer: Layer, index: int, *types: str, role: str = "input") -> Tensor:
    return reinterpret(layer.builder, layer.input(index, *types or ELEMENTS, role=role), None)


def _indices(layer: Layer, index: int) -> Tensor:
    indices = _stored(layer, index, *_INDICES, role="list of indices")
    if indices.is_constant:
        layer.spend(indices.stored.nbytes)
        require(indices.stored.min() >= 0, "an index is out of range")
    return layer.add(Cast(np.dtype(np.int32)), indices) if indices.dtype.itemsize < 4 else indices


@operator("GATHER", f"Any type and axis, and batch axes. {_LOADS}")
def _gather(layer: Layer) -> Tensor:
    x, indices = _stored(layer, 0), _indices(layer, 1)
    layer.needs_litert(layer.type(0) not in ("int8", "float32") or layer.type(1) != "int32")
    axis, batch = resolve_axis(layer.option("Axis"), x.rank), layer.option("BatchDims")
    return gather_batches(layer.builder, x, indices, axis, batch + indices.rank * (batch < 0))


@operator("GATHER_ND", f"Any type. {_LOADS}")
def _gather_nd(layer: Layer) -> Tensor:
    layer.needs_litert(layer.type(0) not in ("int8", "float32") or layer.type(1) != "int32")
    return gather_nd(layer.builder, _stored(layer, 0), _indices(layer, 1))


@operator(
    "EMBEDDING_LOOKUP",
    f"Any type, or floats from an int8 or int4 table with one scale or one for each row. {_LOADS}",
)
def _embedding_lookup(layer: Layer) -> Tensor:
    ids, table = _indices(layer, 0), _stored(layer, 1, *ELEMENTS, "int4", role="table")
    require(ids.rank == 1 and table.rank > 1, f"its ids do not fit a table of shape {table.shape}")
    layer.needs_litert(layer.type(1) not in ("int8", "float32"))
    rows = layer.add(Gather(0), table, ids)
    if layer.output().type != "float32" or table.dtype == FLOAT32:
        return rows
    declared = layer.operand(1).declared
    is_symmetric = declared.type in ("int8", "int4") and not declared.zero_points.any()
    require(is_symmetric, "its table is not int8 or int4 with a zero point of 0")
    require(declared.scales.size in (1, table.shape[0]), "its scales do not fit its table")
    scales = layer.builder.constant(declared.scales, FLOAT32)
    if scales.size > 1:
        layer.needs_litert()
        by_row = layer.add(Gather(0), scales, ids)
        scales = reshape(layer.builder, by_row, (ids.size, *[1] * (table.rank - 1)))
    return layer.add(MUL, layer.add(Cast(FLOAT32), rows), scales)


@operator("SCATTER_ND", f"Any type; a constant shape. {_PASSES}")
def _scatter_nd(layer: Layer) -> Tensor:
    updates = _stored(layer, 1, role="update")
    zero = layer.builder.constant(0, updates.dtype)
    zeros = broadcast(layer, zero, tuple(layer.integers(2, "shape")))
    combine = MAX if layer.type(1) == "bool" else ADD
    return scatter_nd(layer.builder, zeros, _indices(layer, 0), updates, combine)


@operator(
    "DYNAMIC_UPDATE_SLICE",
    "Any type. At a computed start, each of the update's rows costs a pass over the whole tensor,"
    " and an update that is shorter along several axes needs the scalar unit.",
)
def _dynamic_update_slice(layer: Layer) -> Tensor:
    x = layer.input(0, *ELEMENTS)
    layer.needs_litert(layer.type(0) not in ("int8", "int16", "int32", "float32"))
    update = layer.input(1, layer.type(0), role="update")
    starts = _stored(layer, 2, "int32", "int64", role="start")
    return layer.add(Reshape(x.shape), update_slice(layer.builder, x, update, starts))


@operator("TOPK_V2", "Any type but bool; a constant k. Each of the k results costs a few passes.")
def _top_k(layer: Layer) -> Iterator[Tensor]:
    x, count = _stored(layer, 0), layer.constant(1, "k", "int16", "int32")
    require(x.rank and count.size == 1, f"its k does not fit shape {x.shape}")
    values, indices = layer.builder.add_all(TopK(count.item(), x.rank - 1), x)
    yield values
    is_short = layer.outputs[1].type == "int16"
    yield layer.add(Cast(np.dtype(np.int16)) if is_short else Reshape(indices.shape), indices)


@operator("ONE_HOT", "Any type; a constant depth.")
def _one_hot(layer: Layer) -> Tensor:
    indices = _stored(layer, 0, "int32", "int64", role="list of indices")
    depth = layer.integers(1, "depth", most=1)
    require(depth, "its depth is missing")
    on, off = (_stored(layer, index, role="value") for index in (2, 3))
    axis = resolve_axis(layer.option("Axis"), indices.rank + 1)
    return layer.add(OneHot(depth[0], axis), indices, on, off)
