"""The machine IR: a list of instructions for the engines, and what each depends on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import EngineInstruction, Instruction, MatrixMultiply, ReadWeights

from ...ir.printer import print_record
from .accesses import Access

Listing = list[tuple[Instruction, str]]
"""Instructions of any kind in their final order, each with the name of the layer it works for."""


@dataclass(frozen=True)
class Task:
    """An instruction for an engine, and the layer that it works for.

    `prelude` is scalar code that must run just before it, for example to compute an address.
    `reads` and `writes` are what the two touch beyond what the instruction's operands show.
    """

    instruction: EngineInstruction
    layer: str
    prelude: tuple[Instruction, ...] = ()
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()


class Scope(NamedTuple):
    """The indices of one kernel's tasks, and the bytes of the buffer that are in use meanwhile."""

    tasks: range
    buffer: list[range]


@dataclass(frozen=True)
class MachineProgram:
    """A basic block: tasks in an order that is correct if they run one at a time. Most programs
    are one block. If there are more, each but the first has an `entry` that starts with `sync`.

    `dependencies[i]` has the indices of the tasks that task i must follow, once they are known.
    `scopes` has one for each kernel, until a pass adds tasks or reorders them.
    """

    config: Config
    tasks: Sequence[Task]
    dependencies: Sequence[set[int]] = ()
    scopes: Sequence[Scope] = ()
    entry: Sequence[tuple[Instruction, str]] = ()

    @property
    def listing(self) -> Listing:
        tasks = self.tasks
        own = ((op, task.layer) for task in tasks for op in (*task.prelude, task.instruction))
        return [*self.entry, *own]


def verify_tasks(program: MachineProgram) -> None:
    """Check that each task comes after those it depends on, and each product right after the
    `read_weights` that feeds it."""
    for index, earlier in enumerate(program.dependencies):
        if max(earlier, default=-1) >= index:
            layer = program.tasks[index].layer
            raise SystolicaError(f"layer {layer} has an instruction before one that it depends on")
    previous = None
    for task in program.tasks:
        if isinstance(task.instruction, MatrixMultiply) != isinstance(previous, ReadWeights):
            raise SystolicaError(f"layer {task.layer} has a product apart from its read_weights")
        previous = task.instruction


def print_tasks(program: MachineProgram) -> str:
    return print_listing([(task.instruction, task.layer) for task in program.tasks])


def print_listing(listing: Listing) -> str:
    return "\n".join(f"{layer}: {print_record(op)}" for op, layer in listing)
