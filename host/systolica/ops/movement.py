"""The primitives that move elements and change none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..ir import Builder, Primitive, Role, Roles, example, require
from ..ir.types import INT32, Quantization, Shape, Tensor, TensorType


def parallel_but(x: Tensor, axes: Sequence[int] | Mapping[int, object]) -> tuple[int | Role, ...]:
    """The roles of an input that keeps its axes in their places, and is worked on along `axes`."""
    require(all(0 <= axis < x.rank for axis in axes), f"its axes {[*axes]} misfit shape {x.shape}")
    return tuple(Role.WHOLE if axis in axes else axis for axis in range(x.rank))


@example((2, 3, 4), to=(4, 6))
@dataclass(frozen=True)
class Reshape(Primitive):
    """The same elements under another shape. It costs nothing."""

    to: Shape
    selects = True

    def shape(self, x: Tensor) -> Shape:
        fits = math.prod(self.to) == x.size and min(self.to, default=0) >= 0
        require(fits, f"shape {x.shape} cannot become {self.to}")
        return self.to

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.to)


@dataclass(frozen=True)
class Reinterpret(Primitive):
    """The same stored integers under another `quantization`, or under none. It costs nothing."""

    selects = True

    def result_types(self, x: Tensor) -> tuple[TensorType, ...]:
        stored = self.quantization.dtype if self.quantization else x.dtype
        require(stored == x.dtype, f"its {x.dtype} input has a zero point of {stored}")
        return (TensorType(x.shape, x.dtype, self.quantization),)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x


@example((2, 3, 5), permutation=(2, 0, 1))
@dataclass(frozen=True)
class Transpose(Primitive):
    """The result's axis k is the input's axis `permutation[k]`."""

    permutation: tuple[int, ...]
    selects = True

    def shape(self, x: Tensor) -> Shape:
        is_permutation = sorted(self.permutation) == list(range(x.rank))
        require(is_permutation, f"{self.permutation} is no permutation of {x.rank} axes")
        return tuple(x.shape[axis] for axis in self.permutation)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.permutation)

    def roles(self, x: Tensor) -> Roles:
        return [tuple(map(self.permutation.index, range(x.rank)))]

    def renumbered(self, new_axis: Mapping[int, int]) -> "Transpose":
        moved = {new_axis[k]: new_axis[axis] for k, axis in enumerate(self.permutation)}
        return Transpose(tuple(moved.get(k, k) for k in range(max(moved, default=0) + 1)))


@example((3, 7, 4), ranges={1: range(6, 0, -2)})
@dataclass(frozen=True)
class Slice(Primitive):
    """The elements at these indices along some axes, and at all of them along the others."""

    ranges: Mapping[int, range]
    selects = True

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, self.ranges)
        for axis, picked in self.ranges.items():
            inside = all(0 <= end < x.shape[axis] for end in (*picked[:1], *picked[-1:]))
            require(inside, f"it reaches outside its input of shape {x.shape}")
        return tuple(len(self.ranges.get(axis, range(size))) for axis, size in enumerate(x.shape))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        ranges = (self.ranges.get(axis, range(size)) for axis, size in enumerate(x.shape))
        return x[tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges)]

    def roles(self, x: Tensor) -> Roles:
        return [parallel_but(x, self.ranges)]

    def renumbered(self, new_axis: Mapping[int, int]) -> "Slice":
        return Slice({new_axis[axis]: picked for axis, picked in self.ranges.items()})


@example((2, 3, 5), counts={0: 2, 1: 3}, each=True)
@example((2, 1, 5), counts={1: 3, 2: 2})
@dataclass(frozen=True)
class Repeat(Primitive):
    """Some axes repeated so many times: as a whole, like numpy's `tile`, or `each` element."""

    counts: Mapping[int, int]
    each: bool = False
    selects = True

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, self.counts)
        require(min(self.counts.values(), default=0) >= 0, "a count is negative")
        return tuple(size * self.counts.get(axis, 1) for axis, size in enumerate(x.shape))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        for axis, count in self.counts.items():
            whole = [count if k == axis else 1 for k in range(x.ndim)]
            x = x.repeat(count, axis) if self.each else np.tile(x, whole)
        return x

    def roles(self, x: Tensor) -> Roles:
        return [parallel_but(x, self.counts)]

    def renumbered(self, new_axis: Mapping[int, int]) -> "Repeat":
        return replace(self, counts={new_axis[axis]: n for axis, n in self.counts.items()})


@dataclass(frozen=True)
class ConstantPad(Primitive):
    """The input with so many elements that store `value` before and after it, along some axes."""

    widths: Mapping[int, tuple[int, int]]
    value: float = 0
    selects = True

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, self.widths)
        require(min(map(min, self.widths.values()), default=0) >= 0, "its padding is negative")
        return tuple(size + sum(self.widths.get(axis, ())) for axis, size in enumerate(x.shape))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        widths = [self.widths.get(axis, (0, 0)) for axis in range(x.ndim)]
        return np.pad(x, widths, constant_values=self.value) if widths else x

    def roles(self, x: Tensor) -> Roles:
        return [parallel_but(x, self.widths)]

    def renumbered(self, new_axis: Mapping[int, int]) -> "ConstantPad":
        return replace(self, widths={new_axis[axis]: w for axis, w in self.widths.items()})


@example((2, 3, 5), (2, 4, 5), axis=1)
@example((2, 3), (1, 3), axis=0)
@dataclass(frozen=True)
class Concat(Primitive):
    """The inputs, one after the other along `axis`."""

    axis: int
    selects = True

    def shape(self, *parts: Tensor) -> Shape:
        axis, first = self.axis, parts[0]
        parallel_but(first, [axis])
        others = {(x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}
        require(len(others) == 1, f"its inputs' shapes differ along axes other than {axis}")
        require(len({x.dtype for x in parts}) == 1, "its inputs differ in type")
        return (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def roles(self, *parts: Tensor) -> Roles:
        return [parallel_but(x, [self.axis]) for x in parts]

    def renumbered(self, new_axis: Mapping[int, int]) -> "Concat":
        return Concat(new_axis[self.axis])


@dataclass(frozen=True)
class IndexedLoad(Primitive):
    """`numpy.take` from a table along `axis`, by one load for each of some int32 indices.

    A negative index counts from the end, and one out of range stops the chip with a fault.
    """

    axis: int
    selects = True

    def shape(self, table: Tensor, indices: Tensor) -> Shape:
        parallel_but(table, [self.axis])
        require(indices.dtype == INT32, f"its indices are {indices.dtype}")
        return (*table.shape[: self.axis], *indices.shape, *table.shape[self.axis + 1 :])

    def evaluate(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(table, indices, self.axis)

    def roles(self, table: Tensor, indices: Tensor) -> Roles:
        first, past = self.axis, self.axis + indices.rank
        inner = range(past, past + table.rank - first - 1)
        return [(*range(first), Role.WHOLE, *inner), tuple(range(first, past))]


def reshape(builder: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """As the functions below, this adds a node only if there is something to change."""
    return x if x.shape == tuple(shape) else builder.add(Reshape(tuple(shape)), x)


def reinterpret(builder: Builder, x: Tensor, quantization: Quantization | None) -> Tensor:
    if x.quantization is quantization:
        return x
    return builder.add(Reinterpret(quantization=quantization), x)


def transpose(builder: Builder, x: Tensor, permutation: Sequence[int]) -> Tensor:
    moves = list(permutation) != list(range(x.rank))
    return builder.add(Transpose(tuple(permutation)), x) if moves else x


def cut(builder: Builder, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    parts = {axis: picked for axis, picked in ranges.items() if picked != range(x.shape[axis])}
    return builder.add(Slice(parts), x) if parts else x


def concat(builder: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return builder.add(Concat(axis), *parts) if len(parts) > 1 else parts[0]


def broadcast_to(builder: Builder, x: Tensor, shape: Shape) -> Tensor:
    x = reshape(builder, x, (1,) * (len(shape) - x.rank) + x.shape)
    counts = {axis: size for axis, size in enumerate(shape) if size != x.shape[axis]}
    return builder.add(Repeat(counts), x) if counts else x
