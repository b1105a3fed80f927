"""How a tensor that has been reshaped and transposed lies in the memory of the original."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...ir import Shape

Loop = tuple[int, int]
"""A count and a stride, in elements."""


@dataclass(frozen=True)
class Layout:
    """Nested `loops`, from the outermost, visit a tensor in the row-major order of `shape`.

    They need not match the axes one for one, so a reshape changes only `shape`.
    """

    shape: Shape
    loops: tuple[Loop, ...]

    @classmethod
    def of(cls, shape: Shape, loops: Iterable[Loop]) -> "Layout":
        """With the fewest loops, which makes equal layouts compare equal."""
        merged: list[Loop] = []
        for count, stride in loops:
            if merged and merged[-1][1] == count * stride:
                merged[-1] = merged[-1][0] * count, stride
            elif count > 1:
                merged.append((count, stride))
        return cls(shape, tuple(merged))

    @classmethod
    def stored(cls, shape: Shape, order: Sequence[int] | None = None) -> "Layout":
        """Of a dense tensor whose axis i is the model's axis `order[i]`."""
        order = order or range(len(shape))
        strides = {a: math.prod(shape[b] for b in order[i + 1 :]) for i, a in enumerate(order)}
        return cls.of(shape, ((size, strides[axis]) for axis, size in enumerate(shape)))

    @property
    def dense(self) -> bool:
        return len(self.loops) <= 1

    def by_axis(self) -> list[list[Loop]] | None:
        """Each axis's own loops, or None if an axis ends in mid-loop."""
        rest, axes = list(self.loops), []
        for size in self.shape:
            own = []
            while size > 1:
                count, stride = rest.pop(0)
                if count % size == 0 and count > size:
                    rest.insert(0, (count // size, stride))
                    count, stride = size, stride * (count // size)
                if size % count:
                    return None
                own.append((count, stride))
                size //= count
            axes.append(own)
        return axes

    def transposed(self, order: Sequence[int]) -> "Layout | None":
        shape = tuple(self.shape[axis] for axis in order)
        moved = [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved):
            return Layout(shape, self.loops)
        if (axes := self.by_axis()) is None:
            return None
        return Layout.of(shape, (loop for axis in order for loop in axes[axis]))

    @property
    def order(self) -> Shape:
        """The axes from the outermost in memory: working in this order moves the least."""
        axes = self.by_axis()
        if axes is None:
            return tuple(range(len(self.shape)))
        strides = [min((stride for _, stride in own), default=math.inf) for own in axes]
        return tuple(sorted(range(len(axes)), key=lambda axis: -strides[axis]))
