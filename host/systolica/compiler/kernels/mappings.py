"""The ways in which a matrix kernel can be laid on the array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from systolica_hdl.config import Config

from ...ir import Window, is_float
from ..loops import ceil_div, round_up
from .ir import MatrixKernel, View, constant

MAX_FOLD = 16
"""The most output pixels that share the array's columns."""
Pair = tuple[int, int]


class Pattern(NamedTuple):
    """How a product walks a K tile. Pairs are (height, width).

    It visits `positions` that are `steps` pixels apart, and takes `depth` weight rows at each.
    """

    positions: Pair
    steps: Pair
    depth: int


@dataclass(frozen=True)
class Mapping:
    """Dense products, or depthwise ones in which each column filters its own channel.

    The product's x coordinate runs along image axis `along`: 0 for the height, 1 for the width.
    If `filtered`, a depthwise product lays that axis's taps down the column, with a position for
    each phase of the stride. Otherwise it takes one tap at each position.

    If `transposed`, stacked weights have contiguous columns, and enter through the transposer.
    """

    kernel: MatrixKernel
    depthwise: bool = False
    along: int = 1
    filtered: bool = False
    transposed: bool = False

    def input_channels(self, outputs: range) -> range:
        """The input channels that some output channels depend on."""
        *_, count, _, _, depth = self.kernel.weights.shape
        share = count // self.kernel.groups
        return range(outputs.start // share * depth, ceil_div(outputs.stop, share) * depth)

    def pattern(self, taps: Sequence[int], channels: int) -> Pattern:
        """The walk over (height, width) `taps` of `channels` input channels."""
        window, image, along = self.kernel.window, self.kernel.image, self.along
        positions, steps, depth = list(taps), list(window.dilation), channels
        if self.filtered:
            span = (taps[along] - 1) * window.dilation[along] + 1
            positions[along], steps[along] = min(window.stride[along], span), 1
            depth = ceil_div(span, window.stride[along])
        elif self.depthwise:
            depth = 1
        elif channels * image.itemsize == steps[1] * image.strides[-2]:  # a row of taps is one run
            positions[1], depth = 1, taps[1] * channels
        return Pattern((positions[0], positions[1]), (steps[0], steps[1]), depth)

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
            pattern = self.pattern([len(r) for r in window], 1)
            phases, dilation = pattern.positions[along], kernel.window.dilation[along]
            spread = _zeros(kernel, *taps.shape[:2], pattern.depth * phases)
            spread[:, :, : taps.shape[2] * dilation : dilation] = taps[..., 0]
            taps = spread.reshape(*taps.shape[:2], pattern.depth, phases).swapaxes(2, 3)
        columns = _zeros(kernel, round_up(len(outputs), lanes), taps[0].size)
        columns[: len(outputs)] = taps.reshape(len(outputs), -1)
        return columns.reshape(-1, lanes, taps[0].size).swapaxes(1, 2).reshape(-1, lanes)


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


def mappings(kernel: MatrixKernel, config: Config) -> Iterator[Mapping]:
    """The mappings that are worth pricing."""
    (*_, outputs, _, _, depth), lanes = kernel.weights.shape, config.lanes
    if kernel.stacked or kernel.shared_weights:  # their layout is given
        by_columns = kernel.stacked and not kernel.weights.is_contiguous(-4)
        yield Mapping(kernel, transposed=by_columns and config.transposer)
        return
    if depth == 1 and outputs == kernel.groups:
        for along in (1, 0):
            if kernel.window.size[along] > 1:
                yield Mapping(kernel, depthwise=True, along=along, filtered=True)
        yield Mapping(kernel, depthwise=True)
    else:
        yield Mapping(kernel)
    # Folding fills idle columns at the price of zeros among the weights, so it suits narrow layers.
    # Those zeros would carry a float's infinity or NaN to its neighbours.
    if is_float(kernel.weights.tensor.dtype) or not kernel.output.dense:
        return
    reach = max(kernel.window.stride[1], kernel.window.dilation[1])
    if outputs % lanes and outputs < 2 * lanes and kernel.image.shape[3] * reach <= 4 * lanes:
        most = min(MAX_FOLD, lanes // math.gcd(lanes, outputs))
        folds = [fold for fold in range(2, most + 1) if kernel.output.shape[2] % fold == 0]
        for fold in {*folds[:1], *folds[-2:]}:
            yield Mapping(_folded(kernel, fold))
