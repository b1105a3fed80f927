"""Quotients and remainders. A quotient of floats is correctly rounded where it must be `exact`,
and else a product with a reciprocal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from systolica_hdl.isa import Rounding

from ..ir import (
    FLOAT32,
    INT32,
    Approximation,
    Builder,
    Quantization,
    Sensitivity,
    Tensor,
    VectorOp,
    example,
    is_float,
)
from ..numerics import (
    correctly_rounded,
    float_math,
    onnxruntime,
    piecewise,
    remainders,
    tflite_functions,
)
from ..numerics.correctly_rounded import Divisor
from .pointwise import Pointwise
from .vector import apply, compute

_PART_TYPES = Divisor(exponent=INT32, significand=INT32, reciprocal=FLOAT32, factor=FLOAT32)


def _quotient(a: float_math.Operand, *divisor: float_math.Operand) -> VectorOp:
    return correctly_rounded.quotient(a, Divisor(*divisor))


def _divisor_part(index: int, b: float_math.Real) -> VectorOp:
    return correctly_rounded.divisor(b)[index]


def _of_integers(
    builder: Builder, program: Callable[..., VectorOp], a: Tensor, b: Tensor
) -> Tensor:
    """The divisor's part of the work is done once for each divisor, or at import."""
    parts = (remainders.divisor_shift, remainders.divisor_inverse)
    return apply(builder, program, a, b, *(apply(builder, part, b, dtype=INT32) for part in parts))


_INTEGERS = Tensor("dividend", (2, 3, 11), INT32), np.array([[3], [-1], [0]], INT32)


@example(*_INTEGERS)
@example((2, 3, 11), (3, 1))
@example((2, 3, 11), np.array([[3], [-0.7], [41]], FLOAT32))
@dataclass(frozen=True)
class Div(Pointwise):
    """The first input over the second. Integers are cut toward zero, and give 0 over 0."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a / b if a.dtype.kind == "f" else np.minimum((a - np.fmod(a, b)) // b, 2**31 - 1)

    def _reciprocal_serves(self, b: np.ndarray) -> bool:
        """Whether a product with the reciprocal of the constant `b` can stand for the division."""
        size, least = np.abs(b), np.finfo(FLOAT32).smallest_normal
        if self.exact:
            return bool(np.all((np.frexp(size)[0] == 0.5) & (size >= 1) & (size <= 1 / least)))
        return bool(np.all((size >= least) & (size <= 1 / least)))

    def decompose(self, builder: Builder, a: Tensor, b: Tensor) -> Tensor:
        if not is_float(a.dtype):
            return _of_integers(builder, remainders.integer_quotient, a, b)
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

    def wide_quantization(self, a: Tensor, b: Tensor) -> Quantization | None:
        if not _by_activation(a, b):
            return super().wide_quantization(a, b)
        largest = a.magnitude / max(_distance_from_zero(b), b.grid.scale)
        return Quantization.holding(-largest, largest)

    def error(self, *inputs: Approximation) -> float:
        a, b = inputs
        if not (self.quantization and _by_activation(a.tensor, b.tensor)):
            return super().error(a, b)
        least = max(_distance_from_zero(b.tensor), b.smallest) - b.error
        own = 2.0**-28 * a.tensor.magnitude
        passed = a.error + own + self.quantization.magnitude * b.error
        return passed / least if least > 0 else math.inf

    def decompose_quantized(self, builder: Builder, a: Tensor, b: Tensor) -> Tensor | None:
        """By an activation, it is a product with each divisor's reciprocal, and a shift. A quotient
        by zero saturates."""
        if (to := self.quantization) and builder.runtime.is_tflite:
            return compute(builder, tflite_functions.divide(to, a, b), to.dtype)
        if not to or not _by_activation(a, b):
            return super().decompose_quantized(builder, a, b)
        if a.is_constant:
            grid = Quantization.holding(*a.extent)
            a = Tensor.constant(a.name, grid.quantize(a.values), grid)
        factor, power = math.frexp(a.grid.scale / b.grid.scale / to.scale)
        bits = round(a.grid.magnitude / a.grid.scale).bit_length()
        centred = VectorOp(b, bias=-b.grid.zero_point)
        size = compute(builder, VectorOp(centred, multiplier=-1, low=centred), INT32)
        mantissa, exponent = piecewise.inverse_root(size, 1, factor)
        sign = VectorOp(b, bias=-b.grid.zero_point, multiplier=2, offset=1, low=-1, high=1)
        inverse = compute(builder, VectorOp(mantissa, multiplier=sign), INT32)
        places = VectorOp(exponent, multiplier=-1, offset=89 - bits - power, low=0, high=62)
        shift = compute(builder, VectorOp(places, multiplier=VectorOp(size, high=1)), INT32)
        product = VectorOp(a, -a.grid.zero_point, inverse, bits, rounding=Rounding.AWAY)
        y = VectorOp(product, 0, 1 << 30, shift, to.zero_point, *to.range, Rounding.AWAY)
        return compute(builder, y, to.dtype)


def _by_activation(a: Tensor, b: Tensor) -> bool:
    return bool(b.quantization and not b.is_constant and (a.quantization or a.is_constant))


def _distance_from_zero(x: Tensor) -> float:
    low, high = x.extent
    return max(low, -high, 0)


@example(*_INTEGERS)
@example((2, 3, 11), (3, 1), floors=False)
@example((2, 3, 11), np.array([[0.3], [-0.7], [41]], FLOAT32))
@dataclass(frozen=True)
class Mod(Pointwise):
    """The remainder of the first input over the second. It has the sign of the second if the
    quotient `floors`, as in Python, and else that of the first, as in C."""

    floors: bool = True
    sensitivity = Sensitivity.DECIDES

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.mod(a, b) if self.floors else np.fmod(a, b)

    def decompose(self, builder: Builder, a: Tensor, b: Tensor) -> Tensor:
        if not is_float(a.dtype):
            program = partial(remainders.integer_remainder, floors=self.floors)
            return _of_integers(builder, program, a, b)
        gap = remainders.WIDEST_GAP
        if b.is_constant:  # the largest float's exponent is 128
            gap = min(gap, 128 - int(np.frexp(b.stored)[1].min()))
        program = partial(remainders.float_remainder, floors=self.floors, gap=gap)
        return apply(builder, program, a, b)
