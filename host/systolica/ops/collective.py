"""The primitives that exchange flat tensors between the chips along one axis of a slice."""

from dataclasses import dataclass

from ..ir import Primitive, Shape, Tensor, require


@dataclass(frozen=True)
class Line:
    """The chips along one axis of a slice, as the one at `position` sees them."""

    axis: int
    length: int
    position: int
    ring: bool

    def at(self, offset: int) -> int | None:
        """The position that lies so far from this one, if there is one."""
        other = self.position + offset
        return other % self.length if self.ring or 0 <= other < self.length else None

    def reach(self, way: int) -> int:
        """The most hops that anything makes upward, or downward. A ring is shared between both."""
        return (self.length - (way < 0)) // 2 if self.ring else self.length - 1


@dataclass(frozen=True)
class AllGather(Primitive):
    """The inputs of the chips on `line`, which have these `sizes`, one after the other."""

    line: Line
    sizes: tuple[int, ...]

    def shape(self, x: Tensor) -> Shape:
        require(x.shape == (self.sizes[self.line.position],), "its input is not this chip's shard")
        return (sum(self.sizes),)


@dataclass(frozen=True)
class ReduceScatter(Primitive):
    """This chip's shard of the sum of the inputs of the chips on `line`. Shards have these `sizes`.

    The chips below are summed from the furthest to this one, and so are those above; this adds
    first the one sum to its own shard, and then the other. Integers wrap as int32 does.
    """

    line: Line
    sizes: tuple[int, ...]

    def shape(self, x: Tensor) -> Shape:
        require(x.shape == (sum(self.sizes),), "its input is not all the shards")
        return (self.sizes[self.line.position],)
