"""Sums and maxima along any axes, as vector kernels.

The vector unit reduces over time, each lane by itself, and never across lanes. So a long row is
first *folded*: each lane reduces every n-th element, and then one lane reduces those n results.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cache

from systolica_hdl.isa import Reduction

from ...ir import FLOAT32, INT32, Requantization, Tensor, VectorOp
from ...ops.reduce import VectorReduce
from ..timing import ACTIVATE_LATENCY
from .ir import ReduceOp, VectorKernel, View


@cache
def _best_fold(rows: int, length: int, most: int) -> tuple[int, int]:
    """The cycles of the best way to reduce the rows, and the number of partial results, up to
    `most`, that it first folds each into. 1 means no fold."""

    def cycles(fold: int) -> int:
        iterations, rest = divmod(length, fold)
        # What is left over takes an instruction more, to copy it behind the partial results.
        folding = rows * (iterations + bool(rest)) + (1 + bool(rest)) * ACTIVATE_LATENCY
        return folding + _best_fold(rows, fold + rest, most)[0]

    folds = range(2, min(most, length // 2) + 1)
    return min([(rows * length, 1), *((cycles(fold), fold) for fold in folds)])


def reduce_axes(
    op: VectorReduce, source: View, output: Tensor, layer: str, lanes: int
) -> Iterator[VectorKernel]:
    """Reduce each run of adjacent axes in turn, the outermost first, through temporaries."""
    sizes, tensor, each = source.shape, source.tensor, op.each
    identity = Requantization.of_floats() if each.arithmetic else Requantization()
    wide = FLOAT32 if each.arithmetic else INT32
    if (
        op.reduction == Reduction.MAX
        and vars(each) == vars(Requantization())
        and output.dtype == tensor.dtype
    ):
        wide = tensor.dtype  # a maximum needs no more bits, and fewer are read faster
    long_axes = [axis for axis, size in enumerate(sizes) if size > 1]
    runs = [
        list(run) for inside, run in itertools.groupby(long_axes, op.axes.__contains__) if inside
    ]

    def kernel(result: VectorOp, view: View, into: View) -> VectorKernel:
        reduced = view.shape[len(into.shape) :]
        return VectorKernel(
            layer=layer, result=result, views={view.tensor: view}, output=into, reduced=reduced
        )

    for run in runs or [[]]:
        first, past = (run[0], run[-1] + 1) if run else (0, 0)
        outer = math.prod(size for axis, size in enumerate(sizes[:first]) if axis not in op.axes)
        length, inner = math.prod(sizes[first:past]), math.prod(sizes[past:])
        while (fold := _best_fold(outer, length, lanes // inner)[1]) > 1:
            (iterations, rest), width = divmod(length, fold), fold * inner
            flat = View.of(tensor, (outer, length * inner))
            partial = View.of(Tensor(f"{layer}.partial", (outer, (fold + rest) * inner), wide))
            strides = (flat.strides[0], flat.itemsize, width * flat.itemsize)
            folded = View(tensor, (outer, width, iterations), strides)
            into = partial.placed((0, 0), (outer, width))
            yield kernel(ReduceOp.of(tensor, each, op.reduction), folded, into)
            if rest:
                leftover = flat.placed((0, iterations * width), (outer, rest * inner))
                yield kernel(each.of(tensor), leftover, partial.placed((0, width), leftover.shape))
            tensor, length, each = partial.tensor, fold + rest, identity
        result: VectorOp = ReduceOp.of(tensor, each, op.reduction)
        rows = View.of(tensor, (outer, length, inner)).transposed((0, 2, 1))
        tensor, each = Tensor(f"{layer}.partial", (outer, inner), wide), identity
        if not runs or run is runs[-1]:
            tensor, result = output, op.finish.of(result) if op.finish else result
        yield kernel(result, rows, View.of(tensor, (outer, inner)))
