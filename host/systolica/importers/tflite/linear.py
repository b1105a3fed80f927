"""Convolutions, fully connected layers and pools."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from ...ir import INT8, INT16, INT32, Quantization, Tensor, Window, require
from ...ops.conv import Conv
from ...ops.conv_transpose import ConvTranspose
from ...ops.hybrid import Hybrid
from ...ops.matmul import MatMul
from ...ops.movement import reinterpret, reshape
from ...ops.pool import AveragePool, LpPool, MaxPool
from ...ops.product import Linear, transposed
from .layer import REALS, Layer, operator, quantization_of

_PRODUCT = (
    "int8, with constant int8 or int4 weights, scaled per tensor or per channel; int16, with int8"
    " weights; uint8, with uint8 weights; or float32, with float32 or quantized weights."
    " An optional constant bias, of 64 bits for int16. Fused activations."
)
_WEIGHT_TYPES = {
    "int8": ("int8", "int4"),
    "int16": ("int8",),
    "uint8": ("uint8",),
    "float32": ("float32", "int8", "uint8", "int4"),
}
"""For each type of input."""
_WIDE_BIASES = {"DEPTHWISE_CONV_2D": ["int64"], "TRANSPOSE_CONV": ["int64", "int16"]}
"""With int16 activations, TFLite Micro's kernels for these always have 64-bit sums."""
_COMPUTED = "Weights with one scale may also be computed."
_WINDOWS = "Any kernel, stride and dilation; SAME or VALID padding."
_POOL = (
    "int8, uint8, int16 or float32, with one scale for input and output."
    " Any window and stride; SAME or VALID padding. Fused activations."
)


def _weights(layer: Layer, order: tuple[int, ...], channel_axis: int, zero: int = 0) -> Tensor:
    """The second input with its axes in `order`, which puts the output channels at `channel_axis`.

    The file's `quantized_dimension` is often wrong, and the runtime too takes the scales to be
    those of the output channels.
    """
    weights, declared = layer.operand(1, "weight tensor")
    if not weights.is_constant:
        type = "int8" if layer.type(0) == "int16" else layer.type(0)
        weights = layer.real(1, type, role="weight tensor")
        require(weights.rank == len(order), f"its weights have shape {weights.shape}")
        if type == "int8":
            weights = reinterpret(layer.builder, weights, replace(weights.grid, zero_point=zero))
        return transposed(layer.builder, weights, order)
    data = layer.constant(1, "weight tensor", *_WEIGHT_TYPES[layer.type(0)])
    require(data.ndim == len(order), f"its weights have shape {data.shape}")
    data, scales = data.transpose(order), declared.scales
    if declared.type == "float32":
        return Tensor.constant("weights", data)
    if layer.type(0) == "uint8":
        return Tensor.constant("weights", data, quantization_of(declared))
    if layer.type(0) == "float32":  # a hybrid kernel, whose weights early converters call uint8
        layer.needs_litert()
        data, zero = data.view(INT8), 0
    channels = data.shape[channel_axis]
    require(scales.size in (1, channels), f"it has {scales.size} scales for {channels} channels")
    require(np.all(scales >= 0), "a scale of its weights is negative or not a number")
    scale: Any = scales.reshape([-1 if axis == channel_axis else 1 for axis in range(data.ndim)])
    bounds = (-8, 7) if declared.type == "int4" else None
    return Tensor.constant("weights", data, Quantization(INT8, scale, zero, bounds))


def _activation(layer: Layer) -> Tensor:
    """The operand that the weights multiply."""
    x = layer.real(0, *REALS)
    if x.dtype == INT16:  # the runtime's kernels take them to be zero
        zero_points = (*layer.output().zero_points, x.grid.zero_point)
        require(not any(zero_points), "an int16 operand has a zero point")
    return x


def _bias(layer: Layer, channels: int) -> list[Tensor]:
    """With int16 activations, its type says whether the sums have 32 bits or 64."""
    types = ["float32" if layer.type(0) == "float32" else "int32"]
    if layer.type(0) == "int16":
        types = _WIDE_BIASES.get(layer.source.kind, ["int64", "int32"])
        if layer.source.kind == "TRANSPOSE_CONV":  # LiteRT's kernel also has 32-bit sums
            layer.needs_litert(layer.has_input(2) and layer.type(2) == "int32")
            types = ["int64", "int32"] if layer.is_litert else types
    if not layer.has_input(2) or layer.is_empty(2):
        asks_for_32_bits = layer.option("QuantizedBiasType") == tflite.TensorType.INT32
        zeros = Tensor.constant("bias", np.zeros(channels, INT32))
        return [zeros] if asks_for_32_bits and "int32" in types else []
    bias = layer.constant(2, "bias", *types).ravel()
    require(bias.size == channels, f"it has {bias.size} biases for {channels} channels")
    return [Tensor.constant("bias", bias)]


def _window(layer: Layer, x: Tensor, size: tuple[int, ...]) -> Window:
    require(x.rank == 4, f"its input has shape {x.shape}, not four axes")
    padding = layer.option("Padding")
    require(padding in (tflite.Padding.SAME, tflite.Padding.VALID), "its padding is unknown")
    window = Window(
        size=size,
        stride=(layer.option("StrideH"), layer.option("StrideW")),
        dilation=(layer.option("DilationHFactor", 1), layer.option("DilationWFactor", 1)),
    )
    return window.padded_same(x.shape[1:3]) if padding == tflite.Padding.SAME else window


def _product(layer: Layer, op: Linear, x: Tensor, weights: Tensor, channels: int) -> Tensor:
    """Floats with quantized weights are rounded as each of LiteRT's hybrid kernels does it."""
    inputs = x, weights, *_bias(layer, channels)
    if x.quantization or not weights.quantization:
        return layer.compute(op, *inputs)
    if layer.source.kind in ("FULLY_CONNECTED", "BATCH_MATMUL"):
        symmetric = not layer.option("AsymmetricQuantizeInputs")
        return layer.compute(Hybrid(op, (x.rank - 1,), symmetric), *inputs)
    symmetric = layer.source.kind == "CONV_2D" and not np.ptp(weights.grid.scale)
    return layer.compute(Hybrid(op, (1, 2, 3), symmetric), *inputs)


def _convolve(layer: Layer, x: Tensor, weights: Tensor) -> Tensor:
    op = Conv(window=_window(layer, x, weights.shape[1:3]))
    return _product(layer, op, x, weights, weights.shape[0])


@operator("CONV_2D", f"{_PRODUCT} {_COMPUTED} {_WINDOWS} Any number of groups.")
def _conv_2d(layer: Layer) -> Tensor:
    return _convolve(layer, _activation(layer), _weights(layer, (0, 1, 2, 3), 0))


@operator("DEPTHWISE_CONV_2D", f"{_PRODUCT} {_COMPUTED} {_WINDOWS} Any depth multiplier.")
def _depthwise_conv_2d(layer: Layer) -> Tensor:
    x, weights = _activation(layer), _weights(layer, (3, 1, 2, 0), 0)
    require(weights.shape[3] == 1, f"its weights have shape {layer.operand(1).tensor.shape}")
    y = _convolve(layer, x, weights)
    if not layer.is_litert:  # which goes by the shapes
        layer.require_option("DepthMultiplier", y.shape[3] // x.shape[3])
    return y


@operator("TRANSPOSE_CONV", f"{_PRODUCT} No int4. Any kernel and stride; SAME or VALID padding.")
def _transpose_conv(layer: Layer) -> Tensor:
    """Like TFLite Micro, it takes the output's shape from the file, not from its first input."""
    operands = layer.operand(2), layer.operand(1, "weight tensor"), *layer.inputs[3:]
    layer, shape = replace(layer, inputs=[*operands]), layer.output().shape
    x, weights = _activation(layer), _weights(layer, (0, 1, 2, 3), 0)
    require(layer.type(1) != "int4", "its weights are int4")
    require(weights.shape[3:] == x.shape[3:], f"its weights misfit an input of shape {x.shape}")
    # The padding is that of the convolution from its output back to its input.
    window = _window(layer, replace(x, shape=shape), weights.shape[1:3])
    op = ConvTranspose(window=window, pixels=shape[1:3])
    return _product(layer, op, x, weights, weights.shape[0])


@operator(
    "BATCH_MATMUL",
    "int8, int16 or float32, and for the last two also int8 weights. Either operand may"
    " be a constant or be transposed. Leading axes broadcast.",
)
def _batch_matmul(layer: Layer) -> Tensor:
    layer.input(0, "int8", "int16", "float32")
    a, b = _activation(layer), layer.real(1, *dict.fromkeys([layer.type(0), "int8"]))
    layer.needs_litert(a.dtype != b.dtype)
    require(a.quantization or not b.quantization or b.is_constant, "its weights are computed")
    require(min(a.rank, b.rank) >= 2, "an operand is not a matrix")
    require(b.dtype != INT16 or not b.grid.zero_point, "an int16 operand has a zero point")
    a = transposed(layer.builder, a) if layer.option("AdjX") else a
    b = transposed(layer.builder, b) if layer.option("AdjY") else b
    return _product(layer, MatMul(), a, b, b.shape[-1])


@operator(
    "FULLY_CONNECTED",
    f"{_PRODUCT} {_COMPUTED} Any rank, with or without `keep_num_dims`."
    " The runtime itself refuses int4 weights that are scaled per channel here. In a model"
    " that follows LiteRT, an int16 result is within one step, since that scales it in float64.",
)
def _fully_connected(layer: Layer) -> Tensor:
    x, declared = _activation(layer), layer.operand(1, "weight tensor").declared
    # Only this kernel of the runtime reads the weights' zero point.
    has_zero = declared.type == "int8" and declared.scales.size == 1 and declared.zero_points.any()
    weights = _weights(layer, (1, 0), 1, quantization_of(declared).zero_point if has_zero else 0)
    require(not layer.option("WeightsFormat"), "its weights are shuffled")
    (depth, channels), leading = weights.shape, layer.output().shape[:-1]
    rows, rest = divmod(x.size, depth)
    require(not rest, f"weights of shape {declared.shape} do not fit an input of shape {x.shape}")
    # Converters disagree on the leading axes, and the runtime takes the file's word for them.
    x = reshape(layer.builder, x, (*(leading if math.prod(leading) == rows else [rows]), depth))
    return _product(layer, MatMul(rounds_once=layer.is_litert), x, weights, channels)


@operator("MAX_POOL_2D", _POOL)
@operator("AVERAGE_POOL_2D", f"{_POOL} A window covers at most 2²² int8 or 2¹⁴ int16 elements.")
def _pool(layer: Layer) -> Tensor:
    x = layer.real(0, *REALS)
    window = _window(layer, x, (layer.option("FilterHeight"), layer.option("FilterWidth")))
    kind = MaxPool if layer.source.kind == "MAX_POOL_2D" else AveragePool
    y = layer.compute(kind(window), x)
    layer.require_output_scale(0)
    return y


@operator("L2_POOL_2D", "float32. Any window and stride; SAME or VALID padding. Fused activations.")
def _l2_pool(layer: Layer) -> Tensor:
    x = layer.real(0, "float32")
    window = _window(layer, x, (layer.option("FilterHeight"), layer.option("FilterWidth")))
    return layer.compute(LpPool(window, averages=True), x)
