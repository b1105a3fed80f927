"""Staging: moving tiles between external memory and scratch space in the unified buffer.

The engines compute only on the buffer. A kernel asks its `Slots` for a view of a tensor, and gets
an address and strides in the buffer, with whatever loads or stores that takes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from systolica_hdl.isa import ReadHostMemory, Transfer, WriteHostMemory

from ..kernels.ir import View
from ..loops import Loop, fit, split
from ..timing import TRANSFER_BEATS
from .emitter import Emitter
from .positions import emit_at_cursor

_TRANSFER_LOOPS = 2


class Staged(NamedTuple):
    """Where a view lies in the buffer: its first element's address, and its strides."""

    address: int
    strides: tuple[int, ...]


class Packing(NamedTuple):
    """The layout of a view's copy in the buffer: in memory order, with no gaps and no repeats.

    Each of `loops` has a stride in external memory and one in the copy, and the first loop is a run
    of bytes. `strides` are the view's strides in the copy. With negative strides the first element
    is not the lowest: `memory_lead` and `buffer_lead` count the bytes below it on each side.
    """

    loops: list[Loop]
    strides: tuple[int, ...]
    memory_lead: int
    buffer_lead: int

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> "Packing":
        loops, packed = [Loop(itemsize, (1, 1))], [0] * len(shape)
        memory_lead = buffer_lead = 0
        for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
            steps, stride = shape[axis] - 1, abs(strides[axis])
            if not steps or not stride:
                continue
            iterations, (outside, inside) = loops[-1]
            if stride % outside == 0 and stride <= iterations * outside:  # it extends the last loop
                packed[axis] = inside * stride // outside
                loops[-1] = Loop(iterations + steps * stride // outside, (outside, inside))
            else:
                packed[axis] = inside * iterations
                loops.append(Loop(steps + 1, (stride, packed[axis])))
            if strides[axis] < 0:
                memory_lead += steps * stride
                buffer_lead += steps * packed[axis]
                packed[axis] *= -1
        return cls(loops, tuple(packed), memory_lead, buffer_lead)

    @property
    def size(self) -> int:
        return math.prod(loop.iterations for loop in self.loops)


def load_constant(emitter: Emitter, data: bytes, address: int) -> None:
    """Load a constant that stays resident at `address` in the buffer."""
    offset = emitter.constant_offset(data)
    for piece in split(range(len(data)), TRANSFER_BEATS * emitter.config.port_bytes):
        at = piece.start
        emitter.emit(ReadHostMemory(offset=offset + at, address=address + at, size=len(piece)))


class Slots:
    """A ring of `count` slots of `size` bytes for the tiles of one operand. Two double-buffer it.

    A tile stays valid until `count` other tiles have been staged. A tensor that is resident in the
    buffer is used where it lies, and needs no slots.
    """

    def __init__(self, emitter: Emitter, address: int, size: int, count: int) -> None:
        self._emitter = emitter
        self._addresses = [address + size * slot for slot in range(count)]
        self._size, self._uses = size, 0
        self._loaded: dict[View, Staged] = {}

    @classmethod
    def carve(cls, emitter: Emitter, wanted: Sequence[tuple[int, int]]) -> list["Slots"]:
        """Allocate the scratch space of a kernel: a ring for each (size, count) in `wanted`."""
        address, slots = emitter.arena(sum(size * count for size, count in wanted)), []
        for size, count in wanted:
            slots.append(cls(emitter, address, size, count))
            address += size * count
        return slots

    def load(self, view: View) -> Staged:
        """Make `view` readable in the buffer, with a load unless it is there already."""
        if self._emitter.is_resident(view.tensor):
            return self._in_place(view)
        return self.cached(view, self._fetched)

    def cached(self, view: View, fill: Callable[[View, int], Staged]) -> Staged:
        """The slot that holds `view`. If none does, `fill` is given the next one's address."""
        if view not in self._loaded:
            if len(self._loaded) == len(self._addresses):
                del self._loaded[next(iter(self._loaded))]
            self._loaded[view] = fill(view, self.next_slot())
        return self._loaded[view]

    @contextmanager
    def store(self, view: View) -> Iterator[Staged]:
        """Yield a place in the buffer to write `view` to, and store it afterwards if need be."""
        if self._emitter.is_resident(view.tensor):
            yield self._in_place(view)
        else:
            staged, packing = self._packed(view, self.next_slot())
            yield staged
            transfer(self._emitter, WriteHostMemory, view, staged, packing)

    def _in_place(self, view: View) -> Staged:
        return Staged(self._emitter.place(view.tensor).address + view.offset, view.strides)

    def next_slot(self) -> int:
        """Take the slot that was used longest ago, and return its address."""
        self._uses += 1
        return self._addresses[(self._uses - 1) % len(self._addresses)]

    def _packed(self, view: View, address: int) -> tuple[Staged, Packing]:
        packing = Packing.of(view.shape, view.strides, view.itemsize)
        assert packing.size <= self._size
        return Staged(address + packing.buffer_lead, packing.strides), packing

    def _fetched(self, view: View, address: int) -> Staged:
        staged, packing = self._packed(view, address)
        transfer(self._emitter, ReadHostMemory, view, staged, packing)
        return staged


def transfer(
    emitter: Emitter, kind: type[Transfer], view: View, staged: Staged, packing: Packing
) -> None:
    """Emit the loads or stores that copy `view` between external memory and the buffer."""
    place = emitter.place(view.tensor)
    assert place.segment is not None
    run, *outer = packing.loops
    starts = (
        place.address + view.offset - packing.memory_lead,
        staged.address - packing.buffer_lead,
    )
    longest_run = run.iterations if outer else TRANSFER_BEATS * emitter.config.port_bytes
    for (offset, address), loops in fit(outer, starts, _TRANSFER_LOOPS):
        for piece in split(range(run.iterations), longest_run):
            instruction = kind(
                segment=place.segment,
                offset=offset + piece.start,
                address=address + piece.start,
                size=len(piece),
                counts=tuple(loop.iterations for loop in loops),
                memory_strides=tuple(loop.strides[0] for loop in loops),
                buffer_strides=tuple(loop.strides[1] for loop in loops),
            )
            if place.cursor:
                emit_at_cursor(emitter, instruction, place.cursor)
            else:
                emitter.emit(instruction)
