"""Decoding of stored bytes into the operands that cells multiply."""

from typing import Any

from amaranth import Cat, Mux, Value
from amaranth.lib import data

from ..interfaces.operands import OPERAND, mode_flags


def encoding_of(op: Any, bfloat16: bool) -> Any:
    """The fields of an instruction, or of a weight descriptor, that say what its bytes mean."""
    fields = {"unsigned": 1, "zero_point": OPERAND.width, **mode_flags(bfloat16=bfloat16)}
    return data.StructLayout(fields)(Cat(op[name] for name in fields))


def decode_row(row: Value, lanes: int, encoding: Any, bfloat16: bool) -> list[Value]:
    """The first `lanes` operands of a stored row: bytes minus their zero point, or bfloat16."""
    operands = []
    for lane in range(lanes):
        byte = row.word_select(lane, 8)
        stored = Mux(encoding.unsigned, byte, byte.as_signed())
        operand = (stored - encoding.zero_point)[: OPERAND.width].as_signed()
        if bfloat16:
            operand = Mux(encoding.floating, row.word_select(lane, 16), operand)[:16]
        operands.append(operand)
    return operands
