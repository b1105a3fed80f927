"""From a whole model's graph to one chip's, with the collectives that it needs.

A tensor is either whole on a chip, or split along its last axis, the channels. It stays split
through each primitive for which that axis is parallel, and is gathered for any other. Products
split their weights as the plan says.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir import FLOAT32, INT32, Graph, Node, Primitive, Requantization, Role, Tensor, VectorOp
from ...ops.movement import Reshape, concat, cut, reshape
from ...ops.product import ArrayProduct
from ...ops.vector import compute
from ...runtime.mesh import Axes, Mesh
from .collectives import ChipBuilder
from .plan import Plan, is_dense_layer


class Part(NamedTuple):
    """What a chip holds of a tensor, whose channels these axes of the mesh split."""

    tensor: Tensor
    axes: Axes = ()


class Sharder(ChipBuilder):
    """`sharded` is the chip's graph. `channel_starts` has where its parts of the inputs and of the
    outputs begin."""

    def __init__(self, model: Graph, plan: Plan, mesh: Mesh, chip: int) -> None:
        super().__init__(mesh, chip)
        self.plan, self.runtime, self.layers = plan, model.runtime, dict(model.layers)
        self.parts: dict[Tensor, list[Part]] = {}
        self.constants: dict[tuple[Tensor, int, range], Tensor] = {}
        for x in model.inputs:
            whole, axes = x.tensor, plan.channels.get(x.name, ())
            shape = (*whole.shape[:-1], len(self.channels(whole, axes))) if axes else whole.shape
            self.parts[whole] = [Part(replace(whole, shape=shape), axes)]
        inputs = [(x, self.held(x.tensor)) for x in model.inputs]
        for node in model.nodes:
            self.layer = node.layer
            self.parts[node.output] = [self.product(node) or self.parallel(node)]
        outputs = []
        for y in model.outputs:
            # With one axis it has its examples there, so it cannot stay split by channels too.
            axes = plan.channels.get(y.name, self.held(y.tensor).axes if y.tensor.rank > 1 else ())
            outputs.append((y, Part(self.split(y.tensor, axes), axes)))
        states = tuple(replace(state, after=self.split(state.after, ())) for state in model.states)
        both = inputs, outputs
        own = ([replace(x, tensor=part.tensor) for x, part in each] for each in both)
        self.sharded = self.graph(*own, states=states)
        self.channel_starts = [
            [self.channels(x.tensor, part.axes).start for x, part in each] for each in both
        ]

    @property
    def split_axes(self) -> Axes:
        """The mesh axes that split some tensor. Chips along any other have this same graph."""
        parts = (part for known in self.parts.values() for part in known)
        return tuple(sorted({axis for part in parts for axis in part.axes}))

    def channels(self, whole: Tensor, axes: Axes) -> range:
        return self.mesh.shard((whole.shape or (1,))[-1], axes, self.chip)

    def held(self, whole: Tensor) -> Part:
        return self.parts.setdefault(whole, [Part(whole)])[0]

    def split(self, whole: Tensor, axes: Axes) -> Tensor:
        """This chip's part of a tensor, when its channels are split along `axes`."""
        first, known = self.held(whole), self.parts[whole]
        if found := [part.tensor for part in known if part.axes == axes]:
            return found[0]
        if axes:
            tensor = cut(self, self.split(whole, ()), {whole.rank - 1: self.channels(whole, axes)})
        else:
            tensor = self.gathered(whole, first)
        known.append(Part(tensor, axes))
        return tensor

    def gathered(self, whole: Tensor, part: Part) -> Tensor:
        layer, pixels = self.layer, math.prod(whole.shape[:-1])
        makers = (node.layer for node in reversed(self.nodes) if node.output is part.tensor)
        self.begin(f"{next(makers, whole.name)}.all_gather", "ALL_GATHER")
        shards = self.mesh.shards(whole.shape[-1], part.axes)
        flat = self.all_gather(self.flat(part.tensor), [pixels * len(s) for s in shards], part.axes)
        if pixels > 1:
            blocks = (
                cut(self, flat, {0: range(pixels * s.start, pixels * s.stop)}) for s in shards
            )
            flat = concat(self, [reshape(self, b, (pixels, b.size // pixels)) for b in blocks], 1)
        tensor, self.layer = reshape(self, flat, whole.shape), layer
        return tensor

    def operand(
        self, x: Tensor, roles: tuple[int | Role, ...], splits: dict[int | Role, Axes]
    ) -> Tensor:
        """This chip's part of an input, given the mesh axes that split each role."""
        if not x.is_constant:
            return self.split(x, splits.get(roles[-1], ()) if roles else ())
        for axis, role in enumerate(roles):
            if axes := splits.get(role):
                part = self.mesh.shard(x.shape[axis], axes, self.chip)
                view = x.stored[(*[slice(None)] * axis, slice(part.start, part.stop))]
                # Layers that share their weights go on sharing their part of them.
                x = self.constants.setdefault((x, axis, part), Tensor.constant(x.name, view))
        return x

    def parallel(self, node: Node) -> Part:
        """The node on the channels that this chip holds already, if it can take them apart."""
        op, y, last = node.op, node.output, node.output.rank - 1
        assert isinstance(op, Primitive)
        if isinstance(op, Reshape):
            (x,) = node.inputs
            axes = self.held(x).axes if x.shape[-1:] == y.shape[-1:] else ()
            shape = (*y.shape[:-1], len(self.channels(y, axes))) if axes else y.shape
            return Part(self.add(Reshape(shape), self.split(x, axes)), axes)
        inputs = list(zip(node.inputs, op.roles(*node.inputs), strict=True))
        along = [(x, roles) for x, roles in inputs if last in roles and not x.is_constant]
        axes = max((self.held(x).axes for x, _ in along), key=len, default=())
        if any(roles[-1] != last for _, roles in along):  # it is not their channels
            axes = ()
        operands = [self.operand(x, roles, {last: axes}) for x, roles in inputs]
        return Part(self.add(op.for_channels(self.channels(y, axes)), *operands), axes)

    def product(self, node: Node) -> Part | None:
        """A layer whose weights the plan splits, `down` the summed axis or `across` outputs."""
        op, x, y = node.op, node.inputs[0], node.output
        if not (isinstance(op, ArrayProduct) and is_dense_layer(node)):
            return None
        wanted = zip(self.plan.weights.get(node.layer, ((), ())), (x, y), strict=True)
        down, across = (axes if self.mesh.count(axes) <= t.shape[-1] else () for axes, t in wanted)
        inputs = zip(node.inputs, op.roles(*node.inputs), strict=True)
        operands = [self.operand(*each, {Role.SUMMED: down, y.rank - 1: across}) for each in inputs]
        op = op.for_channels(self.channels(y, across))
        if not down:
            return Part(self.add(op, *operands), across)

        # Each chip has a part of every sum. The bias counts once, and rounding comes last.
        how = op.requantization
        plain, sums = (
            (Requantization.of_floats(), FLOAT32) if how.arithmetic else (Requantization(), INT32)
        )
        operands = operands[:2] if self.mesh.index(self.chip, down) else operands
        partial = self.add(replace(op, requantization=plain, element=sums), *operands)
        self.begin(f"{node.layer}.all_reduce", "ALL_REDUCE")
        return Part(
            compute(self, _requantized(self.all_reduce(partial, down), how), y.dtype), across
        )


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
