"""What operators on each element have in common: broadcasting, tables and fixed point."""

from dataclasses import dataclass

import numpy as np

from ..ir import FLOAT32, Builder, Operator, Quantization, Shape, Tensor, is_float, require
from ..ir.types import broadcast_shapes
from ..numerics.onnxruntime import FixedPoint
from .movement import broadcast_to
from .vector import compute


def number_type(*inputs: Tensor) -> np.dtype:
    """The type of the numbers that all the inputs stand for."""
    types = {FLOAT32 if x.quantization or is_float(x.dtype) else x.dtype for x in inputs}
    require(len(types) == 1, "its inputs differ in type")
    return types.pop()


@dataclass(frozen=True)
class Pointwise(Operator):
    """An operator whose result at each element depends only on the operands there. Operands
    broadcast as in numpy."""

    def shape(self, *inputs: Tensor) -> Shape:
        return broadcast_shapes(*(x.shape for x in inputs))

    def dtype(self, *inputs: Tensor) -> np.dtype:
        return number_type(*inputs)

    def fixed_point(self, *inputs: Tensor) -> FixedPoint | None:
        """The result in integers, where the inputs are constants or quantized to 8 bits."""
        return None

    def _in_fixed_point(self, *inputs: Tensor) -> FixedPoint | None:
        computed = [x for x in inputs if not x.is_constant]
        narrow = computed and all(x.quantization and x.dtype.itemsize == 1 for x in computed)
        return self.fixed_point(*inputs) if narrow else None

    def wide_quantization(self, *inputs: Tensor) -> Quantization | None:
        form = self._in_fixed_point(*inputs)
        return Quantization.spanning(form.largest) if form else None

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> Tensor | None:
        if not self.quantization or not (form := self._in_fixed_point(*inputs)):
            return None
        y = compute(builder, form.quantized(self.quantization), self.quantization.dtype)
        return broadcast_to(builder, y, self.shape(*inputs))
