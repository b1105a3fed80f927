"""One chip's part of a training step: forward, loss, backward and update.

The chips share out the examples, and also the weights with their optimizer's state. For that the
parameters are laid end to end in *buckets*, of which each chip keeps a shard. It gathers a bucket
just before the forward pass needs it. As soon as the backward pass has a bucket's gradients, they
are summed and scattered, and each chip updates its shard.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from systolica_hdl.errors import SystolicaError

from ..ir import FLOAT32, INT32, Builder, Graph, IOTensor, Shape, State, Tensor
from ..numerics import float_math
from ..numerics.float_math import from_integer
from ..ops.elementwise import MUL, SUB
from ..ops.indexing import OneHot
from ..ops.movement import Reshape, broadcast_to, concat, cut
from ..ops.reduce import ReduceSum
from ..ops.softmax import LogSoftmax
from ..ops.vector import compute
from ..runtime.mesh import Mesh
from .autodiff import Tape
from .optimizers import Optimizer, Updater

_BUCKETS = 8
_LEAST_BUCKET = 1 << 13
"""Fewer weights would spend more time in the links' latency than on the wire."""
_KINKED = {"Abs", "Clip", "LeakyRelu", "Max", "MaxPool", "Min", "PRelu", "ReduceMax", "ReduceMin"}
"""The operators whose derivative jumps."""


def _cross_entropy(builder: Builder, logits: Tensor, labels: Tensor) -> Tensor:
    """Classes lie along the last axis. An example with several labels has their mean."""
    axis, each = logits.rank - 1, logits.shape[0] / labels.size
    values = (builder.constant(value, FLOAT32) for value in (-each, 0))
    picks = builder.add(OneHot(logits.shape[axis], axis), labels, *values)
    return builder.add(MUL, builder.add(LogSoftmax(axis), logits), picks)


def _squared_error(builder: Builder, y: Tensor, targets: Tensor) -> Tensor:
    error = builder.add(SUB, y, targets)
    return builder.add(MUL, builder.add(MUL, error, error), builder.constant(0.5, FLOAT32))


LOSSES: dict[str, Callable[[Builder, Tensor, Tensor], Tensor]] = {
    "cross_entropy": _cross_entropy,
    "squared_error": _squared_error,
}
"""Each gives terms in the shape of the model's result, whose sum is the loss of all examples."""


@dataclass(frozen=True)
class Bucket:
    """Some parameters end to end, and then zeros up to a whole shard for each chip."""

    name: str
    shapes: Mapping[str, Shape]
    chips: int

    @cached_property
    def spans(self) -> dict[str, range]:
        bounds = itertools.accumulate(map(math.prod, self.shapes.values()), initial=0)
        return dict(
            zip(self.shapes, itertools.starmap(range, itertools.pairwise(bounds)), strict=True)
        )

    @property
    def shard(self) -> int:
        return -(-sum(map(len, self.spans.values())) // self.chips)

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        spans = self.spans.items()
        return {name: flat[at.start : at.stop].reshape(self.shapes[name]) for name, at in spans}

    def joined(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        flat = np.concatenate([values[name].ravel() for name in self.shapes], dtype=FLOAT32)
        return np.pad(flat, (0, self.shard * self.chips - len(flat)))


@dataclass(frozen=True)
class StepPlan:
    """A step on a `forward` graph, whose last inputs are the `parameters`. Its other inputs and its
    first output have some examples along their first axis, and each chip runs it `turns` times.

    A `precise` one computes the forward products before a kink with twice the bits. Otherwise their
    rounding turns some ReLUs on or off, each of which adds or drops a whole term of a gradient.
    """

    forward: Graph
    parameters: Sequence[str]
    turns: int
    loss: str
    optimizer: Optimizer
    mesh: Mesh
    precise: bool

    @cached_property
    def buckets(self) -> list[Bucket]:
        """In the order of their first use, so that the backward pass finishes them in turn."""
        names = {x.tensor: x.name for x in self.forward.inputs if x.name in self.parameters}
        used = dict.fromkeys(x for node in self.forward.nodes for x in node.inputs if x in names)
        least = max(sum(x.size for x in used) // _BUCKETS, _LEAST_BUCKET)
        groups: list[dict[str, Shape]] = []
        for x in used:
            if not groups or sum(map(math.prod, groups[-1].values())) >= least:
                groups.append({})
            groups[-1][names[x]] = x.shape
        return [Bucket(f"bucket{k}", group, self.mesh.size) for k, group in enumerate(groups)]

    def graph(self, chip: int) -> tuple[Graph, set[str]]:
        """A chip's graph, and the parameters that turn out to have no gradient.

        Its inputs are its examples, their `targets`, the `count` of examples on all chips together,
        and the `rate`. Its outputs are the mean `loss`, and its shard of each bucket's gradient.
        """
        return _StepBuilder(self, chip).finished()


class _StepBuilder(Tape):
    def __init__(self, plan: StepPlan, chip: int) -> None:
        super().__init__(plan.mesh, chip)
        self.plan, self.axes = plan, plan.mesh.axes(plan.mesh.axis_names)
        self.shards = {b.name: Tensor(b.name, (b.shard,), FLOAT32) for b in plan.buckets}
        self.parameters: dict[str, Tensor] = {}
        """Those that have been gathered."""

    def parameter(self, name: str) -> Tensor:
        if name not in self.parameters:
            bucket = next(bucket for bucket in self.plan.buckets if name in bucket.shapes)
            self.begin(f"{bucket.name}.all_gather", "ALL_GATHER")
            flat = self.all_gather(
                self.shards[bucket.name], [bucket.shard] * bucket.chips, self.axes
            )
            for each, span in bucket.spans.items():
                # A reshape even if it changes nothing, so that each is a tensor of its own.
                self.parameters[each] = self.add(
                    Reshape(bucket.shapes[each]), cut(self, flat, {0: span})
                )
            self.watched.update(self.parameters.values())
        return self.parameters[name]

    def predictions(self, examples: Mapping[str, Tensor]) -> Tensor:
        """The model's result for each turn's share of the examples."""
        forward, turns, results = self.plan.forward, self.plan.turns, []
        kinks = (index for index, node in enumerate(forward.nodes) if node.op.name in _KINKED)
        last_kink = max(kinks, default=0)
        for turn in range(turns):
            self.begin("examples", "Slice")
            values, names = {}, {x.tensor: x.name for x in forward.inputs}
            for x in (x for x in forward.inputs if x.name in examples):
                rows = range(turn * x.tensor.shape[0], (turn + 1) * x.tensor.shape[0])
                values[x.tensor] = cut(self, examples[x.name], {0: rows})
            for index, node in enumerate(forward.nodes):
                self.is_precise = self.plan.precise and index < last_kink
                values |= {
                    x: self.parameter(names[x])
                    for x in node.inputs
                    if x in names and x not in values
                }
                self.begin(node.layer, forward.layers.get(node.layer, node.op.name))
                made = self.add_all(node.op, *(values.get(x, x) for x in node.inputs))
                values.update(zip(node.outputs, made, strict=True))
            results.append(values.get(forward.outputs[0].tensor, forward.outputs[0].tensor))
        self.begin("loss", self.plan.loss.upper())
        return concat(self, results, 0)

    def finished(self) -> tuple[Graph, set[str]]:
        plan = self.plan
        examples = {
            x.name: replace(
                x,
                tensor=replace(
                    x.tensor, shape=(plan.turns * x.tensor.shape[0], *x.tensor.shape[1:])
                ),
            )
            for x in plan.forward.inputs
            if x.name not in plan.parameters
        }
        y = self.predictions({name: x.tensor for name, x in examples.items()})
        if y not in self.watched and not self.problems:
            raise SystolicaError(
                "the model's first output depends on no weight that can be trained"
            )
        targets = Tensor("targets", y.shape, FLOAT32)
        if plan.loss == "cross_entropy":
            targets = Tensor("targets", y.shape[:-1], INT32)
        count, rate = Tensor("count", (1,), INT32), Tensor("rate", (1,), FLOAT32)
        terms = LOSSES[plan.loss](self, y, targets)

        # A short batch has padding, which counts for nothing.
        rows = np.arange(y.shape[0]) + y.shape[0] * self.mesh.index(self.chip, self.axes)
        numbers = self.constant(rows.reshape(-1, *[1] * (y.rank - 1)), FLOAT32)
        total = compute(self, from_integer(count), FLOAT32)
        present = compute(self, float_math.less(numbers, total, 1.0), FLOAT32)
        share = compute(self, float_math.reciprocal(total), FLOAT32)
        seed = broadcast_to(self, present, y.shape)
        outputs, unused, states = self.learn(terms, seed, share, rate)

        self.begin("loss.all_reduce", "ALL_REDUCE")
        own = self.add(ReduceSum((0,)), self.flat(self.add(MUL, terms, present)))
        loss = self.add(MUL, self.all_reduce(own, self.axes), share)
        inputs = [*examples.values(), *map(IOTensor.of, (targets, count, rate))]
        ends = [IOTensor.of(loss, "loss"), *outputs]
        return self.graph(inputs, ends, states=states, free_layout=True), unused

    def learn(
        self, terms: Tensor, gradient: Tensor, share: Tensor, rate: Tensor
    ) -> tuple[list[IOTensor], set[str], tuple[State, ...]]:
        """Add the backward pass and the updates. `share` turns sums over the examples into means.

        Returns the gradients' shards, the parameters that have none, and the states.
        """
        self.begin("optimizer", self.plan.optimizer.name.upper())
        updater, outputs = Updater(self, self.plan.optimizer, rate), []
        names, gradients = {x: name for name, x in self.parameters.items()}, {}
        for parameter, whole in self.backward(terms, gradient, list(names)):
            gradients[name := names[parameter]] = whole
            bucket = next(bucket for bucket in self.plan.buckets if name in bucket.shapes)
            if gradients.keys() >= bucket.shapes.keys():
                self.begin(f"{bucket.name}.reduce_scatter", "REDUCE_SCATTER")
                flat = concat(self, [self.flat(gradients[each]) for each in bucket.shapes], 0)
                sizes = [bucket.shard] * bucket.chips
                shard = self.reduce_scatter(self.flat(flat, sum(sizes)), sizes, self.axes)
                self.begin(f"{bucket.name}.update", self.plan.optimizer.name.upper())
                shard = self.add(MUL, shard, share)
                updater.update(self.shards[bucket.name], shard)
                outputs.append(IOTensor.of(shard, bucket.name))
        return outputs, set(self.plan.parameters) - gradients.keys(), tuple(updater.states)
