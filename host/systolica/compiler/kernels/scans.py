"""Each scan's body in its place among the other kernels, once all passes are done with both."""

from dataclasses import replace

import numpy as np

from ...ir import Tensor
from .ir import Kernel, ScanKernel, View, constant, copy
from .program import Cursor, KernelProgram, ScanLoop


def inline_scans(program: KernelProgram) -> KernelProgram:
    """The body's inputs and its output become aliases of the scan's, and its blocks cursors. Its
    states become plain tensors, which are reset before the loop."""
    kernels, loops = list[Kernel](), list[ScanLoop]()
    aliases, cursors, arenas = dict(program.aliases), dict(program.cursors), list(program.arenas)
    for kernel in program.kernels:
        if not isinstance(kernel, ScanKernel):
            kernels.append(kernel)
            continue
        body, scan = kernel.body, kernel.scan
        for index, (inner, outer) in enumerate(zip(body.inputs, kernel.inputs, strict=True)):
            if index < scan.caches:
                cursors[inner] = Cursor(outer.tensor, in_scan=True)
            else:
                aliases[inner] = outer.tensor, 0
        aliases[body.outputs[0]] = kernel.output.tensor, 0
        for state in body.states:
            first = constant("reset", np.asarray(state.reset, state.before.dtype))
            target = View.of(state.before)
            kernels.append(copy(kernel.layer, first.broadcast(target.shape), target))
            aliases[state.after] = state.before, 0
        aliases |= body.aliases
        arenas += body.arenas
        repeated = range(len(kernels), len(kernels) + len(body.kernels))
        loops.append(ScanLoop(repeated, scan.block, scan.reach))
        kernels += (replace(inner, layer=kernel.layer) for inner in body.kernels)

    def resolved(tensor: Tensor, offset: int) -> tuple[Tensor, int]:
        while tensor in aliases:
            tensor, more = aliases[tensor]
            offset += more
        return tensor, offset

    return replace(
        program,
        kernels=kernels,
        aliases={x: resolved(x, 0) for x in aliases},
        cursors=cursors,
        arenas=tuple(arenas),
        loops=tuple(loops),
    )
