"""A quick estimate of kernels' cycles, whole or in strips, by which groups are chosen.

It knows no tilings. It only has to tell when the memory port holds the array up, and what short
strips lose.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from systolica_hdl.config import TABLE_ENTRIES, Config
from systolica_hdl.isa.geometry import column_segments, vector_beats

from ...ir import Tensor, VectorOp
from .. import timing
from ..kernels.ir import Kernel, MatrixKernel, VectorKernel, View, operand_bytes, plane_count
from ..kernels.program import KernelProgram
from ..loops import ceil_div, nest
from ..memory.constants import block_layout

CONTENTION = 1 / 4
"""Transfers and computation never overlap fully: they share the buffer's ports, and each waits for
the other's tiles. This share of the shorter of the two is added to the longer."""
WEIGHT_CONTENTION = 1 / 8
"""The same for weights, which pass the buffer by, or stay in it for many pixels."""
COPY_EXPOSED = 1 / 2
"""The share of a halo's copy that does not fit into the vector unit's idle time."""
HANDOVER_TILES = 1 / 2
"""A product's strip starts when the strip before has been drained. That idles the array for about
this part of an output tile, beside the latencies."""


class Work(NamedTuple):
    """The busy cycles of the vector unit and of the memory port, and the cycles that elapse."""

    vector: float = 0
    port: float = 0
    elapsed: float = 0


def in_turn(parts: Iterable[Work]) -> Work:
    """The work of parts that run one after the other."""
    return Work(*map(sum, zip(*parts, strict=True)))


class KernelCost:
    """What one kernel costs with its operands in the buffer."""

    def __init__(self, kernel: Kernel, config: Config) -> None:
        self.kernel, self.config = kernel, config
        self.array = self.vector = self.weights = self.block_bytes = self.vectors = self.tables = (
            0.0
        )
        self.fill_lines = 0
        """The lines of pixels with which a depthwise product fills its filter, for each tile."""
        if isinstance(kernel, VectorKernel):
            self.vector = _vector_cycles(kernel, config)
            self.tables = sum(op.table is not None for op in kernel.ops)
        elif isinstance(kernel, MatrixKernel):
            self._price_product(kernel)

    def _price_product(self, kernel: MatrixKernel) -> None:
        config, (*_, outputs, height, width, depth) = self.config, kernel.weights.shape
        groups, dtype = ceil_div(outputs, config.lanes), kernel.weights.tensor.dtype
        self.vectors = math.prod(kernel.output.shape[:-1]) * groups
        if depth == 1 and outputs == kernel.groups:
            (passes, self.fill_lines), rows = _depthwise_passes(kernel, config), height * width
        else:
            depth *= min(kernel.groups, ceil_div(config.lanes * kernel.groups, outputs))
            passes = height * ceil_div(width * depth, config.array_size)
            rows = height * width * depth
        planes = plane_count(dtype)
        self.array = self.vectors * passes * planes * plane_count(kernel.image.tensor.dtype)
        fetches = sum(len(op.operands) for op in kernel.epilogue.ops) if kernel.epilogue else 0
        self.vector = self.vectors * (vector_beats(kernel.output.itemsize, config) + fetches)
        self.weights = timing.weight_cycles(rows * groups * planes, operand_bytes(dtype), config)
        self.tables = kernel.requantization.table is not None
        self.block_bytes = groups * block_layout(kernel, config).size(config.lanes)

    def in_strips(self, strips: int) -> Work:
        """Each strip fetches the weights and tables again, and fills and drains the pipelines."""
        config, array, weights = self.config, self.array, self.weights * strips
        if isinstance(self.kernel, VectorKernel):
            latency: float = len(self.kernel.ops) * timing.ACTIVATE_LATENCY
        else:
            tile = min(self.vectors / max(strips, 1), config.bank_rows)
            latency = timing.product_latency(config) + timing.ACTIVATE_LATENCY
            latency += HANDOVER_TILES * tile
        if isinstance(self.kernel, MatrixKernel):
            images, rows = self.kernel.output.shape[-4:-2]
            lines = min(images * rows / max(strips, 1), rows, math.sqrt(2 * config.bank_rows))
            array *= 1 + self.fill_lines / lines
        latency += self.tables * TABLE_ENTRIES
        port = 0 if config.has_weight_port else weights
        elapsed = max(array, self.vector, weights) + strips * latency + port * WEIGHT_CONTENTION
        return Work(self.vector, port, elapsed)


def _depthwise_passes(kernel: MatrixKernel, config: Config) -> tuple[int, int]:
    """How often each output pixel streams, and how many more lines stream than there are."""
    window = kernel.window
    phases = [min(window.stride[axis], window.reach(axis)) for axis in (0, 1)]
    by_lines = window.size[0] * phases[1], 0
    if not config.line_buffers:
        return by_lines
    lines, taps = (ceil_div(window.reach(axis), window.stride[axis]) for axis in (0, 1))
    segments = column_segments(config.array_size)
    parts = ceil_div(lines, segments.number) * ceil_div(taps, segments.rows)
    return min(by_lines, (math.prod(phases) * parts, min(lines, segments.number) - 1))


def _vector_cycles(kernel: VectorKernel, config: Config) -> float:
    views, rank = (kernel.output, *kernel.inputs), len(kernel.output.shape)
    loops = nest(kernel.output.shape, *(view.strides[:rank] for view in views))
    iterations = math.prod(kernel.output.shape + kernel.reduced)
    if loops and all(loops[0].strides[k] in (0, v.itemsize) for k, v in enumerate(views)):
        run = loops[0].iterations
        iterations = iterations // run * ceil_div(run, config.lanes)

    def beats(operand: Tensor | VectorOp) -> int:
        return vector_beats(operand.dtype.itemsize, config) if isinstance(operand, Tensor) else 1

    return iterations * sum(beats(operand) for op in kernel.ops for operand in op.operands)


def moved_bytes(
    views: Iterable[View], external: Collection[Tensor], program: KernelProgram
) -> float:
    """The bytes of `views` that cross the memory port, if the `external` tensors are outside."""
    return sum(
        min(math.prod(view.shape), view.tensor.size) * view.itemsize
        for view in views
        if program.holder(view.tensor) in external
    )


def with_transfers(work: Work, loaded: float, stored: float, config: Config) -> Work:
    """`work`, while so many bytes are loaded and stored. The busiest resource sets the pace."""
    loads, stores = loaded / timing.port_rate(config), stored / timing.port_rate(config)
    vector, port = work.vector + loads, work.port + loads + stores
    lost = min(work.elapsed, loads + stores) * CONTENTION
    return Work(vector, port, max(work.elapsed, vector, port) + lost)


def halo_copies(size: float, copies: int, config: Config) -> Work:
    """So many copies within the buffer, of `size` bytes in all."""
    cycles = size / config.lanes + copies * timing.ACTIVATE_LATENCY
    return Work(vector=cycles, elapsed=cycles * COPY_EXPOSED)
