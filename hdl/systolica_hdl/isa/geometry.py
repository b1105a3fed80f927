"""How much work an instruction is: its lane groups, tiles, rows and beats.

The golden model, the timing model, the checker, the reports and the compiler all count with these
functions. A *lane group* is L adjacent columns or lanes, as many as the chip works on at once. A
*beat* is one access of a buffer row's width.
"""

import math
from functools import reduce
from operator import xor
from typing import NamedTuple

from ..config import BUFFER_BANKS, Config
from .enums import ChannelBlock, Reduction, Space, Term
from .instructions import Activate, MatrixMultiply, ReadWeights, Vectors


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def group_count(width: int, config: Config) -> int:
    """The lane groups that cover `width` lanes. The last may be partly filled."""
    return ceil_div(width, config.lanes)


class LaneGroups(NamedTuple):
    """Consecutive lane groups that each use the same number of lanes."""

    first: int
    groups: int
    lanes: int


def lane_groups(width: int, config: Config) -> list[LaneGroups]:
    """`width` lanes as the full groups and then the partly filled one, where either exists."""
    full, rest = divmod(width, config.lanes)
    parts = LaneGroups(0, full, config.lanes), LaneGroups(full, 1, rest)
    return [part for part in parts if part.groups and part.lanes]


# `read_weights` and `matrix_multiply`.


def tiles_per_run(depth: int, config: Config) -> int:
    """The weight tiles that a run of `depth` weight rows is cut into."""
    return ceil_div(depth, config.array_size)


def tile_heights(depth: int, config: Config) -> list[int]:
    """The rows in each tile of a run of `depth` weight rows. Only the last may be short."""
    size = config.array_size
    return [min(size, depth - row) for row in range(0, depth, size)]


def weight_runs(op: ReadWeights | MatrixMultiply, config: Config) -> int:
    """The runs of `op.depth` weight rows that `op` puts into the weight FIFO, or takes from it. A
    product takes one for each lane group and kernel position."""
    if isinstance(op, ReadWeights):
        return op.runs
    return group_count(op.width, config) * math.prod(op.kernel)


def weight_rows(op: ReadWeights | MatrixMultiply, config: Config) -> int:
    """The weight rows that `op` puts into the weight FIFO, or takes from it."""
    return weight_runs(op, config) * op.depth


class StoredRows(NamedTuple):
    """What a `read_weights` reads: `runs` runs of `depth` rows."""

    depth: int
    runs: int


def stored_rows(op: ReadWeights) -> StoredRows:
    return StoredRows(op.packed_rows, 1) if op.packed else StoredRows(op.depth, op.runs)


def stored_bytes(op: ReadWeights, config: Config) -> int:
    """The bytes that `op` reads, if they lie in external memory."""
    return math.prod(stored_rows(op)) * config.weight_pitch(op.operand_bytes)


def weight_tiles(op: ReadWeights | MatrixMultiply, config: Config) -> int:
    """The weight tiles that `op` puts into the weight FIFO, or takes from it."""
    return weight_runs(op, config) * tiles_per_run(op.depth, config)


LINE_BUFFER_ROWS = 64
"""Rows of activations that each line buffer holds."""
MAX_FILTER_SIDE = 5
"""The most segments in a column, and the most rows in one: enough for a 5×5 kernel."""


class Segments(NamedTuple):
    """How a multiline product cuts the array's columns: into a `number` of segments, each of which
    has `rows` taps for one line of the image."""

    number: int
    rows: int

    @property
    def longest_line(self) -> int:
        """The most pixels in a line. A line buffer also delays them by a segment's rows."""
        return LINE_BUFFER_ROWS - self.rows


def column_segments(size: int) -> Segments:
    """Those of an array of this `size`: 2 of 4 rows at 8, 3 of 5 at 16, and 5 of 5 from 32 on."""
    rows = min(max(2, size // 2), MAX_FILTER_SIDE)
    return Segments(min(size // rows, MAX_FILTER_SIDE), rows)


def streamed_counts(op: MatrixMultiply) -> tuple[int, int, int]:
    """The pixels along i, j and b that stream past each of `op`'s tiles.

    A dense product streams one for each output pixel. In a depthwise product each column is a
    filter of `depth` taps that slides along a line of pixels, so each line takes `depth - 1` more
    to fill the filter. A multiline product says itself how many more it takes.
    """
    pixels, lines, images = op.counts
    if op.multiline:
        return pixels + op.fill[0], lines + op.fill[1], images
    return pixels + (op.depth - 1 if op.depthwise else 0), lines, images


def streamed_rows(op: MatrixMultiply) -> int:
    """The rows of activations that stream past each of `op`'s tiles."""
    return math.prod(streamed_counts(op))


def active_cycles(op: MatrixMultiply, config: Config) -> int:
    """The cycles in which a row of `op` enters the array."""
    return weight_tiles(op, config) * streamed_rows(op)


def accumulator_rows(op: MatrixMultiply, config: Config) -> int:
    """The accumulator rows that `op` writes: one for each output pixel of each lane group."""
    return group_count(op.width, config) * math.prod(op.counts)


# `activate`.


def input_operands(op: Activate) -> tuple[Vectors, ...]:
    """The operands that each iteration reads."""
    return (op.source,) if op.term == Term.NONE else (op.source, op.second)


def reduced_loops(op: Activate) -> int:
    """How many inner loops `op` reduces over: 0 if it has no reduction."""
    return 0 if op.reduction == Reduction.NONE else op.reduced_loops


def iterations(op: Activate, config: Config) -> int:
    """How often `op` evaluates its formula on a vector, in all lane groups together."""
    return group_count(op.width, config) * math.prod(op.counts)


def result_vectors(op: Activate, config: Config) -> int:
    """The vectors that `op` writes, in all lane groups together."""
    return group_count(op.width, config) * math.prod(op.counts[reduced_loops(op) :])


def vector_beats(element_bytes: int, config: Config, lanes: int | None = None) -> int:
    """The beats that move a vector to or from the buffer. By default it fills every lane."""
    full_parts, rest = divmod(lanes or config.lanes, config.vector_lanes)
    part_beats = ceil_div(config.vector_lanes * element_bytes, config.row_bytes)
    return full_parts * part_beats + ceil_div(rest * element_bytes, config.row_bytes)


def used_share(op: Activate, config: Config) -> float:
    """The share of a full vector's beats that `op` spends on one. With `lane_sharing` it skips the
    parts of a vector that have no lane in use."""
    if op.result.space == Space.TABLE:
        return 1 / config.vector_parts
    parts = ceil_div(op.width, config.vector_lanes)
    return parts / (group_count(op.width, config) * config.vector_parts)


def operand_beats(vectors: Vectors, config: Config) -> int:
    """The beats that move one full vector of an operand, wherever it lies."""
    if vectors.space != Space.BUFFER or vectors.broadcast:
        return config.vector_parts
    return vector_beats(vectors.element.bytes, config)


def channel_block_beats(block: ChannelBlock, config: Config) -> int:
    """The beats that read one lane group's block of per-channel terms."""
    return sum(vector_beats(size, config) for size in block.term_bytes)


# The unified buffer's banks. Half of them hold the even rows and half the odd rows, so that an
# unaligned access can read its two rows in one cycle.

BANKS_PER_PARITY = BUFFER_BANKS // 2
BANK_HASH_BITS = BANKS_PER_PARITY.bit_length() - 1


def buffer_bank(row: int) -> int:
    """The bank that holds a row of the unified buffer.

    Among the banks of the row's parity, it is the XOR of all `BANK_HASH_BITS`-bit digits of
    `row // 2`. Every address bit counts, so no common stride stays on one bank.
    """
    pair, parity = divmod(row, 2)
    digits = (pair >> shift for shift in range(0, pair.bit_length(), BANK_HASH_BITS))
    return parity * BANKS_PER_PARITY + reduce(xor, digits, 0) % BANKS_PER_PARITY
