"""The derivative of each function of one variable, as a program of the vector unit."""

import math
from collections.abc import Callable

import numpy as np

from ..ir import Tensor, VectorOp
from ..numerics import float_math, trigonometry
from ..numerics.float_math import Operand, add, exp, less, multiply, reciprocal, subtract
from ..ops.elementwise import Function

_op = VectorOp.of_floats
Derivative = Callable[[Function, Tensor, Tensor], Operand]
"""From the function, its input x and its result y."""


def _square(x: Operand) -> VectorOp:
    return multiply(x, x)


def _bell(x: Tensor, width: float, height: float) -> VectorOp:
    """`height · exp(−(x / width)²)`"""
    return multiply(exp(multiply(_square(x), -(width**-2))), height)


def _gelu(_: Function, x: Tensor, y: Tensor) -> VectorOp:
    gate = _op(float_math.erf(multiply(x, math.sqrt(0.5))), multiplier=0.5, offset=0.5)
    return add(gate, multiply(x, _bell(x, math.sqrt(2), 1 / math.sqrt(math.tau))))


def _gelu_by_tanh(_: Function, x: Tensor, y: Tensor) -> VectorOp:
    """It is `x · sigmoid(u)`, where u is a cubic."""
    linear, cubic = math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)
    gate = float_math.sigmoid(multiply(_op(_square(x), multiplier=cubic, offset=linear), x))
    steepness = _op(_square(x), multiplier=3 * cubic, offset=linear)
    return add(gate, multiply(multiply(y, subtract(1.0, gate)), steepness))


def _hard_swish(_: Function, x: Tensor, y: Tensor) -> VectorOp:
    inside = less(float_math.absolute(x), 3.0, _op(x, multiplier=1 / 3, offset=0.5))
    return add(inside, subtract(1.0, less(x, 3.0, 1.0)))


def _mish(_: Function, x: Tensor, y: Tensor) -> VectorOp:
    gate = float_math.tanh(float_math.softplus(x))
    return add(gate, multiply(multiply(x, float_math.sigmoid(x)), subtract(1.0, _square(gate))))


def _at(function: Function, x: float) -> float:
    """A function's attributes are known only through its values."""
    return float(function.meaning(np.array(x)))


def _in_two_parts(x: Tensor, above_zero: float, below_zero: Operand) -> VectorOp:
    return float_math.select(less(0.0, x), above_zero, below_zero)


def _elu(function: Function, x: Tensor, y: Tensor) -> VectorOp:
    """Below zero it is `depth · (exp(x) − 1)`."""
    return _in_two_parts(x, _at(function, 1), subtract(y, _at(function, -math.inf)))


DERIVATIVES: dict[str, Derivative] = {
    "Neg": lambda f, x, y: -1.0,
    "Abs": lambda f, x, y: float_math.sign(x),
    "Exp": lambda f, x, y: y,
    "Expm1": lambda f, x, y: add(y, 1.0),
    "Log": lambda f, x, y: reciprocal(x),
    "Log1p": lambda f, x, y: reciprocal(add(x, 1.0)),
    "Sqrt": lambda f, x, y: reciprocal(multiply(y, 2.0)),
    "Reciprocal": lambda f, x, y: multiply(_square(y), -1.0),
    "Sin": lambda f, x, y: trigonometry.cos(x),
    "Cos": lambda f, x, y: multiply(trigonometry.sin(x), -1.0),
    "Erf": lambda f, x, y: _bell(x, 1, 2 / math.sqrt(math.pi)),
    "Tanh": lambda f, x, y: subtract(1.0, _square(y)),
    "Sigmoid": lambda f, x, y: multiply(subtract(1.0, y), y),
    "Softplus": lambda f, x, y: float_math.sigmoid(x),
    "Softsign": lambda f, x, y: _square(subtract(1.0, float_math.absolute(y))),
    "Gelu": _gelu,
    "GeluByTanh": _gelu_by_tanh,
    "HardSwish": _hard_swish,
    "Mish": _mish,
    "LeakyRelu": lambda f, x, y: _in_two_parts(x, 1.0, -_at(f, -1)),
    "Elu": _elu,
    "Selu": _elu,
}
"""By the function's name."""

STEPS = ("Sign", "Ceil", "Floor", "Round")
"""Functions whose derivative is zero wherever they have one."""
