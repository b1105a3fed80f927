"""Copies that need no instructions, because one tensor can lie inside another."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...ir import Tensor
from ..kernels.ir import Kernel, VectorKernel, View, size_bytes
from ..kernels.program import KernelProgram


def _copied(kernel: Kernel) -> View | None:
    """What `kernel` reads, if all it does is to copy those bytes."""
    source = kernel.copied if isinstance(kernel, VectorKernel) else None
    return source if source and source.tensor.dtype == kernel.output.tensor.dtype else None


def _is_whole(view: View) -> bool:
    return math.prod(view.shape) * view.itemsize == size_bytes(view.tensor)


def _gathered_early(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Copy each part of a tensor as soon as it is made, so that the parts need not all be kept."""
    written: dict[Tensor, int] = {}
    times = []
    for at, kernel in enumerate(kernels):
        source = None if _is_whole(kernel.output) else _copied(kernel)
        times.append(written.get(source.tensor, at) if source else at)
        written[kernel.output.tensor] = at
    return [kernels[at] for at in sorted(range(len(kernels)), key=times.__getitem__)]


def remove_copies(program: KernelProgram) -> KernelProgram:
    """The kernels without the copies between contiguous bytes, and the aliases that replace them.

    A tensor is written once, so its aliases keep their values. States are not, and have none.
    """
    kernels, changing = program.kernels, program.state_tensors
    external = {*program.inputs, *program.outputs}
    readers = Counter(view.tensor for kernel in kernels for view in kernel.inputs)
    aliases: dict[Tensor, tuple[Tensor, int]] = {}

    def aliased(source: View, output: View) -> bool:
        old, new = source.tensor, output.tensor
        if old.data is not None or {old, new} & changing or not (source.dense and output.dense):
            return False
        if _is_whole(output) and new not in external:
            aliases[new] = (old, source.offset)
            return True
        # A part that others read stays out of external memory, where they would wait for it.
        stays = old in external or old in aliases or (new in external and readers[old] > 1)
        if _is_whole(source) and not stays:
            aliases[old] = (new, output.offset)
            return True
        return False

    def resolved(tensor: Tensor) -> tuple[Tensor, int]:
        offset = 0
        while tensor in aliases:
            tensor, more = aliases[tensor]
            offset += more
        return tensor, offset

    needed = [
        kernel
        for kernel in _gathered_early(kernels)
        if not ((source := _copied(kernel)) and aliased(source, kernel.output))
    ]
    return replace(program, kernels=needed, aliases={x: resolved(x) for x in aliases})
