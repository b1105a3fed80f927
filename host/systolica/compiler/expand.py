"""Graph nodes as kernels. A new node needs one function here."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import singledispatch
from operator import itemgetter

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Reduction

from .. import graph as ir
from ..graph import Step, Tensor, is_float
from .kernels import (
    Collective,
    Contraction,
    Convolution,
    Kernel,
    Lookup,
    Reduce,
    Sweep,
    View,
    copy,
    operands,
    steps_of,
)
from .narrowing import to_bfloat16
from .reductions import reduce_axes
from .simplify import is_pointwise, storage
from .softmax import softmax


@dataclass(frozen=True)
class _Context:
    config: Config
    roots: dict[Tensor, Tensor]
    transposes: dict[Tensor, ir.Transpose]
    weights: dict[int, np.ndarray] = field(default_factory=dict)
    """Float weights as bfloat16, by the identity that lets nodes share them."""

    def view(self, tensor: Tensor, shape: tuple[int, ...] | None = None) -> View:
        return View.of(self.roots.get(tensor, tensor), shape or tensor.shape)

    def matrices(self, tensor: Tensor, *axes: int) -> View:
        """`tensor` where it lay before its transposition, if one of `axes` is contiguous there."""
        if node := self.transposes.get(tensor):
            before = self.view(node.inputs[0]).transposed(node.permutation)
            if any(map(before.is_contiguous, axes)):
                return before
        return self.view(tensor)


def expand(graph: ir.Graph, config: Config) -> list[Kernel]:
    transposes = {node.output: node for node in graph.nodes if isinstance(node, ir.Transpose)}
    context = _Context(config, storage(graph), transposes)
    for node in graph.nodes:
        if not config.bfloat16 and any(is_float(t.dtype) for t in (*node.inputs, node.output)):
            raise SystolicaError(
                f"layer {node.layer} computes in floats, and this chip cannot; "
                "use --config v5e-mini, or set bfloat16=true"
            )
    kernels: list[Kernel] = []
    for node in graph.nodes:
        for kernel in _expand(node, context):
            kernels.append(kernel)
            ir.require_operations(len(kernels), node.layer)
    read = {view.tensor for kernel in kernels for view in kernel.inputs}
    read |= {context.view(port.tensor).tensor for port in graph.outputs}
    unread = transposes.keys() - read
    return [kernel for kernel in kernels if kernel.output.tensor not in unread]


@singledispatch
def _expand(node: ir.Node, context: _Context) -> Iterator[Kernel]:
    raise SystolicaError(f"layer {node.layer}: the compiler has no {type(node).__name__}")


@_expand.register
def _conv(node: ir.Conv, context: _Context) -> Iterator[Kernel]:
    image, output, window = context.view(node.inputs[0]), context.view(node.output), node.window
    weights = node.weights
    if is_float(image.tensor.dtype) and is_float(weights.dtype):
        if id(weights) not in context.weights:
            context.weights[id(weights)] = to_bfloat16(weights)
        weights = context.weights[id(weights)]
    else:
        _require_integers(node, context.config)
    outputs, channels = len(node.weights), node.weights.shape[3] * node.groups
    if is_pointwise(node) and (image.shape[:-1] == output.shape[:-1] or _is_flat(node)):
        pixels = math.prod(output.shape) // outputs
        image = context.view(node.inputs[0], (1, 1, pixels, channels))
        output, window = context.view(node.output, (1, 1, pixels, outputs)), ir.Window()
    elif window.size[0] == 1 and window.before[0] == 0:  # rows that no window sees stay behind
        batch, height, width, _ = image.shape
        rows = range(0, height, window.stride[0])
        image = image.box([range(batch), rows, range(width), range(channels)])
        window = replace(window, stride=(1, window.stride[1]))
    yield Convolution(
        layer=node.layer,
        image=image,
        output=output,
        weights=weights,
        bias=node.bias,
        window=window,
        input_zero=node.input_zero,
        weight_zero=node.weight_zero,
        requantization=node.requantization,
    )


def _require_integers(node: ir.Conv, config: Config) -> None:
    for role, dtype in (("inputs", node.inputs[0].dtype), ("weights", node.weights.dtype)):
        if dtype.kind not in "iu" or dtype.itemsize > 2:
            raise SystolicaError(
                f"layer {node.layer}: {role} must be int8, uint8, int16 or uint16, not {dtype}"
            )
        if dtype.itemsize > 1 and not config.wide_operands:
            raise SystolicaError(
                f"layer {node.layer} has {dtype} {role}, and this chip multiplies only 8 bits; "
                "set wide_operands=true"
            )


@_expand.register
def _matmul(node: ir.MatMul, context: _Context) -> Iterator[Kernel]:
    output = context.view(node.output)
    left = context.matrices(node.inputs[0], -1)
    right = context.matrices(node.inputs[1], -1, *[-2] * context.config.transposer)
    left, right = (v.broadcast((*output.shape[:-2], *v.shape[-2:])) for v in (left, right))
    yield Contraction(layer=node.layer, left=left, right=right, output=output)


def _is_flat(node: ir.Conv) -> bool:
    """Whether a fully connected layer has as many rows on both sides, whatever their shapes."""
    rows = math.prod(node.inputs[0].shape) // (node.weights.shape[3] * node.groups)
    return rows * len(node.weights) == math.prod(node.output.shape)


def _pool_regions(node: ir.MaxPool | ir.SumPool, context: _Context) -> Iterator[tuple[View, View]]:
    """Rectangles of the output whose windows the image's borders clip alike, and those windows."""
    image, output, window = context.view(node.inputs[0]), context.view(node.output), node.window

    def spans(axis: int) -> Iterator[tuple[range, int, int]]:
        stride, dilation = window.stride[axis], window.dilation[axis]

        def taps(pixel: int) -> range:
            first = pixel * stride - window.before[axis]
            past = -((first - image.shape[axis + 1]) // dilation)
            return range(max(0, -(first // dilation)), min(window.size[axis], past))

        for inside, run in itertools.groupby(range(output.shape[axis + 1]), taps):
            if not inside:
                raise SystolicaError(f"layer {node.layer}: a window lies wholly in the padding")
            pixels = list(run)
            first = pixels[0] * stride - window.before[axis] + inside.start * dilation
            yield range(pixels[0], pixels[-1] + 1), first, len(inside)

    batch, _, _, channels = output.shape
    per_image, down, across, item = image.strides
    within = (down * window.dilation[0], across * window.dilation[1])
    strides = (per_image, down * window.stride[0], across * window.stride[1], item, *within)
    for (rows, top, height), (columns, left, width) in itertools.product(spans(0), spans(1)):
        region = output.box([range(batch), rows, columns, range(channels)])
        shape = (*region.shape, height, width)
        yield View(image.tensor, shape, strides, top * down + left * across), region


def _sweep(node: ir.Node, result: Step, source: View, output: View) -> Sweep:
    """A sweep over one view of the node's first input."""
    views, reduced = {node.inputs[0]: source}, source.shape[len(output.shape) :]
    return Sweep(layer=node.layer, result=result, views=views, output=output, reduced=reduced)


@_expand.register
def _max_pool(node: ir.MaxPool, context: _Context) -> Iterator[Kernel]:
    result: Step = Reduce(node.inputs[0], low=node.low, high=node.high, reduction=Reduction.MAX)
    if is_float(node.output.dtype):
        result = Reduce.of_floats(node.inputs[0], reduction=Reduction.MAX)
    for windows, region in _pool_regions(node, context):
        yield _sweep(node, result, windows, region)


@_expand.register
def _sum_pool(node: ir.SumPool, context: _Context) -> Iterator[Kernel]:
    total, channels = Reduce(node.inputs[0], bias=-node.input_zero), node.output.shape[3]
    for windows, region in _pool_regions(node, context):
        how = node.requantizations[math.prod(windows.shape[4:])]
        if is_float(node.output.dtype):
            terms = {name: getattr(how, name) for name in ("multiplier", "offset", "low", "high")}
            mean = Step.of_floats(Reduce.of_floats(node.inputs[0]), **terms)
            yield _sweep(node, mean, windows, region)
            continue
        scales = np.broadcast(how.multiplier, how.shift, range(channels))
        first = 0
        for (multiplier, shift), run in itertools.groupby(scales, itemgetter(0, 1)):
            same = range(first, first := first + len(list(run)))
            result = Step(
                total, 0, int(multiplier), int(shift), how.offset, how.low, how.high, how.rounding
            )
            box = [same if axis == 3 else range(n) for axis, n in enumerate(windows.shape)]
            yield _sweep(node, result, windows.box(box), region.box(box[:4]))


@_expand.register
def _elementwise(node: ir.Elementwise, context: _Context) -> Iterator[Kernel]:
    output, views = context.view(node.output), {}
    for step in steps_of(node.result):
        if len(operands(step)) > 2:
            raise SystolicaError(f"layer {node.layer}: a step has two terms that are not numbers")
        for operand in operands(step):
            if isinstance(operand, Tensor):
                views[operand] = context.view(operand).broadcast(output.shape)
    yield Sweep(layer=node.layer, result=node.result, views=views, output=output)


@_expand.register
def _reduce_axes(node: ir.ReduceAxes, context: _Context) -> Iterator[Kernel]:
    yield from reduce_axes(node, context.view(node.inputs[0]).tensor, context.config.lanes)


@_expand.register
def _softmax(node: ir.Softmax, context: _Context) -> Iterator[Kernel]:
    source = context.view(node.inputs[0]).tensor
    yield from softmax(node, source, node.output, context.config.lanes)


@_expand.register
def _reshape(node: ir.Reshape, context: _Context) -> Iterator[Kernel]:
    yield from ()


@_expand.register
def _transpose(node: ir.Transpose, context: _Context) -> Iterator[Kernel]:
    source = context.view(node.inputs[0]).transposed(node.permutation)
    yield _sweep(node, Step(node.inputs[0]), source, context.view(node.output))


@_expand.register
def _slice(node: ir.Slice, context: _Context) -> Iterator[Kernel]:
    axes = zip(node.start, node.step, node.output.shape, strict=True)
    source = context.view(node.inputs[0]).box([range(a, a + n * s, s) for a, s, n in axes])
    yield _sweep(node, Step(node.inputs[0]), source, context.view(node.output))


@_expand.register
def _gather(node: ir.Gather, context: _Context) -> Iterator[Kernel]:
    source, indices = node.inputs
    axis, count = node.axis % len(source.shape), math.prod(indices.shape)
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    table = context.view(source, (outer, source.shape[axis], inner))
    output = context.view(node.output, (outer, count, inner))
    if context.config.scalar_unit:
        ids = context.view(indices, (count,))
        yield Lookup(layer=node.layer, table=table, indices=ids, output=output)
    elif indices.data is not None:
        for at, index in enumerate(indices.data.ravel().tolist()):
            if not -table.shape[1] <= index < table.shape[1]:
                raise SystolicaError(f"layer {node.layer}: no index {index}, of {table.shape[1]}")
            rows = (table, index % table.shape[1]), (output, at)
            yield copy(node.layer, *(v.placed((0, k, 0), (outer, 1, inner)) for v, k in rows))
    else:
        raise SystolicaError(
            f"layer {node.layer} computes its indices, which takes the scalar unit; "
            "set scalar_unit=true"
        )


@_expand.register
def _collective(node: ir.AllGather | ir.ReduceScatter, context: _Context) -> Iterator[Kernel]:
    yield Collective(
        layer=node.layer,
        source=context.view(node.inputs[0]),
        output=context.view(node.output),
        line=node.line,
        sizes=node.sizes,
        reduces=isinstance(node, ir.ReduceScatter),
    )


@_expand.register
def _pad(node: ir.Pad, context: _Context) -> Iterator[Kernel]:
    source, output = context.view(node.inputs[0]), context.view(node.output)
    value = float(node.value) if is_float(node.output.dtype) else node.value
    fill = Step(node.inputs[0], multiplier=0, offset=value)
    box = [range(n) for n in output.shape]
    for axis, (before, size) in enumerate(zip(node.before, source.shape, strict=True)):
        for side in filter(None, (range(before), range(before + size, output.shape[axis]))):
            border = output.box([*box[:axis], side, *box[axis + 1 :]])
            yield _sweep(node, fill, View.of(source.tensor, ()).broadcast(border.shape), border)
        box[axis] = range(before, before + size)
    yield _sweep(node, Step(node.inputs[0]), source, output.box(box))


@_expand.register
def _concat(node: ir.Concat, context: _Context) -> Iterator[Kernel]:
    output = context.view(node.output)
    starts = [0] * len(output.shape)
    for tensor in node.inputs:
        if 0 not in tensor.shape:
            views, part = {tensor: context.view(tensor)}, output.placed(starts, tensor.shape)
            yield Sweep(layer=node.layer, result=Step(tensor), views=views, output=part)
        starts[node.axis] += tensor.shape[node.axis]
