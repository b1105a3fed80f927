"""Which of a graph's operators matter, and the order in which they can be imported."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx

from .reader import damaged


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from the graphs around them."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        wanted = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*wanted, *(y.name for y in graph.output)) if name not in own]
    return names


def live_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], known: ChainMap[str, Any]
) -> list[int]:
    """The numbers of the operators that the outputs need, each after those that it reads.

    `known` has the graph's own inputs and constants first, and then those of the graphs around it.
    """
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    written = [name for node in nodes for name in node.output if name]
    if len(makers) < len(written) or known.maps[0].keys() & makers.keys():
        raise damaged("a tensor is given two values")
    reads: dict[int, list[int]] = {}
    wanted = list(outputs)
    while wanted:
        if (name := wanted.pop()) and name not in makers and name not in known:
            raise damaged(f"tensor {name!r} has no value")
        if name in makers and (number := makers[name]) not in reads:
            made = [each for each in names_read(nodes[number]) if each in makers]
            reads[number] = [makers[each] for each in made]
            wanted += [*nodes[number].input, *made]
    # Files are mostly in order, but onnxruntime does not insist on it. An operator that reads a
    # later one waits for the next sweep through the file.
    sweeps: dict[int, int] = {}
    try:
        for number in TopologicalSorter(reads).static_order():
            sweeps[number] = max((sweeps[n] + (n > number) for n in reads[number]), default=0)
    except CycleError as error:
        raise damaged("its operators form a cycle") from error
    return sorted(sweeps, key=lambda number: (sweeps[number], number))
