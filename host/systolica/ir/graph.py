"""A model as a graph: what importers produce, and the compiler's first passes rewrite."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from systolica_hdl.errors import SystolicaError

from .errors import Problem
from .operator import Operator
from .types import Quantization, Tensor

MAX_OPERATIONS = 1 << 18
"""Of a graph's nodes, and likewise of the kernels that the compiler makes of them."""


def require_operations(count: int, layer: str) -> None:
    if count > MAX_OPERATIONS:
        raise SystolicaError(
            f"the model has {count:,} operations by layer {layer}, and the limit is "
            f"{MAX_OPERATIONS:,}; split it, or shorten its sequences"
        )


class Runtime(Enum):
    """Whose rounding a graph's quantized operators follow. The runtimes disagree."""

    TFLITE_MICRO = "TFLite Micro"
    LITERT = "LiteRT's reference kernels"
    ONNXRUNTIME = "onnxruntime"

    @property
    def is_tflite(self) -> bool:
        return self != Runtime.ONNXRUNTIME

    @property
    def ties_to_even(self) -> bool:
        """How a float is quantized: else ties go away from zero."""
        return self == Runtime.ONNXRUNTIME


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. `layer` names the model's operator that it is, or is a part of."""

    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layer: str

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only


@dataclass(frozen=True)
class IOTensor:
    """An input or an output of a model, as its user sees it.

    `quantization` gives the reals that the chip's integers stand for. If `dtype` is a float and the
    tensor's is not, the host converts between the two.
    """

    name: str
    tensor: Tensor
    dtype: np.dtype
    quantization: Quantization | None = None

    @classmethod
    def of(cls, tensor: Tensor, name: str | None = None) -> "IOTensor":
        return cls(name or tensor.name, tensor, tensor.dtype, tensor.quantization)


@dataclass(frozen=True)
class State:
    """A tensor that holds at the start of a run what `after` held at the end of the previous one.

    No node writes `before`. `reset` is what the host writes before the first run: one value for
    all elements, or an array whose elements repeat to fill the tensor.
    """

    before: Tensor
    after: Tensor
    reset: int | np.ndarray


class SourceOperator(NamedTuple):
    """An operator as the model's file has it, with its tensors by their names there."""

    layer: str
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Source:
    """How the model's file connects its operators, from which a refusal can tell where to cut."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    operators: tuple[SourceOperator, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Nodes in an order in which they can run. `layers` gives each layer's operator, by name.

    With a `free_layout`, the compiler chooses the order in memory of each layer's output, and a
    layer that only reshapes or transposes disappears.

    A graph with `problems` is what could be built of a model that will be refused. The passes go on
    with it, so that the refusal lists everything at once. `float_causes` says, by layer, what keeps
    a quantized model in floats there, for the refusal of a chip that has none.
    """

    inputs: tuple[IOTensor, ...]
    outputs: tuple[IOTensor, ...]
    nodes: tuple[Node, ...]
    layers: dict[str, str] = field(default_factory=dict)
    states: tuple[State, ...] = ()
    runtime: Runtime = Runtime.ONNXRUNTIME
    free_layout: bool = False
    problems: tuple[Problem, ...] = ()
    float_causes: dict[str, str] = field(default_factory=dict)
    source: Source = Source()

    @property
    def sources(self) -> list[Tensor]:
        """The tensors that have their values when a run starts."""
        return [*(each.tensor for each in self.inputs), *(state.before for state in self.states)]

    @property
    def results(self) -> list[Tensor]:
        """The tensors whose values a run leaves behind."""
        return [*(each.tensor for each in self.outputs), *(state.after for state in self.states)]
