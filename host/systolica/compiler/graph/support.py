"""What a graph needs that a chip may lack, all put in one refusal."""

from collections import defaultdict

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError

from ...ir import Graph, is_float, refusal
from ...ops.movement import IndexedLoad
from ...ops.product import ArrayProduct
from .simplify import remove_dead_nodes

_FLOATS = "For floats, use --config v5e-mini, or set bfloat16=true."
_QUANTIZE = (
    "Or quantize the float model with sample inputs:"
    " systolica quantize MODEL.onnx --input SAMPLES.npy --output INT8.onnx"
)
_CONVERT_AGAIN = (
    "Or convert it again with full-integer quantization: give the TFLite converter a"
    " representative dataset and TFLITE_BUILTINS_INT8."
)

Problems = dict[str, list[str]]
"""For each problem, the layers that have it."""


def _listed(graph: Graph, reasons: dict[str, str]) -> Problems:
    problems = defaultdict(list)
    for layer, reason in reasons.items():
        problems[f"{graph.layers.get(layer, 'layer')}: {reason}"].append(layer)
    return problems


def float_layers(graph: Graph, reason: str = "it computes in floats") -> Problems:
    nodes = remove_dead_nodes(graph).nodes
    floats = (node for node in nodes if any(is_float(x.dtype) for x in (*node.inputs, node.output)))
    return _listed(graph, {node.layer: reason for node in floats})


def require_supported(graph: Graph, config: Config) -> None:
    """`graph` is of primitives."""
    reasons, remedies = {}, {}
    for node in graph.nodes:
        if isinstance(node.op, ArrayProduct) and not config.wide_operands:
            for role, x in zip(("inputs", "weights"), node.inputs, strict=False):
                if x.dtype.itemsize > 1 and not is_float(x.dtype):
                    reasons[node.layer] = (
                        f"it has {x.dtype} {role}, and this chip multiplies 8 bits"
                    )
                    remedies["wide_operands"] = "For 16-bit operands, set wide_operands=true."
        computes_indices = isinstance(node.op, IndexedLoad) and not node.inputs[1].is_constant
        if computes_indices and not config.scalar_unit:
            reasons[node.layer] = "it computes its indices, which takes the scalar unit"
            remedies["scalar_unit"] = "For computed indices, set scalar_unit=true."
    problems = _listed(graph, reasons)
    if not config.bfloat16 and (
        floats := float_layers(graph, "it computes in floats, and this chip cannot")
    ):
        problems |= floats
        remedies["bfloat16"] = (
            f"{_FLOATS}\n{_CONVERT_AGAIN if graph.runtime.is_tflite else _QUANTIZE}"
        )
    if problems:
        raise SystolicaError(refusal(problems, "\n".join(remedies.values())))
