"""Convolutions, matrix products and embeddings."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from systolica import reals
from systolica.graph import Conv, Gather, MatMul, Requantization, Tensor, Transpose

from ...common import Unsupported, require, resolve_axis
from ..layer import OPERATORS, Layer, Results, float_operator, result
from ..linear import contiguous_rows, convolution
from ..values import Activation, Constant, Value
from .operands import floats, mapped, number, reshaped, tensor_of, type_of, weights


def _fields(kernels: np.ndarray) -> dict[str, Any]:
    return {"weights": np.ascontiguousarray(kernels), "requantization": Requantization.of_floats()}


@float_operator(
    "Conv", "Constant weights. One or two dimensions; any kernel, stride, dilation and groups."
)
def _conv(layer: Layer) -> Value:
    floats(layer, 0)
    x = layer.activation()
    how, groups, (kernels,) = convolution(layer, x, [weights(layer, 1, "second operand")])
    bias = weights(layer, 2, "bias") if layer.given(2) else None
    require(bias is None or bias.shape == kernels.shape[:1], "its bias does not fit its weights")
    rest = {"window": how.window, "groups": groups, "bias": bias, **_fields(kernels)}
    return how.result(layer.emit(Conv, [how.image], how.shape(len(kernels)), **rest), x)


def _dense(layer: Layer, x: Activation, matrix: np.ndarray) -> Activation:
    x, kernels = contiguous_rows(x, matrix.T[:, None, None, :])
    last = len(x.shape) - 1
    order = [*(axis for axis in x.layout.order if axis != last), last]
    source = layer.stored(x, order)
    tensor = layer.emit(Conv, [source], (*source.shape[:-1], len(kernels)), **_fields(kernels))
    return result(tensor, (*x.shape[:-1], len(kernels)), order, x)


def _matrices(layer: Layer, x: Value) -> Tensor:
    """By one transposition of whole axes, which the compiler can leave to the array."""
    if isinstance(x, Constant) or x.layout.dense:
        return tensor_of(layer, x)
    order = x.layout.order
    permutation = tuple(map(order.index, range(len(order))))
    return layer.emit(Transpose, [layer.stored(x, order)], x.shape, permutation=permutation)


def _product(layer: Layer, a: Value, b: Value) -> Activation:
    """As numpy's `matmul`."""
    require(a.shape and b.shape, "an operand is a scalar")
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    misfit = Unsupported(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    a = reshaped(a, (*a.shape[:-2], *(rows or (1,)), a.shape[-1]))
    b = reshaped(b, b.shape if columns else (*b.shape, 1))
    try:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise misfit from None
    if a.shape[-1] != b.shape[-2] or 0 in (*a.shape, *b.shape):
        raise misfit
    if isinstance(a, Activation) and isinstance(b, Constant) and set(b.shape[:-2]) <= {1}:
        y = _dense(layer, a, number(b.value).data.reshape(b.shape[-2:]))
    else:
        shape = (*stack, a.shape[-2], b.shape[-1])
        tensor = layer.emit(MatMul, [_matrices(layer, a), _matrices(layer, b)], shape)
        y = Activation.of(tensor)
    return y.reshaped((*stack, *rows, *columns))


def _flipped(layer: Layer, index: int, attribute: str) -> Value:
    x = floats(layer, index, "operand")
    if not layer.attribute(attribute, 0) or (rank := len(x.shape)) < 2:
        return x
    if isinstance(x, Constant):
        return Constant(x.value.swapaxes(-1, -2))
    return layer.transposed(x, (*range(rank - 2), rank - 1, rank - 2))


@float_operator("MatMul", "Either operand may be a constant. Leading axes broadcast.")
@float_operator("Gemm", "Any `alpha`, `beta` and transpositions; any input may be a constant.")
@float_operator("com.microsoft.FusedMatMul", "As MatMul, with `alpha`, `transA` and `transB`.")
def _matmul(layer: Layer) -> Value:
    require(
        not layer.attribute("transBatchA", 0) and not layer.attribute("transBatchB", 0),
        "it transposes its leading axes",
    )
    y = _product(layer, _flipped(layer, 0, "transA"), _flipped(layer, 1, "transB"))
    if (alpha := layer.attribute("alpha", 1.0)) != 1:
        y = mapped(layer, reals.multiply, y, number(alpha))
    beta = layer.attribute("beta", 1.0)
    if not layer.given(2) or beta == 0:  # as in BLAS, the bias is then not read, even if it is NaN
        return y
    bias = floats(layer, 2, "bias")
    if isinstance(bias, Constant):
        bias = number(bias.value * np.float32(beta))
    elif beta != 1:
        bias = mapped(layer, reals.multiply, bias, number(beta))
    return mapped(layer, reals.add, y, bias)


@float_operator("GatherElements", "As Gather, from a tensor whose other axes are all 1.")
def _gather_elements(layer: Layer) -> Results:
    table, indices = layer.value(0), layer.value(1, "list of indices")
    axis = resolve_axis(layer.attribute("axis", 0), len(table.shape))
    require(math.prod(table.shape) == table.shape[axis], f"it picks from shape {table.shape}")
    inputs: list[Value | None] = [reshaped(table, table.shape[axis : axis + 1]), indices]
    return _gather(replace(layer, node=onnx.NodeProto(), inputs=inputs))


@float_operator("Gather", "Indices that are computed need the scalar unit.")
def _gather(layer: Layer) -> Results:
    table, indices = layer.value(0), layer.value(1, "list of indices")
    if isinstance(indices, Constant):
        return OPERATORS["Gather"].convert(layer)
    require(type_of(indices) == np.int32, f"its indices are {type_of(indices)}")
    axis = resolve_axis(layer.attribute("axis", 0), len(table.shape))
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    inputs = [tensor_of(layer, table), layer.stored(indices)]
    return Activation.of(layer.emit(Gather, inputs, shape, axis=axis))
