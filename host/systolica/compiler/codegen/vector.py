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
from ..kernels.broadcasts import (
    ChannelOp,
    fill_lanes,
    hold_wide_broadcasts,
    normalized,
    use_channel_blocks,
)
from ..kernels.ir import ReduceOp, VectorKernel, View, terms
from ..kernels.pairs import PairOp, pair_up
from ..loops import balanced, ceil_div, fit, nest, tiles
from ..timing import ACTIVATE_LATENCY
from .emitter import Emitter, element
from .lookup import load_table, table_slot_bytes
from .staging import Packing, Slots, Staged
from .temporaries import Temporaries

TILE_ITERATIONS = 512
"""The most vectors in a tile: enough to hide an `activate`'s latency, few enough that the loads
and stores of neighbouring tiles overlap it."""
_MAX_REPEATS = 32
"""With more rows than this in a tile, its runs in memory would be short."""
_ROOM_TO_PREPARE = 512
"""The scratch space, in vectors of bytes, below which operands are fetched as they are."""
_BLOCK_SLOTS = 2
"""For the channel blocks of different ops."""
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


def _stepping_to(first: Operand | None, twin: Operand) -> Operand:
    """`first` with one more axis, whose second element is `twin`."""
    assert first
    return replace(first, strides=(*first.strides, twin.vectors.address - first.vectors.address))


class VectorLowering:
    """The tiles, scratch space and instructions of one vector kernel.

    `shape` and `tile` have the output's `rank` axes and then the reduced ones. If a tile does not
    cover the reduced axes, the reduction is split and its partial results are accumulated.
    """

    def __init__(self, kernel: VectorKernel, emitter: Emitter) -> None:
        self.emitter, self.lanes = emitter, emitter.config.lanes
        kernel, config = normalized(kernel), emitter.config
        if emitter.staging_bytes >= _ROOM_TO_PREPARE * self.lanes:
            for rewrite in (fill_lanes, use_channel_blocks, hold_wide_broadcasts):
                kernel = rewrite(kernel, config)
        self.kernel = kernel = pair_up(kernel)
        self.rank = len(kernel.output.shape)
        self.shape = kernel.output.shape + kernel.reduced
        self.ops = kernel.ops
        tables = (op.table for op in self.ops if op.table is not None)
        self.table_bytes = max((table_slot_bytes(table, emitter) for table in tables), default=0)
        kinds = [op.channels for op in self.ops if isinstance(op, ChannelOp)]
        self.blocks: dict[tuple[VectorOp, range], View] = {}
        self.block_count = min(len(kinds), _BLOCK_SLOTS)
        self.block_bytes = max((kind.block_bytes(self.lanes) for kind in kinds), default=0)
        self.block_bytes *= ceil_div(self.shape[-1], self.lanes)
        self.temporaries = self.when_split = Temporaries(kernel, self.ops, config, spare=False)
        if kernel.reduced:  # a last op must then copy the total out of its temporary
            copy = [VectorOp(kernel.result)] if isinstance(kernel.result, ReduceOp) else []
            self.when_split = Temporaries(kernel, self.ops + copy, config, spare=True)
        self.tile, copies = self._choose_tile()
        if self.tile[self.rank :] != kernel.reduced:
            self.temporaries, self.ops = self.when_split, self.when_split.ops
        wanted = [(size, copies) for size in self._slot_bytes(self.tile)]
        blocks = [(self.block_bytes, self.block_count)]
        slots = Slots.carve(emitter, [(self.table_bytes, 1), *blocks, *wanted])
        self.table_slot, self.block_slots, self.output, *inputs = slots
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
        room = self.emitter.staging_bytes - self.table_bytes - self.block_bytes * self.block_count
        tail, iterations = self.emitter.tail, TILE_ITERATIONS
        if (
            any(view.tensor is tail.output for view in self.kernel.inputs)
            and not self.kernel.reduced
        ):
            fetches = max(len(op.operands) for op in self.ops) * config.vector_parts
            fitting = int(tail.vector_gap - ACTIVATE_LATENCY) // fetches - 1
            iterations = (
                min(fitting, GAP_ITERATIONS[-1]) if fitting >= GAP_ITERATIONS[0] else iterations
            )

        def fits(tile: Sequence[int], copies: int) -> bool:
            vectors, partial = self._vectors(tile), tuple(tile[rank:]) != self.kernel.reduced
            rows = config.bank_rows if vectors > 1 else config.accumulator_rows
            return (
                vectors * math.prod(tile[rank:]) <= iterations
                and (self.when_split if partial else self.temporaries).rows(tile) <= rows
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
            tile = self._following_tile() or list(self.shape)
            for axis, unit in (*cuts, (rank - 1, 1)):
                cut(tile, axis, unit, copies)
                if fits(tile, copies):
                    return tuple(tile), copies
        raise SystolicaError(
            f"layer {self.kernel.layer} has too many operands or temporaries for this chip; "
            "raise buffer_bytes or accumulator_rows"
        )

    def _following_tile(self) -> list[int] | None:
        """A pool over all pixels takes them in the tiles of the product before it. It then runs
        between that product's requantizations, and only its last tile is left at the end."""
        tail = self.emitter.tail
        if (self.rank, len(self.shape)) != (1, 2) or tail.tile is None or tail.output is None:
            return None
        channels, pixels = self.shape
        if (channels, channels * pixels) != (tail.output.shape[-1], tail.output.size):
            return None
        # A kernel between the two, such as a residual sum, finishes all channels together.
        is_next = self.kernel.inputs[0].tensor is tail.output
        tile = [min(tail.tile[1], channels) if is_next else channels, min(tail.tile[0], pixels)]
        vectors = self._vectors(tile) * tile[1]
        return tile if ACTIVATE_LATENCY <= vectors <= tail.vector_gap - ACTIVATE_LATENCY else None

    def _repeats_rows(self) -> bool:
        """Whether a few rows of the output in turn read the same rows of the inputs, as in a
        resize. A tile that holds parts of all those rows then loads its inputs only once."""
        rows, lanes = self.rank - 2, self.rank - 1
        if rows < 0 or self.kernel.reduced or self.shape[rows] > _MAX_REPEATS:
            return False
        return not any(view.strides[rows] and view.strides[lanes] for view in self.kernel.inputs)

    def run(self) -> None:
        rank, computed = self.rank, dict[VectorOp, tuple[range, ...]]()
        *ops, last = self.temporaries.ops
        for box in tiles(self.shape[:rank], self.tile[:rank]):
            for op in ops:
                # A hoisted value is still there if the tile before needed the same part of it.
                if computed.get(op) != (part := self.temporaries.box(op, box)):
                    self._emit_op(op, part, self._temporary(op, box))
                    computed[op] = part
            view = self.kernel.output.box(box)
            with self.output.store(view) as staged:
                result = Operand.staged(view.tensor, staged, rank - 1, self.lanes)
                self._emit_op(last, box, result)

    def _temporary(self, op: VectorOp, box: Sequence[range]) -> Operand:
        """The rows that hold the value of `op` on an output tile."""
        shape = [len(r) for r in self.temporaries.box(op, box)[:-1]]
        rows = Operand.rows(self.temporaries.first_row(op, self.tile, box[-1].start), shape)
        strides = (stride * (size > 1) for stride, size in zip(rows.strides, shape, strict=True))
        return replace(rows, strides=tuple(strides))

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
            part = self._temporary(self.temporaries.spare, box)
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
                return self._temporary(value, box[: self.rank])
            view = self.kernel.views[value].box(box)
            staged = self.inputs[value].load(view)
            found = Operand.staged(view.tensor, staged, self.rank - 1, self.lanes)
            broadcast = not staged.strides[self.rank - 1]
            return replace(found, vectors=replace(found.vectors, broadcast=broadcast))

        source, second, formula = activate_fields(op, find)
        if isinstance(op, ReduceOp):
            formula["reduction"] = op.reduction
        if isinstance(op, ChannelOp):
            if (key := (op, box[-1])) not in self.blocks:
                self.blocks[key] = op.blocks(self.lanes, box[-1])
            blocks = self.block_slots.load(self.blocks[key])
            formula |= {"channels": op.channels, "channel_address": blocks.address}
        sizes = [len(r) for r in box]
        shape, width, reduced = sizes[: self.rank - 1], sizes[self.rank - 1], sizes[self.rank :]
        if isinstance(op, PairOp):
            source, *rest = map(_stepping_to, (source, second), map(find, op.twins))
            second, reduced, formula["reduction"] = next(iter(rest), None), [2], op.reduction
        activate(self.emitter, shape, source, result, second, reduced, width=width, **formula)
