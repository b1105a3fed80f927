"""Functions of one 8-bit tensor, in one pass of the vector unit or in none.

Such a function has 256 results, however many ops and nodes compute it: `x · sigmoid(x)`, a sum with
a number, or an activation and the requantization after it. So it can be one lookup, and if a
product makes the tensor, the `activate` that drains that product can do the lookup too.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from systolica_hdl.config import TABLE_ENTRIES, Config
from systolica_hdl.isa import INT32_MAX

from ...ir import Graph, Node, Tensor, VectorOp, is_float
from ...ir.types import limits
from ...numerics import formula
from ...ops.movement import Reshape
from ...ops.product import ArrayProduct
from ...ops.vector import VectorProgram
from ..loops import ceil_div
from ..timing import ACTIVATE_LATENCY
from .simplify import remove_dead_nodes

_TABLE_CYCLES = TABLE_ENTRIES + ACTIVATE_LATENCY


@dataclass(frozen=True)
class _Function:
    """A tensor's elements, as a function of those of `source`. `results` is in a table's order.

    The nodes that compute it, and nothing else, take `cycles`.
    """

    source: Tensor
    results: np.ndarray
    cycles: int = 0

    @classmethod
    def identity(cls, source: Tensor) -> "_Function":
        return cls(source, np.arange(TABLE_ENTRIES).astype(source.dtype).astype(np.int64))

    def as_one_op(self) -> VectorOp:
        """An offset and a clamp if those give the results, since they need no table."""
        arguments, results = self.identity(self.source).results, self.results
        low, high = int(results.min()), int(results.max())
        offset = high - int(arguments[results == high].min())
        clamped = np.clip(arguments + offset, low, high)
        if abs(offset) <= INT32_MAX and np.array_equal(clamped, results):
            return VectorOp(self.source, offset=offset, low=low, high=high)
        return VectorOp.lookup(self.source, results)


def _cycles(result: VectorOp, elements: int, config: Config) -> int:
    vectors, ops = ceil_div(elements, config.lanes), result.in_order()
    tables = sum(op.table is not None for op in ops)
    return sum(len(op.operands) * vectors + ACTIVATE_LATENCY for op in ops) + tables * _TABLE_CYCLES


def _readers(graph: Graph) -> Counter[Tensor]:
    return Counter([*(x for node in graph.nodes for x in set(node.inputs)), *graph.results])


def _function(
    node: Node, known: dict[Tensor, _Function], readers: Counter[Tensor], config: Config
) -> _Function | None:
    """The function that a vector program computes, if its inputs all depend on one 8-bit tensor."""
    if not isinstance(node.op, VectorProgram) or is_float(node.output.dtype):
        return None
    program, parts = node.op.reading(node.inputs), dict[Tensor, _Function]()
    numbers = {x: x.stored.ravel() for x in node.inputs if x.is_constant and x.size == 1}
    for x in set(node.inputs) - numbers.keys():
        if x.size != node.output.size or not (x in known or x.dtype.itemsize == 1):
            return None
        parts[x] = known.get(x) or _Function.identity(x)
    sources = {part.source for part in parts.values()}
    if len(sources) != 1 or any(op.arithmetic for op in program.in_order()):
        return None
    results = formula.run(program, numbers | {x: part.results for x, part in parts.items()})
    results = np.broadcast_to(results, TABLE_ENTRIES).astype(node.output.dtype).astype(np.int64)
    earlier = sum(part.cycles for x, part in parts.items() if readers[x] == 1)
    return _Function(sources.pop(), results, earlier + _cycles(program, node.output.size, config))


def tabulate(graph: Graph, config: Config) -> Graph:
    """Compute each function of an 8-bit tensor with one op, where that is quicker."""
    readers, known, nodes = _readers(graph), dict[Tensor, _Function](), list[Node]()
    for node in graph.nodes:
        nodes.append(node)
        if isinstance(node.op, Reshape) and (same := known.get(x := node.inputs[0])):
            known[node.output] = replace(same, cycles=same.cycles * (readers[x] == 1))
        elif function := _function(node, known, readers, config):
            op, source, y = function.as_one_op(), function.source, node.output
            if (cycles := _cycles(op, y.size, config)) < function.cycles:
                made = y if y.shape == source.shape else Tensor(y.name, source.shape, y.dtype)
                program = VectorProgram(op, (source,), y.dtype)
                nodes[-1] = Node(program, (source,), (made,), node.layer)
                if made is not y:
                    nodes.append(Node(Reshape(y.shape), (made,), (y,), node.layer))
            known[y] = replace(function, cycles=min(cycles, function.cycles))
    return remove_dead_nodes(replace(graph, nodes=tuple(nodes)))


def _with_function(product: ArrayProduct, op: VectorOp) -> ArrayProduct:
    how = product.requantization
    if op.table is not None:
        return replace(product, requantization=replace(how, table=op.table))
    offset, low, high = (int(term) for term in (op.offset, op.low, op.high))  # type: ignore[arg-type]
    low, high = (min(max(end + offset, low), high) for end in (int(how.low), int(how.high)))
    how = replace(how, offset=how.offset + offset, low=low, high=high)
    return replace(product, requantization=how)


def fuse_activations(graph: Graph, config: Config) -> Graph:
    """Let a product's requantization apply the function that is its 8-bit result's only reader."""
    readers, nodes = _readers(graph), list[Node]()
    made_at: dict[Tensor, int] = {}
    for node in graph.nodes:
        made_at[y := node.output] = len(nodes)
        nodes.append(node)
        function = _function(node, {}, readers, config)
        if not function or readers[sums := function.source] > 1 or sums not in made_at:
            continue
        maker, op = nodes[made_at[sums]], function.as_one_op()
        if not isinstance(product := maker.op, ArrayProduct) or y.shape != sums.shape:
            continue
        how, (least, most) = product.requantization, limits(sums.dtype)
        wraps = how.low < least or how.high > most
        too_small = op.table is not None and function.cycles < _TABLE_CYCLES
        if not (wraps or too_small or how.table is not None or y.dtype.itemsize > 1):
            product = replace(_with_function(product, op), element=y.dtype)
            made_at[y] = made_at[sums]
            nodes[made_at[y]] = Node(product, maker.inputs, (y,), maker.layer)
            nodes.pop()
    return replace(graph, nodes=tuple(nodes))
