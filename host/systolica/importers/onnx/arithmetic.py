"""Arithmetic, functions, comparisons and casts of each element."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ...ir import FLOAT32, INTEGERS, Operator, Tensor, require
from ...ops import elementwise
from ...ops.division import Div
from ...ops.elementwise import Cast, Clip, Where
from ...ops.norm import BatchNorm
from ...ops.pointwise import number_type
from .layer import EXACT, ONE_STEP, Layer, operator
from .reader import element_type
from .values import Constant, Value, chip_type

_BROADCAST = "Operands broadcast, and may be constants."
_NUMBERS = f"Floats or integers. {_BROADCAST}"


def _maps(
    kind: str, op: Operator | Callable[[Layer], Operator], limits: str, quantized: str = ""
) -> None:
    """Register an operator that is `op` of the same inputs."""

    @operator(kind, limits, quantized)
    def convert(layer: Layer) -> Value:
        inputs = map(layer.input, range(len(layer.inputs)))
        return layer.add(op if isinstance(op, Operator) else op(layer), *inputs)


def _gelu(layer: Layer) -> Operator:
    how = layer.attribute("approximate", "tanh" if layer.node.op_type == "FastGelu" else "none")
    require(how in ("none", "tanh"), f"its approximation {how!r} is unknown")
    return elementwise.GELU_BY_TANH if how == "tanh" else elementwise.GELU


FUNCTIONS: dict[str, Operator | Callable[[Layer], Operator]] = {
    "Abs": elementwise.ABS,
    "Ceil": elementwise.CEIL,
    "Elu": lambda layer: elementwise.elu(layer.attribute("alpha", 1.0)),
    "Erf": elementwise.ERF,
    "Exp": elementwise.EXP,
    "Floor": elementwise.FLOOR,
    "Gelu": _gelu,
    "HardSigmoid": lambda layer: elementwise.hard_sigmoid(
        layer.attribute("alpha", 0.2), layer.attribute("beta", 0.5)
    ),
    "HardSwish": elementwise.HARD_SWISH,
    "LeakyRelu": lambda layer: elementwise.leaky_relu(layer.attribute("alpha", 0.01)),
    "Log": elementwise.LOG,
    "Neg": elementwise.NEG,
    "Reciprocal": elementwise.RECIPROCAL,
    "Round": elementwise.ROUND,
    "Sigmoid": elementwise.SIGMOID,
    "Sign": elementwise.SIGN,
    "Softplus": elementwise.SOFTPLUS,
    "Sqrt": elementwise.SQRT,
    "Tanh": elementwise.TANH,
}
for _kind, _op in FUNCTIONS.items():
    _maps(_kind, _op, "Floats. Quantized, it is a table of 256 results.", ONE_STEP)
_maps("Add", elementwise.ADD, _NUMBERS, ONE_STEP)
_maps("Sub", elementwise.SUB, _NUMBERS, ONE_STEP)
_maps("Mul", elementwise.MUL, _NUMBERS, ONE_STEP)
_maps("Div", Div(), f"Floats. {_BROADCAST} Quantized, the divisor is a constant.", ONE_STEP)
_maps("Equal", elementwise.EQUAL, _NUMBERS)
_maps("Less", elementwise.LESS, _NUMBERS)
_maps("LessOrEqual", elementwise.LESS_EQUAL, _NUMBERS)
_maps("IsNaN", elementwise.IS_NAN, "Floats.")
_maps("And", elementwise.AND, f"Booleans. {_BROADCAST}")
_maps("Or", elementwise.OR, f"Booleans. {_BROADCAST}")
_maps("Xor", elementwise.XOR, f"Booleans. {_BROADCAST}")
_maps("Not", elementwise.NOT, "Booleans.")
_maps("Where", Where(), f"Any type. {_BROADCAST}")
_maps("Relu", Clip(low=0), "Free after an operator that requantizes.", EXACT)


@operator("Greater", _NUMBERS)
@operator("GreaterOrEqual", _NUMBERS)
def _greater(layer: Layer) -> Value:
    op = elementwise.LESS if layer.node.op_type == "Greater" else elementwise.LESS_EQUAL
    return layer.add(op, layer.input(1), layer.input(0))


@operator("Sum", f"{_NUMBERS} Quantized, it has two.", ONE_STEP)
@operator("Max", _NUMBERS)
@operator("Min", _NUMBERS)
def _variadic(layer: Layer) -> Value:
    op = {"Sum": elementwise.ADD, "Max": elementwise.MAX, "Min": elementwise.MIN}[
        layer.node.op_type
    ]
    return reduce(lambda a, b: layer.add(op, a, b), map(layer.input, range(len(layer.inputs))))


@operator("Pow", f"Floats, and an exponent of any type. {_BROADCAST}")
def _power(layer: Layer) -> Value:
    return layer.add(elementwise.POW, layer.floats(0), _cast(layer, layer.input(1), FLOAT32))


@operator("PRelu", f"Floats. {_BROADCAST}")
def _parametric_relu(layer: Layer) -> Value:
    x, slope = layer.floats(0), layer.floats(1, "slope")
    if layer.opset < 7 and slope.shape == x.shape[1:2]:  # one for each channel
        slope = per_channel(layer, slope, x)
    return layer.add(elementwise.PRELU, x, slope)


@operator("com.microsoft.Gelu", "As Gelu.", ONE_STEP)
@operator("com.microsoft.BiasGelu", "As Add and Gelu.")
@operator("com.microsoft.FastGelu", "As Add and Gelu by tanh.")
def _biased_gelu(layer: Layer) -> Value:
    x = layer.floats(0)
    x = layer.add(elementwise.ADD, x, layer.floats(1, "bias")) if layer.given(1) else x
    return layer.add(_gelu(layer), x)


@operator(
    "Clip",
    "Floats or integers. Bounds may be computed, unless it is quantized; then it is free after an"
    " operator that requantizes.",
    EXACT,
)
def _clip(layer: Layer) -> Value:
    x = layer.input()
    number_type(x, *(layer.input(index) for index in (1, 2) if layer.given(index)))
    if any(isinstance(layer.given(index), Tensor) for index in (1, 2)):
        for index, op in (1, elementwise.MAX), (2, elementwise.MIN):
            x = layer.add(op, x, layer.input(index)) if layer.given(index) else x
        return x
    low, high = (
        layer.scalar(index, "bound") if layer.given(index) else layer.attribute(name, default)
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    require(not math.isnan(low) and not math.isnan(high), "its bound is not a number")
    return layer.add(Clip(min(low, high), high), x)


def _cast(layer: Layer, x: Tensor, to: np.dtype) -> Tensor:
    if to.kind == "b":
        return layer.add(elementwise.NONZERO, x)
    require((stored := chip_type(to)) == FLOAT32 or stored in INTEGERS, f"it casts to {to}")
    return x if x.dtype == stored else layer.add(Cast(stored), x)


@operator("Cast", "Between floats, integers and booleans. Quantized, only to float32.", EXACT)
def _cast_to(layer: Layer) -> Value:
    return _cast(layer, layer.input(), element_type(layer.attribute("to", 0)))


@operator("CastLike", "As Cast.")
def _cast_like(layer: Layer) -> Value:
    x, to = layer.value(0), layer.declared_type(1)
    return _cast(layer, x, to) if isinstance(x, Tensor) else Constant(x.value.astype(to))


def per_channel(layer: Layer, values: Tensor, x: Tensor) -> Tensor:
    """A vector, shaped to broadcast along the channels of `x`, which are its second axis."""
    require(values.shape == x.shape[1:2] != (), f"shape {values.shape} misfits its channels")
    return layer.reshape(values, (*values.shape, *[1] * (x.rank - 2)))


@operator("BatchNormalization", "Constant statistics, as at inference.", ONE_STEP)
def _batch_normalization(layer: Layer) -> Value:
    # Before operator set 14, more outputs mean training.
    trains = layer.attribute("training_mode", 0) or any(layer.node.output[1:])
    require(not trains, "it is in training mode")
    x = layer.floats()
    statistics = [per_channel(layer, layer.floats(index, "statistic"), x) for index in range(1, 5)]
    return layer.add(BatchNorm(layer.attribute("epsilon", 1e-5)), x, *statistics)
