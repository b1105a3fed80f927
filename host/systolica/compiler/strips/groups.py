"""A group: neighbouring kernels that take turns, each computing its next strip in every step.

The last kernel sets the pace, and each of the others computes just the rows that its readers need
by then. Of a tensor between them, the buffer holds only a *window*: the rows that have been
written and will still be read. So a group is planned from its last kernel backwards.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...ir import Tensor
from ..kernels.ir import size_bytes
from ..kernels.program import KernelProgram
from ..loops import ceil_div, round_up, tile_sizes
from ..memory.allocation import Allocator
from .rows import RowKernel, in_rows, row_bytes, row_counts

MAX_KERNELS = 64
"""In one group. With `MAX_STEPS` it bounds the time of planning and the length of the code."""
MAX_STEPS = 4096


class Dataflow:
    """A program's kernels as rows, and the indices of those that write and read each tensor."""

    def __init__(self, program: KernelProgram) -> None:
        self.program = program
        self.writers: dict[Tensor, list[int]] = {}
        self.readers: dict[Tensor, list[int]] = {}
        for at, kernel in enumerate(program.kernels):
            self.writers.setdefault(program.holder(kernel.output.tensor), []).append(at)
            for view in kernel.inputs:
                self.readers.setdefault(program.holder(view.tensor), []).append(at)
        self._rows: dict[int, RowKernel | None] = {}

    def rows(self, at: int) -> RowKernel | None:
        if at not in self._rows:
            self._rows[at] = in_rows(self.program.kernels[at], self.program)
        return self._rows[at]

    def is_needed_after(self, tensor: Tensor, at: int) -> bool:
        users = (*self.writers[tensor], *self.readers.get(tensor, ()))
        return tensor in self.program.outputs or max(users) > at


def _after_zero(values: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], values))


@dataclass(frozen=True, eq=False)
class Window:
    """In step s, the buffer holds the bytes of a tensor from `starts[s]` to `stops[s]`."""

    starts: np.ndarray
    stops: np.ndarray

    @cached_property
    def size(self) -> int:
        return int((self.stops - self.starts).max())

    @cached_property
    def halos(self) -> np.ndarray:
        """The bytes that each step takes over from the step before."""
        return _after_zero(np.maximum(self.stops[:-1] - self.starts[1:], 0))

    @cached_property
    def keeps_halos(self) -> bool:
        return bool(self.halos.any())

    @cached_property
    def copies(self) -> tuple[int, int]:
        """The bytes that move to the window's start in all steps, and in how many copies. A copy
        is no longer than the distance that it moves, so that it does not overwrite its source."""
        if not self.keeps_halos:
            return 0, 0
        distances = self.starts[1:] - self.starts[:-1]
        halos, distances = self.halos[1:][distances > 0], distances[distances > 0]
        return int(halos.sum()), int((-(-halos // distances)).sum())


class Member(NamedTuple):
    """A kernel of a group, how many of its rows are `done` before each step and after the last,
    and the number of steps in which it has a strip."""

    rows: RowKernel
    done: np.ndarray
    strips: int


class Group(NamedTuple):
    """The `members` are the program's kernels from index `first` on.

    `inputs` and `outputs` are the tensors that are also used before the group and after it. Each of
    those has a window too, if it can be loaded or stored in strips.
    """

    first: int
    members: list[Member]
    windows: dict[Tensor, Window]
    inputs: set[Tensor]
    outputs: set[Tensor]

    @property
    def last(self) -> int:
        return self.first + len(self.members) - 1

    @property
    def steps(self) -> int:
        return len(self.members[0].done) - 1

    @property
    def inner(self) -> list[Tensor]:
        """The tensors that never exist as a whole."""
        return [x for x in self.windows if x not in self.inputs and x not in self.outputs]

    @property
    def least_bytes(self) -> int:
        """What its windows take at least, and those of any longer group with the same pace."""
        windows = [self.windows[tensor] for tensor in self.inner]
        always_live = sum(window.size for window in windows if window.keeps_halos)
        return always_live + max((each.size for each in windows if not each.keeps_halos), default=0)


def paces(tensor: Tensor) -> Iterator[np.ndarray]:
    """The ways to write `tensor` in steps that are worth trying: some images at a time, or some
    rows of one. The longest strips come first.
    Each is the number of rows that are done after each step."""
    images, rows = row_counts(tensor)
    for count in tile_sizes(images, images):
        if 1 < ceil_div(images, count) <= MAX_STEPS:
            yield np.minimum(np.arange(count, images + count, count), images) * rows
    heights = {ceil_div(rows, strips) for strips in range(2, 17)} | {*tile_sizes(rows, rows)}
    for height in sorted(heights - {rows}, reverse=True):
        if images * ceil_div(rows, height) <= MAX_STEPS:
            within = np.minimum(np.arange(height, rows + height, height), rows)
            yield np.add.outer(np.arange(images) * rows, within).ravel()


def groups_ending_at(flow: Dataflow, last: int, pace: np.ndarray) -> Iterator[Group]:
    """Ever longer groups that end with kernel `last`."""
    members: list[Member] = []
    wanted: dict[Tensor, Window] = {}  # what the members read, of tensors that they do not write
    windows: dict[Tensor, Window] = {}
    written: dict[Tensor, np.ndarray] = {}  # the bytes that are done after each step
    outputs: set[Tensor] = set()
    earliest = last  # a group has all the kernels that write into its windows

    for at in range(last, max(last - MAX_KERNELS, -1), -1):
        if not (rows := flow.rows(at)):
            return
        tensor, writers = rows.writes.holder, flow.writers[rows.writes.holder]
        if tensor not in written:
            read = wanted.pop(tensor, None)
            is_output = flow.is_needed_after(tensor, last) or not read
            stops = written[tensor] = _written_bytes(tensor, read, pace, is_output)
            if is_output:
                outputs.add(tensor)
            elif not rows.keeps_to_rows:
                return
            if not is_output or (writers == [at] and _fills(rows, tensor)):
                before = _after_zero(stops[:-1])
                starts = np.minimum(read.starts, before) if read else before
                windows[tensor], earliest = Window(starts, stops), min(earliest, writers[0])
        elif tensor in windows and not rows.keeps_to_rows:
            return

        done = _after_zero(rows.rows_before(written[tensor]))
        members.insert(0, Member(rows, done, int(np.count_nonzero(done[1:] > done[:-1]))))
        for holder, starts, stops in rows.reads:
            if holder in written:  # it reads a tensor whose other parts are written later
                return
            pitch = row_bytes(holder)
            starts, stops = starts[done[:-1]] // pitch * pitch, -(-stops[done[1:]] // pitch) * pitch
            if other := wanted.get(holder):
                starts, stops = np.minimum(starts, other.starts), np.maximum(stops, other.stops)
            wanted[holder] = Window(np.minimum(starts, stops), stops)
        if at <= earliest and at < last:
            yield Group(at, list(members), windows | wanted, set(wanted), set(outputs))


def _written_bytes(
    tensor: Tensor, read: Window | None, pace: np.ndarray, is_output: bool
) -> np.ndarray:
    """How much of `tensor` is done after each step: what its readers need, if the group has any.
    Otherwise it keeps up with the `pace`."""
    if not read:
        return -(-pace * math.prod(row_counts(tensor)) // pace[-1]) * row_bytes(tensor)
    return np.append(read.stops[:-1], size_bytes(tensor)) if is_output else read.stops


def _fills(rows: RowKernel, tensor: Tensor) -> bool:
    """Whether a kernel writes all of `tensor`, row by row."""
    output = rows.kernel.output
    return rows.keeps_to_rows and math.prod(output.shape) * output.itemsize == size_bytes(tensor)


def lay_out(group: Group, moved: set[Tensor], flow: Dataflow) -> tuple[dict[Tensor, int], int]:
    """The offset of each window in the group's arena, and the arena's size.

    Windows that are live in different parts of a step share bytes. One that keeps a halo is always
    live. So are those of the `moved` inputs and outputs, whose transfers overlap the other steps.
    """
    arena, offsets, size = Allocator(), {}, 0
    tensors = [*group.inner, *(tensor for tensor in group.windows if tensor in moved)]
    for tensor in sorted(tensors, key=lambda tensor: -group.windows[tensor].size):
        window, live = group.windows[tensor], (group.first, group.last)
        if not window.keeps_halos and tensor not in moved:
            live = flow.writers[tensor][0], flow.readers[tensor][-1]
        length = round_up(window.size, flow.program.config.row_bytes)
        offsets[tensor] = arena.first_fit(length, *live)
        arena.take(offsets[tensor], length, *live)
        size = max(size, offsets[tensor] + length)
    return offsets, size
