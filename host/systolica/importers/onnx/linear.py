"""Matrix products, convolutions and pools. ONNX's images have their channels first."""

from ...ir import FLOAT32, Operator, Tensor, Window, require
from ...ops.conv import Conv
from ...ops.matmul import MatMul
from ...ops.pool import AveragePool, MaxPool
from ...ops.product import transposed
from .layer import EXACT, ONE_STEP, Layer, operator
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


@operator(
    "Conv",
    "Weights may be computed. Any number of dimensions; any kernel, stride, dilation and groups."
    f" {_QUANTIZED} {_BIAS}",
    EXACT,
)
def _conv(layer: Layer) -> Value:
    x, weights = _operand(image(layer)), _operand(layer.value(1, "second operand"))
    shape, groups = weights.shape, layer.attribute("group", 1)
    require(
        len(shape) == x.rank and shape[1] * groups == x.shape[-1],
        f"weights of shape {shape} in {groups} groups do not fit {layer.value(0).shape}",
    )
    kernel = list(shape[2:])
    require(
        layer.attribute("kernel_shape", kernel) == kernel, "its weights misfit its kernel_shape"
    )
    kernels = transposed(layer.builder, weights, _channels_last(x.rank))
    return on_image(layer, Conv(window=_window(layer, x, kernel)), x, kernels, *_bias(layer))


@operator("MaxPool", f"{_WINDOWS} No indices.", EXACT)
def _max_pool(layer: Layer) -> Value:
    x = image(layer)
    return on_image(layer, MaxPool(_window(layer, x, layer.attribute("kernel_shape", []))), x)


@operator("AveragePool", f"{_WINDOWS} With or without `count_include_pad`.", ONE_STEP)
def _average_pool(layer: Layer) -> Value:
    x = _operand(image(layer))
    window, pixels = _window(layer, x, layer.attribute("kernel_shape", [])), x.shape[1:-1]
    if layer.node.op_type == "QLinearAveragePool":  # which counts an overhang as padding
        window = window.padded_to(pixels, window.output_shape(pixels))
    return on_image(layer, AveragePool(window, bool(layer.attribute("count_include_pad", 0))), x)
