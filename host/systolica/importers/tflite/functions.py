"""Functions of each element, comparisons, selection and casts."""

import numpy as np

from ...ir import BOOL, FLOAT32, INT32, Operator, Quantization, Tensor, require
from ...ir.types import INT8, INT16
from ...ops import arithmetic, elementwise
from ...ops.arithmetic import AddN, FloorDiv
from ...ops.convert import Convert
from ...ops.division import Div, Mod
from ...ops.elementwise import Cast, Clip, Where
from ...ops.movement import reinterpret, reshape
from .layer import ELEMENTS, REALS, Layer, operator, require_type

_BROADCAST = "Operands broadcast, and may be constants."
_AS_STORED = "As in the runtime, it takes integers as they are stored, whatever their scales."
_PLAIN = ("int32", "int64")
_CAST_TYPES: dict[str, np.dtype] = {"int8": INT8, "int16": INT16, "uint8": BOOL, "float32": FLOAT32}
_CAST_TYPES |= dict.fromkeys(_PLAIN, INT32)


def listed(types: tuple[str, ...]) -> str:
    return f"{', '.join(types[:-1])} or {types[-1]}".removeprefix(" or ")


def stored(layer: Layer, index: int, *types: str, role: str = "input") -> Tensor:
    """An operand's elements as they are stored, with no regard to a scale."""
    return reinterpret(layer.builder, layer.input(index, *types, role=role), None)


def number(layer: Layer, index: int, *types: str, role: str = "input") -> Tensor:
    """An operand of arithmetic. That of 8 or 16 bits has a scale, and wider integers are plain."""
    if layer.type(index) in REALS:
        return layer.real(index, *types, role=role)
    return stored(layer, index, *types, role=role)


def _function(
    kind: str, op: Operator, micro: str, litert: str = "", *, note: str = "", operands: int = 1
) -> None:
    """An entry for `op`, on the types of TFLite Micro's kernel and the further ones of LiteRT's."""
    types = tuple(sorted(f"{micro} {litert}".split(), key=ELEMENTS.index))
    limits = [f"{listed(types)}.", *([_BROADCAST] if operands > 1 else []), note]
    read = stored if note == _AS_STORED else number

    @operator(kind, " ".join(limits).strip())
    def convert(layer: Layer) -> Tensor:
        x = read(layer, 0, *types)
        layer.needs_litert(layer.type(0) not in micro.split())
        others = [read(layer, k, layer.type(0), role="second input") for k in range(1, operands)]
        return layer.compute(op, x, *others)


_SIGNED = "int8 int16 int32 int64"
_NEGATIVE = "The runtime stops at a negative quantized input, and the chip takes it as zero."
_function("ABS", elementwise.ABS, "int8 int16 float32", "int32")
_function("NEG", elementwise.NEG, "float32", _SIGNED, note=_AS_STORED)
_function("SIGN", elementwise.SIGN, "", "int32 float32")
_function("CEIL", elementwise.CEIL, "float32")
_function("FLOOR", elementwise.FLOOR, "float32")
_function("ROUND", elementwise.ROUND, "float32")
_function("SIN", elementwise.SIN, "float32")
_function("COS", elementwise.COS, "float32")
_function("EXP", elementwise.EXP, "float32", "int8 int16")
_function("LOG", elementwise.LOG, "float32", "int8 int16")
_function("SQUARE", arithmetic.SQUARE, "float32")
_function(
    "SQRT",
    elementwise.SQRT,
    "float32",
    "int8 int16",
    note=f"int16 is within one step of LiteRT, which computes it in floats. {_NEGATIVE}",
)
_function("RSQRT", arithmetic.RSQRT, "int8 int16 float32", note=_NEGATIVE)
_function("ELU", elementwise.elu(1.0), "int8 float32")
_function("RELU_N1_TO_1", Clip(-1, 1), "", "int8 uint8 float32")
_function("RELU_0_TO_1", Clip(0, 1), "", "int8 uint8 float32")
_function("LOGICAL_NOT", elementwise.NOT, "bool")

_function("LOGICAL_AND", elementwise.AND, "bool", operands=2)
_function("LOGICAL_OR", elementwise.OR, "bool", operands=2)
_function("POW", elementwise.POW, "", "int32 float32", operands=2)
_function(
    "SQUARED_DIFFERENCE", arithmetic.SQUARED_DIFFERENCE, "int8 int16 int32 float32", operands=2
)
_function(
    "DIV",
    Div(),
    "int8 int32 float32",
    "uint8 int16",
    operands=2,
    note="Fused activations. The runtime stops at an integer divisor of zero; the chip goes on."
    " Where a quantized quotient is under about half a step, the runtimes shift by more than 31"
    " bits and get a meaningless result; the chip gives the one that they get on x86.",
)
_function("MAXIMUM", elementwise.MAX, f"{_SIGNED} float32", "uint8", operands=2, note=_AS_STORED)
_function("MINIMUM", elementwise.MIN, f"{_SIGNED} float32", "uint8", operands=2, note=_AS_STORED)
_function("FLOOR_DIV", FloorDiv(), "float32", _SIGNED, operands=2, note=_AS_STORED)
_function("FLOOR_MOD", Mod(), "float32", _SIGNED, operands=2, note=_AS_STORED)


@operator("GELU", f"{listed(REALS)}, with or without `approximate`.")
def _gelu(layer: Layer) -> Tensor:
    op = elementwise.GELU_BY_TANH if layer.option("Approximate") else elementwise.GELU
    return layer.compute(op, layer.real(0, *REALS))


@operator(
    "PRELU", f"{listed(REALS)}. Slopes broadcast and may be computed; those of int16 are int8."
)
def _prelu(layer: Layer) -> Tensor:
    x = layer.real(0, *REALS)
    slopes = layer.real(1, "int8" if x.dtype == INT16 else layer.type(0), role="slope")
    return layer.compute(elementwise.PRELU, x, slopes)


@operator(
    "ADD_N",
    "int8, int32 or float32. As in TFLite Micro, an int8 sum is off by its inputs' zero point.",
)
def _add_n(layer: Layer) -> Tensor:
    x = number(layer, 0, "int8", "int32", "float32")
    others = [number(layer, k, layer.type(0)) for k in range(1, len(layer.inputs))]
    require(all(y.shape == x.shape for y in others), "its inputs differ in shape")
    require(all(y.grid == x.grid for y in others), "its inputs differ in scale or zero point")
    layer.needs_litert(x.dtype == INT32)
    return layer.compute(AddN(), x, *others)


_COMPARISON = "Any type. Operands broadcast, may be constants, and may differ in scale."
_ORDER = f"{_COMPARISON} As in LiteRT, int16 is ordered as it is stored."


@operator("EQUAL", _COMPARISON)
@operator("NOT_EQUAL", _COMPARISON)
@operator("LESS", _ORDER)
@operator("LESS_EQUAL", _ORDER)
@operator("GREATER", _ORDER)
@operator("GREATER_EQUAL", _ORDER)
def _compare(layer: Layer) -> Tensor:
    kind, type = layer.source.kind, layer.type(0)
    a, b = layer.input(0, *ELEMENTS), layer.input(1, type, role="second input")
    layer.needs_litert(type == "int16")  # TFLite Micro has only a GREATER, whose results are wrong
    require_type(layer.output(), "output", ["bool"])
    orders = kind not in ("EQUAL", "NOT_EQUAL")
    rescales = type in REALS and not (type == "int16" and orders)
    if rescales and (a.quantization or b.quantization):
        a, b = (layer.add(arithmetic.comparable(a, b), layer.real(k, type)) for k in (0, 1))
    a, b = (reinterpret(layer.builder, x, None) for x in (a, b))
    if not orders:
        equal = layer.add(elementwise.EQUAL, a, b)
        return equal if kind == "EQUAL" else layer.add(elementwise.NOT, equal)
    less = elementwise.LESS_EQUAL if kind.endswith("EQUAL") else elementwise.LESS
    return layer.add(less, a, b) if kind.startswith("LESS") else layer.add(less, b, a)


@operator("SELECT", f"Any type. A condition of one axis chooses along the first. {_AS_STORED}")
@operator("SELECT_V2", f"Any type. {_BROADCAST} {_AS_STORED}")
def _select(layer: Layer) -> Tensor:
    condition = layer.input(0, "bool", role="condition")
    a, b = stored(layer, 1, *ELEMENTS), stored(layer, 2, layer.type(1))
    layer.needs_litert(layer.type(1) not in REALS)
    if layer.source.kind == "SELECT" and condition.rank == 1 < a.rank:
        condition = reshape(layer.builder, condition, (*condition.shape, *[1] * (a.rank - 1)))
    return layer.add(Where(), condition, a, b)


@operator("CAST", f"Between any types. {_AS_STORED}")
def _cast(layer: Layer) -> Tensor:
    x, to = stored(layer, 0, *ELEMENTS), layer.output().type
    require_type(layer.output(), "output", ELEMENTS)
    layer.needs_litert("int64" in (layer.type(0), to))
    if to == "bool":
        return layer.add(elementwise.NONZERO, x)
    if to == "float32" and x.dtype.itemsize == 1:
        # As a dequantization it joins a QUANTIZE after it, and then the chip needs no floats.
        return layer.add(Convert(), reinterpret(layer.builder, x, Quantization(x.dtype)))
    return layer.add(Cast(_CAST_TYPES[to]), x)
