"""Float operands of products as bfloat16."""

from dataclasses import replace
from functools import cache

from ...ir import FLOAT32, Tensor, dtype_named, is_bfloat16
from ...numerics.formula import to_bfloat16
from .ir import Kernel, MatrixKernel, VectorKernel, View, copy
from .program import KernelProgram
from .transposes import contiguous_axis, transpose_operand


def narrow(program: KernelProgram) -> KernelProgram:
    """Store as bfloat16 what only products read, and give them a rounded copy of the rest.

    No result changes, as a product would round its operands anyway.
    """
    kernels, config = program.kernels, program.config
    exact = {
        *program.inputs,
        *program.outputs,
        *program.state_tensors,
        *(k.output.tensor for k in kernels if not isinstance(k, VectorKernel | MatrixKernel)),
    }
    for kernel in reversed(kernels):
        passes_on = (
            isinstance(kernel, VectorKernel) and kernel.copied and kernel.output.tensor not in exact
        )
        if not passes_on and not isinstance(kernel, MatrixKernel):
            exact.update(view.tensor for view in kernel.inputs)

    @cache
    def twin(tensor: Tensor) -> Tensor:
        data = None if tensor.data is None else to_bfloat16(tensor.data)
        return Tensor(f"{tensor.name}.bf16", tensor.shape, dtype_named("bfloat16"), data)

    def halved(view: View) -> View:
        if view.tensor.dtype != FLOAT32:
            return view
        return View(
            twin(view.tensor), view.shape, tuple(s // 2 for s in view.strides), view.offset // 2
        )

    def stored(view: View) -> View:
        return view if view.tensor in exact else halved(view)

    result: list[Kernel] = []
    rounded = set[Tensor]()

    def operand(view: View, layer: str) -> View:
        tensor = view.tensor
        if (
            tensor.dtype == FLOAT32
            and tensor.data is None
            and tensor in exact
            and tensor not in rounded
        ):
            result.append(copy(layer, View.of(tensor), View.of(twin(tensor))))
            rounded.add(tensor)
        return halved(view)

    for kernel in kernels:
        kernel, layer = replace(kernel, output=stored(kernel.output)), kernel.layer
        match kernel:
            case MatrixKernel():
                image, weights = operand(kernel.image, layer), operand(kernel.weights, layer)
                result.append(replace(kernel, image=image, weights=weights))
            case VectorKernel() if (
                is_bfloat16(kernel.output.tensor.dtype)
                and config.transposer
                and config.bfloat16
                and contiguous_axis(kernel) is not None
            ):
                source = operand(kernel.inputs[0], layer)
                result += transpose_operand(copy(layer, source, kernel.output), config)
            case VectorKernel():
                views = {name: stored(view) for name, view in kernel.views.items()}
                result.append(replace(kernel, views=views))
            case _:
                result.append(kernel)
    return replace(program, kernels=result)
