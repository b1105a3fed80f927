"""Matrix products."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import Builder, Role, Roles, example, require
from ..ir.types import FLOAT32, Shape, Tensor, broadcast_shapes
from ..numerics import float_math, formula
from .conv import ArrayConv
from .movement import reshape, transpose
from .product import ArrayProduct, Linear
from .vector import apply, broadcast_roles


@dataclass(frozen=True, kw_only=True)
class ArrayMatMul(ArrayProduct):
    """The product of (..., M, K) and (..., K, N). Either may be a constant or be computed."""

    broadcasts = True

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
        y = reshape(builder, builder.add(ArrayMatMul.of_floats(), left, right), self.shape(a, b))
        if self.alpha != 1:
            y = apply(builder, float_math.multiply, y, self.alpha)
        if not bias or not self.beta:
            return y
        term = bias[0] if self.beta == 1 else apply(builder, float_math.multiply, *bias, self.beta)
        return apply(builder, float_math.add, y, term)

    def decompose_quantized(
        self, builder: Builder, a: Tensor, b: Tensor, bias: Tensor | None = None
    ) -> Tensor | None:
        if not (self.quantization and a.quantization and b.quantization and b.is_constant):
            return None
        *stack, depth, columns = b.shape if b.rank > 1 else (*b.shape, 1)

        def by_channel(array: np.ndarray) -> np.ndarray:
            return array.reshape(-1, depth, columns).swapaxes(1, 2).reshape(-1, depth)

        weights, biases, arithmetic = self.integer_product(builder, a, b, bias, by_channel)
        rows = reshape(builder, a, (1, *a.shape) if a.rank == 1 else a.shape)
        if math.prod(stack) == 1:
            matrix = builder.constant(np.ascontiguousarray(weights).T)
            y = builder.add(ArrayMatMul(**arithmetic), rows, matrix, *biases)
        else:
            fits = a.shape[-len(stack) - 2 : -2] == tuple(stack)
            require(fits, f"weights of shape {b.shape} do not fit an input of shape {a.shape}")
            y = _stacked_product(builder, rows, weights, biases, math.prod(stack), arithmetic)
        return reshape(builder, y, self.shape(a, b))


def _stacked_product(
    builder: Builder,
    a: Tensor,
    weights: np.ndarray,
    biases: list[Tensor],
    groups: int,
    arithmetic: dict[str, Any],
) -> Tensor:
    """A stack of quantized matrices has a scale for each column of each, as the groups of a
    convolution have."""
    (rows, depth), swap = a.shape[-2:], (0, 2, 1, 3)
    count = a.size // (groups * rows * depth)
    image = transpose(builder, reshape(builder, a, (count, groups, rows, depth)), swap)
    image = reshape(builder, image, (count, 1, rows, groups * depth))
    kernels = builder.constant(weights[:, None, None])
    y = builder.add(ArrayConv(**arithmetic), image, kernels, *biases)
    return transpose(
        builder, reshape(builder, y, (count, rows, groups, len(weights) // groups)), swap
    )
