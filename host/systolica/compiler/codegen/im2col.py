"""Staging an image in columns, so that a shallow convolution's whole window is one run of bytes.

A first layer has so few channels that a row of its kernel fills only part of the array: 9 of 16
rows for a 3×3 kernel over RGB. So the vector unit copies, for each column of outputs, the pixels
that its windows see, row under row. This is im2col along the width alone: the windows of a column
overlap in the copy as they do in the image.
"""

import itertools
import math
from typing import Any

import numpy as np

from systolica_hdl.isa import Element, Vectors

from ..kernels.ir import MatrixKernel, View
from .emitter import Emitter
from .staging import Slots, Staged
from .vector import Operand, activate


class ColumnSlots:
    """Boxes of the image of `mappings.in_columns(kernel)`, made from the kernel's own image."""

    def __init__(
        self, emitter: Emitter, kernel: MatrixKernel, loaded: Slots, copied: Slots
    ) -> None:
        self._emitter, self._kernel, self._loaded, self._copied = emitter, kernel, loaded, copied

    def load(self, view: View, plane: int) -> Staged:
        return self._copied.cached(view, self._copy)

    def _copy(self, view: View, address: int) -> Staged:
        image, window, lanes = self._kernel.image, self._kernel.window, self._emitter.config.lanes
        starts = map(int, np.unravel_index(view.offset, view.tensor.shape))
        batch, rows, columns, run = (
            range(at, at + n) for at, n in zip(starts, view.shape, strict=True)
        )
        *_, width, channels = image.shape

        def left_edge(column: int) -> int:
            return column * window.stride[1] - window.before[1]

        def taps_inside(column: int) -> range:
            return range(max(-left_edge(column), 0), min(width - left_edge(column), window.size[1]))

        source = self._loaded.load(image.box([batch, rows, range(width), range(channels)]))
        per_column = len(rows) * len(run)
        per_image = len(columns) * per_column

        def bytes_at(start: int, *strides: int) -> Operand:
            return Operand(
                Vectors(address=start, element=Element.UINT8, group_stride=lanes), strides
            )

        # The columns at the image's borders lack some taps, which get the zero point.
        for taps, group in itertools.groupby(columns, taps_inside):
            first, *others = group
            shape = (len(batch), 1 + len(others), len(rows))
            copy = address + (first - columns.start) * per_column
            if len(taps) < window.size[1]:
                any_byte = Operand(Vectors(address=source.address, broadcast=True), ())
                zeros: dict[str, Any] = {"multiplier": 0, "offset": self._kernel.input_zero}
                target, size = bytes_at(copy, per_image), math.prod(shape[1:]) * len(run)
                activate(self._emitter, shape[:1], any_byte, target, width=size, **zeros)
            pixel = source.address + (left_edge(first) + taps.start) * channels
            down, across = source.strides[1], window.stride[1] * channels
            activate(
                self._emitter,
                shape,
                bytes_at(pixel, source.strides[0], across, down),
                bytes_at(copy + taps.start * channels, per_image, per_column, len(run)),
                width=len(taps) * channels,
            )
        return Staged(address, (per_image, len(run), per_column, 1))
