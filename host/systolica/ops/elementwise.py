"""Arithmetic, functions, comparisons and casts of each element."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..ir import Approximation, Builder, Runtime, Sensitivity, VectorOp, example, require
from ..ir.operator import EXAMPLES, Example
from ..ir.types import BOOL, FLOAT32, Tensor, is_float, limits
from ..numerics import (
    correctly_rounded,
    float_math,
    integer_math,
    litert,
    onnxruntime,
    tflite,
    trigonometry,
)
from ..numerics import tflite_functions as kernels
from .convert import Convert, tabulate
from .pointwise import Pointwise, in_order, number_type
from .vector import apply, compute

Program = Callable[..., VectorOp]


@dataclass(frozen=True)
class Function(Pointwise):
    """A pointwise operator that is given by its `meaning` in numpy, and by programs of the vector
    unit. Those for `floats` and for plain `integers` take the operands.

    `exact_floats` stands in where the result must be correctly rounded. For quantized operands,
    `tflite` is that runtime's integer kernel, and `in_fixed_point` serves where a runtime computes
    in floats. `litert` and `litert_int16` are LiteRT's kernels for 8 and 16 bits, where those are
    others. Without any, a
    function of 8 bits is a table.
    """

    label: str = field(repr=False)
    meaning: Callable[..., np.ndarray] = field(repr=False)
    floats: Program | None = field(repr=False)
    integers: Program | None = field(default=None, repr=False)
    exact_floats: Program | None = field(default=None, repr=False)
    tflite: Program | None = field(default=None, repr=False)
    litert: Program | None = field(default=None, repr=False)
    litert_int16: Program | None = field(default=None, repr=False)
    in_fixed_point: Callable[..., onnxruntime.FixedPoint] | None = field(default=None, repr=False)
    is_boolean: bool = field(default=False, repr=False)
    sensitivity: Sensitivity = field(default=Sensitivity.PASSES_ON, repr=False)

    @property
    def name(self) -> str:
        return self.label

    def dtype(self, *inputs: Tensor) -> np.dtype:
        dtype = number_type(*inputs)
        takes = self.floats if dtype == FLOAT32 else self.integers
        require(takes, f"its input is {dtype}, not {'an integer' if self.integers else 'a float'}")
        return BOOL if self.is_boolean else dtype

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return self.meaning(*inputs)

    def decompose(self, builder: Builder, *inputs: Tensor) -> Tensor:
        floats = (self.exact and self.exact_floats) or self.floats
        program = floats if number_type(*inputs) == FLOAT32 else self.integers
        assert program
        return apply(builder, program, *inputs, dtype=self.dtype(*inputs))

    def fixed_point(self, *inputs: Tensor) -> onnxruntime.FixedPoint | None:
        return self.in_fixed_point(*inputs) if self.in_fixed_point else None

    def _compares(self, *inputs: Tensor) -> bool:
        """Whether it is a comparison that the order of its operands' integers decides."""
        ordered = (
            x.quantization or (x.is_constant and not math.isnan(x.magnitude)) for x in inputs
        )
        return self.is_boolean and len(inputs) == 2 and all(ordered)

    def error(self, *inputs: Approximation) -> float:
        if self._compares(*(x.tensor for x in inputs)):
            return sum(x.error for x in inputs)
        return super().error(*inputs)

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> Tensor | None:
        if self._compares(*inputs) and not builder.runtime.is_tflite:
            return builder.add(self, *in_order(builder, *inputs))
        if not (to := self.quantization):
            return None
        own = self.litert if inputs[0].dtype.itemsize == 1 else self.litert_int16
        if builder.runtime == Runtime.LITERT and own:
            return compute(builder, own(to, *inputs), to.dtype)
        if builder.runtime.is_tflite and self.tflite and all(x.quantization for x in inputs):
            return compute(builder, self.tflite(to, *inputs), to.dtype)
        x, *others = inputs
        if x.quantization and x.dtype.itemsize == 1 and not others:
            return tabulate(builder, x, self.meaning(onnxruntime.byte_values(x)), to)
        return super().decompose_quantized(builder, *inputs)


def _unary(*definition: Any, **more: Any) -> Function:
    EXAMPLES.append(Example(op := Function(*definition, **more), ((2, 3, 11),)))
    return op


def _binary(*definition: Any, **more: Any) -> Function:
    EXAMPLES.append(Example(op := Function(*definition, **more), ((2, 3, 11), (3, 1))))
    return op


_f, _i = float_math, integer_math
_DECIDES: dict[str, Any] = {"sensitivity": Sensitivity.DECIDES}
_APPROXIMATES: dict[str, Any] = {"sensitivity": Sensitivity.APPROXIMATES}
_TEST: dict[str, Any] = {"is_boolean": True, **_DECIDES}
_erf = np.vectorize(math.erf, otypes=[float])


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f":
        return x**y
    whole = np.clip(x.astype(np.float64) ** y, -(2**31), 2**31 - 1)
    return np.where((x == 0) & (y < 0), 0, np.trunc(whole))


def _gelu_by_tanh(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


ADD = _binary("Add", np.add, _f.add, _i.add, tflite=tflite.add, in_fixed_point=onnxruntime.add)
SUB = _binary(
    "Sub",
    np.subtract,
    _f.subtract,
    _i.subtract,
    tflite=tflite.subtract,
    in_fixed_point=onnxruntime.subtract,
)
MUL = _binary(
    "Mul",
    np.multiply,
    _f.multiply,
    _i.multiply,
    tflite=tflite.multiply,
    in_fixed_point=onnxruntime.multiply,
)
MAX = _binary("Max", np.maximum, _f.maximum, _i.maximum, in_fixed_point=onnxruntime.maximum)
MIN = _binary("Min", np.minimum, _f.minimum, _i.minimum, in_fixed_point=onnxruntime.minimum)
POW = _binary("Pow", _power, _f.power, _i.power, exact_floats=correctly_rounded.power)
LOG_ADD_EXP = _binary("LogAddExp", np.logaddexp, _f.log_add_exp, **_APPROXIMATES)
PRELU = _binary(
    "PRelu",
    lambda x, slope: np.where(x < 0, slope * x, x),
    _f.leaky_relu,
    tflite=kernels.prelu,
    in_fixed_point=onnxruntime.Leaky,
)

EQUAL = _binary("Equal", np.equal, _f.equal, _i.equal, **_TEST)
LESS = _binary("Less", np.less, _f.less, _i.less, **_TEST)
LESS_EQUAL = _binary("LessOrEqual", np.less_equal, _f.less_equal, _i.less_equal, **_TEST)
IS_NAN = _unary("IsNaN", np.isnan, _f.is_nan, is_boolean=True)
NONZERO = _unary("NonZero", lambda x: x != 0, _f.nonzero, _i.nonzero, **_TEST)

# Of booleans.
AND = Function("And", np.logical_and, None, _i.minimum)
OR = Function("Or", np.logical_or, None, _i.maximum)
XOR = Function("Xor", np.logical_xor, None, lambda a, b: _i.logical_not(_i.equal(a, b)))
NOT = Function("Not", np.logical_not, None, _i.logical_not)
_BOOLEANS = Tensor("a", (3, 11), BOOL), Tensor("b", (11,), BOOL)
EXAMPLES += [*(Example(op, _BOOLEANS) for op in (AND, OR, XOR)), Example(NOT, _BOOLEANS[:1])]

ABS = _unary("Abs", np.abs, _f.absolute, _i.absolute, tflite=kernels.absolute)
NEG = _unary("Neg", np.negative, _f.negative, _i.negative)
SIGN = _unary("Sign", np.sign, _f.sign, _i.sign, **_DECIDES)
CEIL = _unary("Ceil", np.ceil, _f.ceil, **_DECIDES)
FLOOR = _unary("Floor", np.floor, _f.floor, **_DECIDES)
ROUND = _unary("Round", np.rint, _f.rint, **_DECIDES)
EXP = _unary("Exp", np.exp, _f.exp, **kernels.EXP)
LOG = _unary("Log", np.log, _f.log, **kernels.LOG)
LOG1P = _unary("Log1p", np.log1p, _f.log1p, **_APPROXIMATES)
EXPM1 = _unary("Expm1", np.expm1, _f.expm1, **_APPROXIMATES)
SQRT = _unary("Sqrt", np.sqrt, _f.sqrt, exact_floats=correctly_rounded.sqrt, tflite=kernels.sqrt)
RECIPROCAL = _unary(
    "Reciprocal", np.reciprocal, _f.reciprocal, exact_floats=partial(correctly_rounded.divide, 1.0)
)
ERF = _unary("Erf", _erf, _f.erf, **_APPROXIMATES)
TANH = _unary(
    "Tanh", np.tanh, _f.tanh, tflite=tflite.tanh, litert=litert.table_of(np.tanh), **_APPROXIMATES
)
SIGMOID = _unary(
    "Sigmoid",
    _logistic,
    _f.sigmoid,
    tflite=tflite.logistic,
    litert=litert.table_of(_logistic),
    **_APPROXIMATES,
)
SOFTPLUS = _unary("Softplus", lambda x: np.logaddexp(x, 0), _f.softplus, **_APPROXIMATES)
GELU = _unary(
    "Gelu", lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))), _f.gelu, **kernels.GELU, **_APPROXIMATES
)
GELU_BY_TANH = _unary(
    "GeluByTanh", _gelu_by_tanh, _f.gelu_by_tanh, **kernels.GELU_BY_TANH, **_APPROXIMATES
)
HARD_SWISH = _unary(
    "HardSwish",
    lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    _f.hard_swish,
    tflite=tflite.hard_swish,
    litert=litert.hard_swish,
)
JOINED = _unary("Joined", np.positive, VectorOp.of_floats, litert=litert.joined)
"""The same reals, rescaled as for a concatenation."""
SOFTSIGN = _unary("Softsign", lambda x: x / (1 + np.abs(x)), _f.softsign, **_APPROXIMATES)
MISH = _unary("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)), _f.mish, **_APPROXIMATES)

SIN = _unary("Sin", np.sin, trigonometry.sin)
COS = _unary("Cos", np.cos, trigonometry.cos)
TAN = _unary("Tan", np.tan, trigonometry.tan)
ASIN = _unary("Asin", np.arcsin, trigonometry.asin)
ACOS = _unary("Acos", np.arccos, trigonometry.acos)
ATAN = _unary("Atan", np.arctan, trigonometry.atan, **_APPROXIMATES)
SINH = _unary("Sinh", np.sinh, trigonometry.sinh)
COSH = _unary("Cosh", np.cosh, trigonometry.cosh)
ASINH = _unary("Asinh", np.arcsinh, trigonometry.asinh, **_APPROXIMATES)
ACOSH = _unary("Acosh", np.arccosh, trigonometry.acosh)
ATANH = _unary("Atanh", np.arctanh, trigonometry.atanh)


def leaky_relu(alpha: float) -> Function:
    meaning, floats = partial(PRELU.meaning, slope=alpha), partial(_f.leaky_relu, slope=alpha)
    return Function("LeakyRelu", meaning, floats, tflite=partial(tflite.leaky_relu, alpha=alpha))


def elu(alpha: float) -> Function:
    floats = partial(_f.elu, alpha=alpha)
    return Function(
        "Elu",
        lambda x: np.where(x < 0, alpha * np.expm1(x), x),
        floats,
        tflite=kernels.elu if alpha == 1 else None,
    )


def hard_sigmoid(slope: float, offset: float) -> Function:
    floats = partial(_f.hard_sigmoid, slope=slope, offset=offset)
    return Function("HardSigmoid", lambda x: np.clip(slope * x + offset, 0, 1), floats)


def selu(alpha: float, gamma: float) -> Function:
    floats = partial(_f.selu, alpha=alpha, gamma=gamma)
    return Function("Selu", lambda x: gamma * elu(alpha).meaning(x), floats)


def celu(alpha: float) -> Function:
    require(alpha, "its alpha is 0")

    def meaning(x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)

    return Function("Celu", meaning, partial(_f.celu, alpha=alpha))


def thresholded_relu(threshold: float) -> Function:
    def meaning(x: np.ndarray) -> np.ndarray:
        return np.where(x > threshold, x, 0)

    return Function("ThresholdedRelu", meaning, lambda x: _f.less(threshold, x, x), **_DECIDES)


def shrink(bias: float, threshold: float) -> Function:
    require(threshold >= 0, "its threshold is negative")

    def meaning(x: np.ndarray) -> np.ndarray:
        return np.where(np.abs(x) > threshold, x - np.sign(x) * bias, 0)

    floats = partial(_f.shrink, bias=bias, threshold=threshold)
    return Function("Shrink", meaning, floats, **_DECIDES)


def is_infinite(negative: bool, positive: bool) -> Function:
    def meaning(x: np.ndarray) -> np.ndarray:
        return np.isinf(x) & np.where(x < 0, negative, positive)

    floats = partial(_f.is_infinite, negative=negative, positive=positive)
    return Function("IsInf", meaning, floats, is_boolean=True)


EXAMPLES += [
    Example(op, ((2, 11),))
    for op in (selu(1.7, 1.05), celu(0.6), thresholded_relu(0.4), shrink(0.2, 0.5))
]
EXAMPLES += [Example(op, ((2, 11),)) for op in (leaky_relu(0.1), elu(0.7), hard_sigmoid(0.2, 0.5))]


@example((2, 3, 11), low=-0.5, high=1.0)
@dataclass(frozen=True)
class Clip(Pointwise):
    """Each element, kept from `low` to `high`. A ReLU has only a `low`, of zero."""

    low: float = -math.inf
    high: float = math.inf
    selects = True

    def _integer_bounds(self, dtype: np.dtype) -> list[int]:
        least, most = limits(dtype)
        return [round(min(max(bound, least), most)) for bound in (self.low, self.high)]

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "f":
            return np.clip(x, np.float32(self.low), np.float32(self.high))
        low, high = self._integer_bounds(x.dtype)
        return np.clip(x, low, high)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        if is_float(x.dtype):
            clamp = VectorOp.of_floats(x, low=float(self.low), high=float(self.high))
            return compute(builder, clamp, x.dtype)
        low, high = self._integer_bounds(x.dtype)
        return compute(builder, VectorOp(x, low=low, high=high), x.dtype)

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        even = builder.runtime.ties_to_even
        to = (self.quantization or x.grid).unbounded.clipped(self.low, self.high, ties_to_even=even)
        if self.quantization:
            return builder.add(Convert(quantization=to), x)
        (low, high), (least, most) = to.range, x.grid.range
        within = low <= least and most <= high
        return x if within else compute(builder, VectorOp(x, low=low, high=high), x.dtype)


@example(np.array([1, 0, 1], BOOL), (2, 3), (2, 1))
@dataclass(frozen=True)
class Where(Pointwise):
    """The second input where the first is true, and elsewhere the third."""

    def dtype(self, condition: Tensor, a: Tensor, b: Tensor) -> np.dtype:
        return number_type(a, b)

    def evaluate(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition, a, b)

    def decompose(self, builder: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        select = float_math.select if is_float(a.dtype) else integer_math.select
        return apply(builder, select, condition, a, b, dtype=a.dtype)

    def fixed_point(self, condition: Tensor, a: Tensor, b: Tensor) -> onnxruntime.FixedPoint:
        return onnxruntime.Choice(condition, a, b)


@example((2, 3, 11), to=np.dtype(np.int16))
@dataclass(frozen=True)
class Cast(Pointwise):
    """Floats become integers toward zero, and integers are cut to the bits that fit."""

    to: np.dtype
    sensitivity = Sensitivity.DECIDES

    def dtype(self, x: Tensor) -> np.dtype:
        return self.to

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "f" and not is_float(self.to):
            return np.clip(np.nan_to_num(x.astype(np.float64)), -(2**31), 2**31 - 1).astype(int)
        return x

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        if is_float(x.dtype) == is_float(self.to):
            return compute(builder, x if x.dtype == self.to else VectorOp(x), self.to)
        convert = float_math.from_integer if is_float(self.to) else float_math.to_integer
        return compute(builder, convert(x), self.to)
