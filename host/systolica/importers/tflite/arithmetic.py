"""Arithmetic and functions of each element, softmax, and reductions."""

from ...ir import Tensor, require
from ...ir.types import resolve_axis
from ...ops import elementwise
from ...ops.convert import Convert
from ...ops.elementwise import Clip
from ...ops.movement import reshape
from ...ops.reduce import Reduce, ReduceMax, ReduceMean, ReduceProd, ReduceSum
from ...ops.softmax import Softmax
from .layer import ACTIVATIONS, INTEGERS, Layer, operator

_BINARY = (
    "int8 or int16, with fused activations, or int32. Operands broadcast, and may be constants."
)
_PRESCRIBED = "int8 or int16. The result has the scale that TFLite prescribes."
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
    op, type = _FUNCTIONS[layer.source.kind], layer.input(0, *ACTIVATIONS, "int32").dtype.name
    if type != "int32":
        a, b = layer.real(0, type), layer.real(1, type, role="second input")
        return layer.add(layer.quantized(op, type), a, b)
    a, b = layer.input(0, type), layer.input(1, type, role="second input")
    require(
        not (a.quantization or b.quantization or layer.output().scales.size),
        "it is quantized to int32",
    )
    require(not layer.option("FusedActivationFunction"), "it has a fused activation on int32")
    return layer.add(op, a, b)


@operator("LOGISTIC", _PRESCRIBED)
@operator("TANH", _PRESCRIBED)
@operator("RELU", "int8 or int16.")
def _function(layer: Layer) -> Tensor:
    x = layer.real(0, *ACTIVATIONS)
    return layer.add(layer.quantized(_FUNCTIONS[layer.source.kind], x.dtype.name), x)


@operator("RELU6", "int8 or int16. As in the runtime, the result keeps the input's scale.")
def _relu6(layer: Layer) -> Tensor:
    return layer.add(Clip(0, 6), layer.real(0, *ACTIVATIONS))


@operator("LEAKY_RELU", "int8 or int16, with any `alpha`.")
def _leaky_relu(layer: Layer) -> Tensor:
    x = layer.real(0, *ACTIVATIONS)
    return layer.add(
        layer.quantized(elementwise.leaky_relu(layer.option("Alpha")), x.dtype.name), x
    )


@operator("HARD_SWISH", "int8. The output's scale is more than 1/128 of the input's.")
def _hard_swish(layer: Layer) -> Tensor:
    x = layer.real(0, "int8")
    return layer.add(layer.quantized(elementwise.HARD_SWISH, "int8"), x)


@operator(
    "SOFTMAX",
    "int8 to int8 or int16, with any positive `beta`. As in the runtime, a row's exponentials"
    " must sum to less than 4,096 times the largest.",
)
def _softmax(layer: Layer) -> Tensor:
    x = layer.real(0, "int8")
    require(x.shape, "its input is a scalar")
    return layer.add(layer.quantized(Softmax(x.rank - 1, layer.option("Beta")), *ACTIVATIONS), x)


@operator(
    "QUANTIZE", "Between int8, uint8, int16 and int32, or from float32: at an input, on the host."
)
def _quantize(layer: Layer) -> Tensor:
    x = layer.real(0, *INTEGERS, "float32")
    return layer.add(layer.quantized(Convert(), *INTEGERS), x)


@operator("DEQUANTIZE", "To float32: at an output, on the host.")
def _dequantize(layer: Layer) -> Tensor:
    return layer.add(Convert(), layer.real(0, *INTEGERS))


def _axes(layer: Layer, x: Tensor) -> tuple[int, ...]:
    return tuple(sorted({resolve_axis(axis, x.rank) for axis in layer.integers(1, "axis list")}))


def _reduced(layer: Layer, op: Reduce, x: Tensor) -> Tensor:
    y, kept = layer.add(op, x), [size for k, size in enumerate(x.shape) if k not in op.axes]
    return y if layer.option("KeepDims") else reshape(layer.builder, y, kept)


@operator("MEAN", f"int8 or int16. {_REDUCTION}")
@operator("SUM", f"int8 or int16. {_REDUCTION}")
def _mean_or_sum(layer: Layer) -> Tensor:
    x, kind = layer.real(0, *ACTIVATIONS), ReduceMean if layer.source.kind == "MEAN" else ReduceSum
    return _reduced(layer, layer.quantized(kind(_axes(layer, x)), x.dtype.name), x)


@operator("REDUCE_MAX", f"int8, with one scale for input and output. {_REDUCTION}")
def _reduce_max(layer: Layer) -> Tensor:
    x = layer.input(0, "int8")
    layer.require_output_scale(0)
    return _reduced(layer, ReduceMax(_axes(layer, x)), x)


@operator("REDUCE_PROD", "Only on int32 constants, in arithmetic on shapes.")
def _reduce_prod(layer: Layer) -> Tensor:
    x = layer.builder.constant(layer.constant(0, "input", "int32"))
    return _reduced(layer, ReduceProd(_axes(layer, x)), x)
