"""The arithmetic that matrix products and convolutions share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import INT32_MAX

from ..ir import Builder, Operator, Primitive, Requantization, Sensitivity, require
from ..ir.types import FLOAT32, INT16, INT32, Quantization, Tensor, is_float
from ..numerics import formula, litert, onnxruntime, tflite


@dataclass(frozen=True, kw_only=True)
class ArrayProduct(Primitive):
    """`requantization(bias + Σ (x − input_zero) · (w − weight_zero))`, stored as `element`.

    The inputs are x, the weights w, and perhaps a constant bias for each output channel. Integer
    operands have 8 or 16 bits, and their sum wraps as int32 does. Float operands are rounded to
    bfloat16 and summed in float32, in an order that the compiler chooses.
    """

    input_zero: int = 0
    weight_zero: int = 0
    requantization: Requantization = Requantization()
    element: np.dtype = INT32

    @classmethod
    def of_floats(cls, **attributes: Any) -> Any:
        return cls(requantization=Requantization.of_floats(), element=FLOAT32, **attributes)

    def dtype(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> np.dtype:
        floats = is_float(x.dtype)
        require(floats == is_float(weights.dtype), f"it multiplies {x.dtype} by {weights.dtype}")
        for role, dtype in ("inputs", x.dtype), ("weights", weights.dtype):
            narrow = dtype.kind in "iu" and dtype.itemsize <= 2
            require(floats or narrow, f"{role} must be int8, uint8, int16 or uint16, not {dtype}")
        require(
            floats == bool(self.requantization.arithmetic) == is_float(self.element),
            f"its operands are {x.dtype}, but its requantization or its result is not of that kind",
        )
        require(not bias or bias.stored.shape == self.shape(x, weights)[-1:], "its bias misfits")
        return self.element

    def has_weights(self, x: Tensor, weights: Tensor, *_: Tensor) -> bool:
        """Whether the second operand is one constant for all rows of the first."""
        return weights.is_constant

    def operands(self, x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """As the cells multiply them. Floats are widened, so that the order of sums is moot."""
        if x.dtype.kind == "f":
            return tuple(formula.to_bfloat16(each).astype(np.float64) for each in (x, weights))
        return x - self.input_zero, weights - self.weight_zero

    def for_channels(self, channels: range) -> "ArrayProduct":
        return replace(self, requantization=self.requantization.for_channels(channels))


@dataclass(frozen=True, kw_only=True)
class Linear(Operator):
    """`alpha · (x times weights) + beta · bias`: what `MatMul` and `Conv` have in common.

    A bias of plain integers counts in the steps of the sum, as quantized runtimes store it. With
    `rounds_once`, sums are requantized as LiteRT's FULLY_CONNECTED does it.
    """

    alpha: float = 1.0
    beta: float = 1.0
    rounds_once: bool = False
    sensitivity = Sensitivity.ROUNDS_AWAY

    def wide_quantization(self, x: Tensor, weights: Tensor, *_: Tensor) -> Quantization | None:
        """That of the sums themselves."""
        if not (weights.quantization and weights.is_constant) or x.dtype.itemsize > 1:
            return None
        largest = float(np.abs(self._sum_step(x, weights.grid.scale)).max())
        require(math.isfinite(largest), "its scales are too far apart")
        return Quantization(INT32, largest or 1.0)

    def _sum_step(self, x: Tensor, weight_scales: Any) -> np.ndarray:
        return np.float32(self.alpha) * np.float32(x.grid.scale) * np.float32(weight_scales)

    def integer_product(
        self,
        builder: Builder,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        by_channel: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[np.ndarray, list[Tensor], dict[str, Any]]:
        """The weights, the bias if there is one, and the attributes of an `ArrayProduct`.

        `by_channel` arranges an array of the weights' shape with the output channels first, and
        the weights are returned in that form.
        """
        assert self.quantization
        to, stored = self.quantization, by_channel(weights.stored)
        require(stored.itemsize == 1, f"its weights are {stored.dtype}, not int8 or uint8")
        scales, zeros = (
            _per_channel(by_channel(np.broadcast_to(part, weights.shape)))
            if np.ndim(part)
            else part
            for part in (weights.grid.scale, weights.grid.zero_point)
        )
        if np.ndim(zeros):  # the array subtracts one zero point, but it multiplies wider weights
            stored, zeros = (stored.T - zeros).T.astype(INT16), 0
        step = self._sum_step(x, scales)
        if builder.runtime.is_tflite:
            requantization = litert.rounded_once if self.rounds_once else tflite.requantization
            how = requantization(x.grid.scale * np.float64(scales) / to.scale, to)
        elif to.dtype == INT32 and not to.zero_point and np.all(step == to.scale):
            how = Requantization(low=to.range[0], high=to.range[1])  # float32 would drop low bits
        else:
            how = onnxruntime.requantization(step / np.float32(to.scale), to)
        biases = [builder.constant(self._integer_bias(bias, step, len(stored)))] if bias else []
        zero_points = {"input_zero": x.grid.zero_point, "weight_zero": int(zeros)}
        return stored, biases, {"requantization": how, "element": to.dtype, **zero_points}

    def _integer_bias(self, bias: Tensor, step: np.ndarray, channels: int) -> np.ndarray:
        require(
            bias.size in (1, channels) and math.prod(bias.shape[:-1]) == 1,
            f"its bias has shape {bias.shape}, for {channels} channels",
        )
        steps = bias.stored.astype(np.float64) - bias.grid.zero_point
        if bias.quantization or is_float(bias.dtype):
            ratio = self.beta * np.float64(bias.grid.scale) / step
            # A quantizer's scale for the bias is the sum's, but for its rounding.
            steps = np.where(steps, np.rint(steps * np.where(abs(ratio - 1) < 1e-6, 1, ratio)), 0)
        require(np.all(np.abs(steps + 0.5) <= INT32_MAX + 0.5), "its bias does not fit in 32 bits")
        return np.broadcast_to(steps.ravel(), channels).astype(INT32)


def _per_channel(values: np.ndarray) -> np.ndarray:
    """One value for each index of the first axis, or one for all."""
    column = values[(slice(None), *[slice(1)] * (values.ndim - 1))]
    require(np.all(values == column), "its weights' scales vary within an output channel")
    return column.ravel() if np.ptp(column) else np.asarray(column.flat[0])
