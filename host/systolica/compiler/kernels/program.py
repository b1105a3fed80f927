"""A whole model in the kernel IR, and the rules that the compiler checks after each pass on it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakSet

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError

from ...ir import State, Tensor, Unsupported, require
from ...ir.printer import print_record
from .ir import Kernel, VectorKernel, View, size_bytes


class Cursor(NamedTuple):
    """Some rows of `cache`, from one that only the chip knows: the program's position or,
    `in_scan`, the start of a scan's current block."""

    cache: Tensor
    in_scan: bool = False


class ScanLoop(NamedTuple):
    """The kernels that repeat for each block of a scan."""

    kernels: range
    block: int
    reach: int


@dataclass(frozen=True)
class KernelProgram:
    """Kernels in an order in which they can run on `config`.

    `inputs` and `outputs` hold the bytes of the model's, in the same order. `aliases` maps each
    tensor that has no bytes of its own to the tensor that holds it, and its offset there.
    `arenas` hold the strips of kernels that take turns, and must lie in the buffer.
    `cursors` are the tensors that move along a cache, and `position` is the input that moves them.
    If it `shares_constants` with other programs, their layout must not depend on its tiling.
    """

    config: Config
    kernels: Sequence[Kernel]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    states: tuple[State, ...] = ()
    aliases: Mapping[Tensor, tuple[Tensor, int]] = field(default_factory=dict)
    arenas: tuple[Tensor, ...] = ()
    cursors: Mapping[Tensor, Cursor] = field(default_factory=dict)
    position: Tensor | None = None
    loops: tuple[ScanLoop, ...] = ()
    shares_constants: bool = False

    @property
    def state_tensors(self) -> set[Tensor]:
        """The tensors whose bytes change, or outlive the run."""
        states = (tensor for state in self.states for tensor in (state.before, state.after))
        return {*states, *self.cursors}

    def holder(self, tensor: Tensor) -> Tensor:
        """The tensor that owns the bytes of `tensor`: itself, unless it is an alias."""
        return self.aliases[tensor][0] if tensor in self.aliases else tensor


_well_formed = WeakSet[Kernel]()
"""Kernels do not change, so one that several passes keep is checked once."""


def verify_kernels(program: KernelProgram) -> None:
    """Check that views stay inside their tensors, that a tensor is written before it is read, and
    that each vector op has operands that one `activate` can fetch."""
    given = {*program.inputs, *(state.before for state in program.states)}
    written = Counter[Tensor]()  # bytes so far, by holder

    def has_value(tensor: Tensor) -> bool:
        holder = program.holder(tensor)
        is_there = holder.is_constant or holder in given or holder in program.cursors
        return is_there or written[holder] >= size_bytes(tensor)

    for kernel in program.kernels:
        output, holder = kernel.output, program.holder(kernel.output.tensor)
        try:
            if kernel not in _well_formed:
                _require_well_formed(kernel)
            for view in kernel.inputs:
                require(has_value(view.tensor), f"it reads {view.tensor.name} before it is written")
            require(holder not in given and not holder.is_constant, f"{holder.name} is read-only")
        except Unsupported as problem:
            where = f"layer {kernel.layer} has an invalid {type(kernel).__name__}"
            raise SystolicaError(f"{where}: {problem}") from problem
        written[holder] += math.prod(output.shape) * output.itemsize
    for tensor in (*program.outputs, *(state.after for state in program.states)):
        if not has_value(tensor):
            raise SystolicaError(f"the kernels do not write all of {tensor.name}")


def _require_well_formed(kernel: Kernel) -> None:
    for view in (*kernel.inputs, kernel.output):
        require(_is_inside(view), f"a view reaches outside {view.tensor.name}")
    if isinstance(kernel, VectorKernel):
        shape = kernel.output.shape + kernel.reduced
        require(all(view.shape == shape for view in kernel.inputs), f"an input is not {shape}")
        for operands in (op.operands for op in kernel.ops):
            require(len(operands) <= 2, f"an op has {len(operands)} operands, of at most 2")
            tensors = (x for x in operands if isinstance(x, Tensor))
            require(all(x in kernel.views for x in tensors), "an op reads a tensor with no view")
    _well_formed.add(kernel)


def _is_inside(view: View) -> bool:
    spans = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    first = view.offset + sum(span for span in spans if span < 0)
    last = view.offset + sum(span for span in spans if span > 0)
    return first >= 0 and last + view.itemsize <= size_bytes(view.tensor)


def print_kernels(program: KernelProgram) -> str:
    return "\n".join(map(print_record, program.kernels))
