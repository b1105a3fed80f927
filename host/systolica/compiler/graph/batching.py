"""Several examples in one run of the chip, so that they share each fetch of a weight.

Each tensor that is not a constant becomes its examples' values, one after the other along its
leading axis. The roles of a primitive's axes say how it keeps them apart.
"""

from dataclasses import replace

import numpy as np

from systolica_hdl.errors import SystolicaError

from ...ir import Graph, Node, Primitive, Rewriter, Shape, Tensor
from ...ops.movement import Repeat, Reshape, concat, cut, reshape
from ...runtime.program import require_batch

MAX_REPEATED_BYTES = 1 << 30
"""Of the constants that each example needs a copy of."""


def batched(graph: Graph, batch: int) -> Graph:
    """The graph of primitives that does `batch` runs of `graph` at once."""
    require_batch(batch)
    if batch == 1:
        return graph
    for each in (*graph.inputs, *graph.outputs):
        if not each.tensor.shape:
            raise SystolicaError(
                f"{each.name!r} is a scalar, with no axis to hold a batch; use a batch of 1"
            )
    return _Batcher(graph, batch).run()


def _leads_with_examples(op: Primitive, inputs: tuple[Tensor, ...]) -> bool:
    """Whether the leading axis is parallel in all that is computed, and in no constant."""
    pairs = zip(inputs, op.roles(*inputs), strict=True)
    return all(0 not in roles if x.is_constant else roles[:1] == (0,) for x, roles in pairs)


class _Batcher(Rewriter):
    def __init__(self, old: Graph, batch: int) -> None:
        super().__init__(old)
        self.batch, self._repeated_bytes = int(batch), 0

    def stacked_shape(self, tensor: Tensor) -> Shape:
        first, *rest = tensor.shape or (1,)
        return (self.batch * first, *rest)

    def source(self, tensor: Tensor) -> Tensor:
        return replace(tensor, shape=self.stacked_shape(tensor))

    def value(self, tensor: Tensor) -> Tensor:
        """The examples' values. A constant is repeated."""
        if tensor not in self.new:
            self._repeated_bytes += self.batch * tensor.stored.nbytes
            if self._repeated_bytes > MAX_REPEATED_BYTES:
                raise SystolicaError(
                    f"each example needs its own {tensor.name!r}; such copies would take "
                    f"{self._repeated_bytes:,} bytes, and the limit is {MAX_REPEATED_BYTES:,}; "
                    "use a smaller batch"
                )
            data = np.tile(tensor.stored.ravel(), self.batch).reshape(self.stacked_shape(tensor))
            self.new[tensor] = Tensor.constant(tensor.name, data)
        return self.new[tensor]

    def rewrite(self, node: Node) -> None:
        op, inputs, y = node.op, node.inputs, node.output
        assert isinstance(op, Primitive)
        behind = op.renumbered({axis: axis + 1 for axis in range(y.rank)})
        if all(x.is_constant for x in inputs):
            result = self.add(
                Repeat({0: self.batch}), reshape(self, self.add(op, *inputs), [y.size])
            )
        elif isinstance(op, Reshape):
            result = self.add(Reshape(self.stacked_shape(y)), self.value(inputs[0]))
        elif _leads_with_examples(op, inputs):
            result = self.add(op, *(x if x.is_constant else self.value(x) for x in inputs))
        elif behind:
            result = self.add(behind, *(self.behind_an_axis(x, op, y.rank) for x in inputs))
        else:
            results = (
                self.add(op, *(self.example(x, k) for x in inputs)) for k in range(self.batch)
            )
            result = concat(self, [reshape(self, each, [y.size]) for each in results], 0)
        self.new[y] = reshape(self, result, self.stacked_shape(y))

    def behind_an_axis(self, x: Tensor, op: Primitive, rank: int) -> Tensor:
        """With an axis of their own for the examples, which costs nothing on the chip."""
        if op.broadcasts and x.is_constant:
            return x
        return reshape(self, self.value(x), (self.batch, *[1] * (rank - x.rank), *x.shape))

    def example(self, x: Tensor, index: int) -> Tensor:
        if x.is_constant:
            return x
        rows = reshape(self, self.value(x), (self.batch, x.size))
        return reshape(self, cut(self, rows, {0: range(index, index + 1)}), x.shape)
