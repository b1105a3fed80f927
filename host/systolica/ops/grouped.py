"""Integer products inside a float model. Each group of weights, and of activations, has a scale."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..ir import Builder, Operator, Primitive, Sensitivity, VectorOp, require
from ..ir.types import FLOAT32, INT8, Shape, Tensor, TensorType, is_float
from ..numerics import float_math
from ..numerics.groups import dequantize_groups
from .movement import IndexedLoad, concat, reshape
from .reduce import ReduceMax
from .vector import apply, compute

_LARGEST = 127.0
_LEAST_PEAK = 2.0**-100
"""A group that is smaller still, such as one of zeros, is scaled as if it had this magnitude."""


def _grouped_shape(x: Tensor, size: int) -> Shape:
    require(x.rank and x.shape[-1] % size == 0, f"shape {x.shape} has no whole groups of {size}")
    return (*x.shape[:-1], x.shape[-1] // size)


@dataclass(frozen=True)
class QuantizeGroups(Operator):
    """Floats as int8 values, and a scale for each `size` of them along the last axis.

    A group's greatest magnitude becomes 127.
    """

    size: int
    sensitivity = Sensitivity.DECIDES

    def result_types(self, x: Tensor) -> tuple[TensorType, ...]:
        require(is_float(x.dtype), f"its input is {x.dtype}")
        return TensorType(x.shape, INT8), TensorType(_grouped_shape(x, self.size), FLOAT32)

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        groups = x.reshape(-1, self.size)
        scales = np.abs(groups).max(1, keepdims=True).clip(_LEAST_PEAK) / _LARGEST
        return np.rint(groups / scales), scales

    def decompose(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
        groups = reshape(builder, x, (x.size // self.size, self.size))
        peaks = builder.add(ReduceMax((1,)), apply(builder, float_math.absolute, groups))
        scale = VectorOp.of_floats(peaks, multiplier=1 / _LARGEST, low=_LEAST_PEAK / _LARGEST)
        scales = compute(builder, scale, FLOAT32)
        inverses = apply(builder, float_math.ordinary_reciprocal, scales)
        # The low bits of this sum are the nearest integer, and a byte stores only those.
        steps = VectorOp.of_floats(groups, multiplier=inverses, offset=float_math.WHOLE_NUMBERS)
        values = reshape(builder, compute(builder, steps, INT8), x.shape)
        return values, reshape(builder, scales, _grouped_shape(x, self.size))


@dataclass(frozen=True)
class ArrayGroupedMatMul(Primitive):
    """Some `columns` of `x · weightsᵀ` as floats, where both are int8 values with group scales.

    The inputs are x (rows, depth), its scales (rows, groups), and the constant weights (columns,
    depth) with theirs (columns, groups). The weights fit in so many `bits`. The array sums each
    group exactly, and the vector unit scales those sums and adds them up.
    """

    columns: range
    bits: int = 8
    element: np.dtype = FLOAT32

    def shape(self, x: Tensor, scales: Tensor, weights: Tensor, weight_scales: Tensor) -> Shape:
        require(x.dtype == weights.dtype == INT8, f"it multiplies {x.dtype} by {weights.dtype}")
        require(is_float(scales.dtype) and is_float(weight_scales.dtype), "a scale is no float")
        (rows, depth), (columns, groups) = x.shape, weight_scales.stored.shape
        fits = scales.shape == (rows, groups) and weights.stored.shape == (columns, depth)
        require(fits and depth % (4 * groups) == 0, "its operands and their scales misfit")
        require(
            self.columns == range(columns)[self.columns.start : self.columns.stop], "no columns"
        )
        return rows, len(self.columns)

    def dtype(self, *inputs: Tensor) -> np.dtype:
        return self.element

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        x, weights = dequantize_groups(*operands[:2]), dequantize_groups(*operands[2:])
        return x.astype(np.float64) @ weights[self.columns].T

    def macs(self, x: Tensor, *_: Tensor) -> int:
        return x.size * len(self.columns)


@dataclass(frozen=True)
class GroupedGather(Operator):
    """Rows of a table of int8 values with group scales, as floats, for a list of indices.

    With 4 `bits` the table holds two values in a byte, as `numerics.groups.as_nibbles` has it.
    """

    bits: int = 8

    def shape(self, table: Tensor, scales: Tensor, indices: Tensor) -> Shape:
        require(self.bits in (4, 8) and indices.rank == 1, "it takes 4 or 8 bits, and a list")
        return indices.size, table.shape[1] * 8 // self.bits

    def dtype(self, *inputs: Tensor) -> np.dtype:
        return FLOAT32

    def evaluate(self, table: np.ndarray, scales: np.ndarray, indices: np.ndarray) -> np.ndarray:
        rows = table[indices]
        values = np.hstack([rows >> 4, (rows & 15) - 8]) if self.bits == 4 else rows
        return dequantize_groups(values, scales[indices])

    def decompose(self, builder: Builder, table: Tensor, scales: Tensor, indices: Tensor) -> Tensor:
        shape = self.shape(table, scales, indices)
        values, scales = (builder.add(IndexedLoad(0), each, indices) for each in (table, scales))
        if self.bits == 4:
            first = VectorOp(values, shift=4)
            second = VectorOp(VectorOp(first, multiplier=-16, offset=values), offset=-8)
            values = concat(builder, [compute(builder, half, INT8) for half in (first, second)], 1)
        groups = reshape(builder, values, (scales.size, values.size // scales.size))
        scaled = partial(apply, builder, float_math.scaled_integer, dtype=FLOAT32)
        return reshape(builder, scaled(groups, reshape(builder, scales, (scales.size, 1))), shape)
