"""The table of operators, and the view of the model that an entry in it works with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from ...ir import FLOAT32, Builder, Operator, Tensor, Unsupported, require
from ...ir.types import resolve_axis
from ...ops.movement import reshape, transpose
from .values import Constant, Value, chip_type

Results = Value | Sequence[Value | None]
"""An operator's outputs. None stands for one that is not computed."""
Convert = Callable[["Layer"], Results]

EXACT, ONE_STEP = "exact", "one step"


class Entry(NamedTuple):
    convert: Convert
    limits: str
    quantized: str


OPERATORS: dict[str, Entry] = {}


def operator(kind: str, limits: str, quantized: str = "") -> Callable[[Convert], Convert]:
    """Register the function that imports `kind`. `limits` is its line in the manual.

    If it also runs on quantized tensors, that is `EXACT`, or within `ONE_STEP` of onnxruntime
    where that computes it in floats.
    """

    def register(convert: Convert) -> Convert:
        OPERATORS[kind] = Entry(convert, limits, quantized)
        return convert

    return register


@dataclass(kw_only=True)
class Layer:
    """One operator of the model. Its entry reads `inputs`, and adds to `builder`."""

    builder: Builder
    node: onnx.NodeProto
    inputs: list[Value | None]
    opset: int
    declared: Mapping[Tensor, np.dtype]
    run: Callable[[onnx.GraphProto, Sequence[Value]], list[Value]]
    """Imports one of the operator's subgraphs on some inputs, and returns its outputs."""

    def add(self, op: Operator, *inputs: Tensor) -> Tensor:
        return self.builder.add(op, *inputs)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return reshape(self.builder, x, shape)

    def transpose(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        return transpose(self.builder, x, permutation)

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

    def axis(self, default: int, index: int = 0) -> int:
        """The attribute `axis`, as an axis of that input."""
        return resolve_axis(self.attribute("axis", default), len(self.value(index).shape))

    def given(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def value(self, index: int, role: str = "input") -> Value:
        if (value := self.given(index)) is None:
            raise Unsupported(f"its {role} is missing")
        return value

    def declared_type(self, index: int) -> np.dtype:
        """An input's type in the model, such as bool or int64, which the chip holds in another."""
        if isinstance(x := self.value(index), Tensor):
            return self.declared.get(x, x.dtype)
        return x.data.dtype if x.scale is None else FLOAT32

    def input(self, index: int = 0, role: str = "input") -> Tensor:
        x = self.value(index, role)
        return x.tensor if isinstance(x, Constant) else x

    def floats(self, index: int = 0, role: str = "input") -> Tensor:
        x = self.input(index, role)
        require(x.dtype == FLOAT32, f"its {role} is {x.dtype}, not a float")
        return x

    def constant(self, index: int, role: str) -> Constant:
        if not isinstance(value := self.value(index, role), Constant):
            raise Unsupported(f"its {role} is not a constant")
        return value

    def scalar(self, index: int, role: str) -> float:
        value = self.constant(index, role).value
        is_number = value.size == 1 and chip_type(value.dtype).kind in "iuf"
        require(is_number, f"its {role} is not one number")
        require(not np.isnan(value).any(), f"its {role} is not a number")
        return float(value.item())

    def integers(self, index: int, name: str) -> list[int]:
        """A list that is an input or, in older operator sets, the attribute `name`."""
        if self.given(index) is None:
            return self.attribute(name, [])
        data = self.constant(index, f"list of {name}").data
        require(data.dtype.kind == "i", f"its {name} are not integers")
        return data.ravel().tolist()
