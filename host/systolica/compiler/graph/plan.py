"""Which axes of a mesh split what: from a user's partitions, or else by a cost model."""

import fnmatch
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError, unknown

from ...ir import Graph, Node
from ...ops.movement import IndexedLoad, Reshape
from ...ops.vector import VectorProgram
from ...runtime.mesh import Axes, Mesh, Partitions, PartitionSpec
from .simplify import macs
from .splits import Regions, is_dense_layer

_HOP_CYCLES = 100
"""About what a chip takes to pass a piece on, beside the link's latency."""
_CYCLES_OF_AN_OP = 2
"""For each vector: most ops fetch two operands."""


@dataclass(frozen=True)
class Plan:
    """`examples` splits the first axis of every end, and `channels` the last axis of those named.
    `weights` splits a layer's input and output channels, or a table's rows and columns."""

    examples: Axes = ()
    channels: dict[str, Axes] = field(default_factory=dict)
    weights: dict[str, tuple[Axes, Axes]] = field(default_factory=dict)


def is_table_lookup(node: Node) -> bool:
    """Whether it takes rows of a constant matrix at computed indices, as an embedding does."""
    if not isinstance(node.op, IndexedLoad) or node.op.axis:
        return False
    table, indices = node.inputs
    return table.is_constant and table.rank == 2 and not indices.is_constant


def dense_layers(graph: Graph) -> list[Node]:
    return list(filter(is_dense_layer, graph.nodes))


def given_plan(graph: Graph, mesh: Mesh, partitions: Partitions) -> Plan:
    ends = {port.name: port.tensor for port in (*graph.inputs, *graph.outputs)}
    layers = [*dense_layers(graph), *filter(is_table_lookup, graph.nodes)]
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
    the output channels of each layer that gains by it, or of all if they would not fit a chip.

    Where it is quicker, layers keep their outputs split up to others that are split by their
    inputs, as attention does by heads. One all-reduce then replaces their gathers.
    """
    axes = mesh.axes(mesh.axis_names)
    choices = [c for n in range(len(axes) + 1) for c in itertools.combinations(axes, n)]
    layers = dense_layers(graph)
    tables = list(filter(is_table_lookup, graph.nodes))
    size = sum({node.inputs[1]: _weight_bytes(node) for node in layers}.values())
    size += sum(table.stored.nbytes for table in {node.inputs[0] for node in tables})

    def fits(chips: int) -> bool:
        return size <= chips * config.memory_bytes * 3 / 4

    usable = [c for c in choices if mesh.count(c) <= examples and fits(mesh.size // mesh.count(c))]
    across = max(usable, key=mesh.count, default=())
    free = [c for c in choices if not set(c) & set(across)]
    costs, last = _Costs(mesh, config), {port.tensor for port in graph.outputs}

    def alone(node: Node, split: Axes) -> float:
        if not fits(1):
            return -mesh.count(split)
        return costs.product(node, (), split) + costs.gather(node, split) * (
            node.output not in last
        )

    weights: dict[str, tuple[Axes, Axes]] = {}
    for node in layers:
        usable = [c for c in free if mesh.count(c) <= node.output.shape[-1]]
        weights[node.layer] = (), min(usable, key=partial(alone, node))
    if not fits(1):
        rows = max(free, key=mesh.count)
        return Plan(across, {}, weights | {node.layer: (rows, ()) for node in tables})

    regions, paired = Regions(graph), set[Node]()
    for split in sorted(filter(None, free), key=mesh.count, reverse=True):
        for end, (starts, between) in _pairs(layers, regions, mesh.count(split)).items():
            apart = sum(alone(node, weights[node.layer][1]) for node in (*starts, end))
            together = sum(costs.product(node, (), split) for node in starts)
            together += costs.product(end, split, ()) + costs.all_reduce(end, split)
            saved = sum(map(costs.unsplit, between)) * (1 - 1 / mesh.count(split))
            if together - saved < apart and paired.isdisjoint((*starts, end)):
                weights |= {node.layer: ((), split) for node in starts} | {end.layer: (split, ())}
                paired.update((*starts, end))
    return Plan(across, {}, weights)


def _pairs(
    layers: Sequence[Node], regions: Regions, chips: int
) -> dict[Node, tuple[list[Node], set[Node]]]:
    """For each layer at which split outputs end, the layers that make them and the nodes between.

    Those with the most nodes between come first, since a layer can be in only one pair.
    """
    found: dict[Node, tuple[list[Node], set[Node]]] = {}
    for node in layers:
        if (region := regions.after(node, chips)) and len(set(region.ends)) == 1:
            starts, between = found.setdefault(region.ends[0], ([], set()))
            starts.append(node)
            between.update(region.nodes)
    return dict(sorted(found.items(), key=lambda item: -len(item[1][1])))


@dataclass(frozen=True)
class _Costs:
    """Rough cycles of a chip's work and of its exchanges."""

    mesh: Mesh
    config: Config

    def product(self, node: Node, down: Axes, across: Axes) -> float:
        config, outputs = self.config, node.output.shape[-1]
        columns = config.lanes * -(-outputs // (self.mesh.count(across) * config.lanes))
        work = macs(node) / outputs * columns / config.cells
        fetch = _weight_bytes(node) / self.mesh.count(across) / config.port_rate
        return max(work, fetch) / self.mesh.count(down)

    def unsplit(self, node: Node) -> float:
        """A node that is not a dense layer, on one chip."""
        ops = len(node.op.result.in_order()) if isinstance(node.op, VectorProgram) else 1
        vectors = 0 if isinstance(node.op, Reshape) else node.output.size / self.config.lanes
        return macs(node) / self.config.cells + _CYCLES_OF_AN_OP * ops * vectors

    def gather(self, node: Node, split: Axes, element_bytes: int = 0) -> float:
        size = node.output.size * (element_bytes or node.output.dtype.itemsize)
        hops = sum(self.mesh.count((axis,)) - 1 for axis in split)
        on_the_wire = size * (1 - 1 / self.mesh.count(split)) / self.config.link_bytes_per_cycle
        return on_the_wire + hops * (self.config.link_latency_cycles + _HOP_CYCLES)

    def all_reduce(self, node: Node, split: Axes) -> float:
        """The sums have 32 bits, and are scattered and then gathered."""
        return 2 * self.gather(node, split, 4)


def _weight_bytes(node: Node) -> int:
    return node.inputs[1].size * min(node.inputs[1].dtype.itemsize, 2)


def describe(plan: Plan, mesh: Mesh) -> str:
    split = [mesh.count(a + b) for a, b in plan.weights.values() if a + b]
    parts = [f"examples are split {mesh.count(plan.examples)} ways"] * bool(plan.examples)
    if split:
        layers = f"{len(split)} layer{'s' * (len(split) > 1)}"
        parts.append(f"the weights of {layers} are split up to {max(split)} ways")
    return " and ".join(parts) or "nothing is split, so all chips do the same work"
