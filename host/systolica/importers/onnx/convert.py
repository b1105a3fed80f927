"""The walk over a model's operators, and the model's two ends."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from systolica.graph import FLOAT32, Graph, Port
from systolica_hdl.errors import SystolicaError

from ..common import SEE_THE_MANUAL, Unsupported, refusal, require
from .demand import Demand, Use
from .exactness import mark_exact
from .folding import FOLDED, Folder
from .functions import clamp_range
from .inlining import inlined
from .layer import FLOAT_OPERATORS, OPERATORS, Context, Layer, new_tensor
from .order import live_nodes
from .quantization import output_quantization
from .reader import array, element_type, kind_of, model_inputs, opset, read_model
from .schemas import check
from .sizes import input_shapes
from .values import INTEGERS, Activation, Constant, NotQuantized, TooLarge, Value, chip_type

_QUANTIZED = re.compile("uantizeLinear|QLinear|QGemm|Integer")
QUANTIZE_FIRST = (
    "It computes in floating point. Quantize the float model with sample inputs:"
    " systolica quantize MODEL.onnx --input SAMPLES.npy --output INT8.onnx\n"
    "A chip with bfloat16, such as --config v5e-mini, also runs a model that is all floats."
)


def import_onnx(path: Path, sizes: Mapping[str, int], *, floats: bool) -> Graph:
    """The graph for one example. With `floats`, a model that is not quantized stays in floats."""
    model = read_model(path)
    plain = inlined(model, {*OPERATORS, *FOLDED}, standard=False)
    floats = floats and not _is_quantized(plain)
    return _Conversion(model if floats else plain, sizes, floats).graph()


def require_within_limits(model: onnx.ModelProto) -> None:
    """Refuse a float model for its size alone, before a runtime that has no limits is given it."""
    conversion = _Conversion(model, {}, floats=True)
    conversion.convert_all()
    if conversion.oversized:
        problems = {problem: conversion.problems[problem] for problem in conversion.oversized}
        raise SystolicaError(refusal(problems, "docs/onnx.md lists the limits on size."))


def _is_quantized(model: onnx.ModelProto) -> bool:
    """Whether any activation is. Quantized weights alone are floats that are stored small."""
    varying = {end.name for end in model_inputs(model)}
    for node in map(model.graph.node.__getitem__, live_nodes(model.graph)):
        if varying.intersection(node.input):
            if _QUANTIZED.search(node.op_type):
                return True
            varying.update(filter(None, node.output))
    return False


class _Conversion:
    def __init__(self, model: onnx.ModelProto, sizes: Mapping[str, int], floats: bool) -> None:
        if floats:
            model = inlined(model, {*FLOAT_OPERATORS, *FOLDED, "DequantizeLinear"}, standard=True)
        self.model, self.shapes, self.floats = model, input_shapes(model, sizes), floats
        self.operators = FLOAT_OPERATORS if floats else OPERATORS
        self.context = Context(opset=opset(model))
        # None is the value of a tensor whose operator was refused.
        self.values: dict[str, Value | None] = {
            tensor.name: Constant(array(tensor)) for tensor in model.graph.initializer
        }
        self.folder = Folder(model, self.context.opset)
        self.read = {end.name for end in model.graph.output}
        self.demands: dict[str, Demand] = defaultdict(Demand)
        self.kinds: dict[str, str] = {}
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.oversized: list[str] = []
        self.float_inputs: list[str] = []
        self.computes_in_float = False

    # Scales at the ends of float32's range overflow; what comes of them is checked.
    @np.errstate(all="ignore")
    def convert_all(self) -> list[Port | None]:
        """Every operator, with its problem noted if it has one. It returns the inputs."""
        layers = []
        for layer in self.live_layers():
            names = filter(None, layer.node.input)
            if all(isinstance(self.values.get(name), Constant) for name in names):
                self.convert(layer)
            else:
                layers.append(layer)
        for end in self.model.graph.output:
            self.demands[end.name] = Demand.of(Use.OUTPUT)
        for layer in reversed(layers):
            self.look_ahead(layer)
        if self.floats:
            outputs = (end.name for end in self.model.graph.output)
            mark_exact(layers, (end.name for end in model_inputs(self.model)), outputs)
        inputs = [self.input_port(end) for end in model_inputs(self.model)]
        for layer in layers:
            self.convert(layer)
        return inputs

    def graph(self) -> Graph:
        inputs = self.convert_all()
        if self.problems or self.float_inputs:
            raise SystolicaError(self.refusal())
        outputs = tuple(self.output_port(end) for end in self.model.graph.output)
        nodes = self.context.nodes
        return Graph(
            inputs=tuple(filter(None, inputs)),
            outputs=outputs,
            nodes=tuple(nodes),
            layers={node.layer: self.kinds[node.layer] for node in nodes},
        )

    def new_layer(self, name: str, kind: str) -> Layer:
        while name in self.kinds:
            name += f"_{len(self.kinds)}" if f"{name}_" in self.kinds else "_"
        self.kinds[name] = kind
        return Layer(name=name, context=self.context)

    def live_layers(self) -> list[Layer]:
        layers = []
        for number in live_nodes(self.model.graph):
            node = self.model.graph.node[number]
            layer = self.new_layer(node.name or f"{node.op_type}_{number}", node.op_type)
            layer.node = node
            layers.append(layer)
            self.read.update(filter(None, node.input))
        return layers

    def look_ahead(self, layer: Layer) -> None:
        node, entry = layer.node, OPERATORS.get(kind_of(layer.node))
        layer.inputs = [self.values.get(name) for name in node.input]
        for name in filter(None, node.output):
            layer.demand |= self.demands[name]
        demand = Demand.of(Use.ARITHMETIC)
        with suppress(Unsupported):  # which is reported when the layer is converted
            if node.op_type == "QuantizeLinear":
                demand = Demand.of(output_quantization(layer, 1))
            elif node.op_type == "Shape":
                demand = Demand()
            elif node.op_type in ("Clip", "Relu"):
                if all(layer.given(i) for i, name in enumerate(node.input) if i and name):
                    demand = layer.demand.clamped(*clamp_range(layer))
            elif entry and entry.selects:
                demand = layer.demand
        for name in node.input:
            self.demands[name] |= demand

    def convert(self, layer: Layer) -> None:
        node, kind = layer.node, kind_of(layer.node)
        layer.inputs = [self.values[name] if name else None for name in node.input]
        self.values |= dict.fromkeys(filter(None, node.output))
        constants = [x for x in layer.inputs if not isinstance(x, Activation)]
        fixed = len(constants) == len(layer.inputs)
        folds = kind in FOLDED and fixed
        operators = OPERATORS if fixed and kind.endswith("DequantizeLinear") else self.operators
        try:
            if kind == "DynamicQuantizeLinear":
                raise NotQuantized("the chip needs scales that are fixed beforehand")
            if node.op_type == "QuantizeLinear" and layer.given(1) and not layer.given(0):
                output_quantization(layer, 1)  # this may be why its input was refused
            if any(self.values[name] is None for name in node.input if name):
                require(kind in operators or kind in FOLDED, "not supported")
                return
            require(folds or kind in operators, "not supported")
            check(layer)
            made = self.folder.fold(node, constants) if folds else operators[kind].convert(layer)
            results = made if isinstance(made, Sequence) else [made]
            named = dict(zip(node.output, results, strict=False))
            unmade = [name for name in node.output if named.get(name) is None]
            require(self.read.isdisjoint(unmade), "a second output is used")
            self.values |= {name: y for name, y in named.items() if name}
        except Unsupported as problem:
            self.problems[f"{kind}: {problem}"].append(layer.name)
            if isinstance(problem, TooLarge):
                self.oversized.append(f"{kind}: {problem}")
            self.computes_in_float |= isinstance(problem, NotQuantized)

    def input_port(self, end: onnx.ValueInfoProto) -> Port | None:
        dtype = element_type(end.type.tensor_type.elem_type)
        demand, quantization, stored = self.demands[end.name], None, dtype
        try:
            require(end.name not in self.values, "it is listed twice")
            require(end.type.tensor_type.HasField("shape"), "the file gives it no shape")
            if self.floats:
                stored = chip_type(dtype)
                require(stored == FLOAT32 or stored in INTEGERS, f"it is {dtype}")
            elif dtype == np.float32:
                target = demand.target()
                if not target and demand.uses:
                    self.float_inputs.append(end.name)
                    self.values[end.name] = None
                    return None
                require(target, "nothing reads its elements")
                if target:
                    quantization, stored = target.quantization, target.quantization.dtype
            elif dtype == np.int64 and not _is_quantized(self.model):
                raise Unsupported("it is int64, which needs a chip with bfloat16, as v5e-mini")
            else:
                require(dtype in INTEGERS, f"it is {dtype}, not float32 or up to 32-bit integers")
            tensor = new_tensor(end.name, self.shapes[end.name], stored)
        except Unsupported as problem:
            raise SystolicaError(f"cannot use the input {end.name!r}: {problem}") from problem
        self.values[end.name] = x = Activation.of(tensor, quantization)
        return self.port(end, x)

    def output_port(self, end: onnx.ValueInfoProto) -> Port:
        y = self.values.get(name := end.name)
        try:
            if not isinstance(y, Activation):
                raise Unsupported("it is a constant")
            require(y.table is None, "it is a float that the model also computes with")
            # A last reshape or transposition belongs to the layer that made the elements.
            makers = (node.layer for node in self.context.nodes if node.output is y.tensor)
            maker = next(makers, None) if y.layout.dense else None
            layer = (
                Layer(name=maker, context=self.context)
                if maker
                else self.new_layer(name, "Reshape" if y.layout.dense else "Transpose")
            )
            tensor = layer.stored(y)
        except Unsupported as problem:
            raise SystolicaError(f"cannot use the output {name!r}: {problem}") from problem
        return self.port(end, Activation.of(tensor, y.quantization))

    @staticmethod
    def port(end: onnx.ValueInfoProto, x: Activation) -> Port:
        if not x.quantization:
            code = end.type.tensor_type.elem_type
            declared = element_type(code) if code else x.dtype
            dtype = declared if chip_type(declared) == x.dtype else x.dtype
            return Port(name=end.name, tensor=x.tensor, dtype=dtype)
        return Port(
            name=end.name,
            tensor=x.tensor,
            dtype=np.dtype(np.float32),
            scale=x.quantization.scale,
            zero_point=x.quantization.zero,
            ties_to_even=True,
        )

    def refusal(self) -> str:
        inputs = [
            f"  The float input {name!r} is not quantized, or is quantized in several ways."
            for name in self.float_inputs
        ]
        remedies = [SEE_THE_MANUAL] * bool(self.problems)
        remedies += [QUANTIZE_FIRST] * bool(inputs or self.computes_in_float)
        return refusal(self.problems, "\n".join(inputs + remedies))
