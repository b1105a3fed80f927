"""Operands in the form in which the array reads them: planes of bytes, in contiguous rows.

The cells multiply 8 bits, so a 16-bit operand is two planes. With `x = 256·high + low`, and its
zero point split alike, `x − zero` is `256·(high − zero_high) + (low − zero_low)`. So each plane is
an ordinary operand with a zero point of its own, and padding still adds nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import Element, Vectors

from ...ir import is_bfloat16
from ..kernels.ir import View, operand_bytes, plane_count
from ..loops import MAX_COUNT, Loop, nest, split
from .emitter import Emitter, element
from .staging import Slots, Staged
from .vector import Operand, activate


class Plane(NamedTuple):
    """The fields that tell `read_weights` or `matrix_multiply` what a plane's elements mean."""

    unsigned: bool
    zero_point: int
    floating: bool = False


def planes_of(dtype: np.dtype, zero_point: int) -> list[Plane]:
    """The planes of an 8-bit or a 16-bit type, the low one first. A bfloat16 stays whole."""
    if is_bfloat16(dtype):
        return [Plane(False, 0, floating=True)]
    if dtype.itemsize == 1:
        return [Plane(dtype.kind == "u", zero_point)]
    return [Plane(True, zero_point & 255), Plane(dtype.kind == "u", zero_point >> 8)]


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
        elements = element(view.tensor), Element.UINT8 if planes > 1 else element(view.tensor)
        for plane in range(planes):
            starts = staged.address, address + plane * math.prod(view.shape)
            for part in split(range(run.iterations), MAX_COUNT):
                source, result = (
                    Operand(
                        Vectors(
                            address=at + part.start * step, element=e, group_stride=step * lanes
                        ),
                        tuple(loop.strides[k] for loop in loops),
                    )
                    for k, (at, step, e) in enumerate(zip(starts, steps, elements, strict=True))
                )
                activate(self._emitter, shape, source, result, width=len(part), shift=8 * plane)
        return Staged(address, strides)
