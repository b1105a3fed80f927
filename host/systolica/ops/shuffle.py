"""Operators that move an image's pixels between its spatial axes and its batch or its channels."""

import math
from dataclasses import dataclass

import numpy as np

from ..ir import Builder, Operator, Shape, Tensor, example, require
from .movement import cut, reshape, transpose
from .rearrange import Pad

Margins = tuple[tuple[int, int], ...]
"""For each spatial axis, a number of pixels at its start and one at its end."""


def _require_blocks(x: Tensor, blocks: Shape, margins: Margins) -> None:
    fits = 0 < len(blocks) == len(margins) < x.rank and min(blocks) > 0
    require(fits, f"blocks of {blocks} do not fit shape {x.shape}")
    require(min(map(min, margins)) >= 0, f"its margins {margins} are negative")


@example((2, 5, 6, 3), blocks=(2, 3), padding=((1, 2), (0, 0)))
@dataclass(frozen=True)
class SpaceToBatch(Operator):
    """The image is padded with zeros and cut into blocks. The pixels that have the same place in
    their blocks make one smaller image, and those are ordered by that place and then by batch.

    The spatial axes are those after the first, one for each of `blocks`.
    """

    blocks: Shape
    padding: Margins
    selects = True

    def _pad(self) -> Pad:
        return Pad({axis: sides for axis, sides in enumerate(self.padding, 1) if any(sides)})

    def shape(self, x: Tensor) -> Shape:
        _require_blocks(x, self.blocks, self.padding)
        (batch, *padded), rank = self._pad().shape(x), len(self.blocks)
        counts, rest = np.divmod(padded[:rank], self.blocks)
        require(not rest.any(), f"blocks of {self.blocks} do not fit shape {x.shape}")
        return (batch * math.prod(self.blocks), *counts.tolist(), *padded[rank:])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        padded, ends = self._pad().evaluate(x), [None] * len(self.blocks)
        places = (map(slice, place, ends, self.blocks) for place in np.ndindex(self.blocks))
        return np.concatenate([padded[(slice(None), *place)] for place in places])

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        shape, rank, pad = self.shape(x), len(self.blocks), self._pad()
        split = [size for pair in zip(shape[1:], self.blocks, strict=False) for size in pair]
        padded = builder.add(pad, x) if pad.widths else x
        blocks = reshape(builder, padded, (x.shape[0], *split, math.prod(shape[rank + 1 :])))
        order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
        return reshape(builder, transpose(builder, blocks, order), shape)


@example((12, 4, 2, 3), blocks=(2, 3), crops=((1, 2), (0, 0)))
@dataclass(frozen=True)
class BatchToSpace(Operator):
    """The inverse of `SpaceToBatch`, which drops the pixels that `crops` counts."""

    blocks: Shape
    crops: Margins
    selects = True

    def _kept(self, shape: Shape) -> dict[int, range]:
        axes = enumerate(zip(self.blocks, self.crops, strict=True), 1)
        return {k: range(start, shape[k] * block - end) for k, (block, (start, end)) in axes}

    def shape(self, x: Tensor) -> Shape:
        _require_blocks(x, self.blocks, self.crops)
        batch, rest = divmod(x.shape[0], math.prod(self.blocks))
        require(not rest, f"blocks of {self.blocks} do not fit shape {x.shape}")
        return (batch, *map(len, self._kept(x.shape).values()), *x.shape[len(self.blocks) + 1 :])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        images = np.split(x, math.prod(self.blocks))
        y = np.tile(images[0], (1, *self.blocks, *[1] * (x.ndim - len(self.blocks) - 1)))
        for place, image in zip(np.ndindex(self.blocks), images, strict=True):
            y[(slice(None), *map(slice, place, [None] * len(place), self.blocks))] = image
        return y[np.ix_(range(len(y)), *self._kept(x.shape).values())]

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        batch, rank = self.shape(x)[0], len(self.blocks)
        pixels, inner = x.shape[1 : rank + 1], x.shape[rank + 1 :]
        images = reshape(builder, x, (*self.blocks, batch, *pixels, *inner))
        interleaved = (axis for k in range(rank) for axis in (rank + 1 + k, k))
        y = transpose(builder, images, (rank, *interleaved, *range(2 * rank + 1, images.rank)))
        y = reshape(builder, y, (batch, *np.multiply(pixels, self.blocks).tolist(), *inner))
        return cut(builder, y, self._kept(x.shape))


@example((2, 2, 3, 12), block=2)
@example((1, 1, 2, 18), block=3, by_channel=True)
@dataclass(frozen=True)
class DepthToSpace(Operator):
    """The channels of each pixel of an NHWC image become a square of `block` × `block` pixels.

    They are ordered by pixel and then by channel, or else `by_channel` and then by pixel.
    """

    block: int
    by_channel: bool = False
    selects = True

    def shape(self, x: Tensor) -> Shape:
        require(x.rank == 4, f"its input has shape {x.shape}, not four axes")
        (batch, height, width, depth), block = x.shape, self.block
        require(block > 0 and depth % block**2 == 0, f"blocks of {block} misfit shape {x.shape}")
        return batch, height * block, width * block, depth // block**2

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        block, count = self.block, self.block**2
        parts = (
            [x[..., k::count] for k in range(count)] if self.by_channel else np.split(x, count, 3)
        )
        y = np.tile(parts[0], (1, block, block, 1))
        for (i, j), part in zip(np.ndindex(block, block), parts, strict=True):
            y[:, i::block, j::block] = part
        return y

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        shape, square = self.shape(x), (self.block, self.block)
        depth = (shape[3], *square) if self.by_channel else (*square, shape[3])
        order = (0, 1, 4, 2, 5, 3) if self.by_channel else (0, 1, 3, 2, 4, 5)
        squares = reshape(builder, x, (*x.shape[:3], *depth))
        return reshape(builder, transpose(builder, squares, order), shape)
