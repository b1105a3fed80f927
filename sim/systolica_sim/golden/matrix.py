"""`read_weights` and `matrix_multiply`."""

import math

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import MatrixMultiply, ReadWeights, Space
from systolica_hdl.isa.geometry import lane_groups

from . import floats
from .memory import Memory, blocks, signed

MAX_WEIGHTS = 1 << 30
"""Of one `read_weights`. They are all held until a product takes them."""


def _operands(raw: np.ndarray, op: ReadWeights | MatrixMultiply) -> np.ndarray:
    """Stored bits as the array's operands: floats, or integers of 9 bits."""
    if op.floating:
        return floats.from_bits(floats.widened(raw))
    values = (raw if op.unsigned else raw.view(np.int8)).astype(np.int16)
    return signed(values - op.zero_point, 9) if op.zero_point else values


def read_weights(op: ReadWeights, memory: Memory, config: Config) -> np.ndarray:
    """The rows that enter the weight FIFO."""
    lanes, size = config.lanes, op.operand_bytes
    dtype, pitch = f"<u{size}", config.weight_pitch(size)
    if not op.from_buffer:
        rows = memory.view(op.offset, [(op.runs * op.depth, pitch)], pitch // size, dtype)
    elif not op.transposed:
        loops = list(zip((op.depth, op.runs), op.strides, strict=True))
        rows = memory.view(op.address, loops, lanes, dtype)
    if op.runs * op.depth * lanes > MAX_WEIGHTS:
        raise SystolicaError(f"the golden model holds {MAX_WEIGHTS} weights of an instruction")
    if op.transposed:
        rows = np.zeros((op.runs, op.depth, lanes), dtype)
        for first, runs, columns in lane_groups(min(op.width, op.runs * lanes), config):
            loops = list(zip((columns, runs), op.strides, strict=True))
            stored = memory.view(op.address + first * op.strides[1], loops, op.depth, dtype)
            rows[first : first + runs, :, :columns] = stored.swapaxes(1, 2)
    return _operands(rows[..., :lanes], op).reshape(-1, lanes)


def multiply(
    op: MatrixMultiply, weights: np.ndarray, memories: dict[Space, Memory], config: Config
) -> None:
    """Run a product, given the rows that it takes from the weight FIFO.

    Integer sums are taken in float64, where those of fewer than 2^37 products are exact.
    """
    lanes, pixels = config.lanes, math.prod(op.counts)
    groups = -(-op.width // lanes)
    loops = [(pixels, 1), (groups, pixels)]
    rows = memories[Space.ACCUMULATORS].view(op.accumulator, loops, lanes, "<i4")
    weights = weights.reshape(groups, -1, lanes)
    terms = weights.shape[1]
    shared = op.group_stride == 0 and not op.depthwise
    for (some_groups,) in blocks([groups], terms * lanes):
        w = weights[some_groups].astype(np.float32 if op.floating else np.float64)
        g = np.arange(1) if shared else np.arange(some_groups.start, some_groups.stop)
        for (some_pixels,) in blocks([pixels], len(g) * terms * (lanes if op.depthwise else 1)):
            pixel, at = np.arange(some_pixels.start, some_pixels.stop), (some_groups, some_pixels)
            a, read = _activations(op, g, pixel, memories[Space.BUFFER], config)
            if op.floating:
                rows[at] = _float_sums(op, a, read, w, rows[at], config.array_size)
                continue
            a, w = a.astype(np.float64), w.astype(np.float64, copy=False)
            sums = np.einsum("gptc,gtc->gpc", a, w) if op.depthwise else a[..., 0] @ w
            total = sums.astype(np.int64) << 8 * op.byte_shift
            rows[at] = total + rows[at] if op.accumulate else total


def _float_sums(
    op: MatrixMultiply, a: np.ndarray, read: np.ndarray, w: np.ndarray, old: np.ndarray, size: int
) -> np.ndarray:
    """Down each tile's columns, and then from tile to tile."""
    groups, pixels, lanes = old.shape
    a, read = (x.reshape(len(x), pixels, -1, op.depth, x.shape[-1]) for x in (a, read))
    w = w.reshape(groups, 1, -1, op.depth, lanes)
    total = floats.from_bits(old) if op.accumulate else np.zeros(old.shape, np.float32)
    for position in range(w.shape[2]):
        for (tiles,) in blocks([-(-op.depth // size)], old.size):
            sums = np.zeros((groups, pixels, tiles.stop - tiles.start, lanes), np.float32)
            for row in range(min(size, op.depth + 1)):
                k = np.s_[:, :, position, tiles.start * size + row : tiles.stop * size : size]
                products = floats.multiply(a[k], w[k])
                if not op.depthwise and not read[k].all():
                    products = np.where(read[k], products, np.float32(0))
                high_enough = np.s_[:, :, : products.shape[2]]
                sums[high_enough] = floats.add(sums[high_enough], products)
                sums[:, :, products.shape[2] :] += 0  # the rows below a short tile add +0
            for tile in range(sums.shape[2]):
                total = floats.add(total, sums[:, :, tile])
    return floats.to_bits(total)


def _activations(
    op: MatrixMultiply, g: np.ndarray, pixel: np.ndarray, buffer: Memory, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """The operands `a` by group, pixel, weight row and, in a depthwise product, column; and which
    of them are not padding."""
    columns, size = config.lanes if op.depthwise else 1, op.operand_bytes
    g, pixel, v, u, k, c = np.ix_(
        g, pixel, *map(np.arange, (op.kernel[1], op.kernel[0], op.depth, columns))
    )
    b, j, i = np.unravel_index(pixel.ravel(), op.counts[::-1])
    b, j, i = (index.reshape(pixel.shape) for index in (b, j, i))
    y = op.y_start + j * op.strides[1] + v * op.kernel_strides[1]
    x = op.x_start + u * op.kernel_strides[0]
    x = x + (k * op.strides[0] + c * size if op.depthwise else k * size) + i * op.strides[0]
    address = op.address + g * op.group_stride + b * op.strides[2] + y + x

    mask = (1 << config.address_bits) - 1
    read = g * columns + c < op.width if op.depthwise else np.True_
    for position, limit in ((y, op.y_limit), (x, op.x_limit)):
        if limit:
            read = read & (position & mask < limit)
    address &= mask
    padded = not read.all()
    if padded:
        address *= read
    try:
        raw = buffer.data.take(address)
        if op.floating:
            raw = raw | buffer.data.take(address + 1).astype(np.uint16) << 8
    except IndexError:
        last = int(signed(address.max(), config.address_bits)) + size - 1
        raise buffer.out_of_range(last) from None
    a = _operands(raw, op)
    if padded:
        a = np.where(read, a, 0)
    shape = (g.size, pixel.size, -1, columns)
    inside = np.broadcast_to(read, a.shape).reshape(shape) if op.floating else np.asarray(read)
    return a.reshape(shape), inside
