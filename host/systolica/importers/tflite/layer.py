"""The table of operators, and the view of the model that an entry in it works with."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import tflite

from ...ir import Builder, Operator, Runtime, Unsupported, require
from ...ir.types import BOOL, FLOAT32, INT8, INT32, Quantization, Tensor, limits
from ...ops.elementwise import Clip
from .reader import MAX_RANK, FileOperator, FileTensor

ACTIVATIONS = ("int8", "int16")
INTEGERS = (*ACTIVATIONS, "uint8", "int32")
REALS = (*ACTIVATIONS, "uint8", "float32")
"""The types that a network computes in."""
ELEMENTS = (*INTEGERS, "int64", "float32", "bool")
"""The types of the tensors that the chip holds."""
_CHIP_TYPES = {type: np.dtype(type) for type in INTEGERS}
_CHIP_TYPES |= {"int64": INT32, "float16": FLOAT32, "float32": FLOAT32, "bool": BOOL}
_Activation = tflite.ActivationFunctionType
_FUSED_RANGES = {
    _Activation.NONE: (-math.inf, math.inf),
    _Activation.RELU: (0, math.inf),
    _Activation.RELU_N1_TO_1: (-1, 1),
    _Activation.RELU6: (0, 6),
}

Convert = Callable[["Layer"], Tensor | Iterator[Tensor]]
"""It returns the operator's output, or yields each of several in turn."""


class Entry(NamedTuple):
    convert: Convert
    limits: str


OPERATORS: dict[str, Entry] = {}


def operator(kind: str, limits: str) -> Callable[[Convert], Convert]:
    """Register the function that imports `kind`. `limits` is its line in the manual."""

    def register(convert: Convert) -> Convert:
        OPERATORS[kind] = Entry(convert, limits)
        return convert

    return register


def quantization_of(declared: FileTensor) -> Quantization:
    """The one scale and zero point of an activation."""
    scales, dtype = declared.scales, np.dtype(declared.type)
    require(scales.size, "an operand has no scale")
    require(scales.size == 1, "an activation has a scale for each channel")
    require(0 < scales[0] < math.inf, f"an operand has a scale of {scales[0]}")
    zero = int(declared.zero_points[0]) if declared.zero_points.size else 0
    low, high = limits(dtype)
    require(low <= zero <= high, f"the zero point {zero} is outside {dtype}")
    return Quantization(dtype, float(scales[0]), zero)


def require_type(declared: FileTensor, role: str, types: Sequence[str]) -> None:
    require(not declared.obstacle, f"its {role} {declared.obstacle}")
    require(declared.type in types, f"its {role} is {declared.type}, not {' or '.join(types)}")


def types_held_as(dtype: np.dtype) -> list[str]:
    """The file's types that the chip holds in `dtype`: int64 in 32 bits, and a bool in a byte."""
    return [type for type in ELEMENTS if _CHIP_TYPES[type] == dtype]


class Operand(NamedTuple):
    """A tensor of the graph, with what the file says of it."""

    tensor: Tensor
    declared: FileTensor


def declare(name: str, declared: FileTensor, data: np.ndarray | None = None) -> Operand:
    """A new tensor of the graph. An int64 constant keeps its 64 bits, which a bias may need."""
    dtype = _CHIP_TYPES.get(declared.type, INT8)  # other types are refused wherever they are used
    if data is not None:
        data = data if declared.type == "int64" else data.astype(dtype, copy=False)
        dtype = data.dtype
    quantization = None
    with suppress(Unsupported):  # an invalid one only matters to an operator that computes
        quantization = quantization_of(declared) if declared.type in INTEGERS else None
    return Operand(Tensor(name, declared.shape, dtype, data, quantization), declared)


def in_32_bits(x: Tensor, role: str) -> Tensor:
    """An int64 constant as the chip holds it. Any other tensor is that already."""
    if x.dtype.itemsize < 8:
        return x
    narrow = x.stored.astype(INT32)
    require(np.array_equal(narrow, x.stored), f"its {role} does not fit in 32 bits")
    return Tensor.constant(x.name, narrow)


@dataclass
class Variable:
    """A resource variable, as far as the walk over the operators has come.

    `value` is what it holds now. If it is read before it is assigned, `before` is what the last run
    left in it, and the constant `first` is what the first run finds.
    """

    name: str
    is_assigned: bool = False
    first: Tensor | None = None
    before: Tensor | None = None
    value: Tensor | None = None


@dataclass(kw_only=True)
class Layer:
    """One operator of the model. Its entry reads `inputs`, and adds to `builder`.

    `states` is for an entry to pair each variable tensor with its next value and its first.
    `spend` is told of bytes that an entry scans, and bounds their total. `initialize` imports a
    subgraph, and gives the values that it leaves in `variables`, by name.
    """

    builder: Builder
    source: FileOperator
    inputs: list[Operand | None]
    outputs: list[FileTensor]
    spend: Callable[[int], None]
    variables: dict[str, Variable]
    initialize: Callable[[int], dict[str, Tensor]]
    states: list[tuple[Tensor, Tensor, int]] = field(default_factory=list)

    def add(self, op: Operator, *inputs: Tensor) -> Tensor:
        return self.builder.add(op, *inputs)

    def needs_litert(self, condition: object = True) -> None:
        """Say that TFLite Micro lacks this form of the operator, so that the whole model follows
        LiteRT's reference kernels. The import then starts again, with that runtime throughout."""
        if condition:
            self.builder.runtime = Runtime.LITERT

    @property
    def is_litert(self) -> bool:
        return self.builder.runtime == Runtime.LITERT

    def option(self, name: str, default: Any = 0) -> Any:
        return self.source.options.get(name, default)

    def require_option(self, name: str, implied: int) -> None:
        """For an option that repeats what the operands say. The runtime believes the option."""
        given = self.option(name)
        require(given == implied, f"its {name} is {given}, but its operands give {implied}")

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def operand(self, index: int, role: str = "input") -> Operand:
        if index >= len(self.inputs) or (operand := self.inputs[index]) is None:
            raise Unsupported(f"its {role} is missing")
        return operand

    def is_empty(self, index: int) -> bool:
        """Whether an input is given, as a tensor of no elements."""
        return self.has_input(index) and 0 in self.operand(index).tensor.shape

    def type(self, index: int) -> str:
        """The file's type of an input. The tensor's own is int32 for int64, and uint8 for bool."""
        return self.operand(index).declared.type

    def _checked(self, index: int, role: str, types: Sequence[str]) -> Tensor:
        x, declared = self.operand(index, role)
        require(min(x.shape, default=1) > 0, f"its {role} has shape {x.shape}")
        require_type(declared, role, types)
        return x

    def input(self, index: int, *types: str, role: str = "input") -> Tensor:
        x = self._checked(index, role, types)
        if self.type(index) == "int64" and x.is_constant:
            self.spend(x.stored.nbytes)
            return in_32_bits(x, role)
        return x

    def real(self, index: int, *types: str, role: str = "input") -> Tensor:
        """An operand of arithmetic, which must have a scale if it is stored as integers."""
        x = self.input(index, *types, role=role)
        if x.dtype.kind != "f":
            quantization_of(self.operand(index).declared)
        return x

    def constant(self, index: int, role: str, *types: str) -> np.ndarray:
        x = self._checked(index, role, types)
        require(x.is_constant, f"its {role} is not a constant")
        return x.stored

    def integers(self, index: int, role: str, most: int = 2 * MAX_RANK) -> list[int]:
        """A short constant, such as a list of axes."""
        if self.is_empty(index):
            return []
        data = self.constant(index, role, "int32", "int64")
        require(data.size <= most, f"its {role} has {data.size} elements")
        return data.ravel().tolist()

    def output(self) -> FileTensor:
        require(self.outputs, "its output is missing")
        return self.outputs[0]

    def _fused_range(self) -> tuple[float, float]:
        activation = self.option("FusedActivationFunction")
        require(
            activation in _FUSED_RANGES, "its fused activation is not RELU, RELU6 or RELU_N1_TO_1"
        )
        return _FUSED_RANGES[activation]

    def quantized(self, op: Operator, *types: str) -> Any:
        """`op` with the quantization of the layer's output, bounded by any fused activation."""
        require_type(self.output(), "output", types)
        to = quantization_of(self.output()).clipped(*self._fused_range(), ties_to_even=False)
        return replace(op, quantization=to)

    def compute(self, op: Operator, x: Tensor, *others: Tensor) -> Tensor:
        """The layer's output, which is `op` and then any fused activation, in the type of `x`:
        quantized, floats or plain integers."""
        if x.quantization:
            return self.add(self.quantized(op, x.dtype.name), x, *others)
        return self.activated(self.add(op, x, *others))

    def activated(self, y: Tensor) -> Tensor:
        """Floats or plain integers, after any fused activation."""
        low, high = self._fused_range()
        return y if low == -math.inf else self.add(Clip(low, high), y)

    def require_output_scale(self, index: int) -> None:
        """For operators that, like the runtime's, cannot rescale, and will not pretend to."""
        both = self.operand(index).declared, self.output()
        if all(each.scales.size and each.type in INTEGERS for each in both):
            x, y = map(quantization_of, both)
            require(
                abs(x.scale - y.scale) <= 1e-6 and x.zero_point == y.zero_point,
                "an input and its output differ in scale or zero point",
            )
