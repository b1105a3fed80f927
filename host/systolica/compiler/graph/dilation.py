"""A convolution between `SpaceToBatch` and `BatchToSpace`, as one with a dilation.

That is how TensorFlow writes a dilated convolution. With one spatial axis there are reshapes in
between, and a bias or an activation may come before the second shuffle.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir import Graph, Node, Rewriter, Shape, Tensor, Window
from ...ops.conv import Conv, convolve_from
from ...ops.movement import Reshape, reshape
from ...ops.pointwise import Pointwise
from ...ops.shuffle import BatchToSpace, SpaceToBatch


class _Dilated(NamedTuple):
    """The `nodes` from one shuffle to the other, and the convolution that replaces them.

    Its image has `pixels`, and its result has `outputs`. `starts` is where its first window lies.
    """

    nodes: list[Node]
    conv: Node
    window: Window
    pixels: Shape
    starts: Shape
    outputs: Shape


def restore_dilations(graph: Graph) -> Graph:
    """The result belongs to the layer of the second shuffle, whose values it has."""
    ends = [node for node in graph.nodes if isinstance(node.op, BatchToSpace)]
    if not ends:
        return graph
    readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.inputs)])
    makers = {y: node for node in graph.nodes for y in node.outputs if readers[y] == 1}
    found = {end: each for end in ends if (each := _match(_chain(end, makers)))}
    return _Restorer(graph, found).run() if found else graph


def _chain(end: Node, makers: dict[Tensor, Node]) -> list[Node]:
    """The longest run of nodes up to `end` in which each reads only the one before, and constants.
    It starts no earlier than a `SpaceToBatch`."""
    nodes = [end]
    while not isinstance(nodes[0].op, SpaceToBatch):
        computed = [x for x in nodes[0].inputs if not x.is_constant]
        if len(computed) != 1 or computed[0] not in makers:
            break
        nodes.insert(0, makers[computed[0]])
    return nodes


def _ignores_pixels(node: Node) -> bool:
    """Whether it treats every pixel alike, wherever that lies."""
    constants = (x for x in node.inputs if x.is_constant)
    by_channel = all(x.size == max(x.shape[-1:], default=1) for x in constants)
    keeps_shape = all(x.is_constant or x.shape == node.outputs[0].shape for x in node.inputs)
    return isinstance(node.op, Pointwise) and by_channel and keeps_shape


def _match(nodes: list[Node]) -> _Dilated | None:
    work = [node for node in nodes[1:-1] if not isinstance(node.op, Reshape)]
    split, join, conv = nodes[0].op, nodes[-1].op, work[0] if work else nodes[0]
    if not (
        isinstance(split, SpaceToBatch)
        and isinstance(conv.op, Conv)
        and isinstance(join, BatchToSpace)
        and split.blocks == join.blocks
        and len(split.blocks) <= nodes[0].output.rank - 2
        and max(conv.op.window.stride) == 1
        and not conv.inputs[0].is_constant
        and all(map(_ignores_pixels, work[1:]))
        and all(node.output.shape[-1:] == conv.output.shape[-1:] for node in work)
    ):
        return None
    window, rank = conv.op.window, nodes[0].output.rank - 2
    # The convolution's other spatial axes have a size of 1, and lead or trail the shuffles'.
    for lead in range(window.rank - rank + 1):
        trail = window.rank - rank - lead
        tensors = (nodes[0].output, nodes[-1].inputs[0], nodes[0].inputs[0], nodes[-1].output)
        image, result, whole, output = (
            (x.shape[0], *[1] * lead, *x.shape[1:-1], *[1] * trail, x.shape[-1]) for x in tensors
        )
        if (image, result) != (conv.inputs[0].shape, conv.output.shape):
            continue
        blocks, first = np.ones(window.rank, int), np.zeros(window.rank, int)
        shuffled = slice(lead, lead + len(split.blocks))
        blocks[shuffled] = split.blocks
        first[shuffled] = np.subtract(join.crops, split.padding)[:, 0]
        starts = first - blocks * window.before
        window = replace(window, dilation=tuple((blocks * window.dilation).tolist()))
        ends = starts + output[1:-1] + [window.reach(axis) - 1 for axis in range(window.rank)]
        if np.any(starts >= whole[1:-1]) or np.any(ends <= 0):  # it sees only padding
            return None
        return _Dilated(nodes, conv, window, whole[1:-1], tuple(starts.tolist()), output[1:-1])
    return None


class _Restorer(Rewriter):
    def __init__(self, old: Graph, found: dict[Node, _Dilated]) -> None:
        super().__init__(old)
        self.found = found
        self.replaced = {node for each in found.values() for node in each.nodes}

    def rewrite(self, node: Node) -> None:
        if node not in self.replaced:
            super().rewrite(node)
        elif dilated := self.found.get(node):
            nodes, conv, window, pixels, starts, outputs = dilated
            assert isinstance(conv.op, Conv)
            self.layers[node.layer] = self.layers.get(conv.layer, conv.op.name)
            x = self.value(nodes[0].inputs[0])
            inputs = (reshape(self, x, (x.shape[0], *pixels, x.shape[-1])), *conv.inputs[1:])
            y = convolve_from(self, replace(conv.op, window=window), inputs, starts, outputs)
            for after in filter(_ignores_pixels, nodes):
                y = self.add(after.op, *(x if x.is_constant else y for x in after.inputs))
            self.new[node.output] = reshape(self, y, node.output.shape)
