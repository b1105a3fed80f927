"""Arithmetic and functions of each element, softmax, and reductions."""

import numpy as np

from ...ir import FLOAT32, Tensor, require
from ...ir.types import resolve_axis
from ...ops import elementwise
from ...ops.convert import Convert
from ...ops.elementwise import Clip
from ...ops.movement import reshape
from ...ops.reduce import Reduce, ReduceMax, ReduceMean, ReduceProd, ReduceSum
from ...ops.softmax import Softmax
from .layer import INTEGERS, REALS, Layer, operator

_REALS = "int8, uint8, int16 or float32"
_BINARY = (
    f"{_REALS}, or plain int32 or int64. Fused activations."
    " Operands broadcast, and may be constants."
)
_PRESCRIBED = f"{_REALS}. A quantized result has the scale that TFLite prescribes."
_REDUCTION = "Any constant axes, with or without `keep_dims`."
_FUNCTIONS = {
    "ADD": elementwise.ADD,
    "SUB": elementwise.SUB,
    "MUL": elementwise.MUL,
    "LOGISTIC": elementwise.SIGMOID,
    "TANH": elementwise.TANH,
    "RELU": Clip(low=0),
}


@operator("ADD", _BINARY)
@operator("SUB", _BINARY)
@operator("MUL", f"{_BINARY} As in the runtime, int16 inputs have no zero point.")
def _binary(layer: Layer) -> Tensor:
    type = layer.type(0)
    read = layer.input if type in ("int32", "int64") else layer.real
    a, b = read(0, *REALS, "int32", "int64"), read(1, type, role="second input")
    require(
        type != "int32" or not (a.quantization or b.quantization or layer.output().scales.size),
        "it is quantized to int32",
    )
    return layer.compute(_FUNCTIONS[layer.source.kind], a, b)


@operator("LOGISTIC", _PRESCRIBED)
@operator("TANH", _PRESCRIBED)
@operator("RELU", f"{_REALS}.")
def _function(layer: Layer) -> Tensor:
    return layer.compute(_FUNCTIONS[layer.source.kind], layer.real(0, *REALS))


@operator("RELU6", f"{_REALS}. As in TFLite Micro, the result keeps the input's scale.")
def _relu6(layer: Layer) -> Tensor:
    return (layer.compute if layer.is_litert else layer.add)(Clip(0, 6), layer.real(0, *REALS))


@operator("LEAKY_RELU", f"{_REALS}, with any `alpha`.")
def _leaky_relu(layer: Layer) -> Tensor:
    return layer.compute(elementwise.leaky_relu(layer.option("Alpha")), layer.real(0, *REALS))


@operator(
    "HARD_SWISH", "int8, uint8 or float32. The output's scale is more than 1/128 of the input's."
)
def _hard_swish(layer: Layer) -> Tensor:
    return layer.compute(elementwise.HARD_SWISH, layer.real(0, "int8", "uint8", "float32"))


@operator(
    "SOFTMAX",
    "float32, or int8 or uint8 to the same or to int16, with any positive `beta`. As in the"
    " runtime, a quantized row's exponentials must sum to less than 4,096 times the largest.",
)
def _softmax(layer: Layer) -> Tensor:
    x = layer.real(0, "int8", "uint8", "float32")
    require(x.shape, "its input is a scalar")
    op = Softmax(x.rank - 1, layer.option("Beta"))
    require(op.beta >= 0, "its beta is negative")
    return layer.add(layer.quantized(op, x.dtype.name, "int16") if x.quantization else op, x)


@operator(
    "QUANTIZE",
    "Between int8, uint8, int16 and int32, or from float32, which the host does at an input.",
)
def _quantize(layer: Layer) -> Tensor:
    x = layer.real(0, *INTEGERS, "float32")
    types = {layer.type(0), layer.output().type}
    layer.needs_litert("uint8" in types and "int8" not in types)
    return layer.add(layer.quantized(Convert(), *INTEGERS), x)


@operator(
    "DEQUANTIZE",
    "To float32, which the host does at an output. Constants may be float16, or scaled by channel.",
)
def _dequantize(layer: Layer) -> Tensor:
    x, declared = layer.input(0, *INTEGERS, "int4", "float16"), layer.operand(0).declared
    if not x.is_constant:
        return layer.add(Convert(), layer.real(0, *INTEGERS))
    if declared.type == "float16":
        return x
    scales, zeros, axis = declared.scales, declared.zero_points, declared.scale_axis
    fits = scales.size == 1 or (0 <= axis < x.rank and scales.size == x.shape[axis])
    require(fits and zeros.size in (0, 1, scales.size), f"its scales do not fit shape {x.shape}")
    layer.needs_litert(scales.size > 1 or declared.type == "int4")
    layer.spend(4 * x.size)
    along = [-1 if k == axis else 1 for k in range(x.rank)]
    steps = x.stored - (zeros.astype(np.int64).reshape(along) if zeros.size else 0)
    return layer.builder.constant(steps * scales.reshape(along), FLOAT32)


def _axes(layer: Layer, x: Tensor) -> tuple[int, ...]:
    return tuple(sorted({resolve_axis(axis, x.rank) for axis in layer.integers(1, "axis list")}))


def _reduced(layer: Layer, op: Reduce, x: Tensor) -> Tensor:
    y, kept = layer.add(op, x), [size for k, size in enumerate(x.shape) if k not in op.axes]
    return y if layer.option("KeepDims") else reshape(layer.builder, y, kept)


@operator("MEAN", f"{_REALS}. {_REDUCTION}")
@operator("SUM", f"{_REALS}. {_REDUCTION}")
def _mean_or_sum(layer: Layer) -> Tensor:
    x, kind = layer.real(0, *REALS), ReduceMean if layer.source.kind == "MEAN" else ReduceSum
    op = kind(_axes(layer, x))
    return _reduced(layer, layer.quantized(op, x.dtype.name) if x.quantization else op, x)


@operator("REDUCE_MAX", f"{_REALS}, with one scale for input and output. {_REDUCTION}")
def _reduce_max(layer: Layer) -> Tensor:
    x = layer.input(0, *REALS)
    layer.require_output_scale(0)
    return _reduced(layer, ReduceMax(_axes(layer, x)), x)


@operator("REDUCE_PROD", "Only on int32 constants, in arithmetic on shapes.")
def _reduce_prod(layer: Layer) -> Tensor:
    x = layer.builder.constant(layer.constant(0, "input", "int32"))
    return _reduced(layer, ReduceProd(_axes(layer, x)), x)
