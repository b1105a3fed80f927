"""A float ONNX model whose weights are inputs of its graph, so that they can be trained."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from systolica_hdl.errors import SystolicaError

from ...ir import Graph, Refusal
from .convert import import_parsed
from .reader import model_inputs, read_model
from .sizes import Shapes, sizes_from_shapes, symbolic_shape

_SETTINGS = {
    "BatchNormalization": 3,
    **dict.fromkeys(("Clip", "Dropout", "Pad", "Pow", "Resize", "Upsample"), 1),
    **dict.fromkeys(("Range", "Cast"), 0),
}
"""The first input of these operators that is a setting or a statistic, and no weight."""
_MASKING = 1e4
"""A tensor with a value as large as this hides scores from a softmax, and is no weight."""


def _untie(graph: onnx.GraphProto) -> None:
    """Give each `Identity` of an initializer a copy of its own. That is how PyTorch's exporter
    stores parameters that happen to be equal, as all the gains of a new model are."""
    stored, ends = {x.name: x for x in graph.initializer}, {y.name for y in graph.output}
    for index, node in reversed([*enumerate(graph.node)]):
        if node.op_type == "Identity" and node.input[0] in stored and node.output[0] not in ends:
            graph.initializer.add().CopyFrom(stored[node.input[0]])
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


class TrainableModel:
    """Its parameters are its float initializers, less scalars, masks, settings and statistics."""

    def __init__(self, path: Path, sizes: Mapping[str, int], shapes: Shapes) -> None:
        self._model = model = read_model(path)
        self._sizes = {**sizes_from_shapes(model, shapes), **sizes}
        _untie(model.graph)
        if any("Quantize" in n.op_type or "QLinear" in n.op_type for n in model.graph.node):
            raise SystolicaError("it is quantized; train the float model, and quantize it again")
        floats = (x for x in model.graph.initializer if x.data_type == onnx.TensorProto.FLOAT)
        arrays = {x.name: numpy_helper.to_array(x) for x in floats if x.dims}
        fixed = set[str]()
        for node in model.graph.node:
            names = list(node.input)
            fixed.update(names[_SETTINGS.get(node.op_type, len(names)) :])
            if node.op_type in ("Mul", "Div"):
                fixed.update(name for name in names if name in arrays and arrays[name].size == 1)
        self.parameters = {
            name: values
            for name, values in arrays.items()
            if name not in fixed and values.size and np.abs(values).max() < _MASKING
        }

    def forward(self, rows: int, trained: Collection[str]) -> Graph:
        model = deepcopy(self._model)
        graph, leading = model.graph, [symbolic_shape(x)[:1] for x in model_inputs(model)]
        for listed in (graph.initializer, graph.input):
            for index in reversed(range(len(listed))):
                if listed[index].name in trained:
                    del listed[index]
        for name in trained:
            shape = self.parameters[name].shape
            graph.input.append(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            )
        del graph.output[1:]
        batch = {axes[0]: rows for axes in leading if axes and isinstance(axes[0], str)}
        imported = import_parsed(model, self._sizes | batch)
        if imported.problems:
            raise Refusal(imported.problems)
        return imported

    def to_onnx(self, parameters: dict[str, np.ndarray]) -> bytes:
        model = deepcopy(self._model)
        for tensor in model.graph.initializer:
            if tensor.name in parameters:
                tensor.CopyFrom(numpy_helper.from_array(parameters[tensor.name], tensor.name))
        return model.SerializeToString()
