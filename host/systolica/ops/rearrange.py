"""Operators that pick, pad or shuffle elements, composed of the primitives in `movement`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import INT32, Builder, Operator, Shape, Tensor, example, require
from .movement import ConstantPad, IndexedLoad, Repeat, concat, cut, reshape, transpose

_MAX_SLICES = 16
"""Constant indices that form more runs than this are left to `IndexedLoad`, which finds patterns in
them. Slices are better while they are few, since they work in any layout, and often for free."""


@example((2, 4, 6, 3), block=2)
@example((1, 3, 6, 2), block=3, by_channel=True)
@dataclass(frozen=True)
class SpaceToDepth(Operator):
    """Each square of `block` × `block` pixels of an NHWC image becomes the channels of one.

    They are ordered by pixel and then by channel, or else `by_channel` and then by pixel.
    """

    block: int
    by_channel: bool = False
    selects = True

    def shape(self, x: Tensor) -> Shape:
        require(x.rank == 4, f"its input has shape {x.shape}, not four axes")
        (batch, height, width, channels), block = x.shape, self.block
        fits = block > 0 and height % block == width % block == 0
        require(fits, f"blocks of {block} do not fit shape {x.shape}")
        return batch, height // block, width // block, block * block * channels

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        corners = np.ndindex(self.block, self.block)
        pixels = [x[:, i :: self.block, j :: self.block] for i, j in corners]
        y = np.stack(pixels, axis=4 if self.by_channel else 3)
        return y.reshape(*y.shape[:3], -1)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        (batch, rows, columns, _), block = self.shape(x), self.block
        squares = reshape(builder, x, (batch, rows, block, columns, block, x.shape[3]))
        order = (0, 1, 3, 5, 2, 4) if self.by_channel else (0, 1, 3, 2, 4, 5)
        return reshape(builder, transpose(builder, squares, order), self.shape(x))


def progressions(values: Sequence[int]) -> Iterator[tuple[range, int]]:
    """The values cut into evenly spaced runs: each run's places in the list, and its step."""
    start = 0
    while start < len(values):
        stop = min(start + 2, len(values))
        step = values[stop - 1] - values[start]
        while stop < len(values) and values[stop] - values[stop - 1] == step:
            stop += 1
        yield range(start, stop), step
        start = stop


def require_indices(indices: Tensor, size: int | Shape) -> None:
    """They are int32 and, if they are constants, lie from −`size` up to `size`."""
    require(indices.dtype == INT32, f"its indices are {indices.dtype}")
    if (known := indices.data) is not None:
        require(np.all((known >= np.negative(size)) & (known < size)), "an index is out of range")


@example((3, 7, 4), np.array([[6, 0], [-2, 3]], INT32), axis=1)
@dataclass(frozen=True)
class Gather(Operator):
    """`numpy.take` from the first input along `axis`, at the int32 indices of the second."""

    axis: int
    selects = True

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        shape = IndexedLoad(self.axis).shape(x, indices)
        require_indices(indices, x.shape[self.axis])
        return shape

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, indices, self.axis)

    def decompose(self, builder: Builder, x: Tensor, indices: Tensor) -> Tensor:
        if indices.is_constant:
            picks = (indices.stored.ravel() % x.shape[self.axis]).tolist()
            runs = list(itertools.islice(progressions(picks), _MAX_SLICES + 1))
            if len(runs) <= _MAX_SLICES:
                parts = [self._run(builder, x, picks[at[0]], len(at), step) for at, step in runs]
                return reshape(builder, concat(builder, parts, self.axis), self.shape(x, indices))
        return builder.add(IndexedLoad(self.axis), x, indices)

    def _run(self, builder: Builder, x: Tensor, first: int, count: int, step: int) -> Tensor:
        if step:
            return cut(builder, x, {self.axis: range(first, first + count * step, step)})
        one = cut(builder, x, {self.axis: range(first, first + 1)})
        return builder.add(Repeat({self.axis: count}), one) if count > 1 else one


def take(builder: Builder, x: Tensor, axis: int, indices: np.ndarray) -> Tensor:
    """`Gather` at constant indices."""
    return builder.add(Gather(axis), x, builder.constant(indices, INT32))


@example((2, 4, 5), widths={1: (2, 1), 2: (0, 3)}, mode="reflect")
@example((2, 4, 5), widths={0: (1, 0), 2: (2, 1)})
@dataclass(frozen=True)
class Pad(Operator):
    """`numpy.pad` along some axes, in one of its modes. A second input is the constant to pad
    with, in the type of the first; without it, that is zero."""

    widths: Mapping[int, tuple[int, int]]
    mode: Any = "constant"
    selects = True

    def shape(self, x: Tensor, value: Tensor | None = None) -> Shape:
        if value:
            require(value.stored.size == 1, f"its value has {value.size} elements")
            require(value.dtype == x.dtype, f"its value is {value.dtype}, and not {x.dtype}")
        return ConstantPad(self.widths).shape(x)

    def evaluate(self, x: np.ndarray, value: np.ndarray | None = None) -> np.ndarray:
        if self.mode == "constant":
            return ConstantPad(self.widths, 0 if value is None else value.item()).evaluate(x)
        return np.pad(x, [self.widths.get(axis, (0, 0)) for axis in range(x.ndim)], self.mode)

    def decompose(self, builder: Builder, x: Tensor, value: Tensor | None = None) -> Tensor:
        if self.mode == "constant":
            stored = value.stored.item() if value else x.grid.zero_point
            return builder.add(ConstantPad(self.widths, stored), x)
        for axis, widths in self.widths.items():
            indices = np.pad(np.arange(x.shape[axis], dtype=INT32), widths, self.mode)
            x = take(builder, x, axis, indices)
        return x
