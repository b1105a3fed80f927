"""The fields of a 64-bit instruction word."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from enum import IntEnum

from ..config import Config
from ..errors import SystolicaError
from .enums import Engine
from .fields import OPERAND_WORD_BITS
from .scalar import Branch, Label, ReadScalar, Scalar, ScalarInstruction

WORD_BYTES = 8
WORD_FIELDS = {"opcode": 4, "engine": 3, "index": 5, "register": 4, "payload": OPERAND_WORD_BITS}
PC_BITS = 24
"""The program counter counts words. An instruction's is that of its last word."""
DISTANCE_BITS = 16
MAX_DISTANCE = (1 << DISTANCE_BITS) - 1


class Opcode(IntEnum):
    """Zero is illegal, so that a jump into cleared memory is a fault."""

    NOP = 1
    SYNC = 2
    INTERRUPT = 3
    HALT = 4
    CONFIGURE = 5  # operand word `index` of `engine` becomes `payload`, indexed by `register`
    WAIT = 6  # `engine` waits for engine `index`; the low 16 bits of `payload` are the distance
    ISSUE = 7  # `engine` runs with the operands that it has
    SCALAR = 8
    READ_SCALAR = 9
    LABEL = 10
    BRANCH = 11
    RUN = 12  # with compact code: `CONFIGURE`, the wait that `register` names, and `ISSUE`


SHORT_WAITS: dict[int, tuple[Engine, int]] = {
    3 * engine + distance: (engine, distance)
    for engine in Engine
    if engine < Engine.SEND
    for distance in (1, 2, 3)
}
"""The engine and distance that each `register` of a `RUN` word waits for. Zero is no wait."""

SCALAR_OPCODES: dict[type[ScalarInstruction], Opcode] = {
    Scalar: Opcode.SCALAR,
    ReadScalar: Opcode.READ_SCALAR,
    Label: Opcode.LABEL,
    Branch: Opcode.BRANCH,
}
SCALAR_FIELDS: dict[type[ScalarInstruction], dict[str, int]] = {
    Scalar: {
        "opcode": 4, "left": 4, "right": 4, "result": 4, "operation": 4, "zero": 12, "immediate": 32
    },
    ReadScalar: {"opcode": 4, "unused": 4, "base": 4, "result": 4, "zero": 16, "address": 32},
    Label: {"opcode": 4, "zero": 28, "number": 32},
    Branch: {"opcode": 4, "left": 4, "right": 4, "condition": 2, "jump": 18, "immediate": 32},
}  # fmt: skip
"""A branch holds `jump`, the words from itself to its label."""
SIGNED_FIELDS = ("immediate", "address", "jump")
ZERO_FIELDS = ("zero", "unused")


def pack(layout: Mapping[str, int], /, **values: int) -> int:
    """A word from its fields' values. `layout` gives their widths, from the lowest bit up."""
    word = 0
    for name, bits in reversed([*layout.items()]):
        word = word << bits | values.get(name, 0) & (1 << bits) - 1
    return word


def split(layout: Mapping[str, int], word: int) -> Iterator[int]:
    """The unsigned value of each of a word's fields, in the order of `layout`."""
    for bits in layout.values():
        yield word & (1 << bits) - 1
        word >>= bits


def wrapped(value: int, bits: int = 32) -> int:
    """The low `bits` bits of `value`, in two's complement."""
    return (value + (1 << bits - 1) & (1 << bits) - 1) - (1 << bits - 1)


def scalar_word(op: ScalarInstruction, config: Config, jump: int = 0) -> int:
    """Encode a scalar instruction. `jump` is a branch's distance to its label, in words."""
    if not config.scalar_unit:
        raise SystolicaError(f"{op.mnemonic} needs a chip with scalar_unit")
    layout = SCALAR_FIELDS[type(op)]
    values = {field.name: int(getattr(op, field.name)) for field in fields(op)} | {"jump": jump}
    for name, value in values.items():
        if bits := layout.get(name):
            low = -(1 << bits - 1) if name in SIGNED_FIELDS else 0
            if not low <= value < low + (1 << bits):
                raise SystolicaError(
                    f"{op.mnemonic}: {name} must be from {low} to {low + (1 << bits) - 1}, "
                    f"not {value}"
                )
    return pack(layout, opcode=SCALAR_OPCODES[type(op)], **values)


def scalar_fields(cls: type[ScalarInstruction], word: int) -> dict[str, int]:
    """The fields of a word, read as an instruction of class `cls`."""
    layout = SCALAR_FIELDS[cls]
    return {
        name: wrapped(value, bits) if name in SIGNED_FIELDS else value
        for (name, bits), value in zip(layout.items(), split(layout, word), strict=True)
    }
