"""The walk over a model's operators, and the model's inputs and outputs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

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
    TooLarge,
    Unsupported,
    require,
)
from ...ir.errors import SEE_THE_MANUAL
from ...ir.types import INT8, Quantization, Tensor
from ...ops.movement import Reinterpret, Slice, reinterpret
from .editing import ended_at, tensor_names, with_inputs_held
from .layer import INTEGERS, OPERATORS, Layer, NotInt8, Operand, quantization_of, require_type
from .reader import FileModel, FileOperator, FileTensor, damaged, read_model

_CONVERT_AGAIN = (
    "It does not compute in int8. Convert it again with full-integer quantization: give the"
    " TFLite converter a representative dataset and TFLITE_BUILTINS_INT8."
)
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
"""They take their shape from the file, which may spell it in several ways."""
# What import may compute: this much for any file, and so many times the file's size.
_ROOM_MIB, _ROOM_FACTOR = 16, 16


def import_tflite(
    data: bytes, constants: Mapping[str, np.ndarray] | None = None, outputs: Sequence[str] = ()
) -> Graph:
    model = with_inputs_held(read_model(data), constants or {})
    model = ended_at(model, outputs) if outputs else model
    # Scales at the ends of float32's range overflow; what comes of them is checked.
    with np.errstate(all="ignore"):
        return _Importer(model, (_ROOM_MIB << 20) + _ROOM_FACTOR * len(data)).run()


def _require_own_options(operator: FileOperator) -> None:
    """The runtime ignores a table of another operator's type, so its fields must not be read."""
    name = operator.kind
    if name.endswith("POOL_2D"):
        name = "POOL_2D"
    elif name in ("MEAN", "SUM") or name.startswith("REDUCE_"):
        name = "REDUCER"
    own = operator.options_table.upper() == f"{name.replace('_', '')}OPTIONS"
    require(own or not operator.options, f"it has another operator's {operator.options_table}")


def _quantization(declared: FileTensor) -> Quantization | None:
    """None also for one that is invalid, which only matters to an operator that computes."""
    with suppress(Unsupported):
        return quantization_of(declared) if declared.type in INTEGERS else None
    return None


def _declare(name: str, declared: FileTensor, data: np.ndarray | None = None) -> Operand:
    # Other types are refused wherever they are used.
    dtype = np.dtype(declared.type) if declared.type in (*INTEGERS, "int64", "float32") else INT8
    return Operand(Tensor(name, declared.shape, dtype, data, _quantization(declared)), declared)


def _layer_name(operator: FileOperator) -> str:
    return f"{operator.kind.split()[0].lower()}_{operator.number}"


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

    def __init__(self, model: FileModel, room: int) -> None:
        super().__init__(Runtime.TFLITE_MICRO)
        self.model, self.room = model, room
        self.operands: dict[int, Operand] = {}
        self.states: list[State] = []
        self.variables: set[int] = set()

    def run(self) -> Graph:
        model = self.model
        self.operands = {
            index: _declare(name, model.tensors[index]) for name, index in model.inputs
        }
        if not model.inputs or not model.outputs or len(self.operands) < len(model.inputs):
            raise damaged("its list of inputs or outputs is empty or repeats")
        for operator in model.operators:
            try:
                self.begin(_layer_name(operator), operator.kind)
                self.convert(operator, self.layer)
            except Unsupported as problem:
                self.layer = _layer_name(operator)
                results = {i: _declare(self.layer, model.tensors[i]) for i in operator.outputs}
                remedy = _CONVERT_AGAIN if isinstance(problem, NotInt8) else SEE_THE_MANUAL
                self.refuse(problem, (each.tensor for each in results.values()), remedy)
                self.operands |= results
            if self.room < 0:
                raise Refusal(self.problems)
        try:
            inputs, outputs = self.named(model.inputs, "input"), self.named(model.outputs, "output")
        except SystolicaError as error:  # which the operators' problems may explain
            raise Refusal([*self.problems, Problem("", "", str(error), "")]) from error
        return self.graph(inputs, outputs, states=tuple(self.states), source=_source(model))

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
        return node.op.selects or not any(x.quantization for x in (*node.inputs, *node.outputs))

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
            self.operands[index] = _declare(f"constant_{index}", declared, data)
        return self.operands[index]

    def input(self, index: int) -> Operand | None:
        if index < 0:
            return None
        declared = self.model.tensors[index]
        if not declared.variable or index in self.operands:
            return self.operand(index)
        require(index not in self.variables, f"it shares the variable tensor {index}")
        self.variables.add(index)
        return _declare(f"variable_{index}", declared)

    def convert(self, operator: FileOperator, name: str) -> None:
        require(operator.kind in OPERATORS, "not supported")
        _require_own_options(operator)
        inputs = [self.input(index) for index in operator.inputs]
        outputs = [self.model.tensors[index] for index in operator.outputs]
        require(outputs, "its output is missing")
        require(
            len(set(operator.outputs)) == len(outputs)
            and not any(i in self.operands or i in self.variables for i in operator.outputs),
            "it writes a tensor that already has a value",
        )
        layer = Layer(
            builder=self, source=operator, inputs=inputs, outputs=outputs, spend=self.spend
        )
        made = OPERATORS[operator.kind].convert(layer)
        results = iter([made]) if isinstance(made, Tensor) else made
        for position, (index, declared) in enumerate(zip(operator.outputs, outputs, strict=True)):
            if len(outputs) > 1:  # each is a layer of its own
                self.begin(f"{name}_{position}", operator.kind)
            if (y := next(results, None)) is None:
                raise Unsupported(f"it has {len(outputs)} outputs")
            self.operands[index] = self.as_declared(
                y, declared, any_shape=operator.kind in _RESHAPES
            )
        read = zip(operator.inputs, inputs, strict=True)
        require(
            {x.tensor for i, x in read if x and i in self.variables}
            == {s[0] for s in layer.states},
            "only an LSTM's two states can be variable tensors, and nothing else can set them",
        )
        self.states += [State(*state) for state in layer.states]

    def as_declared(self, y: Tensor, declared: FileTensor, *, any_shape: bool) -> Operand:
        """A result, once the file is seen to agree on its shape and type."""
        require_type(declared, "output", [y.dtype.name])
        require(
            any_shape or declared.shape == y.shape,
            f"its output has shape {declared.shape}, but its inputs give {y.shape}",
        )
        require(y.size, "its output is empty")
        quantization = _quantization(declared)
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
                require_type(declared, "tensor", (*INTEGERS, "float32"))
                require(min(x.shape, default=1) > 0, f"it has shape {x.shape}")
                if declared.scales.size and declared.type in INTEGERS:
                    quantization_of(declared)
                found[name] = IOTensor.of(x, name)
            except Unsupported as problem:
                raise SystolicaError(f"cannot use the {role} {name!r}: {problem}") from problem
        return list(found.values())
