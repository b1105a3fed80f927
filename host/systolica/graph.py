"""The graph IR: what importers produce and compiler passes rewrite.

It knows no file format. An importer has already turned its runtime's scales into the integer
arithmetic below, so each integer node has exactly one right answer. Float nodes compute in
float32, but for products, whose operands are rounded to bfloat16; the order of their sums is the
compiler's choice. Images are NHWC, and a tensor's elements are in row-major order.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    FLOAT_TERMS,
    INT32_MAX,
    INT32_MIN,
    Arithmetic,
    Function,
    Reduction,
    Rounding,
)

Pair = tuple[int, int]

FLOAT32 = np.dtype(np.float32)


def dtype_named(name: str) -> np.dtype:
    """numpy knows bfloat16 only once `ml_dtypes` is loaded, which is too slow to do for all."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype) -> bool:
    return np.dtype(dtype).type.__name__ == "bfloat16"


if TYPE_CHECKING:
    BFLOAT16: np.dtype
    """Importing this name loads `ml_dtypes`, so the modules that integer models need do not."""
else:

    def __getattr__(name: str) -> np.dtype:
        if name != "BFLOAT16":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return dtype_named("bfloat16")


MAX_OPERATIONS = 1 << 18
"""A graph's nodes, and likewise the kernels that the compiler makes of them."""


def require_operations(count: int, layer: str) -> None:
    if count > MAX_OPERATIONS:
        raise SystolicaError(
            f"the model has {count:,} operations by layer {layer}, and the limit is "
            f"{MAX_OPERATIONS:,}; split it, or shorten its sequences"
        )


def is_float(dtype: np.dtype) -> bool:
    return dtype == FLOAT32 or is_bfloat16(dtype)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the graph, or a constant if it has `data`. Tensors compare by identity."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    data: np.ndarray | None = None

    @cached_property
    def content(self) -> bytes:
        """A constant as it lies in memory."""
        size = self.dtype.itemsize
        return np.asarray(self.data, self.dtype).view(f"u{size}").astype(f"<u{size}").tobytes()


@dataclass(frozen=True, eq=False, kw_only=True)
class Requantization:
    """`clamp(round(x · multiplier / 2^shift) + offset)`, for all channels or for each."""

    multiplier: float | np.ndarray = 1
    shift: int | np.ndarray = 0
    rounding: Rounding = Rounding.FLOOR
    offset: float = 0
    low: float = INT32_MIN
    high: float = INT32_MAX

    @classmethod
    def of_floats(cls, **terms: float) -> "Requantization":
        """For a float node: `clamp(x · multiplier + offset)`, with terms that are floats."""
        given: dict[str, Any] = FLOAT_TERMS | terms
        del given["bias"]
        return cls(**given)


@dataclass(frozen=True, kw_only=True)
class Window:
    """How a kernel slides over an image. Pairs are (height, width); the output's shape says how
    far it goes, and so how much padding follows the image."""

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """One operation. `layer` names the model's operator that it is, or is a part of."""

    layer: str
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Node):
    """`requantize(bias + Σ (x − input_zero)·(w − weight_zero))`; padding adds nothing.

    `weights` is (outputs, height, width, inputs / groups). A depthwise convolution has as many
    groups as inputs. A fully connected layer is the 1×1 case, on an input of any rank.
    The input and the weights may each have 8 or 16 bits, and the sum wraps as int32 does; or both
    are floats, and so is the requantization. Nodes that hold the same `weights` object share one
    copy of it.
    """

    weights: np.ndarray
    bias: np.ndarray | None = None
    window: Window = Window()
    groups: int = 1
    input_zero: int = 0
    weight_zero: int = 0
    requantization: Requantization = Requantization()


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Node):
    """`a @ b` for two float tensors of rank 2 or more. Leading axes broadcast as in numpy."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Node):
    """The largest element of each window that lies inside the image. Integers are clamped."""

    window: Window
    low: int = INT32_MIN
    high: int = INT32_MAX


@dataclass(frozen=True, eq=False, kw_only=True)
class SumPool(Node):
    """`requantize(Σ (x − input_zero))` over each window: averages and means.

    `requantizations` is keyed by the number of the window's elements that lie inside the image.
    """

    window: Window
    input_zero: int = 0
    requantizations: dict[int, Requantization]


@dataclass(frozen=True, eq=False)
class Step:
    """One pass of the vector unit's formula, `Activate`, over all elements.

    `source` is one of the node's inputs or an earlier step, and so may be at most one term.
    `table` has 256 entries, in the order of the result's low byte. Values are 32 bits without a
    type, so an integer step can work on a float's bits, and a term that is an `int` is always bits.
    """

    source: "Tensor | Step"
    bias: "float | Tensor | Step" = 0
    multiplier: "float | Tensor | Step" = 1
    shift: "float | Tensor | Step" = 0
    offset: "float | Tensor | Step" = 0
    low: "float | Tensor | Step" = INT32_MIN
    high: "float | Tensor | Step" = INT32_MAX
    rounding: Rounding = Rounding.FLOOR
    function: Function = Function.NONE
    table: np.ndarray | None = None
    arithmetic: Arithmetic = Arithmetic.INTEGER

    @classmethod
    def of_floats(cls, source: "Tensor | Step", **terms: Any) -> "Step":
        """A step in float arithmetic, whose other terms change nothing."""
        return cls(source, **{"arithmetic": Arithmetic.FLOAT, **FLOAT_TERMS, **terms})


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Node):
    """The value of `result` at each element. Inputs broadcast as in numpy, and may be constants."""

    result: Step


@dataclass(frozen=True, eq=False, kw_only=True)
class ReduceAxes(Node):
    """The sum or the maximum along `axes`. The output has the other axes' elements, in order."""

    axes: tuple[int, ...]
    reduction: Reduction


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Node):
    """gemmlowp's fixed-point softmax along the last axis, to 8 bits with a scale of 1/256 (or to
    int16 with 1/65536), and the type's least value as zero.

    `exponentials[d]` is the Q0.31 exponential of an input that is d steps under its row's largest.
    """

    exponentials: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Node):
    """The same elements under the output's shape."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Transpose(Node):
    """Output axis i is input axis `permutation[i]`."""

    permutation: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice(Node):
    """Output element i is input element `start + i·step`, along every axis."""

    start: tuple[int, ...]
    step: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Node):
    """`numpy.take` from the first input at the int32 indices of the second, along `axis`.

    A negative index counts from the end, and one out of range stops the chip with a fault.
    """

    axis: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Node):
    """The input, placed `before` elements into an output that is otherwise `value`."""

    before: tuple[int, ...]
    value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Node):
    """The inputs, one after the other along `axis`."""

    axis: int


@dataclass(frozen=True)
class Line:
    """The chips along one axis of a slice, as the one at `position` sees them."""

    axis: int
    length: int
    position: int
    ring: bool

    def at(self, offset: int) -> int | None:
        """The position that lies so far from this one, if there is one."""
        other = self.position + offset
        return other % self.length if self.ring or 0 <= other < self.length else None

    def reach(self, way: int) -> int:
        """The most hops that anything makes upward, or downward. A ring is shared between both."""
        return (self.length - (way < 0)) // 2 if self.ring else self.length - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class AllGather(Node):
    """The flat inputs of the chips on `line`, which have these `sizes`, one after the other."""

    line: Line
    sizes: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class ReduceScatter(Node):
    """This chip's shard of the sum of the flat inputs of the chips on `line`.

    The chips below are summed from the furthest to this one, and so are those above; this adds
    first the one sum to its own shard, and then the other. Integers wrap as int32 does.
    """

    line: Line
    sizes: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Port:
    """A model's input or output, as its user sees it.

    `scale` and `zero_point` give the real values that the chip's integers stand for. If `dtype`
    is a float and the tensor's is not, the host converts between them: at an input it divides by
    the scale in float32 and rounds to nearest, with ties to even or else away from zero.
    """

    name: str
    tensor: Tensor
    dtype: np.dtype
    scale: float | None = None
    zero_point: int = 0
    ties_to_even: bool = False


@dataclass(frozen=True)
class State:
    """A tensor that holds at the start of a run what `after` held at the end of the previous one.

    No node writes `before`. `reset` is every element's first value, which the host writes.
    """

    before: Tensor
    after: Tensor
    reset: int


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Nodes in an order in which they can run. `layers` gives each layer's operator, by name."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    layers: dict[str, str] = field(default_factory=dict)
    states: tuple[State, ...] = ()

    def __post_init__(self) -> None:
        if self.nodes:
            require_operations(len(self.nodes), self.nodes[-1].layer)
