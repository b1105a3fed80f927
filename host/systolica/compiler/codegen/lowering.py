"""Kernels as one sequential program. All are tiled first, so its length is known in advance."""

from collections import deque
from collections.abc import Iterable
from typing import Protocol

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Activate, Rounding

from ..kernels.ir import (
    CollectiveKernel,
    Contraction,
    Convolution,
    GatherKernel,
    Kernel,
    VectorKernel,
)
from ..kernels.program import KernelProgram
from ..limits import require_instructions
from ..machine.ir import MachineProgram, Task
from ..memory.allocation import Placement
from .collectives import CollectiveLowering
from .contractions import ContractionLowering
from .emitter import Emitter
from .gather import GatherLowering
from .products import ConvolutionLowering
from .staging import load_constant
from .vector import VectorLowering


class Lowering(Protocol):
    """A kernel that has its tiles and its staging slots, and has emitted nothing yet."""

    instructions: int
    """About how many `run` emits. A transfer that must be cut up counts once."""

    def run(self) -> None: ...


def lower(program: KernelProgram, placement: Placement, programs: int) -> MachineProgram:
    kernels, config = program.kernels, program.config
    emitter = Emitter(config, placement)
    scopes = list(zip(kernels, placement.floors, placement.kept, strict=True))
    lowerings, count = deque[Lowering](), 0
    for (kernel, floor, kept), follower in zip(scopes, (*kernels[1:], None), strict=False):
        emitter.begin(kernel.layer, floor, kept)
        lowerings.append(_tiled(kernel, follower, emitter))
        count += lowerings[-1].instructions
        require_instructions(count, kernel.layer, programs)

    loaded = set[bytes]()
    for kernel, floor, kept in scopes:
        emitter.begin(kernel.layer, floor, kept)
        for data, address in kept.items():
            if data not in loaded:
                load_constant(emitter, data, address)
                loaded.add(data)
        lowerings.popleft().run()
    if not config.float_requantization:
        _refuse_float_rounding(emitter.tasks)
    return MachineProgram(config, emitter.tasks, bytes(emitter.constants))


def _tiled(kernel: Kernel, follower: Kernel | None, emitter: Emitter) -> Lowering:
    match kernel:
        case Convolution():
            return ConvolutionLowering(kernel, emitter, _beats(follower, kernel))
        case Contraction():
            return ContractionLowering(kernel, emitter)
        case GatherKernel():
            return GatherLowering(kernel, emitter)
        case CollectiveKernel():
            return CollectiveLowering(kernel, emitter)
        case VectorKernel():
            return VectorLowering(kernel, emitter)


def _beats(follower: Kernel | None, conv: Convolution) -> int:
    """The fetches that a lane program right after `conv` makes for each vector of its output."""
    if not isinstance(follower, VectorKernel) or follower.reduced:
        return 0
    if all(view.tensor is not conv.output.tensor for view in follower.inputs):
        return 0
    return sum(len(step.operands) for step in follower.ops)


def _refuse_float_rounding(tasks: Iterable[Task]) -> None:
    for task in tasks:
        if isinstance(task.instruction, Activate) and task.instruction.rounding == Rounding.FLOAT:
            raise SystolicaError(
                f"layer {task.layer} rounds as float32 does, and this chip cannot; "
                "set float_requantization=true"
            )
