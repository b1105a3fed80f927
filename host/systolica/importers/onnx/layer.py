"""The registry of operators, and the view of the model that an entry works with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from systolica import graph as ir
from systolica.graph import Tensor

from ..common import Unsupported, require, tensors_read
from .demand import Demand
from .layout import Layout, Shape
from .values import Activation, Constant, NotQuantized, Quantization, Target, TooLarge, Value

Results = Value | Sequence[Value | None]
"""An operator's outputs. None stands for one that is not computed."""
Convert = Callable[["Layer"], Results]
_MAX_ELEMENTS, _MAX_AXIS, _MAX_RANK = 1 << 31, 1 << 24, 16


@dataclass(frozen=True)
class Entry:
    convert: Convert
    limits: str
    exact: bool
    selects: bool


OPERATORS: dict[str, Entry] = {}
FLOAT_OPERATORS: dict[str, Entry] = {}
"""For a model with no quantized activation. It also has those of `OPERATORS` that select."""


def operator(
    kind: str, limits: str, *, exact: bool = True, selects: bool = False
) -> Callable[[Convert], Convert]:
    """Register the function that imports `kind`. `limits` is its line in the manual.

    It is not `exact` if onnxruntime computes it in float. One that `selects` only picks, moves or
    clamps elements, so quantizing before it gives the same result as quantizing after it.
    """

    def register(convert: Convert) -> Convert:
        OPERATORS[kind] = Entry(convert, limits, exact, selects)
        if selects:
            FLOAT_OPERATORS.setdefault(kind, OPERATORS[kind])
        return convert

    return register


def float_operator(kind: str, limits: str) -> Callable[[Convert], Convert]:
    """As `operator`, for float models."""

    def register(convert: Convert) -> Convert:
        FLOAT_OPERATORS[kind] = Entry(convert, limits, exact=False, selects=False)
        return convert

    return register


def new_tensor(name: str, shape: Sequence[int], dtype: np.dtype) -> Tensor:
    shape = tuple(map(int, shape))
    require(min(shape, default=1) > 0, f"a tensor of shape {shape} is empty")
    if len(shape) > _MAX_RANK or max([0, *shape]) > _MAX_AXIS or math.prod(shape) > _MAX_ELEMENTS:
        raise TooLarge(
            f"a tensor of shape {shape} is too large; the limits are {_MAX_RANK} axes,"
            f" {_MAX_AXIS:,} elements along one and {_MAX_ELEMENTS:,} in all"
        )
    return Tensor(name, shape, dtype)


@dataclass(kw_only=True)
class Context:
    """What all of a model's layers share."""

    opset: int
    nodes: list[ir.Node] = field(default_factory=list)
    copies: dict[tuple[Tensor, object], Tensor] = field(default_factory=dict)
    constants: dict[Constant, Tensor] = field(default_factory=dict)


@dataclass(kw_only=True)
class Layer:
    """One operator of the model. Its entry reads `inputs`, emits nodes and returns its outputs."""

    name: str
    context: Context
    node: onnx.NodeProto = field(default_factory=onnx.NodeProto)
    inputs: list[Value | None] = field(default_factory=list)
    demand: Demand = field(default_factory=Demand)
    exact: bool = True
    """Whether its float quotients and roots must be correctly rounded; see `exactness.py`."""

    def attribute(self, name: str, default: Any) -> Any:
        """Of the type of `default`; a list is of integers."""
        for attribute in self.node.attribute:
            if attribute.name == name:
                kinds = onnx.AttributeProto
                kind = {int: kinds.INT, float: kinds.FLOAT, str: kinds.STRING, list: kinds.INTS}
                require(attribute.type == kind[type(default)], f"its {name} has the wrong type")
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def given(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def value(self, index: int, role: str = "input") -> Value:
        if (value := self.given(index)) is None:
            raise Unsupported(f"its {role} is missing")
        return value

    def activation(self, index: int = 0) -> Activation:
        x = self.value(index)
        if isinstance(x, Constant):
            raise Unsupported("its input is a constant, and another operand is not")
        if x.table is not None:
            raise NotQuantized("its input is not quantized")
        return x

    def real(self, index: int = 0) -> Activation:
        """An operand of arithmetic."""
        x = self.activation(index)
        if ir.is_float(x.dtype):
            return x
        require(x.quantization, "it computes on integers that have no scale")
        require(x.dtype.itemsize == 1, f"its input is {x.dtype}, not int8 or uint8")
        return x

    def constant(self, index: int, role: str) -> Constant:
        if not isinstance(value := self.value(index, role), Constant):
            raise Unsupported(f"its {role} is not a constant")
        return value

    def integers(self, index: int, name: str) -> list[int]:
        """A list that is an input or, in older operator sets, the attribute `name`."""
        if self.given(index) is None:
            return self.attribute(name, [])
        data = self.constant(index, f"list of {name}").data
        require(data.dtype.kind == "i", f"its {name} are not integers")
        return data.ravel().tolist()

    def target(self, wide: Quantization) -> Target:
        """How to store the float result. `wide` serves unless it is quantized in just one way."""
        if target := self.demand.target(wide):
            return target
        raise NotQuantized("its result is not quantized")

    def emit(
        self,
        kind: type[ir.Node],
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        dtype: np.dtype | None = None,
        **rest: Any,
    ) -> Tensor:
        nodes = self.context.nodes
        output = new_tensor(f"{self.name}.{len(nodes)}", shape, dtype or inputs[0].dtype)
        nodes.append(kind(layer=self.name, inputs=tuple(inputs), output=output, **rest))
        return output

    def elementwise(self, result: ir.Step, shape: Sequence[int], dtype: np.dtype) -> Tensor:
        return self.emit(ir.Elementwise, tensors_read(result), shape, dtype, result=result)

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor if tensor.shape == tuple(shape) else self.emit(ir.Reshape, [tensor], shape)

    def transposed(self, x: Activation, order: Sequence[int]) -> Activation:
        if layout := x.layout.transposed(order):
            return replace(x, layout=layout)
        dense = replace(x, tensor=self.stored(x), layout=Layout.stored(x.shape))
        return self.transposed(dense, order)

    def stored(self, x: Activation, order: Sequence[int] | None = None) -> Tensor:
        """A tensor whose axis i is the axis `order[i]` of `x`. Only here do elements move."""
        x = self.transposed(x, order) if order else x
        if x.layout.dense:
            return self.reshaped(x.tensor, x.shape)
        loops, copies = x.layout.loops, self.context.copies
        if (x.tensor, loops) not in copies:
            in_memory = sorted(loops, key=lambda loop: -loop[1])
            copies[x.tensor, loops] = self.emit(
                ir.Transpose,
                [self.reshaped(x.tensor, [count for count, _ in in_memory])],
                [count for count, _ in loops],
                permutation=tuple(map(in_memory.index, loops)),
            )
        return self.reshaped(copies[x.tensor, loops], x.shape)


def result(
    tensor: Tensor, shape: Shape, order: Sequence[int] | None, how: Target | Activation
) -> Activation:
    """A value of `shape` that `tensor` holds in `order`, quantized as `how` is."""
    return Activation(tensor, Layout.stored(shape, order), how.quantization, bounds=how.bounds)
