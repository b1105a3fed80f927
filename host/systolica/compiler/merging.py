"""Neighbouring float nodes as one, so that values stay in the accumulators between them.

Only stages of `activate`'s formula that follow each other are joined, so no rounding changes.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import FLOAT_TERMS, Arithmetic, Function

from ..graph import FLOAT32, Conv, Elementwise, Graph, Node, Step, Tensor
from .kernels import operands, registers, steps_of, terms

MAX_INPUTS = 4
MAX_TEMPORARIES = 6
MAX_STEPS = 128
"""Each join walks all the steps, so without an end a long chain would take quadratic time."""
_STAGES = list(FLOAT_TERMS)


def _stages(step: Step) -> dict[str, Any]:
    """The terms of a float step that do something, each at the earliest stage that it can be."""
    used = {
        name: value
        for name, neutral in FLOAT_TERMS.items()
        if not isinstance(value := getattr(step, name), float) or value.hex() != neutral.hex()
    }
    if "offset" in used and not {"bias", "multiplier"} & used.keys():
        used["bias"] = used.pop("offset")
    return used


def _joined(inner: Step, outer: Step) -> Step | None:
    """One step for `outer` applied to `inner`, if the formula has room for both."""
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
    step = replace(outer, source=inner.source, arithmetic=inner.arithmetic, **both)
    return step if len(operands(step)) <= 2 else None


def _substituted(result: Step, tensor: Tensor, value: Step) -> Step:
    steps = steps_of(result)
    reads = sum(operand is tensor for step in steps for operand in operands(step))
    new: dict[Tensor | Step, Step] = {tensor: value}
    for step in steps:
        changed: dict[str, Any] = {
            term.name.lower(): new[old]
            for term, old in terms(step)
            if isinstance(old, Tensor | Step) and old in new
        }
        new[step] = replace(step, source=new.get(step.source, step.source), **changed)
        if step.source is tensor and reads == 1:
            new[step] = _joined(value, step) or new[step]
    return new[result]


def _chained(first: Elementwise, then: Elementwise) -> Elementwise | None:
    inputs = dict.fromkeys(t for t in (*first.inputs, *then.inputs) if t is not first.output)
    result = _substituted(then.result, first.output, first.result)
    temporaries = max(registers(steps := steps_of(result)).values(), default=0) + 1
    fits = len(inputs) <= MAX_INPUTS and temporaries <= MAX_TEMPORARIES and len(steps) <= MAX_STEPS
    return replace(then, inputs=tuple(inputs), result=result) if fits else None


def _absorbed(conv: Conv, then: Elementwise) -> Conv | None:
    """`conv` with a bias for each channel, or with constant terms, from the step that follows."""
    how, step, channels = conv.requantization, then.result, len(conv.weights)
    if (stages := _stages(step)).get("bias") is conv.output:
        swapped: dict[str, Any] = FLOAT_TERMS | stages | {"bias": step.source}
        step = replace(step, source=conv.output, **swapped)
    if step.source is not conv.output or step.function or step.arithmetic != Arithmetic.FLOAT:
        return None
    own = {name: getattr(how, name) for name in _STAGES[1:]}
    has_bias = {} if conv.bias is None else {"bias": conv.output}
    if not (joined := _joined(Step.of_floats(conv.inputs[0], **own, **has_bias), step)):
        return None
    bias, rest = joined.bias, {name: getattr(joined, name) for name in own}
    if not all(isinstance(value, float) for value in rest.values()):
        return None
    if conv.bias is None and "bias" in _stages(joined):
        data = bias.data if isinstance(bias, Tensor) and bias.dtype == FLOAT32 else None
        if isinstance(bias, float):
            data = np.array([bias], FLOAT32)
        if (
            data is None
            or data.size != max(data.shape[-1:], default=1)
            or conv.output.shape[-1] != channels
        ):
            return None
        conv = replace(conv, bias=np.broadcast_to(data.ravel(), channels))
    return replace(conv, output=then.output, requantization=replace(how, **rest))


def merge_floats(graph: Graph) -> Graph:
    """Join an elementwise node to each node before it whose float32 result only it reads."""
    readers = Counter(tensor for node in graph.nodes for tensor in set(node.inputs))
    readers.update(port.tensor for port in graph.outputs)
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        for tensor in node.inputs:
            before = nodes.get(tensor)
            private = readers[tensor] == 1 and tensor.shape == node.output.shape
            if not (isinstance(node, Elementwise) and private and tensor.dtype == FLOAT32):
                continue
            merged: Node | None = None
            if isinstance(before, Elementwise):
                merged = _chained(before, node)
            elif isinstance(before, Conv) and node.output.dtype == FLOAT32:
                merged = _absorbed(before, node)
            if before and merged:
                readers.subtract(set(before.inputs) & set(node.inputs))
                del nodes[tensor]
                node = merged
        nodes[node.output] = node
    return replace(graph, nodes=tuple(nodes.values()))
