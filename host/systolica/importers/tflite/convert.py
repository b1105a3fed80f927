"""The walk over a model's operators, and the model's inputs and outputs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from systolica_hdl.errors import SystolicaError

from ...ir import (
    Builder,
    Graph,
    IOTensor,
    Node,
    Problem,
    Refusal,
    Runtime,
    Source,
    SourceOperator,
    State,
    Tensor,
    TooLarge,
    Unsupported,
    require,
)
from ...ops.convert import Convert
from ...ops.movement import Reinterpret, Slice, reinterpret
from .editing import ended_at, tensor_names, with_inputs_held
from .layer import (
    ELEMENTS,
    INTEGERS,
    OPERATORS,
    Layer,
    Operand,
    Variable,
    declare,
    in_32_bits,
    quantization_of,
    require_type,
    types_held_as,
)
from .reader import FileModel, FileOperator, FileTensor, damaged, read_model
from .runtimes import runtime_for

_OPTIONS_TABLES = {
    "CONV_3D_TRANSPOSE": "CONV_3D",
    "L2_NORMALIZATION": "L2_NORM",
    "MEAN": "REDUCER",
    "SUM": "REDUCER",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SEQUENCE_RNN",
}
"""The operators whose table of options has another name than their own."""
_NO_OUTPUT = ("ASSIGN_VARIABLE", "CALL_ONCE")
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
"""They take their shape from the file, which may spell it in several ways."""
# What import may compute: this much for any file, and so many times the file's size.
_ROOM_MIB, _ROOM_FACTOR = 16, 16


def import_tflite(
    data: bytes, constants: Mapping[str, np.ndarray] | None = None, outputs: Sequence[str] = ()
) -> Graph:
    model = with_inputs_held(read_model(data), constants or {})
    runtime = runtime_for(model)  # of the whole file, so that a cut changes no value
    model = ended_at(model, outputs) if outputs else model
    room = (_ROOM_MIB << 20) + _ROOM_FACTOR * len(data)
    # Scales at the ends of float32's range overflow; what comes of them is checked.
    with np.errstate(all="ignore"):
        graph = _Importer(model, runtime, room).run()
        if graph.runtime != runtime:  # an entry found a form that TFLite Micro lacks
            graph = _Importer(model, graph.runtime, room).run()
    return graph


def _require_own_options(operator: FileOperator) -> None:
    """The runtime ignores a table of another operator's type, so its fields must not be read."""
    name = _OPTIONS_TABLES.get(operator.kind, operator.kind)
    if name.endswith("POOL_2D"):
        name = "POOL_2D"
    elif name.startswith("REDUCE_"):
        name = "REDUCER"
    own = operator.options_table.upper() == f"{name.replace('_', '')}OPTIONS"
    require(own or not operator.options, f"it has another operator's {operator.options_table}")


def _layer_name(operator: FileOperator) -> str:
    return f"{operator.kind.split()[0].lower()}_{operator.number}"


def _resource_variables(model: FileModel) -> dict[str, Variable]:
    handles = (op for op in model.operators if op.kind == "VAR_HANDLE")
    names = {index: op.variable_name for op in handles for index in op.outputs}
    setters = (op for op in model.operators if op.kind == "ASSIGN_VARIABLE")
    assigned = {names.get(index) for op in setters for index in op.inputs[:1]}
    return {name: Variable(name, name in assigned) for name in names.values()}


def _source(model: FileModel) -> Source:
    names = tensor_names(model)

    def named(indices: Iterable[int]) -> tuple[str, ...]:
        return tuple(names[index] for index in indices if index >= 0)

    return Source(
        inputs=named(index for _, index in model.inputs),
        outputs=named(index for _, index in model.outputs),
        operators=tuple(
            SourceOperator(_layer_name(op), op.kind, named(op.inputs), named(op.outputs))
            for op in model.operators
        ),
    )


class _Importer(Builder):
    """`room` is the bytes that it may still compute or scan, beyond those of the file."""

    def __init__(self, model: FileModel, runtime: Runtime, room: int) -> None:
        super().__init__(runtime)
        self.model, self.room = model, room
        self.operands: dict[int, Operand] = {}
        self.states: list[State] = []
        self.variables: set[int] = set()
        """The variable tensors, each of which belongs to one operator."""
        self.resources = _resource_variables(model)

    def run(self) -> Graph:
        model = self.model
        self.operands = {index: declare(name, model.tensors[index]) for name, index in model.inputs}
        if not model.inputs or not model.outputs or len(self.operands) < len(model.inputs):
            raise damaged("its list of inputs or outputs is empty or repeats")
        for operator in model.operators:
            try:
                self.begin(_layer_name(operator), operator.kind)
                self.convert(operator, self.layer)
            except Unsupported as problem:
                self.layer = _layer_name(operator)
                results = {i: declare(self.layer, model.tensors[i]) for i in operator.outputs}
                self.refuse(problem, (each.tensor for each in results.values()))
                self.operands |= results
            if self.room < 0:
                raise Refusal(self.problems)
        try:
            inputs, outputs = self.named(model.inputs, "input"), self.named(model.outputs, "output")
        except SystolicaError as error:  # which the operators' problems may explain
            raise Refusal([*self.problems, Problem("", "", str(error), "")]) from error
        for variable in self.resources.values():
            if variable.before and variable.value:
                first = variable.first.stored if variable.first else 0
                self.states.append(State(variable.before, variable.value, first))
        return self.graph(inputs, outputs, states=tuple(self.states), source=_source(model))

    def initialize(self, number: int) -> dict[str, Tensor]:
        """Its operators read only constants, so they fold."""
        require(number in self.model.initializers, "it is in a subgraph")
        inner = _Importer(self.model.initializers[number], self.runtime, self.room)
        try:
            for operator in inner.model.operators:
                inner.begin(self.layer, operator.kind)
                inner.convert(operator, self.layer)
        except Unsupported as problem:
            raise Unsupported(f"its subgraph has {operator.kind}: {problem}") from problem
        finally:
            self.room = inner.room
        return {name: each.value for name, each in inner.resources.items() if each.value}

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise TooLarge(
                "what it implies is far larger than the file; the limit for a model is"
                f" {_ROOM_MIB} MiB and {_ROOM_FACTOR} times the file's size"
            )

    def should_fold(self, node: Node) -> bool:
        """Shapes must be known at import, so size is no reason not to fold."""
        if not isinstance(node.op, Reinterpret):
            touched = node.outputs if isinstance(node.op, Slice) else (*node.inputs, *node.outputs)
            self.spend(max(x.size * x.dtype.itemsize for x in touched))
        quantizes = isinstance(node.op, Convert) and not node.inputs[0].quantization
        plain = not any(x.quantization for x in (*node.inputs, *node.outputs))
        return node.op.selects or quantizes or plain

    def operand(self, index: int) -> Operand:
        if index not in self.operands:
            declared = self.model.tensors[index]
            require(not declared.variable, f"it reads the variable tensor {index}")
            self.spend(declared.content.size if declared.type in ("int4", "float16") else 0)
            data = declared.constant()
            require(
                data is not None or declared.content.size or declared.obstacle,
                f"it reads tensor {index}, which has no value yet",
            )
            self.operands[index] = declare(f"constant_{index}", declared, data)
        return self.operands[index]

    def input(self, index: int) -> Operand | None:
        if index < 0:
            return None
        declared = self.model.tensors[index]
        if not declared.variable or index in self.operands:
            return self.operand(index)
        require(index not in self.variables, f"it shares the variable tensor {index}")
        self.variables.add(index)
        return declare(f"variable_{index}", declared)

    def convert(self, operator: FileOperator, name: str) -> None:
        require(operator.kind in OPERATORS, "not supported")
        _require_own_options(operator)
        inputs = [self.input(index) for index in operator.inputs]
        outputs = [self.model.tensors[index] for index in operator.outputs]
        require(outputs or operator.kind in _NO_OUTPUT, "its output is missing")
        require(
            len(set(operator.outputs)) == len(outputs)
            and not any(i in self.operands or i in self.variables for i in operator.outputs),
            "it writes a tensor that already has a value",
        )
        layer = Layer(
            builder=self,
            source=operator,
            inputs=inputs,
            outputs=outputs,
            spend=self.spend,
            variables=self.resources,
            initialize=self.initialize,
        )
        made = OPERATORS[operator.kind].convert(layer)
        results = iter([made]) if isinstance(made, Tensor) else made
        for position, (index, declared) in enumerate(zip(operator.outputs, outputs, strict=True)):
            if len(outputs) > 1:  # each is a layer of its own
                self.begin(f"{name}_{position}", operator.kind)
            if (y := next(results, None)) is None:
                raise Unsupported(f"it has {len(outputs)} outputs")
            self.operands[index] = (
                Operand(y, declared)
                if operator.kind == "VAR_HANDLE"
                else self.as_declared(y, declared, any_shape=operator.kind in _RESHAPES)
            )
        read = zip(operator.inputs, inputs, strict=True)
        require(
            {x.tensor for i, x in read if x and i in self.variables}
            == {s[0] for s in layer.states},
            "only an LSTM's or an SVDF's state can be a variable tensor, and nothing else sets it",
        )
        self.states += [State(*state) for state in layer.states]

    def as_declared(self, y: Tensor, declared: FileTensor, *, any_shape: bool) -> Operand:
        """A result, once the file is seen to agree on its shape and type."""
        y = in_32_bits(y, "output")
        require_type(declared, "output", types_held_as(y.dtype))
        require(
            any_shape or declared.shape == y.shape,
            f"its output has shape {declared.shape}, but its inputs give {y.shape}",
        )
        require(y.size, "its output is empty")
        quantization = declare(y.name, declared).tensor.quantization
        return Operand(
            y if y.quantization == quantization else reinterpret(self, y, quantization), declared
        )

    def named(self, tensors: list[tuple[str, int]], role: str) -> list[IOTensor]:
        found: dict[str, IOTensor] = {}
        for position, (name, index) in enumerate(tensors):
            name = name or role
            while name in found:
                name = f"{name}_{position}"
            try:
                x, declared = self.operand(index)
                require_type(declared, "tensor", ELEMENTS)
                require(min(x.shape, default=1) > 0, f"it has shape {x.shape}")
                if declared.scales.size and declared.type in INTEGERS:
                    quantization_of(declared)
                x = in_32_bits(x, "value")
                found[name] = IOTensor(name, x, np.dtype(declared.type), x.quantization)
            except Unsupported as problem:
                raise SystolicaError(f"cannot use the {role} {name!r}: {problem}") from problem
        return list(found.values())
