"""Fusion of float attention over long sequences, and its expansion in blocks that fit on chip."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from systolica_hdl.config import Config

from ...ir import FLOAT32, Graph, Node, Rewriter, Tensor
from ...ops.division import Div
from ...ops.elementwise import ADD, MUL, Function
from ...ops.fused_attention import FusedAttention
from ...ops.matmul import MatMul
from ...ops.movement import Transpose, concat, cut, reshape, transpose
from ...ops.softmax import Softmax
from ..loops import balanced, ceil_div, split

MIN_LENGTH = 256
"""With fewer queries or keys, the transpositions around it would cost much of the gain."""
_BYTES_PER_SCORE = 6
"""A float32 score, and its weight in bfloat16."""
_SHARE_OF_BUFFER = 0.62
"""For the scores. A quarter is kept for staging, and the operands need room too."""
_MIN_BLOCK_GROUPS = 4
"""A block of fewer lane groups would take more to read the keys again than it saves."""


class _Pattern(NamedTuple):
    """The nodes of one attention, from its last product back, and the operands as the model has
    them: queries, transposed keys, values and any mask."""

    nodes: list[Node]
    operands: list[Tensor]
    scale: float


def fuse_attention(graph: Graph) -> Graph:
    """Replace a product, a scale, a mask, a softmax and a second product by one primitive, which
    takes the layer of the second product."""
    readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.inputs)])
    makers = {
        node.outputs[0]: node
        for node in graph.nodes
        if readers[node.outputs[0]] == 1 and _in_floats(node)
    }
    found = {node: pattern for node in graph.nodes if (pattern := _match(node, makers))}
    return _Fuser(graph, found).run() if found else graph


def _in_floats(node: Node) -> bool:
    return all(x.dtype == FLOAT32 for x in (*node.inputs, *node.outputs))


def _is_product(node: Node | None) -> bool:
    if not node or not isinstance(node.op, MatMul) or len(node.inputs) != 2:
        return False
    return _in_floats(node) and all(x.rank >= 2 and not x.is_constant for x in node.inputs)


def _is_function(node: Node, function: Function) -> bool:
    return isinstance(node.op, Function) and node.op.label == function.label


def _match(last: Node, makers: Mapping[Tensor, Node]) -> _Pattern | None:
    softmax = makers.get(last.inputs[0]) if _is_product(last) else None
    if not softmax or not isinstance(softmax.op, Softmax) or softmax.op.beta != 1:
        return None
    shape = softmax.output.shape
    if softmax.op.axis != len(shape) - 1 or min(shape[-2:]) < MIN_LENGTH:
        return None

    def scores_from(
        x: Tensor, nodes: list[Node], mask: list[Tensor], scale: float
    ) -> _Pattern | None:
        """Follow `x` back to the first product."""
        if not (node := makers.get(x)) or x.shape != shape:
            return None
        nodes = [*nodes, node]
        if isinstance(node.op, MatMul) and isinstance(last.op, MatMul):
            operands = [*node.inputs, last.inputs[1], *mask]
            fits = _is_product(node) and last.op.alpha == 1
            return _Pattern(nodes, operands, scale * node.op.alpha) if fits else None
        orders = [node.inputs, node.inputs[::-1]]
        for a, b in orders[: 1 if isinstance(node.op, Div) else 2] if len(node.inputs) == 2 else ():
            number = float(b.stored.item()) if b.is_constant and b.size == 1 else 0
            found = None
            if _is_function(node, ADD) and not mask and scale == 1:
                found = scores_from(a, nodes, [b], scale)
            elif _is_function(node, MUL) and number:
                found = scores_from(a, nodes, mask, scale * number)
            elif isinstance(node.op, Div) and number:
                found = scores_from(a, nodes, mask, scale / number)
            if found:
                return found
        return None

    return scores_from(softmax.inputs[0], [last, softmax], [], 1.0)


def _swapped(rank: int) -> list[int]:
    """The permutation that transposes each matrix of a stack."""
    return [*range(rank - 2), rank - 1, rank - 2]


class _Fuser(Rewriter):
    def __init__(self, old: Graph, patterns: dict[Node, _Pattern]) -> None:
        super().__init__(old)
        self._patterns = patterns
        self._absorbed = {node for each in patterns.values() for node in each.nodes[1:]}

    def rewrite(self, node: Node) -> None:
        if pattern := self._patterns.get(node):
            rank = node.output.rank
            queries, keys, *rest = (
                transpose(self, reshape(self, x, (1,) * (rank - x.rank) + x.shape), _swapped(rank))
                for x in map(self.value, pattern.operands)
            )
            self.layers[self.layer] = "Attention"
            result = self.add(FusedAttention(pattern.scale), keys, queries, *rest)
            self.new[node.output] = transpose(self, result, _swapped(rank))
        elif node not in self._absorbed:
            super().rewrite(node)


def expand_attention(graph: Graph, config: Config) -> Graph:
    """Give each fused attention its kernels, a block of heads or of queries at a time."""
    if not any(isinstance(node.op, FusedAttention) for node in graph.nodes):
        return graph
    return _Expander(graph, config).run()


class _Expander(Rewriter):
    def __init__(self, old: Graph, config: Config) -> None:
        super().__init__(old)
        self._lanes = config.lanes
        self._most_scores = int(config.buffer_bytes * _SHARE_OF_BUFFER) // _BYTES_PER_SCORE
        self._transposes: dict[Tensor, tuple[Tensor, Sequence[int]]] = {}

    def rewrite(self, node: Node) -> None:
        inputs = list(map(self.value, node.inputs))
        if isinstance(node.op, FusedAttention):
            least_block = inputs[0].shape[-2] * self._lanes * _MIN_BLOCK_GROUPS
            one_head = inputs[0].shape[-2] * node.output.shape[-1]
            can_fit = min(least_block, one_head) <= self._most_scores
            result = self._in_blocks(node.op, inputs) if can_fit else node.op.expand(self, *inputs)
            self.new[node.output] = result
            return
        super().rewrite(node)
        if isinstance(node.op, Transpose):
            self._transposes[self.value(node.output)] = inputs[0], node.op.permutation

    def _in_blocks(self, op: FusedAttention, inputs: list[Tensor]) -> Tensor:
        """Cut the outermost axis that is left, until the scores fit."""
        shape, roles = op.shape(*inputs), op.roles(*inputs)
        scores = math.prod(shape[:-2]) * inputs[0].shape[-2] * shape[-1]
        if scores <= self._most_scores:
            return op.expand(self, *inputs)
        last = len(shape) - 1
        axis = next((k for k, size in enumerate(shape[:-2]) if size > 1), last)
        unit = self._lanes if axis == last else 1
        most = max(self._most_scores // (scores // shape[axis] * unit), 1)
        blocks = []
        for part in split(range(shape[axis]), unit * balanced(ceil_div(shape[axis], unit), most)):
            parts = [
                self._part(x, own.index(axis), part) if axis in own else x
                for x, own in zip(inputs, roles, strict=True)
            ]
            blocks.append(self._in_blocks(op, parts))
        return concat(self, blocks, axis)

    def _part(self, x: Tensor, axis: int, part: range) -> Tensor:
        """A transposition is cut before it is made, since a product can often skip it."""
        if x not in self._transposes:
            return cut(self, x, {axis: part})
        source, permutation = self._transposes[x]
        source = cut(self, source, {permutation[axis]: part})
        self._transposes[y := transpose(self, source, permutation)] = source, permutation
        return y
