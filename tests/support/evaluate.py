"""The integers that the chip must give for a graph: the interpreter's, for its primitives."""

from systolica.compiler.graph.batching import batched
from systolica.compiler.pipeline import to_primitives
from systolica.ir.interpreter import interpret, interpret_outputs


def primitives(graph, batch=1):
    return batched(to_primitives(graph), batch)


def evaluate_layers(graph, *inputs):
    """Each layer's output, which is that of its last node, keyed by the layer's name."""
    values = interpret(graph := primitives(graph), *inputs)
    return {node.layer: values[node.output] for node in graph.nodes}


def evaluate_outputs(graph, *inputs):
    """The outputs, with inputs and outputs in the types that the user sees."""
    return interpret_outputs(primitives(graph), *inputs)
