"""The kernel IR: the few kinds of work that the chip does, over strided views of tensors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from systolica_hdl.isa import Reduction, Term

from ...ir import Requantization, Tensor, VectorOp, Window, is_bfloat16
from ...ir.vector import assign_registers
from ...ops.cache import Scan
from ...ops.collective import Line
from ..loops import nest


def size_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def operand_bytes(dtype: np.dtype) -> int:
    """What a cell takes of an operand at a time: a bfloat16, or else one plane of bytes."""
    return 2 if is_bfloat16(dtype) else 1


def plane_count(dtype: np.dtype) -> int:
    return dtype.itemsize // operand_bytes(dtype)


def constant(name: str, data: np.ndarray) -> "View":
    return View.of(Tensor(name, data.shape, data.dtype, data))


@dataclass(frozen=True)
class View:
    """A strided view of a dense tensor, as in numpy. `offset` and `strides` count bytes."""

    tensor: Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor, shape: Sequence[int] | None = None) -> "View":
        """The whole of `tensor`, under its own shape or another."""
        shape = tuple(tensor.shape if shape is None else shape)
        strides = (math.prod(shape[i + 1 :]) * tensor.dtype.itemsize for i in range(len(shape)))
        return cls(tensor, shape, tuple(strides))

    @property
    def itemsize(self) -> int:
        return self.tensor.dtype.itemsize

    @property
    def dense(self) -> bool:
        """Whether the elements follow each other in memory, in their order."""
        return [loop.strides for loop in nest(self.shape, self.strides)] in ([], [(self.itemsize,)])

    def is_contiguous(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.itemsize

    def box(self, ranges: Sequence[range]) -> "View":
        """The elements at these indices along each axis."""
        pairs = list(zip(ranges, self.strides, strict=True))
        return View(
            self.tensor,
            tuple(map(len, ranges)),
            tuple(r.step * stride for r, stride in pairs),
            self.offset + sum(r.start * stride for r, stride in pairs),
        )

    def placed(self, starts: Sequence[int], shape: Sequence[int]) -> "View":
        """The block of this `shape` whose first element is at the indices `starts`."""
        return self.box([range(start, start + n) for start, n in zip(starts, shape, strict=True)])

    def transposed(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple(part[i] for i in axes) for part in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> "View":
        own = [s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        strides = ([0] * len(shape) + own)[len(own) :]
        return replace(self, shape=tuple(shape), strides=tuple(strides))


@dataclass(frozen=True, eq=False)
class ReduceOp(VectorOp):
    """A vector op whose values are summed, or their maximum taken, along its kernel's reduced
    axes. Its operands are tensors, never other ops."""

    reduction: Reduction = Reduction.SUM

    @classmethod
    def of(cls, source: Tensor, each: Requantization, reduction: Reduction) -> "ReduceOp":
        return cls(**vars(each.of(source)), reduction=reduction)


def terms(op: VectorOp) -> Iterator[tuple[Term, "float | Tensor | VectorOp"]]:
    """Each term of `activate`'s formula, with its value in `op`."""
    for term in Term:
        if term != Term.NONE:
            yield term, getattr(op, term.name.lower())


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorKernel:
    """The vector unit's work: the expression `result`, computed at each element of `output`.

    `views` says where each tensor in the expression is read. Those views have the output's axes,
    and then the `reduced` ones, along which a `ReduceOp` combines its values.
    """

    layer: str
    result: VectorOp
    views: dict[Tensor, View]
    output: View
    reduced: tuple[int, ...] = ()

    @cached_property
    def ops(self) -> list[VectorOp]:
        """The ops in an order in which they can run, with `result` last."""
        return self.result.in_order()

    @property
    def inputs(self) -> list[View]:
        return list(self.views.values())

    @property
    def copied(self) -> View | None:
        """The view that the kernel reads, if all it does is to copy it."""
        op = self.result
        if type(op) is not VectorOp or not isinstance(op.source, Tensor) or op.table is not None:
            return None
        return self.views[op.source] if vars(op) == vars(VectorOp(op.source)) else None


@dataclass(frozen=True, eq=False)
class Epilogue:
    """Vector ops between a product's requantization and its output.

    The ops call the requantized values `sums`. `tensors` has the storage of their other
    operands, each of which is laid out as the output is.
    """

    layer: str
    sums: Tensor
    ops: list[VectorOp]
    tensors: dict[Tensor, Tensor]

    @cached_property
    def registers(self) -> dict[Tensor | VectorOp, int]:
        """Register 0 is the accumulator rows that the sums came in."""
        return assign_registers(self.ops, self.sums)

    @property
    def temporaries(self) -> int:
        return max(self.registers.values())


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixKernel:
    """All work of the array: a convolution, of which a matrix product is the case of a 1×1 window.

    `image` and `output` are (batch, height, width, channels), with contiguous channels, and
    `weights` is (output channels, height, width, input channels). The arithmetic is that of
    `ArrayProduct`.

    Weights of just those four axes are one constant, which the compiler lays out as it likes.
    `shared_weights` is its one layout, if other kernels use it too. Otherwise the weights are
    `stacked`: all three views start with the same axes, of which the batch is the last, and each
    image has a matrix of its own. That may be computed, and has contiguous rows or columns.
    """

    layer: str
    image: View
    output: View
    weights: View
    bias: np.ndarray | None = None
    window: Window = Window()
    input_zero: int = 0
    weight_zero: int = 0
    requantization: Requantization
    shared_weights: Tensor | None = None
    epilogue: Epilogue | None = None

    @property
    def epilogue_views(self) -> dict[Tensor, View]:
        tensors = self.epilogue.tensors if self.epilogue else {}
        return {name: View.of(tensor, self.output.shape) for name, tensor in tensors.items()}

    @property
    def inputs(self) -> list[View]:
        operands = [self.image, self.weights] if self.stacked else [self.image]
        return [*operands, *self.epilogue_views.values()]

    @cached_property
    def stacked(self) -> bool:
        return len(self.weights.shape) > 4

    @property
    def has_placeholder_weights(self) -> bool:
        """Whether one value stands in for all the weights, as in a table of layers' shapes."""
        data = self.weights.tensor.data
        return data is not None and not any(data.strides)

    @cached_property
    def groups(self) -> int:
        """The groups of a grouped convolution."""
        return self.image.shape[-1] // self.weights.shape[-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherKernel:
    """`output[:, i, :]` is `table[:, indices[i], :]`. The table lies in external memory."""

    layer: str
    table: View
    indices: View
    output: View

    @property
    def inputs(self) -> list[View]:
        return [self.table, self.indices]


@dataclass(frozen=True, eq=False, kw_only=True)
class CollectiveKernel:
    """An exchange between the chips of `line`: a reduce-scatter if it `reduces`, else an
    all-gather. `sizes` has the elements in each chip's shard."""

    layer: str
    source: View
    output: View
    line: Line
    sizes: tuple[int, ...]
    reduces: bool

    @property
    def inputs(self) -> list[View]:
        return [self.source]


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedKernel:
    """The work of `ArrayGroupedMatMul`. `output` has the weights' columns from `first_column` on,
    which is a multiple of the lanes."""

    layer: str
    values: View
    scales: View
    output: View
    weights: Tensor
    weight_scales: Tensor
    bits: int
    first_column: int

    @property
    def inputs(self) -> list[View]:
        return [self.values, self.scales]


@dataclass(frozen=True, eq=False, kw_only=True)
class ScanKernel:
    """The work of `scan`, whose body is a program of its own until `inline_scans` opens it."""

    layer: str
    scan: Scan
    body: Any
    inputs: list[View]
    output: View


Kernel = VectorKernel | MatrixKernel | GroupedKernel | GatherKernel | CollectiveKernel | ScanKernel


def copy(layer: str, source: View, output: View) -> VectorKernel:
    return VectorKernel(
        layer=layer, result=VectorOp(source.tensor), views={source.tensor: source}, output=output
    )
