"""Transpositions as work for the array.

The vector unit's lanes cannot reach each other's data, so it transposes one element in a cycle.
The array has two ways to move many at once:

- *Through the transposer.* The source enters as transposed weights, and each row of activations
  picks one row of those.
- *Interleaving.* A few planes, such as an image's colours, are multiplied by a permutation matrix.

Both work on bytes, so they move any type bit for bit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from systolica_hdl.config import Config

from ...ir import FLOAT32, Requantization, Tensor, VectorOp, Window, is_bfloat16
from ...numerics.formula import to_bfloat16
from ..loops import ceil_div, nest
from .ir import Kernel, MatrixKernel, VectorKernel, View, constant, size_bytes
from .program import KernelProgram

MIN_ELEMENTS = 2048
"""Fewer do not repay the latency of a product."""
MOST_CYCLES_PER_ELEMENT = 0.5
"""The array is used only if it is at least twice as fast as the vector unit."""


def contiguous_axis(kernel: Kernel) -> int | None:
    """If `kernel` is a copy that transposes: the axis along which its source is contiguous."""
    source = kernel.copied if isinstance(kernel, VectorKernel) else None
    if not source or len(source.shape) < 2 or source.is_contiguous(-1):
        return None
    axes = (
        axis for axis, size in enumerate(source.shape) if size > 1 and source.is_contiguous(axis)
    )
    return next(axes, None) if kernel.output.is_contiguous(-1) else None


def transpose_operand(kernel: VectorKernel, config: Config) -> list[Kernel]:
    """A transposition of bfloat16 for a product to read. The cells take those whole, which is twice
    as fast as in bytes. One that is better interleaved is left to `transpose_on_array`."""
    axis, size = contiguous_axis(kernel), math.prod(kernel.output.shape)
    assert axis is not None
    if size >= MIN_ELEMENTS and _interleaving_cycles(kernel, config) < min(
        _transposer_cycles(kernel, config) / 2, size * MOST_CYCLES_PER_ELEMENT
    ):
        return [kernel]
    return list(_through_transposer(kernel.layer, kernel.inputs[0], kernel.output, axis, config))


def transpose_on_array(program: KernelProgram) -> KernelProgram:
    """Give each large transposition to the array, in the way that takes the fewest cycles."""
    config, rewriter, kernels = program.config, _Rewriter(program), list[Kernel]()
    # What lies in an arena or belongs to a state has a place that other passes have arranged.
    arranged = {*program.arenas, *program.state_tensors}
    for kernel in program.kernels:
        if not isinstance(kernel, VectorKernel) or contiguous_axis(kernel) is None:
            kernels.append(kernel)
            continue
        source, output = kernel.inputs[0].tensor, kernel.output.tensor
        size = math.prod(kernel.output.shape)
        cycles = {
            rewriter.interleaved: _interleaving_cycles(kernel, config),
            rewriter.transposed: _transposer_cycles(kernel, config),
        }
        best = min(cycles, key=cycles.__getitem__)
        pays = size >= MIN_ELEMENTS and cycles[best] < size * MOST_CYCLES_PER_ELEMENT
        moves_bytes = source.dtype == output.dtype and not source.is_constant
        is_free = not arranged & {program.holder(source), program.holder(output)}
        kernels += best(kernel) if pays and moves_bytes and is_free else [kernel]
    return replace(program, kernels=kernels, aliases=rewriter.aliases)


def _transposer_cycles(kernel: VectorKernel, config: Config) -> float:
    """It reads one column of a tile in a cycle, and the vector unit then joins the bytes."""
    axis, shape, itemsize = contiguous_axis(kernel), kernel.output.shape, kernel.output.itemsize
    if not config.transposer or axis is None:
        return math.inf
    matrices = math.prod(shape) // shape[axis] // shape[-1]
    groups, rows = matrices * ceil_div(shape[-1], config.lanes), shape[axis] * itemsize
    reading = ceil_div(rows, config.array_size) * config.lanes
    return groups * (reading + rows + 2 * (itemsize - 1) * shape[axis])


def _interleaving_cycles(kernel: VectorKernel, config: Config) -> float:
    """Each plane takes a pass over every lane group of the interleaved bytes."""
    (source,), output, size = kernel.inputs, kernel.output, config.array_size
    planes, *outer = nest(output.shape, source.strides, output.strides)
    merged = planes.iterations * output.itemsize
    is_interleaving = len(outer) in (1, 2) and outer[0].strides == (output.itemsize, merged)
    if not is_interleaving or min(source.strides) < 0 or size < output.itemsize:
        return math.inf
    blocks = ceil_div(math.prod(loop.iterations for loop in outer) * output.itemsize, size)
    return planes.iterations * ceil_div(planes.iterations * size, config.lanes) * max(blocks, size)


def _through_transposer(
    layer: str, source: View, output: View, axis: int, config: Config
) -> Iterator[MatrixKernel]:
    """A copy as products with the source for weights, N of its rows at a time.

    The image is a single 1 amid padding, so each pixel picks one row of weights, from the last to
    the first. An identity matrix would not do: its zeros would turn infinities into NaNs.
    """
    size, floating = config.array_size, is_bfloat16(source.tensor.dtype)
    one = constant("one", to_bfloat16(np.ones(1, FLOAT32)) if floating else np.ones(1, np.uint8))
    whole, rest = divmod(output.shape[axis], size)
    others = [k for k in range(len(output.shape) - 1) if k != axis]

    def cut(view: View, first: int, tiles: int, rows: int) -> View:
        view = view.transposed((*others, axis, -1))
        *strides, down, across = view.strides
        shape = (*view.shape[:-2], tiles, 1, rows, view.shape[-1])
        offset = view.offset + first * down
        return View(view.tensor, shape, (*strides, size * down, 0, down, across), offset)

    for first, tiles, rows in (0, whole, size), (whole * size, 1, rest):
        if tiles and rows:
            weights, result = (cut(view, first, tiles, rows) for view in (source, output))
            *stack, _, _, columns = map(range, result.shape)
            strides = (*[0] * len(stack), *[one.itemsize] * 3)
            yield MatrixKernel(
                layer=layer,
                image=View(one.tensor, (*result.shape[:-3], 1, 1, 1), strides),
                weights=weights.transposed((*range(len(stack)), -1, -3, -2, -3)),
                output=result.box([*stack, range(1), range(rows)[::-1], columns]),
                window=Window(size=(1, rows), before=(0, rows - 1)),
                requantization=Requantization.of_floats() if floating else Requantization(),
            )


class _Rewriter:
    """Rewrites copies as work on bytes, and collects the `aliases` through which it sees those."""

    def __init__(self, program: KernelProgram) -> None:
        self._config, self.aliases = program.config, dict(program.aliases)

    def _retyped(self, view: View, dtype: DTypeLike) -> View:
        """A view of the same bytes as another type."""
        tensor, dtype = view.tensor, np.dtype(dtype)
        alias = Tensor(f"{tensor.name}.{dtype}", (size_bytes(tensor) // dtype.itemsize,), dtype)
        self.aliases[alias] = self.aliases.get(tensor, (tensor, 0))
        return replace(view, tensor=alias)

    def interleaved(self, kernel: VectorKernel) -> Iterator[Kernel]:
        """A convolution, whose image has a row for each plane and a pixel for each block of it."""
        (source,), output, itemsize = kernel.inputs, kernel.output, kernel.output.itemsize
        planes, along, *outer = nest(output.shape, source.strides, output.strides)
        count, (batch, (per_image, per_output)) = planes.iterations, next(iter(outer), (1, (0, 0)))
        source, output = self._retyped(source, np.uint8), self._retyped(output, np.uint8)
        size = self._config.array_size
        whole, rest = divmod(along.iterations * itemsize, size)
        for first, blocks, block in (0, whole, size), (whole * size, 1, rest):
            if not (blocks and block):
                continue
            by_plane = np.eye(count * block, dtype=np.uint8).reshape(
                count, -1, itemsize, count * block
            )
            permutation = by_plane.swapaxes(0, 1).reshape(count * block, count, 1, block)
            yield MatrixKernel(
                layer=kernel.layer,
                image=View(
                    source.tensor,
                    (batch, count, blocks, block),
                    (per_image, planes.strides[0], block, 1),
                    source.offset + first,
                ),
                weights=constant("weights", permutation),
                output=View(
                    output.tensor,
                    (batch, 1, blocks, count * block),
                    (per_output, 0, count * block, 1),
                    output.offset + count * first,
                ),
                window=Window(size=(count, 1)),
                requantization=Requantization(),
            )

    def transposed(self, kernel: VectorKernel) -> Iterator[Kernel]:
        """Each byte of an element comes out in a row of its own, and those rows are then joined."""
        (source,), output, axis = kernel.inputs, kernel.output, contiguous_axis(kernel)
        assert axis is not None
        layer, itemsize = kernel.layer, output.itemsize
        shape = [size * itemsize if k == axis else size for k, size in enumerate(output.shape)]
        strides = tuple(1 if k == axis else stride for k, stride in enumerate(source.strides))
        source = replace(self._retyped(source, np.uint8), shape=tuple(shape), strides=strides)
        output = self._retyped(output, f"i{itemsize}")
        rows = View.of(Tensor(f"{layer}:bytes", tuple(shape), np.dtype(np.uint8)))
        yield from _through_transposer(
            layer, source, rows if itemsize > 1 else output, axis, self._config
        )
        if itemsize == 1:
            return
        views: dict[Tensor, View] = {}
        for byte in reversed(range(itemsize)):
            box = [range(n)[byte::itemsize] if k == axis else range(n) for k, n in enumerate(shape)]
            view = self._retyped(rows.box(box), np.uint8 if views else np.int8)
            views[view.tensor] = view
        highest, *lower = views
        joined: Tensor | VectorOp = highest
        for plane in lower:
            joined = VectorOp(joined, multiplier=256, offset=plane)
        assert isinstance(joined, VectorOp)
        yield VectorKernel(layer=layer, result=joined, views=views, output=output)
