"""A slice's axes by name, and tensors' partitions over them, in JAX's vocabulary."""

import itertools
import math
from collections.abc import Mapping, Sequence

from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.topology import Topology, TopologySource

Names = str | Sequence[str] | None
Axes = tuple[int, ...]
"""Axes of a mesh that together split one axis of a tensor. The last varies fastest."""


class PartitionSpec(tuple[Names, ...]):
    """For each axis of a tensor, the axis of the mesh that splits it, or several, or None."""

    def __new__(cls, *axes: Names) -> "PartitionSpec":
        return super().__new__(cls, axes)

    def __repr__(self) -> str:
        return f"PartitionSpec({', '.join(map(repr, self))})"


Partitions = Mapping[str, Sequence[Names]]
"""Partition specs, keyed by the name of an input or an output, or by a pattern for layer names."""


class Mesh:
    """The chips of a slice such as `2x4`, `(2, 4)` or `v5litepod-8`, with a name for each axis.

    `wrap` closes axes of under 16 chips into rings too.
    """

    def __init__(
        self,
        slice: TopologySource,
        axis_names: Sequence[str] = ("data", "model"),
        *,
        wrap: bool = False,
    ) -> None:
        self.topology, self.axis_names = Topology.named(slice, wrap=wrap), tuple(axis_names)
        if isinstance(axis_names, str) or not len(axis_names) == len(set(axis_names)) == 2:
            raise SystolicaError(f"a mesh has two axes with different names, not {axis_names!r}")

    @classmethod
    def of(cls, slice: "SliceSource") -> "Mesh":
        return slice if isinstance(slice, Mesh) else cls(slice)

    def __repr__(self) -> str:
        wrap = ", wrap=True" if self.topology.wrap else ""
        return f"Mesh('{self.topology}', {self.axis_names}{wrap})"

    @property
    def shape(self) -> dict[str, int]:
        return dict(zip(self.axis_names, self.topology.shape, strict=True))

    @property
    def size(self) -> int:
        return self.topology.chips

    def axes(self, names: Names) -> Axes:
        """The indices of the named axes, leaving out any that has only one chip."""
        names = [names] if isinstance(names, str) else names or ()
        for name in names:
            if name not in self.axis_names:
                raise unknown("mesh axis", str(name), self.axis_names)
        if len(set(names)) < len(names):
            raise SystolicaError(f"{names} names an axis of the mesh twice")
        return tuple(self.axis_names.index(name) for name in names if self.shape[name] > 1)

    def count(self, axes: Axes) -> int:
        """The number of chips along `axes`."""
        return math.prod(self.topology.shape[axis] for axis in axes)

    def index(self, chip: int, axes: Axes) -> int:
        """The index of the shard that `chip` holds, of a tensor that is split over `axes`."""
        index = 0
        for axis in axes:
            index = index * self.topology.shape[axis] + self.topology.position(chip)[axis]
        return index

    def shards(self, length: int, axes: Axes) -> list[range]:
        """Split `length` items evenly over `axes`. The first shards take any remainder."""
        each, rest = divmod(length, count := self.count(axes))
        bounds = [k * each + min(k, rest) for k in range(count + 1)]
        return list(itertools.starmap(range, itertools.pairwise(bounds)))

    def shard(self, length: int, axes: Axes, chip: int) -> range:
        return self.shards(length, axes)[self.index(chip, axes)]


SliceSource = Mesh | TopologySource
