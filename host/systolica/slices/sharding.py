"""From a whole model's graph to one chip's, with the collectives that it needs.

A tensor is either whole on a chip, or split along its last axis, the channels. It stays split
through whatever treats channels apart, and is gathered where something needs all of them.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from systolica_hdl.isa import Arithmetic

from .. import graph as ir
from ..batching import substituted
from ..graph import FLOAT32, Graph, Requantization, Step, Tensor, is_float
from .mesh import Axes, Mesh
from .plan import Plan
from .writer import Writer


class Part(NamedTuple):
    """What a chip holds of a tensor."""

    tensor: Tensor
    axes: Axes = ()


def _sliced(how: Requantization, channels: range) -> Requantization:
    terms: dict[str, Any] = {"multiplier": how.multiplier, "shift": how.shift}
    return replace(how, **{k: v[channels] for k, v in terms.items() if np.size(v) > 1})


class Sharder:
    """`graph` is the chip's, and `channel_starts` has where its parts of the ends begin."""

    def __init__(self, model: Graph, plan: Plan, mesh: Mesh, chip: int) -> None:
        self.plan, self.mesh, self.out = plan, mesh, Writer(mesh, chip)
        self.out.layers |= model.layers
        self.parts: dict[Tensor, list[Part]] = {}
        self.weights: dict[tuple[int, range, range], np.ndarray] = {}
        for port in model.inputs:
            whole, axes = port.tensor, plan.channels.get(port.name, ())
            self.parts[whole] = [Part(replace(whole, shape=self.shape(whole, axes)), axes)]
        inputs = [self.held(port.tensor) for port in model.inputs]
        for node in model.nodes:
            self.out.begin(node.layer, type(node).__name__)
            self.parts[node.output] = [self.convert(node)]
        # An output with one axis has its examples there, so it cannot stay split by channels too.
        wanted = [
            plan.channels.get(port.name, None if len(port.tensor.shape) > 1 else ())
            for port in model.outputs
        ]
        outputs = [
            self.held(port.tensor) if axes is None else Part(self.split(port.tensor, axes), axes)
            for port, axes in zip(model.outputs, wanted, strict=True)
        ]
        states = tuple(replace(state, after=self.split(state.after, ())) for state in model.states)
        ends = [
            list(zip(*each, strict=True))
            for each in ((model.inputs, inputs), (model.outputs, outputs))
        ]
        ports = ([replace(port, tensor=part.tensor) for port, part in each] for each in ends)
        self.graph = self.out.graph(*ports, states=states)
        self.channel_starts = [
            [self.channels(port.tensor, part.axes).start for port, part in each] for each in ends
        ]

    @property
    def split_axes(self) -> Axes:
        """The mesh axes that split some tensor. Chips along any other have this same graph."""
        parts = (part for known in self.parts.values() for part in known)
        return tuple(sorted({axis for part in parts for axis in part.axes}))

    def channels(self, whole: Tensor, axes: Axes) -> range:
        return self.mesh.shard((whole.shape or (1,))[-1], axes, self.out.chip)

    def shape(self, whole: Tensor, axes: Axes) -> tuple[int, ...]:
        return (*whole.shape[:-1], len(self.channels(whole, axes))) if axes else whole.shape

    def held(self, whole: Tensor) -> Part:
        return self.parts.setdefault(whole, [Part(whole)])[0]

    def split(self, whole: Tensor, axes: Axes) -> Tensor:
        """This chip's part of a tensor, when that is split along `axes`."""
        first, known = self.held(whole), self.parts[whole]
        if found := [part.tensor for part in known if part.axes == axes]:
            return found[0]
        if not axes:
            tensor = self.gathered(whole, first)
        elif whole.data is None:
            tensor = self.out.cut(self.split(whole, ()), self.channels(whole, axes))
        else:
            data = np.ascontiguousarray(whole.data[..., self.channels(whole, axes)])
            tensor = replace(whole, shape=data.shape, data=data)
        known.append(Part(tensor, axes))
        return tensor

    def gathered(self, whole: Tensor, part: Part) -> Tensor:
        out, layer, pixels = self.out, self.out.layer, math.prod(whole.shape[:-1])
        makers = (node.layer for node in reversed(out.nodes) if node.output is part.tensor)
        out.begin(f"{next(makers, whole.name)}.all_gather", "ALL_GATHER")
        shards = self.mesh.shards(whole.shape[-1], part.axes)
        flat = out.all_gather(out.flat(part.tensor), [pixels * len(s) for s in shards], part.axes)
        if pixels > 1:
            blocks = (out.cut(flat, range(pixels * s.start, pixels * s.stop)) for s in shards)
            flat = out.joined([out.reshaped(b, pixels, b.shape[0] // pixels) for b in blocks])
        tensor, out.layer = out.reshaped(flat, *whole.shape), layer
        return tensor

    def copy(self, node: ir.Node, inputs: list[Tensor], axes: Axes, **changes: Any) -> Part:
        output = replace(node.output, shape=self.shape(node.output, axes))
        self.out.nodes.append(replace(node, inputs=tuple(inputs), output=output, **changes))
        return Part(output, axes)

    def convert(self, node: ir.Node) -> Part:
        if isinstance(node, ir.Conv) and node.groups == 1:
            return self.product(node)
        width = node.output.shape[-1:]
        wide = [x for x in node.inputs if x.shape[-1:] == width]
        apart = isinstance(node, ir.Elementwise | ir.MaxPool | ir.SumPool | ir.Reshape)
        apart |= isinstance(node, ir.Conv) and node.weights.shape[3] == 1
        axes = max((self.held(x).axes for x in wide if apart), key=len, default=())
        inputs = [self.split(x, axes if x in wide else ()) for x in node.inputs]
        own, changes = self.channels(node.output, axes), dict[str, Any]()
        match node:
            case ir.Elementwise():
                known = dict(zip(node.inputs, inputs, strict=True))
                changes["result"] = substituted(node.result, known)
            case ir.SumPool():
                hows = node.requantizations.items()
                changes["requantizations"] = {count: _sliced(how, own) for count, how in hows}
            case ir.Conv() if axes:
                changes = {"groups": len(own), **self.columns(node, own, range(1))}
        return self.copy(node, inputs, axes, **changes)

    def columns(self, node: ir.Conv, outputs: range, depth: range) -> dict[str, Any]:
        """The fields of a convolution that has only these output and input channels."""
        if (key := (id(node.weights), outputs, depth)) not in self.weights:
            self.weights[key] = node.weights[
                outputs.start : outputs.stop, ..., depth.start : depth.stop
            ]
        return {
            "weights": self.weights[key],
            "bias": None if node.bias is None else node.bias[outputs],
            "requantization": _sliced(node.requantization, outputs),
        }

    def product(self, node: ir.Conv) -> Part:
        (x,), y, (outputs, *_, depth) = node.inputs, node.output, node.weights.shape
        wanted = zip(self.plan.weights.get(node.layer, ((), ())), (depth, outputs), strict=True)
        down, across = (axes if self.mesh.count(axes) <= size else () for axes, size in wanted)
        if not down + across:
            return self.copy(node, [self.split(x, ())], ())
        if (x.shape[-1], y.shape[-1]) != (depth, outputs):  # a fully connected layer that flattens
            rows = self.out.reshaped(self.split(x, ()), math.prod(x.shape) // depth, depth)
            flat = replace(y, shape=(rows.shape[0], outputs))
            self.parts[flat] = [self.product(replace(node, inputs=(rows,), output=flat))]
            return Part(self.out.reshaped(self.split(flat, ()), *y.shape))
        source = self.split(x, down)
        fields = self.columns(node, self.channels(y, across), self.channels(x, down))
        if not down:
            return self.copy(node, [source], across, **fields)

        # Each chip has a part of every sum. The bias counts once, and rounding comes last.
        floats, how = is_float(y.dtype), fields["requantization"]
        fields["requantization"] = Requantization.of_floats() if floats else Requantization()
        if self.mesh.index(self.out.chip, down):
            fields["bias"] = None
        sums = replace(y, dtype=FLOAT32 if floats else np.dtype(np.int32))
        partial = self.copy(replace(node, output=sums), [source], across, **fields).tensor
        self.out.begin(f"{node.layer}.all_reduce", "ALL_REDUCE")
        total = self.out.all_reduce(partial, down)
        return Part(_requantized(self.out, total, how, y.dtype), across)


def _requantized(out: Writer, sums: Tensor, how: Requantization, dtype: np.dtype) -> Tensor:
    """A step takes one term by channel, so each shift gets one, in which the others are 0."""
    last: dict[str, Any] = {"offset": how.offset, "low": how.low, "high": how.high}
    if is_float(dtype):
        last |= {"arithmetic": Arithmetic.FLOAT, "bias": -0.0, "multiplier": how.multiplier}
        return out.each(lambda x: Step(x, **last), sums, dtype=dtype)
    multipliers, shifts = np.broadcast_arrays(how.multiplier, how.shift, sums.shape[-1] * [0])[:2]
    factors = {
        shift: Tensor("factor", shifts.shape, sums.dtype, np.where(shifts == shift, multipliers, 0))
        for shift in np.unique(shifts).tolist()
    }

    def scaled(x: Tensor, *_: Tensor) -> Step:
        steps = [Step(x, 0, by, shift, rounding=how.rounding) for shift, by in factors.items()]
        total = steps[0]
        for step in steps[1:]:
            total = Step(total, bias=step)
        return Step(total, **last)

    return out.each(scaled, sums, *factors.values(), dtype=dtype)
