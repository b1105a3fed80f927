"""TFLite's SVDF: a dense layer over a window of time, factored into two small ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import Reduction

from ..ir import Builder, Operator, Runtime, VectorOp, example, require
from ..ir.types import FLOAT32, INT32, Tensor, TensorType
from ..numerics import tflite
from .elementwise import ADD, MUL
from .hybrid import Hybrid
from .matmul import ArrayMatMul, MatMul
from .movement import concat, cut, reshape
from .reduce import reduce
from .vector import compute

_SAMPLE = np.sin(np.arange(60, dtype=FLOAT32) ** 2) / 3


@example((2, 6), (2, 30), _SAMPLE.reshape(6, 10), _SAMPLE[:30].reshape(3, 2, 5), _SAMPLE[:5])
@dataclass(frozen=True)
class SVDF(Operator):
    """One time step. A product makes features of the input, and the state remembers the latest
    ones, oldest first. Each unit is a weighted sum over time of `rank` features of its own.

    The inputs are rows, the state, the features' weights, the weights over time as
    (memory, rank, units), and the bias. The results are the units and the next state.
    """

    hybrid: Hybrid | None = None
    """The product of float rows, if they are rounded to 8 bits for quantized weights."""

    def result_types(
        self, x: Tensor, state: Tensor, features: Tensor, times: Tensor, bias: Tensor
    ) -> tuple[TensorType, ...]:
        require(x.rank == 2, f"its input has shape {x.shape}, not two axes")
        (batch, depth), (_, rank, units), to = x.shape, times.shape, self.quantization
        require(features.shape == (depth, rank * units), "its weights do not fit its input")
        require(state.shape == (batch, times.size), f"its state has shape {state.shape}")
        require(bias.shape == (units,), f"its bias does not fit {units} units")
        last = state.type if to else TensorType(state.shape, FLOAT32)
        return TensorType((batch, units), to.dtype if to else FLOAT32, to), last

    def evaluate(self, x: np.ndarray, state: np.ndarray, *weights: np.ndarray) -> Any:
        features, times, bias = weights
        new = (self.hybrid or MatMul()).evaluate(x, features)
        state = np.hstack([state[:, new.shape[1] :], new])
        return (state.reshape(-1, *times.shape) * times).sum((1, 2)) + bias, state

    def decompose(
        self, builder: Builder, x: Tensor, state: Tensor, *weights: Tensor
    ) -> list[Tensor]:
        features, times, bias = weights
        state = _shifted_in(builder, state, builder.add(self.hybrid or MatMul(), x, features))
        terms = builder.add(MUL, state, reshape(builder, times, [times.size]))
        return [builder.add(ADD, _by_unit(builder, terms, bias.size), bias), state]

    def decompose_quantized(
        self, builder: Builder, x: Tensor, state: Tensor, *weights: Tensor
    ) -> list[Tensor] | None:
        """No weight over time is used twice, so the vector unit is quicker than the array."""
        if not (to := self.quantization):
            return self.decompose(builder, x, state, *weights) if self.hybrid else None
        (features, times, bias), held = weights, state.grid
        real = np.float32 if builder.runtime == Runtime.LITERT else np.float64

        def ratio(a: Tensor, b: Tensor, result_scale: float) -> float:
            return float(real(a.grid.scale) * real(b.grid.scale) / real(result_scale))

        # The runtime saturates a feature before it adds the zero point, so storing it may wrap.
        bounds = held.range[0] + held.zero_point, held.range[1] + held.zero_point
        how = tflite.requantization(ratio(x, features, held.scale), replace(held, bounds=bounds))
        product = ArrayMatMul(input_zero=x.grid.zero_point, requantization=how, element=held.dtype)
        how = tflite.requantization(ratio(state, times, to.scale), to)
        state = _shifted_in(builder, state, builder.add(product, x, features))
        terms = VectorOp(state, -held.zero_point, reshape(builder, times, [times.size]))
        sums = _by_unit(builder, compute(builder, terms, INT32), bias.size)
        return [compute(builder, how.of(sums, bias=bias), to.dtype), state]


def _shifted_in(builder: Builder, state: Tensor, features: Tensor) -> Tensor:
    kept = range(features.shape[1], state.shape[1])
    return concat(builder, [cut(builder, state, {1: kept}), features], 1) if kept else features


def _by_unit(builder: Builder, terms: Tensor, units: int) -> Tensor:
    """The sums over time and rank."""
    batch, width = terms.shape
    terms = reshape(builder, terms, (batch, width // units, units))
    return reshape(builder, reduce(builder, terms, (1,), Reduction.SUM), (batch, units))
