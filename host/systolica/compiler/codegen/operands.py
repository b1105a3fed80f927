"""Operands in the form in which the array reads them: planes of bytes, in contiguous rows.

The cells multiply 8 bits, so a 16-bit operand is two planes. With `x = 256·high + low`, and its
zero point split alike, `x − zero` is `256·(high − zero_high) + (low − zero_low)`. So each plane is
an ordinary operand with a zero point of its own, and padding still adds nothing.
"""

import math
from typing import Any

import numpy as np

from systolica_hdl.isa import Element, Vectors

from ...ir import is_bfloat16
from ..kernels.ir import View, operand_bytes, plane_count
from ..loops import MAX_COUNT, Loop, nest, split
from .emitter import Emitter, element
from .staging import Slots, Staged
from .vector import Operand, activate


def planes_of(dtype: np.dtype, zero_point: int) -> list[dict[str, Any]]:
    """For each plane of a type, the low one first, the fields that tell `read_weights` or
    `matrix_multiply` what its elements mean. A bfloat16 stays whole."""
    if is_bfloat16(dtype):
        return [{"floating": True}]
    low = [{"unsigned": True, "zero_point": zero_point & 255}] if dtype.itemsize > 1 else []
    return [*low, {"unsigned": dtype.kind == "u", "zero_point": zero_point >> 8 * len(low)}]


class OperandSlots:
    """Boxes of an operand, in the buffer. Where there are slots for `repacked` ones, the vector
    unit copies each box into row-major planes, while the array works on the box before."""

    def __init__(self, emitter: Emitter, loaded: Slots, repacked: Slots | None) -> None:
        self._emitter, self._loaded, self._repacked = emitter, loaded, repacked

    def load(self, view: View, plane: int) -> Staged:
        if not self._repacked:
            return self._loaded.load(view)
        address, strides = self._repacked.cached(view, self._repack)
        return Staged(address + plane * math.prod(view.shape), strides)

    def _repack(self, view: View, address: int) -> Staged:
        staged, lanes, kind = self._loaded.load(view), self._emitter.config.lanes, view.tensor.dtype
        size, planes = operand_bytes(kind), plane_count(kind)
        strides = tuple(size * math.prod(view.shape[k + 1 :]) for k in range(len(view.shape)))
        loops, steps = nest(view.shape, staged.strides, strides), (view.itemsize, size)
        run = loops.pop(0) if loops and loops[0].strides == steps else Loop(1, steps)
        shape = [loop.iterations for loop in loops]
        types = element(view.tensor), Element.UINT8 if planes > 1 else element(view.tensor)

        def operand(k: int, start: int) -> Operand:
            vectors = Vectors(address=start, element=types[k], group_stride=steps[k] * lanes)
            return Operand(vectors, tuple(loop.strides[k] for loop in loops))

        for plane in range(planes):
            for part in split(range(run.iterations), MAX_COUNT):
                source = operand(0, staged.address + part.start * view.itemsize)
                result = operand(1, address + plane * math.prod(view.shape) + part.start * size)
                activate(self._emitter, shape, source, result, width=len(part), shift=8 * plane)
        return Staged(address, strides)
