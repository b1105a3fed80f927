"""The forms of the IR after the graph, as text."""

from collections.abc import Iterable

from systolica_hdl.isa import Instruction

from ..ir.printer import print_record
from .codegen.emitter import Task
from .kernels.ir import Kernel, size_bytes
from .memory.allocation import Placement


def print_operations(kernels: Iterable[Kernel]) -> str:
    return "\n".join(map(print_record, kernels))


def print_placement(placement: Placement) -> str:
    return "\n".join(
        f"{tensor.name}: {size_bytes(tensor)} bytes at {place.address} of "
        f"{'buffer' if place.segment is None else place.segment.name.lower()}"
        for tensor, place in placement.places.items()
    )


def print_listing(listing: Iterable[tuple[Instruction, int]]) -> str:
    return "\n".join(f"layer {layer}: {print_record(op)}" for op, layer in listing)


def print_tasks(tasks: Iterable[Task]) -> str:
    return "\n".join(f"{task.layer}: {print_record(task.instruction)}" for task in tasks)
