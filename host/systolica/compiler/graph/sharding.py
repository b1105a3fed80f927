"""From a whole model's graph to one chip's, with the collectives that it needs.

A tensor is either whole on a chip, or split along one axis: channels, heads, or any other. It stays
split through each primitive for which that axis is parallel, and is gathered for any other.
Products and embedding tables split their weights as the plan says.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...ir import FLOAT32, INT32, Graph, Node, Primitive, Requantization, Role, Tensor, VectorOp
from ...ops.movement import IndexedLoad, Reshape, Slice, concat, cut, reshape
from ...ops.product import ArrayProduct
from ...ops.vector import compute
from ...runtime.chip_builder import ChipBuilder
from ...runtime.mesh import Axes, Mesh
from .plan import Plan, is_table_lookup
from .splits import Regions, Split, is_dense_layer, passed_on


class Sharing(NamedTuple):
    """The chips along these `axes` of the mesh share a tensor. With none, each has all of it."""

    axes: Axes = ()
    split: Split = Split(1)

    @classmethod
    def by_channels(cls, x: Tensor, axes: Axes) -> "Sharing":
        return cls(axes, Split(x.shape[-1])) if axes else WHOLE


WHOLE = Sharing()


class Sharder(ChipBuilder):
    """`sharded` is the chip's graph. `channel_starts` has where its parts of the inputs and of the
    outputs begin."""

    def __init__(self, model: Graph, plan: Plan, mesh: Mesh, chip: int) -> None:
        super().__init__(mesh, chip)
        self.plan, self.runtime, self.layers = plan, model.runtime, dict(model.layers)
        self.regions = Regions(model)
        self.parts: dict[Tensor, dict[Sharing, Tensor]] = {}
        """What the chip holds of each of the model's tensors: first as it was made."""
        self.constants: dict[tuple[Tensor, int, bytes], Tensor] = {}
        inputs, outputs = [], []
        for x in model.inputs:
            sharing = Sharing.by_channels(x.tensor, plan.channels.get(x.name, ()))
            self.parts[x.tensor] = {sharing: replace(x.tensor, shape=self.shape(x.tensor, sharing))}
            inputs.append((x, sharing))
        for node in model.nodes:
            self.layer = node.layer
            self.parts[node.output] = dict(
                [self.product(node) or self.lookup(node) or self.parallel(node)]
            )
        for y in model.outputs:
            # With one axis it has its examples there, so it cannot stay split by channels too.
            held = self.held(y.tensor)
            stays = y.tensor.rank > 1 and held == Sharing.by_channels(y.tensor, held.axes)
            axes = plan.channels.get(y.name, held.axes if stays else ())
            outputs.append((y, Sharing.by_channels(y.tensor, axes)))
        both = inputs, outputs
        own = [[replace(x, tensor=self.part(x.tensor, how)) for x, how in each] for each in both]
        states = tuple(
            replace(state, after=self.part(state.after, WHOLE)) for state in model.states
        )
        self.sharded = self.graph(*own, states=states)
        self.channel_starts = [[self.items(how).start for _, how in each] for each in both]

    @property
    def split_axes(self) -> Axes:
        """The mesh axes that split some tensor. Chips along any other have this same graph."""
        tables = (self.plan.weights.get(node.layer, ((), ()))[0] for node in self.nodes)
        tensors = (sharing.axes for known in self.parts.values() for sharing in known)
        return tuple(sorted({axis for axes in (*tables, *tensors) for axis in axes}))

    def items(self, sharing: Sharing) -> range:
        return self.mesh.shard(sharing.split.items, sharing.axes, self.chip)

    def indices(self, whole: Tensor, sharing: Sharing) -> tuple[int, np.ndarray]:
        """The axis that is split, and this chip's indices along it."""
        return sharing.split.indices(whole.shape, self.items(sharing))

    def shape(self, whole: Tensor, sharing: Sharing) -> tuple[int, ...]:
        if not sharing.axes:
            return whole.shape
        axis, indices = self.indices(whole, sharing)
        return (*whole.shape[:axis], len(indices), *whole.shape[axis + 1 :])

    def held(self, whole: Tensor) -> Sharing:
        return next(iter(self.parts.setdefault(whole, {WHOLE: whole})))

    def part(self, whole: Tensor, sharing: Sharing) -> Tensor:
        """This chip's part of a tensor that is not a constant."""
        first, known = self.held(whole), self.parts[whole]
        if sharing in known:
            return known[sharing]
        if sharing.axes:
            rounds = reshape(
                self,
                self.part(whole, WHOLE),
                (whole.size // math.prod(sharing.split), *sharing.split),
            )
            tensor = reshape(
                self, cut(self, rounds, {1: self.items(sharing)}), self.shape(whole, sharing)
            )
        else:
            tensor = self.gathered(whole, first)
        known[sharing] = tensor
        return tensor

    def gathered(self, whole: Tensor, sharing: Sharing) -> Tensor:
        layer, part, (count, inner) = self.layer, self.parts[whole][sharing], sharing.split
        makers = (node.layer for node in reversed(self.nodes) if node.output is part)
        self.begin(f"{next(makers, whole.name)}.all_gather", "ALL_GATHER")
        shards, each = self.mesh.shards(count, sharing.axes), whole.size // count
        flat = self.all_gather(self.flat(part), [each * len(s) for s in shards], sharing.axes)
        if (rounds := each // inner) > 1:
            blocks = (cut(self, flat, {0: range(each * s.start, each * s.stop)}) for s in shards)
            flat = concat(self, [reshape(self, b, (rounds, b.size // rounds)) for b in blocks], 1)
        tensor, self.layer = reshape(self, flat, whole.shape), layer
        return tensor

    def constant_part(self, x: Tensor, axis: int, indices: np.ndarray) -> Tensor:
        """Layers that share their weights go on sharing their part of them."""
        if (key := (x, axis, indices.tobytes())) not in self.constants:
            is_run = indices[-1] - indices[0] == len(indices) - 1  # a view of it takes no memory
            picked: Any = slice(indices[0], indices[-1] + 1) if is_run else indices
            self.constants[key] = Tensor.constant(x.name, x.stored[(*[slice(None)] * axis, picked)])
        return self.constants[key]

    def operands(
        self, node: Node, splits: dict[int | Role, tuple[Tensor, Sharing]]
    ) -> list[Tensor]:
        """This chip's parts of a node's inputs. Each role in `splits` is split as a tensor is."""
        assert isinstance(node.op, Primitive)
        found = []
        for x, roles in zip(node.inputs, node.op.roles(*node.inputs), strict=True):
            sharing = WHOLE
            for axis, role in enumerate(roles):
                like, how = splits.get(role, (x, WHOLE))
                if how.axes and x.is_constant:
                    x = self.constant_part(x, axis, self.indices(like, how)[1])
                elif how.axes:
                    sharing = Sharing(how.axes, how.split.moved(like.shape, x.shape, axis))
            found.append(x if x.is_constant else self.part(x, sharing))
        return found

    def for_channels(self, op: Any, y: Tensor, sharing: Sharing) -> Any:
        axis, indices = self.indices(y, sharing) if sharing.axes else (0, None)
        return op.for_channels(indices) if indices is not None and axis == y.rank - 1 else op

    def parallel(self, node: Node) -> tuple[Sharing, Tensor]:
        """The node on the parts that this chip holds already, if it can take them apart."""
        op, y, sharing = node.op, node.output, WHOLE
        for index, x in enumerate(node.inputs):
            axes, split = self.held(x)
            if len(axes) > len(sharing.axes) and (passed := passed_on(node, index, split)):
                sharing = Sharing(axes, passed)
        if not sharing.axes:
            return WHOLE, self.add(op, *self.operands(node, {}))
        axis, first = sharing.split.place(y.shape)[0], node.inputs[0]
        if isinstance(op, Reshape):
            return sharing, self.add(Reshape(self.shape(y, sharing)), self.part(first, sharing))
        if isinstance(op, Slice) and (picked := op.ranges.get(axis)):
            own = self.indices(first, self.held(first))[1].searchsorted([picked[0], picked[-1] + 1])
            op = Slice({**op.ranges, axis: range(*own.tolist())})
            return sharing, self.add(op, self.part(first, self.held(first)))
        operands = self.operands(node, {axis: (y, sharing)})
        return sharing, self.add(self.for_channels(op, y, sharing), *operands)

    def planned(self, node: Node, *sizes: int) -> list[Axes]:
        """The mesh axes that split a layer's weights, down and across, as its `sizes` allow."""
        wanted = zip(self.plan.weights.get(node.layer, ((), ())), sizes, strict=True)
        return [axes if self.mesh.count(axes) <= size else () for axes, size in wanted]

    def product(self, node: Node) -> tuple[Sharing, Tensor] | None:
        """A layer whose weights the plan splits, `down` the summed axis or `across` outputs."""
        op, x, y = node.op, node.inputs[0], node.output
        if not (isinstance(op, ArrayProduct) and is_dense_layer(node)):
            return None
        down, across = self.planned(node, x.shape[-1], y.shape[-1])
        summed, columns = Sharing.by_channels(x, down), Sharing.by_channels(y, across)
        if (
            down
            and self.held(x).axes == down
            and self.held(x).split.place(x.shape)[0] == x.rank - 1
        ):
            summed = self.held(x)
        if across and (region := self.regions.after(node, self.mesh.count(across))):
            columns = Sharing(across, region.split)
        operands = self.operands(node, {Role.SUMMED: (x, summed), y.rank - 1: (y, columns)})
        op = self.for_channels(op, y, columns)
        if not down:
            return columns, self.add(op, *operands)

        # Each chip has a part of every sum. The bias counts once, and rounding comes last.
        how = op.requantization
        plain, sums = (
            (Requantization.of_floats(), FLOAT32) if how.arithmetic else (Requantization(), INT32)
        )
        operands = operands[:2] if self.mesh.index(self.chip, down) else operands
        partial = self.add(replace(op, requantization=plain, element=sums), *operands)
        self.begin(f"{node.layer}.all_reduce", "ALL_REDUCE")
        return columns, compute(self, _requantized(self.all_reduce(partial, down), how), y.dtype)

    def lookup(self, node: Node) -> tuple[Sharing, Tensor] | None:
        """An embedding table whose rows, or columns, the plan splits.

        One chip has each row, and the others add zeros to its bits. A byte for each row says who
        has it; that lookup also stops the chip at an index that is out of range.
        """
        if not is_table_lookup(node):
            return None
        (table, indices), y = node.inputs, node.output
        down, across = self.planned(node, *table.shape)
        columns = Sharing.by_channels(y, across)
        table, indices = self.operands(node, {y.rank - 1: (y, columns)})
        if not down:
            return columns, self.add(node.op, table, indices)
        size, rows = table.shape[0], self.mesh.shard(table.shape[0], down, self.chip)
        owned = self.constant(np.isin(np.arange(size), rows), np.dtype(np.uint8))
        is_own = reshape(self, self.add(IndexedLoad(0), owned, indices), (*indices.shape, 1))
        from_start = VectorOp(VectorOp(indices, shift=31), multiplier=-size, offset=indices)
        nearest = VectorOp(from_start, bias=-rows.start, low=0, high=len(rows) - 1)
        part = self.constant_part(table, 0, np.array(rows))
        found = self.add(node.op, part, compute(self, nearest, INT32))
        bits = compute(self, VectorOp(found, multiplier=is_own), INT32)
        self.begin(f"{node.layer}.all_reduce", "ALL_REDUCE")
        return columns, compute(self, VectorOp(self.all_reduce(bits, down)), y.dtype)


def _requantized(sums: Tensor, how: Requantization) -> VectorOp:
    """An op takes one term by channel, so each shift gets one, in which other channels are 0."""
    if how.arithmetic:
        return how.of(sums)
    multipliers, shifts = np.broadcast_arrays(how.multiplier, how.shift, sums.shape[-1] * [0])[:2]
    total = None
    for shift in np.unique(shifts).tolist():
        factor = Tensor.constant("factor", np.where(shifts == shift, multipliers, 0).astype(INT32))
        scaled = VectorOp(sums, multiplier=factor, shift=shift, rounding=how.rounding)
        total = VectorOp(total, bias=scaled) if total else scaled
    assert total
    return VectorOp(total, offset=how.offset, low=how.low, high=how.high)
