"""Float operands of products as bfloat16, and transpositions of those by the array."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from systolica_hdl.config import Config

from ...ir import FLOAT32, Requantization, Tensor, Window, dtype_named, is_bfloat16
from ...numerics.formula import to_bfloat16
from .ir import Kernel, MatrixKernel, VectorKernel, View, copy
from .program import KernelProgram


def _transposed_axis(kernel: Kernel, config: Config) -> int | None:
    """If `kernel` is a copy that the array could transpose: the source's contiguous axis."""
    can = config.transposer and config.bfloat16
    source = kernel.copied if isinstance(kernel, VectorKernel) and can else None
    if not source or len(source.shape) < 2 or source.is_contiguous(-1):
        return None
    axes = (
        axis for axis, size in enumerate(source.shape) if size > 1 and source.is_contiguous(axis)
    )
    return next(axes, None) if kernel.output.is_contiguous(-1) else None


def _transposition(kernel: VectorKernel, axis: int, size: int) -> Iterator[MatrixKernel]:
    """A copy as products with the source for weights, `size` of its rows at a time.

    The image is a single 1 amid padding, so each pixel picks one row of weights, from the last to
    the first. An identity matrix would not do: its zeros would turn infinities into NaNs.
    """
    one = Tensor.constant("one", to_bfloat16(np.ones(1, FLOAT32)))
    whole, rest = divmod(kernel.output.shape[axis], size)
    others = [k for k in range(len(kernel.output.shape) - 1) if k != axis]

    def cut(view: View, first: int, tiles: int, rows: int) -> View:
        view = view.transposed((*others, axis, -1))
        *strides, down, across = view.strides
        shape = (*view.shape[:-2], tiles, 1, rows, view.shape[-1])
        offset = view.offset + first * down
        return View(view.tensor, shape, (*strides, size * down, 0, down, across), offset)

    for first, tiles, rows in (0, whole, size), (whole * size, 1, rest):
        if tiles and rows:
            source, output = (cut(v, first, tiles, rows) for v in (*kernel.inputs, kernel.output))
            *stack, _, _, columns = map(range, output.shape)
            yield MatrixKernel(
                layer=kernel.layer,
                image=View(one, (*output.shape[:-3], 1, 1, 1), (*[0] * len(stack), 2, 2, 2)),
                weights=source.transposed((*range(len(stack)), -1, -3, -2, -3)),
                output=output.box([*stack, range(1), range(rows)[::-1], columns]),
                window=Window(size=(1, rows), before=(0, rows - 1)),
                requantization=Requantization.of_floats(),
            )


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
                and (axis := _transposed_axis(kernel, config)) is not None
            ):
                source = operand(kernel.inputs[0], layer)
                result += _transposition(
                    copy(layer, source, kernel.output), axis, config.array_size
                )
            case VectorKernel():
                views = {name: stored(view) for name, view in kernel.views.items()}
                result.append(replace(kernel, views=views))
            case _:
                result.append(kernel)
    return replace(program, kernels=result)
