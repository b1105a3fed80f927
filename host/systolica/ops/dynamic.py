"""Quantization whose scales and zero points are tensors: computed at run time, or one for each
channel of an activation. The integers are plain ones here, and the scales are floats."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import Reduction, float_bits

from ..ir import Builder, Operator, Requantization, Sensitivity, VectorOp, example, require
from ..ir.types import (
    FLOAT32,
    INT8,
    INT32,
    Quantization,
    Shape,
    Tensor,
    TensorType,
    broadcast_shapes,
    limits,
)
from ..numerics import float_math
from .convert import WHOLE
from .division import Div
from .elementwise import MUL, SUB, Cast
from .matmul import MatMul
from .movement import reinterpret, reshape
from .pointwise import Pointwise
from .product import Linear
from .reduce import VectorReduce
from .vector import apply

UINT8 = np.dtype(np.uint8)
_SCALES = np.array([[0.03], [0.5], [0.011]], np.float32)
_ZEROS = np.array([[0], [-7], [100]], INT8)


@example((2, 3, 11), _SCALES, _ZEROS, to=INT8)
@dataclass(frozen=True)
class Quantize(Pointwise):
    """`x / scale`, rounded to even, plus a zero point, and saturated to the type `to`."""

    to: np.dtype

    def dtype(self, x: Tensor, scale: Tensor, zero: Tensor) -> np.dtype:
        require(self.to.kind in "iu" and self.to.itemsize <= 2, f"its result is {self.to}")
        return self.to

    def evaluate(self, x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num(np.rint(x / scale)) + zero, *limits(self.to))

    def decompose(self, builder: Builder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        low, high = limits(self.to)

        def rounded(steps: float_math.Real, zero: float_math.Operand) -> VectorOp:
            """A sum with `WHOLE` rounds to even, and has the integer in its bits."""
            whole = VectorOp.of_floats(steps, offset=WHOLE, low=WHOLE - 2**17, high=WHOLE + 2**17)
            return VectorOp(whole, bias=-float_bits(WHOLE), offset=zero, low=low, high=high)

        steps = builder.add(Div(exact=self.exact), x, scale)
        return apply(builder, rounded, steps, zero, dtype=self.to)


@example(Tensor("x", (2, 3, 11), INT8), (3, 1), _ZEROS)
@dataclass(frozen=True)
class Dequantize(Pointwise):
    """`(x − zero point) · scale`, of the inputs x, scale and zero point."""

    def dtype(self, x: Tensor, scale: Tensor, zero: Tensor) -> np.dtype:
        require(x.dtype == zero.dtype, f"its {x.dtype} input has a zero point of {zero.dtype}")
        return FLOAT32

    def evaluate(self, x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
        return (x - zero).astype(FLOAT32) * scale

    def decompose(self, builder: Builder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        steps = builder.add(SUB, *(builder.add(Cast(INT32), each) for each in (x, zero)))
        return builder.add(MUL, builder.add(Cast(FLOAT32), steps), scale)


@example((2, 3, 11))
@dataclass(frozen=True)
class DynamicQuantize(Operator):
    """To uint8, on the grid that just spans the input and zero. The results are the integers, the
    scale and the zero point."""

    sensitivity = Sensitivity.DECIDES

    def result_types(self, x: Tensor) -> tuple[TensorType, ...]:
        return TensorType(x.shape, UINT8), TensorType((1,), FLOAT32), TensorType((1,), UINT8)

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
        scale = np.where(low == high, np.float32(1), (high - low) / np.float32(255))
        zero = np.clip(np.rint(-low / scale), 0, 255)
        return Quantize(UINT8).evaluate(x, scale, zero), scale, zero

    def decompose(self, builder: Builder, x: Tensor) -> tuple[Tensor, ...]:
        def beyond_zero(sign: float) -> Tensor:
            each = Requantization.of_floats(multiplier=sign, low=0.0)
            axes = tuple(range(x.rank))
            op = VectorReduce(axes=axes, reduction=Reduction.MAX, each=each, element=FLOAT32)
            return reshape(builder, builder.add(op, x), (1,))

        below, above = beyond_zero(-1.0), beyond_zero(1.0)
        span = apply(builder, float_math.add, below, above)
        span = apply(builder, lambda x: float_math.add(x, float_math.equal(x, 0.0, 255.0)), span)
        scale = builder.add(Div(), span, builder.constant(255, FLOAT32))
        zero = builder.add(Quantize(UINT8), below, scale, builder.constant(0, UINT8))
        y = builder.add(Quantize(UINT8, exact=self.exact), x, scale, zero)
        return reshape(builder, y, x.shape), scale, zero


_A, _B = Tensor("a", (2, 5, 7), UINT8), Tensor("b", (7, 3), INT8)
_WEIGHTS = np.arange(-10, 11, dtype=INT8).reshape(7, 3)


@example(_A, _B, Tensor("rows", (5, 1), UINT8), Tensor("columns", (3,), INT8), product=MatMul())
@example(_A, _WEIGHTS, Tensor("zero", (1,), UINT8), _ZEROS.ravel(), product=MatMul())
@dataclass(frozen=True)
class IntegerProduct(Operator):
    """The int32 `product` of two tensors of 8 bits, each less its zero points, which are the third
    and fourth inputs. Those broadcast, and do not vary along what is summed.

    The array subtracts only constant zero points. Any other multiplies the product of the other
    operand with ones, and that is subtracted from the sums.
    """

    product: Linear

    def shape(self, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Shape:
        for x, zero in (a, a_zero), (b, b_zero):
            require(x.dtype.itemsize == 1, f"its operand is {x.dtype}, not int8 or uint8")
            require(x.dtype == zero.dtype, f"its {x.dtype} operand has a {zero.dtype} zero point")
            require(broadcast_shapes(x.shape, zero.shape) == x.shape, "its zero points misfit")
        return self.product.shape(a, b)

    def dtype(self, *inputs: Tensor) -> np.dtype:
        return INT32

    def evaluate(self, a: np.ndarray, b: np.ndarray, a_zero: Any, b_zero: Any) -> np.ndarray:
        return self.product.evaluate(a - a_zero, b - b_zero)

    def decompose(
        self, builder: Builder, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor
    ) -> Tensor:
        def times(x: Tensor, x_zero: Any, w: Tensor, w_zero: Any) -> Tensor:
            if x.is_constant and w.is_constant:
                operands = x.stored.astype(np.int64) - x_zero, w.stored.astype(np.int64) - w_zero
                return builder.constant(self.product.evaluate(*operands), INT32)
            op = replace(self.product, quantization=Quantization(INT32))
            y = builder.add(op, _centred(builder, x, x_zero), _centred(builder, w, w_zero))
            return reinterpret(builder, y, None)

        def less(y: Tensor, zero: Tensor, sums: Tensor) -> Tensor:
            return builder.add(SUB, y, builder.add(MUL, builder.add(Cast(INT32), zero), sums))

        is_matrix = isinstance(self.product, MatMul)
        folds_a = a_zero.is_constant and a_zero.size == 1
        folds_b = b_zero.is_constant and (b_zero.size == 1 or b.is_constant)
        left, right = a_zero.stored.item() if folds_a else 0, b_zero.stored if folds_b else 0
        a_ones = builder.constant(np.ones((1, a.shape[-1]) if is_matrix else a.shape, a.dtype))
        b_ones = builder.constant(np.ones((b.shape[-2], 1) if is_matrix else b.shape, b.dtype))

        def product_with(w: Tensor, w_zero: Any) -> Tensor:
            y = times(a, left, w, w_zero)
            return y if folds_a else less(y, a_zero, times(a_ones, 0, w, w_zero))

        y = product_with(b, right)
        if folds_b:
            return y
        channels = b_zero if is_matrix else reshape(builder, b_zero, (b_zero.size,))
        return less(y, channels, product_with(b_ones, 0))


def _centred(builder: Builder, x: Tensor, zero: Any) -> Tensor:
    zero = np.asarray(zero, np.int64)
    grid = Quantization(x.dtype, 1.0, zero.item() if zero.size == 1 else zero)
    return (
        Tensor.constant(x.name, x.stored, grid) if x.is_constant else reinterpret(builder, x, grid)
    )
