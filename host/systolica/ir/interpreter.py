"""A graph's values in numpy, by each operator's own meaning. It shares no code with the chip.

A graph of primitives gives the chip's integers bit for bit. Other quantized operators are computed
on reals and rounded once, so a runtime's result may be a step or two away.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from .graph import Graph, IOTensor, Node, Runtime
from .operator import Primitive
from .types import FLOAT32, Tensor, is_float

Values = dict[Tensor, np.ndarray]
"""Each tensor's elements, as they are stored."""


@np.errstate(all="ignore")
def evaluate(node: Node, inputs: Sequence[np.ndarray], runtime: Runtime) -> list[np.ndarray]:
    """The stored elements of a node's outputs, from those of its inputs."""
    on_reals = not isinstance(node.op, Primitive)

    def operand(tensor: Tensor, stored: np.ndarray) -> np.ndarray:
        if on_reals and tensor.quantization:
            return tensor.quantization.dequantize(stored)
        if node.op.selects:
            return stored
        return stored.astype(FLOAT32 if is_float(tensor.dtype) else np.int64)

    def store(tensor: Tensor, result: np.ndarray) -> np.ndarray:
        if on_reals and tensor.quantization:
            result = tensor.quantization.quantize(result, ties_to_even=runtime.ties_to_even)
        return np.asarray(result).astype(tensor.dtype, copy=False).reshape(tensor.shape)

    results = node.op.evaluate(*map(operand, node.inputs, inputs))
    return list(map(store, node.outputs, results if len(node.outputs) > 1 else [results]))


def interpret(
    graph: Graph, *inputs: np.ndarray, previous: Mapping[Tensor, np.ndarray] | None = None
) -> Values:
    """Every tensor's value in one run. States are reset, unless `previous` is the run before."""
    values = {
        x.tensor: np.asarray(value, x.tensor.dtype).reshape(x.tensor.shape)
        for x, value in zip(graph.inputs, inputs, strict=True)
    }
    for state in graph.states:
        reset = np.resize(state.reset, state.before.shape).astype(state.before.dtype)
        values[state.before] = previous[state.after] if previous else reset
    for node in graph.nodes:
        operands = [x.stored if x.is_constant else values[x] for x in node.inputs]
        values.update(zip(node.outputs, evaluate(node, operands, graph.runtime), strict=True))
    return values | {y: y.stored for y in graph.results if y.is_constant}


def interpret_outputs(graph: Graph, *inputs: np.ndarray) -> list[np.ndarray]:
    """The outputs of one run, with inputs and outputs in the types that the user sees."""

    def to_chip(x: IOTensor, value: np.ndarray) -> np.ndarray:
        if x.quantization and x.dtype.kind == "f":
            return x.quantization.quantize(value, ties_to_even=graph.runtime.ties_to_even)
        return value

    def from_chip(y: IOTensor, value: np.ndarray) -> np.ndarray:
        if y.quantization and y.dtype.kind == "f":
            value = y.quantization.dequantize(value)
        return value.astype(y.dtype)

    values = interpret(graph, *map(to_chip, graph.inputs, inputs))
    return [from_chip(y, values[y.tensor]) for y in graph.outputs]
