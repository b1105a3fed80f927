"""The ways in which a convolution can be laid on the array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...ir import Window, is_float
from ..loops import ceil_div, round_up
from .ir import Convolution, View

MAX_FOLD = 16
Pair = tuple[int, int]


class Pattern(NamedTuple):
    """How a product walks a piece of the kernel. Pairs are (height, width).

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
    """

    conv: Convolution
    depthwise: bool = False
    along: int = 1
    filtered: bool = False

    def input_channels(self, outputs: range) -> range:
        """The input channels that some output channels depend on."""
        count, _, _, depth = self.conv.weights.shape
        share = count // self.conv.groups
        return range(outputs.start // share * depth, ceil_div(outputs.stop, share) * depth)

    def pattern(self, kernel: Sequence[int], channels: int) -> Pattern:
        """The walk over `kernel` taps of `channels` input channels."""
        window, image, along = self.conv.window, self.conv.image, self.along
        positions, steps, depth = list(kernel), list(window.dilation), channels
        if self.filtered:
            span = (kernel[along] - 1) * window.dilation[along] + 1
            positions[along], steps[along] = min(window.stride[along], span), 1
            depth = ceil_div(span, window.stride[along])
        elif self.depthwise:
            depth = 1
        elif channels * image.itemsize == steps[1] * image.strides[2]:  # a kernel row is one run
            positions[1], depth = 1, kernel[1] * channels
        return Pattern((positions[0], positions[1]), (steps[0], steps[1]), depth)

    def weight_rows(
        self, outputs: range, kernel: Sequence[range], channels: range, lanes: int
    ) -> np.ndarray:
        """Some of the weights, as rows of `lanes` in the order in which a product takes them."""
        conv, along = self.conv, self.along
        taps = conv.weights[tuple(slice(r.start, r.stop) for r in (outputs, *kernel))]
        if not self.depthwise:
            taps = _ungrouped(conv, taps, outputs, channels)
        elif along == 0:
            taps = taps.swapaxes(1, 2)
        if self.filtered:
            pattern = self.pattern([len(r) for r in kernel], 1)
            phases, dilation = pattern.positions[along], conv.window.dilation[along]
            spread = _zeros(conv, *taps.shape[:2], pattern.depth * phases)
            spread[:, :, : taps.shape[2] * dilation : dilation] = taps[..., 0]
            taps = spread.reshape(*taps.shape[:2], pattern.depth, phases).swapaxes(2, 3)
        columns = _zeros(conv, round_up(len(outputs), lanes), taps[0].size)
        columns[: len(outputs)] = taps.reshape(len(outputs), -1)
        return columns.reshape(-1, lanes, taps[0].size).swapaxes(1, 2).reshape(-1, lanes)


def _zeros(conv: Convolution, *shape: int) -> np.ndarray:
    """Weights that add nothing."""
    return np.full(shape, np.array(conv.weight_zero).astype(conv.weights.dtype))


def _ungrouped(conv: Convolution, taps: np.ndarray, outputs: range, channels: range) -> np.ndarray:
    """The taps of `outputs` over any input channels, with zeros outside each output's group."""
    if conv.groups == 1:
        return taps[..., channels.start : channels.stop]
    depth = taps.shape[3]
    first = np.array(outputs) // (len(conv.weights) // conv.groups) * depth
    own = (np.array(channels) - first[:, None])[:, None, None, :]
    found = np.take_along_axis(taps, own.clip(0, depth - 1), axis=3)
    return np.where((own >= 0) & (own < depth), found, _zeros(conv, 1))


def _folded(conv: Convolution, fold: int) -> Convolution:
    """The same convolution with `fold` neighbouring output pixels as the channels of one."""
    window, channels = conv.window, conv.image.shape[3]
    outputs, height, width, _ = conv.weights.shape
    span, stride = (width - 1) * window.dilation[1] + 1, window.stride[1]
    taps = _ungrouped(conv, conv.weights, range(outputs), range(channels))
    weights = _zeros(conv, fold, outputs, height, span + (fold - 1) * stride, channels)
    for pixel in range(fold):
        weights[pixel, :, :, pixel * stride : pixel * stride + span : window.dilation[1]] = taps

    def repeated(values: Any) -> Any:
        return np.tile(values, fold) if np.size(values) > 1 else values

    how, (batch, rows, columns, _) = conv.requantization, conv.output.shape
    return replace(
        conv,
        output=View.of(conv.output.tensor, (batch, rows, columns // fold, outputs * fold)),
        weights=weights.reshape(-1, *weights.shape[2:]),
        bias=None if conv.bias is None else np.tile(np.broadcast_to(conv.bias, outputs), fold),
        window=Window(
            size=(height, weights.shape[3]),
            stride=(window.stride[0], stride * fold),
            dilation=(window.dilation[0], 1),
            before=window.before,
        ),
        requantization=replace(how, multiplier=repeated(how.multiplier), shift=repeated(how.shift)),
    )


def mappings(conv: Convolution, lanes: int) -> Iterator[Mapping]:
    outputs, _, _, depth = conv.weights.shape
    if conv.shared_weights:
        yield Mapping(conv)
        return
    if depth == 1 and outputs == conv.groups:
        for along in (1, 0):
            if conv.window.size[along] > 1:
                yield Mapping(conv, depthwise=True, along=along, filtered=True)
        yield Mapping(conv, depthwise=True)
    else:
        yield Mapping(conv)
    # Folding fills idle columns at the price of zeros among the weights, so it suits narrow layers.
    # Those zeros would carry a float's infinity or NaN to its neighbours.
    if is_float(conv.weights.dtype):
        return
    reach = max(conv.window.stride[1], conv.window.dilation[1])
    if outputs % lanes and outputs < 2 * lanes and conv.image.shape[3] * reach <= 4 * lanes:
        most = min(MAX_FOLD, lanes // math.gcd(lanes, outputs))
        folds = [fold for fold in range(2, most + 1) if conv.output.shape[2] % fold == 0]
        for fold in {*folds[:1], *folds[-2:]}:
            yield Mapping(_folded(conv, fold))
