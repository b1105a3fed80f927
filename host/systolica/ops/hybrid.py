"""Products of floats with quantized weights, as in TFLite's hybrid kernels.

Those round their input to 8 bits as they run. The result follows that rounding, which a small error
before it would change, so `relax_rounding` makes the float products that lead there `Compensated`.
"""

from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import Reduction, Rounding

from ..ir import Builder, Operator, Requantization, Sensitivity, VectorOp, Window, example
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


@example((2, 5, 7), (7, 3), product=MatMul(), parts=3)
@example((1, 7, 6, 5), _KERNELS, _KERNELS[:, 0, 0, 0], product=Conv(window=Window(size=(3, 2))))
@dataclass(frozen=True)
class Compensated(Operator):
    """A float `product` to 16 or 24 bits, in place of bfloat16's 8.

    Each operand is a sum of two or three `parts` in bfloat16. Of their products, three or six are
    large enough to take.
    """

    product: Linear
    parts: int = 2

    @property
    def sensitivity(self) -> Sensitivity:
        return Sensitivity.ROUNDS_AWAY if self.parts < 3 else Sensitivity.PASSES_ON

    def shape(self, *inputs: Tensor) -> Shape:
        return self.product.shape(*inputs)

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return self.product.evaluate(*inputs)

    def decompose(self, builder: Builder, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        left, right = self._split(builder, x), self._split(builder, weights)
        y = builder.add(self.product, left[0], right[0], *bias)
        pairs = [(i, j) for i in range(self.parts) for j in range(self.parts - i) if i or j]
        total, *rest = (builder.add(self.product, left[i], right[j]) for i, j in pairs)
        for term in (*rest, y):
            total = apply(builder, float_math.add, total, term)
        return total

    def _split(self, builder: Builder, x: Tensor) -> list[Tensor]:
        """The largest part first."""
        parts = []
        for _ in range(self.parts - 1):
            if x.is_constant:
                parts.append(builder.constant(formula.to_bfloat16(x.stored), FLOAT32))
                x = builder.constant(x.stored - parts[-1].stored)
            else:
                parts.append(apply(builder, _high_half, x))
                x = apply(builder, float_math.subtract, x, parts[-1])
        return [*parts, x]


def _high_half(x: Tensor) -> VectorOp:
    """A float, rounded to the high half of its bits."""
    return VectorOp(VectorOp(x, shift=16, rounding=Rounding.AWAY), multiplier=1 << 16)
