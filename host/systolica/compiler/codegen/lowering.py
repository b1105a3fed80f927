"""Lowering: from kernels to instructions, in an order that is correct if they run one at a time."""

from collections import deque
from dataclasses import replace
from typing import Protocol

from systolica_hdl.isa import Activate, Rounding

from ..kernels.ir import (
    CollectiveKernel,
    GatherKernel,
    Kernel,
    MatrixKernel,
    VectorKernel,
)
from ..kernels.program import KernelProgram
from ..limits import require_instructions
from ..machine.ir import MachineProgram, Scope, Task
from ..memory.allocation import Placement
from .collectives import CollectiveLowering
from .copies import CopyLowering
from .emitter import Emitter
from .gather import GatherLowering
from .lookup import early_tables, load_table
from .staging import load_constant
from .tile_cache import TileCache
from .vector import VectorLowering


class Lowering(Protocol):
    """The code generator of one kernel. Making it chooses tiles and scratch space; `run` emits."""

    instructions: int
    """About how many instructions `run` emits. A transfer that must be cut up counts once."""

    def run(self) -> None: ...


def lower(program: KernelProgram, placement: Placement, programs: int) -> MachineProgram:
    """Tile all kernels first, so that a program that is too long is refused before it is built."""
    kernels, config = program.kernels, program.config
    emitter = Emitter(config, placement)
    placed = list(zip(kernels, placement.scratch_starts, placement.resident_constants, strict=True))
    scratch = []
    lowerings, products, count = deque[Lowering](), TileCache(emitter), 0
    for (kernel, scratch_start, constants), follower in zip(
        placed, (*kernels[1:], None), strict=False
    ):
        emitter.begin(kernel.layer, scratch_start, constants)
        lowerings.append(_tiled(kernel, follower, emitter, products))
        scratch.append(emitter.scratch)
        count += lowerings[-1].instructions
        require_instructions(count, kernel.layer, programs)

    tables = early_tables(kernels, placement.resident_constants)
    loaded, scopes = set[bytes](), []
    for (kernel, scratch_start, constants), slots in zip(placed, scratch, strict=True):
        emitter.begin(kernel.layer, scratch_start, constants)
        first = len(emitter.tasks)
        for data, address in constants.items():
            if data not in loaded:
                load_constant(emitter, data, address)
                loaded.add(data)
        if kernel in tables:
            table, emitter.layer = tables[kernel]
            load_table(emitter, table)
            emitter.layer = kernel.layer
        lowerings.popleft().run()
        in_use = [range(scratch_start), *slots, *emitter.scratch]
        scopes.append(Scope(range(first, len(emitter.tasks)), in_use))
    if not config.float_requantization:
        emitter.tasks[:] = map(_without_float_rounding, emitter.tasks)
    return MachineProgram(config, emitter.tasks, bytes(emitter.constants), scopes=scopes)


def _tiled(
    kernel: Kernel, follower: Kernel | None, emitter: Emitter, products: TileCache
) -> Lowering:
    match kernel:
        case MatrixKernel():
            return products.lowering(kernel, _beats(follower, kernel))
        case GatherKernel():
            return GatherLowering(kernel, emitter)
        case CollectiveKernel():
            return CollectiveLowering(kernel, emitter)
        case VectorKernel() if CopyLowering.serves(kernel, emitter):
            return CopyLowering(kernel, emitter)
        case VectorKernel():
            return VectorLowering(kernel, emitter)


def _beats(follower: Kernel | None, conv: MatrixKernel) -> int:
    """The fetches that a vector kernel right after `conv` makes for each vector of its output."""
    if not isinstance(follower, VectorKernel) or follower.reduced:
        return 0
    if all(view.tensor is not conv.output.tensor for view in follower.inputs):
        return 0
    return sum(len(op.operands) for op in follower.ops)


def _without_float_rounding(task: Task) -> Task:
    """The nearest rounding that every chip has. It differs at a tie, or where float32 sees one."""
    op = task.instruction
    if isinstance(op, Activate) and op.rounding == Rounding.FLOAT:
        return replace(task, instruction=replace(op, rounding=Rounding.AWAY))
    return task
