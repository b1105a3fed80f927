"""Which of a graph's operators matter, and the order in which they can be imported."""

from graphlib import CycleError, TopologicalSorter

import onnx

from .reader import damaged


def live_nodes(graph: onnx.GraphProto) -> list[int]:
    """The numbers of the operators that the outputs need, each after those that it reads."""
    nodes = graph.node
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    known = {"", *(each.name for each in graph.initializer), *(each.name for each in graph.input)}
    written = [name for node in nodes for name in node.output if name]
    if len(makers) < len(written) or known & makers.keys():
        raise damaged("a tensor is given two values")
    reads: dict[int, list[int]] = {}
    wanted = [end.name for end in graph.output]
    while wanted:
        if (name := wanted.pop()) not in known and name not in makers:
            raise damaged(f"tensor {name!r} has no value")
        if name in makers and (number := makers[name]) not in reads:
            reads[number] = [makers[each] for each in nodes[number].input if each in makers]
            wanted += nodes[number].input
    # Files are mostly in order, but onnxruntime does not insist on it. An operator that reads a
    # later one waits for the next sweep through the file.
    sweeps: dict[int, int] = {}
    try:
        for number in TopologicalSorter(reads).static_order():
            sweeps[number] = max((sweeps[n] + (n > number) for n in reads[number]), default=0)
    except CycleError as error:
        raise damaged("its operators form a cycle") from error
    return sorted(sweeps, key=lambda number: (sweeps[number], number))
