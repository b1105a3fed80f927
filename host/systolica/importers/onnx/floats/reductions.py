"""Reductions, and the normalizations that are built on them."""

import math
from collections.abc import Sequence

import numpy as np

from systolica import reals
from systolica.graph import (
    FLOAT32,
    Pad,
    ReduceAxes,
    Requantization,
    Slice,
    Step,
    SumPool,
    Tensor,
    Window,
)
from systolica.reals import Operand, Real
from systolica_hdl.isa import Reduction

from ...common import require, resolve_axis
from ..functions import softmax_rows
from ..layer import Layer, Results, float_operator, result
from ..pooling import WINDOWS, average_pool, global_axes, reduced_axes, without
from ..values import Activation, Value
from .division import divided
from .operands import as_floats, floats, mapped, number, weights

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
    return divided(layer, total, number(math.prod(x.shape) // math.prod(total.shape)))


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


def _window_means(
    layer: Layer,
    x: Activation,
    image: Tensor,
    shape: Sequence[int],
    window: Window,
    divisors: dict[int, int],
) -> tuple[Tensor, Activation]:
    """`divisors` is keyed by the number of a window's elements that lie inside the image."""

    def sums(scales: dict[int, float]) -> Tensor:
        hows = {n: Requantization.of_floats(multiplier=scale) for n, scale in scales.items()}
        return layer.emit(SumPool, [image], shape, window=window, requantizations=hows)

    def inside(axis: int) -> np.ndarray:
        """For each window along `axis`, the number of its elements that lie inside the image."""
        starts = np.arange(shape[axis + 1]) * window.stride[axis] - window.before[axis]
        first, past = (
            -((starts - edge) // window.dilation[axis]) for edge in (0, image.shape[axis + 1])
        )
        return np.minimum(past, window.size[axis]) - np.maximum(first, 0)

    if not layer.exact or all(d.bit_count() == 1 for d in divisors.values()):
        return sums({n: 1 / d for n, d in divisors.items()}), x
    distinct = list(set(divisors.values()))
    by_pixel = np.array(distinct) if len(distinct) == 1 else np.outer(inside(0), inside(1))
    totals = Activation.of(sums(dict.fromkeys(divisors, 1.0)))
    return layer.stored(divided(layer, totals, number(by_pixel[..., None]))), x


@float_operator("AveragePool", f"{WINDOWS} With or without `count_include_pad`.")
def _average_pool(layer: Layer) -> Value:
    return average_pool(layer, _window_means)


@float_operator("ReduceLogSumExp", "Floats or integers, along any constant axes.")
def _log_sum_exp(layer: Layer) -> Value:
    """With the largest element taken out first, so that no exponential overflows."""
    dtype, axes = layer.activation().dtype, reduced_axes(layer)
    x = as_floats(layer, layer.activation())
    assert isinstance(x, Activation)
    huge = float(np.finfo(FLOAT32).max)  # ∞ − ∞ would be NaN
    largest = _reduced(layer, x, axes, Reduction.MAX)
    shift = mapped(layer, lambda x: Step.of_floats(x, low=-huge, high=huge), largest)
    powers = mapped(layer, lambda x, shift: reals.exp(reals.subtract(x, shift)), x, shift)
    total = _reduced(layer, powers, axes, Reduction.SUM)
    y = mapped(layer, lambda total, shift: reals.add(reals.log(total), shift), total, shift)
    if dtype != FLOAT32:
        y = mapped(layer, reals.to_integer, y, dtype=dtype)
    return y if layer.attribute("keepdims", 1) else without(y, axes)


@float_operator("ArgMax", "Any axis.")
def _argmax(layer: Layer) -> Value:
    """As onnxruntime's scan from the first element: a NaN there wins, and any other loses."""
    x = _input(layer)
    axis = resolve_axis(layer.attribute("axis", 0), len(x.shape))
    require(x.shape[axis] <= _EXACT_INTEGERS, "its axis is too long")
    last, size = layer.attribute("select_last_index", 0), x.shape[axis]
    positions = np.arange(size).reshape(-1, *[1] * len(x.shape[axis + 1 :]))

    def without_nan(x: Real, substitute: Operand) -> Step:
        return reals.select(reals.equal(x, x), x, substitute)

    def index(rank: Real) -> Step:
        """A rank of 0 means that the first element is NaN, which nothing equals."""
        position = reals.add(rank, -1.0) if last else reals.subtract(float(size), rank)
        return reals.to_integer(reals.less(0.0, rank, position))

    contenders = mapped(layer, without_nan, x, number(np.where(positions, -np.inf, np.nan)))
    largest = _reduced(layer, contenders, [axis], Reduction.MAX)
    # The largest elements get their rank, from 1 up to the one that is preferred.
    is_largest = mapped(layer, lambda a, b: reals.equal(a, b, 1.0), x, largest)
    ranks = number(positions + 1 if last else size - positions)
    best = _reduced(layer, mapped(layer, reals.multiply, is_largest, ranks), [axis], Reduction.MAX)
    y = mapped(layer, index, best, dtype=np.dtype(np.int32))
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
