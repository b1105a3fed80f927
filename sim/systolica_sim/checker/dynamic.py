"""A program as a list of dynamic instructions: one for each time that an instruction runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from systolica_hdl.isa import (
    Engine,
    EngineInstruction,
    Halt,
    Instruction,
    Interrupt,
    Located,
    ScalarInstruction,
    Sync,
)


@dataclass(frozen=True)
class Problem:
    """Something that the checker finds wrong with the instruction that ends at word `pc`.

    `kind` is `illegal`, `range`, `weights`, `hazard`, `overlap`, `link` or `deadlock`; or
    `unproved`, where the answer depends on the program's data.
    """

    kind: str
    pc: int
    message: str
    instruction: "DynamicInstruction | None" = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"word {self.pc}: {self.kind}: {self.message}"


class Dependency(NamedTuple):
    """An instruction may start once `engine` has retired `retired` instructions."""

    engine: Engine
    retired: int


@dataclass(frozen=True, eq=False)
class DynamicInstruction:
    """One execution of `op`. An instruction in a loop has one for each iteration."""

    op: Instruction
    index: int
    """How many instructions the sequencer got before it. It gets no scalar ones."""
    pc: int
    """The address of its last word."""
    words: int
    """How many words of the code it takes."""
    queue_words: int
    """How many words it puts in its engine's queue: more than `words`, in compact code."""
    earlier: tuple[int, ...]
    """For each engine, how many of that engine's instructions came before it."""

    def __str__(self) -> str:
        if isinstance(self.op, ScalarInstruction):
            return self.op.mnemonic
        return f"{self.op.mnemonic} (instruction {self.index})"

    @property
    def is_barrier(self) -> bool:
        return isinstance(self.op, Sync | Interrupt | Halt)

    @property
    def waits(self) -> list[Dependency]:
        """The entries of `op.after`, with each distance resolved to a count."""
        after = self.op.after if isinstance(self.op, EngineInstruction) else ()
        return [Dependency(other, self.earlier[other] + 1 - distance) for other, distance in after]

    @property
    def configure_words(self) -> int:
        """The words of an engine instruction that precede its wait words and its issue word."""
        assert isinstance(self.op, EngineInstruction)
        return self.queue_words - len(self.op.after) - 1

    def problem(self, kind: str, predicate: str) -> Problem:
        """A problem whose message is a sentence with this instruction as its subject."""
        return Problem(kind, self.pc, f"{self} {predicate}", self)


def dynamic_instructions(executed: Iterable[Located]) -> list[DynamicInstruction]:
    """Number the instructions of a program, given in the order in which they run."""
    program, counts, index = [], [0] * len(Engine), 0
    for located in executed:
        op = located.instruction
        words, queue_words = located.words, located.words + located.implied_words
        program.append(DynamicInstruction(op, index, located.pc, words, queue_words, tuple(counts)))
        if not isinstance(op, ScalarInstruction):
            index += 1
        if isinstance(op, EngineInstruction):
            counts[op.engine] += 1
    return program


def by_engine(program: list[DynamicInstruction]) -> list[list[DynamicInstruction]]:
    """Each engine's instructions, in order."""
    lists: list[list[DynamicInstruction]] = [[] for _ in Engine]
    for instruction in program:
        if isinstance(instruction.op, EngineInstruction):
            lists[instruction.op.engine].append(instruction)
    return lists
