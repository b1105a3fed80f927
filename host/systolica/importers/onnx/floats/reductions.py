"""Reductions, and the normalizations that are built on them."""

import math
from collections.abc import Sequence

import numpy as np

from systolica import reals
from systolica.graph import FLOAT32, Pad, ReduceAxes, Slice, Step, Tensor
from systolica_hdl.isa import Reduction

from ...common import require, resolve_axis
from ..functions import softmax_rows
from ..layer import Layer, Results, float_operator, result
from ..pooling import global_axes, reduced_axes, without
from ..values import Activation, Value
from .operands import floats, mapped, number, weights

_EXACT_INTEGERS = 1 << 24  # in a float32


def _input(layer: Layer) -> Activation:
    floats(layer, 0)
    return layer.activation()


def _reduced(layer: Layer, x: Activation, axes: Sequence[int], how: Reduction) -> Activation:
    """The reduced axes stay, with a size of 1."""
    order = x.layout.order
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    tensor = layer.emit(
        ReduceAxes,
        [layer.stored(x, order)],
        [shape[axis] for axis in order],
        axes=tuple(sorted(set(map(order.index, axes)))),
        reduction=how,
    )
    return result(tensor, shape, order, x)


def _mean(layer: Layer, x: Activation, axes: Sequence[int]) -> Activation:
    total = _reduced(layer, x, axes, Reduction.SUM)
    share = math.prod(total.shape) / math.prod(x.shape)
    return mapped(layer, reals.multiply, total, number(share))


def _least(layer: Layer, x: Activation, axes: Sequence[int]) -> Activation:
    largest = _reduced(layer, mapped(layer, reals.negative, x), axes, Reduction.MAX)
    return mapped(layer, reals.negative, largest)


@float_operator("ReduceMax", "Floats or integers, along any constant axes.")
@float_operator("ReduceSum", "Floats or integers, along any constant axes.")
@float_operator("ReduceMean", "Any constant axes.")
@float_operator("ReduceMin", "Any constant axes.")
@float_operator("GlobalAveragePool", "Any number of dimensions.")
@float_operator("GlobalMaxPool", "Any number of dimensions.")
def _reduction(layer: Layer) -> Value:
    kind = layer.node.op_type
    axes = global_axes(layer) if kind.startswith("Global") else reduced_axes(layer)
    if kind in ("ReduceMean", "GlobalAveragePool"):
        y = _mean(layer, _input(layer), axes)
    elif kind == "ReduceMin":
        y = _least(layer, _input(layer), axes)
    else:
        how = Reduction.SUM if kind == "ReduceSum" else Reduction.MAX
        y = _reduced(layer, layer.activation(), axes, how)
    return y if layer.attribute("keepdims", 1) else without(y, axes)


@float_operator("ArgMax", "Any axis.")
def _argmax(layer: Layer) -> Value:
    x = _input(layer)
    axis = resolve_axis(layer.attribute("axis", 0), len(x.shape))
    require(x.shape[axis] <= _EXACT_INTEGERS, "its axis is too long")
    # The largest elements get their rank, from 1 up to the one that is preferred.
    last, size = layer.attribute("select_last_index", 0), x.shape[axis]
    ranks = np.arange(1, size + 1)[:: 1 if last else -1].reshape(
        -1, *[1] * len(x.shape[axis + 1 :])
    )
    is_largest = mapped(
        layer, lambda a, b: reals.equal(a, b, 1.0), x, _reduced(layer, x, [axis], Reduction.MAX)
    )
    ranked = mapped(layer, reals.multiply, is_largest, number(ranks))
    terms = (1, -1) if last else (-1, size)
    y = mapped(
        layer,
        lambda rank: Step(reals.to_integer(rank), multiplier=terms[0], offset=terms[1]),
        _reduced(layer, ranked, [axis], Reduction.MAX),
        dtype=np.dtype(np.int32),
    )
    return y if layer.attribute("keepdims", 1) else without(y, [axis])


@float_operator("CumSum", "Floats or integers, along a constant axis.")
def _cumulative_sum(layer: Layer) -> Value:
    """By sums of spans that double."""
    x, axes = layer.activation(), layer.integers(1, "axis")
    require(len(axes) == 1, "it has no single axis")
    axis, backward = resolve_axis(axes[0], len(x.shape)), layer.attribute("reverse", 0)

    def along(amount: int) -> tuple[int, ...]:
        return tuple(amount * (k == axis) for k in range(len(x.shape)))

    def shifted(y: Tensor, by: int) -> Tensor:
        longer = np.add(y.shape, along(by)).tolist()
        padded = layer.emit(Pad, [y], longer, before=along(0 if backward else by), value=0)
        steps = (1,) * len(y.shape)
        return layer.emit(Slice, [padded], y.shape, start=along(by if backward else 0), step=steps)

    total = layer.stored(x)
    total = shifted(total, 1) if layer.attribute("exclusive", 0) else total
    add = Step.of_floats if x.dtype == FLOAT32 else Step
    for doubling in range((x.shape[axis] - 1).bit_length()):
        step = add(total, bias=shifted(total, 1 << doubling))
        total = layer.elementwise(step, x.shape, x.dtype)
    return Activation.of(total)


@float_operator("Softmax", "Any axis.")
@float_operator("LogSoftmax", "Any axis.")
def _softmax(layer: Layer) -> Value:
    x = _input(layer)
    rows, axis = softmax_rows(layer, x)
    below = mapped(layer, reals.subtract, rows, _reduced(layer, rows, [axis], Reduction.MAX))
    powers = mapped(layer, reals.exp, below)
    total = _reduced(layer, powers, [axis], Reduction.SUM)
    if layer.node.op_type == "LogSoftmax":
        y = mapped(layer, reals.subtract, below, mapped(layer, reals.log, total))
    else:
        y = mapped(layer, reals.multiply, powers, mapped(layer, reals.reciprocal, total))
    return y.reshaped(x.shape)


def _normalized(
    layer: Layer, x: Activation, axes: Sequence[int], terms: Sequence[Value], epsilon: float
) -> Activation:
    """To a mean of 0 and a variance of 1. `terms` are a gain and perhaps a bias."""
    centred = mapped(layer, reals.subtract, x, _mean(layer, x, axes))
    variance = _mean(layer, mapped(layer, lambda x: reals.multiply(x, x), centred), axes)
    epsilon = layer.attribute("epsilon", epsilon)
    scale = mapped(layer, lambda x: reals.rsqrt(reals.add(x, epsilon)), variance)
    y = mapped(layer, reals.multiply, centred, scale)
    for function, term in zip((reals.multiply, reals.add), terms, strict=False):
        y = mapped(layer, function, y, term)
    return y


def _terms(layer: Layer, first: int) -> list[Value]:
    gain = floats(layer, first, "scale")
    return [gain, floats(layer, first + 1, "bias")] if layer.given(first + 1) else [gain]


@float_operator("LayerNormalization", "From any axis on.")
def _layer_normalization(layer: Layer) -> Value:
    x = _input(layer)
    axes = range(resolve_axis(layer.attribute("axis", -1), len(x.shape)), len(x.shape))
    return _normalized(layer, x, axes, _terms(layer, 1), 1e-5)


@float_operator(
    "com.microsoft.SkipLayerNormalization",
    "As Add and LayerNormalization. The sum may be an output too.",
)
def _skip_layer_normalization(layer: Layer) -> Results:
    x = mapped(layer, reals.add, _input(layer), floats(layer, 1, "second input"))
    x = mapped(layer, reals.add, x, floats(layer, 4, "bias")) if layer.given(4) else x
    return _normalized(layer, x, [len(x.shape) - 1], _terms(layer, 2), 1e-12), None, None, x


@float_operator("InstanceNormalization", "A constant scale and bias.")
def _instance_normalization(layer: Layer) -> Value:
    x = _input(layer)
    column = (-1, *[1] * (len(x.shape) - 2))
    terms = [number(weights(layer, i, "scale or bias").reshape(column)) for i in (1, 2)]
    return _normalized(layer, x, range(2, len(x.shape)), terms, 1e-5)
