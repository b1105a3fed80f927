"""The scalar unit's instructions. Each is one word, and runs in program order.

Registers hold int32, wrap, and are zero at the start of a program. r0 is always zero.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from .instructions import Instruction

SCALAR_REGISTERS = 16
LOOP_WORDS = 4096
"""How many of the latest words the scalar unit keeps for backward branches."""
MAX_IDLE_ITERATIONS = 1 << 16
"""A program hangs after more backward branches than this with no engine instruction between."""


class Operation(IntEnum):
    """Shifts take the low 5 bits of b, and the right shift keeps the sign. index: a if
    0 ≤ a < b, and a + b if −b ≤ a < 0; any other a stops the chip with the fault `index`."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    AND = 3
    OR = 4
    XOR = 5
    SHIFT_LEFT = 6
    SHIFT_RIGHT = 7
    INDEX = 8


class Condition(IntEnum):
    """How a is compared with b, both signed."""

    EQUAL = 0
    NOT_EQUAL = 1
    LESS = 2
    AT_LEAST = 3


# These work on numbers and on Amaranth's values alike.
OPERATIONS: dict[Operation, Callable[[Any, Any], Any]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.AND: operator.and_,
    Operation.OR: operator.or_,
    Operation.XOR: operator.xor,
}
CONDITIONS: dict[Condition, Callable[[Any, Any], Any]] = {
    Condition.EQUAL: operator.eq,
    Condition.NOT_EQUAL: operator.ne,
    Condition.LESS: operator.lt,
    Condition.AT_LEAST: operator.ge,
}


@dataclass(frozen=True)
class ScalarInstruction(Instruction):
    """An instruction that the scalar unit runs, and that the sequencer never sees."""


@dataclass(frozen=True)
class Scalar(ScalarInstruction):
    """r[result] becomes `operation` of a = r[left] and b = r[right] + immediate."""

    mnemonic = "scalar"

    operation: Operation
    result: int
    left: int = 0
    right: int = 0
    immediate: int = 0


@dataclass(frozen=True)
class ReadScalar(ScalarInstruction):
    """r[result] becomes the int32 at buffer byte r[base] + address. The read comes after every
    earlier `sync` has passed, and before any later instruction starts."""

    mnemonic = "read_scalar"

    result: int
    base: int = 0
    address: int = 0


@dataclass(frozen=True)
class Label(ScalarInstruction):
    """A place that branches go to. No two have the same number."""

    mnemonic = "label"

    number: int


@dataclass(frozen=True)
class Branch(ScalarInstruction):
    """Go to `label` if `condition` holds for a = r[left] and b = r[right] + immediate. With no
    other operand than the label it always does."""

    mnemonic = "branch"

    label: int
    condition: Condition = Condition.EQUAL
    left: int = 0
    right: int = 0
    immediate: int = 0


SCALAR_INSTRUCTIONS: tuple[type[ScalarInstruction], ...] = (Scalar, ReadScalar, Label, Branch)
