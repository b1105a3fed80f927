"""What an operator must say about itself. docs/adding-an-operator.md has an example."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from .types import FLOAT32, Quantization, Shape, Tensor, TensorType

if TYPE_CHECKING:
    from .builder import Builder

Results = Tensor | Sequence[Tensor]


class Sensitivity(Enum):
    """What an operator makes of an error in the last bit of a float input."""

    PASSES_ON = auto()
    DECIDES = auto()
    """A rounding, a cast or a comparison: that bit can change everything."""
    APPROXIMATES = auto()
    """Its own result is only near the true one."""
    ROUNDS_AWAY = auto()
    """A product, which rounds its two operands to bfloat16."""


class Approximation(NamedTuple):
    """An input in fixed point, which is at most `error` from the model's floats. No value but
    zero has a magnitude under `smallest`."""

    tensor: Tensor
    error: float = 0.0
    smallest: float = 0.0


@dataclass(frozen=True)
class Operator:
    """A function from tensors to tensors. Its fields are its attributes.

    An operator states its shape, its meaning in numpy, and its decomposition into simpler
    operators. Decomposition ends at the `Primitive`s, which the compiler can run, batch and shard.
    Each method takes the inputs as its arguments, and refuses bad ones with `require`.
    """

    quantization: Quantization | None = field(default=None, kw_only=True)
    """Of the result. With none, the result is floats or plain integers."""

    exact: bool = field(default=True, kw_only=True)
    """Whether float quotients and roots must be correctly rounded, which takes longer."""

    sensitivity = Sensitivity.PASSES_ON

    selects: ClassVar[bool] = False
    """Whether it only moves, picks or clamps elements. Then the result keeps the first input's
    quantization, and quantizing before the operator is the same as quantizing after it."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def shape(self, *inputs: Tensor) -> Shape:
        """The result's shape."""
        raise NotImplementedError

    def dtype(self, *inputs: Tensor) -> np.dtype:
        """The result's element type, if it is not quantized."""
        return FLOAT32 if inputs[0].quantization else inputs[0].dtype

    def result_types(self, *inputs: Tensor) -> tuple[TensorType, ...]:
        """Only an operator with several results needs to override this."""
        shape = self.shape(*inputs)
        quantization = self.quantization or (inputs[0].quantization if self.selects else None)
        dtype = quantization.dtype if quantization else self.dtype(*inputs)
        return (TensorType(shape, dtype, quantization),)

    def evaluate(self, *inputs: np.ndarray) -> Any:
        """The meaning, in numpy. Quantized inputs come as the reals that they stand for."""
        raise NotImplementedError

    def decompose(self, builder: "Builder", *inputs: Tensor) -> Results:
        """Compute the result from simpler operators, for floats or plain integers."""
        raise NotImplementedError

    def decompose_quantized(self, builder: "Builder", *inputs: Tensor) -> Results | None:
        """The same in integers, where a type is quantized, as `builder.runtime` computes it.

        With None, the inputs are dequantized and the operator runs in floats.
        """
        return self.decompose(builder, *inputs) if self.selects else None

    def wide_quantization(self, *inputs: Tensor) -> Quantization | None:
        """A quantization that holds any result of these quantized inputs, for a model that names
        none. None says that `decompose_quantized` cannot take them."""
        return None

    def error(self, *inputs: Approximation) -> float:
        """How far the integer form's result may be from the model's floats, before it is rounded.
        Without this, the operator stays in integers only on inputs that have no error."""
        return math.inf if any(x.error for x in inputs) else 0.0


class Role(Enum):
    """What a primitive does along an axis of an input that is not parallel to its result."""

    SUMMED = auto()
    """It adds up terms along the axis, so parts of the axis give partial sums."""
    WHOLE = auto()
    """It needs all of the axis, which may be one element that is broadcast."""


Roles = list[tuple[int | Role, ...]]
"""For each axis of each input, its `Role`, or the axis of the result that it is *parallel* to:
a part of the result along that axis needs only the same part of the input."""


@dataclass(frozen=True)
class Primitive(Operator):
    """An operator that the compiler has a kernel for. It works on elements as they are stored,
    whatever they stand for, and `evaluate` gives the chip's very bits for integers."""

    broadcasts: ClassVar[bool] = False
    """Whether inputs that lack leading axes, or have size 1 along them, are repeated."""

    def roles(self, *inputs: Tensor) -> Roles:
        """The roles of the inputs' axes, from which batching and sharding follow."""
        return [(Role.WHOLE,) * x.rank for x in inputs]

    def renumbered(self, new_axis: Mapping[int, int]) -> "Primitive | None":
        """The same operator on tensors whose axis k has become `new_axis[k]`, if there is one."""
        return None

    def for_channels(self, channels: range | np.ndarray) -> "Primitive":
        """The same operator for a part of the result's last axis, which is parallel."""
        return self

    def macs(self, *inputs: Tensor) -> int:
        """The multiply-accumulates that it asks of the array."""
        return 0


class Example(NamedTuple):
    """An operator with inputs to try it on. A shape stands for an input of the type under test,
    an array for a constant, and a `Tensor` for itself."""

    op: Operator
    inputs: tuple[Shape | np.ndarray | Tensor, ...]


EXAMPLES: list[Example] = []
"""The tests run each on the chip, alone, in a batch and on a slice, against `evaluate`."""

OperatorClass = TypeVar("OperatorClass", bound=type[Operator])


def example(
    *inputs: Shape | np.ndarray | Tensor, **attributes: Any
) -> Callable[[OperatorClass], OperatorClass]:
    """A decorator that adds an `Example` of an operator with these attributes."""

    def register(cls: OperatorClass) -> OperatorClass:
        EXAMPLES.append(Example(cls(**attributes), inputs))
        return cls

    return register
