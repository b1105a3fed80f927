"""The end of a segmentation network: class scores are enlarged, and each pixel takes the best.

Lanes cannot compare with each other, so an `ArgMax` over the last axis takes a pixel at a time.
With the classes before the width, it takes a pixel in each lane. The transposition also takes an
element at a time, so it is done before the resize, where the elements are few.
"""

from collections import Counter
from dataclasses import replace

from ...ir import Graph, Node, Rewriter
from ...ops.movement import Reinterpret, reshape, transpose
from ...ops.reduce import ArgMax
from ...ops.resize import Interpolate

MIN_GROWTH = 8
"""The resize's lanes then lie along the outputs between two inputs, so those must be many."""


def transpose_scores(graph: Graph) -> Graph:
    """The resize's work moves to the layer of the `ArgMax`, and its own node is left unread."""
    if graph.free_layout:
        return graph
    readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.inputs)])
    makers = {y: node for node in graph.nodes for y in node.outputs if readers[y] == 1}
    found: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node.op, ArgMax) and (node.op.axis, node.inputs[0].rank) == (3, 4):
            maker = makers.get(node.inputs[0])
            while maker and isinstance(maker.op, Reinterpret):
                maker = makers.get(maker.inputs[0])
            if maker and _enlarges_pixels(maker):
                found[node] = maker
    return _Transposer(graph, found).run() if found else graph


def _enlarges_pixels(node: Node) -> bool:
    if not isinstance(node.op, Interpolate) or node.op.taps.keys() != {1, 2}:
        return False
    return node.output.shape[2] >= MIN_GROWTH * node.inputs[0].shape[2]


class _Transposer(Rewriter):
    def __init__(self, old: Graph, resizes: dict[Node, Node]) -> None:
        super().__init__(old)
        self._resizes = resizes

    def rewrite(self, node: Node) -> None:
        if not (resize := self._resizes.get(node)):
            super().rewrite(node)
            return
        op = resize.op
        assert isinstance(op, Interpolate) and isinstance(node.op, ArgMax)
        scores = transpose(self, self.value(resize.inputs[0]), (0, 1, 3, 2))
        scores = self.add(replace(op, taps={1: op.taps[1], 3: op.taps[2]}), scores)
        best = self.add(replace(node.op, axis=2), scores)
        self.new[node.output] = reshape(self, best, node.output.shape)
