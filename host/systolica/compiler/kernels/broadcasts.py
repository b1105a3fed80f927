"""Rewrites of one vector kernel, which fill the lanes and fetch less of what is broadcast."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import Channels, Rounding
from systolica_hdl.isa.geometry import vector_beats

from ...ir import Tensor, VectorOp
from ...numerics import formula
from ..loops import Loop, ceil_div, nest
from .ir import VectorKernel, View, constant

MIN_REPEATS = 16
"""The rows that must share a broadcast operand for it to be worth preparing. A channel block takes
as long to fetch as nine vectors."""
MAX_GROUPS = 8
"""The most groups of lanes in such a row. With more, a tile would hold too few rows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelOp(VectorOp):
    """A vector op that takes a bias, and perhaps a multiplier, for each lane from channel blocks.

    Those are fetched once for all rows, and a second operand is fetched for each.
    """

    biases: np.ndarray
    multipliers: np.ndarray | None = None
    shifts: np.ndarray | None = None

    @property
    def channels(self) -> Channels:
        return Channels.BIAS if self.multipliers is None else Channels.ALL

    def blocks(self, lanes: int, columns: range) -> View:
        """The channel blocks of some columns."""
        fields: list[tuple[Any, str]] = [(self.biases[columns], "<i4")]
        if self.multipliers is not None:
            shifts = self.shift if self.shifts is None else self.shifts[columns]
            fields += [(self.multipliers[columns], "<i4"), (shifts, "u1")]
        parts = []
        for values, dtype in fields:
            padded = np.zeros(ceil_div(len(columns), lanes) * lanes, dtype)
            padded[: len(columns)] = values
            parts.append(padded.reshape(-1, lanes).view(np.uint8))
        return constant("channels", np.hstack(parts))


def normalized(kernel: VectorKernel) -> VectorKernel:
    """The same kernel over the fewest axes, with the output's last axis along the lanes.

    Lanes can read elements that are contiguous or all the same. Where the last axis offers neither,
    as in a transposition, an axis of size 1 is added, and one lane does all the work.
    """
    views, rank = (kernel.output, *kernel.inputs), len(kernel.output.shape)
    outer = nest(kernel.output.shape, *(view.strides[:rank] for view in views))
    if not outer or any(outer[0].strides[k] not in (0, v.itemsize) for k, v in enumerate(views)):
        outer.insert(0, Loop(1, (0,) * len(views)))
    still = (0,) * len(kernel.reduced)  # the output does not move along the reduced axes
    reduced = nest(kernel.reduced, still, *(view.strides[rank:] for view in kernel.inputs))

    def reshaped(k: int, loops: list[Loop]) -> View:
        shape, strides = zip(
            *((loop.iterations, loop.strides[k]) for loop in loops[::-1]), strict=True
        )
        return replace(views[k], shape=shape, strides=strides)

    return replace(
        kernel,
        output=reshaped(0, outer),
        views={tensor: reshaped(k, reduced + outer) for k, tensor in enumerate(kernel.views, 1)},
        reduced=tuple(loop.iterations for loop in reduced[::-1]),
    )


def _one_row(view: View) -> np.ndarray | None:
    """The elements along the lanes, if the view is of a constant and has the same in every row."""
    if not view.tensor.is_constant or any(view.strides[:-1]):
        return None
    places = view.offset + np.arange(view.shape[-1]) * view.strides[-1]
    return view.tensor.stored.ravel()[places // view.itemsize]


def fill_lanes(kernel: VectorKernel, config: Config) -> VectorKernel:
    """Lay several short rows side by side, if only constants for each channel keep them apart."""
    if kernel.reduced or len(kernel.output.shape) < 2:
        return kernel
    *outer, rows, width = kernel.output.shape
    constants = {name: _one_row(view) for name, view in kernel.views.items()}
    others = [view for name, view in kernel.views.items() if constants[name] is None]
    if any(v.strides[-2:] != (width * v.itemsize, v.itemsize) for v in (kernel.output, *others)):
        return kernel
    most = min(MAX_GROUPS * config.lanes // width, rows // MIN_REPEATS)
    folds = [fold for fold in range(2, most + 1) if rows % fold == 0]
    fold = min([1, *folds], key=lambda fold: ceil_div(fold * width, config.lanes) / fold)
    if fold == 1:
        return kernel
    shape = (*outer, rows // fold, fold * width)

    def folded(view: View, row: np.ndarray | None = None) -> View:
        if row is not None:
            return constant(view.tensor.name, np.tile(row, fold)).broadcast(shape)
        *strides, per_row, item = view.strides
        return replace(view, shape=shape, strides=(*strides, fold * per_row, item))

    views = {name: folded(view, constants[name]) for name, view in kernel.views.items()}
    return replace(kernel, views=views, output=folded(kernel.output))


def _is_worth_preparing(kernel: VectorKernel, config: Config) -> bool:
    *rows, width = kernel.output.shape
    has_rows = math.prod(rows[-1:]) >= MIN_REPEATS and width <= MAX_GROUPS * config.lanes
    return has_rows and not kernel.reduced


def _with_result(kernel: VectorKernel, result: VectorOp) -> VectorKernel:
    views = {tensor: kernel.views[tensor] for tensor in result.tensors()}
    return replace(kernel, result=result, views=views)


def use_channel_blocks(kernel: VectorKernel, config: Config) -> VectorKernel:
    """Move each bias or multiplier that is a constant for each channel into channel blocks."""
    if not _is_worth_preparing(kernel, config):
        return kernel
    rows = {x: row for x, view in kernel.views.items() if (row := _one_row(view)) is not None}
    if not rows:
        return kernel
    width = kernel.output.shape[-1]

    def known(x: Any) -> np.ndarray | None:
        """A term's value in each lane, if it depends only on those constants."""
        if not isinstance(x, Tensor | VectorOp):
            return np.full(width, formula.to_bits(x))
        value = VectorOp(x)
        if not set(value.tensors()) <= rows.keys() or any(op.arithmetic for op in value.in_order()):
            return None
        return np.broadcast_to(formula.run(value, rows), width)

    def rewritten(op: VectorOp, **operands: Any) -> VectorOp:
        source, bias, multiplier = map(known, (op.source, op.bias, op.multiplier))
        op = replace(op, **operands)
        if op.arithmetic or len(op.operands) < 2 or bias is None:
            return op
        if source is not None and multiplier is None and op.rounding != Rounding.FLOAT:
            swapped: dict[str, Any] = {"source": op.multiplier, "bias": 0, "multiplier": 1}
            factors = formula.wrap(source + bias)
            return ChannelOp(**vars(op) | swapped, biases=0 * bias, multipliers=factors)
        if source is None and op.bias in op.operands:
            return ChannelOp(**vars(replace(op, bias=0)), biases=bias)
        if source is None and op.multiplier in op.operands and multiplier is not None:
            plain = replace(op, bias=0, multiplier=1)
            return ChannelOp(**vars(plain), biases=bias, multipliers=multiplier)
        return op

    new: dict[Any, VectorOp] = {}
    for op in kernel.ops:
        new[op] = rewritten(op, **{name: new[x] for name, x in op.named_operands() if x in new})
    return _with_result(kernel, new[kernel.result])


def hold_wide_broadcasts(kernel: VectorKernel, config: Config) -> VectorKernel:
    """Copy a wide operand that all rows share to the accumulators, where a vector is one fetch."""
    if not _is_worth_preparing(kernel, config):
        return kernel
    shared = {x for x, view in kernel.views.items() if not view.strides[-2]}
    varying = [op for op in kernel.ops if not set(op.tensors()) <= shared] if shared else []
    copies: dict[Tensor, Tensor | VectorOp] = {
        x: VectorOp(x)
        for x, view in kernel.views.items()
        if x in shared
        and view.strides[-1]
        and vector_beats(view.itemsize, config) > 1
        and any(x in op.operands for op in varying)
    }
    return _with_result(kernel, kernel.result.reading(copies)) if copies else kernel
