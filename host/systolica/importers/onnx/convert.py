"""A model's inputs and outputs, around the walk over its operators."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from systolica_hdl.errors import SystolicaError

from ...ir import FLOAT32, INTEGERS, Graph, IOTensor, Refusal, Source, Tensor, Unsupported, require
from .editing import end_at, hold_inputs
from .reader import element_type, model_inputs, read_model
from .sizes import Shapes, input_shapes, sizes_from_shapes
from .values import Constant, chip_type
from .walk import Walk, require_size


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
    return import_parsed(model, {**sizes_from_shapes(model, shapes), **sizes})


def import_parsed(model: onnx.ModelProto, sizes: Mapping[str, int]) -> Graph:
    return _Importer(model, sizes).run()


def require_within_limits(model: onnx.ModelProto) -> None:
    """Refuse a float model for its size alone, before a runtime that has no limits is given it."""
    _Importer(model, {}).convert_all()


class _Importer(Walk):
    def __init__(self, model: onnx.ModelProto, sizes: Mapping[str, int]) -> None:
        super().__init__(model)
        self.model, self.values = model, self.scope.values
        self.shapes, self.missing_sizes = input_shapes(model, sizes)

    def run(self) -> Graph:
        inputs, outputs = self.convert_all(), self.model.graph.output
        made = [y for y in outputs if self.values[y.name] is not None]
        if len(made) == len(outputs):  # so only a branch that is not taken needs what was refused
            self.problems.clear()
        if self.missing_sizes:  # any other problem may come of the sizes that were tried
            unknown = [each for each in self.problems if each.reason.startswith("not supported")]
            self.problems[:] = *unknown, *self.missing_sizes
        source = Source(
            inputs=tuple(x.name for x in inputs),
            outputs=tuple(y.name for y in outputs),
            operators=tuple(self.operators),
        )
        return self.graph(inputs, map(self.output, made), free_layout=True, source=source)

    # Scales at the ends of float32's range overflow; what comes of them is checked.
    @np.errstate(all="ignore")
    def convert_all(self) -> list[IOTensor]:
        """Every operator, with its problem noted if it has one. It returns the chip's inputs."""
        graph = self.model.graph
        inputs = [self.input(x) for x in model_inputs(self.model)]
        self.walk(graph.node, [y.name for y in graph.output], self.scope)
        if self.oversized:
            remedy = "docs/onnx.md lists the limits on size."
            raise Refusal([problem._replace(remedy=remedy) for problem in self.oversized])
        return [x for x in inputs if x.tensor.size]

    def input(self, declared: onnx.ValueInfoProto) -> IOTensor:
        name, dtype = declared.name, element_type(declared.type.tensor_type.elem_type)
        try:
            require(name not in self.values, "it is listed twice")
            require(declared.type.tensor_type.HasField("shape"), "the file gives it no shape")
            stored, shape = chip_type(dtype), tuple(map(int, self.shapes[name]))
            require(stored == FLOAT32 or stored in INTEGERS, f"it is {dtype}")
            require(min(shape, default=0) >= 0, f"its shape {shape} has a negative size")
            require_size(shape)
        except Unsupported as problem:
            raise SystolicaError(f"cannot use the input {name!r}: {problem}") from problem
        x = Tensor(name, shape, stored)
        self.values[name] = x if x.size else Constant(np.zeros(shape, dtype))
        self.declared[x] = dtype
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
            require(tensor.size, "it is empty; name the others with --output-tensor")
        except Unsupported as problem:
            raise SystolicaError(f"cannot use the output {name!r}: {problem}") from problem
        own = y.value.dtype if isinstance(y, Constant) else self.declared.get(y, y.dtype)
        dtype = element_type(code) if code else own
        return IOTensor(name, tensor, dtype if chip_type(dtype) == tensor.dtype else tensor.dtype)
