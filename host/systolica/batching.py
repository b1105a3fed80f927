"""Several examples in one run of the chip, so that they share each fetch of a weight.

Each tensor that is not a constant becomes its examples' values, one after the other along its
leading axis. No node can mix them, whatever that axis meant to the model, so no result changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.errors import SystolicaError

from . import graph as ir
from .graph import Graph, Node, Step, Tensor
from .program import Binding

MAX_BATCH = 1 << 16
MAX_REPEATED_BYTES = 1 << 30
"""Of the constants that each example needs a copy of."""


def one_example(binding: Binding, batch: int) -> Binding:
    """The first example's part of a tensor."""
    if batch == 1:
        return binding
    return replace(binding, shape=(binding.shape[0] // batch, *binding.shape[1:]))


def require_batch(batch: int) -> None:
    if not isinstance(batch, int | np.integer) or not 1 <= batch <= MAX_BATCH:
        raise SystolicaError(f"a batch is from 1 to {MAX_BATCH:,} examples, not {batch!r}")


def batched(graph: Graph, batch: int) -> Graph:
    """The graph that does `batch` runs of `graph` at once."""
    require_batch(batch)
    if batch == 1:
        return graph
    for port in (*graph.inputs, *graph.outputs):
        if not port.tensor.shape:
            raise SystolicaError(
                f"{port.name!r} is a scalar, with no axis to hold a batch; use a batch of 1"
            )
    stack = _Stack(batch)
    return replace(
        graph,
        inputs=tuple(replace(port, tensor=stack.of(port.tensor)) for port in graph.inputs),
        outputs=tuple(replace(port, tensor=stack.of(port.tensor)) for port in graph.outputs),
        nodes=tuple(each for node in graph.nodes for each in stack.rewrite(node)),
        states=tuple(
            replace(state, before=stack.of(state.before), after=stack.of(state.after))
            for state in graph.states
        ),
    )


class _Stack:
    def __init__(self, batch: int) -> None:
        self.batch = batch
        self.tensors: dict[Tensor, Tensor] = {}
        self.repeated_bytes = 0

    def of(self, tensor: Tensor) -> Tensor:
        """The examples' values of `tensor`. A constant is repeated."""
        if tensor not in self.tensors:
            first, *rest = tensor.shape or (1,)
            shape, data = (self.batch * first, *rest), tensor.data
            if data is not None:
                self.repeated_bytes += self.batch * data.nbytes
                if self.repeated_bytes > MAX_REPEATED_BYTES:
                    raise SystolicaError(
                        f"each example needs its own {tensor.name!r}; such copies would take "
                        f"{self.repeated_bytes:,} bytes, and the limit is {MAX_REPEATED_BYTES:,}; "
                        "use a smaller batch"
                    )
                data = np.tile(data.ravel(), self.batch).reshape(shape)
            self.tensors[tensor] = replace(tensor, shape=shape, data=data)
        return self.tensors[tensor]

    def rewrite(self, node: Node) -> Iterator[Node]:
        # Images, and the rows of a product, follow each other along the leading axis already.
        ranks = [len(tensor.shape) for tensor in (*node.inputs, node.output)]
        has_rows = isinstance(node, ir.Conv) and min(ranks) > 1
        if has_rows or isinstance(node, ir.MaxPool | ir.SumPool | ir.Reshape):
            inputs = tuple(map(self.of, node.inputs))
            yield replace(node, inputs=inputs, output=self.of(node.output))
            return
        if isinstance(node, ir.Gather) and node.inputs[0].data is not None and not node.axis:
            table, indices = node.inputs
            yield replace(node, inputs=(table, self.of(indices)), output=self.of(node.output))
            return

        # For the rest the examples get an axis of their own, which costs nothing on the chip.
        broadcasts = isinstance(node, ir.Elementwise | ir.MatMul)
        views: dict[Any, Any] = {}
        for tensor in dict.fromkeys(node.inputs):
            if broadcasts and tensor.data is not None:
                views[tensor] = tensor
                continue
            ones = (1,) * (len(node.output.shape) - len(tensor.shape)) * broadcasts
            stacked, shape = self.of(tensor), (self.batch, *ones, *tensor.shape)
            if stacked.data is None:
                views[tensor] = Tensor(f"{tensor.name}.batch", shape, tensor.dtype)
                yield ir.Reshape(layer=node.layer, inputs=(stacked,), output=views[tensor])
            else:
                views[tensor] = replace(stacked, shape=shape, data=stacked.data.reshape(shape))
        output = node.output
        result = Tensor(f"{output.name}.batch", (self.batch, *output.shape), output.dtype)
        inputs = tuple(views[tensor] for tensor in node.inputs)
        yield replace(node, inputs=inputs, output=result, **_behind_a_new_axis(node, views))
        yield ir.Reshape(layer=node.layer, inputs=(result,), output=self.of(output))


def _behind_a_new_axis(node: Node, views: dict[Any, Any]) -> dict[str, Any]:
    """The fields of `node` that change when its tensors get a new first axis."""
    match node:
        case ir.Elementwise():
            return {"result": substituted(node.result, views)}
        case ir.Transpose():
            return {"permutation": (0, *(axis + 1 for axis in node.permutation))}
        case ir.Slice():
            return {"start": (0, *node.start), "step": (1, *node.step)}
        case ir.Pad():
            return {"before": (0, *node.before)}
        case ir.Concat():
            return {"axis": node.axis % len(node.output.shape) + 1}
        case ir.ReduceAxes():
            return {"axes": tuple(axis % len(node.inputs[0].shape) + 1 for axis in node.axes)}
        case ir.Softmax() | ir.Conv() | ir.MatMul():
            return {}
    raise SystolicaError(f"layer {node.layer} cannot run in batches; use a batch of 1")


def substituted(term: Any, known: dict[Any, Any]) -> Any:
    """`term`, reading the tensors that `known` has in place of its own."""
    if not isinstance(term, Tensor | Step):
        return term
    if term not in known:
        known[term] = Step(**{key: substituted(each, known) for key, each in vars(term).items()})
    return known[term]
