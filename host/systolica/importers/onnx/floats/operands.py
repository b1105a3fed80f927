"""From a float model's values to the terms of a step, and back."""

from collections.abc import Callable

import numpy as np

from systolica import reals
from systolica.graph import FLOAT32, Step, Tensor

from ...common import require
from ..broadcast import Frame
from ..layer import Layer
from ..layout import Shape
from ..values import Activation, Constant, Value, chip_type, chip_values


def type_of(x: Value) -> np.dtype:
    return x.dtype if isinstance(x, Activation) else chip_type(x.value.dtype)


def floats(layer: Layer, index: int, role: str = "input") -> Value:
    x = layer.value(index, role)
    require(type_of(x) == FLOAT32, f"its {role} is {type_of(x)}, not a float")
    return x


def weights(layer: Layer, index: int, role: str) -> np.ndarray:
    floats(layer, index, role)
    data = chip_values(layer.constant(index, role).value)
    require(data.size, f"its {role} is empty")
    return data


def number(value: float | np.ndarray) -> Constant:
    return Constant(np.asarray(value, FLOAT32))


def reshaped(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    return x.reshaped(shape) if isinstance(x, Activation) else Constant(x.value.reshape(shape))


def tensor_of(layer: Layer, x: Value) -> Tensor:
    """In row-major order. A constant that several operators read is stored once."""
    if isinstance(x, Activation):
        return layer.stored(x)
    require(x.data.size, "a constant is empty")
    if x not in layer.context.constants:
        data = chip_values(x.value)
        layer.context.constants[x] = Tensor(f"{layer.name}.constant", x.shape, data.dtype, data)
    return layer.context.constants[x]


def mapped(
    layer: Layer, function: Callable[..., Step], *operands: Value, dtype: np.dtype = FLOAT32
) -> Activation:
    """`function` of each element. Operands broadcast."""
    parts = [x if isinstance(x, Activation) else chip_values(x.value) for x in operands]
    frame = Frame(layer, parts)
    terms = [
        frame.tensor(x) if isinstance(x, Activation) else frame.term(x, f"operand{index}")
        for index, x in enumerate(parts)
    ]
    return frame.result(function(*terms), dtype)


def as_floats(layer: Layer, x: Value) -> Value:
    if isinstance(x, Constant):
        return number(x.value)
    return x if x.dtype == FLOAT32 else mapped(layer, reals.from_integer, x)
