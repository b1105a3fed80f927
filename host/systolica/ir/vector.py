"""Programs for the vector unit: expressions in which each operation is one `activate`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import FLOAT_TERMS, INT32_MAX, INT32_MIN, Arithmetic, Function, Rounding

from .types import Tensor

TERMS = ("bias", "multiplier", "shift", "offset", "low", "high")


@dataclass(frozen=True, eq=False)
class VectorOp:
    """One pass of the vector unit's formula over all elements:

        function(clamp(round((source + bias) · multiplier / 2^shift) + offset, low, high))

    `source` is a tensor or an earlier op, and so may be at most one of the terms. `table` has 256
    entries, in the order of the result's low byte, or only those up to `high` if `low` is 0. Values
    are 32 bits without a type, so an integer op can work on a float's bits, and a term that is an
    `int` is always bits.
    """

    source: "Tensor | VectorOp"
    bias: "float | Tensor | VectorOp" = 0
    multiplier: "float | Tensor | VectorOp" = 1
    shift: "float | Tensor | VectorOp" = 0
    offset: "float | Tensor | VectorOp" = 0
    low: "float | Tensor | VectorOp" = INT32_MIN
    high: "float | Tensor | VectorOp" = INT32_MAX
    rounding: Rounding = Rounding.FLOOR
    function: Function = Function.NONE
    table: np.ndarray | None = None
    arithmetic: Arithmetic = Arithmetic.INTEGER

    @classmethod
    def of_floats(cls, source: "Tensor | VectorOp", **terms: Any) -> "VectorOp":
        """An op in float arithmetic, whose other terms change nothing."""
        return cls(source, **{"arithmetic": Arithmetic.FLOAT, **FLOAT_TERMS, **terms})

    @classmethod
    def lookup(cls, source: "Tensor | VectorOp", table: np.ndarray, **terms: Any) -> "VectorOp":
        return cls(source, function=Function.LOOKUP, table=table.astype(np.int32), **terms)

    def named_operands(self) -> Iterator[tuple[str, "Tensor | VectorOp"]]:
        """The source, and then each term that is not a number."""
        for name in ("source", *TERMS):
            if isinstance(value := getattr(self, name), Tensor | VectorOp):
                yield name, value

    @property
    def operands(self) -> list["Tensor | VectorOp"]:
        return [value for _, value in self.named_operands()]

    def in_order(self) -> list["VectorOp"]:
        """Every op that this one needs, in an order in which they can run, and this one last."""
        ordered: dict[VectorOp, None] = {}
        stack = [self]
        while stack:
            waiting = (x for x in stack[-1].operands if isinstance(x, VectorOp))
            if needed := next((op for op in waiting if op not in ordered), None):
                stack.append(needed)
            else:
                ordered[stack.pop()] = None
        return list(ordered)

    def tensors(self) -> list[Tensor]:
        """The tensors that the whole expression reads, each once."""
        found: dict[Tensor | VectorOp, None] = {}
        stack: list[Tensor | VectorOp] = [self]
        while stack:
            if (value := stack.pop()) not in found:
                found[value] = None
                stack += reversed(value.operands) if isinstance(value, VectorOp) else []
        return [value for value in found if isinstance(value, Tensor)]

    def reading(self, replacements: "Mapping[Tensor, Tensor | VectorOp]") -> "VectorOp":
        """The same expression with other values in place of some of its tensors."""
        new: dict[Any, Any] = dict(replacements.items())
        for op in self.in_order():
            new[op] = replace(op, **{name: new[x] for name, x in op.named_operands() if x in new})
        return new[self]


def assign_registers(ops: Sequence[VectorOp], *held: Tensor) -> dict[Tensor | VectorOp, int]:
    """Number the temporaries that hold the value of each op but the last, using the fewest.

    The tensors `held` are in the first registers at the start. An op may overwrite an operand that
    no later op reads.
    """
    uses = Counter(operand for op in ops for operand in op.operands)
    live: dict[Tensor | VectorOp, int] = {tensor: index for index, tensor in enumerate(held)}
    assigned = dict(live)
    for op in ops[:-1]:
        for operand in op.operands:
            uses[operand] -= 1
            if not uses[operand]:
                live.pop(operand, None)
        assigned[op] = live[op] = min(set(range(len(live) + 1)) - set(live.values()))
    return assigned


@dataclass(frozen=True, eq=False, kw_only=True)
class Requantization:
    """`clamp(round(x · multiplier / 2^shift) + offset, low, high)`, which takes sums to results.

    After a product on the array, the multiplier and the shift may differ by output channel. With a
    `table`, the result is its entry at the clamped value's low byte.
    """

    multiplier: float | np.ndarray = 1
    shift: int | np.ndarray = 0
    rounding: Rounding = Rounding.FLOOR
    offset: float = 0
    low: float = INT32_MIN
    high: float = INT32_MAX
    arithmetic: Arithmetic = Arithmetic.INTEGER
    table: np.ndarray | None = None

    @property
    def function(self) -> Function:
        return Function.NONE if self.table is None else Function.LOOKUP

    @classmethod
    def of_floats(cls, **terms: float) -> "Requantization":
        """`clamp(x · multiplier + offset, low, high)` in float arithmetic."""
        given: dict[str, Any] = FLOAT_TERMS | terms
        del given["bias"]
        return cls(arithmetic=Arithmetic.FLOAT, **given)

    def of(self, source: Tensor | VectorOp, **terms: Any) -> VectorOp:
        """This requantization of `source` as a vector op, with any further terms."""
        make = VectorOp.of_floats if self.arithmetic else VectorOp
        given: dict[str, Any] = {**vars(self), "function": self.function, **terms}
        return make(source, **given)

    def for_channels(self, channels: range | np.ndarray) -> "Requantization":
        terms: dict[str, Any] = {"multiplier": self.multiplier, "shift": self.shift}
        return replace(self, **{k: v[channels] for k, v in terms.items() if np.size(v) > 1})
