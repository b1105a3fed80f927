"""The functions that recurrent layers apply to their gates, in floats and in fixed point."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Rounding

from ..ir import INT32, Quantization, Requantization, VectorOp
from . import float_math, onnxruntime, tflite_sigmoid
from .float_math import Real

FRACTION_BITS = 16
ONE = 1 << FRACTION_BITS
FIXED = Quantization(INT32, 1 / ONE)
"""Fixed point has 16 bits on either side of the point, and saturates."""


def fixed(real: float) -> int:
    return round(min(max(real * ONE, INT32_MIN), INT32_MAX))


def scaling(factor: ArrayLike, to: Quantization = FIXED) -> Requantization:
    """Integers times a real, with a rounding that every chip has."""
    return replace(onnxruntime.requantization(factor, to), rounding=Rounding.AWAY)


def times(x: Real, factor: float, **terms: int) -> VectorOp:
    return scaling(factor).of(x, **terms)


@dataclass(frozen=True)
class Activation:
    """A function's `meaning` in numpy, its programs for the vector unit, and its range."""

    name: str
    meaning: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    floats: Callable[[Real], VectorOp] = field(repr=False)
    fixed_point: Callable[[Real], VectorOp] | None = field(default=None, repr=False)
    low: float = field(default=-math.inf, repr=False)
    high: float = field(default=math.inf, repr=False)


def _fixed_tanh(x: Real, inner: float = 1.0, outer: float = 1.0, offset: float = 0.0) -> VectorOp:
    """`outer · tanh(inner · x) + offset`. The table's last entry counts as 1, so that a gate that
    is wide open does not leak."""
    narrow = times(x, inner * 2**12 / ONE, low=-32767, high=32767)
    return times(tflite_sigmoid.tanh(narrow, 2.0**-12), outer * ONE / 32767, offset=fixed(offset))


SIGMOID = Activation(
    "Sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),
    float_math.sigmoid,
    lambda x: _fixed_tanh(x, 0.5, 0.5, 0.5),
    low=0,
    high=1,
)
TANH = Activation("Tanh", np.tanh, float_math.tanh, _fixed_tanh, low=-1, high=1)
RELU = Activation(
    "Relu",
    lambda x: np.maximum(x, 0),
    lambda x: float_math.maximum(x, 0.0),
    lambda x: VectorOp(x, low=0),
)
SOFTPLUS = Activation("Softplus", lambda x: np.logaddexp(x, 0), float_math.softplus)
SOFTSIGN = Activation(
    "Softsign",
    lambda x: x / (1 + np.abs(x)),
    lambda x: float_math.multiply(
        x, float_math.reciprocal(float_math.add(float_math.absolute(x), 1.0))
    ),
)


def affine(slope: float, offset: float) -> Activation:
    return Activation(
        "Affine",
        lambda x: slope * x + offset,
        lambda x: VectorOp.of_floats(x, multiplier=slope, offset=offset),
        lambda x: times(x, slope, offset=fixed(offset)),
    )


def hard_sigmoid(slope: float, offset: float) -> Activation:
    return Activation(
        "HardSigmoid",
        lambda x: np.clip(slope * x + offset, 0, 1),
        lambda x: float_math.hard_sigmoid(x, slope, offset),
        lambda x: times(x, slope, offset=fixed(offset), low=0, high=ONE),
        low=0,
        high=1,
    )


def scaled_tanh(outer: float, inner: float) -> Activation:
    return Activation(
        "ScaledTanh",
        lambda x: outer * np.tanh(inner * x),
        lambda x: float_math.multiply(float_math.tanh(float_math.multiply(x, inner)), outer),
        lambda x: _fixed_tanh(x, inner, outer),
        low=-abs(outer),
        high=abs(outer),
    )


def leaky_relu(slope: float) -> Activation:
    return Activation(
        "LeakyRelu",
        lambda x: np.where(x < 0, slope * x, x),
        lambda x: float_math.leaky_relu(x, slope),
        lambda x: replace(times(VectorOp(x, high=0), slope), offset=VectorOp(x, low=0)),
    )


def thresholded_relu(threshold: float) -> Activation:
    """It jumps, so no fixed point is sure to come within a step of floats."""
    return Activation(
        "ThresholdedRelu",
        lambda x: np.where(x > threshold, x, 0),
        lambda x: float_math.less(threshold, x, x),
    )


def elu(alpha: float) -> Activation:
    return Activation(
        "Elu",
        lambda x: np.where(x < 0, alpha * np.expm1(x), x),
        lambda x: float_math.elu(x, alpha),
    )
