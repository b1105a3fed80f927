"""Products of floats with quantized weights, as in TFLite's hybrid kernels.

Those round their input to 8 bits as they run. The result follows that rounding, which a small error
before it would change, so `relax_rounding` makes the float products that lead there `Compensated`.
"""

from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import Reduction, Rounding

from ..ir import Builder, Operator, Requantization, VectorOp, Window, example
from ..ir.types import FLOAT32, INT8, Quantization, Shape, Tensor
from ..numerics import float_math, formula
from .conv import Conv
from .convert import WHOLE, Convert
from .matmul import MatMul
from .product import Linear
from .reduce import VectorReduce
from .vector import apply

_LEAST_STEP = 1e-30
"""An input of all zeros gets this step, which has a reciprocal."""
_KERNELS = np.sin(np.arange(6 * 3 * 2 * 5, dtype=FLOAT32)).reshape(6, 3, 2, 5)
_GRID = Quantization(INT8, 1 / 127)


@example(
    (2, 7, 6, 5),
    Tensor.constant("weights", _GRID.quantize(_KERNELS), _GRID),
    _KERNELS[:, 0, 0, 0],
    product=Conv(window=Window(size=(3, 2))),
    axes=(1, 2, 3),
    symmetric=False,
)
@example(
    (3, 6),
    Tensor.constant("weights", _GRID.quantize(_KERNELS[:, 0, 0]), _GRID),
    product=MatMul(),
    axes=(1,),
)
@dataclass(frozen=True)
class Hybrid(Operator):
    """`product`, once its first input is rounded to the 8-bit grid that spans it along `axes`.

    The grid includes zero, and may be `symmetric` around it. The weights have no zero point, and
    one scale or one for each output channel.
    """

    product: Linear
    axes: tuple[int, ...]
    symmetric: bool = True

    @property
    def steps(self) -> float:
        return 127.0 if self.symmetric else 255.0

    def shape(self, *inputs: Tensor) -> Shape:
        return self.product.shape(*inputs)

    def evaluate(self, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        above, below = (np.max(side, self.axes, keepdims=True, initial=0) for side in (x, -x))
        span = np.maximum(above, below) if self.symmetric else above + below
        step = np.maximum(span / self.steps, _LEAST_STEP)
        return self.product.evaluate(np.rint(x / step) * step, *others)

    def decompose_quantized(
        self, builder: Builder, x: Tensor, weights: Tensor, *bias: Tensor
    ) -> Tensor:
        """Both operands are whole numbers under 256, which the array's bfloat16 holds exactly."""
        f, x = float_math, builder.add(Convert(), x)
        step = self._step(builder, x)
        whole = apply(builder, _rounded_product, x, apply(builder, f.reciprocal, step))
        sums = builder.add(self.product, whole, builder.constant(weights.stored, FLOAT32))
        scales = builder.constant(np.ravel(weights.grid.scale), FLOAT32)
        y = apply(builder, f.multiply, sums, apply(builder, f.multiply, step, scales))
        return apply(builder, f.add, y, *bias) if bias else y

    def _step(self, builder: Builder, x: Tensor) -> Tensor:
        def largest(sign: float) -> Tensor:
            each = Requantization.of_floats(multiplier=sign / self.steps, low=_LEAST_STEP)
            op = VectorReduce(axes=self.axes, reduction=Reduction.MAX, each=each, element=FLOAT32)
            return builder.add(op, x)

        span = float_math.maximum if self.symmetric else float_math.add
        return apply(builder, span, largest(1), largest(-1))


def _rounded_product(x: Tensor, factor: Tensor) -> VectorOp:
    return float_math.add(VectorOp.of_floats(x, multiplier=factor, offset=WHOLE), -WHOLE)


@example((1, 7, 6, 5), _KERNELS, _KERNELS[:, 0, 0, 0], product=Conv(window=Window(size=(3, 2))))
@dataclass(frozen=True)
class Compensated(Operator):
    """A float `product` with constant weights, to 16 bits in place of bfloat16's 8.

    Each operand is its bfloat16 part plus a rest. Of the four products, three are worth taking.
    """

    product: Linear

    def shape(self, *inputs: Tensor) -> Shape:
        return self.product.shape(*inputs)

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return self.product.evaluate(*inputs)

    def decompose(self, builder: Builder, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        rounded = formula.to_bfloat16(weights.stored).astype(FLOAT32)
        high, low = builder.constant(rounded), builder.constant(weights.stored - rounded)
        part = apply(builder, _high_half, x)
        rest = apply(builder, float_math.subtract, x, part)
        y = builder.add(self.product, part, high, *bias)
        for operands in (rest, high), (part, low):
            y = apply(builder, float_math.add, y, builder.add(self.product, *operands))
        return y


def _high_half(x: Tensor) -> VectorOp:
    """A float, rounded to the high half of its bits."""
    return VectorOp(VectorOp(x, shift=16, rounding=Rounding.AWAY), multiplier=1 << 16)
