"""The ONNX standard's own test cases."""

import importlib
import pkgutil
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases

MODULES = [
    module.name
    for module in pkgutil.iter_modules(node_cases.__path__)
    if not module.ispkg and not module.name.startswith("_")
]
"""There is one for each operator."""


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]

    def with_constants(self, computed):
        """The model with all inputs but the first few as initializers."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for x, value in list(zip(model.graph.input, self.inputs, strict=True))[computed:]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, x.name))
        return model


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


@cache
def cases(module):
    """Those that have inputs, and no sequences, optionals or empty outputs.

    Importing a module builds its cases, which takes seconds for some.
    """
    before = len(node_cases._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{node_cases.__name__}.{module}")
    found = []
    for case in node_cases._NodeTestCases[before:]:
        graph = case.model.graph
        of_tensors = all(x.type.HasField("tensor_type") for x in (*graph.input, *graph.output))
        if graph.input and of_tensors and "_expanded" not in case.name:
            inputs, outputs = ([*map(_array, values)] for values in case.data_sets[0])
            if all(y.size for y in outputs):
                found.append(Case(case.name, case.model, inputs, outputs))
    return found
