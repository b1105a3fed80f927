"""How the chip holds a float tensor of a quantized model, and how near that is to the floats."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir import FLOAT32, Approximation, Operator, Tensor
from ...numerics import piecewise

_BYTES = np.arange(256)


class Held(NamedTuple):
    """The reals that `tensor` stands for, or a `function` of its integers that is not applied yet.

    The tensor's reals were at most `error` from the model's floats, before any last rounding.
    """

    tensor: Tensor
    function: piecewise.Curve | None = None
    error: float = 0.0
    is_rounded: bool = False
    smallest: float = 0.0
    """The least magnitude other than zero that occurs, if it is known."""
    length: int = 0
    """The operators that a call of `function` evaluates."""

    @property
    def is_byte(self) -> bool:
        return self.tensor.dtype.itemsize == 1

    @property
    def is_exact(self) -> bool:
        """Whether the model's very floats can be had from it."""
        return not (self.bound or (self.function and not self.is_byte))

    @property
    def bound(self) -> float:
        """On the tensor's error, with its rounding."""
        return self.error + (self.tensor.grid.scale if self.is_rounded else 0)

    @property
    def kind(self) -> str:
        """What it is, for a message."""
        x = self.tensor
        if x.is_constant:
            return "float constants" if x.dtype == FLOAT32 else f"{x.dtype} constants"
        return f"{x.dtype} activations" if self.is_exact else "results that are not quantized"

    def approximation(self) -> Approximation:
        is_grid = self.is_exact and not self.tensor.is_constant
        smallest = self.tensor.grid.scale if is_grid else self.smallest
        return Approximation(self.tensor, self.bound, smallest)

    def at(self, integers: np.ndarray) -> np.ndarray:
        """The reals for some stored integers. Those of a byte are float32, as the model's are."""
        grid = self.tensor.grid
        if self.function:
            return self.function(integers)
        return (
            grid.dequantize(integers) if self.is_byte else (integers - grid.zero_point) * grid.scale
        )

    @property
    def table(self) -> np.ndarray:
        """The reals in the order of an 8-bit tensor's bytes."""
        return self.at(_BYTES.astype(self.tensor.dtype))

    @property
    def samples(self) -> np.ndarray:
        grid = self.tensor.grid
        if self.is_byte:
            return np.arange(grid.range[0], grid.range[1] + 1)
        return piecewise.samples(*grid.range, grid.zero_point)

    def extent(self, low: float, high: float) -> tuple[float, float]:
        """The least and the greatest finite real, once they are kept from `low` to `high`."""
        reals = np.clip(self.at(self.samples).astype(np.float64), low, high)
        finite = reals[np.isfinite(reals)]
        return float(finite.min(initial=0)), float(finite.max(initial=0))

    @property
    def least_magnitude(self) -> float:
        """Other than zero. It is known only of a table."""
        sizes = np.abs(self.table) if self.is_byte else np.zeros(1)
        return float(sizes[sizes > 0].min()) if (sizes > 0).any() else 0.0

    def through(self, op: Operator, operands: Sequence["Held | np.ndarray"]) -> "Held":
        """The result of a pointwise operator on functions of this tensor, and on scalars."""

        def function(integers: np.ndarray) -> np.ndarray:
            reals = [x.at(integers) if isinstance(x, Held) else x for x in operands]
            return op.evaluate(*reals).astype(FLOAT32 if self.is_byte else np.float64)

        if self.is_byte:
            table = function(_BYTES.astype(self.tensor.dtype))
            return self._replace(function=lambda integers: table[integers.astype(int) & 255])
        length = 1 + sum(x.length for x in operands if isinstance(x, Held))
        return self._replace(function=function, length=length)

    def passed_error(self, low: float, high: float) -> float:
        """How far the tensor's error can move the function, as far as `low` and `high` show it."""
        if not self.bound:
            return 0.0
        points, step = self.samples, self.bound / self.tensor.grid.scale
        before, at, after = (np.clip(self.at(points + k * step), low, high) for k in (-1, 0, 1))
        return float(np.nanmax(np.abs([before - at, after - at]), initial=0))
