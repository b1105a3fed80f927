"""The order of each tensor's axes in memory.

Reshapes and transpositions become bookkeeping, and a primitive that can work in any order takes
that of its largest input. So an NCHW model is transposed once, and stays NHWC between convolutions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir import Graph, Node, Primitive, Rewriter, Shape, Tensor
from ...ops.fused_attention import FusedAttention
from ...ops.matmul import ArrayMatMul
from ...ops.movement import Reshape, Transpose, reshape, transpose
from .strides import Layout


class _Laid(NamedTuple):
    """A tensor of the old graph: the elements of `tensor`, seen through `layout`."""

    tensor: Tensor
    layout: Layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def reshaped(self, shape: Shape) -> "_Laid":
        return _Laid(self.tensor, replace(self.layout, shape=shape))


def assign_layouts(graph: Graph) -> Graph:
    return replace(_Assigner(graph).run(), free_layout=False) if graph.free_layout else graph


def _with_new_axes_in_place(order: Shape, shape: Shape, result: Shape) -> Shape:
    """An axis of size 1 has no place in memory. If it grows, and its neighbours follow each other
    there, it stays between them, so that merging it with one, as a resize does, moves nothing.
    A last axis that grows longer than the innermost stays last, as a loss's classes do."""
    axes, placed = list(order), [axis for axis in order if shape[axis] > 1]
    if placed and placed == sorted(placed) and shape[-1] == 1 and result[-1] > result[placed[-1]]:
        return tuple(range(len(shape)))
    for axis in range(1, len(shape) - 1):
        grows = shape[axis] == 1 < min(result[axis], shape[axis - 1], shape[axis + 1])
        if grows and axes.index(axis - 1) + 1 == axes.index(axis + 1):
            axes.remove(axis)
            axes.insert(axes.index(axis + 1), axis)
    return tuple(axes)


class _Assigner(Rewriter):
    def __init__(self, old: Graph) -> None:
        super().__init__(old)
        self._laid: dict[Tensor, _Laid] = {}
        self._copies: dict[tuple[Tensor, object], Tensor] = {}
        self._layers: dict[Tensor, str] = {}

    def laid(self, x: Tensor) -> _Laid:
        return self._laid.get(x) or _Laid(x, Layout.stored(x.shape))

    def transposed(self, x: _Laid, order: Sequence[int]) -> _Laid:
        if layout := x.layout.transposed(order):
            return _Laid(x.tensor, layout)
        return self.transposed(_Laid(self.stored(x), Layout.stored(x.shape)), order)

    def stored(self, x: _Laid, order: Sequence[int] | None = None) -> Tensor:
        """A tensor whose axis k is the axis `order[k]` of `x`. Only here do elements move."""
        x = self.transposed(x, order) if order else x
        if x.layout.dense:
            return reshape(self, x.tensor, x.shape)
        if (x.tensor, loops := x.layout.loops) not in self._copies:
            in_memory = sorted(loops, key=lambda loop: -loop[1])
            source = reshape(self, x.tensor, [count for count, _ in in_memory])
            self._copies[x.tensor, loops] = transpose(self, source, [*map(in_memory.index, loops)])
        return reshape(self, self._copies[x.tensor, loops], x.shape)

    def value(self, tensor: Tensor) -> Tensor:
        return self.stored(self.laid(tensor))

    def result(self, tensor: Tensor, name: str) -> Tensor:
        """A last reshape belongs to the layer that made the elements; a transposition is one."""
        y = self.laid(tensor)
        if y.layout.dense and y.tensor in self._layers:
            self.layer = self._layers[y.tensor]
        else:
            while name in self.layers:
                name += "_"
            self.begin(name, "Reshape" if y.layout.dense else "Transpose")
        return self.stored(y)

    def rewrite(self, node: Node) -> None:
        op, inputs, y = node.op, [self.laid(x) for x in node.inputs], node.output
        assert isinstance(op, Primitive)
        if isinstance(op, Reshape):
            self._laid[y] = inputs[0].reshaped(y.shape)
        elif isinstance(op, Transpose):
            self._laid[y] = self.transposed(inputs[0], op.permutation)
        else:
            if isinstance(op, ArrayMatMul):
                tensor, order = self.matrices(node, op, inputs)
            elif isinstance(op, FusedAttention):
                tensor = self.add(op, *map(self.by_one_transposition, inputs))
                order = tuple(range(y.rank))
            else:
                tensor, order = self.in_any_order(node, op, inputs)
            self._laid[y] = _Laid(tensor, Layout.stored(y.shape, order))
            self._layers[tensor] = self.layer

    def in_any_order(self, node: Node, op: Primitive, inputs: list[_Laid]) -> tuple[Tensor, Shape]:
        rank = node.output.rank
        if op.renumbered({axis: axis for axis in range(rank)}) is None:
            return self.add(op, *map(self.stored, inputs)), tuple(range(rank))
        inputs = [x.reshaped((1,) * (rank - len(x.shape)) + x.shape) for x in inputs]
        # Among equals, one that is already channels-last: a convolution will want that again.
        lead = max(
            inputs, key=lambda x: (not x.tensor.is_constant, x.tensor.size, not x.layout.dense)
        )
        order = _with_new_axes_in_place(lead.layout.order, lead.shape, node.output.shape)
        moved = op.renumbered({axis: k for k, axis in enumerate(order)})
        assert moved
        return self.add(moved, *(self.stored(x, order) for x in inputs)), order

    def matrices(self, node: Node, op: ArrayMatMul, inputs: list[_Laid]) -> tuple[Tensor, Shape]:
        (a, _, *_), (_, weights, *bias), last = inputs, node.inputs, node.output.rank - 1
        if not op.has_weights(*node.inputs):
            operands = map(self.by_one_transposition, inputs[:2])
            return self.add(op, *operands, *bias), tuple(range(last + 1))
        a, weights = self.with_contiguous_rows(a, weights)
        order = (*(axis for axis in a.layout.order if axis != last), last)
        return self.add(op, self.stored(a, order), weights, *bias), order

    def by_one_transposition(self, x: _Laid) -> Tensor:
        """Of whole axes, which the array can do as it loads the operand."""
        order = x.layout.order
        if x.layout.dense:
            return self.stored(x)
        return transpose(self, self.stored(x, order), [*map(order.index, range(len(order)))])

    def with_contiguous_rows(self, x: _Laid, weights: Tensor) -> tuple[_Laid, Tensor]:
        """If each row of `x` is contiguous in some other order, reorder the weights instead.

        That is how the flattening of an NCHW image costs nothing.
        """
        if (axes := x.layout.by_axis()) is None or len(axes[-1]) < 2:
            return x, weights
        places = np.zeros((), np.int64)
        for count, stride in axes[-1]:
            places = np.add.outer(places, stride * np.arange(count))
        if places.max() >= x.shape[-1]:
            return x, weights
        loops = [*(loop for own in axes[:-1] for loop in own), (x.shape[-1], 1)]
        reordered = self.constant(weights.stored[np.argsort(places.ravel())])
        return _Laid(x.tensor, Layout.of(x.shape, loops)), reordered
