"""Which axes of a mesh split what: from a user's partitions, or else by a cost model."""

import fnmatch
import itertools
import math
from dataclasses import dataclass, field

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError, unknown

from ...ir import Graph, Node, Role
from ...ops.product import ArrayProduct
from ...runtime.mesh import Axes, Mesh, Partitions, PartitionSpec
from .simplify import macs

_HOP_CYCLES = 100
"""About what a chip takes to pass a piece on, beside the link's latency."""


@dataclass(frozen=True)
class Plan:
    """`examples` splits the first axis of every end, and `channels` the last axis of those named.
    `weights` splits a layer's input channels and its output channels."""

    examples: Axes = ()
    channels: dict[str, Axes] = field(default_factory=dict)
    weights: dict[str, tuple[Axes, Axes]] = field(default_factory=dict)


def is_dense_layer(node: Node) -> bool:
    """Whether it multiplies by constant weights that join every input channel to every output."""
    if not isinstance(node.op, ArrayProduct) or node.inputs[0].is_constant:
        return False
    return node.op.has_weights(*node.inputs) and Role.SUMMED in node.op.roles(*node.inputs)[1]


def dense_layers(graph: Graph) -> list[Node]:
    return list(filter(is_dense_layer, graph.nodes))


def given_plan(graph: Graph, mesh: Mesh, partitions: Partitions) -> Plan:
    ends = {port.name: port.tensor for port in (*graph.inputs, *graph.outputs)}
    layers = dense_layers(graph)
    firsts, channels, weights = set(), {}, dict[str, tuple[Axes, Axes]]()
    for name, spec in partitions.items():
        axes = [mesh.axes(names) for names in ([spec] if isinstance(spec, str) else spec)]
        is_end = name in ends
        rank = len(ends[name].shape) if is_end else 2
        about = f"{name!r} has {PartitionSpec(*spec)}"
        if len(axes) > rank:
            raise SystolicaError(f"{about}, and only {rank} axes")
        axes += [()] * (max(rank, 2) - len(axes))
        if set(axes[0]) & set(axes[-1]) or any(axes[1:-1]):
            raise SystolicaError(f"{about}; split only its first and last axes, by different ones")
        if is_end:
            firsts.add(axes[0])
            channels[name] = axes[-1]
            if axes[-1] and mesh.count(axes[-1]) > ends[name].shape[-1]:
                raise SystolicaError(f"{about}, and its last axis is shorter than that")
            continue
        named = [n for n in layers if n.layer == name or fnmatch.fnmatchcase(n.layer, name)]
        if not named:
            known = [*ends, *(node.layer for node in layers)]
            raise unknown("input, output or layer with weights", name, known)
        weights |= {node.layer: (axes[0], axes[1]) for node in named}
    if len(firsts) > 1:
        raise SystolicaError("the inputs and outputs must all split their first axis alike")
    plan = Plan(firsts.pop() if firsts else (), channels, weights)
    used = {a for axes in (*channels.values(), *itertools.chain(*weights.values())) for a in axes}
    for axis in used.intersection(plan.examples):
        raise SystolicaError(
            f"the mesh axis {mesh.axis_names[axis]!r} splits the examples, so it cannot split "
            "weights or channels too"
        )
    return plan


def chosen_plan(graph: Graph, examples: int, mesh: Mesh, config: Config) -> Plan:
    """Examples need no exchange, so they get as many chips as they can use. The other axes split
    the output channels of each layer that gains by it, or of all if they would not fit a chip."""
    axes = mesh.axes(mesh.axis_names)
    choices = [c for n in range(len(axes) + 1) for c in itertools.combinations(axes, n)]
    layers = dense_layers(graph)
    size = sum({node.inputs[1]: _weight_bytes(node) for node in layers}.values())

    def fits(chips: int) -> bool:
        return size <= chips * config.memory_bytes * 3 / 4

    usable = [c for c in choices if mesh.count(c) <= examples and fits(mesh.size // mesh.count(c))]
    across = max(usable, key=mesh.count, default=())
    last = {port.tensor for port in graph.outputs}

    def cycles(node: Node, split: Axes) -> float:
        count, outputs = mesh.count(split), node.output.shape[-1]
        columns = config.lanes * -(-outputs // (count * config.lanes))
        work = macs(node) / outputs * columns / config.peak_macs
        fetch = _weight_bytes(node) / count / config.port_rate
        gathered = math.prod(node.output.shape) * node.output.dtype.itemsize * (1 - 1 / count)
        hops = sum(mesh.count((axis,)) - 1 for axis in split)
        exchange = gathered / config.link_bytes_per_cycle
        exchange += hops * (config.link_latency_cycles + _HOP_CYCLES)
        return max(work, fetch) + exchange * (node.output not in last) if fits(1) else -count

    weights: dict[str, tuple[Axes, Axes]] = {}
    for node in layers:
        free = (c for c in choices if not set(c) & set(across))
        costs = {c: cycles(node, c) for c in free if mesh.count(c) <= node.output.shape[-1]}
        weights[node.layer] = (), min(costs, key=costs.__getitem__)
    return Plan(across, {}, weights)


def _weight_bytes(node: Node) -> int:
    return node.inputs[1].size * min(node.inputs[1].dtype.itemsize, 2)


def describe(plan: Plan, mesh: Mesh) -> str:
    split = [mesh.count(a + b) for a, b in plan.weights.values() if a + b]
    parts = [f"examples are split {mesh.count(plan.examples)} ways"] * bool(plan.examples)
    if split:
        layers = f"{len(split)} layer{'s' * (len(split) > 1)}"
        parts.append(f"the weights of {layers} are split up to {max(split)} ways")
    return " and ".join(parts) or "nothing is split, so all chips do the same work"
