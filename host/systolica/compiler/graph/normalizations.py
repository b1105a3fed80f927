"""Normalizations that an exporter has decomposed, as one operator again.

Alone, their last division has no bound on its range or its error, so it could not be computed in
fixed point. The normalization has both.
"""

from dataclasses import replace

from ...ir import Graph, Node, Operator, Tensor
from ...ops.elementwise import Clip
from ...ops.norm import LayerNorm, LpNorm
from ...ops.reduce import ReduceMean, ReduceSum


def recognize_normalizations(graph: Graph) -> Graph:
    """The nodes that are replaced stay, for any other readers."""
    matcher = _Matcher(graph)
    return replace(graph, nodes=tuple(matcher.normalization(node) or node for node in graph.nodes))


def _scalar(x: Tensor) -> float | None:
    return float(x.values.item()) if x.is_constant and x.size == 1 else None


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self.producers = {node.outputs[0]: node for node in graph.nodes}

    def made_by(self, x: Tensor, *names: str) -> Node | None:
        node = self.producers.get(x)
        return node if node and node.op.name in names else None

    def normalization(self, node: Node) -> Node | None:
        """`x / divisor`, or `x · (1 / divisor)`."""
        pairs = [node.inputs] if node.op.name == "Div" else []
        for x, factor in (node.inputs, node.inputs[::-1]) if node.op.name == "Mul" else ():
            inverse = self.made_by(factor, "Reciprocal", "Div")
            if inverse and (len(inverse.inputs) == 1 or _scalar(inverse.inputs[0]) == 1):
                pairs.append((x, inverse.inputs[-1]))
        for x, divisor in pairs:
            if x.shape == node.output.shape and (found := self.quotient(x, divisor)):
                return replace(node, op=found[0], inputs=(found[1],))
        return None

    def quotient(self, x: Tensor, divisor: Tensor) -> tuple[Operator, Tensor] | None:
        floor = epsilon = 0.0
        if spread := self.made_by(divisor, "Repeat"):
            divisor = spread.inputs[0]
        clip = self.made_by(divisor, "Clip")
        if clip and isinstance(clip.op, Clip) and clip.op.high > 1e38:
            divisor, floor = clip.inputs[0], max(clip.op.low, 0)
        if not (root := self.made_by(divisor, "Sqrt")):
            return None
        statistic = root.inputs[0]
        if total := self.made_by(statistic, "Add"):
            statistic, term = sorted(total.inputs, key=lambda each: each.is_constant)
            if not (epsilon := _scalar(term) or 0.0) > 0:
                return None
        reduction = self.producers.get(statistic)
        if not (reduction and isinstance(reduction.op, ReduceSum)):
            return None
        axes = reduction.op.axes
        if not self.is_square(reduction.inputs[0], x):
            return None
        if not isinstance(reduction.op, ReduceMean):
            return None if epsilon else (LpNorm(axes, 2, floor), x)
        if floor:
            return None
        difference = self.made_by(x, "Sub")
        mean = self.made_by(difference.inputs[1], "ReduceMean") if difference else None
        if (
            difference
            and mean
            and (mean.op, mean.inputs[0]) == (reduction.op, difference.inputs[0])
        ):
            return LayerNorm(axes, epsilon), mean.inputs[0]
        return LayerNorm(axes, epsilon, centres=False), x

    def is_square(self, y: Tensor, x: Tensor) -> bool:
        if not (node := self.made_by(y, "Pow", "Mul")):
            return False
        a, b = node.inputs
        return a is x and (b is x if node.op.name == "Mul" else _scalar(b) == 2)
