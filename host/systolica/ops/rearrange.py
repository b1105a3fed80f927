"""Operators that pick, pad or shuffle elements, composed of the primitives in `movement`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import INT32, Builder, Operator, Shape, Tensor, example, require
from .movement import ConstantPad, IndexedLoad, concat, cut, reshape, transpose

_MAX_SLICES = 256
"""Constant indices that form more runs than this are cheaper as loads."""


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


def _runs(indices: Iterable[int]) -> list[range]:
    """The indices as runs that are evenly spaced."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else range(0)
        step = index - last[-1] if last else 0
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    return runs


@example((3, 7, 4), np.array([[6, 0], [-2, 3]], INT32), axis=1)
@dataclass(frozen=True)
class Gather(Operator):
    """`numpy.take` from the first input along `axis`, at the int32 indices of the second."""

    axis: int
    selects = True

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        shape = IndexedLoad(self.axis).shape(x, indices)
        if (known := indices.data) is not None:
            size = x.shape[self.axis]
            require(np.all((known >= -size) & (known < size)), "an index is out of range")
        return shape

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, indices, self.axis)

    def decompose(self, builder: Builder, x: Tensor, indices: Tensor) -> Tensor:
        if indices.is_constant:
            runs = _runs((indices.stored.ravel() % x.shape[self.axis]).tolist())
            if len(runs) <= _MAX_SLICES:
                parts = [cut(builder, x, {self.axis: run}) for run in runs]
                return reshape(builder, concat(builder, parts, self.axis), self.shape(x, indices))
        return builder.add(IndexedLoad(self.axis), x, indices)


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
            x = builder.add(Gather(axis), x, builder.constant(indices))
        return x
