"""Scaling to unit length."""

from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import Reduction

from ..ir import INT32, Builder, Operator, Sensitivity, Shape, Tensor, VectorOp, example
from ..numerics import fixed_point, float_math, tflite, tflite_functions
from .movement import parallel_but
from .reduce import reduce
from .vector import apply, compute

_FRACTION_BITS = 7
"""Of TFLite's quantized results."""


@example((3, 5, 7), axis=2)
@dataclass(frozen=True)
class L2Normalize(Operator):
    """Each vector along `axis`, divided by its length or by `epsilon`, whichever is more."""

    axis: int
    epsilon: float = 1e-6
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor) -> Shape:
        parallel_but(x, [self.axis])
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x / np.maximum(np.linalg.norm(x, axis=self.axis, keepdims=True), self.epsilon)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        squares = apply(builder, float_math.multiply, x, x)
        total = reduce(builder, squares, (self.axis,), Reduction.SUM)
        scale = float_math.rsqrt(float_math.maximum(total, self.epsilon**2))
        return apply(builder, float_math.multiply, x, compute(builder, scale, x.dtype))

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (to := self.quantization) or not builder.runtime.is_tflite:
            return None
        tflite.require_output(to, 1 << _FRACTION_BITS, 128 * (to.dtype.kind == "u"))
        steps, zero = tflite_functions.steps(x), x.grid.zero_point
        squares = compute(builder, VectorOp(x, bias=-zero, multiplier=steps), INT32)
        root = fixed_point.inverse_root(reduce(builder, squares, (self.axis,), Reduction.SUM))
        multiplier, shift = (compute(builder, each, INT32) for each in root)
        # The kernel for uint8 shifts left first. That for int8 does so only by what is left once
        # the two shifts have cancelled.
        gain: int | Tensor = 1 << _FRACTION_BITS
        if to.dtype.kind == "i":
            left = VectorOp(shift, multiplier=0, offset=gain)
            gain = compute(builder, VectorOp(left, shift=shift, low=1), INT32)
            shift = compute(builder, VectorOp(shift, bias=-_FRACTION_BITS, low=0), INT32)
        scaled = fixed_point.product(VectorOp(x, bias=-zero, multiplier=gain), multiplier)
        low, high = to.range
        y = fixed_point.shifted(scaled, shift, offset=to.zero_point, low=low, high=high)
        return compute(builder, y, to.dtype)
