"""Neighbouring float nodes as one, so that values stay in the accumulators between them.

Only stages of `activate`'s formula that follow each other are joined, so no rounding changes.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import FLOAT_TERMS, Arithmetic, Function

from ...ir import FLOAT32, Graph, Node, Tensor, VectorOp
from ...ir.vector import assign_registers
from ...ops.product import ArrayProduct
from ...ops.vector import VectorProgram

MAX_INPUTS = 4
MAX_TEMPORARIES = 6
MAX_OPS = 128
"""Each join walks all the ops, so without an end a long chain would take quadratic time."""
_STAGES = list(FLOAT_TERMS)


def _stages(op: VectorOp) -> dict[str, Any]:
    """The terms of a float op that do something, each at the earliest stage that it can be."""
    used = {
        name: value
        for name, neutral in FLOAT_TERMS.items()
        if not isinstance(value := getattr(op, name), float) or value.hex() != neutral.hex()
    }
    if "offset" in used and not {"bias", "multiplier"} & used.keys():
        used["bias"] = used.pop("offset")
    return used


def _joined(inner: VectorOp, outer: VectorOp) -> VectorOp | None:
    """One op for `outer` applied to `inner`, if the formula has room for both."""
    if not inner.arithmetic or inner.function or outer.arithmetic != Arithmetic.FLOAT:
        return None
    first, second = _stages(inner), _stages(outer)
    if "bias" in second and first and not {"multiplier", "offset"} & second.keys():
        second["offset"] = second.pop("bias")
    begins = min(map(_STAGES.index, second), default=len(_STAGES))
    if outer.function in (Function.LESS, Function.EQUAL):
        begins = min(begins, _STAGES.index("low"))
    if any(_STAGES.index(name) >= begins for name in first):
        return None
    both: dict[str, Any] = FLOAT_TERMS | first | second
    op = replace(outer, source=inner.source, arithmetic=inner.arithmetic, **both)
    return op if len(op.operands) <= 2 else None


def _substituted(result: VectorOp, tensor: Tensor, value: VectorOp) -> VectorOp:
    ops = result.in_order()
    reads = sum(operand is tensor for op in ops for operand in op.operands)
    new: dict[Tensor | VectorOp, Any] = {tensor: value}
    for op in ops:
        new[op] = replace(op, **{name: new[x] for name, x in op.named_operands() if x in new})
        if op.source is tensor and reads == 1:
            new[op] = _joined(value, op) or new[op]
    return new[result]


def _chained(first: Node, made: VectorOp, then: Node, program: VectorOp) -> Node | None:
    inputs = tuple(dict.fromkeys(x for x in (*first.inputs, *then.inputs) if x is not first.output))
    result = _substituted(program, first.output, made)
    temporaries = max(assign_registers(ops := result.in_order()).values(), default=0) + 1
    if len(inputs) > MAX_INPUTS or temporaries > MAX_TEMPORARIES or len(ops) > MAX_OPS:
        return None
    return replace(then, op=VectorProgram(result, inputs, then.output.dtype), inputs=inputs)


def _absorbed(node: Node, product: ArrayProduct, then: Node, op: VectorOp) -> Node | None:
    """The product with a bias for each channel, or with constant terms, from the op after it."""
    how, sums, inputs = product.requantization, node.output, node.inputs
    if (stages := _stages(op)).get("bias") is sums:
        swapped: dict[str, Any] = FLOAT_TERMS | stages | {"bias": op.source}
        op = replace(op, source=sums, **swapped)
    if op.source is not sums or op.function or op.arithmetic != Arithmetic.FLOAT:
        return None
    has_bias = len(inputs) > 2
    if not (joined := _joined(how.of(inputs[0], bias=sums if has_bias else -0.0), op)):
        return None
    bias, rest = joined.bias, {name: getattr(joined, name) for name in _STAGES[1:]}
    if not all(isinstance(value, float) for value in rest.values()):
        return None
    if not has_bias and "bias" in _stages(joined):
        data = bias.data if isinstance(bias, Tensor) and bias.dtype == FLOAT32 else None
        if isinstance(bias, float):
            data = np.array([bias], FLOAT32)
        if data is None or data.size != max(data.shape[-1:], default=1):
            return None
        inputs += (Tensor.constant("bias", np.broadcast_to(data.ravel(), sums.shape[-1])),)
    return Node(
        replace(product, requantization=replace(how, **rest)), inputs, then.outputs, node.layer
    )


def _merged(first: Node, then: Node) -> Node | None:
    if not isinstance(then.op, VectorProgram):
        return None
    program = then.op.reading(then.inputs)
    if isinstance(first.op, VectorProgram):
        return _chained(first, first.op.reading(first.inputs), then, program)
    if isinstance(first.op, ArrayProduct) and then.output.dtype == FLOAT32:
        return _absorbed(first, first.op, then, program)
    return None


def merge_floats(graph: Graph) -> Graph:
    """Join a vector program to each node before it whose float32 result only it reads."""
    readers = Counter(tensor for node in graph.nodes for tensor in set(node.inputs))
    readers.update(graph.results)
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        for x in node.inputs:
            private = x.dtype == FLOAT32 and readers[x] == 1 and x.shape == node.output.shape
            if private and (before := nodes.get(x)) and (merged := _merged(before, node)):
                readers.subtract(set(before.inputs) & set(node.inputs))
                del nodes[x]
                node = merged
        nodes[node.output] = node
    return replace(graph, nodes=tuple(nodes.values()))
