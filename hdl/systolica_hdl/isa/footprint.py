"""What an instruction reads and writes, as a few strided regions of memory.

Footprints are exact, except that a padded product's reads may be a superset, inside its limits.
The weight FIFO is not a memory in this sense, and no footprint mentions it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..config import TABLE_ENTRIES, Config
from .enums import Channels, Function, Segment, Space
from .geometry import (
    LaneGroups,
    accumulator_rows,
    group_count,
    input_operands,
    lane_groups,
    reduced_loops,
    stored_bytes,
    stored_rows,
    streamed_counts,
)
from .instructions import (
    Activate,
    Instruction,
    MatrixMultiply,
    Message,
    ReadHostMemory,
    ReadWeights,
    Send,
    Transfer,
    Vectors,
)
from .scalar import ReadScalar
from .words import wrapped

Loop = tuple[int, int]
"""A count and a stride."""

_UNIT_NAMES = {
    Space.BUFFER: "buffer byte",
    Space.ACCUMULATORS: "accumulator row",
    Space.TABLE: "table entry",
}


@dataclass(frozen=True, slots=True)
class Region:
    """The units `start + Σ i·stride`, for each i below its count. Loops are innermost first.

    A unit is a byte, an accumulator row or a table entry. Spaces and segments compare equal as
    numbers, so tell memories apart by `key`, their lower-case name.
    """

    memory: Space | Segment = field(compare=False)
    start: int
    counts: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.memory.name.lower())

    @classmethod
    def of(cls, memory: Space | Segment, start: int, loops: Iterable[Loop]) -> "Region":
        """The region that `loops` visit, in canonical form: strides are positive and ascending, a
        loop that continues another is merged with it, and `start` is the least unit."""
        steps = []
        for count, stride in loops:
            if count > 1 and stride:
                start += min(0, (count - 1) * stride)
                steps.append((abs(stride), count))
        counts: list[int] = []
        strides: list[int] = []
        for stride, count in sorted(steps):
            for loop, inner in enumerate(strides):
                if stride % inner == 0 and stride <= counts[loop] * inner:
                    counts[loop] += (count - 1) * (stride // inner)
                    break
            else:
                counts.append(count)
                strides.append(stride)
        return cls(memory, start, tuple(counts), tuple(strides))

    @property
    def stop(self) -> int:
        """One past the greatest unit."""
        spans = ((n - 1) * stride for n, stride in zip(self.counts, self.strides, strict=True))
        return self.start + sum(spans) + 1

    @property
    def size(self) -> int:
        """The number of units. One that several iterations reach counts several times."""
        return math.prod(self.counts)

    def view(self, units: np.ndarray) -> np.ndarray:
        """The region's part of a contiguous array that has one item for each unit of its memory.

        Nothing is copied, and the outermost loop is the first axis. Raises `ValueError` if the
        region does not lie inside the array.
        """
        step = units.strides[0]
        shape = (*self.counts[::-1], *units.shape[1:])
        strides = (*(stride * step for stride in self.strides[::-1]), *units.strides[1:])
        return np.ndarray(shape, units.dtype, units, self.start * step, strides)


class Footprint(NamedTuple):
    """The regions that an instruction reads, and those that it writes."""

    reads: list[Region]
    writes: list[Region]


def capacity(space: Space, config: Config) -> int:
    """The number of units in an on-chip memory."""
    if space == Space.TABLE:
        return TABLE_ENTRIES
    return config.buffer_bytes if space == Space.BUFFER else config.accumulator_rows


def unit_name(memory: Space | Segment) -> str:
    """What messages call one unit of a memory."""
    if isinstance(memory, Segment):
        return f"{memory.name.lower()} byte"
    return _UNIT_NAMES[memory]


def footprint(instruction: Instruction, config: Config) -> Footprint:
    """The regions that `instruction` reads, and those that it writes."""
    match instruction:
        case Transfer():
            return _transfer(instruction)
        case ReadWeights():
            return Footprint(_weights(instruction, config), [])
        case MatrixMultiply():
            return _product(instruction, config)
        case Activate():
            return _activate(instruction, config)
        case Message():
            region = [Region(Space.BUFFER, instruction.address, (instruction.size,), (1,))]
            return Footprint(region, []) if isinstance(instruction, Send) else Footprint([], region)
        case ReadScalar():
            return Footprint([Region(Space.BUFFER, instruction.address, (4,), (1,))], [])
    return Footprint([], [])


def _transfer(op: Transfer) -> Footprint:
    def side(memory: Space | Segment, start: int, strides: Iterable[int]) -> list[Region]:
        return [Region.of(memory, start, [(op.size, 1), *zip(op.counts, strides, strict=True)])]

    on_chip = side(Space.BUFFER, op.address, op.buffer_strides)
    external = side(op.segment, op.whole_offset, (wrapped(step, 32) for step in op.memory_strides))
    if isinstance(op, ReadHostMemory):
        return Footprint(reads=external, writes=on_chip)
    return Footprint(reads=on_chip, writes=external)


def _weights(op: ReadWeights, config: Config) -> list[Region]:
    size = op.operand_bytes
    if not op.from_buffer:
        return [Region.of(op.segment, op.whole_offset, [(stored_bytes(op, config), 1)])]
    if not op.transposed:
        loops = [(config.lanes * size, 1), *zip(stored_rows(op), op.strides, strict=True)]
        return [Region.of(Space.BUFFER, op.address, loops)]
    return [
        Region.of(
            Space.BUFFER,
            wrapped(op.address + first * op.strides[1], config.address_bits),
            [(op.depth * size, 1), (columns, op.strides[0]), (runs, op.strides[1])],
        )
        for first, runs, columns in lane_groups(min(op.width, op.runs * config.lanes), config)
    ]


def _product(op: MatrixMultiply, config: Config) -> Footprint:
    groups, streamed = group_count(op.width, config), streamed_counts(op)
    along_x, along_y = (
        [(streamed[axis], op.strides[axis]), (op.kernel[axis], op.kernel_strides[axis])]
        for axis in (0, 1)
    )
    # The operands in a contiguous read: one for each lane if depthwise, else for each weight row.
    parts = lane_groups(op.width, config) if op.depthwise else [LaneGroups(0, groups, op.depth)]
    # An operand is padding or not by its first byte, so its last may lie past the limit.
    size = op.operand_bytes
    alignment = math.gcd(op.x_start, op.x_limit, *(stride for _, stride in along_x))
    x_limit = op.x_limit + alignment % size if op.x_limit > 0 else op.x_limit
    reads = [
        Region.of(
            Space.BUFFER,
            wrapped(op.address + first * op.group_stride + x + y, config.address_bits),
            [*x_loops, *y_loops, (op.counts[2], op.strides[2]), (count, op.group_stride)],
        )
        for y, y_loops in _unpadded(op.y_start, 1, along_y, op.y_limit, config)
        for first, count, run in parts
        for x, x_loops in _unpadded(op.x_start, run * size, along_x, x_limit, config)
    ]
    rows = Region.of(Space.ACCUMULATORS, op.accumulator, [(accumulator_rows(op, config), 1)])
    return Footprint([*reads, rows] if op.accumulate else reads, [rows])


def _unpadded(
    start: int, run: int, loops: list[Loop], limit: int, config: Config
) -> list[tuple[int, list[Loop]]]:
    """Along one axis of a product, the bytes that are read and not supplied as padding.

    The product visits runs of `run` bytes at the iterations of `loops`, and reads what lies from 0
    to `limit`. The result is a list of starts, each with its loops. If some runs reach outside, the
    loops are replaced by a single one whose stride is the greatest common divisor of theirs, which
    may visit more. At most one run at each end is then cut short.
    """
    starts = Region.of(Space.BUFFER, start, loops)
    low, high = starts.start, starts.stop - 1 + run
    if limit == 0 or (low >= 0 and high <= limit):
        return [(start, [(run, 1), *loops])]
    period = math.gcd(*starts.strides)
    if max(-low, high) > 1 << config.address_bits - 1:  # it wraps, and may land anywhere
        low, high, period = 0, limit, 0
    if run >= period:
        spans, uncut_runs = [(low, high)], range(0)
    else:
        first, last = max(low, low % period), min(high, limit) - run
        uncut_runs = range(first, last + 1, period)
        cut_runs = (first - period, first + len(uncut_runs) * period)
        spans = [(at, at + run) for at in cut_runs if low <= at < high]
    inside = [(max(begin, 0), min(end, limit)) for begin, end in spans]
    clipped = [(begin, [(end - begin, 1)]) for begin, end in inside if begin < end]
    return (
        [*clipped, (uncut_runs[0], [(run, 1), (len(uncut_runs), period)])]
        if uncut_runs
        else clipped
    )


def vector_regions(op: Activate, vectors: Vectors, config: Config, *, result: bool) -> list[Region]:
    """The footprint of one of `op`'s operands. A reduction writes only in its last iteration."""
    loops = list(zip(op.counts, vectors.strides, strict=True))
    reduced = reduced_loops(op) if result else 0
    start = vectors.address + sum((count - 1) * stride for count, stride in loops[:reduced])
    regions = []
    for first, groups, lanes in lane_groups(op.width, config):
        run = 1
        if vectors.space == Space.BUFFER:
            run = vectors.element.bytes * (1 if vectors.broadcast else lanes)
        at = wrapped(start + first * vectors.group_stride, config.address_bits)
        nest = [(run, 1), *loops[reduced:], (groups, vectors.group_stride)]
        regions.append(Region.of(vectors.space, at, nest))
    return regions


def _activate(op: Activate, config: Config) -> Footprint:
    reads = []
    for vectors in input_operands(op):
        reads += vector_regions(op, vectors, config, result=False)
    if op.channels != Channels.NONE:
        size = group_count(op.width, config) * op.block.size(config.lanes)
        reads.append(Region(Space.BUFFER, op.channel_address, (size,), (1,)))
    if op.function == Function.LOOKUP:
        reads.append(Region(Space.TABLE, 0, (TABLE_ENTRIES,), (1,)))
    return Footprint(reads, vector_regions(op, op.result, config, result=True))
