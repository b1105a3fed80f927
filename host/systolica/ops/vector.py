"""The primitive that runs a program of the vector unit at each element, and how to build one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Builder, Primitive, Role, Roles, Shape, Tensor, VectorOp, is_float, require
from ..ir.types import broadcast_shapes
from ..numerics import formula
from .movement import broadcast_to


def broadcast_roles(shape: Shape, result: Shape, *, is_constant: bool) -> tuple[int | Role, ...]:
    """The roles of axes that line up with the last ones of the result. Where both have size 1, a
    constant counts as broadcast, so that a batch needs no copies of it."""
    axes = enumerate(shape, len(result) - len(shape))
    return tuple(
        axis if size > 1 or (result[axis] == 1 and not is_constant) else Role.WHOLE
        for axis, size in axes
    )


@dataclass(frozen=True)
class VectorProgram(Primitive):
    """The value of `result` at each element, stored as `element`. Inputs broadcast as in numpy.

    The program calls its inputs by the names in `parameters`, so a pass can give it others.
    """

    result: VectorOp
    parameters: tuple[Tensor, ...]
    element: np.dtype
    broadcasts = True

    def shape(self, *inputs: Tensor) -> Shape:
        require(len(inputs) == len(self.parameters), "its inputs are not its program's")
        return broadcast_shapes(*(x.shape for x in inputs))

    def dtype(self, *inputs: Tensor) -> np.dtype:
        return self.element

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        bits = formula.run(self.result, dict(zip(self.parameters, inputs, strict=True)))
        return formula.from_bits(bits) if is_float(self.element) else bits

    def roles(self, *inputs: Tensor) -> Roles:
        shape = self.shape(*inputs)
        return [broadcast_roles(x.shape, shape, is_constant=x.is_constant) for x in inputs]

    def renumbered(self, new_axis: Mapping[int, int]) -> "VectorProgram":
        return self

    def reading(self, inputs: Sequence[Tensor]) -> VectorOp:
        """The program in terms of the node's own inputs."""
        if tuple(inputs) == self.parameters:
            return self.result
        return self.result.reading(dict(zip(self.parameters, inputs, strict=True)))


def compute(builder: Builder, result: Tensor | VectorOp, dtype: np.dtype) -> Tensor:
    """A tensor that holds `result`."""
    if isinstance(result, Tensor):
        return result
    for op in result.in_order():
        require(len(op.operands) <= 2, "a vector op has two terms that are not numbers")
    inputs = tuple(result.tensors())
    return builder.add(VectorProgram(result, inputs, dtype), *inputs)


def apply(
    builder: Builder,
    function: Callable[..., VectorOp],
    *operands: Tensor | float,
    dtype: np.dtype | None = None,
) -> Tensor:
    """`function` of each element of the operands, by default in the type of the first.

    It is given a constant of one element as a number, which fits in an instruction.
    """
    tensors = [x for x in operands if isinstance(x, Tensor)]
    numbers = [x for x in tensors if x.is_constant and x.size == 1][len(tensors) == 1 :]
    terms = (x.stored.item() if isinstance(x, Tensor) and x in numbers else x for x in operands)
    y = compute(builder, function(*terms), dtype or tensors[0].dtype)
    return broadcast_to(builder, y, broadcast_shapes(*(x.shape for x in tensors)))
