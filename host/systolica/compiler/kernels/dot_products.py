"""A vector op and the reduction of its values, as one kernel that never stores those."""

from collections import Counter
from dataclasses import replace

from ...ir import INT32, Tensor, VectorOp
from .ir import Kernel, ReduceOp, VectorKernel, View
from .program import KernelProgram


def _fused(first: VectorKernel, then: VectorKernel) -> VectorKernel | None:
    values, op, total = first.output.tensor, first.result, then.ops[0]
    if first.reduced or len(first.ops) > 1 or values.dtype != INT32 or op.table is not None:
        return None
    if not isinstance(total, ReduceOp) or list(then.views) != [values] or op.arithmetic:
        return None
    if vars(total) != vars(ReduceOp(values, reduction=total.reduction)):
        return None
    if first.output != View.of(values, first.output.shape):
        return None
    if not all(view.dense for view in first.inputs):
        return None
    read = then.views[values]

    def in_place_of_values(view: View) -> View:
        strides = tuple(stride // read.itemsize * view.itemsize for stride in read.strides)
        offset = view.offset + read.offset // read.itemsize * view.itemsize
        return View(view.tensor, read.shape, strides, offset)

    result: VectorOp = ReduceOp(**vars(op), reduction=total.reduction)
    for finish in then.ops[1:]:
        result = replace(finish, source=result)
    views = {name: in_place_of_values(view) for name, view in first.views.items()}
    return replace(then, result=result, views=views)


def fuse_reductions(program: KernelProgram) -> KernelProgram:
    """Join a kernel of one op to the reduction after it, if nothing else reads its result."""
    readers = Counter[Tensor](view.tensor for kernel in program.kernels for view in kernel.inputs)
    readers.update(program.outputs)
    kernels: list[Kernel] = []
    for kernel in program.kernels:
        first = kernels[-1] if kernels else None
        if (
            isinstance(first, VectorKernel)
            and isinstance(kernel, VectorKernel)
            and readers[first.output.tensor] == 1
            and (fused := _fused(first, kernel))
        ):
            kernels[-1] = fused
        else:
            kernels.append(kernel)
    return replace(program, kernels=kernels)
