"""A part of a concatenation that is not contiguous, written in its place by those that make it.

`memory/aliases.py` does the same for a contiguous part, which needs no other strides.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from ...ir import Tensor
from ..loops import nest
from .ir import Kernel, MatrixKernel, VectorKernel, View
from .program import KernelProgram


def _in_place(view: View, part: View) -> View | None:
    """`view`, if its dense tensor lay at `part`: as runs of bytes, at equal distances."""
    loops = nest(part.shape, part.strides)
    if len(loops) != 2 or loops[0].strides != (part.itemsize,):
        return None
    run, (pitch,) = loops[0].iterations * part.itemsize, loops[1].strides
    strides = [step if step % run else step // run * pitch for step in view.strides]
    reach = sum(
        (n - 1) * step for n, step in zip(view.shape, view.strides, strict=True) if step % run
    )
    runs, within = divmod(view.offset, run)
    if min(view.strides, default=0) < 0 or within + reach >= run:
        return None
    return View(part.tensor, view.shape, tuple(strides), part.offset + runs * pitch + within)


def _is_as_quick(kernel: Kernel, output: View, lanes: int) -> bool:
    """Whether `kernel` loses nothing by writing there, where no lanes span two pixels."""
    if isinstance(kernel, MatrixKernel):
        channels, is_depthwise = output.shape[-1], kernel.groups == output.shape[-1]
        is_wide = channels % lanes == 0 or channels >= (lanes if is_depthwise else 2 * lanes)
        return is_wide and not kernel.stacked and output.is_contiguous(-1)
    if not isinstance(kernel, VectorKernel) or not output.is_contiguous(-1):
        return False
    width = math.prod(loop.iterations for loop in nest(output.shape, output.strides)[:1])
    return bool(kernel.reduced) or not kernel.output.dense or width % lanes == 0


def write_in_place(program: KernelProgram) -> KernelProgram:
    """Drop a copy into part of a tensor, if nothing else reads its source."""
    kernels = dict(enumerate(program.kernels))
    readers = Counter(view.tensor for kernel in program.kernels for view in kernel.inputs)
    readers.update((*program.outputs, *program.state_tensors))
    writers: dict[Tensor, list[int]] = defaultdict(list)

    def moved_writers(copy: Kernel) -> dict[int, Kernel]:
        source, part = copy.copied if isinstance(copy, VectorKernel) else None, copy.output
        if not source or readers[source.tensor] > 1 or source != View.of(source.tensor, part.shape):
            return {}
        if source.tensor.dtype != part.tensor.dtype or math.prod(part.shape) != source.tensor.size:
            return {}
        moved: dict[int, Kernel] = {}
        for at in writers[source.tensor]:
            writer = kernels[at]
            output = _in_place(writer.output, part)
            if not output or not _is_as_quick(writer, output, program.config.lanes):
                return {}
            moved[at] = replace(writer, output=output)
        return moved

    for index, kernel in enumerate(program.kernels):
        if moved := moved_writers(kernel):
            del kernels[index]
        for at, writer in (moved or {index: kernel}).items():
            kernels[at] = writer
            writers[kernel.output.tensor].append(at)
    return replace(program, kernels=list(kernels.values()))
