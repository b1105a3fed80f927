"""Copy elision: a contiguous slice, or part of a concatenation, lies inside the whole tensor."""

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


def _hoist_partial_copies(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Move each copy into part of a tensor up to where its source is made, which frees that."""
    written: dict[Tensor, int] = {}
    times = []
    for at, kernel in enumerate(kernels):
        source = None if _is_whole(kernel.output) else _copied(kernel)
        times.append(written.get(source.tensor, at) if source else at)
        written[kernel.output.tensor] = at
    return [kernels[at] for at in sorted(range(len(kernels)), key=times.__getitem__)]


def remove_copies(program: KernelProgram) -> KernelProgram:
    """Replace copies between contiguous bytes with aliases.

    A tensor is written once, so its aliases keep their values. States change, and so have none.
    """
    kernels, states = program.kernels, program.state_tensors
    external = {*program.inputs, *program.outputs}
    readers = Counter(view.tensor for kernel in kernels for view in kernel.inputs)
    aliases: dict[Tensor, tuple[Tensor, int]] = {}

    def try_alias(source: View, output: View) -> bool:
        """Lay one side of a copy inside the other, and return whether that was possible."""
        old, new = source.tensor, output.tensor
        if old.data is not None or {old, new} & states or not (source.dense and output.dense):
            return False
        if _is_whole(output) and new not in external:
            aliases[new] = (old, source.offset)
            return True
        # A part that others read must_stay out of external memory, where they would wait for it.
        must_stay = old in external or old in aliases or (new in external and readers[old] > 1)
        if _is_whole(source) and not must_stay:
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
        for kernel in _hoist_partial_copies(kernels)
        if not ((source := _copied(kernel)) and try_alias(source, kernel.output))
    ]
    return replace(program, kernels=needed, aliases={x: resolved(x) for x in aliases})
