"""The formats of a language model's weights, and the operators that use each."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ...ir import FLOAT32, INT8, Builder, Tensor, VectorOp, dtype_named
from ...numerics.groups import GROUP, as_nibbles, dequantize_groups, quantize_groups
from ...ops.grouped import ArrayGroupedMatMul, GroupedGather, QuantizeGroups
from ...ops.matmul import ArrayMatMul
from ...ops.movement import ConstantPad, IndexedLoad, cut
from ...ops.vector import compute
from .transformer import Matrix


class Grouped:
    """Integers of so many `bits`, with group scales. Activations and the cache are int8."""

    group = GROUP
    """An operand can be made in parts, of any multiple of this many columns."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        # All graphs of one model take the same tensors, so the compiler stores each once.
        self._weights, self._table = cache(self._quantized), cache(self._as_table)

    def _quantized(self, matrix: Matrix) -> tuple[Tensor, ...]:
        parts = quantize_groups(matrix.read(), self.bits)
        return tuple(Tensor.constant(matrix.name, part) for part in parts)

    def _as_table(self, matrix: Matrix) -> tuple[Tensor, Tensor]:
        values, scales = self._weights(matrix)
        nibbles = self.bits == 4
        return Tensor.constant(
            matrix.name, as_nibbles(values.stored)
        ) if nibbles else values, scales

    def rounded(self, matrix: Matrix) -> np.ndarray:
        """The numbers that stand for a matrix on the chip."""
        return dequantize_groups(*quantize_groups(matrix.read(), self.bits))[:, : matrix.depth]

    def operand(self, builder: Builder, x: Tensor) -> Sequence[Tensor]:
        """Rows of floats, in the form that `product` takes."""
        if missing := -x.shape[1] % GROUP:
            x = builder.add(ConstantPad({1: (0, missing)}), x)
        return builder.add_all(QuantizeGroups(GROUP), x)

    def product(
        self, builder: Builder, x: Sequence[Tensor], matrix: Matrix, rows: range, element: np.dtype
    ) -> Tensor:
        """`element` is a float type that is precise enough for the result."""
        return builder.add(ArrayGroupedMatMul(rows, self.bits, element), *x, *self._weights(matrix))

    def lookup(self, builder: Builder, matrix: Matrix, indices: Tensor) -> Tensor:
        rows = builder.add(GroupedGather(self.bits), *self._table(matrix), indices)
        return cut(builder, rows, {1: range(matrix.shape[1])})

    def cache_types(self, head_size: int) -> list[tuple[int, np.dtype]]:
        """The size and the type of each tensor that `cached` gives, for one head."""
        return [(head_size, INT8), (1, FLOAT32)]

    def cached(self, builder: Builder, heads: Tensor) -> Sequence[Tensor]:
        return builder.add_all(QuantizeGroups(heads.shape[-1]), heads)


class Bfloat16:
    """Weights, activations and the cache are rounded to bfloat16. The methods are `Grouped`'s."""

    group = 1

    def __init__(self) -> None:
        self._type = dtype_named("bfloat16")
        self._table, self._weights = cache(self._narrowed), cache(self._as_columns)

    def _narrowed(self, matrix: Matrix) -> Tensor:
        return Tensor.constant(matrix.name, matrix.read().astype(self._type, copy=False))

    def _as_columns(self, matrix: Matrix, rows: range) -> Tensor:
        return Tensor.constant(matrix.name, self._table(matrix).stored[rows.start : rows.stop].T)

    def rounded(self, matrix: Matrix) -> np.ndarray:
        return self._narrowed(matrix).stored.astype(FLOAT32)

    def operand(self, builder: Builder, x: Tensor) -> Sequence[Tensor]:
        return [x]

    def product(
        self, builder: Builder, x: Sequence[Tensor], matrix: Matrix, rows: range, element: np.dtype
    ) -> Tensor:
        return builder.add(ArrayMatMul.of_floats(), *x, self._weights(matrix, rows))

    def lookup(self, builder: Builder, matrix: Matrix, indices: Tensor) -> Tensor:
        rows = builder.add(IndexedLoad(0), self._table(matrix), indices)
        return compute(builder, VectorOp.of_floats(rows), FLOAT32)

    def cache_types(self, head_size: int) -> list[tuple[int, np.dtype]]:
        return [(head_size, self._type)]

    def cached(self, builder: Builder, heads: Tensor) -> Sequence[Tensor]:
        return [compute(builder, VectorOp.of_floats(heads), self._type)]


def weight_format(name: str) -> Grouped | Bfloat16:
    return Bfloat16() if name == "bf16" else Grouped(int(name.removeprefix("int")))
