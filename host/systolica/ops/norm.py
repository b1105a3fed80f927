"""Normalizations. Their gains, biases and statistics broadcast against the input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import FLOAT32, Builder, Operator, Sensitivity, Shape, Tensor, example, require
from ..ir.types import broadcast_shapes
from ..numerics import float_math, onnxruntime
from .elementwise import ADD, MUL, SUB
from .pointwise import Pointwise
from .reduce import ReduceMean
from .vector import apply

_GAIN = np.linspace(0.5, 2, 11, dtype=FLOAT32)


@example((2, 3, 11), _GAIN, -_GAIN, axes=(2,))
@dataclass(frozen=True)
class LayerNorm(Operator):
    """To a mean of 0 and a variance of 1 along `axes`, times a gain, plus a bias if there is one.

    Along an image's pixels, it is instance normalization.
    """

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, x: Tensor, *terms: Tensor) -> Shape:
        ReduceMean(self.axes).shape(x)
        return broadcast_shapes(x.shape, *(term.shape for term in terms))

    def evaluate(self, x: np.ndarray, gain: np.ndarray, bias: Any = 0) -> np.ndarray:
        mean, variance = x.mean(self.axes, keepdims=True), x.var(self.axes, keepdims=True)
        return (x - mean) / np.sqrt(variance + self.epsilon) * gain + bias

    def decompose(self, builder: Builder, x: Tensor, gain: Tensor, *bias: Tensor) -> Tensor:
        mean = ReduceMean(self.axes, exact=self.exact)
        centred = builder.add(SUB, x, builder.add(mean, x))
        variance = builder.add(mean, builder.add(MUL, centred, centred))
        scale = apply(
            builder, lambda x: float_math.rsqrt(float_math.add(x, self.epsilon)), variance
        )
        y = builder.add(MUL, builder.add(MUL, centred, scale), gain)
        return builder.add(ADD, y, *bias) if bias else y


@example((2, 3, 11), _GAIN, -_GAIN, _GAIN / 3, _GAIN)
@dataclass(frozen=True)
class BatchNorm(Pointwise):
    """As at inference. The inputs are x, and then a constant gain, bias, mean and variance."""

    epsilon: float = 1e-5

    def shape(self, x: Tensor, *statistics: Tensor) -> Shape:
        require(all(each.is_constant for each in statistics), "its statistic is not a constant")
        return super().shape(x, *statistics)

    def _line(self, *statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset that it comes to."""
        gain, bias, mean, variance = (each.astype(np.float64) for each in statistics)
        factor = gain / np.sqrt(variance + self.epsilon)
        return factor, bias - mean * factor

    def evaluate(self, x: np.ndarray, *statistics: np.ndarray) -> np.ndarray:
        factor, offset = self._line(*statistics)
        return x * factor + offset

    def decompose(self, builder: Builder, x: Tensor, *statistics: Tensor) -> Tensor:
        line = self._line(*(each.values for each in statistics))
        factor, offset = (builder.constant(term, FLOAT32) for term in line)
        return builder.add(ADD, builder.add(MUL, x, factor), offset)

    def fixed_point(self, x: Tensor, *statistics: Tensor) -> onnxruntime.FixedPoint:
        factor, offset = self._line(*(each.values for each in statistics))
        return onnxruntime.WeightedSum([(x, factor)], offset)
