"""The user's changes to a model: inputs held at a value, and other outputs."""

from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np
import onnx

from systolica_hdl.errors import unknown

from ..constants import held_value
from .reader import element_type, model_inputs
from .sizes import symbolic_shape


def hold_inputs(
    model: onnx.ModelProto, constants: Mapping[str, np.ndarray], sizes: Mapping[str, int]
) -> None:
    """An input that has an initializer is a constant. Old files list their weights that way."""
    inputs = {x.name: x for x in model_inputs(model)}
    for name, value in constants.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        declared = inputs[name].type.tensor_type
        shape = [sizes.get(k) if isinstance(k, str) else k for k in symbolic_shape(inputs[name])]
        known = shape if declared.HasField("shape") else value.shape
        held = held_value(name, value, element_type(declared.elem_type), known)
        model.graph.initializer.append(onnx.numpy_helper.from_array(held, name))


def end_at(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Make these tensors the outputs. The importer leaves out what they do not need."""
    graph = model.graph
    tensors = {name: None for node in graph.node for name in node.output if name}
    declared = {each.name: each for each in (*graph.value_info, *graph.output)}
    outputs = []
    for name in dict.fromkeys(names):
        if name not in tensors:
            raise unknown("tensor", name, tensors)
        outputs.append(copy(declared.get(name, onnx.ValueInfoProto(name=name))))
    del graph.output[:]
    graph.output.extend(outputs)
