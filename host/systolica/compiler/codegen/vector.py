"""Lowering of vector kernels: tile by tile, with one `activate` for each vector op."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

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
from ..kernels.ir import ReduceOp, VectorKernel, View, terms
from ..loops import Loop, balanced, ceil_div, fit, nest, tiles
from ..timing import ACTIVATE_LATENCY
from .emitter import Emitter, element
from .lookup import load_table, table_slot_bytes
from .staging import Packing, Slots, Staged

TILE_ITERATIONS = 512
"""The most vectors in a tile: enough to hide an `activate`'s latency, few enough that the loads
and stores of neighbouring tiles overlap it."""
_MAX_REPEATS = 32
"""With more rows than this in a tile, its runs in memory would be short."""
GAP_ITERATIONS = range(32, 129)
"""The tile sizes, in vectors, that are worth running between the requantizations of the product
that makes the kernel's input."""


@dataclass(frozen=True)
class Operand:
    """An operand of `activate`, with a stride for each axis but the one along the lanes."""

    vectors: Vectors
    strides: tuple[int, ...]

    @classmethod
    def staged(cls, tensor: Tensor, staged: Staged, lane_axis: int, lanes: int) -> "Operand":
        """A tile of `tensor` in the buffer, whose axis `lane_axis` lies along the lanes."""
        strides = list(staged.strides)
        lane_stride = strides.pop(lane_axis)
        vectors = Vectors(
            address=staged.address, element=element(tensor), group_stride=lane_stride * lanes
        )
        return cls(vectors, tuple(strides))

    @classmethod
    def rows(cls, first: int, shape: Sequence[int]) -> "Operand":
        """Consecutive accumulator rows: for each group of lanes, one per element of `shape`."""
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
    """Emit `activate`s that compute `formula` at each index of `shape`, reducing over `reduced`.

    The operands' strides cover `shape` and then `reduced`. One instruction is enough unless the
    loops are more, or longer, than it can hold.
    """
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
    for addresses, fitted in fit(outer, starts, VECTOR_LOOPS - len(inner)):
        loops = inner + fitted
        a, b, y = (
            replace(part.vectors, address=at, strides=tuple(loop.strides[k] for loop in loops))
            for k, (part, at) in enumerate(zip(parts, addresses, strict=True))
        )
        counts = tuple(loop.iterations for loop in loops)
        emitter.emit(Activate(source=a, second=b, result=y, counts=counts, **formula))


def activate_fields(
    op: VectorOp, find: Callable[[Tensor | VectorOp], Operand]
) -> tuple[Operand, Operand | None, dict[str, Any]]:
    """The source, the second operand and the other fields of the `activate` that computes `op`.

    `find` gives the place of a tensor or of an earlier op's value.
    """
    formula = {name: getattr(op, name) for name in ("rounding", "function", "arithmetic")}
    source, second = find(op.source), None
    for term, value in terms(op):
        if isinstance(value, Tensor | VectorOp):
            formula["term"], second = term, find(value)
        elif isinstance(value, float | np.floating):
            formula[term.name.lower()] = float(value)
        else:
            formula[term.name.lower()] = int(value) & 63 if term == Term.SHIFT else int(value)
    return source, second, formula


def _normalized(kernel: VectorKernel) -> VectorKernel:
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


class VectorLowering:
    """The tiles, scratch space and instructions of one vector kernel.

    `shape` and `tile` have the output's `rank` axes and then the reduced ones. If a tile does not
    cover the reduced axes, the reduction is split and its partial results are accumulated.
    """

    def __init__(self, kernel: VectorKernel, emitter: Emitter) -> None:
        self.emitter, self.lanes = emitter, emitter.config.lanes
        self.kernel = kernel = _normalized(kernel)
        self.rank = len(kernel.output.shape)
        self.shape = kernel.output.shape + kernel.reduced
        self.ops = list(kernel.ops)
        tables = (op.table for op in self.ops if op.table is not None)
        self.table_bytes = max((table_slot_bytes(table, emitter) for table in tables), default=0)
        self.tile, copies = self._choose_tile()
        if self.tile[self.rank :] != kernel.reduced and isinstance(kernel.result, ReduceOp):
            self.ops.append(VectorOp(kernel.result))  # copies the total out of its temporary
        self.registers = assign_registers(self.ops)
        wanted = [(size, copies) for size in self._slot_bytes(self.tile)]
        slots = Slots.carve(emitter, [(self.table_bytes, 1), *wanted])
        self.table_slot, self.output, *inputs = slots
        self.inputs = dict(zip(kernel.views, inputs, strict=True))
        counts = list(map(ceil_div, self.shape, self.tile))
        output_tiles, parts = math.prod(counts[: self.rank]), math.prod(counts[self.rank :])
        stores, *loads = (size > 0 for size, _ in wanted)
        activates = sum(2 * parts - 1 if isinstance(op, ReduceOp) else 1 for op in self.ops)
        self.instructions = output_tiles * (activates + stores + parts * sum(loads))

    def _slot_bytes(self, tile: Sequence[int]) -> list[int]:
        """The size of a slot for the output, then for each input. Edge tiles must fit too."""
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
        """The number of output vectors in a tile, and so of rows in each temporary."""
        return math.prod(tile[: self.rank - 1]) * ceil_div(tile[self.rank - 1], self.lanes)

    def _choose_tile(self) -> tuple[tuple[int, ...], int]:
        """The largest tile that fits, and the slots for each operand: two if there is room.

        The output's axes are cut first, from the outermost, then the reduced ones. Only as a last
        resort does a tile use fewer than all the lanes.
        """
        config, rank = self.emitter.config, self.rank
        temporaries = max(assign_registers(self.ops).values(), default=-1) + 1
        room = self.emitter.staging_bytes - self.table_bytes
        tail, iterations = self.emitter.tail, TILE_ITERATIONS
        if (
            any(view.tensor is tail.output for view in self.kernel.inputs)
            and not self.kernel.reduced
        ):
            fetches = max(len(op.operands) for op in self.ops)
            fitting = int(tail.vector_gap - ACTIVATE_LATENCY) // fetches - 1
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
        if self._repeats_rows():
            cuts[rank - 2 : rank] = cuts[rank - 1], cuts[rank - 2]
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

    def _repeats_rows(self) -> bool:
        """Whether a few rows of the output in turn read the same rows of the inputs, as in a
        resize. A tile that holds parts of all those rows then loads its inputs only once."""
        rows, lanes = self.rank - 2, self.rank - 1
        if rows < 0 or self.kernel.reduced or self.shape[rows] > _MAX_REPEATS:
            return False
        return not any(view.strides[rows] and view.strides[lanes] for view in self.kernel.inputs)

    def run(self) -> None:
        rank = self.rank
        for box in tiles(self.shape[:rank], self.tile[:rank]):
            for op in self.ops[:-1]:
                self._emit_op(op, box, self._temporary(self.registers[op], box))
            view = self.kernel.output.box(box)
            with self.output.store(view) as staged:
                result = Operand.staged(view.tensor, staged, rank - 1, self.lanes)
                self._emit_op(self.ops[-1], box, result)

    def _temporary(self, register: int, box: Sequence[range]) -> Operand:
        """The rows of a temporary. Registers count down from the last accumulator row."""
        first = self.emitter.config.accumulator_rows - (register + 1) * self._vectors(self.tile)
        return Operand.rows(first, [len(r) for r in box[:-1]])

    def _emit_op(self, op: VectorOp, box: tuple[range, ...], result: Operand) -> None:
        """Compute `op` on one output tile. A split reduction accumulates into `result`."""
        if op.table is not None:
            load_table(self.emitter, op.table, self.table_slot)
        if not isinstance(op, ReduceOp):
            self._emit_activate(op, box + (range(1),) * len(self.kernel.reduced), result)
            return
        first, *rest = tiles(self.kernel.reduced, self.tile[self.rank :])
        self._emit_activate(op, box + first, result)
        for reduced_box in rest:
            part = self._temporary(max(self.registers.values()) + 1, box)
            self._emit_activate(op, box + reduced_box, part)
            term = Term.OFFSET if op.reduction == Reduction.SUM else Term.LOW
            formula: dict[str, Any] = {"term": term, "width": len(box[-1])}
            if op.arithmetic:
                formula |= FLOAT_TERMS | {"arithmetic": Arithmetic.FLOAT}
            activate(self.emitter, [len(r) for r in box[:-1]], part, result, result, **formula)

    def _emit_activate(self, op: VectorOp, box: tuple[range, ...], result: Operand) -> None:
        """Load `op`'s operands for `box`, which includes the reduced axes, and compute it."""

        def find(value: Tensor | VectorOp) -> Operand:
            if isinstance(value, VectorOp):
                return self._temporary(self.registers[value], box[: self.rank])
            view = self.kernel.views[value].box(box)
            staged = self.inputs[value].load(view)
            found = Operand.staged(view.tensor, staged, self.rank - 1, self.lanes)
            broadcast = not staged.strides[self.rank - 1]
            return replace(found, vectors=replace(found.vectors, broadcast=broadcast))

        source, second, formula = activate_fields(op, find)
        if isinstance(op, ReduceOp):
            formula["reduction"] = op.reduction
        sizes = [len(r) for r in box]
        shape, width, reduced = sizes[: self.rank - 1], sizes[self.rank - 1], sizes[self.rank :]
        activate(self.emitter, shape, source, result, second, reduced, width=width, **formula)
