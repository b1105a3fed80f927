"""Reductions, and other operators that work along an axis."""

from ...ir import Tensor, require
from ...ir.types import resolve_axis
from ...ops.convert import Convert
from ...ops.l2_norm import L2Normalize
from ...ops.movement import reinterpret, reshape
from ...ops.reduce import (
    ArgMax,
    ArgMin,
    CumSum,
    Reduce,
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceProd,
    ReduceSum,
)
from ...ops.softmax import LogSoftmax, Softmax
from .functions import listed, number, stored
from .layer import ELEMENTS, REALS, Layer, operator, quantization_of, require_type

_NUMBERS = (*REALS, "int32", "int64")
_BYTES_OR_FLOATS = ("int8", "uint8", "float32")
_AXES = "Any constant axes, with or without `keep_dims`."
_PRESCRIBED = "A quantized result has the scale that TFLite prescribes."
_SUM = f"{listed(_NUMBERS)}. {_AXES}"
_EXTREME = f"Any type. {_AXES} An output of another scale, which the runtimes refuse, is rescaled."
_INDEX = "Any type, to int32 or int64. Of equals, the first counts."


def _axes(layer: Layer, x: Tensor) -> tuple[int, ...]:
    return tuple(sorted({resolve_axis(axis, x.rank) for axis in layer.integers(1, "axis list")}))


def _axis(layer: Layer, x: Tensor) -> int:
    axes = layer.integers(1, "axis")
    require(len(axes) == 1, f"its axis has {len(axes)} elements")
    return resolve_axis(axes[0], x.rank)


def _last_axis(x: Tensor) -> int:
    require(x.shape, "its input is a scalar")
    return x.rank - 1


def _without_axes(layer: Layer, y: Tensor, axes: tuple[int, ...]) -> Tensor:
    kept = [size for axis, size in enumerate(y.shape) if axis not in axes]
    return y if layer.option("KeepDims") else reshape(layer.builder, y, kept)


@operator("MEAN", _SUM)
@operator("SUM", _SUM)
@operator("REDUCE_PROD", _SUM)
def _sum_or_product(layer: Layer) -> Tensor:
    kinds: dict[str, type[Reduce]] = {"MEAN": ReduceMean, "SUM": ReduceSum}
    x, kind = number(layer, 0, *_NUMBERS), kinds.get(layer.source.kind, ReduceProd)
    layer.needs_litert(layer.type(0) not in REALS)
    axes = _axes(layer, x)
    return _without_axes(layer, layer.compute(kind(axes), x), axes)


@operator("REDUCE_MAX", _EXTREME)
@operator("REDUCE_MIN", _EXTREME)
def _extreme(layer: Layer) -> Tensor:
    x, type = layer.input(0, *ELEMENTS), layer.type(0)
    layer.needs_litert(type not in ("int8", "float32"))
    axes, kind = _axes(layer, x), ReduceMax if layer.source.kind == "REDUCE_MAX" else ReduceMin
    y = layer.add(kind(axes), reinterpret(layer.builder, x, None))
    if type in REALS and x.quantization and layer.output().scales.size:
        require_type(layer.output(), "output", [type])
        if (to := quantization_of(layer.output())) != x.quantization:
            y = layer.add(Convert(quantization=to), reinterpret(layer.builder, y, x.quantization))
    return _without_axes(layer, y, axes)


@operator("REDUCE_ANY", f"bool. {_AXES}")
@operator("REDUCE_ALL", f"bool. {_AXES}")
def _any_or_all(layer: Layer) -> Tensor:
    x, kind = layer.input(0, "bool"), ReduceMax if layer.source.kind == "REDUCE_ANY" else ReduceMin
    axes = _axes(layer, x)
    return _without_axes(layer, layer.add(kind(axes), x), axes)


@operator("ARG_MAX", _INDEX)
@operator("ARG_MIN", _INDEX)
def _index_of_extreme(layer: Layer) -> Tensor:
    x, kind = stored(layer, 0, *ELEMENTS), ArgMax if layer.source.kind == "ARG_MAX" else ArgMin
    layer.needs_litert(layer.type(0) not in ("int8", "float32") or layer.output().type != "int32")
    axis = _axis(layer, x)
    return _without_axes(layer, layer.add(kind(axis), x), (axis,))


@operator(
    "CUMSUM",
    "int8, int32, int64 or float32, with `exclusive` and `reverse`. As in TFLite Micro, int8 sums"
    " are off by the input's zero point.",
)
def _cumsum(layer: Layer) -> Tensor:
    x = number(layer, 0, "int8", "int32", "int64", "float32")
    layer.needs_litert(layer.type(0) not in REALS)
    op = CumSum(_axis(layer, x), bool(layer.option("Exclusive")), bool(layer.option("Reverse")))
    return layer.compute(op, x)


@operator(
    "SOFTMAX",
    f"{listed(REALS)}, or 8 bits to int16, with any positive `beta`. As in the runtime, an 8-bit"
    " row's exponentials must sum to less than 4,096 times the largest.",
)
def _softmax(layer: Layer) -> Tensor:
    x = layer.real(0, *REALS)
    op = Softmax(_last_axis(x), layer.option("Beta"))
    require(op.beta >= 0, "its beta is negative")
    return layer.add(layer.quantized(op, x.dtype.name, "int16") if x.quantization else op, x)


@operator("LOG_SOFTMAX", f"{listed(_BYTES_OR_FLOATS)}. {_PRESCRIBED}")
def _log_softmax(layer: Layer) -> Tensor:
    x = layer.real(0, *_BYTES_OR_FLOATS)
    return layer.compute(LogSoftmax(_last_axis(x)), x)


@operator("L2_NORMALIZATION", f"{listed(_BYTES_OR_FLOATS)}. {_PRESCRIBED}")
def _l2_normalization(layer: Layer) -> Tensor:
    x = layer.real(0, *_BYTES_OR_FLOATS)
    require(not layer.option("FusedActivationFunction"), "it has a fused activation")
    return layer.compute(L2Normalize(_last_axis(x)), x)
