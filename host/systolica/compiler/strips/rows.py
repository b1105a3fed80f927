"""Kernels as sequences of rows, which can run a few at a time.

A tensor is row-major, so some of its rows are a range of its bytes. All that the planning of strips
knows of a kernel is which bytes each of its rows writes and reads. So it treats a convolution, a
pool's border, a part of a concatenation and a resize alike.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...ir import Tensor, Window
from ..kernels.ir import Kernel, MatrixKernel, VectorKernel, View, constant, size_bytes
from ..kernels.program import KernelProgram
from ..loops import nest

MAX_ROWS = 1 << 20
"""A kernel with more rows than this is left whole, since planning lists them all."""


def row_counts(tensor: Tensor) -> tuple[int, int]:
    """How many images `tensor` has, and how many rows in each.

    Those are its first two axes if it is NHWC, and otherwise the first two that are longer than 1.
    """
    axes = tensor.shape[:2] if tensor.rank == 4 else [n for n in tensor.shape[:-1] if n > 1][:2]
    images, rows = (1, 1, *axes)[-2:]
    return images, rows


def row_bytes(tensor: Tensor) -> int:
    return size_bytes(tensor) // math.prod(row_counts(tensor))


class Footprint(NamedTuple):
    """The bytes of `holder` that a view covers, for each count n of its kernel's finished rows.

    The first n rows touch no byte from `stops[n]` on, and the others none below `starts[n]`.
    """

    holder: Tensor
    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class RowKernel:
    """A kernel whose rows are the indices of its leading axes, of which there are `counts`.

    `keeps_to_rows` says that none of its rows writes to more than one row of the tensor.
    """

    kernel: MatrixKernel | VectorKernel
    counts: tuple[int, ...]
    writes: Footprint
    reads: list[Footprint]
    keeps_to_rows: bool

    def rows_before(self, stops: np.ndarray) -> np.ndarray:
        """How many rows must run to write all of the kernel's bytes below each of `stops`."""
        return np.searchsorted(self.writes.starts[:-1], stops)

    def parts(self, rows: range, moved: Callable[[View], View]) -> Iterator[Kernel]:
        """The kernels that compute `rows`. `moved` gives the place of each part of a tensor."""
        for box in _boxes(self.counts, rows.start, rows.stop):
            if isinstance(self.kernel, MatrixKernel):
                yield _matrix_part(self.kernel, box, moved)
            else:
                views = {name: moved(_part(view, box)) for name, view in self.kernel.views.items()}
                output = moved(_part(self.kernel.output, box))
                yield replace(self.kernel, views=views, output=output)


def in_rows(kernel: Kernel, program: KernelProgram) -> RowKernel | None:
    """`kernel` as rows, unless it cannot run in parts."""
    if kernel.output.tensor in program.state_tensors:  # other kernels' rows read the old value
        return None
    pitch, image_rows = row_bytes(program.holder(kernel.output.tensor)), None
    if isinstance(kernel, VectorKernel):
        kernel, output = _without_unread_views(kernel), kernel.output
        leading = [axis for axis, step in enumerate(output.strides[:-1]) if step >= pitch]
        counts = output.shape[: max(leading, default=0) + 1]
    elif isinstance(kernel, MatrixKernel) and not kernel.stacked:
        kernel = _unflattened(kernel)
        counts = kernel.output.shape[:2]
    else:
        return None
    if not 0 < math.prod(counts) <= MAX_ROWS:
        return None
    if isinstance(kernel, MatrixKernel):
        image_rows = _image_rows(kernel, np.arange(counts[1]), np.arange(counts[1]))
        if np.any(image_rows[0] > image_rows[1]):  # a row sees only padding
            return None

    def footprint(view: View, spans: tuple[np.ndarray, np.ndarray]) -> Footprint:
        holder, offset = program.aliases.get(view.tensor, (view.tensor, 0))
        starts = np.append(spans[0] + offset, size_bytes(holder))
        stops = np.maximum.accumulate(np.append(0, spans[1] + offset))
        return Footprint(holder, np.minimum.accumulate(starts[::-1])[::-1], stops)

    starts, stops = _spans(kernel.output, counts)
    if np.any(starts[1:] < stops[:-1]):  # its rows do not follow each other in memory
        return None
    reads = [
        footprint(view, _spans(view, counts, None if index else image_rows))
        for index, view in enumerate(kernel.inputs)
        if not view.tensor.is_constant
    ]
    writes = footprint(kernel.output, (starts, stops))
    keeps_to_rows = np.array_equal(writes.starts[:-1] // pitch, (writes.stops[1:] - 1) // pitch)
    return RowKernel(kernel, counts, writes, reads, keeps_to_rows)


def extent(view: View, first_axis: int = 0) -> tuple[int, int]:
    """The first byte under `view` and one past the last, with the earlier axes at index 0."""
    spans = [(n - 1) * step for n, step in zip(view.shape, view.strides, strict=True)][first_axis:]
    start = view.offset + sum(span for span in spans if span < 0)
    return start, start + sum(map(abs, spans)) + view.itemsize


def _spans(
    view: View, counts: Sequence[int], image_rows: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first byte that each row covers and one past the last.

    A convolution's row reads from the first to the last of its `image_rows`.
    """
    starts, stops = map(np.array, extent(view, len(counts)))
    for axis, count in enumerate(counts):
        first, last = image_rows if image_rows and axis == 1 else (np.arange(count),) * 2
        ends = first * view.strides[axis], last * view.strides[axis]
        starts = np.add.outer(starts, np.minimum(*ends))
        stops = np.add.outer(stops, np.maximum(*ends))
    return starts.ravel(), stops.ravel()


def _image_rows(
    kernel: MatrixKernel, first: np.ndarray | int, last: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last row of the image that the output rows `first` to `last` read."""
    window, height = kernel.window, kernel.image.shape[1]
    top, bottom = (row * window.stride[0] - window.before[0] for row in (first, last))
    return np.maximum(top, 0), np.minimum(bottom + window.reach(0), height) - 1


def _unflattened(kernel: MatrixKernel) -> MatrixKernel:
    """A product with no window sees its pixels as one line. Give it the rows of its output."""
    image, output = kernel.image, kernel.output
    if not _is_pointwise(kernel) or output.shape[:2] != (1, 1):
        return kernel
    images, rows = row_counts(output.tensor)
    if output.shape[2] % (images * rows):
        return kernel
    pixels = images, rows, output.shape[2] // (images * rows)
    return replace(kernel, image=_reshaped(image, pixels), output=_reshaped(output, pixels))


def _is_pointwise(kernel: MatrixKernel) -> bool:
    image, output = kernel.image, kernel.output
    evenly_spaced = len(nest(output.shape[:3], image.strides[:3], output.strides[:3])) <= 1
    return kernel.window == Window() and image.shape[:3] == output.shape[:3] and evenly_spaced


def _reshaped(view: View, pixels: Sequence[int]) -> View:
    """A view whose pixels are evenly spaced, with those in another shape."""
    loops = nest(view.shape[:3], view.strides[:3])
    pitch = loops[0].strides[0] if loops else view.shape[3] * view.itemsize
    strides = pixels[1] * pixels[2] * pitch, pixels[2] * pitch, pitch, view.strides[3]
    return replace(view, shape=(*pixels, view.shape[3]), strides=strides)


def _without_unread_views(kernel: VectorKernel) -> VectorKernel:
    """A kernel that fills a border multiplies some element by 0. Let that be a constant, so that
    the tensor's first row need not be kept for it."""
    op = kernel.result
    is_fill = isinstance(op.multiplier, int | float) and op.multiplier == 0
    if not is_fill or len(op.operands) > 1 or not isinstance(op.source, Tensor):
        return kernel
    view = kernel.views[op.source]
    zero = constant("zero", np.zeros((), view.tensor.dtype))
    return replace(kernel, views={op.source: zero.broadcast(view.shape)})


def _boxes(counts: Sequence[int], start: int, stop: int) -> Iterator[tuple[range, ...]]:
    """The fewest boxes that cover the row-major indices from `start` to `stop` of `counts`."""
    inner = math.prod(counts[1:])
    while start < stop:
        index, within = divmod(start, inner)
        if not within and (whole := (stop - start) // inner):
            yield range(index, index + whole), *map(range, counts[1:])
            start += whole * inner
        else:
            end = min(stop - index * inner, inner)
            yield from ((range(index, index + 1), *box) for box in _boxes(counts[1:], within, end))
            start += end - within


def _part(view: View, box: Sequence[range]) -> View:
    return view.box([*box, *map(range, view.shape[len(box) :])])


def _matrix_part(
    kernel: MatrixKernel, box: Sequence[range], moved: Callable[[View], View]
) -> MatrixKernel:
    """The convolution that computes some rows of some images. Only a border keeps its padding."""
    (images, rows), window, epilogue = box, kernel.window, kernel.epilogue
    first, last = map(int, _image_rows(kernel, rows[0], rows[-1]))
    image, output = _part(kernel.image, (images, range(first, last + 1))), _part(kernel.output, box)
    if _is_pointwise(kernel):
        line = 1, 1, math.prod(output.shape[:3])
        image, output = _reshaped(image, line), _reshaped(output, line)
    else:
        top, bottom = (row * window.stride[0] - window.before[0] for row in (rows[0], rows[-1]))
        before, after = first - top, bottom + window.reach(0) - 1 - last
        window = replace(window, before=(before, window.before[1]), after=(after, window.after[1]))
    if epilogue:
        views = kernel.epilogue_views.items()
        epilogue = replace(epilogue, tensors={x: moved(_part(v, box)).tensor for x, v in views})
    return replace(
        kernel, image=moved(image), output=moved(output), window=window, epilogue=epilogue
    )
