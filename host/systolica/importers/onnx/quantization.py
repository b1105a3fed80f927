"""QuantizeLinear and DequantizeLinear, and the operators that have them built in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...ir import FLOAT32, INTEGERS, Quantization, Tensor, Unsupported, require
from ...ir.types import resolve_axis
from ...ops import elementwise
from ...ops.convert import Convert
from ...ops.dynamic import Dequantize, DynamicQuantize, IntegerProduct, Quantize
from ...ops.matmul import MatMul
from ...ops.movement import Repeat, cut, reinterpret
from . import arithmetic, linear, reductions, shapes  # noqa: F401
from .layer import EXACT, ONE_STEP, OPERATORS, Layer, Results, operator
from .reader import element_type
from .values import Constant, Value, chip_type

_NARROW_WEIGHTS = ("int2", "uint2", "int4", "uint4")
_ACTIVATIONS = (
    "int8, uint8, int16 or uint16. Scales that are computed, or that differ along an activation,"
    " need a chip with floats."
)
_DYNAMIC = "it quantizes dynamically, by scales that are computed in floats at run time"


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


def _require_float32_division(layer: Layer) -> None:
    if code := layer.attribute("precision", 0):
        require(element_type(code) == np.float32, f"it divides in {element_type(code)}")


def _output_quantization(layer: Layer, index: int, dtype: np.dtype | None = None) -> Quantization:
    if code := layer.attribute("output_dtype", 0):
        dtype = element_type(code)
    _require_float32_division(layer)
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


def _has_one_grid(layer: Layer) -> bool:
    """Whether the scale and the zero point are one constant each."""
    given = (x for x in map(layer.given, (1, 2)) if x is not None)
    return all(isinstance(x, Constant) and x.data.size == 1 for x in given)


def _grids(layer: Layer, dtype: np.dtype) -> list[Tensor]:
    """The scales and the zero points, shaped to broadcast against the first input."""
    x, scale = layer.input(), layer.floats(1, "scale")
    zero = layer.input(2) if layer.given(2) else layer.builder.constant(0, dtype)
    if isinstance(given := layer.value(1), Constant):
        require(given.value.dtype == np.float32, f"a scale is {given.value.dtype}, not float32")
        require(np.all(np.isfinite(given.value) & (given.value > 0)), "a scale is not positive")
    is_constant = scale.is_constant and zero.is_constant
    cause = "its activation has more than one scale or zero point" if is_constant else _DYNAMIC
    layer.builder.float_causes[layer.builder.layer] = cause

    def spread(values: Tensor) -> Tensor:
        if values.size == 1:
            return layer.reshape(values, ())
        axis, block = layer.axis(1), layer.attribute("block_size", 0)
        size, misfit = x.shape[axis], f"its scales or zero points do not fit shape {x.shape}"
        if block <= 0:
            require(values.shape == (size,), misfit)
            return layer.reshape(values, (size, *[1] * (x.rank - 1 - axis)))
        require(values.shape == (*x.shape[:axis], -(-size // block), *x.shape[axis + 1 :]), misfit)
        repeated = layer.add(Repeat({axis: min(block, size)}, each=True), values)
        return cut(layer.builder, repeated, {axis: range(size)})

    return [spread(scale), spread(zero)]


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
    code = layer.attribute("output_dtype", 0)
    if not _has_one_grid(layer) and any(isinstance(x, Tensor) for x in layer.inputs):
        require(not code or element_type(code) == np.float32, "its result is not float32")
        x = layer.input()
        return layer.add(Dequantize(), x, *_grids(layer, x.dtype))
    y = _dequantized_input(layer, 0, layer.attribute("axis", 1))
    dtype = element_type(code) if code else layer.constant(1, "scale").value.dtype
    if dtype == np.float32:
        return y
    if isinstance(y, Tensor):
        raise Unsupported(f"its result is {dtype}, not float32")
    return Constant(y.value.astype(dtype))


@operator("com.microsoft.QuantizeLinear", "As QuantizeLinear.", EXACT)
@operator("QuantizeLinear", f"{_ACTIVATIONS} At a model's input, on the host.", EXACT)
def _quantize(layer: Layer) -> Value:
    if _has_one_grid(layer):
        return _quantized(layer, layer.floats(), _output_quantization(layer, 1))
    _require_float32_division(layer)
    code = layer.attribute("output_dtype", 0)
    dtype = element_type(code) if code else np.dtype(np.uint8)
    dtype = _stored_type(layer.value(2)) if layer.given(2) else dtype
    require(dtype in INTEGERS, f"an activation is {dtype}, not an integer of 8 to 32 bits")
    return layer.add(Quantize(dtype), layer.floats(), *_grids(layer, dtype))


@operator("DynamicQuantizeLinear", "It needs a chip with floats.", ONE_STEP)
def _dynamic_quantize(layer: Layer) -> Sequence[Tensor]:
    return _dynamic(layer)


def _dynamic(layer: Layer) -> Sequence[Tensor]:
    layer.builder.float_causes[layer.builder.layer] = _DYNAMIC
    y, *grid = layer.builder.add_all(DynamicQuantize(), layer.floats())
    return [y, *(layer.reshape(each, ()) for each in grid)]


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


def _zero_point(layer: Layer, index: int, x: Tensor) -> Tensor:
    return layer.input(index) if layer.given(index) else layer.builder.constant(0, x.dtype)


def _matrix_product(layer: Layer, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """A vector of zero points has one for each row of `a`, or for each column of `b`."""
    shape = MatMul().shape(a, b)
    a = layer.reshape(a, (1, a.size)) if a.rank == 1 else a
    b = layer.reshape(b, (b.size, 1)) if b.rank == 1 else b
    a_zero = layer.reshape(a_zero, (a_zero.size, 1)) if a_zero.rank == 1 else a_zero
    summed = (*a_zero.shape[-1:], *b_zero.shape[-2:-1])
    require(max(summed, default=1) == 1, "its zero points vary along the summed axis")
    return layer.reshape(layer.add(IntegerProduct(MatMul()), a, b, a_zero, b_zero), shape)


@operator("MatMulInteger", "As MatMul, with an int32 result. Any input may be computed.", EXACT)
def _integer_matmul(layer: Layer) -> Value:
    a, b = layer.input(0), layer.input(1, "second operand")
    return _matrix_product(layer, a, b, _zero_point(layer, 2, a), _zero_point(layer, 3, b))


@operator("ConvInteger", "As Conv, with an int32 result. Any input may be computed.", EXACT)
def _integer_conv(layer: Layer) -> Value:
    x = linear.image(layer)
    conv, kernels = linear.convolution(layer, x, layer.input(1, "second operand"))
    x_zero, zeros = _zero_point(layer, 2, x), _zero_point(layer, 3, kernels)
    require(x_zero.size == 1, "its input has more than one zero point")
    zeros = layer.reshape(zeros, (zeros.size, *[1] * (kernels.rank - 1)))
    inputs = x, kernels, layer.reshape(x_zero, ()), zeros
    return linear.on_image(layer, IntegerProduct(conv), *inputs)


@operator("com.microsoft.MatMulIntegerToFloat", "As MatMulInteger, scaled to floats.", EXACT)
@operator("com.microsoft.DynamicQuantizeMatMul", "As DynamicQuantizeLinear and that.", ONE_STEP)
def _scaled_product(layer: Layer) -> Value:
    if layer.node.op_type == "DynamicQuantizeMatMul":
        (a, a_scale, a_zero), (scale, zero, bias) = _dynamic(layer), (2, 3, 4)
    else:
        a, a_scale, (scale, zero, bias) = layer.input(), layer.floats(2, "scale"), (3, 5, 6)
        a_zero = _zero_point(layer, 4, a)
    b = layer.input(1, "second operand")
    sums = _matrix_product(layer, a, b, a_zero, _zero_point(layer, zero, b))
    step = layer.add(elementwise.MUL, a_scale, layer.floats(scale, "scale"))
    y = layer.add(elementwise.MUL, layer.add(elementwise.Cast(FLOAT32), sums), step)
    return layer.add(elementwise.ADD, y, layer.floats(bias, "bias")) if layer.given(bias) else y
