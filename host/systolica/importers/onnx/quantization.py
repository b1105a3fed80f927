"""QuantizeLinear and DequantizeLinear, and the operators that have them built in."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...ir import INT32, INTEGERS, Quantization, Tensor, Unsupported, require
from ...ir.types import resolve_axis
from ...ops.convert import Convert
from ...ops.movement import reinterpret
from . import arithmetic, linear, reductions, shapes  # noqa: F401
from .layer import EXACT, OPERATORS, Layer, Results, operator
from .reader import element_type
from .values import Constant, Value, chip_type

_NARROW_WEIGHTS = ("int2", "uint2", "int4", "uint4")
_ACTIVATIONS = "int8, uint8, int16 or uint16, with one constant float32 scale and zero point."


def _parameters(layer: Layer, index: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The scale at `index`, and the zero point after it."""
    scale = layer.constant(index, "scale").value
    require(chip_type(scale.dtype) == np.float32, f"a scale is {scale.dtype}, not a float")
    require(scale.size and np.all(np.isfinite(scale) & (scale >= 0)), "a scale is not positive")
    if layer.given(index + 1) is None:
        return scale, np.zeros((), dtype)
    return scale, layer.constant(index + 1, "zero point").data


def _per_tensor(scale: np.ndarray, zero: np.ndarray) -> Quantization:
    require(
        zero.dtype in INTEGERS, f"an activation is {zero.dtype}, not an integer of 8 to 32 bits"
    )
    require(scale.dtype == np.float32, f"a scale is {scale.dtype}, not float32")
    require(scale.size == zero.size == 1, "an activation has more than one scale or zero point")
    require(scale.item() > 0, "a scale is not positive")
    return Quantization(zero.dtype, scale.item(), zero.item())


def _output_quantization(layer: Layer, index: int, dtype: np.dtype | None = None) -> Quantization:
    if code := layer.attribute("output_dtype", 0):
        dtype = element_type(code)
    if code := layer.attribute("precision", 0):
        require(element_type(code) == np.float32, f"it divides in {element_type(code)}")
    return _per_tensor(*_parameters(layer, index, dtype or np.dtype(np.uint8)))


def _stored_type(x: Value) -> np.dtype:
    return x.dtype if isinstance(x, Tensor) else x.data.dtype


def _dequantized(layer: Layer, x: Value, scale: np.ndarray, zero: np.ndarray, axis: int) -> Value:
    if isinstance(x, Tensor):
        return layer.add(Convert(), reinterpret(layer.builder, x, _per_tensor(scale, zero)))
    block = layer.attribute("block_size", 0)
    data = x.data
    require(
        x.scale is None and (data.dtype in INTEGERS or data.dtype.name in _NARROW_WEIGHTS),
        f"a quantized constant is {x.value.dtype}",
    )
    require(zero.dtype == data.dtype, f"its {data.dtype} constant has a zero point of {zero.dtype}")

    def spread(values: np.ndarray) -> np.ndarray:
        if values.size == 1:
            return values.reshape(())
        along = resolve_axis(axis, data.ndim)
        if block > 0 and values.ndim == data.ndim:
            blocks = np.arange(data.shape[along]) // block
            require(blocks.size and values.shape[along] == blocks[-1] + 1, "its blocks misfit")
            values = values.take(blocks, along)
        elif values.ndim == 1:
            values = values.reshape(-1, *[1] * (data.ndim - 1 - along))
        require(
            values.ndim <= data.ndim
            and all(
                a in (1, b) for a, b in zip(values.shape[::-1], data.shape[::-1], strict=False)
            ),
            f"its scales or zero points do not fit shape {data.shape}",
        )
        return values

    data = data if data.dtype in INTEGERS else data.astype(np.int8)
    return Constant(data, spread(scale.astype(np.float32)), spread(zero).astype(np.int64))


def _dequantized_input(layer: Layer, index: int, axis: int) -> Value:
    x = layer.value(index)
    return _dequantized(layer, x, *_parameters(layer, index + 1, _stored_type(x)), axis)


def _quantized(layer: Layer, x: Results, to: Quantization) -> Tensor:
    """As the plain integers that ONNX sees."""
    assert isinstance(x, Tensor)
    if x.is_constant:
        return layer.builder.constant(to.quantize(x.values))
    return reinterpret(layer.builder, layer.add(Convert(quantization=to), x), None)


@operator("com.microsoft.DequantizeLinear", "As DequantizeLinear.", EXACT)
@operator(
    "DequantizeLinear",
    f"{_ACTIVATIONS} Also int32. Constants may also be 2 or 4 bits wide, and scaled along an axis"
    " or, for a float operator, in blocks. At a model's output, on the host.",
    EXACT,
)
def _dequantize(layer: Layer) -> Value:
    y = _dequantized_input(layer, 0, layer.attribute("axis", 1))
    code = layer.attribute("output_dtype", 0)
    dtype = element_type(code) if code else layer.constant(1, "scale").value.dtype
    if dtype == np.float32:
        return y
    if isinstance(y, Tensor):
        raise Unsupported(f"its result is {dtype}, not float32")
    return Constant(y.value.astype(dtype))


@operator("com.microsoft.QuantizeLinear", "As QuantizeLinear.", EXACT)
@operator("QuantizeLinear", f"{_ACTIVATIONS} At a model's input, on the host.", EXACT)
def _quantize(layer: Layer) -> Value:
    return _quantized(layer, layer.floats(), _output_quantization(layer, 1))


@operator("DynamicQuantizeLinear", "Refused: the chip needs scales that are fixed beforehand.")
def _dynamic(layer: Layer) -> Value:
    raise Unsupported("the chip needs fixed scales, which `systolica quantize` gives a float model")


def _run_as(layer: Layer, kind: str, inputs: list[Value | None], scale: int) -> Tensor:
    """Import `kind` on float `inputs`, and quantize with the scale at that index."""
    dtype = _stored_type(layer.value(2 if kind == "Concat" else 0))
    y = OPERATORS[kind].convert(replace(layer, inputs=inputs))
    return _quantized(layer, y, _output_quantization(layer, scale, dtype))


def _fused(name: str, kind: str, axes: Mapping[int, int], output: int) -> None:
    """Register `name` as `kind` with quantized operands at the keys of `axes`."""

    @operator(name, f"As {kind}.", OPERATORS[kind].quantized)
    def convert(layer: Layer) -> Value:
        inputs: list[Value | None] = [_dequantized_input(layer, *each) for each in axes.items()]
        return _run_as(layer, kind, [*inputs, *layer.inputs[output + 2 :]], output)


_fused("QLinearConv", "Conv", {0: 1, 3: 0}, 6)
_fused("QLinearMatMul", "MatMul", {0: 1, 3: -1}, 6)
for _kind in ("Add", "Mul"):
    _fused(f"com.microsoft.QLinear{_kind}", _kind, {0: 1, 3: 1}, 6)
for _kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    _fused(f"com.microsoft.QLinear{_kind}", _kind, {0: 1}, 3)


@operator("com.microsoft.QLinearConcat", "As Concat.", EXACT)
def _qlinear_concat(layer: Layer) -> Value:
    starts = range(2, len(layer.inputs), 3)
    return _run_as(layer, "Concat", [_dequantized_input(layer, index, 1) for index in starts], 0)


@operator("com.microsoft.QGemm", "As Gemm.", EXACT)
def _qgemm(layer: Layer) -> Results:
    axis = 0 if layer.attribute("transB", 0) else 1
    inputs = [_dequantized_input(layer, 0, 1), _dequantized_input(layer, 3, axis), layer.given(6)]
    if layer.given(7) is None:
        return OPERATORS["Gemm"].convert(replace(layer, inputs=inputs))
    return _run_as(layer, "Gemm", inputs, 7)


@operator("ConvInteger", "As Conv, with an int32 result.", EXACT)
@operator(
    "MatMulInteger", "As MatMul, with an int32 result and one zero point for the input.", EXACT
)
def _integer_product(layer: Layer) -> Value:
    kind = layer.node.op_type.removesuffix("Integer")
    inputs: list[Value | None] = []
    for index, axis in enumerate((1, 0 if kind == "Conv" else -1)):
        x = layer.value(index)
        zero = np.zeros((), _stored_type(x))
        zero = layer.constant(index + 2, "zero point").data if layer.given(index + 2) else zero
        inputs.append(_dequantized(layer, x, np.ones((), np.float32), zero, axis))
    y = OPERATORS[kind].convert(replace(layer, inputs=inputs))
    return _quantized(layer, y, Quantization(INT32))
