"""A vector op and the reduction of its values, as one kernel that never stores those."""

from collections import Counter
from dataclasses import replace

from ...ir import FLOAT32, INT32, Requantization, Tensor, VectorOp
from ..loops import nest
from .ir import Kernel, ReduceOp, VectorKernel, View
from .program import KernelProgram


def _same_elements(operand: View, values: View, read: View) -> View | None:
    """The elements of `operand` from which those `read` of the dense `values` are computed.

    There is such a view if each loop over the two is made of whole axes of `read`.
    """
    loops, strides = nest(values.shape, values.strides, operand.strides), list[int]()
    reached = [0] * len(loops)
    for size, step in zip(read.shape, read.strides, strict=True):
        along = [k for k, loop in enumerate(loops) if size > 1 and step % loop.strides[0] == 0]
        steps = step // loops[along[-1]].strides[0] if along else 0
        strides.append(steps and steps * loops[along[-1]].strides[1])
        if along:
            reached[along[-1]] += (size - 1) * steps
    if read.offset or any(n >= loop.iterations for n, loop in zip(reached, loops, strict=True)):
        return None
    return View(operand.tensor, read.shape, tuple(strides), operand.offset)


def _fused(first: VectorKernel, then: VectorKernel) -> VectorKernel | None:
    values, op, total = first.output.tensor, first.result, then.ops[0]
    if first.reduced or len(first.ops) > 1 or op.table is not None:
        return None
    if not isinstance(total, ReduceOp) or list(then.views) != [values]:
        return None
    if values.dtype != (FLOAT32 if op.arithmetic else INT32) or (op.arithmetic and op.function):
        return None
    unchanged = Requantization.of_floats() if op.arithmetic else Requantization()
    if vars(total) != vars(ReduceOp.of(values, unchanged, total.reduction)):
        return None
    if first.output != View.of(values, first.output.shape):
        return None
    read = then.views[values]
    views = {name: _same_elements(view, first.output, read) for name, view in first.views.items()}
    if not all(views.values()):
        return None
    result: VectorOp = ReduceOp(**vars(op), reduction=total.reduction)
    for finish in then.ops[1:]:
        result = replace(finish, source=result)
    return replace(then, result=result, views={x: view for x, view in views.items() if view})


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
