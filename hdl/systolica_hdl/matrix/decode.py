"""Decoding of stored bytes into the operands that cells multiply."""

from typing import Any

from amaranth import Cat, Mux, Value
from amaranth.lib import data

from ..interfaces.operands import OPERAND, number_modes, operand_shape


def encoding_of(op: Any, **options: bool) -> Any:
    """The fields of an instruction, or of a weight descriptor, that say what its bytes mean."""
    modes = dict.fromkeys(number_modes(**options), 1)
    fields = {"unsigned": 1, "zero_point": OPERAND.width, **modes}
    return data.StructLayout(fields)(Cat(op[name] for name in fields))


def decode_row(row: Value, lanes: int, encoding: Any, **options: bool) -> list[Value]:
    """The first `lanes` operands of a stored row: bytes minus their zero point, pairs of those, or
    bfloat16."""

    def centred(index: int) -> Value:
        byte = row.word_select(index, 8)
        stored = Mux(encoding.unsigned, byte, byte.as_signed())
        return (stored - encoding.zero_point)[: OPERAND.width].as_signed()

    operands = []
    for lane in range(lanes):
        operand = centred(lane)
        if options.get("int8_pairs"):
            pair = Cat(centred(2 * lane), centred(2 * lane + 1))
            operand = Mux(encoding.paired, pair, operand.as_unsigned())
        if options.get("bfloat16"):
            operand = Mux(encoding.floating, row.word_select(lane, 16), operand)
            operand = operand[: operand_shape(**options).width]
        operands.append(operand)
    return operands
