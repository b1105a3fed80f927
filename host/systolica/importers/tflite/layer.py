"""The registry of operators, and the view of the model that an entry works with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from systolica.graph import Elementwise, Node, Reshape, State, Step, Tensor

from ..common import Unsupported, require, tensors_read
from .reader import MAX_RANK, FileOperator, FileTensor

Shape = tuple[int, ...]
ACTIVATIONS = ("int8", "int16")
INTEGERS = (*ACTIVATIONS, "uint8", "int32")


class WrongQuantization(Unsupported):
    """An operator computes in floating point, or in the uint8 of early TFLite."""


@dataclass(frozen=True)
class Entry:
    convert: Callable[["Layer"], None]
    limits: str


OPERATORS: dict[str, Entry] = {}


def operator(kind: str, limits: str) -> Callable[[Callable[["Layer"], None]], Any]:
    """Register the function that imports `kind`. `limits` is its line in the manual."""

    def register(convert: Callable[["Layer"], None]) -> Callable[["Layer"], None]:
        OPERATORS[kind] = Entry(convert, limits)
        return convert

    return register


@dataclass(frozen=True)
class Operand:
    """A tensor of the graph, with what the file says of it."""

    tensor: Tensor
    declared: FileTensor

    @classmethod
    def declare(cls, name: str, declared: FileTensor, data: np.ndarray | None = None) -> "Operand":
        # Other types are refused wherever they are used.
        dtype = declared.type if declared.type in (*INTEGERS, "int64") else "int8"
        return cls(Tensor(name, declared.shape, np.dtype(dtype), data), declared)

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def type(self) -> str:
        return self.declared.type

    @property
    def quantized(self) -> bool:
        return self.declared.scales.size > 0

    @property
    def scale(self) -> float:
        """Ratios of scales are taken in float64, as the runtime's are."""
        scales = self.declared.scales
        require(scales.size, "an operand has no scale")
        require(scales.size == 1, "an activation has a scale for each channel")
        require(0 < scales[0] < math.inf, f"an operand has a scale of {scales[0]}")
        return float(scales[0])

    @property
    def zero(self) -> int:
        zero = int(self.declared.zero_points[0]) if self.declared.zero_points.size else 0
        low, high = self.limits
        require(low <= zero <= high, f"the zero point {zero} is outside {self.type}")
        return zero

    @property
    def limits(self) -> tuple[int, int]:
        limits = np.iinfo(self.tensor.dtype)
        return limits.min, limits.max

    def require_scale_of(self, other: "Operand") -> None:
        """For operators that, like the runtime's, cannot rescale and will not pretend to."""
        if self.quantized and other.quantized:
            require(
                abs(self.scale - other.scale) <= 1e-6 and self.zero == other.zero,
                "an input and its output differ in scale or zero point",
            )

    def expect(self, role: str, types: Sequence[str]) -> "Operand":
        require(not self.declared.obstacle, f"its {role} {self.declared.obstacle}")
        if self.type not in types:
            kind = (
                WrongQuantization if "float" in self.type or self.type == "uint8" else Unsupported
            )
            raise kind(f"its {role} is {self.type}, not {' or '.join(types)}")
        return self


@dataclass(kw_only=True)
class Layer:
    """One operator of the model. Its entry reads `inputs`, adds `nodes` and `states`, and may
    replace `outputs`.

    `spend` is told of any bytes that the file's size does not bound, before they are computed or
    scanned, and bounds their total.
    """

    name: str
    source: FileOperator
    inputs: list[Operand | None]
    outputs: list[Operand]
    spend: Callable[[int], None]
    nodes: list[Node] = field(default_factory=list)
    states: list[State] = field(default_factory=list)

    def option(self, name: str, default: Any = 0) -> Any:
        return self.source.options.get(name, default)

    def require_option(self, name: str, implied: int) -> None:
        """For an option that repeats what the operands say. The runtime believes the option."""
        given = self.option(name)
        require(given == implied, f"its {name} is {given}, but its operands give {implied}")

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def is_empty(self, index: int) -> bool:
        """Whether an input is given, as a tensor of no elements."""
        operand = self.inputs[index] if index < len(self.inputs) else None
        return operand is not None and 0 in operand.shape

    def input(self, index: int, *types: str, role: str = "input") -> Operand:
        operand = self.inputs[index] if index < len(self.inputs) else None
        if operand is None:
            raise Unsupported(f"its {role} is missing")
        require(min(operand.shape, default=1) > 0, f"its {role} has shape {operand.shape}")
        return operand.expect(role, types)

    def constant(self, index: int, role: str, *types: str) -> np.ndarray:
        data = self.input(index, *types, role=role).tensor.data
        if data is None:
            raise Unsupported(f"its {role} is not a constant")
        return data

    def integers(self, index: int, role: str, most: int = 2 * MAX_RANK) -> list[int]:
        """A short constant, such as a list of axes."""
        if self.is_empty(index):
            return []
        data = self.constant(index, role, "int32", "int64")
        require(data.size <= most, f"its {role} has {data.size} elements")
        return data.ravel().tolist()

    def output(self, shape: Sequence[int], *types: str, index: int = 0) -> Operand:
        """An output, once the file is seen to agree on its shape and type."""
        require(index < len(self.outputs), "its output is missing")
        output = self.outputs[index].expect("output", types)
        require(
            output.shape == tuple(shape),
            f"its output has shape {output.shape}, but its inputs give {tuple(shape)}",
        )
        require(min(shape, default=1) > 0, "its output is empty")
        return output

    def temporary(self, shape: Sequence[int], dtype: np.dtype) -> Tensor:
        return Tensor(f"{self.name}.{len(self.nodes)}", tuple(shape), dtype)

    def emit(
        self, kind: type[Node], inputs: Sequence[Tensor], output: Tensor, **rest: Any
    ) -> Tensor:
        layer = output.name.partition(".")[0]
        self.nodes.append(kind(layer=layer, inputs=tuple(inputs), output=output, **rest))
        return output

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        output = self.temporary(shape, tensor.dtype)
        if tensor.data is not None:
            return replace(output, data=tensor.data.reshape(shape))
        return self.emit(Reshape, [tensor], output)

    def emit_shaped(
        self, kind: type[Node], x: Tensor, shape: Sequence[int], output: Tensor, **rest: Any
    ) -> None:
        """Emit a node whose result has `shape`, and give that result the shape of `output`."""
        if output.shape == tuple(shape):
            self.emit(kind, [x], output, **rest)
        else:
            result = replace(output, name=f"{output.name}.{len(self.nodes)}", shape=tuple(shape))
            self.emit(Reshape, [self.emit(kind, [x], result, **rest)], output)

    def elementwise(self, result: Step, output: Operand) -> None:
        self.compute(result, output.tensor)

    def compute(self, result: Step, output: Tensor) -> Tensor:
        return self.emit(Elementwise, tensors_read(result), output, result=result)

    def fold(self, output: Operand, compute: Callable[[], np.ndarray], index: int = 0) -> None:
        """Make an output a constant, in row-major order so that no later reshape copies it."""
        self.spend(math.prod(output.shape) * output.tensor.dtype.itemsize)
        data = np.asarray(compute()).astype(output.tensor.dtype, order="C").reshape(output.shape)
        self.outputs[index] = replace(output, tensor=replace(output.tensor, data=data))
