"""Convolutions and fully connected layers."""

import math

import numpy as np

from systolica.graph import Conv

from ..common import require
from .layer import Layer, Operand, operator
from .options import requantization, slide

_COMMON = (
    "int8, with constant int8 or int4 weights, scaled per tensor or per channel."
    " An optional constant int32 bias. Fused activations."
)
_WINDOWS = "Any kernel, stride and dilation; SAME or VALID padding."


def _weights(layer: Layer, rank: int) -> tuple[Operand, np.ndarray]:
    operand = layer.input(1, "int8", "int4", role="weight tensor")
    require(len(operand.shape) == rank, f"its weights have shape {operand.shape}")
    return operand, layer.constant(1, "weight tensor", operand.type)


def _bias(layer: Layer, channels: int) -> np.ndarray | None:
    if not layer.has_input(2) or layer.is_empty(2):
        return None
    bias = layer.constant(2, "bias", "int32").ravel()
    require(bias.size == channels, f"it has {bias.size} biases for {channels} channels")
    return bias


def _ratios(layer: Layer, x: Operand, w: Operand, y: Operand) -> np.ndarray:
    """The output's steps in one step of the sum. The file's `quantized_dimension` is often wrong,
    and the runtime too takes the scales to be those of the output channels."""
    scales, channels = w.declared.scales, y.shape[-1]
    require(scales.size in (1, channels), f"it has {scales.size} scales for {channels} channels")
    layer.spend(16 * scales.size)
    require(np.all(scales >= 0), "a scale of its weights is negative or not a number")
    return x.scale * scales.astype(np.float64).squeeze() / y.scale


def _convolve(layer: Layer, x: Operand, w: Operand, weights: np.ndarray) -> None:
    channels, height, width, depth = weights.shape
    window, pixels = slide(layer, x, (height, width))
    groups, rest = divmod(x.shape[3], depth)
    require(
        not rest and channels % groups == 0,
        f"weights of shape {w.shape} do not fit {x.shape[3]} input channels",
    )
    y = layer.output((*pixels, channels), "int8")
    layer.emit(
        Conv,
        [x.tensor],
        y.tensor,
        weights=weights,
        bias=_bias(layer, channels),
        window=window,
        groups=groups,
        input_zero=x.zero,
        requantization=requantization(layer, _ratios(layer, x, w, y), y),
    )


@operator("CONV_2D", f"{_COMMON} {_WINDOWS} Any number of groups.")
def _conv_2d(layer: Layer) -> None:
    _convolve(layer, layer.input(0, "int8"), *_weights(layer, 4))


@operator("DEPTHWISE_CONV_2D", f"{_COMMON} {_WINDOWS} Any depth multiplier.")
def _depthwise_conv_2d(layer: Layer) -> None:
    x = layer.input(0, "int8")
    w, weights = _weights(layer, 4)
    require(w.shape[0] == 1, f"its weights have shape {w.shape}")
    _convolve(layer, x, w, weights.transpose(3, 1, 2, 0))
    layer.require_option("DepthMultiplier", w.shape[3] // x.shape[3])


@operator(
    "FULLY_CONNECTED",
    f"{_COMMON} Any rank, with or without `keep_num_dims`."
    " The runtime itself refuses int4 weights that are scaled per channel here.",
)
def _fully_connected(layer: Layer) -> None:
    x = layer.input(0, "int8")
    w, weights = _weights(layer, 2)
    require(not layer.option("WeightsFormat"), "its weights are shuffled")
    channels, depth = w.shape
    rows, rest = divmod(math.prod(x.shape), depth)
    require(not rest, f"weights of shape {w.shape} do not fit an input of shape {x.shape}")
    # Converters disagree on the leading axes, and the runtime takes the file's word for them.
    leading = layer.outputs[0].shape[:-1] if layer.outputs else ()
    y = layer.output((*(leading if math.prod(leading) == rows else [rows]), channels), "int8")
    ratio = _ratios(layer, x, w, y)
    layer.emit(
        Conv,
        [layer.reshaped(x.tensor, (*y.shape[:-1], depth))],
        y.tensor,
        weights=weights.reshape(channels, 1, 1, depth),
        bias=_bias(layer, channels),
        input_zero=x.zero,
        weight_zero=0 if ratio.ndim else w.zero,  # the runtime's other kernels ignore it
        requantization=requantization(layer, ratio, y),
    )
