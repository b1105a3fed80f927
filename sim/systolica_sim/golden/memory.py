"""The golden model's memories, and strided access to them."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from systolica_hdl.config import Config
from systolica_hdl.isa import Fault, Segment, Space
from systolica_hdl.isa.footprint import Loop, capacity, unit_name

BLOCK_ELEMENTS = 1 << 17
"""Long instructions run in blocks of about this many elements, which bounds temporary memory."""

_GARBAGE_BYTES = 65_521  # a prime, so that no power-of-two stride meets the same garbage again


class InstructionFault(Exception):
    """A fault that an instruction raises. The device adds the program counter to it."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Memory:
    """An array of equal units, such as bytes or accumulator rows. An access outside it faults."""

    def __init__(self, data: np.ndarray, unit_bytes: int, fault: Fault, unit_name: str) -> None:
        self.data, self._unit_bytes = data, unit_bytes
        self._fault, self._unit_name = fault, unit_name

    def out_of_range(self, unit: int) -> InstructionFault:
        units = len(self.data) // self._unit_bytes
        return InstructionFault(self._fault, f"{self._unit_name} {unit}, of {units}")

    def view(
        self, start: int, loops: Sequence[Loop], items: int, dtype: DTypeLike = np.uint8
    ) -> np.ndarray:
        """`items` adjacent values at each iteration of `loops`, whose outermost is axis 0.

        Strides are signed, and too short to wrap from inside the memory back into it, so exact
        arithmetic finds the same faults as the chip's.
        """
        item_bytes = np.dtype(dtype).itemsize
        low, high = start, start + (items * item_bytes - 1) // self._unit_bytes
        shape, strides = [items], [item_bytes]
        for count, stride in loops:
            shape.append(count)
            strides.append(stride * self._unit_bytes)
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        if low < 0 or high * self._unit_bytes >= len(self.data):
            raise self.out_of_range(low if low < 0 else high)
        return np.ndarray(shape[::-1], dtype, self.data, start * self._unit_bytes, strides[::-1])

    def assign(self, view: np.ndarray, values: np.ndarray) -> None:
        """Write through a view of this memory. Where its items overlap, the last one wins."""
        if not _overlaps_itself(view):
            view[...] = values
            return
        byte_offsets = np.array(view.ctypes.data - self.data.ctypes.data)
        for count, stride in zip((*view.shape, view.itemsize), (*view.strides, 1), strict=True):
            byte_offsets = byte_offsets[..., None] + stride * np.arange(count)
        written = np.broadcast_to(values, view.shape).astype(view.dtype).ravel().view(np.uint8)
        unique, last = np.unique(byte_offsets.ravel()[::-1], return_index=True)
        self.data[unique] = written[::-1][last]


def _overlaps_itself(view: np.ndarray) -> bool:
    """False only if no two of the view's items can share a byte."""
    if view.flags.c_contiguous:
        return False
    span = view.itemsize
    for stride, count in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if count > 1 and stride < span:
            return True
        span += (count - 1) * stride
    return False


def on_chip(config: Config, seed: int) -> dict[Space, Memory]:
    """The chip's memories as they power up: full of values that no program may rely on."""
    random = np.random.default_rng(seed)

    def garbage(space: Space, unit_bytes: int, fault: Fault) -> Memory:
        pattern = random.integers(0, 256, _GARBAGE_BYTES, np.uint8)
        data = np.resize(pattern, capacity(space, config) * unit_bytes)
        return Memory(data, unit_bytes, fault, unit_name(space))

    layouts = {
        Space.BUFFER: (1, Fault.BUFFER_ADDRESS),
        Space.ACCUMULATORS: (4 * config.lanes, Fault.ACCUMULATOR_ADDRESS),
        Space.TABLE: (4, Fault.TABLE_ADDRESS),
    }
    return {space: garbage(space, *layout) for space, layout in layouts.items()}


def external(segment: Segment, size: int) -> Memory:
    """A segment of external memory, cleared."""
    return Memory(np.zeros(size, np.uint8), 1, Fault.MEMORY_ADDRESS, unit_name(segment))


def blocks(shape: Sequence[int], item_elements: int = 1) -> Iterator[tuple[slice, ...]]:
    """Cut an array of `shape` into blocks of about `BLOCK_ELEMENTS`, in row-major order. Each of
    its items stands for `item_elements` elements."""
    items_left = max(1, BLOCK_ELEMENTS // item_elements)
    if math.prod(shape) <= items_left:
        return iter([tuple(slice(0, count) for count in shape)])
    slices_by_axis = []
    for count in reversed(shape):
        step = min(count, items_left)
        items_left //= step
        slices_by_axis.append([slice(at, min(at + step, count)) for at in range(0, count, step)])
    return itertools.product(*reversed(slices_by_axis))


def signed(value: int | np.ndarray, bits: int) -> np.ndarray:
    """The low `bits` bits of `value`, in two's complement."""
    return (np.asarray(value) + (1 << bits - 1) & (1 << bits) - 1) - (1 << bits - 1)
