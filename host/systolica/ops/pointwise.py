"""What operators on each element have in common: broadcasting, tables and fixed point."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..ir import Approximation, Builder, Operator, VectorOp, require
from ..ir.types import FLOAT32, INT32, Quantization, Shape, Tensor, broadcast_shapes, is_float
from ..numerics import onnxruntime, piecewise
from ..numerics.onnxruntime import FixedPoint
from .movement import broadcast_to, reinterpret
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
        """The result in integers, where the inputs are constants or quantized."""
        return None

    def _in_fixed_point(self, *inputs: Tensor) -> FixedPoint | None:
        computed = [x for x in inputs if not x.is_constant]
        in_integers = computed and not any(is_float(x.dtype) for x in computed)
        return self.fixed_point(*inputs) if in_integers and self.dtype(*inputs) == FLOAT32 else None

    def wide_quantization(self, *inputs: Tensor) -> Quantization | None:
        form = self._in_fixed_point(*inputs)
        return Quantization.holding(*form.extent) if form else None

    def error(self, *inputs: Approximation) -> float:
        form = self._in_fixed_point(*(x.tensor for x in inputs))
        if form and self.quantization:
            return form.error(self.quantization, {x.tensor: x.error for x in inputs})
        return super().error(*inputs)

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> Tensor | None:
        if not self.quantization or not (form := self._in_fixed_point(*inputs)):
            return None
        y = compute(builder, form.quantized(self.quantization), self.quantization.dtype)
        return broadcast_to(builder, y, self.shape(*inputs))


def widely(builder: Builder, op: Operator, *inputs: Tensor) -> Tensor:
    """The result of `op` on quantized inputs, on a grid that holds any."""
    return builder.add(replace(op, quantization=op.wide_quantization(*inputs)), *inputs)


def function_of(
    builder: Builder, x: Tensor, function: Callable[[np.ndarray], np.ndarray], tolerance: float
) -> Tensor:
    """A monotonic function of a quantized tensor's reals, within that share of its own range."""
    grid = x.grid
    to = Quantization.holding(*sorted(function(np.array(grid.extent))))

    def of_integers(integers: np.ndarray) -> np.ndarray:
        return function((integers - grid.zero_point) * grid.scale)

    program = piecewise.fit(x, of_integers, to, tolerance * to.magnitude).program
    return reinterpret(builder, compute(builder, program, INT32), to)


def in_order(builder: Builder, *inputs: Tensor) -> list[Tensor]:
    """Plain integers that compare as the reals of quantized tensors and constants do.

    Those of 8 bits become their ranks among all the values that occur, so ties are exact.
    """
    computed = [x for x in inputs if not x.is_constant]
    if len({x.grid.unbounded for x in computed}) == 1 and len(computed) == len(inputs):
        return [reinterpret(builder, x, None) for x in inputs]
    if any(x.dtype.itemsize > 1 for x in computed):
        reach = 2 * max(x.magnitude for x in computed)
        to = Quantization.holding(-reach, reach)
        programs = (onnxruntime.requantize(to, x) for x in inputs)
        return [reinterpret(builder, compute(builder, each, INT32), None) for each in programs]
    values = [x.values if x.is_constant else onnxruntime.byte_values(x) for x in inputs]
    levels = np.unique(np.concatenate([each.ravel() for each in values]))
    return [
        builder.constant(ranks, INT32)
        if x.is_constant
        else compute(builder, VectorOp.lookup(x, ranks), INT32)
        for x, ranks in zip(inputs, map(levels.searchsorted, values), strict=True)
    ]
