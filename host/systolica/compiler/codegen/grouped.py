"""Lowering of a product whose weights and activations have a scale for each group along the sum.

A *unit* is one group of weights for L columns. The array gives each unit accumulator rows of its
own, by taking it as a lane group. The vector unit then multiplies those sums by the weights'
scales, multiplies them by the activations' scales, and adds up a column's units.

Weights lie in external memory unit by unit, with a column's units together. That does not depend on
the tiles, so programs for different numbers of rows share them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    FLOAT_TERMS,
    Arithmetic,
    Element,
    MatrixMultiply,
    ReadWeights,
    Reduction,
    Term,
    Vectors,
)
from systolica_hdl.isa.packing import GROUP_WEIGHTS

from ..kernels.ir import GroupedKernel, View, constant
from ..loops import MAX_COUNT, balanced, ceil_div, split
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


class GroupedLowering:
    """The tiles, scratch space and instructions of one grouped product.

    A tile has some `rows`, and the units of some `strips` of L columns. If one strip's units are
    too many, it has a `chunk` of them, and the chunks' totals are added.
    """

    def __init__(self, kernel: GroupedKernel, emitter: Emitter) -> None:
        self.kernel, self.emitter, config = kernel, emitter, emitter.config
        (rows, self.depth), self.groups = kernel.values.shape, kernel.scales.shape[1]
        self.lanes, self.group_size = config.lanes, self.depth // self.groups
        self.pitch = config.weight_pitch(1)
        self.is_packed = (
            kernel.bits < 8
            and config.packed_weights
            and self.lanes >= GROUP_WEIGHTS
            and self.group_size * kernel.bits % 8 == 0
        )
        self.unit_rows = self.group_size * (kernel.bits if self.is_packed else 8) // 8
        """The rows that a unit takes in external memory."""
        self.weight_scales = constant("scales", _by_unit(kernel.weight_scales.stored, self.lanes))
        all_strips = ceil_div(kernel.output.shape[1], self.lanes)
        most_rows, most_units = rows_at_once(config), min(_MOST_UNITS, MAX_COUNT // self.lanes)
        while sum(size * count for size, count in self._tile(most_rows, most_units, all_strips)) > (
            emitter.staging_bytes
        ):
            if most_units > 1 and self.strips > 1:
                most_units //= 2
            elif most_rows > 1:
                most_rows //= 2
            else:
                raise SystolicaError(f"layer {kernel.layer} is too deep; raise buffer_bytes")
        self.slots = Slots.carve(emitter, self._tile(most_rows, most_units, all_strips))
        tiles = ceil_div(rows, self.rows) * ceil_div(all_strips, self.strips)
        self.instructions = 5 * tiles * ceil_div(self.groups, self.chunk)
        emitter.tail, emitter.packs_weights = ProductTail(), self.is_packed

    def _tile(self, most_rows: int, most_units: int, all_strips: int) -> list[tuple[int, int]]:
        """Set the largest tile within these bounds, and return the slots that it needs."""
        kernel, lanes = self.kernel, self.lanes
        self.rows = rows = balanced(kernel.values.shape[0], most_rows)
        # Two tiles take turns below the last bank, which is the vector unit's.
        units = min(most_units, 3 * self.emitter.config.bank_rows // 2 // rows)
        self.chunk = balanced(self.groups, units)
        self.strips = balanced(all_strips, max(units // self.groups, 1))
        self.strips_loaded = self.strips * max(_SCALE_UNITS // (self.strips * self.groups), 1)
        """The strips whose weights' scales are loaded together."""
        staged = [
            (0 if self.emitter.is_resident(view.tensor) else rows * size * view.itemsize, count)
            for view, size, count in (
                (kernel.values, self.depth, 1),
                (kernel.scales, self.groups, 1),
                (kernel.output, self.strips * lanes, 2),
            )
        ]
        copies = rows * self.strips * self.depth if self.strips > 1 else 0
        return [*staged, (copies, 1), (self.strips_loaded * self.weight_scales.strides[0], 3)]

    def run(self) -> None:
        kernel, lanes = self.kernel, self.lanes
        values, scales, outputs, copies, weight_scales = self.slots
        (row_count, width), first_strip = kernel.output.shape, kernel.first_column // lanes
        for rows in split(range(row_count), self.rows):
            x = values.load(kernel.values.box([rows, range(self.depth)]))
            x = self._repeated(x, len(rows), copies) if self.strips > 1 else x
            x_scales = scales.load(kernel.scales.box([rows, range(self.groups)]))
            for loaded in split(range(width), self.strips_loaded * lanes):
                strip = first_strip + loaded.start // lanes
                shape = (ceil_div(len(loaded), lanes), self.groups, lanes)
                address, _ = weight_scales.load(self.weight_scales.placed((strip, 0, 0), shape))
                for columns in split(loaded, self.strips * lanes):
                    with outputs.store(kernel.output.box([rows, columns])) as (start, strides):
                        result = self._operand(kernel.output, start, lanes, strides[0])
                        self._emit_tile(
                            x, x_scales, address, strip, result, len(rows), len(columns)
                        )
                    strip += self.strips
                    address += self.strips * self.weight_scales.strides[0]

    @staticmethod
    def _operand(view: View, address: int, group_step: int, *strides: int) -> Operand:
        """Elements like those of `view`, with `group_step` of them from strip to strip."""
        kind, step = element(view.tensor), group_step * view.itemsize
        return Operand(Vectors(address=address, element=kind, group_stride=step), strides)

    def _repeated(self, x: Staged, rows: int, slot: Slots) -> Staged:
        """Each row once for every strip of a tile, since a product's lane groups only step on."""
        words = Vectors(element=Element.INT32, group_stride=4 * self.lanes)
        copy = Staged(slot.next_slot(), (self.strips * self.depth, 1))
        source = Operand(replace(words, address=x.address), (x.strides[0], 0))
        result = Operand(replace(words, address=copy.address), (copy.strides[0], self.depth))
        activate(self.emitter, (rows, self.strips), source, result, width=self.depth // 4)
        return copy

    def _emit_tile(
        self,
        x: Staged,
        x_scales: Staged,
        weight_scales: int,
        strip: int,
        result: Operand,
        rows: int,
        width: int,
    ) -> None:
        """Compute `width` columns from `strip` on. Their scales are at `weight_scales`."""
        emitter, chunks = self.emitter, split(range(self.groups), self.chunk)
        last_row = emitter.config.accumulator_rows
        total, part = (Operand.rows(last_row - k * rows, [rows]) for k in (1, 2))
        for groups in chunks:
            shape, per_group = (len(groups), rows), self.weight_scales.strides[1]
            sums = Operand.rows(self._multiply(x, strip, groups, rows, width), shape)

            at = weight_scales + groups.start * per_group
            scales = self._operand(self.weight_scales, at, self.groups * self.lanes, per_group, 0)
            formula = _FLOATS | {"term": Term.MULTIPLIER, "width": width}
            converting = formula | {"arithmetic": Arithmetic.FROM_INTEGER}
            activate(emitter, shape, sums, sums, scales, **converting)

            at = x_scales.address + groups.start * x_scales.strides[1]
            scales = self._operand(self.kernel.scales, at, 0, *x_scales.strides)
            scales = replace(scales, vectors=replace(scales.vectors, broadcast=True))
            sums = replace(sums, strides=sums.strides[::-1])
            target = result if len(chunks) == 1 else part if groups.start else total
            formula["reduction"] = Reduction.SUM
            activate(emitter, [rows], sums, target, scales, [len(groups)], **formula)
            if groups.start:
                target = result if groups is chunks[-1] else total
                adding = _FLOATS | {"term": Term.OFFSET, "width": width}
                activate(emitter, [rows], part, target, total, **adding)

    def _multiply(self, x: Staged, strip: int, groups: range, rows: int, width: int) -> int:
        """Emit the product of a tile's units, and return its first accumulator row."""
        kernel, emitter, size = self.kernel, self.emitter, self.group_size
        units = ceil_div(width, self.lanes) * len(groups)
        offset = emitter.constants.offset_of((kernel.weights, kernel.bits), self._stored_weights)
        offset += (strip * self.groups + groups.start) * self.unit_rows * self.pitch
        weights = ReadWeights(offset=offset, depth=size, runs=units)
        if self.is_packed:
            stored = units * self.unit_rows
            weights = replace(weights, packed=True, packed_rows=stored, packed_bits=kernel.bits)
        emitter.grouped_tiles += 1
        first = 3 * emitter.config.bank_rows - units * rows if emitter.grouped_tiles % 2 else 0
        emitter.emit(weights)
        emitter.emit(
            MatrixMultiply(
                address=x.address + groups.start * size,
                accumulator=first,
                counts=(rows,),
                strides=(x.strides[0] if rows > 1 else 0,),
                depth=size,
                width=units * self.lanes,
                group_stride=size,
            )
        )
        return first

    def _stored_weights(self) -> bytes:
        rows = _by_unit(self.kernel.weights.stored, self.lanes).reshape(-1, self.lanes)
        if self.is_packed:
            rows = pack_evenly(rows, self.kernel.bits, self.emitter.config).reshape(-1, self.lanes)
        return np.pad(rows, ((0, 0), (0, self.pitch - self.lanes))).tobytes()
