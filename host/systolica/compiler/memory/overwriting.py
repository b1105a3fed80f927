"""Elementwise kernels that write over an operand which nothing reads later."""

import math
from dataclasses import replace

from ...ir import FLOAT32, Tensor
from ..kernels.ir import VectorKernel, View, size_bytes
from ..kernels.program import KernelProgram

_LEAST_SHARE = 16
"""Only a tensor of at least this part of the buffer is worth it. Shared bytes tie kernels together,
and a small tensor does better where there is room for it."""


def overwrite_operands(program: KernelProgram) -> KernelProgram:
    """Make a large float result an alias of such an operand, as a residual sum is of its stream."""
    aliases = dict(program.aliases)
    fixed = {*program.inputs, *program.outputs, *program.state_tensors, *program.arenas}
    uses = [[program.holder(v.tensor) for v in (*k.inputs, k.output)] for k in program.kernels]
    last = {tensor: at for at, used in enumerate(uses) for tensor in used}
    first = {tensor: at for at, used in reversed([*enumerate(uses)]) for tensor in used}
    overwritten: dict[Tensor, Tensor] = {}

    def is_whole(view: View) -> bool:
        tensor = view.tensor
        is_own = not (tensor in fixed or tensor in aliases or tensor.is_constant)
        return is_own and view.dense and math.prod(view.shape) == tensor.size and view.itemsize == 4

    for at, kernel in enumerate(program.kernels):
        output = kernel.output
        if not isinstance(kernel, VectorKernel) or kernel.reduced or output.tensor.dtype != FLOAT32:
            continue
        is_large = size_bytes(output.tensor) * _LEAST_SHARE >= program.config.buffer_bytes
        if not (is_large and is_whole(output) and first[output.tensor] == at):
            continue
        for view in kernel.inputs:
            alike = (
                each == view for each in kernel.inputs if program.holder(each.tensor) is view.tensor
            )
            if is_whole(view) and last[view.tensor] == at and all(alike):
                overwritten[output.tensor] = overwritten.get(view.tensor, view.tensor)
                break
    aliases = {x: (overwritten.get(root, root), offset) for x, (root, offset) in aliases.items()}
    return replace(program, aliases=aliases | {x: (root, 0) for x, root in overwritten.items()})
