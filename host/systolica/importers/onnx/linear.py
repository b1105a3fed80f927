"""Convolutions and matrix products."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from systolica.graph import Conv, Requantization
from systolica_hdl.isa import INT32_MAX

from ..common import require
from .layer import Layer, operator, result
from .layout import Layout
from .values import Activation, Constant, NotQuantized, Quantization, Target, Value
from .windows import Slide, slide

_WEIGHTS = (
    "Constant int8 or uint8 weights, with scales and zero points per tensor or per output channel."
)
_BIAS = "An optional constant bias; a float one is rounded to the sum's steps."


def _weights(layer: Layer) -> list[np.ndarray]:
    """The integers, and the scale and zero point of each."""
    w = layer.constant(1, "second operand")
    if w.scale is None:
        raise NotQuantized("its weights are not quantized")
    require(w.data.dtype.itemsize == 1, f"its weights are {w.data.dtype}, not int8 or uint8")
    require(w.data.size and w.data.ndim, f"its weights have shape {w.shape}")
    return np.broadcast_arrays(w.data, w.scale, w.zero)  # type: ignore[return-value]


def _per_channel(values: np.ndarray) -> np.ndarray:
    """One value for each index of the first axis, or one for all."""
    column = values[(slice(None), *[slice(1)] * (values.ndim - 1))]
    require(np.all(values == column), "its weights' scales vary within an output channel")
    return column.ravel() if np.ptp(column) else np.asarray(column.flat[0])


def _bias(layer: Layer, unit: np.ndarray, channels: int) -> np.ndarray | None:
    if layer.given(2) is None:
        return None
    bias: Constant = layer.constant(2, "bias")
    require(
        bias.data.size in (1, channels) and math.prod(bias.shape[:-1]) == 1,
        f"its bias has shape {bias.shape}, for {channels} channels",
    )
    require(bias.data.dtype.kind in "iuf", f"its bias is {bias.data.dtype}")
    steps = bias.data.astype(np.float64) - bias.zero
    if bias.scale is not None or bias.data.dtype.kind == "f":
        ratio = layer.attribute("beta", 1.0) * np.float64(1 if bias.scale is None else bias.scale)
        ratio = ratio / unit
        # A quantizer's scale for the bias is the sum's, but for its rounding.
        steps = np.where(steps, np.rint(steps * np.where(abs(ratio - 1) < 1e-6, 1, ratio)), 0)
    require(np.all(np.abs(steps + 0.5) <= INT32_MAX + 0.5), "its bias does not fit in 32 bits")
    return np.broadcast_to(steps.ravel(), channels).astype(np.int32)


def _product(layer: Layer, x: Activation, parts: list[np.ndarray]) -> tuple[dict[str, Any], Target]:
    """A `Conv`'s arithmetic, from `_weights` in the shape (outputs, height, width, inputs)."""
    weights, scales, zeros = parts[0], _per_channel(parts[1]), _per_channel(parts[2])
    if zeros.ndim:  # the array subtracts one zero point, and multiplies wider weights
        weights, zeros = (weights - zeros.reshape(-1, 1, 1, 1)).astype(np.int16), np.zeros(())
    unit = np.float32(layer.attribute("alpha", 1.0)) * np.float32(x.grid.scale) * scales
    sums = Quantization(np.dtype(np.int32), float(np.abs(unit).max()) or 1.0)
    require(math.isfinite(sums.scale), "its scales are too far apart")
    target = layer.target(sums)
    terms = target.terms(unit / np.float32(target.quantization.scale))
    if target.quantization == sums and np.all(unit == sums.scale):
        terms = {"low": terms["low"], "high": terms["high"]}  # float32 would drop low bits
    return {
        "dtype": target.quantization.dtype,
        "weights": np.ascontiguousarray(weights),
        "bias": _bias(layer, unit, len(weights)),
        "input_zero": x.grid.zero,
        "weight_zero": int(zeros),
        "requantization": Requantization(**terms),
    }, target


def convolution(
    layer: Layer, x: Activation, parts: list[np.ndarray]
) -> tuple[Slide, int, list[np.ndarray]]:
    """The window, the groups, and `parts`, each shaped as the weights, with the inputs last."""
    shape, groups = parts[0].shape, layer.attribute("group", 1)
    require(len(shape) == len(x.shape), f"weights of shape {shape} do not fit {x.shape}")
    kernel = list(shape[2:])
    require(
        layer.attribute("kernel_shape", kernel) == kernel, "its weights misfit its kernel_shape"
    )
    how = slide(layer, x, kernel)
    require(
        shape[1] * groups == how.image.shape[3] and shape[0] % groups == 0,
        f"weights of shape {shape} in {groups} groups do not fit {x.shape}",
    )
    return how, groups, [np.moveaxis(p if p.ndim == 4 else p[:, :, None], 1, 3) for p in parts]


@operator(
    "Conv", f"{_WEIGHTS} {_BIAS} One or two dimensions; any kernel, stride, dilation and groups."
)
def _conv(layer: Layer) -> Value:
    x = layer.real()
    how, groups, parts = convolution(layer, x, _weights(layer))
    fields, target = _product(layer, x, parts)
    shape = how.shape(len(parts[0]))
    y = layer.emit(Conv, [how.image], shape, window=how.window, groups=groups, **fields)
    return how.result(y, target)


def contiguous_rows(x: Activation, weights: np.ndarray) -> tuple[Activation, np.ndarray]:
    """If each row of `x` is contiguous in some other order, reorder the weights and not the row.

    That is how the flattening of an NCHW image costs nothing.
    """
    if (axes := x.layout.by_axis()) is None:
        return x, weights
    places = np.zeros((), np.int64)
    for count, stride in axes[-1]:
        places = np.add.outer(places, stride * np.arange(count))
    if places.max() >= x.shape[-1]:
        return x, weights
    loops = [*(loop for own in axes[:-1] for loop in own), (x.shape[-1], 1)]
    return replace(x, layout=Layout.of(x.shape, loops)), weights[..., np.argsort(places.ravel())]


def _dense(layer: Layer, x: Activation, parts: list[np.ndarray]) -> Activation:
    """`x` times the transposed matrices of weights in `parts`: one, or one for each of x's."""
    *stack, columns, depth = parts[0].shape
    groups, rank = math.prod(stack), len(x.shape)
    require(
        x.shape[-1:] == (depth,) and (groups == 1 or x.shape[-len(stack) - 2 : -2] == tuple(stack)),
        f"weights of shape {(*stack, depth, columns)} do not fit an input of shape {x.shape}",
    )
    weights, scales, zeros = (part.reshape(groups * columns, 1, 1, depth) for part in parts)
    x, weights = contiguous_rows(x, weights)
    fields, target = _product(layer, x, [weights, scales, zeros])
    grouped = range(rank - 2 - len(stack), rank - 2) if groups > 1 else range(0)
    inner = [*grouped, rank - 1]
    outer = [axis for axis in x.layout.order if axis not in inner]
    leading = [x.shape[axis] for axis in outer]
    source = layer.reshaped(layer.stored(x, outer + inner), (*leading, groups * depth))
    tensor = layer.emit(Conv, [source], (*leading, groups * columns), groups=groups, **fields)
    y = result(tensor, (*x.shape[:-1], columns), outer + inner, target)
    return y.reshaped((1,) * (len(stack) + 2 - rank) * bool(stack) + y.shape) if rank > 1 else y


@operator("MatMul", f"{_WEIGHTS} They are the second operand: a vector, a matrix or a stack.")
def _matmul(layer: Layer) -> Value:
    x, parts = layer.real(), _weights(layer)
    if parts[0].ndim == 1:
        return _dense(layer, x, [part[None] for part in parts]).reshaped(x.shape[:-1])
    y = _dense(layer, x, [part.swapaxes(-1, -2) for part in parts])
    return y if len(x.shape) > 1 else y.reshaped((*parts[0].shape[:-2], *y.shape))


@operator("Gemm", f"{_WEIGHTS} {_BIAS} Any `alpha`, `beta` and transpositions.")
def _gemm(layer: Layer) -> Value:
    x, parts = layer.real(), _weights(layer)
    require(len(x.shape) == parts[0].ndim == 2, "its operands are not matrices")
    x = layer.transposed(x, (1, 0)) if layer.attribute("transA", 0) else x
    return _dense(layer, x, parts if layer.attribute("transB", 0) else [part.T for part in parts])
