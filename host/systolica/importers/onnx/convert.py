"""The walk over a model's operators, and the model's inputs and outputs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from systolica_hdl.errors import SystolicaError

from ...ir import Builder, Graph, IOTensor, Runtime, TooLarge, Unsupported, refusal, require
from ...ir.types import FLOAT32, INTEGERS, Shape, Tensor, TensorType
from .editing import end_at, hold_inputs
from .folding import FOLDED, Folder
from .inlining import inlined
from .layer import OPERATORS, Layer
from .order import live_nodes
from .reader import array, element_type, kind_of, model_inputs, opset, read_model
from .schemas import check
from .sizes import Shapes, input_shapes, sizes_from_shapes
from .values import Constant, Value, chip_type

_MAX_ELEMENTS, _MAX_AXIS, _MAX_RANK = 1 << 31, 1 << 24, 16


def import_onnx(
    path: Path,
    sizes: Mapping[str, int],
    shapes: Shapes,
    constants: Mapping[str, np.ndarray],
    outputs: Sequence[str],
) -> Graph:
    """The graph for one example. The inputs' `shapes` give any size that `sizes` lacks."""
    model = read_model(path)
    hold_inputs(model, constants, sizes)
    if outputs:
        end_at(model, outputs)
    return _Importer(model, {**sizes_from_shapes(model, shapes), **sizes}).run()


def require_within_limits(model: onnx.ModelProto) -> None:
    """Refuse a float model for its size alone, before a runtime that has no limits is given it."""
    importer = _Importer(model, {})
    importer.convert_all()
    if importer.oversized:
        problems = {problem: importer.problems[problem] for problem in importer.oversized}
        raise SystolicaError(refusal(problems, "docs/onnx.md lists the limits on size."))


def _require_size(shape: Shape) -> None:
    if len(shape) > _MAX_RANK or max([0, *shape]) > _MAX_AXIS or math.prod(shape) > _MAX_ELEMENTS:
        raise TooLarge(
            f"a tensor of shape {shape} is too large; the limits are {_MAX_RANK} axes,"
            f" {_MAX_AXIS:,} elements along one and {_MAX_ELEMENTS:,} in all"
        )


class _Importer(Builder):
    def __init__(self, model: onnx.ModelProto, sizes: Mapping[str, int]) -> None:
        super().__init__(Runtime.ONNXRUNTIME)
        self.model = model = inlined(model, {*OPERATORS, *FOLDED})
        self.shapes, self.opset = input_shapes(model, sizes), opset(model)
        # None is the value of a tensor whose operator was refused.
        self.values: dict[str, Value | None] = {
            tensor.name: Constant(array(tensor)) for tensor in model.graph.initializer
        }
        self.folder = Folder(model, self.opset)
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.oversized: list[str] = []

    def new_tensor(self, type: TensorType) -> Tensor:
        _require_size(type.shape)
        return super().new_tensor(type)

    def run(self) -> Graph:
        inputs = self.convert_all()
        if self.problems:
            raise SystolicaError(refusal(self.problems))
        return self.graph(inputs, map(self.output, self.model.graph.output), free_layout=True)

    # Scales at the ends of float32's range overflow; what comes of them is checked.
    @np.errstate(all="ignore")
    def convert_all(self) -> list[IOTensor]:
        """Every operator, with its problem noted if it has one. It returns the inputs."""
        graph = self.model.graph
        nodes = {number: graph.node[number] for number in live_nodes(graph)}
        read = {y.name for y in graph.output}.union(*(node.input for node in nodes.values()))
        inputs = [self.input(x) for x in model_inputs(self.model)]
        for number, node in nodes.items():
            name = node.name or f"{node.op_type}_{number}"
            while name in self.layers:
                name += f"_{len(self.layers)}" if f"{name}_" in self.layers else "_"
            self.begin(name, node.op_type)
            try:
                self.convert(node, read)
            except Unsupported as problem:
                self.problems[f"{kind_of(node)}: {problem}"].append(name)
                if isinstance(problem, TooLarge):
                    self.oversized.append(f"{kind_of(node)}: {problem}")
        return inputs

    def convert(self, node: onnx.NodeProto, read: set[str]) -> None:
        kind, inputs = kind_of(node), [self.values[name] if name else None for name in node.input]
        self.values |= dict.fromkeys(filter(None, node.output))
        if any(self.values[name] is None for name in node.input if name):
            return require(kind in OPERATORS or kind in FOLDED, "not supported")
        constants = [x for x in inputs if not isinstance(x, Tensor)]
        folds = kind in FOLDED and len(constants) == len(inputs)
        require(folds or kind in OPERATORS, "not supported")
        check(layer := Layer(builder=self, node=node, inputs=inputs, opset=self.opset))
        made = self.folder.fold(node, constants) if folds else OPERATORS[kind].convert(layer)
        results = dict(
            zip(node.output, made if isinstance(made, Sequence) else [made], strict=False)
        )
        unmade = [name for name in node.output if name and results.get(name) is None]
        require(read.isdisjoint(unmade), "a second output is used")
        for name, y in results.items():
            self.values[name] = Constant(y.stored) if isinstance(y, Tensor) and y.is_constant else y

    def input(self, declared: onnx.ValueInfoProto) -> IOTensor:
        name, dtype = declared.name, element_type(declared.type.tensor_type.elem_type)
        try:
            require(name not in self.values, "it is listed twice")
            require(declared.type.tensor_type.HasField("shape"), "the file gives it no shape")
            stored, shape = chip_type(dtype), tuple(map(int, self.shapes[name]))
            require(stored == FLOAT32 or stored in INTEGERS, f"it is {dtype}")
            require(min(shape, default=1) > 0, f"a tensor of shape {shape} is empty")
            _require_size(shape)
        except Unsupported as problem:
            raise SystolicaError(f"cannot use the input {name!r}: {problem}") from problem
        self.values[name] = x = Tensor(name, shape, stored)
        return IOTensor(name, x, dtype)

    def output(self, declared: onnx.ValueInfoProto) -> IOTensor:
        name, y, code = (
            declared.name,
            self.values[declared.name],
            declared.type.tensor_type.elem_type,
        )
        assert y is not None
        try:
            tensor = y.tensor if isinstance(y, Constant) else y
            require(tensor.size, "it is empty")
        except Unsupported as problem:
            raise SystolicaError(f"cannot use the output {name!r}: {problem}") from problem
        dtype = element_type(code) if code else tensor.dtype
        return IOTensor(name, tensor, dtype if chip_type(dtype) == tensor.dtype else tensor.dtype)
