"""The golden model of `read_weights` and `matrix_multiply`."""

import math
from collections.abc import Callable

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import MatrixMultiply, ReadWeights, Space
from systolica_hdl.isa.geometry import (
    column_segments,
    group_count,
    lane_groups,
    stored_rows,
    streamed_counts,
    weight_rows,
)

from . import floats
from .float_sums import FloatWeights
from .memory import Memory, blocks, signed
from .unpacking import unpack

MAX_WEIGHTS = 1 << 30
"""The most weights in one `read_weights`. They are all held until a product takes them."""
_EXACT_IN_FLOAT32 = 256
"""So many products of 9-bit operands have a sum of at most 2^24."""

_Adder = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Adds to accumulator rows the products of some weights and what `_activations` returns."""


def _operands(raw: np.ndarray, op: ReadWeights | MatrixMultiply) -> np.ndarray:
    """Stored bits as the array's operands: floats, or integers of 9 bits. Pairs of those get a last
    axis of their own."""
    if op.floating:
        return floats.from_bfloat16(raw)
    if op.paired:
        raw = np.stack([raw & 0xFF, raw >> 8], axis=-1).astype(np.uint8)
    values = raw if op.unsigned else raw.view(np.int8)
    return signed(values.astype(np.int16) - op.zero_point, 9) if op.zero_point else values.copy()


def read_weights(op: ReadWeights, memory: Memory, config: Config) -> np.ndarray:
    """The rows that enter the weight FIFO."""
    lanes, size = config.lanes, op.operand_bytes
    dtype, pitch = f"<u{size}", config.weight_pitch(size)
    if not op.from_buffer:
        loops = [(math.prod(stored_rows(op)), pitch)]
        rows = memory.view(op.whole_offset, loops, pitch // size, dtype)
    elif not op.transposed:
        loops = list(zip(stored_rows(op), op.strides, strict=True))
        rows = memory.view(op.address, loops, lanes, dtype)
    if weight_rows(op, config) * lanes > MAX_WEIGHTS:
        raise SystolicaError(f"the golden model holds {MAX_WEIGHTS} weights of an instruction")
    if op.packed:
        rows = unpack(rows[..., :lanes].ravel(), weight_rows(op, config), config, op.packed_bits)
    if op.transposed:
        rows = np.zeros((op.runs, op.depth, lanes), dtype)
        for first, runs, columns in lane_groups(min(op.width, op.runs * lanes), config):
            loops = list(zip((columns, runs), op.strides, strict=True))
            stored = memory.view(op.address + first * op.strides[1], loops, op.depth, dtype)
            rows[first : first + runs, :, :columns] = stored.swapaxes(1, 2)
    return _operands(rows[..., :lanes].reshape(-1, lanes), op)


def multiply(
    op: MatrixMultiply, weights: np.ndarray, memories: dict[Space, Memory], config: Config
) -> None:
    """Run a product, given the rows that it takes from the weight FIFO."""
    lanes, pixels = config.lanes, math.prod(op.counts)
    groups = group_count(op.width, config)
    loops = [(pixels, 1), (groups, pixels)]
    accumulators = memories[Space.ACCUMULATORS].view(op.accumulator, loops, lanes, "<i4")
    if _is_plain(op, config):
        _multiply_plainly(op, weights, accumulators, memories[Space.BUFFER])
        return
    if op.paired:  # from here on, a pair is two terms of the sum
        weights = weights.swapaxes(1, 2)
    weights = weights.reshape(groups, math.prod(op.kernel), -1, lanes)
    terms = math.prod(op.kernel) * op.depth
    columns = lanes if op.depthwise else 1
    same_activations = op.group_stride == 0 and not op.depthwise  # for every group
    for (group_block,) in blocks([groups], terms * lanes):
        w = weights[group_block]
        add_products = _float_adder(op, w, config) if op.floating else _integer_adder(op, w)
        g = np.arange(1) if same_activations else np.arange(groups)[group_block]
        for (pixel_block,) in blocks([pixels], len(g) * terms * columns):
            pixel = np.arange(pixel_block.start, pixel_block.stop)
            a, unpadded = _activations(op, g, pixel, memories[Space.BUFFER], config)
            rows = accumulators[group_block, pixel_block]
            rows[...] = add_products(rows if op.accumulate else np.zeros_like(rows), a, unpadded)


def _is_plain(op: MatrixMultiply, config: Config) -> bool:
    """Whether it is a short product of integer rows, with no window, padding or wrapping."""
    if op.depthwise or op.operand_bytes > 1 or op.x_limit or op.y_limit or op.kernel != (1, 1):
        return False
    start, groups = op.address + op.x_start + op.y_start, group_count(op.width, config)
    end = start + (op.counts[0] - 1) * op.strides[0] + (groups - 1) * op.group_stride + op.depth
    inside = min(start, op.strides[0], op.group_stride) >= 0 and end <= config.buffer_bytes
    is_small = op.depth <= _EXACT_IN_FLOAT32 and groups * op.counts[0] <= config.accumulator_rows
    return inside and is_small and op.counts[1:] == (1, 1)


def _multiply_plainly(
    op: MatrixMultiply, weights: np.ndarray, accumulators: np.ndarray, buffer: Memory
) -> None:
    """The same result several times sooner, for the products that a language model is made of."""
    groups, rows, lanes = accumulators.shape
    loops = [(rows, op.strides[0]), (groups, op.group_stride)]
    a = _operands(buffer.view(op.address + op.x_start + op.y_start, loops, op.depth), op)
    sums = a.astype(np.float32) @ weights.reshape(groups, op.depth, lanes).astype(np.float32)
    shifted = sums.astype(np.int32) << 8 * op.byte_shift
    accumulators[...] = accumulators + shifted if op.accumulate else shifted


def _integer_adder(op: MatrixMultiply, weights: np.ndarray) -> _Adder:
    """Integer sums are taken in float64, where those of fewer than 2^37 products are exact."""
    w = weights.reshape(len(weights), -1, weights.shape[-1]).astype(np.float64)

    def add_products(rows: np.ndarray, a: np.ndarray, _: np.ndarray) -> np.ndarray:
        a = a.reshape(*a.shape[:2], -1, a.shape[-1]).astype(np.float64)
        sums = np.einsum("gptc,gtc->gpc", a, w) if op.depthwise else a[..., 0] @ w
        return rows + (sums.astype(np.int64) << 8 * op.byte_shift)

    return add_products


def _float_adder(op: MatrixMultiply, weights: np.ndarray, config: Config) -> _Adder:
    w = FloatWeights(weights, config.array_size)

    def add_products(rows: np.ndarray, a: np.ndarray, unpadded: np.ndarray) -> np.ndarray:
        # A depthwise product multiplies its padding like any other zero.
        unpadded = np.broadcast_to(True if op.depthwise else unpadded, a.shape)
        return floats.to_bits(w.accumulate(floats.from_bits(rows), a, unpadded))

    return add_products


def _activations(
    op: MatrixMultiply, g: np.ndarray, pixel: np.ndarray, buffer: Memory, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """Gather the operands `a` for some lane groups and pixels, in the notation of `MatrixMultiply`.

    The axes are group, pixel, kernel position, weight row and column; only a depthwise product has
    more than one column. For a float product, the second array says which operands are not padding.
    """
    columns, size = config.lanes if op.depthwise else 1, op.operand_bytes
    g, pixel, v, u, k, c = np.ix_(
        g, pixel, *map(np.arange, (op.kernel[1], op.kernel[0], op.depth, columns))
    )
    b, j, i = np.unravel_index(pixel.ravel(), op.counts[::-1])
    b, j, i = (index.reshape(pixel.shape) for index in (b, j, i))
    read = g * columns + c < op.width if op.depthwise else np.True_
    if op.multiline:
        segment, k = np.divmod(k, column_segments(config.array_size).rows)
        j = j + op.fill[1] - segment
        read = read & (j >= 0) & (i + k < streamed_counts(op)[0])
    y = op.y_start + j * op.strides[1] + v * op.kernel_strides[1]
    x = op.x_start + u * op.kernel_strides[0]
    x = x + (k * op.strides[0] + c * size if op.depthwise else k * size) + i * op.strides[0]
    address = op.address + g * op.group_stride + b * op.strides[2] + y + x

    mask = (1 << config.address_bits) - 1
    for position, limit in ((y, op.y_limit), (x, op.x_limit)):
        if limit:
            read = read & (position & mask < limit)
    address &= mask
    padded = not read.all()
    if padded:
        address *= read
    try:
        raw = buffer.data.take(address)
        if size == 2:
            raw = raw | buffer.data.take(address + 1).astype(np.uint16) << 8
    except IndexError:
        last = int(signed(address.max(), config.address_bits)) + size - 1
        raise buffer.out_of_range(last) from None
    a = _operands(raw, op)
    if padded:
        a = np.where(np.expand_dims(read, -1) if op.paired else read, a, 0)
    shape = (g.size, pixel.size, math.prod(op.kernel), -1, columns)
    if not (padded and op.floating):
        return a.reshape(shape), np.array(True)
    return a.reshape(shape), np.broadcast_to(read, a.shape).reshape(shape)
