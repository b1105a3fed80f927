"""A look ahead from each float tensor to the quantization that it ends in.

The chip need never hold those floats: the operator that makes them can quantize them at once.
Rounding and clamping keep order, so that is exact across operators that only select elements.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import Enum, auto

from ...ir import Graph, Quantization, Tensor
from ...ops.convert import Convert
from ...ops.elementwise import Clip, Where
from ...ops.softmax import Softmax

_MASKED = 2.0**14
"""A softmax's inputs saturate here, so that a mask of −10³⁸ leaves precision for the scores."""


class Use(Enum):
    OUTPUT = auto()
    ARITHMETIC = auto()


@dataclass(frozen=True)
class Demand:
    """What a tensor's readers do with it. None of them sees beyond `low` and `high`.

    One that `is_masked` goes into a softmax, alone or as a term of a sum.
    """

    uses: frozenset[Quantization | Use] = frozenset()
    low: float = -math.inf
    high: float = math.inf
    is_masked: bool = False

    @classmethod
    def of(cls, use: Quantization | Use) -> "Demand":
        return cls(frozenset([use]))

    def __or__(self, other: "Demand") -> "Demand":
        if not self.uses or not other.uses:
            return self if self.uses else other
        ends = min(self.low, other.low), max(self.high, other.high)
        return Demand(self.uses | other.uses, *ends, self.is_masked and other.is_masked)

    @property
    def is_coarse(self) -> bool:
        """Whether sixteen bits are enough for all readers."""
        grids = (use for use in self.uses if isinstance(use, Quantization))
        return Use.ARITHMETIC not in self.uses and all(to.dtype.itemsize == 1 for to in grids)

    def clamped(self, low: float, high: float) -> "Demand":
        """The demand on the input of a clamp, if this is the demand on its output."""
        return replace(self, low=min(max(self.low, low), high), high=max(min(self.high, high), low))

    def quantization(self) -> Quantization | None:
        """The one that all readers ask for, if there is one."""
        use = next(iter(self.uses)) if len(self.uses) == 1 else None
        return use if isinstance(use, Quantization) else None


def demands(graph: Graph) -> dict[Tensor, Demand]:
    found: dict[Tensor, Demand] = defaultdict(Demand)
    found.update((y.tensor, Demand.of(Use.OUTPUT)) for y in graph.outputs)
    found.update((state.after, Demand.of(Use.ARITHMETIC)) for state in graph.states)
    for node in reversed(graph.nodes):
        op, demand = node.op, found[node.outputs[0]]
        if not any(found[y].uses for y in node.outputs):
            continue
        if isinstance(op, Convert) and op.quantization:
            demand = Demand.of(op.quantization)
        elif isinstance(op, Clip):
            demand = demand.clamped(op.low, op.high)
        elif isinstance(op, Softmax) and abs(op.beta) == 1 and not graph.runtime.is_tflite:
            demand = Demand(frozenset([Use.ARITHMETIC]), -_MASKED, _MASKED, is_masked=True)
        elif demand.is_masked and op.name == "Add":  # a mask must outweigh any score
            demand = replace(demand, low=2 * demand.low, high=2 * demand.high)
        elif not op.selects and not (demand.is_masked and isinstance(op, Where)):
            demand = Demand.of(Use.ARITHMETIC)
        for x in node.inputs:
            found[x] |= demand
    return found
