"""Division: correctly rounded where it must be `exact`, and else a product with a reciprocal."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..ir import FLOAT32, INT32, Builder, Tensor, VectorOp, example, require
from ..numerics import correctly_rounded, float_math, onnxruntime
from ..numerics.correctly_rounded import Divisor
from .pointwise import Pointwise, number_type
from .vector import apply

_PART_TYPES = Divisor(exponent=INT32, significand=INT32, reciprocal=FLOAT32, factor=FLOAT32)


def _quotient(a: float_math.Operand, *divisor: float_math.Operand) -> VectorOp:
    return correctly_rounded.quotient(a, Divisor(*divisor))


def _divisor_part(index: int, b: float_math.Real) -> VectorOp:
    return correctly_rounded.divisor(b)[index]


@example((2, 3, 11), (3, 1))
@example((2, 3, 11), np.array([[3], [-0.7], [41]], FLOAT32))
@dataclass(frozen=True)
class Div(Pointwise):
    """The first input over the second."""

    def dtype(self, a: Tensor, b: Tensor) -> np.dtype:
        require((dtype := number_type(a, b)) == FLOAT32, f"its input is {dtype}, not a float")
        return dtype

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a / b

    def _reciprocal_serves(self, b: np.ndarray) -> bool:
        """Whether a product with the reciprocal of the constant `b` can stand for the division."""
        size, least = np.abs(b), np.finfo(FLOAT32).smallest_normal
        if self.exact:
            return bool(np.all((np.frexp(size)[0] == 0.5) & (size >= 1) & (size <= 1 / least)))
        return bool(np.all((size >= least) & (size <= 1 / least)))

    def decompose(self, builder: Builder, a: Tensor, b: Tensor) -> Tensor:
        if b.is_constant and self._reciprocal_serves(b.stored):
            return apply(builder, float_math.multiply, a, builder.constant(1 / b.stored, FLOAT32))
        if b.is_constant:
            parts = map(builder.constant, correctly_rounded.constant_divisor(b.stored))
            return apply(builder, _quotient, a, *parts)
        if not self.exact:
            return apply(builder, float_math.multiply, a, apply(builder, float_math.reciprocal, b))
        if 2 * b.size >= a.size:
            return apply(builder, correctly_rounded.divide, a, b)
        # Many elements share each divisor, so its part of the work is done once.
        types = enumerate(_PART_TYPES)
        shared = [apply(builder, partial(_divisor_part, k), b, dtype=dtype) for k, dtype in types]
        return apply(builder, _quotient, a, *shared)

    def fixed_point(self, a: Tensor, b: Tensor) -> onnxruntime.FixedPoint | None:
        if not b.is_constant:
            return None
        return onnxruntime.WeightedSum([(a, 1 / b.values.astype(np.float64))])
