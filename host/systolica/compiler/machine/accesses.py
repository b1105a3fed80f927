"""The memory that each instruction reads and writes, as the compiler sees it.

The static checker works this out separately, so that a mistake here cannot hide in both. Writes
are exact. Reads may include a little more than the chip touches, which can only add a wait.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from systolica_hdl.config import TABLE_ENTRIES, Config
from systolica_hdl.isa import (
    Activate,
    Channels,
    EngineInstruction,
    Function,
    MatrixMultiply,
    ReadHostMemory,
    ReadWeights,
    Receive,
    Segment,
    Send,
    Space,
    Term,
    Transfer,
    Vectors,
)

from ..loops import ceil_div, round_up

Repeat = tuple[int, int]
"""A loop's number of iterations, and its stride."""


class Access(NamedTuple):
    """A run of `length` units from `start`, repeated by `loops`, whose strides rise.

    A unit is a byte, an accumulator row or a table entry. `memory` names a `Space` or a `Segment`.
    """

    memory: str
    start: int
    length: int
    loops: tuple[Repeat, ...]

    @classmethod
    def of(cls, memory: Space | Segment, start: int, length: int, *loops: Repeat) -> "Access":
        """The access for loops in any order, whose strides may be negative, zero or overlapping."""
        shift, length, loops = _simplified(length, loops)
        return cls(memory.name, start + shift, length, loops)

    @property
    def stop(self) -> int:
        """One past the last unit."""
        return self.start + self.length + sum((count - 1) * stride for count, stride in self.loops)


@lru_cache(maxsize=4096)
def _simplified(length: int, loops: tuple[Repeat, ...]) -> tuple[int, int, tuple[Repeat, ...]]:
    """The offset of the lowest unit, and the longest run and fewest loops that cover the same."""
    shift = sum((count - 1) * stride for count, stride in loops if stride < 0)
    counts = {1: length}  # by stride
    for stride, count in sorted((abs(stride), count) for count, stride in loops if count > 1):
        continued = (
            inner for inner, n in counts.items() if stride in range(0, n * inner + 1, inner)
        )
        if inner := next(continued, None):
            counts[inner] += (count - 1) * stride // inner
        else:
            counts[stride] = count
    return shift, counts.pop(1), tuple((count, stride) for stride, count in counts.items())


def accesses(op: EngineInstruction, config: Config) -> tuple[list[Access], list[Access]]:
    """What `op` reads, and what it writes. The weight FIFO keeps its own order and is left out."""
    match op:
        case Activate():
            writes = _vectors(op, op.result, config, op.reduced_loops if op.reduction else 0)
            return list(_activate_reads(op, config)), list(writes)
        case Transfer():
            buffer_loops = zip(op.counts, op.buffer_strides, strict=True)
            memory_loops = zip(op.counts, op.memory_strides, strict=True)
            buffer = [Access.of(Space.BUFFER, op.address, op.size, *buffer_loops)]
            memory = [Access.of(op.segment, op.whole_offset, op.size, *memory_loops)]
            return (memory, buffer) if isinstance(op, ReadHostMemory) else (buffer, memory)
        case ReadWeights():
            return list(_weights(op, config)), []
        case MatrixMultiply():
            # A product that accumulates also reads its rows, but the write already orders it.
            rows = ceil_div(op.width, config.lanes) * math.prod(op.counts)
            sums = Access.of(Space.ACCUMULATORS, op.accumulator, rows)
            return list(_activations(op, config)), [sums]
        case Send():
            return [Access.of(Space.BUFFER, op.address, op.size)], []
        case Receive():
            return [], [Access.of(Space.BUFFER, op.address, op.size)]
    raise NotImplementedError(f"the accesses of {op.mnemonic}")


def _lane_groups(width: int, stride: int, lanes: int) -> Iterator[tuple[int, int, Repeat]]:
    """The offset, lanes and loop of the full lane groups in `width`, then of a partial one."""
    full, rest = divmod(width, lanes)
    if full:
        yield 0, lanes, (full, stride)
    if rest:
        yield full * stride, rest, (1, stride)


def _vectors(op: Activate, vectors: Vectors, config: Config, reduced: int = 0) -> Iterator[Access]:
    """One operand of `op`. Only the last iteration of the `reduced` inner loops touches it."""
    loops = list(zip(op.counts, vectors.strides, strict=True))
    start = vectors.address + sum((count - 1) * stride for count, stride in loops[:reduced])
    for offset, lanes, groups in _lane_groups(op.width, vectors.group_stride, config.lanes):
        length = 1
        if vectors.space == Space.BUFFER:
            length = vectors.element.bytes * (1 if vectors.broadcast else lanes)
        yield Access.of(vectors.space, start + offset, length, groups, *loops[reduced:])


def _activate_reads(op: Activate, config: Config) -> Iterator[Access]:
    yield from _vectors(op, op.source, config)
    if op.term != Term.NONE:
        yield from _vectors(op, op.second, config)
    if op.channels != Channels.NONE:
        length = ceil_div(op.width, config.lanes) * op.block.size(config.lanes)
        yield Access.of(Space.BUFFER, op.channel_address, length)
    if op.function == Function.LOOKUP:
        yield Access.of(Space.TABLE, 0, TABLE_ENTRIES)


def _weights(op: ReadWeights, config: Config) -> Iterator[Access]:
    size, (stride, run_stride) = op.operand_bytes, op.strides
    depth, run_count = (op.packed_rows, 1) if op.packed else (op.depth, op.runs)
    if not op.from_buffer:
        yield Access.of(op.segment, op.whole_offset, run_count * depth * config.weight_pitch(size))
    elif not op.transposed:
        rows, runs = (depth, stride), (run_count, run_stride)
        yield Access.of(Space.BUFFER, op.address, config.lanes * size, rows, runs)
    else:
        width = min(op.width, op.runs * config.lanes)
        for offset, lanes, runs in _lane_groups(width, run_stride, config.lanes):
            yield Access.of(
                Space.BUFFER, op.address + offset, op.depth * size, (lanes, stride), runs
            )


def _activations(op: MatrixMultiply, config: Config) -> Iterator[Access]:
    """The part of the image under a product's windows."""
    columns, rows, images = zip(op.counts, op.strides, strict=True)
    taps_across, taps_down = zip(op.kernel, op.kernel_strides, strict=True)
    across, size = [columns, taps_across], op.operand_bytes
    rows = rows[0] + op.fill[1], rows[1]
    parts = [(0, op.depth, (ceil_div(op.width, config.lanes), op.group_stride))]
    if op.depthwise:  # each lane reads its own channel, and the depth runs along the image's row
        across.append((op.fill[0] + 1 if op.multiline else op.depth, op.strides[0]))
        parts = list(_lane_groups(op.width, op.group_stride, config.lanes))
    y = _clipped(Access.of(Space.BUFFER, op.y_start, 1, rows, taps_down), op.y_limit)
    for offset, channels, groups in parts:
        x = Access.of(Space.BUFFER, op.x_start, channels * size, *across)
        x = _clipped(x, round_up(op.x_limit, size))
        if x.length > 0 and y.length > 0:
            start, loops = op.address + offset + y.start + x.start, (*x.loops, *y.loops)
            yield Access.of(Space.BUFFER, start, x.length, (y.length, 1), *loops, images, groups)


def _clipped(axis: Access, limit: int) -> Access:
    """An access along one axis of an image, without the padding outside 0 to `limit`.

    A limit of 0 means no padding. The result's length is not positive if all is padding.
    """
    if not limit or (axis.start >= 0 and axis.stop <= limit):
        return axis
    start, stop = max(axis.start, 0), min(axis.stop, limit)
    period = math.gcd(*(stride for _, stride in axis.loops))
    if axis.length >= period or any(
        0 < (b - axis.start) % period < axis.length for b in (0, limit)
    ):
        return Access(axis.memory, start, stop - start, ())  # runs touch, or a border cuts one
    runs = range(start + (axis.start - start) % period, stop, period)
    return Access(axis.memory, runs.start, axis.length if runs else 0, ((len(runs), period),))
