"""Arithmetic, functions, comparisons and casts of each element."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ...ir import FLOAT32, INT32, INTEGERS, Operator, Tensor, require
from ...ops import elementwise
from ...ops.division import Div, Mod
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
    "Acos": elementwise.ACOS,
    "Acosh": elementwise.ACOSH,
    "Asin": elementwise.ASIN,
    "Asinh": elementwise.ASINH,
    "Atan": elementwise.ATAN,
    "Atanh": elementwise.ATANH,
    "Ceil": elementwise.CEIL,
    "Celu": lambda layer: elementwise.celu(layer.attribute("alpha", 1.0)),
    "Cos": elementwise.COS,
    "Cosh": elementwise.COSH,
    "Elu": lambda layer: elementwise.elu(layer.attribute("alpha", 1.0)),
    "Erf": elementwise.ERF,
    "Exp": elementwise.EXP,
    "Expm1": elementwise.EXPM1,
    "Floor": elementwise.FLOOR,
    "Gelu": _gelu,
    "HardSigmoid": lambda layer: elementwise.hard_sigmoid(
        layer.attribute("alpha", 0.2), layer.attribute("beta", 0.5)
    ),
    "HardSwish": elementwise.HARD_SWISH,
    "LeakyRelu": lambda layer: elementwise.leaky_relu(layer.attribute("alpha", 0.01)),
    "Log": elementwise.LOG,
    "Log1p": elementwise.LOG1P,
    "Mish": elementwise.MISH,
    "Neg": elementwise.NEG,
    "Reciprocal": elementwise.RECIPROCAL,
    "Round": elementwise.ROUND,
    "Selu": lambda layer: elementwise.selu(
        layer.attribute("alpha", 1.6732632), layer.attribute("gamma", 1.050701)
    ),
    "Shrink": lambda layer: elementwise.shrink(
        layer.attribute("bias", 0.0), layer.attribute("lambd", 0.5)
    ),
    "Sigmoid": elementwise.SIGMOID,
    "Sign": elementwise.SIGN,
    "Sin": elementwise.SIN,
    "Sinh": elementwise.SINH,
    "Softplus": elementwise.SOFTPLUS,
    "Softsign": elementwise.SOFTSIGN,
    "Sqrt": elementwise.SQRT,
    "Tan": elementwise.TAN,
    "Tanh": elementwise.TANH,
    "ThresholdedRelu": lambda layer: elementwise.thresholded_relu(layer.attribute("alpha", 1.0)),
}
for _kind, _op in FUNCTIONS.items():
    _types = "Floats or integers" if getattr(_op, "integers", None) else "Floats"
    _maps(_kind, _op, f"{_types}. Quantized, it is a table of 256 results.", ONE_STEP)
_maps("Add", elementwise.ADD, _NUMBERS, ONE_STEP)
_maps("Sub", elementwise.SUB, _NUMBERS, ONE_STEP)
_maps("Mul", elementwise.MUL, _NUMBERS, ONE_STEP)
_maps("Div", Div(), _NUMBERS, ONE_STEP)
_maps("Mod", lambda layer: Mod(floors=not layer.attribute("fmod", 0)), _NUMBERS)
_maps("Equal", elementwise.EQUAL, _NUMBERS, EXACT)
_maps("Less", elementwise.LESS, _NUMBERS, EXACT)
_maps("LessOrEqual", elementwise.LESS_EQUAL, _NUMBERS, EXACT)
_maps("IsNaN", elementwise.IS_NAN, "Floats.")
_maps("And", elementwise.AND, f"Booleans. {_BROADCAST}")
_maps("Or", elementwise.OR, f"Booleans. {_BROADCAST}")
_maps("Xor", elementwise.XOR, f"Booleans. {_BROADCAST}")
_maps("Not", elementwise.NOT, "Booleans.")
_maps("Where", Where(), f"Any type. {_BROADCAST}", ONE_STEP)
_maps("Relu", Clip(low=0), "Free after an operator that requantizes.", EXACT)


@operator("Greater", _NUMBERS, EXACT)
@operator("GreaterOrEqual", _NUMBERS, EXACT)
def _greater(layer: Layer) -> Value:
    op = elementwise.LESS if layer.node.op_type == "Greater" else elementwise.LESS_EQUAL
    return layer.add(op, layer.input(1), layer.input(0))


@operator("Sum", _NUMBERS, ONE_STEP)
@operator("Max", _NUMBERS, ONE_STEP)
@operator("Min", _NUMBERS, ONE_STEP)
def _variadic(layer: Layer) -> Value:
    op = {"Sum": elementwise.ADD, "Max": elementwise.MAX, "Min": elementwise.MIN}[
        layer.node.op_type
    ]
    return reduce(lambda a, b: layer.add(op, a, b), map(layer.input, range(len(layer.inputs))))


@operator("Mean", f"Floats. {_BROADCAST}", ONE_STEP)
def _mean(layer: Layer) -> Value:
    total = reduce(partial(layer.add, elementwise.ADD), map(layer.floats, range(len(layer.inputs))))
    return layer.add(Div(), total, layer.builder.constant(len(layer.inputs), FLOAT32))


@operator("IsInf", "Floats, of either sign or both.")
def _is_infinite(layer: Layer) -> Value:
    signs = (bool(layer.attribute(f"detect_{sign}", 1)) for sign in ("negative", "positive"))
    return layer.add(elementwise.is_infinite(*signs), layer.floats())


@operator("Pow", f"Floats or integers, and an exponent of any type. {_BROADCAST}")
def _power(layer: Layer) -> Value:
    x, y = layer.input(0), layer.input(1)
    is_whole = y.dtype != FLOAT32 or (y.is_constant and np.all(y.stored % 1 == 0))
    to = INT32 if x.dtype != FLOAT32 and is_whole else FLOAT32
    power = layer.add(elementwise.POW, cast(layer, x, to), cast(layer, y, to))
    return cast(layer, power, x.dtype)


@operator("Trilu", "Any type, either triangle. The diagonal may be computed.")
def _triangle(layer: Layer) -> Value:
    x, constant = layer.input(), layer.builder.constant
    require(x.rank >= 2, f"its input has shape {x.shape}, which is not a matrix's")
    rows, columns = (constant(np.arange(size), INT32) for size in x.shape[-2:])
    if layer.given(1):
        k = layer.input(1, "diagonal")
        require(k.size == 1, "its diagonal is not one number")
        rows = layer.add(elementwise.ADD, rows, layer.reshape(k, ()))
    diagonal = layer.reshape(rows, (rows.size, 1))
    sides = (diagonal, columns) if layer.attribute("upper", 1) else (columns, diagonal)
    return layer.add(Where(), layer.add(elementwise.LESS_EQUAL, *sides), x, constant(0, x.dtype))


@operator("PRelu", f"Floats. {_BROADCAST}", ONE_STEP)
def _parametric_relu(layer: Layer) -> Value:
    x, slope = layer.floats(0), layer.floats(1, "slope")
    if layer.opset < 7 and slope.shape == x.shape[1:2]:  # one for each channel
        slope = per_channel(layer, slope, x)
    return layer.add(elementwise.PRELU, x, slope)


@operator("com.microsoft.Gelu", "As Gelu.", ONE_STEP)
@operator("com.microsoft.BiasGelu", "As Add and Gelu.", ONE_STEP)
@operator("com.microsoft.FastGelu", "As Add and Gelu by tanh.", ONE_STEP)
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


def cast(layer: Layer, x: Tensor, to: np.dtype) -> Tensor:
    if to.kind == "b":
        return layer.add(elementwise.NONZERO, x)
    require((stored := chip_type(to)) == FLOAT32 or stored in INTEGERS, f"it casts to {to}")
    return x if x.dtype == stored else layer.add(Cast(stored), x)


@operator("Cast", "Between floats, integers and booleans. Quantized, only to float32.", EXACT)
def _cast_to(layer: Layer) -> Value:
    return cast(layer, layer.input(), element_type(layer.attribute("to", 0)))


@operator("CastLike", "As Cast.")
def _cast_like(layer: Layer) -> Value:
    x, to = layer.value(0), layer.declared_type(1)
    return cast(layer, x, to) if isinstance(x, Tensor) else Constant(x.value.astype(to))


def per_channel(layer: Layer, values: Tensor, x: Tensor) -> Tensor:
    """A vector, shaped to broadcast along the channels of `x`, which are its second axis."""
    require(values.shape == x.shape[1:2] != (), f"shape {values.shape} misfits its channels")
    return layer.reshape(values, (*values.shape, *[1] * (x.rank - 2)))


@operator("BatchNormalization", "A constant mean and variance, as at inference.", ONE_STEP)
def _batch_normalization(layer: Layer) -> Value:
    # Before operator set 14, more outputs mean training.
    trains = layer.attribute("training_mode", 0) or any(layer.node.output[1:])
    require(not trains, "it is in training mode")
    x = layer.floats()
    statistics = [per_channel(layer, layer.floats(index, "statistic"), x) for index in range(1, 5)]
    op, (gain, bias, *moments) = BatchNorm(layer.attribute("epsilon", 1e-5)), statistics
    if gain.is_constant and bias.is_constant:
        return layer.add(op, x, *statistics)
    y = layer.add(op, x, *(layer.builder.constant(term, FLOAT32) for term in (1, 0)), *moments)
    return layer.add(elementwise.ADD, layer.add(elementwise.MUL, y, gain), bias)
