"""How chips share a tensor along any of its axes, and how that passes through the primitives."""

import math
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from ...ir import Graph, Node, Primitive, Role, Shape, Tensor
from ...ops.movement import Reshape, Slice
from ...ops.product import ArrayProduct

_MAX_REGION = 512
"""Nodes that are followed from one layer. It keeps planning linear in the model's size."""


class Split(NamedTuple):
    """A tensor's elements, in their order, are rounds of so many `items` of `inner` elements each.
    The chips share out the items of every round. An item may be a channel, or a whole head.

    That description holds under any shape, so a reshape only has to find the axis for it.
    """

    items: int
    inner: int = 1

    def locate(self, shape: Shape) -> tuple[int, int] | None:
        """The one axis that the items lie along, and an item's length on it."""
        for axis, size in enumerate(shape):
            length, rest = divmod(self.inner, math.prod(shape[axis + 1 :]))
            if not rest and size % (self.items * length) == 0:
                return axis, length
        return None

    def place(self, shape: Shape) -> tuple[int, int]:
        """The same, for a shape that is known to have such an axis."""
        found = self.locate(shape)
        assert found
        return found

    def indices(self, shape: Shape, own: range) -> tuple[int, np.ndarray]:
        """That axis, and the indices along it of some items."""
        axis, length = self.place(shape)
        rounds = np.arange(shape[axis]).reshape(-1, self.items, length)
        return axis, rounds[:, own.start : own.stop].ravel()

    def moved(self, shape: Shape, to: Shape, axis: int) -> "Split":
        """The same items, along an `axis` of another shape."""
        return Split(self.items, self.place(shape)[1] * math.prod(to[axis + 1 :]))


def is_dense_layer(node: Node) -> bool:
    """Whether it multiplies by constant weights that join every input channel to every output."""
    if not isinstance(node.op, ArrayProduct) or node.inputs[0].is_constant:
        return False
    return node.op.has_weights(*node.inputs) and Role.SUMMED in node.op.roles(*node.inputs)[1]


def passed_on(node: Node, index: int, split: Split) -> Split | None:
    """The split of a node's result, if the node can work on a chip's part of one input."""
    op, x, y = node.op, node.inputs[index], node.output
    assert isinstance(op, Primitive)
    axis, length = split.place(x.shape)
    if isinstance(op, Reshape):
        return split if split.locate(y.shape) else None
    if isinstance(op, Slice) and (picked := op.ranges.get(axis)):
        # As queries, keys and values are cut from one product: each is whole rounds.
        whole = not any(edge % (split.items * length) for edge in (picked.start, len(picked)))
        return split.moved(x.shape, y.shape, axis) if whole and picked.step == 1 else None
    role = op.roles(*node.inputs)[index][axis]
    return None if isinstance(role, Role) else split.moved(x.shape, y.shape, role)


class Region(NamedTuple):
    """The `nodes` that can work on a layer's outputs while those have this `split`, up to the
    `ends`: dense layers that sum over the split axis. No exchange is needed before those."""

    split: Split
    nodes: list[Node]
    ends: list[Node]


class Regions:
    """Finds, for the layers of one graph, the splits of their outputs that never need gathering."""

    def __init__(self, graph: Graph) -> None:
        self._results = set(graph.results)
        self._readers: dict[Tensor, list[tuple[Node, int]]] = defaultdict(list)
        for node in graph.nodes:
            for index, x in enumerate(node.inputs):
                self._readers[x].append((node, index))
        self.after = cache(self._after)

    def _after(self, layer: Node, chips: int) -> Region | None:
        """The one with the fewest rounds, and then the smallest items."""
        size = layer.output.shape[-1]
        divisors = [n for n in range(1, size + 1) if size % n == 0]
        splits = (
            Split(span // n, n) for span in reversed(divisors) for n in divisors if span % n == 0
        )
        regions = (self._followed(layer.output, split) for split in splits if split.items >= chips)
        return next(filter(None, regions), None)

    def _followed(self, start: Tensor, split: Split) -> Region | None:
        region, splits, waiting = Region(split, [], []), {start: split}, [start]
        while waiting:
            if (x := waiting.pop()) in self._results or len(splits) > _MAX_REGION:
                return None
            for node, index in self._readers[x]:
                if is_dense_layer(node) and splits[x].place(x.shape)[0] == x.rank - 1:
                    region.ends.append(node)
                    continue
                passed = passed_on(node, index, splits[x])
                if not passed or splits.get(node.output, passed) != passed:
                    return None
                if node.output not in splits:
                    splits[node.output] = passed
                    region.nodes.append(node)
                    waiting.append(node.output)
        return region if region.ends else None
