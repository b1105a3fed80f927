"""The rules that every graph keeps. The compiler checks them after each pass."""

from weakref import WeakSet

from systolica_hdl.errors import SystolicaError

from .errors import Unsupported, require
from .graph import Graph, Node, require_operations
from .types import Tensor

_well_typed = WeakSet[Node]()
"""Nodes do not change, so one that passes keep is checked once."""


def verify(graph: Graph) -> None:
    """Each tensor is written once and before it is read, and has the type that its operator gives
    for its inputs. Each state keeps its type."""
    known = set(graph.sources)
    if graph.nodes:
        require_operations(len(graph.nodes), graph.nodes[-1].layer)
    for node in graph.nodes:
        try:
            for x in node.inputs:
                _require_value(x, known)
            require(known.isdisjoint(node.outputs), "it writes a tensor that has a value")
            if node not in _well_typed:
                _require_types(node)
        except Unsupported as problem:
            where = f"layer {node.layer} has an invalid {node.op.name}"
            raise SystolicaError(f"{where}: {problem}") from problem
        known.update(node.outputs)
    for y in graph.results:
        if y not in known and not y.is_constant:
            raise SystolicaError(f"nothing computes {y.name}")
    for state in graph.states:
        before, after = state.before, state.after
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            raise SystolicaError(f"state {before.name} and {after.name} differ in shape or type")


def _require_value(x: Tensor, known: set[Tensor]) -> None:
    if x.data is not None:
        require(x.data.shape == x.shape, f"the constant {x.name} does not have its shape")
    elif x not in known:
        raise Unsupported(f"it reads {x.name}, which has no value yet")


def _require_types(node: Node) -> None:
    declared, inferred = tuple(y.type for y in node.outputs), node.op.result_types(*node.inputs)
    if declared != inferred:
        raise Unsupported(f"its outputs are {declared}, but its inputs give {inferred}")
    require(all(y.size for y in node.outputs), "it is empty; every size must be at least 1")
    _well_typed.add(node)
