"""Every operator as primitives, on tensors that are plain floats and integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...ir import Graph, Node, Operator, Primitive, Quantization, Rewriter, Tensor
from ...ir.operator import Results
from ...ops.convert import Convert
from ...ops.movement import Reinterpret, Reshape


def decompose(graph: Graph) -> Graph:
    def is_plain(node: Node) -> bool:
        tensors = (*node.inputs, *node.outputs)
        return isinstance(node.op, Primitive) and not any(x.quantization for x in tensors)

    if all(map(is_plain, graph.nodes)):
        return graph
    # Scales at the ends of float32's range overflow; what comes of them is checked.
    with np.errstate(all="ignore"):
        return _Decomposer(graph).run()


class _Decomposer(Rewriter):
    """It decomposes what is added, again and again. Operators see tensors with their quantization,
    and the nodes that remain get the `plain` tensors behind those."""

    def __init__(self, old: Graph) -> None:
        super().__init__(old)
        self._plain: dict[Tensor, Tensor] = {}
        self._floats: dict[Tensor, Tensor] = {}
        self._last_of_layer = {node.layer: node for node in old.nodes}

    def plain(self, x: Tensor) -> Tensor:
        if x.quantization and x not in self._plain:
            self._plain[x] = replace(x, quantization=None)
        return self._plain.get(x, x)

    def typed(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        if x.quantization is quantization:
            return x
        if quantization is None:
            return self.plain(x)
        self._plain[alias := replace(x, quantization=quantization)] = self.plain(x)
        return alias

    def source(self, tensor: Tensor) -> Tensor:
        self.new[tensor] = tensor
        return self.plain(tensor)

    def result(self, tensor: Tensor, name: str) -> Tensor:
        return self.plain(self.value(tensor))

    def rewrite(self, node: Node) -> None:
        super().rewrite(node)
        if self.old.free_layout or self._last_of_layer[node.layer] is not node:
            return
        # A layer's output is that of its last node, even if there is nothing to do.
        y, last = self.value(node.outputs[0]), self.nodes[-1] if self.nodes else None
        if not (last and last.layer == node.layer and last.output is self.plain(y)):
            self.new[node.outputs[0]] = self.add(Reshape(y.shape), y)

    def add_all(self, op: Operator, *inputs: Tensor) -> Sequence[Tensor]:
        types = op.result_types(*inputs)
        results: Results
        if isinstance(op, Reinterpret):
            results = inputs
        elif isinstance(op, Primitive):
            results = super().add_all(op, *map(self.plain, inputs))
        elif op.quantization or any(x.quantization for x in inputs):
            results = op.decompose_quantized(self, *inputs) or self.in_floats(op, inputs)
        else:
            results = op.decompose(self, *inputs)
        pairs = list(zip([results] if isinstance(results, Tensor) else results, types, strict=True))
        assert all(y.type[:2] == promised[:2] for y, promised in pairs), f"{op.name} is wrong"
        return [self.typed(y, promised.quantization) for y, promised in pairs]

    def in_floats(self, op: Operator, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """An operator that has no kernel for these quantized inputs."""
        for x in inputs:
            if x.quantization and x not in self._floats:
                self._floats[x] = self.add(Convert(), x)
        floats = (self._floats.get(x, x) for x in inputs)
        results = self.add_all(replace(op, quantization=None), *floats)
        convert = Convert(quantization=op.quantization, exact=op.exact)
        return [self.add(convert, y) for y in results] if op.quantization else results
