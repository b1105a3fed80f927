"""Arithmetic, functions, comparisons and casts. Masks and indices are int32, and truths bytes."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from systolica import reals
from systolica.graph import FLOAT32, Step
from systolica.reals import Operand, Real, commuted, source

from ...common import require
from ..arithmetic import batch_normalization
from ..functions import by_tanh
from ..layer import Layer, float_operator
from ..reader import element_type
from ..values import INTEGERS, Activation, Constant, Value, chip_type
from .operands import as_floats, floats, mapped, number, reshaped, type_of, weights

Binary = Callable[[Operand, Operand], Step]
TRUTH = chip_type(np.dtype(bool))
_BROADCAST = "Operands broadcast, and may be constants."


def _term(name: str) -> Binary:
    """An integer operation that is one term of the formula."""

    def operation(a: Operand, b: Operand) -> Step:
        a, b = commuted(a, b)
        return Step(a, **{name: b})  # type: ignore[arg-type]

    return operation


def _difference(a: Operand, b: Operand) -> Step:
    return Step(source(b), multiplier=-1, offset=a)


def _integer_less(a: Operand, b: Operand) -> Step:
    return Step(_difference(b, a), low=0, high=1)


def _integer_equal(a: Operand, b: Operand) -> Step:
    sign = Step(_difference(a, b), low=-1, high=1)
    return _not(Step(sign, multiplier=sign))


def _not(x: Real) -> Step:
    return Step(x, multiplier=-1, offset=1)


# For floats, and for integers.
_ARITHMETIC: dict[str, tuple[Binary, Binary]] = {
    "Add": (reals.add, _term("offset")),
    "Sum": (reals.add, _term("offset")),
    "Sub": (reals.subtract, _difference),
    "Mul": (reals.multiply, _term("multiplier")),
    "Max": (reals.maximum, _term("low")),
    "Min": (reals.minimum, _term("high")),
}


def _arithmetic(layer: Layer) -> Value:
    operands = [layer.value(index) for index in range(max(len(layer.inputs), 1))]
    require(len(set(map(type_of, operands))) == 1, "its inputs differ in type")
    dtype = type_of(operands[0])
    function = _ARITHMETIC[layer.node.op_type][dtype != FLOAT32]
    if len(operands) > 2:  # so that no two constants meet
        operands.sort(key=lambda x: isinstance(x, Constant))
    return reduce(lambda a, b: mapped(layer, function, a, b, dtype=dtype), operands)


for _kind in _ARITHMETIC:
    float_operator(_kind, f"Floats or integers. {_BROADCAST}")(_arithmetic)


def _comparison(layer: Layer) -> Value:
    kind, a, b = layer.node.op_type, layer.value(0), layer.value(1, "second input")
    require(type_of(a) == type_of(b), "its inputs differ in type")
    tests: tuple[Binary, Binary] = reals.less, reals.equal
    less, equal = tests if type_of(a) == FLOAT32 else (_integer_less, _integer_equal)

    def compare(a: Operand, b: Operand) -> Step:
        if kind == "Equal":
            return equal(a, b)
        strict = less(b, a) if kind.startswith("Greater") else less(a, b)
        return Step(strict, low=equal(a, b)) if kind.endswith("OrEqual") else strict

    return mapped(layer, compare, a, b, dtype=TRUTH)


for _kind in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
    float_operator(_kind, f"Floats or integers. {_BROADCAST}")(_comparison)

_LOGIC: dict[str, Callable[..., Step]] = {
    "And": _term("high"),
    "IsNaN": lambda x: _not(reals.equal(x, x)),
    "Not": _not,
    "Or": _term("low"),
    "Xor": lambda a, b: _not(_integer_equal(a, b)),
}


def _logic(layer: Layer) -> Value:
    kind = layer.node.op_type
    operands = map(layer.value, range(1 if kind in ("IsNaN", "Not") else 2))
    return mapped(layer, _LOGIC[kind], *operands, dtype=TRUTH)


for _kind in _LOGIC:
    float_operator(_kind, "A truth for each element.")(_logic)


@float_operator("Where", f"Any type. {_BROADCAST}")
def _where(layer: Layer) -> Value:
    condition, a, b = map(layer.value, range(3))
    require(type_of(a) == type_of(b), "its inputs differ in type")
    return mapped(layer, reals.select, condition, a, b, dtype=type_of(a))


def _cast(layer: Layer, x: Value, to: np.dtype) -> Value:
    if isinstance(x, Constant):  # a computed int32 may stand for an int64, so nothing is cut off
        return x if to == np.int32 == type_of(x) else Constant(x.value.astype(to))
    stored = chip_type(to)
    if stored == FLOAT32:
        return as_floats(layer, x)
    if to.kind == "b":
        equal, zero = (reals.equal, 0.0) if x.dtype == FLOAT32 else (_integer_equal, 0)
        return mapped(layer, lambda x: _not(equal(x, zero)), x, dtype=TRUTH)
    require(stored in INTEGERS, f"it casts to {to}")
    if x.dtype == stored:
        return x
    return mapped(layer, reals.to_integer if x.dtype == FLOAT32 else Step, x, dtype=stored)


@float_operator("Cast", "Between floats, integers and truths.")
def _cast_to(layer: Layer) -> Value:
    return _cast(layer, layer.value(0), element_type(layer.attribute("to", 0)))


@float_operator("CastLike", "As Cast.")
def _cast_like(layer: Layer) -> Value:
    like = layer.value(1, "second input")
    to = like.dtype if isinstance(like, Activation) else like.value.dtype
    require(isinstance(like, Constant) or to != TRUTH, "it casts to computed truths or bytes")
    return _cast(layer, layer.value(0), to)


def _hard_sigmoid(x: Real, slope: float, offset: float) -> Step:
    return Step.of_floats(x, multiplier=slope, offset=offset, low=0.0, high=1.0)


def _leaky(x: Real, slope: Operand) -> Step:
    below = reals.multiply(reals.minimum(x, 0.0), slope)
    return reals.add(reals.maximum(x, 0.0), below)


def _elu(x: Real, alpha: float) -> Step:
    below = Step.of_floats(reals.exp(reals.minimum(x, 0.0)), bias=-1.0, multiplier=alpha)
    return reals.add(reals.maximum(x, 0.0), below)


_FUNCTIONS: dict[str, Callable[[Real], Step]] = {
    "Abs": reals.absolute,
    "Ceil": reals.ceil,
    "Erf": reals.erf,
    "Exp": reals.exp,
    "Floor": reals.floor,
    "HardSwish": lambda x: reals.multiply(_hard_sigmoid(x, 1 / 6, 0.5), x),
    "Log": reals.log,
    "Neg": reals.negative,
    "Relu": lambda x: reals.maximum(x, 0.0),
    "Round": reals.rint,
    "Sigmoid": reals.sigmoid,
    "Sign": reals.sign,
    "Softplus": reals.softplus,
    "Tanh": reals.tanh,
}
_WITH_ATTRIBUTES: dict[str, tuple[Callable[..., Step], dict[str, float]]] = {
    **{kind: (function, {}) for kind, function in _FUNCTIONS.items()},
    "Elu": (_elu, {"alpha": 1.0}),
    "HardSigmoid": (_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (_leaky, {"alpha": 0.01}),
}


def _function(layer: Layer) -> Value:
    function, defaults = _WITH_ATTRIBUTES[layer.node.op_type]
    attributes = [layer.attribute(*each) for each in defaults.items()]
    return mapped(layer, lambda x: function(x, *attributes), floats(layer, 0))


for _kind in _WITH_ATTRIBUTES:
    float_operator(_kind, "Floats.")(_function)


@float_operator("PRelu", _BROADCAST)
def _parametric_relu(layer: Layer) -> Value:
    x, slope = floats(layer, 0), floats(layer, 1, "slope")
    if layer.context.opset < 7 and slope.shape == x.shape[1:2]:  # one for each channel
        slope = reshaped(slope, (*slope.shape, *[1] * (len(x.shape) - 2)))
    return mapped(layer, _leaky, x, slope)


@float_operator("Gelu", "By erf or by tanh.")
@float_operator("com.microsoft.Gelu", "As Gelu.")
@float_operator("com.microsoft.BiasGelu", "As Add and Gelu.")
@float_operator("com.microsoft.FastGelu", "As Add and Gelu by tanh.")
def _gelu(layer: Layer) -> Value:
    x = floats(layer, 0)
    x = mapped(layer, reals.add, x, floats(layer, 1, "bias")) if layer.given(1) else x
    approximate = layer.node.op_type == "FastGelu" or by_tanh(layer)
    return mapped(layer, reals.gelu_by_tanh if approximate else reals.gelu, x)


@float_operator("Clip", "Floats or integers. Bounds may be computed.")
def _clip(layer: Layer) -> Value:
    x = layer.value(0)
    dtype = type_of(x)
    for index, name, kind in (1, "min", "Max"), (2, "max", "Min"):
        bound, old = layer.given(index), layer.attribute(name, math.nan)
        require(not bound or type_of(bound) == dtype, "its inputs differ in type")
        if bound or not math.isnan(old):
            function = _ARITHMETIC[kind][dtype != FLOAT32]
            x = mapped(layer, function, x, bound or number(old), dtype=dtype)
    return x


@float_operator("BatchNormalization", "Constant statistics, as at inference.")
def _batch_normalization(layer: Layer) -> Value:
    x = floats(layer, 0)
    statistics = [weights(layer, index, "statistic") for index in range(1, 5)]
    factor, offset = batch_normalization(layer, x, statistics)
    return mapped(
        layer, reals.add, mapped(layer, reals.multiply, x, number(factor)), number(offset)
    )
