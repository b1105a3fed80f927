"""Lowering: from kernels to instructions, in an order that is correct if they run one at a time."""

from collections import deque
from dataclasses import replace
from typing import Protocol

from systolica_hdl.isa import Activate, Instruction, Rounding

from ..kernels.ir import (
    CollectiveKernel,
    GatherKernel,
    GroupedKernel,
    Kernel,
    MatrixKernel,
    VectorKernel,
)
from ..kernels.program import KernelProgram
from ..limits import require_instructions
from ..machine.ir import Listing, MachineProgram, Scope, Task
from ..memory.allocation import Placement
from ..memory.pool import ConstantPool
from . import positions
from .collectives import CollectiveLowering
from .copies import CopyLowering
from .emitter import Emitter
from .gather import GatherLowering
from .grouped import GroupedLowering
from .lookup import early_tables, load_table
from .staging import load_constant
from .tile_cache import TileCache
from .vector import VectorLowering


class Lowering(Protocol):
    """The code generator of one kernel. Making it chooses tiles and scratch space; `run` emits."""

    instructions: int
    """About how many instructions `run` emits. A transfer that must be cut up counts once."""

    def run(self) -> None: ...


def lower(
    program: KernelProgram, placement: Placement, programs: int, pool: ConstantPool
) -> list[MachineProgram]:
    """The program's basic blocks. Its constants are added to `pool`.

    All kernels are tiled first, so that a program that is too long is refused before it is built.
    """
    kernels = program.kernels
    emitter = Emitter(program.config, placement, pool)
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

    blocks = _Blocks(emitter)
    if program.position:
        emitter.begin(kernels[0].layer, 0, {})
        code = positions.read_position(emitter, program.position)
        blocks.end_kernel([range(4)])
        blocks.end_block(code)
    starts = {loop.kernels[0] for loop in program.loops}
    ends = {loop.kernels[-1]: loop for loop in program.loops}
    tables = early_tables(kernels, placement.resident_constants)
    loaded, label = set[bytes](), 0
    for at, (kernel, scratch_start, constants) in enumerate(placed):
        emitter.begin(kernel.layer, scratch_start, constants)
        if at in starts:
            blocks.end_block(positions.loop_start(label := label + 1))
            emitter.table = None  # the iteration before may have left another
        for data, address in constants.items():
            if data not in loaded:
                load_constant(emitter, data, address)
                loaded.add(data)
        if kernel in tables:
            table, emitter.layer = tables[kernel]
            load_table(emitter, table)
            emitter.layer = kernel.layer
        lowerings.popleft().run()
        blocks.end_kernel([range(scratch_start), *scratch[at], *emitter.scratch])
        if at in ends:
            blocks.end_block(positions.loop_end(label, ends[at]))
    blocks.end_block([])
    return blocks.finished


class _Blocks:
    """Cuts what an emitter has emitted into basic blocks, each with the scopes of its kernels."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.finished = emitter, list[MachineProgram]()
        self._first, self._scopes, self._entry = 0, list[Scope](), Listing()

    def end_kernel(self, buffer: list[range]) -> None:
        start = self._scopes[-1].tasks.stop if self._scopes else 0
        self._scopes.append(Scope(range(start, len(self.emitter.tasks) - self._first), buffer))

    def end_block(self, next_entry: list[Instruction]) -> None:
        config, tasks = self.emitter.config, self.emitter.tasks[self._first :]
        if not config.float_requantization:
            tasks = list(map(_without_float_rounding, tasks))
        self.finished.append(MachineProgram(config, tasks, scopes=self._scopes, entry=self._entry))
        self._first, self._scopes = len(self.emitter.tasks), []
        self._entry = [(op, self.emitter.layer) for op in next_entry]


def _tiled(
    kernel: Kernel, follower: Kernel | None, emitter: Emitter, products: TileCache
) -> Lowering:
    match kernel:
        case MatrixKernel():
            return products.lowering(kernel, _beats(follower, kernel))
        case GroupedKernel():
            return GroupedLowering(kernel, emitter)
        case GatherKernel():
            return GatherLowering(kernel, emitter)
        case CollectiveKernel():
            return CollectiveLowering(kernel, emitter)
        case VectorKernel() if CopyLowering.serves(kernel, emitter):
            return CopyLowering(kernel, emitter)
        case VectorKernel():
            return VectorLowering(kernel, emitter)
    raise AssertionError("scans are inlined before lowering")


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
