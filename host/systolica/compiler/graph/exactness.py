"""Which float operators need correctly rounded quotients and roots.

Those take several times the passes of the approximations, so a look ahead from each operator finds
out whether anything can tell the difference. docs/floats.md gives the rules to users.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum

from ...ir import FLOAT32, Graph, Node, Primitive, Sensitivity, Tensor
from ...ops.dynamic import DynamicQuantize
from ...ops.hybrid import Compensated, Hybrid
from ...ops.product import Linear


class _Reader(IntEnum):
    """The most demanding thing that a tensor reaches."""

    TOLERANT = 0
    OUTPUT = 1
    DECISION = 2


def relax_rounding(graph: Graph) -> Graph:
    """Clear `exact` on each operator whose last bit nothing depends on."""
    normalizers, nodes = _normalizers(graph), []
    readers = defaultdict(lambda: _Reader.TOLERANT, dict.fromkeys(graph.results, _Reader.OUTPUT))
    for node in _compensate(graph.nodes[::-1]):
        op, reader = node.op, max(readers[y] for y in node.outputs)
        normalizes = normalizers.intersection(node.inputs) and normalizers.isdisjoint(node.outputs)
        if reader == _Reader.OUTPUT and (normalizes or op.sensitivity == Sensitivity.APPROXIMATES):
            reader = _Reader.TOLERANT
        # The reciprocal of an arbitrary divisor may underflow, which no reader tolerates.
        last = node.inputs[-1]
        any_divisor = op.name == "Div" and not last.is_constant and last not in normalizers
        relaxed = reader == _Reader.TOLERANT and not any_divisor and _has_floats(node)
        nodes.append(replace(node, op=replace(op, exact=False)) if relaxed else node)
        if op.sensitivity == Sensitivity.DECIDES and node.inputs[0].dtype == FLOAT32:
            reader = _Reader.DECISION
        for x in node.inputs[2 if op.sensitivity == Sensitivity.ROUNDS_AWAY else 0 :]:
            readers[x] = max(readers[x], reader)
    return replace(graph, nodes=tuple(reversed(nodes)))


def _compensate(nodes: Iterable[Node]) -> Iterator[Node]:
    """Of nodes in reverse order: the float products that lead to a quantization by a computed scale
    get more bits. In ONNX's dynamic quantization, one rounding that differs moves all later scales,
    so it takes all of float32's."""
    parts: dict[Tensor, int] = {}
    for node in nodes:
        op, needed = node.op, max(parts.get(y, 0) for y in node.outputs)
        own = 3 if isinstance(op, DynamicQuantize) else 2 if isinstance(op, Hybrid) else 0
        for x in node.inputs:
            parts[x] = max(parts.get(x, 0), needed, own)
        plain = not any(x.quantization for x in node.inputs)
        if (
            needed
            and plain
            and isinstance(op, Linear)
            and (needed > 2 or node.inputs[1].is_constant)
        ):
            node = replace(node, op=Compensated(op, needed))
        yield node


def _has_floats(node: Node) -> bool:
    tensors = (*node.inputs, *node.outputs)
    return not isinstance(node.op, Primitive) and any(x.dtype == FLOAT32 for x in tensors)


def _normalizers(graph: Graph) -> set[Tensor]:
    """The tensors that a decomposed softmax or normalization scales by.

    A softmax's is a sum of exponentials. A normalization's is computed from means and constants
    alone, with an epsilon and a square root on the way.
    """
    exponentials = {node.output for node in graph.nodes if node.op.name == "Exp"}
    normalizers: set[Tensor] = set()
    since_mean: dict[Tensor, set[str]] = {}  # the operators between the means and each statistic
    for node in graph.nodes:
        name, operands = node.op.name, {x for x in node.inputs if not x.is_constant}
        sums_exponentials = name == "ReduceSum" and operands & exponentials
        if sums_exponentials or (name in ("Reciprocal", "Reshape") and operands & normalizers):
            normalizers.add(node.output)
        elif name == "ReduceMean":
            since_mean[node.output] = set()
        elif operands and operands <= since_mean.keys():
            names = {name}.union(*(since_mean[x] for x in operands))
            since_mean |= dict.fromkeys(node.outputs, names)
            if "Add" in names and names & {"Sqrt", "Pow"}:
                normalizers.update(node.outputs)
    return normalizers
