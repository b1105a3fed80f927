"""What the standard asks of any operator, so that no entry meets a form that it would misread."""

import onnx

from ...ir import Unsupported, require
from .layer import Layer
from .reader import kind_of

_MODERN_OPSET = 7  # from here on operators broadcast as numpy does, and infer unless told to train


def check(layer: Layer) -> None:
    node, opset = layer.node, layer.opset
    if not onnx.defs.has(kind_of(node), opset):  # as onnxruntime's own operators
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset}
    plain = onnx.NodeProto(
        op_type=node.op_type, input=node.input, output=node.output, attribute=node.attribute
    )
    try:
        onnx.checker.check_node(plain, context)
    except (onnx.checker.ValidationError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise Unsupported(f"it does not follow operator set {opset}: {reason}") from error
    if opset < _MODERN_OPSET:
        names = onnx.defs.get_schema(node.op_type, opset).attributes
        require("is_test" not in names or layer.attribute("is_test", 0), "it is in training mode")
        aligned = layer.attribute("broadcast", 0) and any(a.name == "axis" for a in node.attribute)
        require(not aligned, f"it broadcasts as before operator set {_MODERN_OPSET}")
