"""Matrix products, convolutions and pools. ONNX's images have their channels first."""

import math
from dataclasses import replace

import numpy as np

from ...ir import FLOAT32, Operator, Tensor, Window, require
from ...ops.conv import Conv
from ...ops.conv_transpose import ConvTranspose
from ...ops.einsum import einsum
from ...ops.matmul import MatMul
from ...ops.pool import AveragePool, LpPool, MaxPool
from ...ops.pool_indices import MaxPoolIndices
from ...ops.product import rearranged, transposed
from .layer import EXACT, ONE_STEP, Layer, Results, operator
from .values import Constant, Value

_QUANTIZED = (
    "Quantized, its operands are int8 or uint8, and a constant one has scales and zero points per"
    " tensor or per output channel."
)
_BIAS = "A float bias is then rounded to the sum's steps."
_WINDOWS = "Any number of dimensions; any window, stride, dilation, padding and `ceil_mode`."


def _operand(x: Value) -> Tensor:
    """Of a product, where a quantized constant stays quantized."""
    tensor = x.quantized if isinstance(x, Constant) else x
    require(tensor.size or not tensor.quantization, "a quantized constant is empty")
    require(
        tensor.quantization or tensor.dtype == FLOAT32,
        f"its operand is {tensor.dtype}, not a float",
    )
    return tensor


def _bias(layer: Layer) -> list[Tensor]:
    bias = layer.given(2)
    return [] if bias is None else [bias.quantized if isinstance(bias, Constant) else bias]


def _matrices(layer: Layer, index: int, transposed: str) -> Tensor:
    x = layer.value(index, "operand")
    if layer.attribute(transposed, 0) and (rank := len(x.shape)) > 1:
        order = (*range(rank - 2), rank - 1, rank - 2)
        x = x.transposed(order) if isinstance(x, Constant) else layer.transpose(x, order)
    return _operand(x)


@operator(
    "MatMul",
    f"Either operand may be a constant. Leading axes broadcast. {_QUANTIZED}",
    EXACT,
)
@operator(
    "Gemm",
    f"Any `alpha`, `beta` and transpositions; any input may be a constant. {_QUANTIZED} {_BIAS}",
    EXACT,
)
@operator("com.microsoft.FusedMatMul", "As MatMul, with `alpha`, `transA` and `transB`.")
def _matmul(layer: Layer) -> Value:
    require(
        not layer.attribute("transBatchA", 0) and not layer.attribute("transBatchB", 0),
        "it transposes its leading axes",
    )
    a, b = _matrices(layer, 0, "transA"), _matrices(layer, 1, "transB")
    op = MatMul(alpha=layer.attribute("alpha", 1.0), beta=layer.attribute("beta", 1.0))
    return layer.add(op, a, b, *_bias(layer))


@operator(
    "Einsum",
    "Floats, in any equation. Quantized, each step of it is as MatMul, Mul or ReduceSum.",
    ONE_STEP,
)
def _einsum(layer: Layer) -> Value:
    operands = (_operand(layer.value(index, "operand")) for index in range(len(layer.inputs)))
    return einsum(layer.builder, layer.attribute("equation", ""), *operands)


def _channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def image(layer: Layer) -> Tensor:
    """The first input, with its channels last."""
    x = layer.input()
    require(x.rank > 2, f"its input has shape {x.shape}, which is not an image's")
    return x if layer.attribute("channels_last", 0) else layer.transpose(x, _channels_last(x.rank))


def on_image(layer: Layer, op: Operator, *inputs: Tensor) -> Tensor:
    """The result of an operator on `image(layer)`, with its channels where the model has them."""
    y = layer.add(op, *inputs)
    channels_first = (0, y.rank - 1, *range(1, y.rank - 1))
    return y if layer.attribute("channels_last", 0) else layer.transpose(y, channels_first)


def _window(layer: Layer, x: Tensor, kernel: list[int]) -> Window:
    rank, mode = x.rank - 2, layer.attribute("auto_pad", "NOTSET")
    require(mode in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "its auto_pad is unknown")
    pads = [0] * 2 * rank if mode == "VALID" else layer.attribute("pads", [0] * 2 * rank)
    window = Window(
        size=tuple(kernel),
        stride=tuple(layer.attribute("strides", [1] * rank)),
        dilation=tuple(layer.attribute("dilations", [1] * rank)),
        before=tuple(pads[:rank]),
        after=tuple(pads[rank:]),
        ceil_mode=bool(layer.attribute("ceil_mode", 0)),
    )
    if mode.startswith("SAME"):
        return window.padded_same(x.shape[1:-1], odd_before=mode == "SAME_LOWER")
    return window


def _kernel_window(layer: Layer, x: Tensor, weights: Tensor) -> Window:
    size = list(weights.shape[2:])
    require(layer.attribute("kernel_shape", size) == size, "its weights misfit its kernel_shape")
    return _window(layer, x, size)


@operator(
    "Conv",
    "Weights may be computed. Any number of dimensions; any kernel, stride, dilation and groups."
    f" {_QUANTIZED} {_BIAS}",
    EXACT,
)
def _conv(layer: Layer) -> Value:
    x = _operand(image(layer))
    conv, kernels = convolution(layer, x, _operand(layer.value(1, "second operand")))
    return on_image(layer, conv, x, kernels, *_bias(layer))


def convolution(layer: Layer, x: Tensor, weights: Tensor) -> tuple[Conv, Tensor]:
    """The operator for the image `x`, and its weights with their channels last."""
    shape, groups = weights.shape, layer.attribute("group", 1)
    require(
        len(shape) == x.rank and shape[1] * groups == x.shape[-1],
        f"weights of shape {shape} in {groups} groups do not fit {layer.value(0).shape}",
    )
    op = Conv(window=_kernel_window(layer, x, weights))
    kernels = transposed(layer.builder, weights, _channels_last(x.rank))
    return op, kernels


def _cropped(layer: Layer, x: Tensor, window: Window) -> ConvTranspose:
    """A transposed convolution's padding is what it crops from the `whole` of its result."""
    sizes, rank, mode = x.shape[1:-1], x.rank - 2, layer.attribute("auto_pad", "NOTSET")
    window.require_in_range(rank)
    extra = layer.attribute("output_padding", [0] * rank)
    require(len(extra) == rank, f"its output_padding does not have {rank} axes")
    whole = np.subtract(sizes, 1) * window.stride + [*map(window.reach, range(rank))] + extra
    pixels = whole - window.before - window.after
    if mode.startswith("SAME"):
        pixels = np.minimum(np.multiply(sizes, window.stride), whole)
    if given := layer.attribute("output_shape", []):
        require(len(given) in (rank, x.rank), f"its output_shape does not have {rank} axes")
        pixels = np.array(given[-rank:])
    if given or mode.startswith("SAME"):
        before = (np.maximum(whole - pixels, 0) + (mode != "SAME_UPPER")) // 2
        window = replace(window, before=tuple(before.tolist()))
    return ConvTranspose(window=window, pixels=tuple(pixels.tolist()))


@operator(
    "ConvTranspose",
    "Constant weights. Any number of dimensions; any kernel, stride, dilation, groups, padding,"
    f" `output_padding` and `output_shape`. {_QUANTIZED} {_BIAS}",
    ONE_STEP,
)
def _conv_transpose(layer: Layer) -> Value:
    x, weights = _operand(image(layer)), _operand(layer.constant(1, "second operand"))
    shape, groups = weights.shape, layer.attribute("group", 1)
    require(
        len(shape) == x.rank and shape[0] == x.shape[-1] and groups > 0 == shape[0] % groups,
        f"weights of shape {shape} in {groups} groups do not fit {layer.value(0).shape}",
    )

    def by_output(whole: np.ndarray) -> np.ndarray:
        grouped = np.moveaxis(whole.reshape(groups, -1, *shape[1:]), 1, -1)
        return grouped.reshape(-1, *grouped.shape[2:])

    op = _cropped(layer, x, _kernel_window(layer, x, weights))
    return on_image(layer, op, x, rearranged(weights, by_output), *_bias(layer))


@operator("MaxPool", f"{_WINDOWS} The indices take floats to find.", EXACT)
def _max_pool(layer: Layer) -> Results:
    x = image(layer)
    window = _window(layer, x, layer.attribute("kernel_shape", []))
    if not any(layer.node.output[1:]):
        return on_image(layer, MaxPool(window), x)
    _, *pixels, channels = x.shape
    by_column, area = layer.attribute("storage_order", 0), math.prod(pixels)
    steps = (math.prod(pixels[:k] if by_column else pixels[k + 1 :]) for k in range(len(pixels)))
    indices = on_image(layer, MaxPoolIndices(window, (channels * area, *steps, area)), x)
    return on_image(layer, MaxPool(window), x), indices


@operator("LpPool", f"Floats. {_WINDOWS}")
@operator("GlobalLpPool", "Floats. Any number of dimensions.")
def _lp_pool(layer: Layer) -> Value:
    layer.floats()
    x, p = image(layer), layer.attribute("p", 2 if layer.opset > 1 else 2.0)
    is_global = layer.node.op_type == "GlobalLpPool"
    kernel = [*x.shape[1:-1]] if is_global else layer.attribute("kernel_shape", [])
    return on_image(layer, LpPool(_window(layer, x, kernel), p), x)


@operator("AveragePool", f"{_WINDOWS} With or without `count_include_pad`.", ONE_STEP)
def _average_pool(layer: Layer) -> Value:
    x = _operand(image(layer))
    window, pixels = _window(layer, x, layer.attribute("kernel_shape", [])), x.shape[1:-1]
    if layer.node.op_type == "QLinearAveragePool":  # which counts an overhang as padding
        window = window.padded_to(pixels, window.output_shape(pixels))
    op = AveragePool(window, bool(layer.attribute("count_include_pad", 0)))
    is_dilated_volume = window.rank > 2 and max(window.dilation) > 1
    require(
        not (is_dilated_volume and op.counts_padding and op.overhangs(x)),
        "the standard and onnxruntime disagree on what a dilated window that overhangs a volume"
        " counts; clear its count_include_pad or its ceil_mode",
    )
    return on_image(layer, op, x)
