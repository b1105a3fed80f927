"""The user's changes to a model: inputs held at a value, and other outputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from systolica_hdl.errors import SystolicaError, unknown

from ..constants import held_value
from .reader import FileModel, FileOperator

_HOLDABLE = ("bool", "int8", "uint8", "int16", "int32", "int64", "float32")


def tensor_names(model: FileModel) -> list[str]:
    """Each tensor's name, or its number if it has none of its own."""
    counts = Counter(tensor.name for tensor in model.tensors)
    names = (tensor.name if counts[tensor.name] == 1 else "" for tensor in model.tensors)
    return [name or str(index) for index, name in enumerate(names)]


def with_inputs_held(model: FileModel, constants: Mapping[str, np.ndarray]) -> FileModel:
    tensors, inputs = list(model.tensors), dict(model.inputs)
    for name, value in constants.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        declared = tensors[inputs[name]]
        if declared.type not in _HOLDABLE or min(declared.shape, default=0) < 0:
            raise SystolicaError(f"the input {name!r} is {declared.type} of shape {declared.shape}")
        held = held_value(name, value, np.dtype(declared.type).newbyteorder("<"), declared.shape)
        tensors[inputs[name]] = replace(declared, content=held.ravel().view(np.uint8))
    left = [(name, index) for name, index in model.inputs if name not in constants]
    if constants and not left:
        raise SystolicaError("all of its inputs are held at a value; leave one as an input")
    return replace(model, tensors=tensors, inputs=left)


def ended_at(model: FileModel, wanted: Sequence[str]) -> FileModel:
    """With these tensors as its outputs, by name or by number, and only the operators they need."""
    names = tensor_names(model)
    made = [index for operator in model.operators for index in operator.outputs]
    known = {str(index): index for index in made} | {names[index]: index for index in made}
    for name in wanted:
        if name not in known:
            raise unknown("tensor", name, [names[index] for index in made])
    outputs = list(dict.fromkeys(known[name] for name in wanted))

    def ancestors(roots: set[int]) -> set[int]:
        for operator in reversed(model.operators):
            if not roots.isdisjoint(operator.outputs):
                roots.update(operator.inputs, operator.outputs)
        return roots

    # An operator with no output sets variables. An assignment stays if its variable is still read.
    handles = (op for op in model.operators if op.kind == "VAR_HANDLE")
    variables = {index: op.variable_name for op in handles for index in op.outputs}
    needed, size = ancestors(set(outputs)), 0
    setters: list[FileOperator] = []
    while size < len(needed):
        size, read = len(needed), {variables[index] for index in needed & variables.keys()}
        setters = [
            op
            for op in model.operators
            if not op.outputs and all(variables.get(index) in read for index in op.inputs[:1])
        ]
        needed = ancestors(needed.union(*(op.inputs for op in setters)))
    numbers = {op.number for op in setters}
    kept = [op for op in model.operators if op.number in numbers or needed.intersection(op.outputs)]
    return replace(model, operators=kept, outputs=[(names[index], index) for index in outputs])
