"""Lowering of a product whose weights and activations have a scale for each group along the sum.

A *unit* is one group of weights for L columns. The array gives each unit accumulator rows of its
own, by taking it as a lane group. The vector unit then multiplies those sums by the weights'
scales, multiplies them by the activations' scales, and adds up a column's units.

Weights lie in external memory unit by unit, with a column's units together. That does not depend on
the tiles, so programs for different numbers of rows share them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    FLOAT_TERMS,
    Arithmetic,
    Channels,
    Element,
    MatrixMultiply,
    ReadWeights,
    Reduction,
    Term,
    Vectors,
)
from systolica_hdl.isa.packing import GROUP_WEIGHTS

from ..kernels.broadcasts import MIN_REPEATS
from ..kernels.ir import GroupedKernel, View, constant
from ..loops import MAX_COUNT, balanced, ceil_div, round_up, split, tile_sizes
from ..memory.packing import pack_evenly
from .emitter import Emitter, ProductTail, element
from .staging import Slots, Staged
from .vector import Operand, activate

_MOST_UNITS = 128
"""In a tile. With more, the array would stand idle for long while a product's last is scaled."""
_SCALE_UNITS = 64
"""The units whose weights' scales are worth a load of their own."""
_FLOATS: dict[str, Any] = FLOAT_TERMS | {"arithmetic": Arithmetic.FLOAT}


def rows_at_once(config: Config) -> int:
    """The most rows that share one fetch of the weights. A tile then still has 12 units."""
    return config.bank_rows // 8


def _by_unit(data: np.ndarray, lanes: int) -> np.ndarray:
    """Constants by column and depth, as (group of L columns, depth, lane)."""
    padded = np.pad(data, ((0, -len(data) % lanes), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, lanes, data.shape[1]).swapaxes(1, 2))


def _from_unit(scales: Vectors, unit: int) -> Vectors:
    return replace(scales, address=scales.address + unit * scales.group_stride)


@dataclass(frozen=True)
class _Tiling:
    """A tile has some `rows`, and the units of some `strips` of L columns. If one strip's units are
    too many, it has a `chunk` of them, and the chunks' totals are added. The weights' scales are
    loaded for `strips_loaded` at a time."""

    rows: int
    strips: int
    chunk: int
    strips_loaded: int

    @classmethod
    def candidates(cls, kernel: GroupedKernel, config: Config) -> Iterator["_Tiling"]:
        """From the largest, which is the fastest, to the smallest."""
        (all_rows, groups), bank = kernel.scales.shape, config.bank_rows
        all_strips = ceil_div(kernel.output.shape[1], config.lanes)
        for most_rows in tile_sizes(all_rows, rows_at_once(config)):
            most = min(_MOST_UNITS, MAX_COUNT // config.lanes, 3 * bank // 2 // most_rows)
            # Two tiles take turns in three banks. Chunks are cut so that they share none.
            chunk = groups if groups <= most else balanced(groups, min(most, bank // most_rows))
            for strips in tile_sizes(all_strips, max(most // groups, 1)):
                loads = min(_SCALE_UNITS // (strips * groups), ceil_div(all_strips, strips))
                yield from (cls(most_rows, strips, chunk, strips * n) for n in (max(loads, 1), 1))


class _Slots(NamedTuple):
    values: Slots
    scales: Slots
    outputs: Slots
    repeated_values: Slots
    weight_scales: Slots
    channel_blocks: Slots


class GroupedLowering:
    """The tiles, scratch space and instructions of one grouped product."""

    def __init__(self, kernel: GroupedKernel, emitter: Emitter) -> None:
        self.kernel, self.emitter, config = kernel, emitter, emitter.config
        (rows, self.depth), self.groups = kernel.values.shape, kernel.scales.shape[1]
        self.lanes, self.group_size = config.lanes, self.depth // self.groups
        self.block_bytes = Channels.ALL.block_bytes(self.lanes)
        can_pack = config.packed_weights and self.lanes >= GROUP_WEIGHTS
        self.is_packed = can_pack and kernel.bits < 8 and self.group_size * kernel.bits % 8 == 0
        self.is_paired = config.int8_pairs and not self.is_packed and self.group_size % 2 == 0
        self.terms_per_row = 2 if self.is_paired else 1
        self.pitch = config.weight_pitch(self.terms_per_row)
        self.unit_depth = self.group_size // self.terms_per_row
        self.unit_rows = self.unit_depth * (kernel.bits if self.is_packed else 8) // 8
        """The rows that a unit takes in external memory."""
        self.weight_scales = constant("scales", _by_unit(kernel.weight_scales.stored, self.lanes))
        for self.tiling in _Tiling.candidates(kernel, config):
            if sum(size * count for size, count in self._slot_sizes()) <= emitter.staging_bytes:
                break
        else:
            raise SystolicaError(f"layer {kernel.layer} is too deep; raise buffer_bytes")
        self.slots, tiling = _Slots(*Slots.carve(emitter, self._slot_sizes())), self.tiling
        tile = tiling.rows, tiling.strips * self.lanes, tiling.chunk
        tiles = map(ceil_div, (rows, kernel.output.shape[1], self.groups), tile)
        self.instructions = 5 * math.prod(tiles)
        emitter.tail, emitter.packs_weights = ProductTail(), self.is_packed

    @property
    def _uses_channel_blocks(self) -> bool:
        """Whether so many rows share a unit's scales that those are worth widening into a channel
        block, which is fetched once for all rows."""
        return self.tiling.rows >= MIN_REPEATS

    def _slot_sizes(self) -> list[tuple[int, int]]:
        """The size and the count of each of `_Slots`."""
        kernel, tiling = self.kernel, self.tiling

        def staged(view: View, columns: int) -> int:
            is_resident = self.emitter.is_resident(view.tensor)
            return 0 if is_resident else tiling.rows * columns * view.itemsize

        return [
            (staged(kernel.values, self.depth), 1),
            (staged(kernel.scales, self.groups), 1),
            (staged(kernel.output, tiling.strips * self.lanes), 2),
            (tiling.rows * tiling.strips * self.depth, tiling.strips > 1),
            (tiling.strips_loaded * self.weight_scales.strides[0], 3),
            (
                round_up(tiling.strips_loaded * self.groups * self.block_bytes, 4),
                self._uses_channel_blocks,
            ),
        ]

    def run(self) -> None:
        kernel, lanes, slots, tiling = self.kernel, self.lanes, self.slots, self.tiling
        all_rows, width = kernel.output.shape
        for rows in split(range(all_rows), tiling.rows):
            x = slots.values.load(kernel.values.box([rows, range(self.depth)]))
            x = self._repeated(x, len(rows)) if tiling.strips > 1 else x
            x_scales = slots.scales.load(kernel.scales.box([rows, range(self.groups)]))
            for loaded in split(range(width), tiling.strips_loaded * lanes):
                scales = self._load_scales(loaded, clears=rows.start == loaded.start == 0)
                for columns in split(loaded, tiling.strips * lanes):
                    first_unit = (columns.start - loaded.start) // lanes * self.groups
                    self._emit_tile(rows, columns, x, x_scales, _from_unit(scales, first_unit))

    def _repeated(self, x: Staged, rows: int) -> Staged:
        """Each row once for every strip of a tile, since a product's lane groups only step on."""
        words, strips = self._words(0).vectors, self.tiling.strips
        copy = Staged(self.slots.repeated_values.next_slot(), (strips * self.depth, 1))
        source = Operand(replace(words, address=x.address), (x.strides[0], 0))
        result = Operand(replace(words, address=copy.address), (copy.strides[0], self.depth))
        activate(self.emitter, (rows, strips), source, result, width=self.depth // 4)
        return copy

    def _words(self, address: int, step: int = 0) -> Operand:
        """Vectors of 32 bits, which follow each other unless `step` bytes part them."""
        step = step or 4 * self.lanes
        return Operand(Vectors(address=address, element=Element.INT32, group_stride=step), ())

    def _load_scales(self, columns: range, *, clears: bool) -> Vectors:
        """Some columns' weight scales, or their channel blocks, with a lane group for each unit."""
        emitter, lanes, table = self.emitter, self.lanes, self.weight_scales
        strips, first = ceil_div(len(columns), lanes), self.kernel.first_column + columns.start
        view = table.placed((first // lanes, 0, 0), (strips, self.groups, lanes))
        address, _ = self.slots.weight_scales.load(view)
        scales = Vectors(
            address=address, element=element(view.tensor), group_stride=table.strides[1]
        )
        if not self._uses_channel_blocks:
            return scales
        blocks, units = self.slots.channel_blocks.next_slot(), strips * self.groups
        if clears:  # the blocks' other terms stay zero
            any_byte = Operand(Vectors(address=address, broadcast=True), ())
            words = ceil_div(units * self.block_bytes, 4)
            activate(emitter, (), any_byte, self._words(blocks), width=words, multiplier=0)
        multipliers = self._words(blocks + 4 * lanes, self.block_bytes)
        activate(emitter, (), Operand(scales, ()), multipliers, width=units * lanes)
        return self._words(blocks, self.block_bytes).vectors

    def _emit_tile(
        self, rows: range, columns: range, x: Staged, x_scales: Staged, weight_scales: Vectors
    ) -> None:
        kernel, emitter, count = self.kernel, self.emitter, len(rows)
        chunks, last_row = (
            split(range(self.groups), self.tiling.chunk),
            emitter.config.accumulator_rows,
        )
        total, part = (Operand.rows(last_row - k * count, [count]) for k in (1, 2))
        floats: dict[str, Any] = _FLOATS | {"width": len(columns)}
        with self.slots.outputs.store(kernel.output.box([rows, columns])) as (address, strides):
            staged = Staged(address, (strides[0], kernel.output.itemsize))
            result = Operand.staged(kernel.output.tensor, staged, 1, self.lanes)
            for groups in chunks:
                units = ceil_div(len(columns), self.lanes) * len(groups)
                first = self._multiply(x, count, columns.start, groups.start, units)
                self._scale_by_weights(first, count, units, _from_unit(weight_scales, groups.start))

                sums = Operand.rows(first, (len(groups), count))
                sums = replace(sums, strides=sums.strides[::-1])
                at = x_scales.address + groups.start * x_scales.strides[1]
                factors = Vectors(address=at, element=element(kernel.scales.tensor), broadcast=True)
                second = Operand(factors, x_scales.strides)
                target = result if len(chunks) == 1 else part if groups.start else total
                summing: dict[str, Any] = floats | {
                    "term": Term.MULTIPLIER,
                    "reduction": Reduction.SUM,
                }
                activate(emitter, [count], sums, target, second, [len(groups)], **summing)
                if groups.start:
                    target = result if groups is chunks[-1] else total
                    activate(emitter, [count], part, target, total, term=Term.OFFSET, **floats)

    def _scale_by_weights(self, first: int, rows: int, units: int, scales: Vectors) -> None:
        """Turn the sums from accumulator row `first` on into floats, times the weights' scales."""
        sums = Operand.rows(first, [rows])
        formula: dict[str, Any] = _FLOATS | {
            "arithmetic": Arithmetic.FROM_INTEGER,
            "width": units * self.lanes,
        }
        if self._uses_channel_blocks:
            formula |= {"channels": Channels.ALL, "channel_address": scales.address}
            activate(self.emitter, [rows], sums, sums, **formula)
        else:
            second = Operand(scales, (0,))
            activate(self.emitter, [rows], sums, sums, second, term=Term.MULTIPLIER, **formula)

    def _multiply(self, x: Staged, rows: int, column: int, group: int, units: int) -> int:
        """Emit the product of so many units, from the one at `column` and `group`. Returns its
        first accumulator row."""
        kernel, emitter, size = self.kernel, self.emitter, self.group_size
        unit = (kernel.first_column + column) // self.lanes * self.groups + group
        offset = emitter.constants.offset_of((kernel.weights, kernel.bits), self._stored_weights)
        weights = ReadWeights(
            offset=offset + unit * self.unit_rows * self.pitch,
            depth=self.unit_depth,
            runs=units,
            paired=self.is_paired,
        )
        if self.is_packed:
            stored = units * self.unit_rows
            weights = replace(weights, packed=True, packed_rows=stored, packed_bits=kernel.bits)
        emitter.grouped_tiles += 1
        first = 3 * emitter.config.bank_rows - units * rows if emitter.grouped_tiles % 2 else 0
        emitter.emit(weights)
        emitter.emit(
            MatrixMultiply(
                address=x.address + group * size,
                accumulator=first,
                counts=(rows,),
                strides=(x.strides[0] if rows > 1 else 0,),
                depth=self.unit_depth,
                paired=self.is_paired,
                width=units * self.lanes,
                group_stride=size,
            )
        )
        return first

    def _stored_weights(self) -> bytes:
        rows = _by_unit(self.kernel.weights.stored, self.lanes).reshape(-1, self.lanes)
        if self.is_packed:
            rows = pack_evenly(rows, self.kernel.bits, self.emitter.config).reshape(-1, self.lanes)
        if self.is_paired:
            rows = rows.reshape(-1, 2, self.lanes).swapaxes(1, 2).reshape(-1, 2 * self.lanes)
        return np.pad(rows, ((0, 0), (0, self.pitch - rows.shape[1]))).tobytes()
