"""Further arithmetic of each element: squares, whole quotients, and sums of many operands."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..ir import INT32, Builder, Sensitivity, Tensor, VectorOp, example, is_float
from ..ir.operator import EXAMPLES, Example
from ..numerics import correctly_rounded, float_math, integer_math
from ..numerics import tflite_functions as kernels
from .division import Div, Mod
from .elementwise import ADD, ROUND, SUB, Function, Program
from .pointwise import Pointwise
from .vector import apply, compute


def _squared_difference(subtract: Program, multiply: Program) -> Program:
    def program(a: float_math.Operand, b: float_math.Operand) -> VectorOp:
        difference = subtract(a, b)
        return multiply(difference, difference)

    return program


def _rounded_down(
    quotient: float_math.Real, a: float_math.Operand, b: float_math.Operand
) -> VectorOp:
    """Cut toward zero, a quotient is one too high where its remainder and `b` differ in sign."""
    remainder = integer_math.subtract(a, integer_math.multiply(quotient, b))
    return integer_math.add(VectorOp(remainder, multiplier=b, low=-1, high=0), quotient)


SQUARED_DIFFERENCE = Function(
    "SquaredDifference",
    lambda a, b: np.square(a - b),
    _squared_difference(float_math.subtract, float_math.multiply),
    _squared_difference(integer_math.subtract, integer_math.multiply),
    tflite=kernels.squared_difference,
)
SQUARE = Function("Square", np.square, lambda x: float_math.multiply(x, x))
RSQRT = Function(
    "Rsqrt",
    lambda x: 1 / np.sqrt(x),
    float_math.rsqrt,
    exact_floats=lambda x: correctly_rounded.divide(1.0, correctly_rounded.sqrt(x)),
    tflite=kernels.rsqrt,
    litert_int16=kernels.rsqrt_by_table,
)


def comparable(a: Tensor, b: Tensor) -> Function:
    """The same reals, on the grid where TFLite compares these two quantized operands."""
    to = kernels.comparison_grid(a, b)
    return Function(
        "Comparable", np.positive, VectorOp.of_floats, tflite=kernels.comparable, quantization=to
    )


EXAMPLES += [
    Example(SQUARED_DIFFERENCE, ((2, 3, 11), (3, 1))),
    Example(RSQRT, ((2, 3, 11),)),
    Example(SQUARE, ((2, 3, 11),)),
]


@example(Tensor("dividend", (3, 11), INT32), np.array([[-3], [1], [2]], INT32))
@example((2, 3, 11), (3, 1))
@dataclass(frozen=True)
class FloorDiv(Pointwise):
    """The first input over the second, rounded down."""

    sensitivity = Sensitivity.DECIDES

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a // b

    def decompose(self, builder: Builder, a: Tensor, b: Tensor) -> Tensor:
        if is_float(a.dtype):  # a / b could round up to a whole number, as 1 / 0.1 does
            multiple = builder.add(SUB, a, builder.add(Mod(), a, b))
            return builder.add(ROUND, builder.add(Div(), multiple, b))
        return apply(builder, _rounded_down, builder.add(Div(), a, b), a, b)


@example((2, 3, 11), (2, 3, 11), (2, 3, 11))
@dataclass(frozen=True)
class AddN(Pointwise):
    """The sum of any number of inputs. Quantized ones count as if on the first one's grid."""

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return reduce(np.add, inputs)

    def decompose(self, builder: Builder, *inputs: Tensor) -> Tensor:
        return reduce(lambda total, x: builder.add(ADD, total, x), inputs)

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not builder.runtime.is_tflite:
            return None
        total, grid = inputs[0], inputs[0].grid
        for x in inputs[1:]:
            total = compute(builder, VectorOp(x, bias=-grid.zero_point, offset=total), INT32)
        steps = VectorOp(total, bias=-grid.zero_point)
        result = kernels.sum_of_steps(to, grid, steps)
        return compute(builder, result, to.dtype)
