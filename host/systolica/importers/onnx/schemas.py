"""What the standard says of any operator: the forms that it may take, and its results' types."""

from collections.abc import Mapping

import numpy as np
import onnx

from ...ir import Unsupported, require
from .layer import Layer
from .reader import element_type

_MODERN_OPSET = 7  # from here on operators broadcast as numpy does, and infer unless told to train
_EMPTY_GRAPH = onnx.GraphProto(name="subgraph")
_FIXED_TYPES = {"tensor(bool)": np.dtype(bool), "tensor(int64)": np.dtype(np.int64)}


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    """None for an operator that is not the standard's, as onnxruntime's own are not."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    if domain not in opsets or not onnx.defs.has(node.op_type, opsets[domain], domain):
        return None
    return onnx.defs.get_schema(node.op_type, opsets[domain], domain)


def tensor_type(layer: Layer, index: int) -> onnx.TypeProto:
    """Of an input, as the standard's library takes it."""
    if (x := layer.given(index)) is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(layer.declared_type(index))
    return onnx.helper.make_tensor_type_proto(code, x.shape)


def result_type(layer: Layer, index: int) -> np.dtype | None:
    """The model's type for an output, if that follows from the inputs' types or is a cast's."""
    if layer.node.op_type == "Cast":
        return element_type(layer.attribute("to", 0))
    if (schema := schema_of(layer.node, {"": layer.opset})) is None:
        return None
    result = schema.outputs[min(index, len(schema.outputs) - 1)]
    if not result.is_homogeneous:  # as a subgraph's results
        return None
    for position, formal in enumerate(schema.inputs):
        if formal.type_str == result.type_str and layer.given(position) is not None:
            return layer.declared_type(position)
    return _FIXED_TYPES.get(min(result.types)) if len(result.types) == 1 else None


def check(layer: Layer) -> None:
    """Refuse a form that the operator's entry would misread."""
    node, opset = layer.node, layer.opset
    if (schema := schema_of(node, {"": opset})) is None or schema.deprecated:
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset}
    plain = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for each in node.attribute:  # a subgraph's operators are checked when they are reached
        empty = onnx.helper.make_attribute(each.name, _EMPTY_GRAPH) if each.HasField("g") else None
        plain.attribute.append(empty or each)
    try:
        onnx.checker.check_node(plain, context)
    except (onnx.checker.ValidationError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise Unsupported(f"it does not follow operator set {opset}: {reason}") from error
    if opset < _MODERN_OPSET:
        names = schema.attributes
        require("is_test" not in names or layer.attribute("is_test", 0), "it is in training mode")
        aligned = layer.attribute("broadcast", 0) and any(a.name == "axis" for a in node.attribute)
        require(not aligned, f"it broadcasts as before operator set {_MODERN_OPSET}")
