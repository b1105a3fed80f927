"""The activations of a language model's feed-forward layers, in a third of the exact ones' time."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from systolica_hdl.isa import Function

from ..ir import Builder, Operator, Sensitivity, VectorOp, example
from ..ir.types import FLOAT32, Shape, Tensor
from ..numerics.float_math import WHOLE_NUMBERS, add, multiply
from .vector import compute

_SEGMENTS = 128
"""Each takes two of the lookup table's 256 entries."""


@dataclass(frozen=True)
class Gated(Operator):
    """`x · gate(x)`, where the gate rises from 0 to 1 between about ±`edge`.

    The chip takes the gate from a table of straight segments, and is within 0.0003 of it.
    """

    edge: ClassVar[float]
    sensitivity = Sensitivity.APPROXIMATES

    @staticmethod
    def gate(x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def shape(self, x: Tensor) -> Shape:
        return x.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x * self.gate(x)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        gate, width = self.gate, 2 * self.edge / _SEGMENTS
        centres = (np.arange(_SEGMENTS) - _SEGMENTS // 2) * width
        left, right = gate(centres - width / 2), gate(centres + width / 2)
        slopes = (right - left) / width
        intercepts = (left + right + 2 * gate(centres)) / 4 - slopes * centres
        slopes[[0, -1]], intercepts[[0, -1]] = 0, (0, 1)  # the outer segments have no end
        table = np.concatenate([slopes, intercepts]).astype(FLOAT32).view(np.int32)

        def entry(first: int) -> VectorOp:
            """The sum rounds to a whole number, whose low bits are the entry's index."""
            low = WHOLE_NUMBERS + first
            terms = {"offset": low + _SEGMENTS // 2, "low": low, "high": low + _SEGMENTS - 1}
            return VectorOp.of_floats(
                x, multiplier=1 / width, function=Function.LOOKUP, table=table, **terms
            )

        line = add(multiply(entry(0), x), entry(_SEGMENTS))
        return compute(builder, multiply(line, x), FLOAT32)


@example((3, 40))
@dataclass(frozen=True)
class TabulatedSilu(Gated):
    edge = 11.0

    @staticmethod
    def gate(x: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(x / 2)) / 2


@example((3, 40))
@dataclass(frozen=True)
class TabulatedGelu(Gated):
    edge = 5.0

    @staticmethod
    def gate(x: np.ndarray) -> np.ndarray:
        return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@example((3, 40))
@dataclass(frozen=True)
class TabulatedGeluByTanh(Gated):
    edge = 5.0

    @staticmethod
    def gate(x: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
