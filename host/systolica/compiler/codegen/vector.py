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
from ...ir.vector import assign_registers
from ..kernels.ir import ReduceOp, VectorKernel, View, constant, terms
from ..loops import Loop, balanced, ceil_div, fit, nest, tiles
from ..memory.constants import table_entries
from ..timing import ACTIVATE_LATENCY
from .emitter import Emitter, element
from .staging import Packing, Slots, Staged

TILE_ITERATIONS = 512
"""Long enough to hide an `activate`'s latency, short enough to overlap transfers."""
GAP_ITERATIONS = range(32, 129)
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
    emitter: Emitter,
    shape: Sequence[int],
    source: Operand,
    result: Operand,
    second: Operand | None = None,
    reduced: Sequence[int] = (),
    **formula: Any,
) -> None:
    """Run `formula` over `shape`, combining the iterations of the `reduced` axes that follow it."""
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
        counts = tuple(loop.iterations for loop in loops)
        emitter.emit(Activate(source=a, second=b, result=y, counts=counts, **formula))


def activate_fields(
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


def _normalized(kernel: VectorKernel) -> VectorKernel:
    """`kernel` over the fewest axes, of which the output's last lies along the lanes.

    Lanes read elements that are contiguous or all the same. Where no axis offers that, as in a
    transposition, one lane does the work.
    """
    views, rank = (kernel.output, *kernel.inputs), len(kernel.output.shape)
    kept = nest(kernel.output.shape, *(view.strides[:rank] for view in views))
    if not kept or any(kept[0].strides[k] not in (0, v.itemsize) for k, v in enumerate(views)):
        kept.insert(0, Loop(1, (0,) * len(views)))
    reduced = nest(
        kernel.reduced, (0,) * len(kernel.reduced), *(v.strides[rank:] for v in views[1:])
    )

    def reshaped(k: int, loops: list[Loop]) -> View:
        shape, strides = zip(
            *((loop.iterations, loop.strides[k]) for loop in loops[::-1]), strict=True
        )
        return replace(views[k], shape=shape, strides=strides)

    return replace(
        kernel,
        output=reshaped(0, kept),
        views={tensor: reshaped(k, reduced + kept) for k, tensor in enumerate(kernel.views, 1)},
        reduced=tuple(loop.iterations for loop in reduced[::-1]),
    )


class VectorLowering:
    def __init__(self, kernel: VectorKernel, emitter: Emitter) -> None:
        self.emitter, self.lanes = emitter, emitter.config.lanes
        self.kernel = kernel = _normalized(kernel)
        self.rank = len(kernel.output.shape)
        self.shape = kernel.output.shape + kernel.reduced
        self.steps = kernel.result.in_order()
        self.tables = {step: table_entries(step) for step in self.steps if step.table is not None}
        self.tile, copies = self._choose_tile()
        self.partial = self.tile[self.rank :] != kernel.reduced
        if self.partial and isinstance(kernel.result, ReduceOp):
            self.steps.append(VectorOp(kernel.result))
        self.registers = assign_registers(self.steps)
        wanted = [(size, copies) for size in self._slot_bytes(self.tile)]
        slots = Slots.carve(emitter, [(self._table_bytes(), 1), *wanted])
        self.table_slot, self.output, *inputs = slots
        self.inputs = dict(zip(kernel.views, inputs, strict=True))
        counts, rank = list(map(ceil_div, self.shape, self.tile)), self.rank
        pieces, (stores, *loads) = math.prod(counts[rank:]), (size > 0 for size, _ in wanted)
        passes = sum(2 * pieces - 1 if isinstance(step, ReduceOp) else 1 for step in self.steps)
        self.instructions = math.prod(counts[:rank]) * (passes + stores + pieces * sum(loads))

    def _table_bytes(self) -> int:
        longest = max((table.nbytes for table in self.tables.values()), default=0)
        return min(longest, self.emitter.staging_bytes // 16 * 4)

    def _slot_bytes(self, tile: Sequence[int]) -> list[int]:
        """The size of a slot for the output, then for each input."""
        sizes = [{size, total % size or size} for size, total in zip(tile, self.shape, strict=True)]
        return [
            0
            if self.emitter.is_resident(view.tensor)
            else max(
                Packing.of(shape[: len(view.shape)], view.strides, view.itemsize).size
                for shape in itertools.product(*sizes)
            )
            for view in (self.kernel.output, *self.kernel.inputs)
        ]

    def _vectors(self, tile: Sequence[int]) -> int:
        return math.prod(tile[: self.rank - 1]) * ceil_div(tile[self.rank - 1], self.lanes)

    def _choose_tile(self) -> tuple[tuple[int, ...], int]:
        """The largest tile that fits, and how many copies of each slot there are."""
        config, rank = self.emitter.config, self.rank
        temporaries = max(assign_registers(self.steps).values(), default=-1) + 1
        room = self.emitter.staging_bytes - self._table_bytes()
        tail, iterations = self.emitter.tail, TILE_ITERATIONS
        if (
            any(view.tensor is tail.output for view in self.kernel.inputs)
            and not self.kernel.reduced
        ):
            beats = max(len(step.operands) for step in self.steps)
            fitting = int(tail.vector_gap - ACTIVATE_LATENCY) // beats - 1
            iterations = (
                min(fitting, GAP_ITERATIONS[-1]) if fitting >= GAP_ITERATIONS[0] else iterations
            )

        def fits(tile: Sequence[int], copies: int) -> bool:
            vectors, partial = self._vectors(tile), tuple(tile[rank:]) != self.kernel.reduced
            rows = config.bank_rows if vectors > 1 else config.accumulator_rows
            return (
                vectors * math.prod(tile[rank:]) <= iterations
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
            f"layer {self.kernel.layer} has too many operands or temporaries for this chip; "
            "raise buffer_bytes or accumulator_rows"
        )

    def run(self) -> None:
        rank = self.rank
        for box in tiles(self.shape[:rank], self.tile[:rank]):
            for step in self.steps[:-1]:
                self._step(step, box, self._temporary(self.registers[step], box))
            view = self.kernel.output.box(box)
            with self.output.store(view) as staged:
                result = Operand.staged(view.tensor, staged, rank - 1, self.lanes)
                self._step(self.steps[-1], box, result)

    def _temporary(self, register: int, box: Sequence[range]) -> Operand:
        first = self.emitter.config.accumulator_rows - (register + 1) * self._vectors(self.tile)
        return Operand.rows(first, [len(r) for r in box[:-1]])

    def _step(self, step: VectorOp, box: tuple[range, ...], result: Operand) -> None:
        if step in self.tables:
            self._load_table(self.tables[step])
        if not isinstance(step, ReduceOp):
            self._pass(step, box + (range(1),) * len(self.kernel.reduced), result)
            return
        first, *rest = tiles(self.kernel.reduced, self.tile[self.rank :])
        self._pass(step, box + first, result)
        for piece in rest:
            part = self._temporary(max(self.registers.values()) + 1, box)
            self._pass(step, box + piece, part)
            term = Term.OFFSET if step.reduction == Reduction.SUM else Term.LOW
            formula: dict[str, Any] = {"term": term, "width": len(box[-1])}
            if step.arithmetic:
                formula |= FLOAT_TERMS | {"arithmetic": Arithmetic.FLOAT}
            activate(self.emitter, [len(r) for r in box[:-1]], part, result, result, **formula)

    def _pass(self, step: VectorOp, box: tuple[range, ...], result: Operand) -> None:
        def find(value: Tensor | VectorOp) -> Operand:
            if isinstance(value, VectorOp):
                return self._temporary(self.registers[value], box[: self.rank])
            view = self.kernel.views[value].box(box)
            staged = self.inputs[value].load(view)
            found = Operand.staged(view.tensor, staged, self.rank - 1, self.lanes)
            broadcast = not staged.strides[self.rank - 1]
            return replace(found, vectors=replace(found.vectors, broadcast=broadcast))

        source, second, formula = activate_fields(step, find)
        if isinstance(step, ReduceOp):
            formula["reduction"] = step.reduction
        sizes = [len(r) for r in box]
        shape, width, reduced = sizes[: self.rank - 1], sizes[self.rank - 1], sizes[self.rank :]
        activate(self.emitter, shape, source, result, second, reduced, width=width, **formula)

    def _load_table(self, table: np.ndarray) -> None:
        if self.emitter.table == (key := table.astype(np.int32).tobytes()):
            return
        self.emitter.table, entries = key, constant("table", table)
        for (piece,) in tiles([TABLE_ENTRIES], [self._table_bytes() // table.itemsize]):
            address = self.table_slot.load(entries.box([piece])).address
            source = Vectors(address=address, element=element(entries.tensor), broadcast=True)
            result = Operand(Vectors(address=piece.start, space=Space.TABLE), (1,))
            activate(self.emitter, [len(piece)], Operand(source, entries.strides), result, width=1)
