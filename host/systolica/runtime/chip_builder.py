"""Collectives over any axes of a mesh, from the primitives that work along one."""

from collections.abc import Sequence

import numpy as np

from ..ir import Builder, Tensor
from ..ops.collective import AllGather, Line, ReduceScatter
from ..ops.movement import ConstantPad, cut, reshape
from .mesh import Axes, Mesh


class ChipBuilder(Builder):
    """The builder of the graph for one `chip` of a mesh."""

    def __init__(self, mesh: Mesh, chip: int) -> None:
        super().__init__()
        self.mesh, self.chip = mesh, chip

    def flat(self, x: Tensor, length: int = 0) -> Tensor:
        """With one axis, and with zeros after it up to `length`."""
        x = reshape(self, x, [x.size])
        return x if x.size >= length else self.add(ConstantPad({0: (0, length - x.size)}), x)

    def _lines(self, sizes: Sequence[int], axes: Axes) -> list[tuple[Line, tuple[int, ...]]]:
        """For each axis from the outermost, this chip's line, and the shards along it."""
        topology, lines = self.mesh.topology, []
        for axis in axes:
            length, position = topology.shape[axis], topology.position(self.chip)[axis]
            groups = np.reshape(sizes, (length, -1))
            line = Line(axis, length, position, topology.is_ring(axis))
            lines.append((line, tuple(groups.sum(axis=1).tolist())))
            sizes = groups[position]
        return lines

    def reduce_scatter(self, x: Tensor, sizes: Sequence[int], axes: Axes) -> Tensor:
        """This chip's shard of the sum of the chips' `x`, whose shards have these sizes."""
        for line, shards in self._lines(sizes, axes):
            x = self.add(ReduceScatter(line, shards), x)
        return x

    def all_gather(self, x: Tensor, sizes: Sequence[int], axes: Axes) -> Tensor:
        """The chips' `x`, which have these sizes, one after the other."""
        for line, shards in reversed(self._lines(sizes, axes)):
            x = self.add(AllGather(line, shards), x)
        return x

    def all_reduce(self, x: Tensor, axes: Axes) -> Tensor:
        """Each shard is summed by one chip, so all chips get the same bits."""
        flat = self.flat(x, self.mesh.count(axes))
        sizes = list(map(len, self.mesh.shards(flat.size, axes)))
        total = self.all_gather(self.reduce_scatter(flat, sizes, axes), sizes, axes)
        return reshape(self, cut(self, total, {0: range(x.size)}), x.shape)
