"""What the importer knows of each of a model's tensors, and the chip's types for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from systolica_hdl.isa import INT32_MAX, INT32_MIN

from ...ir import BOOL, FLOAT32, INT32, INTEGERS, Quantization, Shape, Tensor, is_bfloat16, require


def chip_type(dtype: np.dtype) -> np.dtype:
    if dtype in (np.float16, np.float32, np.float64) or is_bfloat16(dtype):
        return FLOAT32
    return BOOL if dtype.kind == "b" else INT32 if dtype == np.int64 else dtype


@dataclass(frozen=True, eq=False)
class Constant:
    """`data` in the model's own type, or with a `scale` the floats that it stands for.

    `scale` and `zero` broadcast against it.
    """

    data: np.ndarray
    scale: np.ndarray | None = None
    zero: np.ndarray | int = 0

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def value(self) -> np.ndarray:
        return self.data if self.scale is None else self.quantized.values

    @cached_property
    def tensor(self) -> Tensor:
        """The value in the chip's type. A constant that several operators read is stored once."""
        value = self.value
        stored = chip_type(value.dtype)
        require(stored == FLOAT32 or stored in INTEGERS, f"a constant is {value.dtype}")
        if value.dtype == np.int64:
            fits = np.all((value >= INT32_MIN) & (value <= INT32_MAX))
            require(fits, "a constant does not fit in 32 bits")
        return Tensor.constant("constant", value.astype(stored, copy=False))

    @property
    def quantized(self) -> Tensor:
        """As `tensor`, but integers with a scale stay integers."""
        if self.scale is None:
            return self.tensor
        terms: tuple[Any, Any] = self.scale, self.zero
        return Tensor.constant("constant", self.data, Quantization(self.data.dtype, *terms))

    def transposed(self, order: Sequence[int]) -> "Constant":
        def moved(part: Any) -> np.ndarray:
            return np.array(part, ndmin=self.data.ndim, copy=None).transpose(order)

        if self.scale is None:
            return Constant(moved(self.data))
        return Constant(moved(self.data), moved(self.scale), moved(self.zero))


Value = Tensor | Constant
"""A `Tensor` is computed by the chip."""
