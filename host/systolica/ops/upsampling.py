"""An image of bytes that is enlarged by whole factors, as depthwise convolutions.

The outputs then fall into *phases*, such as the even rows' odd columns, whose members all weigh
their neighbours alike. The array computes a phase in a fraction of the vector unit's time.
"""

import itertools
from collections.abc import Mapping

import numpy as np

from ..ir import Builder, Requantization, Tensor, Window
from ..numerics.resampling import Taps
from .conv import ArrayConv
from .movement import concat, reshape
from .rearrange import take

MAX_FACTOR = 4
"""Each phase is a kernel, and there are as many as the product of the two factors."""
MIN_CHANNELS = 8
"""With fewer, most of the array's columns would be idle."""


def _phases(taps: Taps, size: int) -> Taps | None:
    """The taps of the first outputs, if all later ones repeat them, an input further each time."""
    factor, rest = divmod(len(taps.first), size)
    if rest or not 1 < factor <= MAX_FACTOR:
        return None
    first, weights = taps.first[:factor], taps.weights[:factor]
    repeats = np.array_equal(taps.first, np.add.outer(np.arange(size), first).ravel())
    return (
        Taps(first, weights)
        if repeats and np.array_equal(taps.weights, np.tile(weights, (size, 1)))
        else None
    )


def upsample(
    builder: Builder, x: Tensor, taps: Mapping[int, Taps], finish: Requantization, dtype: np.dtype
) -> Tensor | None:
    """`finish` of the sums over integer `taps`, or None if the array does not suit them."""
    if x.rank != 4 or taps.keys() != {1, 2} or x.dtype.itemsize > 1 or x.shape[3] < MIN_CHANNELS:
        return None
    (batch, height, width, channels), zero = x.shape, x.grid.zero_point
    rows, columns = _phases(taps[1], height), _phases(taps[2], width)
    if not rows or not columns or min(rows.weights.min(), columns.weights.min()) < 0:
        return None
    if int(rows.weights.max()) * int(columns.weights.max()) > np.iinfo(np.int8).max:
        return None
    # The border's pixels are repeated as far as any tap reaches.
    for axis, (first, weights) in enumerate((rows, columns), 1):
        indices = np.arange(first.min(), first.max() + weights.shape[1] + x.shape[axis] - 1)
        x = take(builder, x, axis, indices.clip(0, x.shape[axis] - 1))

    def phase(row: int, column: int) -> Tensor:
        """A window cannot start inside the image, so its kernel has zeros where it has no tap."""
        along = [
            np.pad(weights[k], (first[k] - first.min(), first.max() - first[k]))
            for k, (first, weights) in ((row, rows), (column, columns))
        ]
        kernel = np.outer(*along)
        weights = np.broadcast_to(kernel[..., None], (channels, *kernel.shape, 1))
        window = Window(size=kernel.shape)
        op = ArrayConv(window=window, input_zero=zero, requantization=finish, element=dtype)
        return builder.add(op, x, builder.constant(weights, np.dtype(np.int8)))

    down, across = len(rows.first), len(columns.first)
    phases = list(itertools.starmap(phase, np.ndindex(down, across)))
    lines = [concat(builder, phases[k * across :][:across], 3) for k in range(down)]
    shape = (batch, height * down, width * across, channels)
    return reshape(builder, concat(builder, lines, 2), shape)
