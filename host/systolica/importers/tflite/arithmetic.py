"""Sums, products, activations and conversions of each element."""

import numpy as np

from ...ir import FLOAT32, Tensor, require
from ...ops import elementwise
from ...ops.convert import Convert
from ...ops.elementwise import Clip
from .layer import INTEGERS, REALS, Layer, operator

_REALS = "int8, uint8, int16 or float32"
_BINARY = (
    f"{_REALS}, or plain int32 or int64. Fused activations."
    " Operands broadcast, and may be constants."
)
_PRESCRIBED = f"{_REALS}. A quantized result has the scale that TFLite prescribes."
_FUNCTIONS = {
    "ADD": elementwise.ADD,
    "SUB": elementwise.SUB,
    "MUL": elementwise.MUL,
    "LOGISTIC": elementwise.SIGMOID,
    "TANH": elementwise.TANH,
    "RELU": Clip(low=0),
}


@operator("ADD", f"{_BINARY} As in TFLite Micro, int32 ignores a fused activation.")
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
    ignores_activation = (layer.source.kind, type) == ("ADD", "int32") and not layer.is_litert
    return (layer.add if ignores_activation else layer.compute)(_FUNCTIONS[layer.source.kind], a, b)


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
