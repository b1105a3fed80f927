"""Operators that read or write elements at the places that a tensor of int32 indices gives.

As in `Gather`, a negative index counts from the end.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from systolica_hdl.isa import Reduction

from ..ir import Builder, Operator, VectorOp, example, require
from ..ir.types import BOOL, INT32, Quantization, Shape, Tensor, broadcast_shapes
from ..numerics import integer_math, onnxruntime
from .elementwise import ADD, MAX, MIN, Clip, Function
from .movement import concat, cut, parallel_but, reinterpret, reshape
from .rearrange import Gather, require_indices, take
from .reduce import reduce
from .vector import compute

_SUM_BITS = 30
"""Of the fixed point in which a scatter adds quantized updates."""


def positions(builder: Builder, size: int, axis: int, rank: int) -> Tensor:
    """A constant that counts from 0 along `axis`, to broadcast against a tensor of `rank`."""
    return builder.constant(np.arange(size).reshape(-1, *[1] * (rank - 1 - axis)), INT32)


def _from_start(indices: Tensor, size: int | Tensor) -> VectorOp:
    """The indices with `size` added to those that are negative."""
    is_negative = VectorOp(indices, multiplier=-1, low=0, high=1)
    return VectorOp(VectorOp(is_negative, multiplier=size), offset=indices)


@example(Tensor("indices", (5, 2), INT32), sizes=(3, 4))
@dataclass(frozen=True)
class RavelIndex(Operator):
    """Each row of indices along the last axis, as one index into the row-major order of `sizes`.

    If an index is out of range, so is the result.
    """

    sizes: Shape

    def shape(self, indices: Tensor) -> Shape:
        fits = self.sizes and indices.shape[-1:] == (len(self.sizes),)
        require(fits, f"indices of shape {indices.shape} do not fit the axes {self.sizes}")
        require_indices(indices, self.sizes)
        return indices.shape[:-1]

    def evaluate(self, indices: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), self.sizes, mode="wrap")

    def decompose(self, builder: Builder, indices: Tensor) -> Tensor:
        if len(self.sizes) > 1:
            steps = [math.prod(self.sizes[k + 1 :]) for k in range(len(self.sizes))]
            sizes, strides = (builder.constant(each, INT32) for each in (self.sizes, steps))
            parts = compute(
                builder, _offsets(indices, sizes, strides, math.prod(self.sizes)), INT32
            )
            flat = reduce(builder, parts, (indices.rank - 1,), Reduction.SUM)
        else:
            flat = compute(builder, _offsets(indices, self.sizes[0], 1, self.sizes[0]), INT32)
        return reshape(builder, flat, self.shape(indices))


def _offsets(indices: Tensor, size: int | Tensor, stride: int | Tensor, beyond: int) -> VectorOp:
    """Each index times its `stride`, or at least `beyond` if it is out of range."""
    index = _from_start(indices, size)
    inside = VectorOp(VectorOp(index, offset=1, low=1, high=size), offset=-1)
    is_outside = integer_math.nonzero(integer_math.subtract(index, inside))
    return VectorOp(is_outside, multiplier=beyond, offset=VectorOp(inside, multiplier=stride))


def _require_along(x: Tensor, indices: Tensor, axis: int) -> Shape:
    """The shape of `x` with as many elements along `axis` as there are indices."""
    parallel_but(x, [axis])
    require(x.rank == indices.rank, f"indices of shape {indices.shape} do not fit {x.shape}")
    shape = (*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :])
    fits = broadcast_shapes(shape, indices.shape) == shape
    require(fits, f"indices of shape {indices.shape} do not fit {x.shape}")
    require_indices(indices, x.shape[axis])
    return shape


def _as_rows(builder: Builder, x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`x` as a table of (outer, rows, inner), and the rows that indices along `axis` stand for.

    The axes at either end that the indices do not vary along stay whole, so that each index moves
    as many elements as it can.
    """
    varying = [axis, *(k for k, size in enumerate(indices.shape) if size > 1)]
    first, past = min(varying), max(varying) + 1
    sizes, along = x.shape[first:past], axis - first
    table = reshape(builder, x, [*map(math.prod, (x.shape[:first], sizes, x.shape[past:]))])
    if len(sizes) > 1:
        starts = np.arange(table.shape[1], dtype=INT32).reshape(sizes).take([0], along)
        own = reshape(builder, indices, indices.shape[first:past])
        stride = math.prod(sizes[along + 1 :])
        if own.is_constant:  # however many there are, so that they need no scalar unit
            indices = builder.constant(starts + own.stored % sizes[along] * stride, INT32)
        else:
            offsets = _offsets(own, sizes[along], stride, table.shape[1])
            indices = compute(builder, VectorOp(offsets, offset=builder.constant(starts)), INT32)
    return table, reshape(builder, indices, [indices.size])


@example((2, 3, 4, 5), Tensor("indices", (2, 1, 3, 1), INT32), axis=2)
@example((3, 4), np.array([[2, -1, 0, 0], [1, 1, -3, 2]], INT32), axis=0)
@dataclass(frozen=True)
class GatherAlong(Operator):
    """`numpy.take_along_axis`: each element of the result has an index of its own along `axis`.

    The indices have the input's rank, and are broadcast along its other axes.
    """

    axis: int
    selects = True

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        return _require_along(x, indices, self.axis)

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, indices, self.axis)

    def decompose(self, builder: Builder, x: Tensor, indices: Tensor) -> Tensor:
        rows = builder.add(Gather(1), *_as_rows(builder, x, indices, self.axis))
        return reshape(builder, rows, self.shape(x, indices))


_PLACES = np.array([[2, -1, 0], [1, -1, 0], [2, 3, 0]], INT32)


@example((2, 5, 3), Tensor("indices", (2, 3, 1), INT32), (2, 3, 3), axis=1, combine=MAX)
@example((2, 5, 3), Tensor("indices", (1, 2, 3), INT32), (2, 2, 3), axis=1)
@example((4, 3), _PLACES, (3, 3), axis=0, combine=ADD)
@example((4, 3), _PLACES[:, :1], (3, 3), axis=0)
@dataclass(frozen=True)
class Scatter(Operator):
    """The first input, with the third written where `GatherAlong` would read by the second.

    Updates are made in their order. Each replaces the element, or is given to `combine` with it.
    An update whose computed index is out of range is left out.
    """

    axis: int
    combine: Function | None = None

    @property
    def selects(self) -> bool:
        return self.combine in (None, MAX, MIN)

    def shape(self, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
        fits = updates.shape == _require_along(x, indices, self.axis)
        require(fits, f"updates of shape {updates.shape} do not fit its indices")
        both_real = all(each.quantization or each.dtype.kind == "f" for each in (x, updates))
        require(x.dtype == updates.dtype or both_real, "its inputs differ in type")
        return x.shape

    def evaluate(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        y, places = x.copy(), list[np.ndarray](np.indices(updates.shape, sparse=True))
        places[self.axis] = indices
        if self.combine:
            self.combine.meaning.at(y, tuple(places), updates)  # type: ignore[attr-defined]
        else:
            y[tuple(places)] = updates
        return y

    def decompose(self, builder: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        x, updates = (reinterpret(builder, each, None) for each in (x, updates))
        scatter = self._at_constants if indices.is_constant else self._at_computed
        return scatter(builder, x, indices, updates)

    def _at_constants(self, builder: Builder, x: Tensor, indices: Tensor, new: Tensor) -> Tensor:
        """The result is gathered from the old rows and the new ones."""
        table, flat = _as_rows(builder, x, indices, self.axis)
        outer, count, inner = table.shape
        rows, new = flat.stored % count, reshape(builder, new, (outer, flat.size, inner))
        if self.combine:
            rows, new = self._combined(builder, table, rows, new)
        sources = np.arange(count)
        sources[rows] = count + np.arange(len(rows))
        return reshape(
            builder, take(builder, concat(builder, [table, new], 1), 1, sources), x.shape
        )

    def _combined(
        self, builder: Builder, table: Tensor, rows: np.ndarray, updates: Tensor
    ) -> tuple[np.ndarray, Tensor]:
        """The rows that change, and their new values. Round k applies each row's k-th update.
        The rows with the most updates come first, so a round works on the first so many."""
        assert self.combine
        by_row = np.argsort(rows, kind="stable")
        changed, starts, counts = np.unique(rows[by_row], return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        values, finished = take(builder, table, 1, changed[order]), list[Tensor]()
        for k in range(counts.max()):
            active = int(np.sum(counts > k))
            if active < values.shape[1]:
                finished.insert(0, cut(builder, values, {1: range(active, values.shape[1])}))
            update = take(builder, updates, 1, by_row[starts[order[:active]] + k])
            values = builder.add(self.combine, cut(builder, values, {1: range(active)}), update)
        return changed[order], concat(builder, [values, *finished], 1)

    def _at_computed(self, builder: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        """No instruction stores at a computed address, so each update is a pass over all of `x`."""
        axis, size = self.axis, x.shape[self.axis]
        places = positions(builder, size, axis, x.rank)
        indices = compute(builder, _from_start(indices, size), INT32)
        for k in range(indices.shape[axis]):
            index, new = (
                cut(builder, each, {axis: range(k, k + 1)}) for each in (indices, updates)
            )
            is_hit = compute(builder, integer_math.equal(index, places), BOOL)
            new = builder.add(self.combine, x, new) if self.combine else new
            x = compute(builder, integer_math.select(is_hit, new, x), x.dtype)
        return x

    def _largest_sum(self, x: Tensor, indices: Tensor, updates: Tensor) -> float:
        def largest(each: Tensor) -> float:
            return float(np.abs(each.values).max()) if each.is_constant else each.grid.largest

        most = indices.shape[self.axis]
        if indices.is_constant:
            most = min(most, np.bincount(indices.stored.ravel() % x.shape[self.axis]).max())
        return largest(x) + most * largest(updates)

    def wide_quantization(self, x: Tensor, indices: Tensor, updates: Tensor) -> Quantization | None:
        narrow = all(each.is_constant or each.dtype.itemsize == 1 for each in (x, updates))
        if self.combine is not ADD or not narrow:
            return None
        return Quantization.spanning(self._largest_sum(x, indices, updates))

    def decompose_quantized(
        self, builder: Builder, x: Tensor, indices: Tensor, updates: Tensor
    ) -> Tensor | None:
        if self.selects:
            return self.decompose(builder, x, indices, updates)
        if not (to := self.quantization) or not self.wide_quantization(x, indices, updates):
            return None
        unit = self._largest_sum(x, indices, updates) / 2**_SUM_BITS or 1.0

        def in_units(each: Tensor) -> Tensor:
            if each.is_constant:
                return builder.constant(np.rint(each.values / unit), INT32)
            steps = VectorOp(each, -each.grid.zero_point, round(each.grid.scale / unit))
            return compute(builder, steps, INT32)

        sums = builder.add(
            replace(self, quantization=None), in_units(x), indices, in_units(updates)
        )
        return compute(builder, onnxruntime.requantization(unit / to.scale, to).of(sums), to.dtype)


@example(Tensor("indices", (2, 3), INT32), (1,), (1,), depth=4, axis=1)
@dataclass(frozen=True)
class OneHot(Operator):
    """A new `axis` of `depth` elements for each index: the second input at the index, and the
    third elsewhere. A negative index is nowhere, unless it `wraps` to count from the end."""

    depth: int
    axis: int
    wraps: bool = False

    def shape(self, indices: Tensor, on: Tensor, off: Tensor) -> Shape:
        require(indices.dtype == INT32, f"its indices are {indices.dtype}")
        require(on.size == off.size == 1 and on.dtype == off.dtype, "its values are malformed")
        require(self.depth > 0, f"its depth is {self.depth}")
        return (*indices.shape[: self.axis], self.depth, *indices.shape[self.axis :])

    def dtype(self, indices: Tensor, on: Tensor, off: Tensor) -> np.dtype:
        return super().dtype(on)

    def evaluate(self, indices: np.ndarray, on: np.ndarray, off: np.ndarray) -> np.ndarray:
        index = indices + self.depth * (self.wraps & (indices < 0))
        is_hit = np.moveaxis(index[..., None] == np.arange(self.depth), -1, self.axis)
        return np.where(is_hit, on.item(), off.item())

    def decompose(self, builder: Builder, indices: Tensor, on: Tensor, off: Tensor) -> Tensor:
        column = reshape(builder, indices, replace(self, depth=1).shape(indices, on, off))
        if self.wraps:
            column = compute(builder, _from_start(column, self.depth), INT32)
        is_hit = integer_math.equal(column, positions(builder, self.depth, self.axis, column.rank))
        values = (reshape(builder, each, ()) for each in (on, off))
        return compute(builder, integer_math.select(is_hit, *values), on.dtype)


def gather_batches(builder: Builder, x: Tensor, indices: Tensor, axis: int, batch: int) -> Tensor:
    """`Gather` along `axis`, for each index of the first `batch` axes, which both inputs have."""
    fits = 0 <= batch <= min(axis, indices.rank) and x.shape[:batch] == indices.shape[:batch]
    require(fits, f"its {batch} batch axes do not fit shapes {x.shape} and {indices.shape}")
    if not batch:
        return builder.add(Gather(axis), x, indices)
    count, inner = math.prod(x.shape[:batch]), x.shape[axis + 1 :]
    table = (count, math.prod(x.shape[batch:axis]), x.shape[axis], math.prod(inner))
    rows = reshape(builder, indices, (count, 1, indices.size // count, 1))
    y = builder.add(GatherAlong(2), reshape(builder, x, table), rows)
    return reshape(builder, y, (*x.shape[:axis], *indices.shape[batch:], *inner))


def _raveled(builder: Builder, x: Tensor, indices: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """`x` with the axes that a row of `indices` covers as one, and the indices along that."""
    fits = 0 <= batch < indices.rank and batch + indices.shape[-1] <= x.rank
    require(fits, f"indices of shape {indices.shape} do not fit shape {x.shape}")
    sizes, inner = x.shape[batch:][: indices.shape[-1]], x.shape[batch + indices.shape[-1] :]
    flat = builder.add(RavelIndex(sizes), indices)
    return reshape(builder, x, (*x.shape[:batch], math.prod(sizes), *inner)), flat


def gather_nd(builder: Builder, x: Tensor, indices: Tensor, batch: int = 0) -> Tensor:
    """The parts of `x` that the rows of `indices` point to, after `batch` axes that both have."""
    return gather_batches(builder, *_raveled(builder, x, indices, batch), batch, batch)


def scatter_nd(
    builder: Builder, x: Tensor, indices: Tensor, updates: Tensor, combine: Function | None = None
) -> Tensor:
    """`x` with `updates` written where `gather_nd` would read."""
    table, flat = _raveled(builder, x, indices, 0)
    inner = table.shape[1:]
    fits = updates.shape == (*flat.shape, *inner)
    require(fits, f"updates of shape {updates.shape} do not fit its indices")
    rows = reshape(builder, flat, (flat.size, *[1] * len(inner)))
    updates = reshape(builder, updates, (flat.size, *inner))
    return reshape(builder, builder.add(Scatter(0, combine), table, rows, updates), x.shape)


def update_slice(builder: Builder, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """`x` with `update` laid over it, at an index along each axis that is moved to make it fit."""
    fits = x.rank == update.rank == starts.size and all(map(int.__le__, update.shape, x.shape))
    require(fits, f"an update of shape {update.shape} does not fit shape {x.shape}")
    shorter = [axis for axis in range(x.rank) if update.shape[axis] < x.shape[axis]]
    if not shorter:
        return update
    axis, count = shorter[0], update.shape[shorter[0]]
    start = cut(builder, reshape(builder, starts, [x.rank]), {0: range(axis, axis + 1)})
    start = builder.add(Clip(0, x.shape[axis] - count), start)
    indices = builder.add(ADD, start, positions(builder, count, 0, 1))
    if len(shorter) > 1:
        update = update_slice(builder, builder.add(Gather(axis), x, indices), update, starts)
    along = reshape(builder, indices, [count if k == axis else 1 for k in range(x.rank)])
    return builder.add(Scatter(axis), x, along, update)
