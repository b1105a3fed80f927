"""Matrix products."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..ir import Builder, Role, Roles, example, require
from ..ir.types import FLOAT32, Shape, Tensor, broadcast_shapes
from ..numerics import float_math, formula
from .movement import concat, cut, reshape
from .product import ArrayProduct, Linear, rearranged, reshaped, scaled_axes, transposed
from .vector import apply, broadcast_roles


@dataclass(frozen=True, kw_only=True)
class ArrayMatMul(ArrayProduct):
    """The product of (..., M, K) and (..., K, N). Either may be a constant or be computed."""

    broadcasts = True
    channel_axis = -1

    def shape(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Shape:
        fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2]
        require(fits, f"shapes {a.shape} and {b.shape} cannot be multiplied")
        require(a.size and b.size, "an operand is empty; every size must be at least 1")
        return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def has_weights(self, a: Tensor, b: Tensor, *_: Tensor) -> bool:
        return b.is_constant and b.rank == 2

    def evaluate(self, a: np.ndarray, b: np.ndarray, bias: Any = 0) -> np.ndarray:
        return formula.requantize(np.matmul(*self.operands(a, b)) + bias, self.requantization)

    def roles(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Roles:
        *_, rows, columns = range(len(shape := self.shape(a, b)))
        left, right = (
            broadcast_roles(x.shape[:-2], shape[:-2], is_constant=x.is_constant) for x in (a, b)
        )
        roles: Roles = [(*left, rows, Role.SUMMED), (*right, Role.SUMMED, columns)]
        return [*roles, (columns,)] if bias else roles

    def renumbered(self, new_axis: Mapping[int, int]) -> "ArrayMatMul | None":
        in_order = sorted(new_axis.values()) == [new_axis[axis] for axis in sorted(new_axis)]
        return self if in_order else None

    def macs(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> int:
        return math.prod(self.shape(a, b)) * a.shape[-1]


_WEIGHTS = np.linspace(-1, 1, 7 * 11, dtype=FLOAT32).reshape(7, 11)


@example((2, 5, 7), (2, 7, 3))
@example((2, 1, 5, 7), (3, 7, 4), _WEIGHTS[0, :4])
@example((2, 5, 7), _WEIGHTS, _WEIGHTS[0], alpha=0.5, beta=2.0)
@dataclass(frozen=True, kw_only=True)
class MatMul(Linear):
    """numpy's `matmul` of the first two inputs, plus a bias if there is a third."""

    def shape(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Shape:
        require(a.rank and b.rank, "an operand is a scalar")
        depth, columns = b.shape[-2:][0], b.shape[1:][-1:]
        require(a.shape[-1] == depth, f"shapes {a.shape} and {b.shape} cannot be multiplied")
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
        require(not bias or broadcast_shapes(shape, bias.shape) == shape, "its bias is too large")
        return shape

    def evaluate(self, a: np.ndarray, b: np.ndarray, bias: Any = 0) -> np.ndarray:
        return self.alpha * (a @ b) + (self.beta * bias if self.beta else 0)

    def decompose(self, builder: Builder, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        left = reshape(builder, a, (1, *a.shape) if a.rank == 1 else a.shape)
        right = reshape(builder, b, (*b.shape, 1) if b.rank == 1 else b.shape)
        if math.prod(right.shape[:-2]) == 1:
            right = reshape(builder, right, right.shape[-2:])
        shape = self.shape(a, b)
        if not a.size:  # sums of no terms
            y = builder.constant(np.zeros(shape), FLOAT32)
        elif a.shape[-1] == 1:  # nothing to sum, and a rotary embedding's angles need float32
            y = apply(builder, float_math.multiply, left, right, dtype=FLOAT32)
        else:
            y = builder.add(ArrayMatMul.of_floats(), left, right)
        y = reshape(builder, y, shape)
        if self.alpha != 1:
            y = apply(builder, float_math.multiply, y, self.alpha)
        if not bias or not self.beta:
            return y
        term = bias[0] if self.beta == 1 else apply(builder, float_math.multiply, *bias, self.beta)
        return apply(builder, float_math.add, y, term)

    def summed_axes(self, weights: Tensor) -> tuple[int, ...]:
        return (max(weights.rank - 2, 0),)

    def has_integer_form(self, x: Tensor, weights: Tensor, *bias: Tensor) -> bool:
        """No scale may vary along the summed axis, and a bias must be one row."""
        left, right = scaled_axes(x), scaled_axes(weights)
        return (
            super().has_integer_form(x, weights, *bias)
            and x.rank - 1 not in left
            and max(weights.rank - 2, 0) not in right
            and not (left and (right or bias))
            and all(math.prod(each.shape[:-1]) == 1 for each in bias)
        )

    def decompose_quantized(
        self, builder: Builder, a: Tensor, b: Tensor, *bias: Tensor
    ) -> Tensor | None:
        if not self.runs_in_integers(a, b, *bias):
            return None
        left = reshaped(builder, a, (1, *a.shape) if a.rank == 1 else a.shape)
        right = reshaped(builder, b, (*b.shape, 1) if b.rank == 1 else b.shape)
        if math.prod(right.shape[:-2]) == 1:
            right = reshaped(builder, right, right.shape[-2:])
        if scaled_axes(left):  # the array scales columns, not rows
            y = builder.add(self, transposed(builder, right), transposed(builder, left))
            y = transposed(builder, y)
        elif scaled_axes(right) - {right.rank - 1}:
            y = self._one_by_one(builder, left, right, *bias)
        else:
            y = self.integer_product(builder, ArrayMatMul(), left, right, *bias)
        return reshape(builder, y, self.shape(a, b))

    def _one_by_one(self, builder: Builder, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        """A stack of constant matrices that differ in their scales, as one product for each."""
        axis = min(scaled_axes(b)) - b.rank
        parts = []
        for index in range(b.shape[axis]):
            is_broadcast = a.rank < -axis or a.shape[axis] == 1
            rows = a if is_broadcast else cut(builder, a, {a.rank + axis: range(index, index + 1)})
            matrices = rearranged(b, partial(np.take, indices=[index], axis=axis))
            parts.append(builder.add(self, rows, matrices, *bias))
        return concat(builder, parts, parts[0].rank + axis)
