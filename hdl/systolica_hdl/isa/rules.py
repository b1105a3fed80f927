"""The operands that an engine refuses, with `Fault.ILLEGAL_OPERAND`, before it does anything.

Each rule is written with comparisons, `&` and `|` alone, so that the same rule works on an
instruction in software and on the operand registers' signals in the RTL.
"""

import math
from collections.abc import Iterator
from typing import Any

from ..config import Config
from .enums import Arithmetic, Engine, Function, Rounding, Segment, Space
from .fields import slots
from .geometry import Segments, column_segments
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
            if config.packed_weights:
                yield (
                    (op.packed != 0) & ((op.floating != 0) | (op.transposed != 0)),
                    "packed weights are neither floating nor transposed",
                )
                yield op.packed_bits > 8, "a weight has at most 8 bits"
            if config.int8_pairs:
                yield (
                    (op.paired != 0) & ((op.floating != 0) | (op.packed != 0)),
                    "paired weights are neither floating nor packed",
                )
        case Engine.MATRIX:
            yield (
                (op.depthwise != 0) & (op.depth > config.array_size),
                f"a depthwise depth is at most {config.array_size}",
            )
            if config.line_buffers:
                yield from _multiline_rules(op, column_segments(config.array_size))
            if config.int8_pairs:
                yield (
                    (op.paired != 0) & ((op.floating != 0) | (op.depthwise != 0)),
                    "a paired product is dense, and of integers",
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
            if config.has_float_lanes:
                yield (
                    (op.function >= Function.TO_INTEGER) & (op.arithmetic == Arithmetic.INTEGER),
                    "this function is for floats",
                )


def _multiline_rules(op: Any, segments: Segments) -> Iterator[tuple[Any, str]]:
    multiline = op.multiline != 0
    yield (
        (op.multiline == 0) & ((op.fill[0] != 0) | (op.fill[1] != 0)),
        "only a multiline product has a fill",
    )
    yield (
        multiline & ((op.depthwise == 0) | (op.floating != 0)),
        "a multiline product is depthwise, and of integers",
    )
    yield (
        multiline & (op.depth > math.prod(segments)),
        f"a multiline product has at most {segments.number} lines of {segments.rows} taps",
    )
    last_tap = op.fill[1] * segments.rows + op.fill[0]
    yield (
        multiline & ((op.fill[0] >= segments.rows) | (last_tap >= op.depth)),
        "the fill is larger than the filter",
    )
    yield (
        multiline & (op.counts[0] + op.fill[0] > segments.longest_line),
        f"a multiline product's lines have at most {segments.longest_line} pixels",
    )
