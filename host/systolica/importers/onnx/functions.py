"""Functions of one 8-bit tensor, computed in float32 at import for each of its 256 values.

A chain of them, such as a spelled-out GELU, stays one table until its result is quantized.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from systolica.graph import Softmax, Step
from systolica_hdl.isa import INT32_MAX, Function

from ..common import require, resolve_axis
from .layer import Layer, operator, result
from .values import Activation, Constant, Quantization, Target, Value, chip_type, limits

_BYTES = np.arange(256, dtype=np.uint8)
_MAX_SOFTMAX_SUM = 4095  # in units of the largest exponential


def reals(x: Activation) -> np.ndarray:
    """The float that each byte of `x` stands for."""
    return x.grid.dequantize(_BYTES.view(x.dtype)) if x.table is None else x.table


def _mapped(layer: Layer, x: Activation, step: Step, to: Quantization | None) -> Activation:
    """`step` of each element, wherever it lies."""
    tensor = layer.elementwise(step, x.tensor.shape, to.dtype if to else x.dtype)
    return Activation(tensor, x.layout, to)


def quantized(layer: Layer, x: Value, to: Quantization) -> Value:
    if isinstance(x, Activation):
        return requantized(layer, x, to)
    require(x.value.dtype.kind == "f", f"it quantizes a constant of {x.value.dtype}")
    return Constant(to.quantize(x.value).astype(to.dtype))


def requantized(layer: Layer, x: Activation, to: Quantization) -> Activation:
    if x.table is None and x.quantization == to:
        return x
    if x.dtype.itemsize > 1:
        terms = Target(to).terms(x.grid.scale / to.scale)
        return _mapped(layer, x, Step(x.tensor, bias=-x.grid.zero, **terms), to)
    table, integers = to.quantize(reals(x)), _BYTES.view(x.dtype).astype(np.int64)
    low, high = x.bounds or limits(x.dtype)
    met = (integers >= low) & (integers <= high)
    if to.dtype == x.dtype and np.array_equal(table[met], integers[met]):
        return replace(x, quantization=to, table=None)
    return _mapped(layer, x, Step(x.tensor, function=Function.LOOKUP, table=table.astype("i4")), to)


def tabulated(layer: Layer, x: Activation, table: np.ndarray) -> Activation:
    """The function of `x` whose values are `table`, applied as soon as it is known how."""
    y = replace(x, table=table.astype(np.float32))
    largest = float(np.abs(table[np.isfinite(table)]).max(initial=0))
    if target := layer.demand.target(Quantization.spanning(largest)):
        clamped = replace(y, table=np.clip(reals(y), target.low, target.high))
        return replace(requantized(layer, clamped, target.quantization), bounds=target.bounds)
    if np.array_equal(x.grid.dequantize(x.grid.quantize(table)), table):
        return requantized(layer, y, x.grid)
    return y


def tabulable(x: Value | None) -> bool:
    return isinstance(x, Activation) and x.quantization is not None and x.dtype.itemsize == 1


def _apply(layer: Layer, function: Callable[[np.ndarray], np.ndarray]) -> Activation:
    x = layer.value(0)
    x = x if isinstance(x, Activation) and tabulable(x) else layer.real()
    return tabulated(layer, x, function(reals(x)))


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf)(x)


def by_tanh(layer: Layer) -> bool:
    how = layer.attribute("approximate", "none")
    require(how in ("none", "tanh"), f"its approximation {how!r} is unknown")
    return how == "tanh"


def _gelu(layer: Layer, x: np.ndarray) -> np.ndarray:
    if by_tanh(layer):
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


FUNCTIONS: dict[str, Callable[[Layer, np.ndarray], np.ndarray]] = {
    "Abs": lambda _, x: np.abs(x),
    "Elu": lambda layer, x: np.where(x < 0, layer.attribute("alpha", 1.0) * np.expm1(x), x),
    "Erf": lambda _, x: _erf(x),
    "Exp": lambda _, x: np.exp(x),
    "Gelu": _gelu,
    "HardSigmoid": lambda layer, x: np.clip(
        layer.attribute("alpha", 0.2) * x + layer.attribute("beta", 0.5), 0, 1
    ),
    "HardSwish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda layer, x: np.where(x < 0, layer.attribute("alpha", 0.01) * x, x),
    "Neg": lambda _, x: -x,
    "Sigmoid": lambda _, x: _logistic(x),
    "Softplus": lambda _, x: np.logaddexp(x, 0),
    "Tanh": lambda _, x: np.tanh(x),
}


def _function(layer: Layer) -> Value:
    function = FUNCTIONS[layer.node.op_type.removeprefix("QLinear")]
    return _apply(layer, lambda x: function(layer, x))


for _kind in FUNCTIONS:
    operator(_kind, "A table of 256 results.", exact=False)(_function)


def scalar(layer: Layer, index: int, role: str) -> float:
    value = layer.constant(index, role).value
    require(
        value.size == 1 and chip_type(value.dtype).kind in "iuf", f"its {role} is not one number"
    )
    require(not np.isnan(value).any(), f"its {role} is not a number")
    return float(value.item())


def clamp_range(layer: Layer) -> tuple[float, float]:
    if layer.node.op_type == "Relu":
        return 0, math.inf
    low, high = (
        scalar(layer, index, "bound") if layer.given(index) else layer.attribute(name, default)
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    require(not math.isnan(low) and not math.isnan(high), "its bound is not a number")
    return min(low, high), high


@operator("Clip", "Constant bounds. Free after an operator that requantizes.", selects=True)
@operator("Relu", "Free after an operator that requantizes.", selects=True)
def _clamp(layer: Layer) -> Value:
    low, high = clamp_range(layer)
    if tabulable(layer.given(0)):
        return _apply(layer, lambda x: np.clip(x, np.float32(low), np.float32(high)))
    x = layer.activation()
    least, most = Target(x.grid, low, high).bounds
    if x.bounds and least <= x.bounds[0] and x.bounds[1] <= most:
        return x
    return _mapped(layer, x, Step(x.tensor, low=least, high=most), x.quantization)


def softmax_rows(layer: Layer, x: Activation) -> tuple[Activation, int]:
    """`x` with its rows along one axis. Before operator set 13, a row spanned all later axes."""
    old = layer.attribute("opset", layer.context.opset) < 13
    default = 1 if old and layer.node.op_type != "QLinearSoftmax" else -1
    axis = resolve_axis(layer.attribute("axis", default), len(x.shape))
    return x.reshaped((*x.shape[:axis], math.prod(x.shape[axis:]))) if old else x, axis


@operator("Softmax", "Any axis.", exact=False)
def _softmax(layer: Layer) -> Value:
    x = layer.real()
    rows, axis = softmax_rows(layer, x)
    order = [*(other for other in rows.layout.order if other != axis), axis]
    source = layer.stored(rows, order)

    fine = Quantization(np.dtype(np.int16), 2.0**-16, -(1 << 15))
    to = layer.target(fine).quantization
    direct = to.dtype.itemsize == 1 and (to.scale, to.zero) == (2.0**-8, limits(to.dtype)[0])
    made = to if direct else fine
    peak = INT32_MAX // -(-source.shape[-1] // _MAX_SOFTMAX_SUM)
    exponentials = np.rint(peak * np.exp(-x.grid.scale * np.arange(256))).astype(np.int32)
    tensor = layer.emit(Softmax, [source], source.shape, made.dtype, exponentials=exponentials)
    return requantized(layer, result(tensor, rows.shape, order, Target(made)), to).reshaped(x.shape)
