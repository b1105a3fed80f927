"""What can be trained: a perceptron from its layers' sizes, or a float ONNX model."""

import itertools
from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from systolica_hdl.errors import SystolicaError, require_extra, unknown

from ..ir import FLOAT32, Builder, Graph, IOTensor, Tensor
from ..ops.elementwise import SIGMOID, TANH, Clip
from ..ops.matmul import MatMul

ACTIVATIONS = {"relu": Clip(0.0), "tanh": TANH, "sigmoid": SIGMOID}


class Network(Protocol):
    parameters: dict[str, np.ndarray]
    """The first values of all that may be trained."""

    def forward(self, rows: int, trained: Collection[str]) -> Graph:
        """The graph for so many examples or, if it cannot take that many, for a fixed number. The
        `trained` parameters are inputs of it, and the others are constants."""

    def to_onnx(self, parameters: dict[str, np.ndarray]) -> bytes: ...


class Perceptron:
    """Its parameters are `weights0`, of shape (inputs, outputs), `bias0`, and so on."""

    def __init__(self, sizes: Sequence[int], activation: str, random: np.random.Generator) -> None:
        if activation not in ACTIVATIONS:
            raise unknown("activation", activation, ACTIVATIONS)
        if len(sizes) < 2 or min(sizes) < 1:
            raise SystolicaError(f"a network needs two or more positive sizes, not {list(sizes)}")
        self.sizes, self.activation = tuple(map(int, sizes)), activation
        self.parameters: dict[str, np.ndarray] = {}
        gain = 2 if activation == "relu" else 1
        for k, shape in enumerate(itertools.pairwise(self.sizes)):
            weights = random.normal(0, np.sqrt(gain / shape[0]), shape).astype(FLOAT32)
            self.parameters |= {f"weights{k}": weights, f"bias{k}": np.zeros(shape[1], FLOAT32)}

    def forward(self, rows: int, trained: Collection[str]) -> Graph:
        builder, y = Builder(), Tensor("x", (rows, self.sizes[0]), FLOAT32)
        tensors = {
            name: Tensor(name, values.shape, FLOAT32, None if name in trained else values)
            for name, values in self.parameters.items()
        }
        inputs = [y, *(x for x in tensors.values() if not x.is_constant)]
        for k in range(len(self.sizes) - 1):
            builder.begin(f"dense{k}", "Gemm")
            y = builder.add(ACTIVATIONS[self.activation], y) if k else y
            y = builder.add(MatMul(), y, tensors[f"weights{k}"], tensors[f"bias{k}"])
        return builder.graph(map(IOTensor.of, inputs), [IOTensor.of(y, "y")])

    def to_onnx(self, parameters: dict[str, np.ndarray]) -> bytes:
        """A model from `x` to `y`, with no softmax and a symbolic batch axis."""
        require_extra("onnx", "saving an ONNX model", "onnx")
        from onnx import TensorProto, helper, numpy_helper

        nodes, value, count = [], "x", len(self.sizes) - 1
        for k in range(count):
            operands = [value, f"weights{k}", f"bias{k}"]
            value = "y" if k == count - 1 else f"sums{k}"
            nodes.append(helper.make_node("Gemm", operands, [value], f"dense{k}"))
            if k < count - 1:
                kind = self.activation.capitalize()
                nodes.append(helper.make_node(kind, [value], [value := f"hidden{k}"], value))
        x, y = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])]
            for name, size in (("x", self.sizes[0]), ("y", self.sizes[-1]))
        )
        values = (self.parameters | parameters).items()
        constants = [numpy_helper.from_array(data, name) for name, data in values]
        graph = helper.make_graph(nodes, "perceptron", x, y, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
        return model.SerializeToString()
