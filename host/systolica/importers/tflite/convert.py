"""The walk over a model's operators, and the model's two ends."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from systolica.batching import batched
from systolica.graph import Graph, Node, Port, State, Tensor
from systolica_hdl.errors import SystolicaError

from ..common import SEE_THE_MANUAL, Unsupported, refusal, require
from .layer import INTEGERS, OPERATORS, Layer, Operand, WrongQuantization
from .reader import FileModel, FileOperator, damaged, read_model

_CONVERT_AGAIN = (
    "It does not compute in int8. Convert it again with full-integer quantization: give the"
    " TFLite converter a representative dataset and TFLITE_BUILTINS_INT8."
)
# What import may compute: this much for any file, and so many times the file's size.
_ROOM_MIB, _ROOM_FACTOR = 16, 16


def import_tflite(data: bytes, *, batch: int = 1) -> Graph:
    # Scales at the ends of float32's range overflow; what comes of them is checked.
    with np.errstate(all="ignore"):
        room = (_ROOM_MIB << 20) + _ROOM_FACTOR * len(data)
        graph = _Conversion(read_model(data), room).graph()
    return batched(graph, batch)


def _require_own_options(operator: FileOperator) -> None:
    """The runtime ignores a table of another operator's type, so its fields must not be read."""
    name = operator.kind
    if name.endswith("POOL_2D"):
        name = "POOL_2D"
    elif name in ("MEAN", "SUM") or name.startswith("REDUCE_"):
        name = "REDUCER"
    own = operator.options_table.upper() == f"{name.replace('_', '')}OPTIONS"
    require(own or not operator.options, f"it has another operator's {operator.options_table}")


class _Conversion:
    def __init__(self, model: FileModel, room: int) -> None:
        self.model = model
        self.room = room
        self.operands: dict[int, Operand] = {}
        self.nodes: list[Node] = []
        self.states: list[State] = []
        self.variables: set[int] = set()
        self.layers: dict[str, str] = {}
        self.problems: dict[str, list[int]] = defaultdict(list)
        self.convert_again = False
        # The integers that the host turns each float input into, and each float output from.
        self.float_ends: dict[int, Operand] = {}
        self.input_names = {index: name for name, index in model.inputs}
        self.output_indices = {index for _, index in model.outputs}

    def graph(self) -> Graph:
        model = self.model
        if not model.inputs or not model.outputs or len(self.input_names) < len(model.inputs):
            raise damaged("its list of inputs or outputs is empty or repeats")
        for name, index in model.inputs:
            self.operands[index] = Operand.declare(name, model.tensors[index])
        for number, operator in enumerate(model.operators):
            self.convert(number, operator)
            if self.room < 0:
                break
        if self.problems:
            remedy = _CONVERT_AGAIN if self.convert_again else SEE_THE_MANUAL
            raise SystolicaError(refusal(self.problems, remedy))
        return Graph(
            inputs=self.ports(model.inputs, "input"),
            outputs=self.ports(model.outputs, "output"),
            nodes=tuple(self.nodes),
            layers=self.layers,
            states=tuple(self.states),
        )

    def spend(self, size: int) -> None:
        self.room -= size
        require(
            self.room >= 0,
            "what it implies is far larger than the file; the limit for a model is"
            f" {_ROOM_MIB} MiB and {_ROOM_FACTOR} times the file's size",
        )

    def operand(self, index: int) -> Operand:
        if index not in self.operands:
            declared = self.model.tensors[index]
            require(not declared.variable, f"it reads the variable tensor {index}")
            self.spend(declared.content.size if declared.type == "int4" else 0)
            data = declared.constant()
            require(
                data is not None or declared.content.size or declared.obstacle,
                f"it reads tensor {index}, which has no value yet",
            )
            self.operands[index] = Operand.declare(f"constant_{index}", declared, data)
        return self.operands[index]

    def input(self, index: int) -> Operand | None:
        if index < 0:
            return None
        declared = self.model.tensors[index]
        if not declared.variable or index in self.operands:
            return self.operand(index)
        require(index not in self.variables, f"it shares the variable tensor {index}")
        self.variables.add(index)
        return Operand.declare(f"variable_{index}", declared)

    def convert(self, number: int, operator: FileOperator) -> None:
        name = f"{operator.kind.lower()}_{number}"
        several = len(operator.outputs) > 1
        outputs = [
            Operand.declare(f"{name}_{position}" if several else name, self.model.tensors[index])
            for position, index in enumerate(operator.outputs)
        ]
        try:
            require(operator.kind in OPERATORS, "not supported")
            _require_own_options(operator)
            inputs = [self.input(index) for index in operator.inputs]
            require(
                len(set(operator.outputs)) == len(outputs)
                and not any(i in self.operands or i in self.variables for i in operator.outputs),
                "it writes a tensor that already has a value",
            )
            layer = Layer(
                name=name, source=operator, inputs=inputs, outputs=outputs, spend=self.spend
            )
            if not self.float_end(layer):
                OPERATORS[operator.kind].convert(layer)
                made = {node.output for node in layer.nodes}
                require(
                    all(each.tensor in made or each.tensor.data is not None for each in outputs),
                    f"it has {len(outputs)} outputs",
                )
            ends = zip(operator.inputs, inputs, strict=True)
            variables = {x.tensor for index, x in ends if x and index in self.variables}
            require(
                variables == {state.before for state in layer.states},
                "only an LSTM's two states can be variable tensors, and nothing else can set them",
            )
            self.nodes += layer.nodes
            self.states += layer.states
            self.layers |= {node.layer: operator.kind for node in layer.nodes}
        except Unsupported as problem:
            self.problems[f"{operator.kind}: {problem}"].append(number)
            self.convert_again |= isinstance(problem, WrongQuantization)
        # Even after a refusal, so that the operators that follow are judged on their own.
        self.operands |= zip(operator.outputs, outputs, strict=True)

    def float_end(self, layer: Layer) -> bool:
        """Leave the operator to the host, if it quantizes an input or dequantizes an output."""
        operator = layer.source
        if len(operator.inputs) != 1 or len(operator.outputs) != 1:
            return False
        (source,), (result,) = operator.inputs, operator.outputs
        if operator.kind == "DEQUANTIZE" and result in self.output_indices:
            self.float_ends[result] = x = layer.input(0, *INTEGERS)
            layer.output(x.shape, "float32")
            return True
        if operator.kind != "QUANTIZE" or source not in self.input_names:
            return False
        if self.operands[source].type != "float32":
            return False
        y = layer.output(layer.input(0, "float32").shape, "int8", "uint8", "int16")
        named = replace(y, tensor=replace(y.tensor, name=self.input_names[source]))
        first = self.float_ends.setdefault(source, named)
        require(
            (first.type, first.scale, first.zero) == (y.type, y.scale, y.zero),
            "a float input is quantized in two different ways",
        )
        layer.outputs[0] = first
        return True

    def ports(self, ends: list[tuple[str, int]], role: str) -> tuple[Port, ...]:
        ports: dict[str, Port] = {}
        for position, (name, index) in enumerate(ends):
            name = name or role
            while name in ports:
                name = f"{name}_{position}"
            try:
                require(
                    role == "input" or not (index in self.input_names and index in self.float_ends),
                    "it is a float input, of which the chip has only the quantized value",
                )
                operand = self.float_ends.get(index) or self.operand(index)
                tensor: Tensor = operand.expect("tensor", INTEGERS).tensor
                require(min(tensor.shape, default=1) > 0, f"it has shape {tensor.shape}")
                scaled = operand.quantized or index in self.float_ends
                ports[name] = Port(
                    name=name,
                    tensor=tensor,
                    dtype=np.dtype(self.model.tensors[index].type),
                    scale=operand.scale if scaled else None,
                    zero_point=operand.zero,
                )
            except Unsupported as problem:
                raise SystolicaError(f"cannot use the {role} {name!r}: {problem}") from problem
        return tuple(ports.values())
