"""Which operators of a float model need correctly rounded quotients and roots.

Those take several times the steps of the approximations, so a look ahead from each operator finds
out whether anything can tell the difference. docs/floats.md gives the rules to users.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum

import onnx

from .layer import Layer

_DECISIONS = {
    *("ArgMax", "CastLike", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less"),
    *("LessOrEqual", "Round", "Sign"),
}
_PRODUCTS = {"Conv", "FusedMatMul", "Gemm", "MatMul"}
_APPROXIMATIONS = {
    *("BiasGelu", "Erf", "FastGelu", "Gelu", "InstanceNormalization", "LayerNormalization"),
    *("LogSoftmax", "Sigmoid", "SkipLayerNormalization", "Softmax", "Softplus", "Tanh"),
}
_FLOAT_TYPES = {
    getattr(onnx.TensorProto, name) for name in ("BFLOAT16", "DOUBLE", "FLOAT", "FLOAT16")
}


class _Reader(IntEnum):
    """The most demanding thing that a tensor reaches."""

    TOLERANT = 0
    OUTPUT = 1
    DECISION = 2  # a rounding, a cast or a comparison, where the last bit can change everything


def mark_exact(layers: Sequence[Layer], inputs: Iterable[str], outputs: Iterable[str]) -> None:
    """Set `exact` on each of `layers`, which are in an order in which they can run."""
    nodes = [layer.node for layer in layers]
    computed = _computed(nodes, inputs)
    normalizers = _normalizers(nodes, computed)
    readers = defaultdict(lambda: _Reader.TOLERANT, dict.fromkeys(outputs, _Reader.OUTPUT))
    for layer in reversed(layers):
        node, kind = layer.node, layer.node.op_type
        reader = max(readers[name] for name in node.output)
        reads_normalizer = not normalizers.isdisjoint(node.input)
        normalizes = reads_normalizer and normalizers.isdisjoint(node.output)
        if reader == _Reader.OUTPUT and (normalizes or kind in _APPROXIMATIONS):
            reader = _Reader.TOLERANT
        # The reciprocal of an arbitrary divisor may underflow, which no reader tolerates.
        any_divisor = kind == "Div" and any(
            name in computed and name not in normalizers for name in node.input[1:]
        )
        layer.exact = reader != _Reader.TOLERANT or any_divisor
        if _decides(node):
            reader = _Reader.DECISION
        # A product rounds its two operands to bfloat16, and Shape reads no elements.
        unaffected = 2 if kind in _PRODUCTS or kind == "Shape" else 0
        for name in node.input[unaffected : 1 if kind == "CastLike" else None]:
            readers[name] = max(readers[name], reader)


def _decides(node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return any(each.name == "to" and each.i not in _FLOAT_TYPES for each in node.attribute)
    return node.op_type in _DECISIONS


def _computed(nodes: Sequence[onnx.NodeProto], inputs: Iterable[str]) -> set[str]:
    """The tensors that depend on the inputs' elements."""
    computed = set(inputs)
    for node in nodes:
        operands = node.input[:1] if node.op_type == "CastLike" else node.input
        if node.op_type != "Shape" and not computed.isdisjoint(operands):
            computed.update(filter(None, node.output))
    return computed


def _normalizers(nodes: Sequence[onnx.NodeProto], computed: set[str]) -> set[str]:
    """The tensors that a decomposed softmax or normalization scales by.

    A softmax's is a sum of exponentials. A normalization's is computed from means and constants
    alone, with an epsilon and a square root on the way.
    """
    exponentials = {name for node in nodes if node.op_type == "Exp" for name in node.output}
    normalizers: set[str] = set()
    since_mean: dict[str, set[str]] = {}  # the operators between the means and each statistic
    for node in nodes:
        operands = computed.intersection(node.input)
        sums_exponentials = node.op_type == "ReduceSum" and operands & exponentials
        if sums_exponentials or (node.op_type == "Reciprocal" and operands & normalizers):
            normalizers.update(filter(None, node.output))
        elif node.op_type == "ReduceMean":
            since_mean |= {name: set() for name in node.output}
        elif operands and operands <= since_mean.keys():
            kinds = {node.op_type}.union(*(since_mean[name] for name in operands))
            since_mean |= dict.fromkeys(filter(None, node.output), kinds)
            if "Add" in kinds and kinds & {"Sqrt", "Pow"}:
                normalizers.update(filter(None, node.output))
    return normalizers
