"""Vector ops that run on a product's sums while those are still in the accumulators."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

from systolica_hdl.isa import Segment

from ...ir import FLOAT32
from ..kernels.ir import Epilogue, Kernel, MatrixKernel, VectorKernel, View
from ..kernels.program import KernelProgram
from .allocation import allocate

MAX_OPERANDS = 2
"""Tensors that an epilogue may read beside the sums. Each takes staging from the products."""


def _fused(product: MatrixKernel, vector: VectorKernel) -> MatrixKernel | None:
    sums, how, ops = product.output.tensor, product.requantization, vector.ops
    names = [name for name, view in vector.views.items() if view.tensor is sums]
    if len(names) != 1 or vector.reduced or any(op.table is not None for op in ops):
        return None
    views = (product.output, vector.output, *vector.inputs)
    sizes = {math.prod(s) for v in views for s in (v.shape, v.tensor.shape)}
    if len(sizes) > 1 or not all(view.dense for view in views):
        return None
    if sums.dtype != FLOAT32:  # only a write to the buffer truncates, or rounds
        limits = np.iinfo(sums.dtype) if sums.dtype.kind in "iu" else None
        if not limits or how.low < limits.min or how.high > limits.max:
            return None
    others = {name: view.tensor for name, view in vector.views.items() if name not in names}
    epilogue = Epilogue(vector.layer, names[0], ops, others)
    if len(others) > MAX_OPERANDS or epilogue.temporaries > 1:
        return None
    output = View.of(vector.output.tensor, product.output.shape)
    return replace(product, output=output, epilogue=epilogue)


def fuse_epilogues(program: KernelProgram) -> KernelProgram:
    """Join a vector kernel to the product before it, if one of its tensors is spilled.

    The product's output then never exists, and the kernel's transfers overlap the products.
    A kernel on resident tensors does better apart: the scheduler fits it into idle time.
    """
    kernels, aliases, config = program.kernels, program.aliases, program.config
    if config.buffer_bytes < 256 * config.lanes:  # no room to stage for both at once
        return program
    readers = Counter(view.tensor for kernel in kernels for view in kernel.inputs)
    overlaid = {*aliases, *(holder for holder, _ in aliases.values())}
    updates = {state.after for state in program.states}  # they overwrite what the products may read
    unfused_placement = cache(lambda: allocate(program))

    def segment(view: View) -> Segment | None:
        place = unfused_placement().places.get(view.tensor)
        return place.segment if place else None

    result: list[Kernel] = []
    for kernel in kernels:
        product = result[-1] if result else None
        if (
            isinstance(product, MatrixKernel)
            and isinstance(kernel, VectorKernel)
            and not product.epilogue
            and readers[product.output.tensor] == 1
            and product.output.tensor not in overlaid
            and segment(product.output) != Segment.OUTPUT
            and kernel.output.tensor not in updates
            and Segment.WORK in map(segment, (kernel.output, *kernel.inputs))
            and (fused := _fused(product, kernel))
        ):
            result[-1] = fused
        else:
            result.append(kernel)
    return replace(program, kernels=result)
