"""What a graph needs that a chip may lack, put in one refusal with the graph's own problems."""

from collections.abc import Iterator

from systolica_hdl.config import Config

from ...ir import Graph, Node, Problem, Refusal, is_float
from ...ops.cache import DynamicSlice, DynamicUpdateSlice, Scan
from ...ops.fused_attention import FusedAttention
from ...ops.movement import IndexedLoad
from ...ops.product import ArrayProduct
from .simplify import remove_dead_nodes

_IN_FLOATS = "it computes in floats, and this chip cannot"
_FLOAT_PRODUCT = "it multiplies floats on the array, and this chip's cells are integers"
_FLOATS = "For floats, use --config v5e-mini, or set bfloat16=true."
_QUANTIZE = (
    "Or quantize the float model with sample inputs:"
    " systolica quantize MODEL.onnx --input SAMPLES.npy --output INT8.onnx"
)
_CONVERT_AGAIN = (
    "Or convert it again with full-integer quantization: give the TFLite converter a"
    " representative dataset and TFLITE_BUILTINS_INT8."
)
_WIDE_OPERANDS = "For 16-bit operands, use --config edge-64, or set wide_operands=true."
_SCALAR_UNIT = "For computed indices, use --config v5e-mini, or set scalar_unit=true."


def _has_floats(node: Node) -> bool:
    return any(is_float(x.dtype) for x in (*node.inputs, node.output))


def float_layers(graph: Graph) -> list[str]:
    nodes = remove_dead_nodes(graph).nodes
    return list(dict.fromkeys(node.layer for node in nodes if _has_floats(node)))


def _lacks(node: Node, graph: Graph, config: Config) -> Iterator[tuple[str, str]]:
    """Each reason why the chip cannot run a primitive, with its remedy."""
    multiplies = isinstance(node.op, ArrayProduct | FusedAttention)
    has_them = config.bfloat16 if multiplies else config.has_float_lanes
    if not has_them and _has_floats(node):
        otherwise = _CONVERT_AGAIN if graph.runtime.is_tflite else _QUANTIZE
        cause = graph.float_causes.get(node.layer)
        reason = f"{cause}, and this chip has no floats" if cause else _IN_FLOATS
        reason = _FLOAT_PRODUCT if config.has_float_lanes else reason
        yield reason, f"{_FLOATS}\n{otherwise}"
    if isinstance(node.op, ArrayProduct) and not config.wide_operands:
        for role, x in zip(("inputs", "weights"), node.inputs, strict=False):
            if x.dtype.itemsize > 1 and not is_float(x.dtype):
                yield f"it has {x.dtype} {role}, and this chip multiplies 8 bits", _WIDE_OPERANDS
    computes_indices = isinstance(node.op, IndexedLoad) and not node.inputs[1].is_constant
    computes_indices |= isinstance(node.op, DynamicSlice | DynamicUpdateSlice | Scan)
    if computes_indices and not config.scalar_unit:
        yield "it computes its indices, which takes the scalar unit", _SCALAR_UNIT


def require_supported(graph: Graph, config: Config | None) -> None:
    """Refuse a graph of primitives that has problems, or that this chip cannot run."""
    problems = list(graph.problems)
    for node in remove_dead_nodes(graph).nodes if config else ():
        assert config
        operator = graph.layers.get(node.layer, node.op.name)
        problems += (Problem(node.layer, operator, *lack) for lack in _lacks(node, graph, config))
    if graph.float_causes:  # the other layers' floats follow from those
        problems.sort(key=lambda problem: problem.layer not in graph.float_causes)
    if problems:
        raise Refusal(problems)
