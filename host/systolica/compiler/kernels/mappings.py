"""The ways in which a matrix kernel can be laid on the array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa.geometry import Segments, column_segments

from ...ir import Tensor, Window, is_float
from ..loops import ceil_div, round_up
from .ir import MatrixKernel, View, constant

MAX_FOLD = 16
"""The most output pixels that share the array's columns."""
MAX_COLUMN_TILES = 3
"""A longer kernel row fills the array so well that a copy in columns cannot pay."""
Pair = tuple[int, int]


class Pattern(NamedTuple):
    """How a product walks a K tile. Pairs are (height, width).

    It visits `positions` that are `steps` pixels apart, and takes `depth` weight rows at each.
    In a depthwise product those hold a filter of `taps`.
    """

    positions: Pair
    steps: Pair
    depth: int
    taps: Pair = (1, 1)


@dataclass(frozen=True)
class Mapping:
    """Dense products, or depthwise ones in which each column filters its own channel.

    The product's x coordinate runs along image axis `along`: 0 for the height, 1 for the width.
    If `filtered`, a depthwise product lays that axis's taps down the column, with a position for
    each phase of the stride. Otherwise it takes one tap at each position. With `segments` it is
    multiline, and does the same along the other axis, with a segment of the column for each line.

    If `kernel` is `in_columns` of another, that one is its `origin`.

    If `transposed`, stacked weights have contiguous columns, and enter through the transposer.

    If `paired`, each weight row holds two neighbouring terms of the sum.
    """

    kernel: MatrixKernel
    depthwise: bool = False
    along: int = 1
    filtered: bool = False
    transposed: bool = False
    segments: Segments | None = None
    origin: MatrixKernel | None = None
    paired: bool = False

    @property
    def terms_per_row(self) -> int:
        return 2 if self.paired else 1

    @property
    def stored_image(self) -> View:
        """The image as it lies in memory."""
        return (self.origin or self.kernel).image

    @property
    def filter_axes(self) -> tuple[int, ...]:
        """The axes whose taps lie down the column."""
        if self.segments:
            return self.along, 1 - self.along
        return (self.along,) if self.filtered else ()

    def stored_box(self, box: Sequence[int]) -> tuple[int, ...]:
        """The shape of the part of `stored_image` that makes a box of the kernel's image. Columns
        are copied from whole rows, which load in long runs."""
        return (*box[:2], *self.origin.image.shape[2:]) if self.origin else tuple(box)

    def input_channels(self, outputs: range) -> range:
        """The input channels that some output channels depend on."""
        *_, count, _, _, depth = self.kernel.weights.shape
        share = count // self.kernel.groups
        return range(outputs.start // share * depth, ceil_div(outputs.stop, share) * depth)

    def pattern(self, taps: Sequence[int], channels: int) -> Pattern:
        """The walk over (height, width) `taps` of `channels` input channels."""
        window, image, along = self.kernel.window, self.kernel.image, self.along
        positions, steps, depth = list(taps), list(window.dilation), channels
        sides = [1, 1]
        for axis in self.filter_axes:
            span = (taps[axis] - 1) * window.dilation[axis] + 1
            positions[axis], steps[axis] = min(window.stride[axis], span), 1
            sides[axis] = ceil_div(span, window.stride[axis])
        if self.depthwise:
            depth = (sides[1 - along] - 1) * self._rows_per_line(sides) + sides[along]
        elif self.origin or channels * image.itemsize == steps[1] * image.strides[-2]:
            positions[along], depth = 1, taps[along] * channels  # a line of taps is one run
        return Pattern(_pair(positions), _pair(steps), depth // self.terms_per_row, _pair(sides))

    def _rows_per_line(self, taps: Sequence[int]) -> int:
        return max(taps[self.along], self.segments.rows if self.segments else 0)

    def matrices(self, weights: View) -> View:
        """A box of stacked weights as (matrix, K, output), or (matrix, output, K) if transposed."""
        k = -2 if weights.shape[-2] > 1 else -1
        return weights.transposed((-5, -4, k) if self.transposed else (-5, k, -4))

    def weight_rows(
        self, outputs: range, window: Sequence[range], channels: range, lanes: int
    ) -> np.ndarray:
        """Some constant weights, as rows of `lanes` in the order in which a product takes them."""
        kernel, along = self.kernel, self.along
        box = tuple(slice(r.start, r.stop) for r in (outputs, *window))
        taps = kernel.weights.tensor.stored[box]
        if not self.depthwise:
            taps = _ungrouped(kernel, taps, outputs, channels)
        elif along == 0:
            taps = taps.swapaxes(1, 2)
        if self.filtered:
            taps = self._filters(taps[..., 0], self.pattern([len(r) for r in window], 1))
        columns = _zeros(kernel, round_up(len(outputs), lanes), taps[0].size)
        columns[: len(outputs)] = taps.reshape(len(outputs), -1)
        terms = self.terms_per_row
        by_row = columns.reshape(-1, lanes, taps[0].size // terms, terms).swapaxes(1, 2)
        return by_row.reshape(-1, lanes * terms)

    def _filters(self, taps: np.ndarray, pattern: Pattern) -> np.ndarray:
        """Depthwise `taps` by (output, y, x), as the rows of a column at each position."""
        axes, (outputs, height, width) = (1 - self.along, self.along), taps.shape
        (lines, pixels), (down, across) = (
            [pair[a] for a in axes] for pair in (pattern.taps, pattern.positions)
        )
        dy, dx = (self.kernel.window.dilation[a] if a in self.filter_axes else 1 for a in axes)
        spread = _zeros(self.kernel, outputs, lines * down, pixels * across)
        spread[:, : height * dy : dy, : width * dx : dx] = taps
        by_phase = spread.reshape(outputs, lines, down, pixels, across).transpose(0, 2, 4, 1, 3)
        columns = _zeros(
            self.kernel, outputs, down, across, lines, self._rows_per_line(pattern.taps)
        )
        columns[..., :pixels] = by_phase[..., ::-1, :]  # the newest line is at the top
        return columns.reshape(outputs, down, across, -1)[..., : pattern.depth]


def _pair(values: Sequence[int]) -> Pair:
    return values[0], values[1]


def _zeros(kernel: MatrixKernel, *shape: int) -> np.ndarray:
    """Weights that add nothing."""
    return np.full(shape, np.array(kernel.weight_zero).astype(kernel.weights.tensor.dtype))


def _ungrouped(kernel: MatrixKernel, taps: np.ndarray, outputs: range, inputs: range) -> np.ndarray:
    """The taps of `outputs` over any input channels, with zeros outside each output's group."""
    if kernel.groups == 1:
        return taps[..., inputs.start : inputs.stop]
    depth = taps.shape[3]
    first = np.array(outputs) // (kernel.weights.shape[0] // kernel.groups) * depth
    own = (np.array(inputs) - first[:, None])[:, None, None, :]
    found = np.take_along_axis(taps, own.clip(0, depth - 1), axis=3)
    return np.where((own >= 0) & (own < depth), found, _zeros(kernel, 1))


def _folded(kernel: MatrixKernel, fold: int) -> MatrixKernel:
    """The same convolution with `fold` neighbouring output pixels as the channels of one."""
    window, channels = kernel.window, kernel.image.shape[3]
    outputs, height, width, _ = kernel.weights.shape
    span, stride = (width - 1) * window.dilation[1] + 1, window.stride[1]
    taps = _ungrouped(kernel, kernel.weights.tensor.stored, range(outputs), range(channels))
    weights = _zeros(kernel, fold, outputs, height, span + (fold - 1) * stride, channels)
    for pixel in range(fold):
        weights[pixel, :, :, pixel * stride : pixel * stride + span : window.dilation[1]] = taps

    if kernel.has_placeholder_weights:
        weights = np.broadcast_to(weights.flat[0], weights.shape)

    def repeated(values: Any) -> Any:
        return np.tile(values, fold) if np.size(values) > 1 else values

    how, (batch, rows, columns, _) = kernel.requantization, kernel.output.shape
    return replace(
        kernel,
        output=View.of(kernel.output.tensor, (batch, rows, columns // fold, outputs * fold)),
        weights=constant("weights", weights.reshape(-1, *weights.shape[2:])),
        bias=None if kernel.bias is None else np.tile(np.broadcast_to(kernel.bias, outputs), fold),
        window=Window(
            size=(height, weights.shape[3]),
            stride=(window.stride[0], stride * fold),
            dilation=(window.dilation[0], 1),
            before=window.before,
        ),
        requantization=replace(how, multiplier=repeated(how.multiplier), shift=repeated(how.shift)),
    )


def in_columns(kernel: MatrixKernel) -> MatrixKernel:
    """The same convolution over an image that has a column for each column of outputs, with the
    taps along the width as its channels. `codegen/im2col.py` makes that image, box by box."""
    (outputs, height, width, channels), window = kernel.weights.shape, kernel.window
    shape = (*kernel.image.shape[:2], kernel.output.shape[2], width * channels)
    return replace(
        kernel,
        image=View.of(Tensor("columns", shape, kernel.image.tensor.dtype)),
        weights=constant("weights", kernel.weights.tensor.stored.reshape(outputs, height, 1, -1)),
        window=Window(size=(height, 1), stride=(window.stride[0], 1), before=(window.before[0], 0)),
    )


def _dense_mappings(kernel: MatrixKernel, size: int) -> Iterator[Mapping]:
    """The plain mapping and, if it takes fewer tiles of `size` rows, the one in columns."""
    yield Mapping(kernel)
    (_, height, width, channels), window, image = kernel.weights.shape, kernel.window, kernel.image
    run, last_left = width * channels, (kernel.output.shape[2] - 1) * window.stride[1]
    if (
        ceil_div(height * run, size) < height * ceil_div(run, size)
        and run <= MAX_COLUMN_TILES * size
        and (kernel.groups, *window.dilation) == (1, 1, 1)
        and (image.itemsize, image.strides[2]) == (1, channels)
        and 0 <= window.before[1] < width  # every window touches the image
        and last_left - window.before[1] < image.shape[2]
    ):
        yield Mapping(in_columns(kernel), along=0, origin=kernel)


def _depthwise_mappings(kernel: MatrixKernel, config: Config) -> Iterator[Mapping]:
    """The likely best come first, so that the search can rule out the others early."""
    window, (*_, height, width, _) = kernel.window, kernel.output.shape
    if config.line_buffers and not is_float(kernel.weights.tensor.dtype):
        segments = column_segments(config.array_size)
        square = height == width and all(a == b for a, b in (window.size, window.stride))
        for along in (1,) if square else (1, 0):
            size, stride, dilation = (
                p[1 - along] for p in (window.size, window.stride, window.dilation)
            )
            if size > stride and dilation < segments.number * stride:  # two lines share a pass
                yield Mapping(kernel, depthwise=True, along=along, filtered=True, segments=segments)
    for along in (1, 0):
        if window.size[along] > 1:
            yield Mapping(kernel, depthwise=True, along=along, filtered=True)
    yield Mapping(kernel, depthwise=True)


def with_pairs(mapping: Mapping, config: Config) -> Mapping:
    """The same mapping at twice the rate, if the chip has `int8_pairs` and the weights allow it.
    The channels must be even, or a pair could lie half in the padding."""
    kernel = mapping.kernel
    is_dense = not (mapping.depthwise or kernel.stacked or is_float(kernel.weights.tensor.dtype))
    can_pair = config.int8_pairs and is_dense and kernel.weights.shape[-1] % 2 == 0
    return replace(mapping, paired=True) if can_pair else mapping


def mappings(kernel: MatrixKernel, config: Config) -> Iterator[Mapping]:
    """The mappings that are worth pricing."""
    for mapping in _unpaired_mappings(kernel, config):
        yield (paired := with_pairs(mapping, config))
        if paired.paired and config.packed_weights and not kernel.shared_weights:
            yield mapping  # pairs cannot be packed


def _unpaired_mappings(kernel: MatrixKernel, config: Config) -> Iterator[Mapping]:
    (*_, outputs, _, _, depth), lanes = kernel.weights.shape, config.lanes
    if kernel.stacked or kernel.shared_weights:  # their layout is given
        by_columns = kernel.stacked and not kernel.weights.is_contiguous(-4)
        yield Mapping(kernel, transposed=by_columns and config.transposer)
        return
    if depth == 1 and outputs == kernel.groups:
        yield from _depthwise_mappings(kernel, config)
    else:
        yield from _dense_mappings(kernel, config.array_size)
    # Folding fills idle columns at the price of zeros among the weights, so it suits narrow layers.
    # Those zeros would carry a float's infinity or NaN to its neighbours.
    if is_float(kernel.weights.tensor.dtype) or not kernel.output.dense:
        return
    reach = max(kernel.window.stride[1], kernel.window.dilation[1])
    if outputs % lanes and outputs < 2 * lanes and kernel.image.shape[3] * reach <= 4 * lanes:
        most = min(MAX_FOLD, lanes // math.gcd(lanes, outputs))
        folds = [fold for fold in range(2, most + 1) if kernel.output.shape[2] % fold == 0]
        for fold in {*folds[:1], *folds[-2:]}:
            yield from _dense_mappings(_folded(kernel, fold), config.array_size)
