"""The operands that an engine refuses, with `Fault.ILLEGAL_OPERAND`, before it does anything.

Each rule is written with comparisons, `&` and `|` alone, so that the same rule works on an
instruction in software and on the operand registers' signals in the RTL.
"""

from collections.abc import Iterator
from typing import Any

from ..config import Config
from .enums import Arithmetic, Engine, Function, Rounding, Segment, Space
from .fields import slots
from .instructions import ENGINE_INSTRUCTIONS


def operand_rules(engine: Engine, op: Any, config: Config) -> Iterator[tuple[Any, str]]:
    """Pairs of a condition that makes `op` illegal, and its explanation."""
    for slot in slots(ENGINE_INSTRUCTIONS[engine], config):
        if slot.maximum is not None and slot.maximum < slot.range[-1]:
            yield slot.of(op) > slot.maximum, f"{slot.name} has no such value"
    match engine:
        case Engine.STORE:
            yield op.segment < Segment.OUTPUT, "only the output and work segments can be written"
        case Engine.WEIGHTS:
            unaligned = (op.offset & config.weight_port_bytes - 1) != 0
            yield (
                (op.from_buffer == 0) & unaligned,
                f"offset must be a multiple of {config.weight_port_bytes}",
            )
            if config.transposer:
                partial_tile = (op.depth & config.array_size - 1) != 0
                yield (
                    (op.transposed != 0) & ((op.from_buffer == 0) | partial_tile),
                    f"transposed weights come from the buffer, in whole tiles of "
                    f"{config.array_size} rows",
                )
        case Engine.MATRIX:
            yield (
                (op.depthwise != 0) & (op.depth > config.array_size),
                f"a depthwise depth is at most {config.array_size}",
            )
        case Engine.VECTOR:
            for vectors in (op.source, op.second):
                yield vectors.space == Space.TABLE, "the table is read with function=lookup"
                yield (
                    (vectors.broadcast != 0) & (vectors.space != Space.BUFFER),
                    "only the buffer can be broadcast",
                )
            yield op.result.broadcast != 0, "a result cannot be broadcast"
            if not config.float_requantization:
                yield op.rounding == Rounding.FLOAT, "rounding=float needs float_requantization"
            if config.bfloat16:
                yield (
                    (op.function >= Function.TO_INTEGER) & (op.arithmetic == Arithmetic.INTEGER),
                    "this function is for floats",
                )
