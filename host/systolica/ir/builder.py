"""The one way to make a graph, for importers, decompositions and passes alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .errors import SEE_THE_MANUAL, Problem, Unsupported, require
from .graph import Graph, IOTensor, Node, Runtime, State, require_operations
from .interpreter import evaluate
from .operator import Operator, Primitive
from .types import Tensor, TensorType

_SMALL_CONSTANT = 1 << 16
"""Folding may make a constant of this many elements from fewer. A larger one is left to the chip,
which takes less room than storing it."""


class Builder:
    """Adds nodes in order, infers their types, and folds those whose inputs are all constants.

    New nodes belong to `layer`.
    """

    def __init__(self, runtime: Runtime = Runtime.ONNXRUNTIME) -> None:
        self.runtime = runtime
        self.nodes: list[Node] = []
        self.layers: dict[str, str] = {}
        self.layer = ""
        self.problems: list[Problem] = []
        self.float_causes: dict[str, str] = {}
        self._unknown: list[Tensor] = []

    def begin(self, layer: str, operator: str) -> None:
        """Start a layer, which is one `operator` of the model."""
        self.layer = layer
        self.layers.setdefault(layer, operator)

    def add(self, op: Operator, *inputs: Tensor) -> Tensor:
        """The result of `op` on `inputs`."""
        (result,) = self.add_all(op, *inputs)
        return result

    def add_all(self, op: Operator, *inputs: Tensor) -> Sequence[Tensor]:
        """The same for an operator that may have several results."""
        types = op.result_types(*inputs)
        outputs = tuple(self.new_tensor(each) for each in types)
        node = Node(op, inputs, outputs, self.layer)
        if all(x.is_constant for x in inputs) and self.should_fold(node):
            values = evaluate(node, [x.stored for x in inputs], self.runtime)
            return [replace(y, data=data) for y, data in zip(outputs, values, strict=True)]
        for y in outputs:
            require(y.size, f"a tensor of shape {y.shape} is empty")
        self.nodes.append(node)
        require_operations(len(self.nodes), self.layer)
        return outputs

    def new_tensor(self, type: TensorType) -> Tensor:
        shape = tuple(map(int, type.shape))
        return Tensor(f"{self.layer}.{len(self.nodes)}", shape, type.dtype, None, type.quantization)

    def constant(self, data: Any, dtype: np.dtype | None = None) -> Tensor:
        return Tensor.constant(f"{self.layer}.constant", np.asarray(data, dtype))

    def should_fold(self, node: Node) -> bool:
        """Quantized arithmetic waits for its decomposition, which rounds as the runtime does."""
        quantized = any(x.quantization for x in (*node.inputs, *node.outputs))
        room = max(_SMALL_CONSTANT, sum(x.size for x in node.inputs))
        exact = isinstance(node.op, Primitive) or not quantized
        return exact and sum(y.size for y in node.outputs) <= room

    def refuse(
        self, reason: object, results: Iterable[Tensor] = (), remedy: str = SEE_THE_MANUAL
    ) -> None:
        """Note why the layer cannot run. What reads its `results` is still judged on its own."""
        operator = self.layers.get(self.layer, "layer")
        self.problems.append(Problem(self.layer, operator, str(reason), remedy))
        self._unknown += results

    def graph(self, inputs: Iterable[IOTensor], outputs: Iterable[IOTensor], **rest: Any) -> Graph:
        """The graph of the nodes so far. `rest` has any other fields of it."""
        unread: list[Tensor] = []
        if self.problems:  # the graph has gaps, and all that ends at one counts as needed
            read = {x for node in self.nodes for x in node.inputs}
            unread = [y for node in self.nodes for y in node.outputs if y not in read]
        return Graph(
            inputs=(*inputs, *map(IOTensor.of, self._unknown)),
            outputs=(*outputs, *map(IOTensor.of, unread)),
            nodes=tuple(self.nodes),
            layers={node.layer: self.layers.get(node.layer, node.op.name) for node in self.nodes},
            runtime=self.runtime,
            problems=tuple(self.problems),
            float_causes=self.float_causes,
            **rest,
        )


class Rewriter(Builder):
    """A pass that builds a new graph from an old one, node by node. As it stands, it copies."""

    def __init__(self, old: Graph) -> None:
        super().__init__(old.runtime)
        self.old, self.layers, self.problems = old, dict(old.layers), list(old.problems)
        self.float_causes = old.float_causes
        self.new: dict[Tensor, Tensor] = {}
        """What stands for each of the old graph's tensors, where that is another."""

    def source(self, tensor: Tensor) -> Tensor:
        """The new graph's tensor for an input or a state."""
        return tensor

    def value(self, tensor: Tensor) -> Tensor:
        """The new graph's tensor for an old one that has been computed, or is a constant."""
        return self.new.get(tensor, tensor)

    def rewrite(self, node: Node) -> None:
        results = self.add_all(node.op, *map(self.value, node.inputs))
        self.new.update(zip(node.outputs, results, strict=True))

    def result(self, tensor: Tensor, name: str) -> Tensor:
        """The new graph's tensor for the output called `name`, or for a state's next value."""
        return self.value(tensor)

    def run(self) -> Graph:
        old = self.old
        sources = {tensor: self.source(tensor) for tensor in old.sources}
        self.new = sources | self.new
        for node in old.nodes:
            self.layer = node.layer
            try:
                self.rewrite(node)
            except Unsupported as problem:
                self.layers.setdefault(node.layer, node.op.name)
                self.refuse(problem, map(self.source, node.outputs))
        outputs = [replace(y, tensor=self.result(y.tensor, y.name)) for y in old.outputs]
        states = tuple(
            State(sources[state.before], self.result(state.after, state.before.name), state.reset)
            for state in old.states
        )
        inputs = [replace(x, tensor=sources[x.tensor]) for x in old.inputs]
        return self.graph(inputs, outputs, states=states, free_layout=old.free_layout)
