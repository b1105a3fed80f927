"""Sweeps as instructions: tile by tile, one `activate` for each step."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.config import TABLE_ENTRIES
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    FLOAT_TERMS,
    VECTOR_LOOPS,
    Activate,
    Arithmetic,
    Reduction,
    Space,
    Term,
    Vectors,
)

from ...ir import Tensor, VectorOp
from ..kernels.ir import Reduce, Sweep, View, constant, registers, terms
from ..loops import Loop, balanced, ceil_div, fit, nest, tiles
from ..memory.constants import table_entries
from ..timing import ACTIVATE_LATENCY
from .builder import Builder, element
from .staging import Packing, Slots, Staged

TILE_TURNS = 512
"""Long enough to hide an `activate`'s latency, short enough to overlap transfers."""
GAP_TURNS = range(32, 129)
"""The tiles that are worth slipping between the requantizations of the layer before."""


@dataclass(frozen=True)
class Operand:
    """Where vectors are: `strides` has a step for each axis but the lanes."""

    vectors: Vectors
    strides: tuple[int, ...]

    @classmethod
    def staged(cls, tensor: Tensor, staged: Staged, lane_axis: int, lanes: int) -> "Operand":
        strides = list(staged.strides)
        step = strides.pop(lane_axis)
        vectors = Vectors(
            address=staged.address, element=element(tensor), group_stride=step * lanes
        )
        return cls(vectors, tuple(strides))

    @classmethod
    def rows(cls, first: int, shape: Sequence[int]) -> "Operand":
        """Accumulator rows: one for each element of `shape`, and that for each group of lanes."""
        vectors = Vectors(address=first, space=Space.ACCUMULATORS, group_stride=math.prod(shape))
        return cls(vectors, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def activate(
    builder: Builder,
    shape: Sequence[int],
    source: Operand,
    result: Operand,
    second: Operand | None = None,
    reduced: Sequence[int] = (),
    **formula: Any,
) -> None:
    """Run `formula` over `shape`, combining the turns of the `reduced` axes that follow it."""
    rank, axes = len(shape), len(shape) + len(reduced)
    parts = (source, second or Operand(Vectors(), ()), result)
    strides = [(part.strides + (0,) * axes)[:axes] for part in parts]
    inner = nest(reduced, *(s[rank:] for s in strides))
    if inner:
        formula["reduced_loops"] = len(inner)
    else:
        formula.pop("reduction", None)
    outer = nest(shape, *(s[:rank] for s in strides))
    starts = [part.vectors.address for part in parts]
    for addresses, kept in fit(outer, starts, VECTOR_LOOPS - len(inner)):
        loops = inner + kept
        a, b, y = (
            replace(part.vectors, address=at, strides=tuple(loop.strides[k] for loop in loops))
            for k, (part, at) in enumerate(zip(parts, addresses, strict=True))
        )
        counts = tuple(loop.turns for loop in loops)
        builder.emit(Activate(source=a, second=b, result=y, counts=counts, **formula))


def step_formula(
    step: VectorOp, find: Callable[[Tensor | VectorOp], Operand]
) -> tuple[Operand, Operand | None, dict[str, Any]]:
    """The source, the second operand and the terms of the `activate` for `step`."""
    formula: dict[str, Any] = {"rounding": step.rounding, "function": step.function}
    formula["arithmetic"] = step.arithmetic
    source, second = find(step.source), None
    for term, value in terms(step):
        if isinstance(value, Tensor | VectorOp):
            formula["term"], second = term, find(value)
        elif isinstance(value, float | np.floating):
            formula[term.name.lower()] = float(value)
        else:
            formula[term.name.lower()] = int(value) & 63 if term == Term.SHIFT else int(value)
    return source, second, formula


def _normalized(sweep: Sweep) -> Sweep:
    """`sweep` over the fewest axes, of which the output's last lies along the lanes.

    Lanes read elements that are contiguous or all the same. Where no axis offers that, as in a
    transposition, one lane does the work.
    """
    views, rank = (sweep.output, *sweep.inputs), len(sweep.output.shape)
    kept = nest(sweep.output.shape, *(view.strides[:rank] for view in views))
    if not kept or any(kept[0].strides[k] not in (0, v.itemsize) for k, v in enumerate(views)):
        kept.insert(0, Loop(1, (0,) * len(views)))
    reduced = nest(sweep.reduced, (0,) * len(sweep.reduced), *(v.strides[rank:] for v in views[1:]))

    def reshaped(k: int, loops: list[Loop]) -> View:
        shape, strides = zip(*((loop.turns, loop.strides[k]) for loop in loops[::-1]), strict=True)
        return replace(views[k], shape=shape, strides=strides)

    return replace(
        sweep,
        output=reshaped(0, kept),
        views={tensor: reshaped(k, reduced + kept) for k, tensor in enumerate(sweep.views, 1)},
        reduced=tuple(loop.turns for loop in reduced[::-1]),
    )


class SweepLowering:
    def __init__(self, sweep: Sweep, builder: Builder) -> None:
        self.builder, self.lanes = builder, builder.config.lanes
        self.sweep = sweep = _normalized(sweep)
        self.rank = len(sweep.output.shape)
        self.shape = sweep.output.shape + sweep.reduced
        self.steps = sweep.result.in_order()
        self.tables = {step: table_entries(step) for step in self.steps if step.table is not None}
        self.tile, copies = self._choose_tile()
        self.partial = self.tile[self.rank :] != sweep.reduced
        if self.partial and isinstance(sweep.result, Reduce):
            self.steps.append(VectorOp(sweep.result))
        self.registers = registers(self.steps)
        wanted = [(size, copies) for size in self._slot_bytes(self.tile)]
        slots = Slots.carve(builder, [(self._table_bytes(), 1), *wanted])
        self.table_slot, self.output, *inputs = slots
        self.inputs = dict(zip(sweep.views, inputs, strict=True))
        counts, rank = list(map(ceil_div, self.shape, self.tile)), self.rank
        pieces, (stores, *loads) = math.prod(counts[rank:]), (size > 0 for size, _ in wanted)
        passes = sum(2 * pieces - 1 if isinstance(step, Reduce) else 1 for step in self.steps)
        self.instructions = math.prod(counts[:rank]) * (passes + stores + pieces * sum(loads))

    def _table_bytes(self) -> int:
        longest = max((table.nbytes for table in self.tables.values()), default=0)
        return min(longest, self.builder.staging_bytes // 16 * 4)

    def _slot_bytes(self, tile: Sequence[int]) -> list[int]:
        """The size of a slot for the output, then for each input."""
        sizes = [{size, total % size or size} for size, total in zip(tile, self.shape, strict=True)]
        return [
            0
            if self.builder.is_resident(view.tensor)
            else max(
                Packing.of(shape[: len(view.shape)], view.strides, view.itemsize).size
                for shape in itertools.product(*sizes)
            )
            for view in (self.sweep.output, *self.sweep.inputs)
        ]

    def _vectors(self, tile: Sequence[int]) -> int:
        return math.prod(tile[: self.rank - 1]) * ceil_div(tile[self.rank - 1], self.lanes)

    def _choose_tile(self) -> tuple[tuple[int, ...], int]:
        """The largest tile that fits, and how many copies of each slot there are."""
        config, rank = self.builder.config, self.rank
        temporaries = max(registers(self.steps).values(), default=-1) + 1
        room = self.builder.staging_bytes - self._table_bytes()
        wake, turns = self.builder.wake, TILE_TURNS
        if any(view.tensor is wake.output for view in self.sweep.inputs) and not self.sweep.reduced:
            beats = max(len(step.operands) for step in self.steps)
            fitting = int(wake.vector_gap - ACTIVATE_LATENCY) // beats - 1
            turns = min(fitting, GAP_TURNS[-1]) if fitting >= GAP_TURNS[0] else turns

        def fits(tile: Sequence[int], copies: int) -> bool:
            vectors, partial = self._vectors(tile), tuple(tile[rank:]) != self.sweep.reduced
            rows = config.bank_rows if vectors > 1 else config.accumulator_rows
            return (
                vectors * math.prod(tile[rank:]) <= turns
                and vectors * (max(temporaries, partial) + partial) <= rows
                and copies * sum(self._slot_bytes(tile)) <= room
            )

        def cut(tile: list[int], axis: int, unit: int, copies: int) -> None:
            """Shorten one axis to the most `unit`s that fit, or to one."""
            total = self.shape[axis]

            def too_large(units: int) -> bool:
                return not fits([*tile[:axis], min(units * unit, total), *tile[axis + 1 :]], copies)

            most = bisect_right(range(1, ceil_div(tile[axis], unit) + 1), False, key=too_large)
            tile[axis] = min(balanced(ceil_div(total, unit), most or 1) * unit, total)

        cuts = [(axis, self.lanes if axis == rank - 1 else 1) for axis in range(len(self.shape))]
        for copies in (2, 1):
            tile = list(self.shape)
            for axis, unit in (*cuts, (rank - 1, 1)):
                cut(tile, axis, unit, copies)
                if fits(tile, copies):
                    return tuple(tile), copies
        raise SystolicaError(
            f"layer {self.sweep.layer} has too many operands or temporaries for this chip; "
            "raise buffer_bytes or accumulator_rows"
        )

    def run(self) -> None:
        rank = self.rank
        for box in tiles(self.shape[:rank], self.tile[:rank]):
            for step in self.steps[:-1]:
                self._step(step, box, self._temporary(self.registers[step], box))
            view = self.sweep.output.box(box)
            with self.output.store(view) as staged:
                result = Operand.staged(view.tensor, staged, rank - 1, self.lanes)
                self._step(self.steps[-1], box, result)

    def _temporary(self, register: int, box: Sequence[range]) -> Operand:
        first = self.builder.config.accumulator_rows - (register + 1) * self._vectors(self.tile)
        return Operand.rows(first, [len(r) for r in box[:-1]])

    def _step(self, step: VectorOp, box: tuple[range, ...], result: Operand) -> None:
        if step in self.tables:
            self._load_table(self.tables[step])
        if not isinstance(step, Reduce):
            self._pass(step, box + (range(1),) * len(self.sweep.reduced), result)
            return
        first, *rest = tiles(self.sweep.reduced, self.tile[self.rank :])
        self._pass(step, box + first, result)
        for piece in rest:
            part = self._temporary(max(self.registers.values()) + 1, box)
            self._pass(step, box + piece, part)
            term = Term.OFFSET if step.reduction == Reduction.SUM else Term.LOW
            formula: dict[str, Any] = {"term": term, "width": len(box[-1])}
            if step.arithmetic:
                formula |= FLOAT_TERMS | {"arithmetic": Arithmetic.FLOAT}
            activate(self.builder, [len(r) for r in box[:-1]], part, result, result, **formula)

    def _pass(self, step: VectorOp, box: tuple[range, ...], result: Operand) -> None:
        def find(value: Tensor | VectorOp) -> Operand:
            if isinstance(value, VectorOp):
                return self._temporary(self.registers[value], box[: self.rank])
            view = self.sweep.views[value].box(box)
            staged = self.inputs[value].load(view)
            found = Operand.staged(view.tensor, staged, self.rank - 1, self.lanes)
            broadcast = not staged.strides[self.rank - 1]
            return replace(found, vectors=replace(found.vectors, broadcast=broadcast))

        source, second, formula = step_formula(step, find)
        if isinstance(step, Reduce):
            formula["reduction"] = step.reduction
        sizes = [len(r) for r in box]
        shape, width, reduced = sizes[: self.rank - 1], sizes[self.rank - 1], sizes[self.rank :]
        activate(self.builder, shape, source, result, second, reduced, width=width, **formula)

    def _load_table(self, table: np.ndarray) -> None:
        if self.builder.table == (key := table.astype(np.int32).tobytes()):
            return
        self.builder.table, entries = key, constant("table", table)
        for (piece,) in tiles([TABLE_ENTRIES], [self._table_bytes() // table.itemsize]):
            address = self.table_slot.load(entries.box([piece])).address
            source = Vectors(address=address, element=element(entries.tensor), broadcast=True)
            result = Operand(Vectors(address=piece.start, space=Space.TABLE), (1,))
            activate(self.builder, [len(piece)], Operand(source, entries.strides), result, width=1)
