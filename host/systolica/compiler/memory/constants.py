"""The constants that kernels read, in the form in which the chip takes them."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import Channels, Element
from systolica_hdl.isa.enums import ChannelBlock

from ...ir import Tensor
from ..kernels.ir import (
    GatherKernel,
    Kernel,
    MatrixKernel,
    VectorKernel,
    View,
    constant,
    operand_bytes,
    plane_count,
)
from ..kernels.mappings import Mapping, with_pairs
from ..kernels.program import KernelProgram
from ..loops import round_up

MIN_SHORT_BIASES = 16
"""Fewer would save less than the operand words that turn `short_biases` on and off again."""


def channel_terms(kernel: MatrixKernel) -> Channels:
    """Which terms of the requantization differ from one output channel to the next."""
    how = kernel.requantization
    if any(np.size(term) > 1 and np.ptp(term) for term in (how.multiplier, how.shift)):
        return Channels.ALL
    return Channels.BIAS if kernel.bias is not None and kernel.bias.any() else Channels.NONE


def block_layout(kernel: MatrixKernel, config: Config) -> ChannelBlock:
    """The layout of `channel_blocks`. Biases are short where they fit and that pays."""
    bias, how = kernel.bias, kernel.requantization
    if not config.short_biases or how.arithmetic or kernel.shared_weights:
        return ChannelBlock(channel_terms(kernel))
    fits = bias is None or np.array_equal(bias.astype(np.int16), bias)
    terms, saves = channel_terms(kernel), kernel.output.shape[-1] >= MIN_SHORT_BIASES
    return ChannelBlock(terms, fits and saves and terms != Channels.NONE)


def channel_blocks(kernel: MatrixKernel, config: Config) -> View:
    """The terms that differ by channel, as a row of bytes for each group of L outputs."""
    how, outputs = kernel.requantization, kernel.output.shape[-1]
    lanes, short = config.lanes, block_layout(kernel, config).short_biases
    bias_type = "<f4" if how.arithmetic else "<i2" if short else "<i4"
    fields: list[tuple[Any, str]] = [(0 if kernel.bias is None else kernel.bias, bias_type)]
    if channel_terms(kernel) == Channels.ALL:
        fields += [(how.multiplier, "<i4"), (how.shift, "u1")]
    parts = []
    for values, dtype in fields:
        padded = np.zeros(round_up(outputs, lanes), dtype)
        padded[:outputs] = values
        parts.append(padded.reshape(-1, lanes).view(np.uint8))
    return constant("channels", np.hstack(parts))


def table_entries(table: np.ndarray) -> np.ndarray:
    """The table's entries, in the narrowest type that holds them."""
    entries = table.astype(np.int32)
    narrowed = (entries.astype(each.name.lower()) for each in Element)
    return next(table for table in narrowed if np.array_equal(table, entries))


def weight_planes(rows: np.ndarray, pitch: int) -> np.ndarray:
    """Rows of weights as (byte plane, row, `pitch` bytes), the low plane first."""
    count, size = plane_count(rows.dtype), rows.itemsize
    stored = rows.view(f"u{size}").astype(f"<u{size}", order="C").view(np.uint8)
    planes = np.zeros((count, len(rows), pitch), np.uint8)
    for index, plane in enumerate(planes):
        plane[:, : stored.shape[1] // count] = stored[:, index::count]
    return planes


def share_weights(program: KernelProgram) -> KernelProgram:
    """Lay out once the weights that several dense products use, whatever their tilings."""

    def key(kernel: Kernel) -> tuple[Tensor, int] | None:
        if isinstance(kernel, MatrixKernel) and kernel.groups == 1 and not kernel.stacked:
            return kernel.weights.tensor, kernel.weight_zero
        return None

    config = program.config
    uses, lanes = Counter(map(key, program.kernels)), config.lanes
    layouts: dict[tuple[Tensor, int], Tensor] = {}

    def shared(kernel: Kernel) -> Kernel:
        if not isinstance(kernel, MatrixKernel) or not (name := key(kernel)):
            return kernel
        if uses[name] < 2 and not program.shares_constants:
            return kernel
        if name not in layouts:
            outputs, *taps, channels = map(range, kernel.weights.shape)
            mapping = with_pairs(Mapping(kernel), config)
            rows = mapping.weight_rows(outputs, taps, channels, lanes)
            pitch = config.weight_pitch(operand_bytes(rows.dtype) * mapping.terms_per_row)
            layouts[name] = constant("weights", weight_planes(rows, pitch)).tensor
        return replace(kernel, shared_weights=layouts[name])

    return replace(program, kernels=list(map(shared, program.kernels)))


def reusable_constants(kernel: Kernel, config: Config) -> list[bytes]:
    """The constants that `kernel` could find in the buffer, whichever way it is tiled."""
    read = [kernel.indices] if isinstance(kernel, GatherKernel) else kernel.inputs
    tensors = [view.tensor for view in read if view.tensor.data is not None]
    if isinstance(kernel, MatrixKernel):
        if kernel.shared_weights:
            tensors.append(kernel.shared_weights)
        if channel_terms(kernel) != Channels.NONE:
            tensors.append(channel_blocks(kernel, config).tensor)
    elif isinstance(kernel, VectorKernel):
        tables = (table_entries(s.table) for s in kernel.ops if s.table is not None)
        tensors += [constant("table", table).tensor for table in tables]
    return list(dict.fromkeys(tensor.content for tensor in tensors))
