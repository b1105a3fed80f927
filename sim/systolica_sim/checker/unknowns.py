"""Operands that are unknown before a run, because a register with data from the buffer indexes
them.

An unknown address is taken to reach its whole memory. An unknown size or count cannot be checked.
"""

from collections.abc import Iterator

from systolica_hdl.isa import (
    FLOAT_TERMS,
    Activate,
    EngineInstruction,
    Instruction,
    MatrixMultiply,
    Message,
    ReadScalar,
    ReadWeights,
    Space,
    Transfer,
)

from .dynamic import DynamicInstruction, Problem


def _addressed_memory(op: EngineInstruction, operand: str) -> str | None:
    """If `operand` is an address, the key of its memory (see `Region.key`). Otherwise None."""
    match op, operand.split("."):
        case Transfer() | ReadWeights(), ["offset"]:
            return op.segment.name.lower()
        case Transfer() | ReadWeights() | MatrixMultiply() | Message(), ["address"]:
            return Space.BUFFER.name.lower()
        case Activate(), ["channel_address"]:
            return Space.BUFFER.name.lower()
        case Activate(), [vectors, "address"]:
            return str(getattr(op, vectors).space.name.lower())
    return None


def unknown_addresses(op: Instruction) -> set[str | None]:
    """The keys of the memories that `op` accesses at an unknown address."""
    if isinstance(op, EngineInstruction):
        return {_addressed_memory(op, operand) for operand, _ in op.indexed}
    return {Space.BUFFER.name.lower()} if isinstance(op, ReadScalar) and op.base else set()


def unknown_shapes(program: list[DynamicInstruction]) -> Iterator[tuple[DynamicInstruction, str]]:
    """The unknown operands that decide how much work an instruction is, each with its name."""
    for instruction in program:
        if isinstance(op := instruction.op, EngineInstruction):
            for operand, _ in op.indexed:
                is_term = isinstance(op, Activate) and operand in FLOAT_TERMS
                if not (is_term or _addressed_memory(op, operand)):
                    yield instruction, operand


def unproved(program: list[DynamicInstruction]) -> Iterator[Problem]:
    """A problem for each operand that keeps the checker from proving anything further."""
    for instruction, operand in unknown_shapes(program):
        yield instruction.problem(
            "unproved", f"takes {operand} from a value that is read from the buffer"
        )
