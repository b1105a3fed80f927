"""How a lowering reaches any view as strided bytes of the buffer, wherever its tensor lives."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from systolica_hdl.isa import ReadHostMemory, Transfer, WriteHostMemory

from ..kernels.ir import View
from ..loops import Loop, fit, split
from .emitter import Emitter

TRANSFER_BEATS = 256
"""A longer run is cut up, so that an urgent transfer never queues behind it for long."""


class Staged(NamedTuple):
    """A view's first element in the buffer, and its strides there."""

    address: int
    strides: tuple[int, ...]


class Packing(NamedTuple):
    """A view's bytes with the gaps closed, in their order in memory and each only once.

    `loops` move through memory and through the packed copy, and the first is a run of bytes.
    `back` is how far the copy starts before the view's first element, on both sides.
    """

    loops: list[Loop]
    strides: tuple[int, ...]
    back: tuple[int, int]

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> "Packing":
        loops, packed, back = [Loop(itemsize, (1, 1))], [0] * len(shape), (0, 0)
        for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
            steps, stride = shape[axis] - 1, abs(strides[axis])
            if not steps or not stride:
                continue
            iterations, (outside, inside) = loops[-1]
            if stride % outside == 0 and stride <= iterations * outside:
                packed[axis] = inside * stride // outside
                loops[-1] = Loop(iterations + steps * stride // outside, (outside, inside))
            else:
                packed[axis] = inside * iterations
                loops.append(Loop(steps + 1, (stride, packed[axis])))
            if strides[axis] < 0:
                back = (back[0] + steps * stride, back[1] + steps * packed[axis])
                packed[axis] *= -1
        return cls(loops, tuple(packed), back)

    @property
    def size(self) -> int:
        return math.prod(loop.iterations for loop in self.loops)


def load_constant(emitter: Emitter, data: bytes, address: int) -> None:
    """Fetch a constant that stays in the buffer."""
    offset = emitter.constant_offset(data)
    for piece in split(range(len(data)), TRANSFER_BEATS * emitter.config.port_bytes):
        at = piece.start
        emitter.emit(ReadHostMemory(offset=offset + at, address=address + at, size=len(piece)))


class Slots:
    """`count` slots of `size` bytes, used in turn for the boxes of one operand.

    A box stays valid until `count` other boxes have been staged. A tensor that is resident is
    used where it lies, and needs no slots.
    """

    def __init__(self, emitter: Emitter, address: int, size: int, count: int) -> None:
        self._emitter = emitter
        self._addresses = [address + size * slot for slot in range(count)]
        self._size, self._turn = size, 0
        self._loaded: dict[View, Staged] = {}

    @classmethod
    def carve(cls, emitter: Emitter, wanted: Sequence[tuple[int, int]]) -> list["Slots"]:
        """Slots for each (size, count), in one new arena."""
        address, slots = emitter.arena(sum(size * count for size, count in wanted)), []
        for size, count in wanted:
            slots.append(cls(emitter, address, size, count))
            address += size * count
        return slots

    def load(self, view: View) -> Staged:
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
        """A place for the block's instructions to write `view` to."""
        if self._emitter.is_resident(view.tensor):
            yield self._in_place(view)
        else:
            staged, packing = self._packed(view, self.next_slot())
            yield staged
            self._transfer(WriteHostMemory, view, staged, packing)

    def _in_place(self, view: View) -> Staged:
        return Staged(self._emitter.place(view.tensor).address + view.offset, view.strides)

    def next_slot(self) -> int:
        self._turn += 1
        return self._addresses[(self._turn - 1) % len(self._addresses)]

    def _packed(self, view: View, address: int) -> tuple[Staged, Packing]:
        packing = Packing.of(view.shape, view.strides, view.itemsize)
        assert packing.size <= self._size
        return Staged(address + packing.back[1], packing.strides), packing

    def _fetched(self, view: View, address: int) -> Staged:
        staged, packing = self._packed(view, address)
        self._transfer(ReadHostMemory, view, staged, packing)
        return staged

    def _transfer(self, kind: type[Transfer], view: View, staged: Staged, packing: Packing) -> None:
        place = self._emitter.place(view.tensor)
        assert place.segment is not None
        run, *outer = packing.loops
        starts = (place.address + view.offset - packing.back[0], staged.address - packing.back[1])
        most = run.iterations if outer else TRANSFER_BEATS * self._emitter.config.port_bytes
        for (offset, address), loops in fit(outer, starts, 2):
            for piece in split(range(run.iterations), most):
                transfer = kind(
                    segment=place.segment,
                    offset=offset + piece.start,
                    address=address + piece.start,
                    size=len(piece),
                    counts=tuple(loop.iterations for loop in loops),
                    memory_strides=tuple(loop.strides[0] for loop in loops),
                    buffer_strides=tuple(loop.strides[1] for loop in loops),
                )
                self._emitter.emit(transfer)
