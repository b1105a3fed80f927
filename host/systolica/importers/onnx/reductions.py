"""Reductions."""

import math
from collections.abc import Sequence

from ...ir import FLOAT32, Tensor, require
from ...ir.types import resolve_axis
from ...ops import elementwise, reduce
from ...ops.softmax import LogSoftmax, Softmax
from .arithmetic import cast
from .layer import EXACT, ONE_STEP, Layer, operator
from .values import Value

_AXES = "Floats or integers, along any constant axes."


def _without_axes(layer: Layer, y: Tensor, axes: Sequence[int]) -> Tensor:
    kept = [size for axis, size in enumerate(y.shape) if axis not in axes]
    return y if layer.attribute("keepdims", 1) else layer.reshape(y, kept)


def _axes(layer: Layer) -> tuple[int, ...]:
    rank = layer.input().rank
    axes = sorted({resolve_axis(axis, rank) for axis in layer.integers(1, "axes")})
    return tuple(axes if axes or layer.attribute("noop_with_empty_axes", 0) else range(rank))


@operator("ReduceMax", _AXES, EXACT)
@operator("ReduceSum", _AXES, ONE_STEP)
@operator("ReduceLogSumExp", _AXES)
@operator("ReduceMean", _AXES, ONE_STEP)
@operator("ReduceMin", _AXES, EXACT)
@operator("ReduceProd", _AXES)
def _reduction(layer: Layer) -> Value:
    axes = _axes(layer)
    y = layer.add(getattr(reduce, layer.node.op_type)(axes), layer.input())
    return _without_axes(layer, y, axes)


@operator("ReduceL1", _AXES)
@operator("ReduceL2", _AXES)
@operator("ReduceLogSum", _AXES)
@operator("ReduceSumSquare", _AXES)
def _function_of_a_sum(layer: Layer) -> Value:
    x, kind, axes = layer.input(), layer.node.op_type, _axes(layer)
    if kind != "ReduceLogSum":
        x = (
            layer.add(elementwise.ABS, x)
            if kind == "ReduceL1"
            else layer.add(elementwise.MUL, x, x)
        )
    y = layer.add(reduce.ReduceSum(axes), x)
    if function := {"ReduceL2": elementwise.SQRT, "ReduceLogSum": elementwise.LOG}.get(kind):
        y = cast(layer, layer.add(function, cast(layer, y, FLOAT32)), x.dtype)
    return _without_axes(layer, y, axes)


@operator("GlobalAveragePool", "Any number of dimensions.", EXACT)
@operator("GlobalMaxPool", "Any number of dimensions.", EXACT)
def _global_pool(layer: Layer) -> Value:
    x, kind = layer.input(), reduce.ReduceMax if "Max" in layer.node.op_type else reduce.ReduceMean
    axes = range(1, x.rank - 1) if layer.attribute("channels_last", 0) else range(2, x.rank)
    return layer.add(kind(tuple(axes)), x)


@operator("ArgMax", "Floats or integers, along any axis.", EXACT)
@operator("ArgMin", "Floats or integers, along any axis.", EXACT)
def _index_of_extreme(layer: Layer) -> Value:
    axis, prefers_last = layer.axis(0), bool(layer.attribute("select_last_index", 0))
    y = layer.add(getattr(reduce, layer.node.op_type)(axis, prefers_last), layer.input())
    return _without_axes(layer, y, [axis])


@operator("CumProd", "Floats or integers, along a constant axis.")
@operator("CumSum", "Floats or integers, along a constant axis.")
def _cumulative(layer: Layer) -> Value:
    x, axes = layer.input(), layer.integers(1, "axis")
    require(len(axes) == 1, "it has no single axis")
    exclusive, reverse = (bool(layer.attribute(name, 0)) for name in ("exclusive", "reverse"))
    return layer.add(
        getattr(reduce, layer.node.op_type)(resolve_axis(axes[0], x.rank), exclusive, reverse), x
    )


@operator("LogCumSumExp", "Floats, along any axis.")
def _log_cumulative_sum(layer: Layer) -> Value:
    return layer.add(reduce.LogCumSumExp(layer.axis(0)), layer.floats())


@operator("Softmax", "Any axis.", ONE_STEP)
@operator("LogSoftmax", "Any axis.", ONE_STEP)
@operator("Hardmax", "Any axis.", EXACT)
def _softmax(layer: Layer) -> Value:
    x, kind = layer.floats(), layer.node.op_type
    # Before operator set 13, a row spanned all the axes from `axis` on.
    old = layer.attribute("opset", layer.opset) < 13
    axis = layer.axis(1 if old and kind != "QLinearSoftmax" else -1)
    rows = layer.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if old else x
    op = {"LogSoftmax": LogSoftmax, "Hardmax": reduce.Hardmax}.get(kind, Softmax)(axis)
    return layer.reshape(layer.add(op, rows), x.shape)
