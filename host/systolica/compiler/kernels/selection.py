"""Kernel selection: the kernels that compute each primitive.

Each primitive has one function here, which restates it over strided views of its tensors. Nothing
is searched for: a product's mapping onto the array and its tiles are chosen in `codegen/`.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Reduction

from ...ir import (
    Graph,
    Node,
    Operator,
    Requantization,
    Tensor,
    VectorOp,
    Window,
    is_float,
    require_operations,
)
from ...numerics import formula
from ...ops.cache import DynamicSlice, DynamicUpdateSlice, Scan
from ...ops.collective import AllGather, ReduceScatter
from ...ops.conv import ArrayConv
from ...ops.grouped import ArrayGroupedMatMul
from ...ops.matmul import ArrayMatMul
from ...ops.movement import Concat, ConstantPad, IndexedLoad, Repeat, Reshape, Slice, Transpose
from ...ops.product import ArrayProduct
from ...ops.reduce import VectorReduce
from ...ops.vector import VectorProgram
from ...ops.window_reduce import WindowReduce
from ..graph.simplify import storage
from ..loops import Loop, nest
from .ir import (
    CollectiveKernel,
    GatherKernel,
    GroupedKernel,
    Kernel,
    MatrixKernel,
    ReduceOp,
    ScanKernel,
    VectorKernel,
    View,
    copy,
)
from .padded_channels import without_padding
from .picks import strided_copies
from .program import Cursor, KernelProgram
from .reductions import reduce_axes

_MAX_COPIES = 256
"""For one gather, on a chip whose scalar unit could do it with less code."""
_ONCE = Loop(1, (0, 0, 0))
"""An axis of one element, in a product's two operands and its result."""


@dataclass(frozen=True)
class _Context:
    config: Config
    roots: dict[Tensor, Tensor]
    """For each reshaped tensor, the tensor whose bytes it shares."""
    skippable: dict[Tensor, Node]
    """The nodes whose input a reader may take, by their results: transpositions, and padding that
    has one reader."""
    compile_body: Callable[[Graph], KernelProgram] | None
    weights: dict[Tensor, View] = field(default_factory=dict)
    """Constant weights as kernels take them. Nodes that share a constant share this view."""
    cursors: dict[Tensor, Cursor] = field(default_factory=dict)

    def view(self, tensor: Tensor, shape: tuple[int, ...] | None = None) -> View:
        return View.of(self.roots.get(tensor, tensor), shape or tensor.shape)

    def cursor(self, cache: Tensor, rows: Tensor) -> View:
        """A view of as many of the cache's rows as `rows` has, from the position on."""
        tensor = Tensor(f"{cache.name}.cursor", rows.shape, rows.dtype)
        self.cursors[tensor] = Cursor(self.view(cache).tensor)
        return View.of(tensor)

    def matrices(self, tensor: Tensor, *axes: int) -> View:
        """A view of `tensor` that skips its transposition, if one of `axes` is contiguous there."""
        if (node := self.skippable.get(tensor)) and isinstance(node.op, Transpose):
            before = self.view(node.inputs[0]).transposed(node.op.permutation)
            if any(map(before.is_contiguous, axes)):
                return before
        return self.view(tensor)


def select_kernels(
    graph: Graph, config: Config, compile_body: Callable[[Graph], KernelProgram] | None = None
) -> KernelProgram:
    """Translate a graph of primitives to the kernel IR. `compile_body` serves its scans."""
    readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.inputs)])
    skippable = {
        node.output: node
        for node in graph.nodes
        if isinstance(node.op, Transpose)
        or (isinstance(node.op, ConstantPad) and readers[node.output] == 1)
    }
    context = _Context(config, storage(graph), skippable, compile_body)
    kernels: list[Kernel] = []
    for node in graph.nodes:
        for kernel in _select(node.op, node, context):
            kernels.append(kernel)
            require_operations(len(kernels), node.layer)
    inputs = tuple(x.tensor for x in graph.inputs)
    outputs = tuple(context.view(y.tensor).tensor for y in graph.outputs)
    # A transposition or a padding needs no kernel if its readers all take the original.
    unread = skippable.keys() - {view.tensor for kernel in kernels for view in kernel.inputs}
    unread -= set(outputs)
    kernels = [kernel for kernel in kernels if kernel.output.tensor not in unread]
    states = tuple(replace(s, after=context.view(s.after).tensor) for s in graph.states)
    moving: dict[str, Any] = {"cursors": context.cursors, "position": _position(graph, context)}
    return KernelProgram(config, kernels, inputs, outputs, states, **moving)


def _position(graph: Graph, context: _Context) -> Tensor | None:
    """The input at which the graph uses its caches. Refuses any use that cannot be in place."""
    readers = Counter(x for node in graph.nodes for x in node.inputs)
    successors, positions = {s.before: s.after for s in graph.states}, set[Tensor]()
    for node in graph.nodes:
        if isinstance(node.op, Scan):
            position, *caches = node.inputs[: 1 + node.op.caches]
        elif isinstance(node.op, DynamicSlice | DynamicUpdateSlice):
            *caches, position = node.inputs[:2]
        else:
            continue
        positions.add(position)
        is_valid = len(positions) == 1 and any(position is x.tensor for x in graph.inputs)
        is_valid &= all(context.view(cache).tensor in successors for cache in caches)
        if isinstance(node.op, DynamicUpdateSlice):
            is_valid &= successors.get(caches[0]) is node.output and readers[caches[0]] == 1
        if not is_valid:
            raise SystolicaError(
                f"layer {node.layer}: a cache must be a state that is updated in place, and its "
                "position one input of the graph"
            )
    return next(iter(positions), None)


@singledispatch
def _select(op: Operator, node: Node, context: _Context) -> Iterator[Kernel]:
    raise SystolicaError(f"layer {node.layer}: {op.name} is not a primitive")


def _matrix_kernel(op: ArrayProduct, node: Node, **operands: Any) -> MatrixKernel:
    return MatrixKernel(
        layer=node.layer,
        bias=node.inputs[2].stored if len(node.inputs) > 2 else None,
        input_zero=op.input_zero,
        weight_zero=op.weight_zero,
        requantization=op.requantization,
        **operands,
    )


def _convolution(op: ArrayProduct, node: Node, context: _Context, window: Window) -> MatrixKernel:
    """A product with constant weights, as a convolution.

    The default `window` is 1×1, as for a matrix product. The image is then one line of pixels: a
    pixel for each row of the left operand, and a channel for each of its columns.
    """
    x, weights, *_ = node.inputs
    if weights not in context.weights:
        data = weights.stored if weights.rank == 4 else weights.stored.T[:, None, None, :]
        context.weights[weights] = View.of(Tensor.constant(weights.name, data))
    image, output = context.view(x), context.view(node.output)
    if window == Window():
        image, output = (
            context.view(t, (1, 1, t.size // t.shape[-1], t.shape[-1])) for t in (x, node.output)
        )
    elif window.size[0] == 1 and window.before[0] == 0:  # rows that no window sees stay behind
        batch, height, width, channels = map(range, image.shape)
        image = image.box([batch, height[:: window.stride[0]], width, channels])
        window = replace(window, stride=(1, window.stride[1]))
    views = {"image": image, "weights": context.weights[weights], "output": output}
    return _matrix_kernel(op, node, window=window, **views)


@_select.register
def _conv(op: ArrayConv, node: Node, context: _Context) -> Iterator[Kernel]:
    yield _convolution(op, node, context, Window() if op.is_pointwise else op.window)


@_select.register
def _matmul(op: ArrayMatMul, node: Node, context: _Context) -> Iterator[Kernel]:
    """A product with one constant matrix is a 1×1 convolution.

    Any other right operand is computed, or differs along a leading axis, and becomes stacked
    weights. The rows that meet one of its matrices are an image that is one pixel wide.
    """
    if op.has_weights(*node.inputs):
        yield _convolution(op, node, context, Window())
        return
    left, right = context.matrices(node.inputs[0], -1), context.matrices(node.inputs[1], -1, -2)
    output, (depth, columns) = context.view(node.output), right.shape[-2:]
    leading = output.shape[:-1]
    left_strides = left.broadcast((*leading, depth)).strides[:-1]
    right_strides = (*right.broadcast((*leading[:-1], depth, columns)).strides[:-2], 0)
    *stack, rows = nest(leading, left_strides, right_strides, output.strides[:-1])[::-1] or [_ONCE]
    if rows.strides[1]:  # each matrix meets one row
        stack, rows = [*stack, rows], _ONCE

    def stacked(view: View, k: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
        sizes, steps = zip(*((n, each[k]) for n, each in stack or [_ONCE]), strict=True)
        return replace(view, shape=(*sizes, *shape), strides=(*steps, *strides))

    (down, across), (count, (per_row, _, per_output)) = right.strides[-2:], rows
    yield _matrix_kernel(
        op,
        node,
        image=stacked(left, 0, (count, 1, depth), (per_row, 0, left.itemsize)),
        weights=stacked(right, 1, (columns, 1, 1, depth), (across, 0, 0, down)),
        output=stacked(output, 2, (count, 1, columns), (per_output, 0, output.itemsize)),
    )


@_select.register
def _grouped_matmul(op: ArrayGroupedMatMul, node: Node, context: _Context) -> Iterator[Kernel]:
    (values, scales, *constants), first = node.inputs, op.columns.start
    if first % context.config.lanes:
        constants, first = [Tensor.constant(x.name, x.stored[op.columns]) for x in constants], 0
    yield GroupedKernel(
        layer=node.layer,
        values=context.view(values),
        scales=context.view(scales),
        output=context.view(node.output),
        weights=constants[0],
        weight_scales=constants[1],
        bits=op.bits,
        first_column=first,
    )


@_select.register
def _vector_program(op: VectorProgram, node: Node, context: _Context) -> Iterator[Kernel]:
    output = context.view(node.output)
    views = {x: context.view(x).broadcast(output.shape) for x in node.inputs}
    kernel = VectorKernel(
        layer=node.layer, result=op.reading(node.inputs), views=views, output=output
    )
    for x in node.inputs:
        if (maker := context.skippable.get(x)) and isinstance(maker.op, ConstantPad):
            source = context.view(maker.inputs[0])
            if parts := without_padding(kernel, x, maker.op, source, context.config):
                yield from parts
                return
    yield kernel


@_select.register
def _vector_reduce(op: VectorReduce, node: Node, context: _Context) -> Iterator[Kernel]:
    source = context.view(node.inputs[0])
    yield from reduce_axes(op, source, node.output, node.layer, context.config.lanes)


def _pooled(op: WindowReduce, image: Tensor, inside: int) -> VectorOp:
    """The result of a window that has so many elements inside the image."""
    total, count = ReduceOp.of(image, op.each, op.reduction), op.counted(inside)
    finish = op.finish[count] if op.finish else None
    if count > inside:
        padding = int(formula.requantize(np.array(op.padding), op.each))
        if op.reduction == Reduction.SUM:
            return (finish or Requantization()).of(total, bias=(count - inside) * padding)
        total = replace(total, low=padding)
    return finish.of(total) if finish else total


@_select.register
def _window_reduce(op: WindowReduce, node: Node, context: _Context) -> Iterator[Kernel]:
    """A kernel for each rectangle of the output whose windows the image's borders clip alike."""
    image, output, window = context.view(node.inputs[0]), context.view(node.output), op.window
    (batch, _, _, channels), (per_image, down, across, item) = output.shape, image.strides
    within = (down * window.dilation[0], across * window.dilation[1])
    strides = (per_image, down * window.stride[0], across * window.stride[1], item, *within)
    for rows, columns in itertools.product(*(window.spans(image.shape[1:3], k) for k in (0, 1))):
        region = output.box([range(batch), rows.outputs, columns.outputs, range(channels)])
        taps, offset = (rows.taps, columns.taps), rows.start * down + columns.start * across
        yield VectorKernel(
            layer=node.layer,
            result=_pooled(op, image.tensor, math.prod(taps)),
            views={image.tensor: View(image.tensor, (*region.shape, *taps), strides, offset)},
            output=region,
            reduced=taps,
        )


@_select.register
def _reshape(op: Reshape, node: Node, context: _Context) -> Iterator[Kernel]:
    yield from ()


@_select.register
def _transpose(op: Transpose, node: Node, context: _Context) -> Iterator[Kernel]:
    source = context.view(node.inputs[0]).transposed(op.permutation)
    yield copy(node.layer, source, context.view(node.output))


@_select.register
def _slice(op: Slice, node: Node, context: _Context) -> Iterator[Kernel]:
    source = context.view(node.inputs[0])
    ranges = (op.ranges.get(axis, range(size)) for axis, size in enumerate(source.shape))
    box = [
        picked if len(picked) > 1 else range(picked.start, picked.start + 1) for picked in ranges
    ]
    yield copy(node.layer, source.box(box), context.view(node.output))


@_select.register
def _repeat(op: Repeat, node: Node, context: _Context) -> Iterator[Kernel]:
    """Each axis is broadcast along a new one: just inside it to repeat each element, or outside."""
    (x,), own, wide = node.inputs, list[int](), list[int]()
    for axis, size in enumerate(x.shape):
        own += (size, 1) if op.each else (1, size)
        wide += (size, op.counts.get(axis, 1)) if op.each else (op.counts.get(axis, 1), size)
    yield copy(
        node.layer, context.view(x, (*own,)).broadcast(wide), context.view(node.output, (*wide,))
    )


@_select.register
def _pad(op: ConstantPad, node: Node, context: _Context) -> Iterator[Kernel]:
    """A kernel fills each border with a constant, and one copies the input inside them."""
    source, output = context.view(node.inputs[0]), context.view(node.output)
    value = float(op.value) if is_float(node.output.dtype) else op.value
    fill, box = VectorOp(source.tensor, multiplier=0, offset=value), [*map(range, output.shape)]
    for axis, (before, _) in sorted(op.widths.items()):
        inside = range(before, before + source.shape[axis])
        for side in filter(None, (range(before), range(inside.stop, output.shape[axis]))):
            border = output.box([*box[:axis], side, *box[axis + 1 :]])
            views = {source.tensor: View.of(source.tensor, ()).broadcast(border.shape)}
            yield VectorKernel(layer=node.layer, result=fill, views=views, output=border)
        box[axis] = inside
    yield copy(node.layer, source, output.box(box))


@_select.register
def _concat(op: Concat, node: Node, context: _Context) -> Iterator[Kernel]:
    output = context.view(node.output)
    starts = [0] * len(output.shape)
    for x in node.inputs:
        if x.size:
            yield copy(node.layer, context.view(x), output.placed(starts, x.shape))
        starts[op.axis] += x.shape[op.axis]


@_select.register
def _indexed_load(op: IndexedLoad, node: Node, context: _Context) -> Iterator[Kernel]:
    """Constant indices become strided copies, unless those are many and loads can loop."""
    source, indices = node.inputs
    outer, inner = math.prod(source.shape[: op.axis]), math.prod(source.shape[op.axis + 1 :])
    table = context.view(source, (outer, source.shape[op.axis], inner))
    output = context.view(node.output, (outer, indices.size, inner))
    if indices.is_constant:
        size, picks = table.shape[1], indices.stored.ravel()
        if (outside := picks[(picks < -size) | (picks >= size)]).size:
            raise SystolicaError(f"layer {node.layer}: no index {outside[0]}, of {size}")
        copies = list(strided_copies((picks % size).tolist()))
        if len(copies) <= _MAX_COPIES or not context.config.scalar_unit:
            yield from (copy(node.layer, a.of(table), b.of(output)) for a, b in copies)
            return
    ids = context.view(indices, (indices.size,))
    yield GatherKernel(layer=node.layer, table=table, indices=ids, output=output)


@_select.register
def _dynamic_slice(op: DynamicSlice, node: Node, context: _Context) -> Iterator[Kernel]:
    yield copy(node.layer, context.cursor(node.inputs[0], node.output), context.view(node.output))


@_select.register
def _dynamic_update(op: DynamicUpdateSlice, node: Node, context: _Context) -> Iterator[Kernel]:
    cache, _, rows = node.inputs
    yield copy(node.layer, context.view(rows), context.cursor(cache, rows))


@_select.register
def _scan(op: Scan, node: Node, context: _Context) -> Iterator[Kernel]:
    assert context.compile_body
    body, inputs = context.compile_body(op.body), list(map(context.view, node.inputs[1:]))
    output = context.view(node.output)
    yield ScanKernel(layer=node.layer, scan=op, body=body, inputs=inputs, output=output)


@_select.register
def _collective(op: AllGather | ReduceScatter, node: Node, context: _Context) -> Iterator[Kernel]:
    yield CollectiveKernel(
        layer=node.layer,
        source=context.view(node.inputs[0]),
        output=context.view(node.output),
        line=op.line,
        sizes=op.sizes,
        reduces=isinstance(op, ReduceScatter),
    )
