"""Quantizing, dequantizing and requantizing."""

from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import Arithmetic, float_bits

from ..ir import FLOAT32, Builder, Operator, Quantization, Shape, Tensor, VectorOp, example, require
from ..ir.types import is_float
from ..numerics import float_math, onnxruntime, tflite
from .division import Div
from .movement import reinterpret
from .vector import compute

WHOLE = 1.5 * 2**23
"""Floats near this are whole, so a sum with it rounds to even, and has the integer in its bits."""
_UNDER_A_HALF = float(np.nextafter(np.float32(0.5), 0))


def tabulate(builder: Builder, x: Tensor, reals: np.ndarray, to: Quantization | None) -> Tensor:
    """The function of an 8-bit tensor that has these values, in the order of its bytes."""
    if to is None:
        return compute(builder, VectorOp.lookup(x, reals.astype(FLOAT32).view(np.int32)), FLOAT32)
    table = to.quantize(reals, ties_to_even=builder.runtime.ties_to_even)
    integers, (low, high) = np.arange(256).astype(x.dtype), x.grid.range
    occurs = (integers >= low) & (integers <= high)
    if to.dtype != x.dtype or not np.array_equal(table[occurs], integers[occurs]):
        x = compute(builder, VectorOp.lookup(x, table), to.dtype)
    return reinterpret(builder, x, to)


@example((2, 3, 11))
@dataclass(frozen=True)
class Convert(Operator):
    """The same reals under another `quantization`, or as floats if there is none."""

    def shape(self, x: Tensor) -> Shape:
        require(x.quantization or is_float(x.dtype), "it converts integers that have no scale")
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        return x

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor:
        to, even = self.quantization, builder.runtime.ties_to_even
        if x.is_constant and not (to and x.quantization):
            return builder.constant(to.quantize(x.values, ties_to_even=even) if to else x.values)
        if to is None:
            terms = {"bias": -float(x.grid.zero_point), "multiplier": float(x.grid.scale)}
            real = VectorOp.of_floats(x, arithmetic=Arithmetic.FROM_INTEGER, **terms)
            return compute(builder, real, FLOAT32)
        if x.quantization is None:
            steps = builder.add(Div(exact=self.exact), x, builder.constant(to.scale, FLOAT32))
            return compute(builder, _rounded(steps, to, ties_to_even=even), to.dtype)
        if builder.runtime.is_tflite:
            return compute(builder, tflite.requantize(to, x), to.dtype)
        if x.dtype.itemsize == 1:
            return tabulate(builder, x, onnxruntime.byte_values(x), to)
        return compute(builder, onnxruntime.requantize(to, x), to.dtype)


def _rounded(steps: Tensor, to: Quantization, *, ties_to_even: bool) -> VectorOp:
    (low, high), zero = to.range, to.zero_point
    if ties_to_even and to.dtype.itemsize < 4:
        bounds = {"low": WHOLE + low - zero, "high": WHOLE + high - zero}
        whole = VectorOp.of_floats(steps, offset=WHOLE, **bounds)
        return VectorOp(whole, bias=zero - float_bits(WHOLE))
    nudge = float_math.multiply(float_math.sign(steps), _UNDER_A_HALF)
    whole = float_math.rint(steps) if ties_to_even else float_math.add(steps, nudge)
    return VectorOp(float_math.to_integer(whole), offset=zero, low=low, high=high)
