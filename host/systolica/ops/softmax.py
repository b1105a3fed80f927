"""Softmax: in floats, and in gemmlowp's fixed point for quantized inputs."""

from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Function, Reduction, Rounding

from ..ir import Builder, Operator, Requantization, Sensitivity, VectorOp, example
from ..ir.types import INT16, INT32, Quantization, Shape, Tensor, limits
from ..numerics import float_math, tflite
from .convert import Convert
from .movement import parallel_but, reinterpret
from .reduce import VectorReduce, reduce
from .vector import apply, compute

_SUM_INTEGER_BITS = 12
"""The exponentials are summed in Q12.19."""
_ONE = 1 << 29
"""Newton's iteration works in Q2.29."""
_FINE = Quantization(INT16, 2.0**-16, -(1 << 15))


@example((3, 5, 7), axis=1)
@example((2, 70), axis=1)
@dataclass(frozen=True)
class Softmax(Operator):
    """`exp(beta · x)`, divided by its sum along `axis`."""

    axis: int
    beta: float = 1.0
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, [self.axis])
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(self.beta * (x - x.max(self.axis, keepdims=True)))
        return powers / powers.sum(self.axis, keepdims=True)

    def exponentials(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The exponents, which are at most zero, their exponentials, and the sums of those."""
        largest = reduce(builder, x, (self.axis,), Reduction.MAX)
        exponents = apply(builder, float_math.subtract, x, largest)
        if self.beta != 1:
            exponents = apply(builder, float_math.multiply, exponents, self.beta)
        powers = apply(builder, float_math.exp, exponents)
        return exponents, powers, reduce(builder, powers, (self.axis,), Reduction.SUM)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        _, powers, total = self.exponentials(builder, x)
        inverse = apply(builder, float_math.reciprocal, total)
        return apply(builder, float_math.multiply, powers, inverse)

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        return _FINE if x.dtype.itemsize == 1 else None

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not x.quantization or x.dtype.itemsize > 1:
            return None
        step, (least, most) = self.beta * x.grid.scale, limits(to.dtype)
        own = Quantization(to.dtype, 1 / (most + 1 - least), least)
        if builder.runtime.is_tflite:
            tflite.require_output(to, most + 1 - least, least)
            return _fixed_point(builder, x, self.axis, tflite.softmax_exponentials(step), to.dtype)
        # Scaled down so that the sum of a long row cannot overflow.
        peak = INT32_MAX // -(-x.shape[self.axis] // ((1 << _SUM_INTEGER_BITS) - 1))
        table = np.rint(peak * np.exp(-step * np.arange(256)))
        made = own if to.unbounded == own and to.dtype.itemsize == 1 else _FINE
        y = reinterpret(builder, _fixed_point(builder, x, self.axis, table, made.dtype), made)
        return builder.add(Convert(quantization=to), y)


@example((3, 5, 7), axis=2)
@dataclass(frozen=True)
class LogSoftmax(Operator):
    """The logarithm of `Softmax`."""

    axis: int
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor) -> Shape:
        return Softmax(self.axis).shape(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x - np.logaddexp.reduce(x, self.axis, keepdims=True)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        exponents, _, total = Softmax(self.axis).exponentials(builder, x)
        return apply(builder, float_math.subtract, exponents, apply(builder, float_math.log, total))


def _product(a: Tensor | VectorOp, b: int | Tensor | VectorOp, offset: int = 0) -> VectorOp:
    """A product of fixed-point numbers: the rounded high half of twice `a · b`."""
    return VectorOp(a, multiplier=b, shift=31, rounding=Rounding.DOUBLE, offset=offset)


def _reciprocal(total: Tensor, bits: Tensor) -> VectorOp:
    """In Q0.31, one over `total` scaled to lie from 1 to 2. `total` has `bits` significant bits.

    The estimate and half of the denominator are kept negated, which saves a pass in each of
    Newton's steps and leaves the sign of every rounded product as gemmlowp has it.
    """
    half = VectorOp(total, multiplier=INT32_MIN, shift=bits)
    guess = _product(half, round(32 / 17 * _ONE), offset=round(48 / 17 * _ONE))
    estimate = VectorOp(guess, multiplier=-1)
    for _ in range(3):
        correction = _product(_product(half, estimate, offset=-_ONE), estimate)
        estimate = VectorOp(correction, multiplier=-4, offset=estimate)
    return VectorOp(estimate, multiplier=-2)


def _fixed_point(
    builder: Builder, x: Tensor, axis: int, exponentials: np.ndarray, dtype: np.dtype
) -> Tensor:
    """gemmlowp's softmax, in which 0 to 1 is the whole range of `dtype`.

    `exponentials[d]` is the Q0.31 exponential of an input that is d steps under its row's largest.
    """
    least, most = limits(dtype)
    largest = builder.add(VectorReduce(axes=(axis,), reduction=Reduction.MAX, element=INT32), x)
    powers = compute(
        builder, VectorOp.lookup(x, exponentials, multiplier=-1, offset=largest), INT32
    )
    to_q19 = Requantization(shift=_SUM_INTEGER_BITS, rounding=Rounding.AWAY)
    total = builder.add(VectorReduce(axes=(axis,), each=to_q19, element=INT32), powers)
    headroom = VectorOp(total, function=Function.LEADING_ZEROS)
    bits = compute(builder, VectorOp(headroom, multiplier=-1, offset=32), INT32)
    shift = compute(builder, VectorOp(bits, bias=_SUM_INTEGER_BITS - 1 - 8 * dtype.itemsize), INT32)
    scale = compute(builder, _reciprocal(total, bits), INT32)
    quotient = _product(powers, scale)
    rounded = VectorOp(quotient, shift=shift, rounding=Rounding.AWAY, offset=least, high=most)
    return compute(builder, rounded, dtype)
