"""The ONNX standard's own test cases."""

import importlib

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases


def cases(modules):
    """Those of one node, by name. Importing an operator's module builds its cases, where
    `collect_testcases` would build all."""
    for module in modules:
        importlib.import_module(f"{node_cases.__name__}.{module.lower()}")
    kinds = {module.replace("_", "").lower() for module in modules}
    return {
        case.name: case
        for case in node_cases._NodeTestCases
        if len(nodes := case.model.graph.node) == 1
        and nodes[0].op_type.lower() in kinds
        and "_expanded" not in case.name
    }


def with_constants(case, varying=1):
    """The model with all inputs but the first few as constants, those inputs, and the outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, outputs = case.data_sets[0]
    for end, value in zip(model.graph.input[varying:], inputs[varying:], strict=True):
        is_proto = isinstance(value, onnx.TensorProto)
        tensor = value if is_proto else onnx.numpy_helper.from_array(np.asarray(value))
        model.graph.initializer.append(tensor)
        model.graph.initializer[-1].name = end.name
    arrays = [
        onnx.numpy_helper.to_array(y) if isinstance(y, onnx.TensorProto) else y for y in outputs
    ]
    return model, inputs[:varying], arrays
