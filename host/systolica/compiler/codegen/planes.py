"""Wide operands as planes of bytes, which the 8-bit cells multiply pair by pair.

With `x = 256·high + low`, and its zero point split alike, `x − zero` is
`256·(high − zero_high) + (low − zero_low)`. So each plane is an ordinary operand with a zero point
of its own, and padding still adds nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import Element, Vectors

from ...ir import is_bfloat16
from ..kernels.ir import View, plane_count
from ..loops import Loop, nest
from .emitter import Emitter, element
from .staging import Slots, Staged
from .vector import Operand, activate


class Plane(NamedTuple):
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


class ImageSlots:
    """Boxes of an image as byte planes. The vector unit splits a wide one, box by box."""

    def __init__(self, emitter: Emitter, elements: Slots, planes: Slots) -> None:
        self._emitter, self._elements, self._planes = emitter, elements, planes

    def load(self, view: View, plane: int) -> Staged:
        if plane_count(view.tensor.dtype) == 1:
            return self._elements.load(view)
        address, strides = self._planes.cached(view, self._split)
        return Staged(address + plane * math.prod(view.shape), strides)

    def _split(self, view: View, address: int) -> Staged:
        staged, lanes = self._elements.load(view), self._emitter.config.lanes
        strides = tuple(math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
        loops = nest(view.shape, staged.strides, strides)
        run = loops.pop(0) if loops and loops[0].strides == (2, 1) else Loop(1, (2, 1))
        shape = [loop.iterations for loop in loops]
        wide, narrow = (tuple(loop.strides[k] for loop in loops) for k in (0, 1))
        words = Vectors(
            address=staged.address, element=element(view.tensor), group_stride=2 * lanes
        )
        for plane in (0, 1):
            at = address + plane * math.prod(view.shape)
            result = Operand(Vectors(address=at, element=Element.UINT8, group_stride=lanes), narrow)
            source = Operand(words, wide)
            activate(self._emitter, shape, source, result, width=run.iterations, shift=8 * plane)
        return Staged(address, strides)
