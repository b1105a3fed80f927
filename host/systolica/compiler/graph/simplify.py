"""Small passes over a graph of primitives."""

from collections.abc import Iterable
from dataclasses import replace

from systolica_hdl.errors import unknown

from ...ir import Graph, IOTensor, Node, Primitive, Tensor, VectorOp
from ...ops.cache import DynamicUpdateSlice
from ...ops.movement import Reshape
from ...ops.product import ArrayProduct
from ...ops.vector import VectorProgram


def storage(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor that is reshaped or updated in place, the tensor whose bytes it shares."""
    roots: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, Reshape | DynamicUpdateSlice):
            roots[node.output] = roots.get(node.inputs[0], node.inputs[0])
    return roots


def _copy(source: Tensor, layer: str) -> Node:
    copy = Tensor(f"{source.name}.copy", source.shape, source.dtype)
    return Node(VectorProgram(VectorOp(source), (source,), source.dtype), (source,), (copy,), layer)


def add_outputs(graph: Graph, taps: Iterable[str]) -> Graph:
    """Give each output bytes of its own, and append an output for each tap."""
    last = {node.layer: node.output for node in graph.nodes}
    layer_of = {node.output: node.layer for node in graph.nodes}
    copies: dict[Tensor, list[Node]] = {}

    def copied(y: IOTensor) -> IOTensor:
        node = _copy(y.tensor, layer_of.get(y.tensor, y.name))
        copies.setdefault(y.tensor, []).append(node)
        return replace(y, tensor=node.output)

    roots, taken, outputs = storage(graph), set(), []
    for y in graph.outputs:
        root = roots.get(y.tensor, y.tensor)
        outputs.append(y if root in layer_of and root not in taken else copied(y))
        taken.add(root)
    for name in taps:
        if name not in last:
            raise unknown("layer", name, last)
        outputs.append(copied(IOTensor.of(last[name], name)))
    nodes = [each for node in graph.nodes for each in (node, *copies.pop(node.output, ()))]
    nodes += [copy for rest in copies.values() for copy in rest]
    return replace(graph, outputs=tuple(outputs), nodes=tuple(nodes))


def add_states(graph: Graph) -> Graph:
    """End with a copy of each state's new value, which allocation lays over the old one."""
    layer_of = {node.output: node.layer for node in graph.nodes}
    roots, old = storage(graph), {state.before for state in graph.states}
    saves, updates, states = list[Node](), list[Node](), []
    for state in graph.states:
        after = state.after
        if roots.get(after, after) is state.before:  # it is unchanged, or updated in place
            states.append(state)
            continue
        layer = layer_of.get(after, state.before.name)
        if roots.get(after, after) in old:  # another update may overwrite it first
            saves.append(_copy(after, layer))
            after = saves[-1].output
        updates.append(_copy(after, layer))
        states.append(replace(state, after=updates[-1].output))
    return replace(graph, nodes=(*graph.nodes, *saves, *updates), states=tuple(states))


def remove_dead_nodes(graph: Graph) -> Graph:
    needed, nodes = set(graph.results), []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            nodes.append(node)
    return replace(graph, nodes=tuple(reversed(nodes)))


def order_branches(graph: Graph) -> Graph:
    """Of two products that meet, run the longer last: their join can hide behind it."""
    nodes = list(graph.nodes)
    for at in range(len(nodes) - 2):
        first, second, join = nodes[at : at + 3]
        if (
            isinstance(first.op, ArrayProduct)
            and isinstance(second.op, ArrayProduct)
            and first.output not in second.inputs
            and {first.output, second.output} <= set(join.inputs)
            and macs(first) > macs(second)
        ):
            nodes[at : at + 2] = second, first
    return replace(graph, nodes=tuple(nodes))


def macs(node: Node) -> int:
    return node.op.macs(*node.inputs) if isinstance(node.op, Primitive) else 0
