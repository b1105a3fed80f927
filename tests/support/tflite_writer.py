"""Small TFLite files, written from Python."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

_MAX_FIELDS = 32
_EXTERNAL_BUFFER_SLOT = 10
_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "L2_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "SVDF": "SVDFOptions",
    "MEAN": "ReducerOptions",
    "SUM": "ReducerOptions",
    **{f"REDUCE_{how}": "ReducerOptions" for how in ("MAX", "MIN", "PROD", "ANY", "ALL")},
    "L2_NORMALIZATION": "L2NormOptions",
}


@dataclass(eq=False)
class Value:
    """A tensor. `scale` may be an array, along `axis`; int4 `data` is given as int8.

    `details` is the type of its quantization's details, and `external` the number of a buffer in
    another file.
    """

    shape: tuple
    type: str = "int8"
    scale: object = None
    zero: int = 0
    data: np.ndarray | None = None
    axis: int = 0
    name: str = ""
    variable: bool = False
    details: int = 0
    external: int = 0


def constant(data, type="int32", **rest):
    data = np.asarray(data, "int8" if type == "int4" else type)
    return Value(data.shape, type, data=data, **rest)


@dataclass
class Operator:
    """`options` go by the schema's names, in the operator's own table unless `table` names
    another. An input may be None, and `kind` a custom name."""

    kind: str
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)
    table: str = ""


@dataclass
class Model:
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    subgraphs: list = field(default_factory=list)
    """Further models, which are subgraphs 1 and up."""

    def add(self, kind, inputs, output, **options):
        """Append an operator, and return its output or list of outputs."""
        outputs = output if isinstance(output, list) else [output]
        self.operators.append(Operator(kind, list(inputs), outputs, options))
        return output

    def tensors(self):
        used = (value for op in self.operators for value in op.inputs + op.outputs if value)
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))

    def __str__(self):
        number = {value: index for index, value in enumerate(self.tensors())}

        def show(value):
            if value is None:
                return "none"
            if value.data is not None and value.data.size <= 8:
                return str(value.data.tolist())
            return (
                f"{'%' if value.data is None else 'const'}{number[value]}:{value.type}{value.shape}"
            )

        return "\n".join(
            f"{op.kind.lower()}_{index}: {' '.join(map(show, op.inputs))}"
            f" -> {' '.join(map(show, op.outputs))} {op.options or ''}"
            for index, op in enumerate(self.operators)
        )

    def to_bytes(
        self, code_fields=("BuiltinCode", "DeprecatedBuiltinCode"), version=3, metadata=()
    ):
        out = _Builder()
        models = [self, *self.subgraphs]
        tensors = list(dict.fromkeys(value for model in models for value in model.tensors()))
        buffers = {value: index for index, value in enumerate(tensors, 1)}
        kinds = list(dict.fromkeys(op.kind for model in models for op in model.operators))
        graphs = [out.subgraph(model, kinds, buffers) for model in models]
        entries = [out.table("Metadata", Name=out.CreateString(name)) for name in metadata]
        root = out.table(
            "Model",
            Version=version,
            **({"Metadata": out.tables(entries)} if entries else {}),
            OperatorCodes=out.tables([out.code(kind, code_fields) for kind in kinds]),
            Subgraphs=out.tables(graphs),
            Buffers=out.tables([out.buffer(value) for value in [Value(()), *tensors]]),
        )
        out.Finish(root, b"TFL3")
        return bytes(out.Output())


class _Builder(flatbuffers.Builder):
    def table(self, kind, slots=(), **fields):
        """`slots` are pairs of a slot and a word, for fields that are newer than the package."""
        self.StartObject(_MAX_FIELDS)
        for slot, word in slots:
            self.PrependUint32Slot(slot, word, 0)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(self, value)
        return self.EndObject()

    def array(self, values, dtype):
        return self.CreateNumpyVector(np.asarray(values, dtype).ravel())

    def tables(self, offsets):
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()

    def subgraph(self, model, kinds, buffers):
        tensors = model.tensors()
        number = {value: index for index, value in enumerate(tensors)} | {None: -1}

        def indices(values):
            return self.array([number[value] for value in values], np.int32)

        operators = [
            self.table(
                "Operator",
                OpcodeIndex=kinds.index(op.kind),
                Inputs=indices(op.inputs),
                Outputs=indices(op.outputs),
                **self.options(op),
            )
            for op in model.operators
        ]
        return self.table(
            "SubGraph",
            Tensors=self.tables([self.tensor(value, buffers[value]) for value in tensors]),
            Inputs=indices(model.inputs),
            Outputs=indices(model.outputs),
            Operators=self.tables(operators),
        )

    def code(self, kind, code_fields):
        code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        codes = {"BuiltinCode": code, "DeprecatedBuiltinCode": min(code, 127)}
        fields = {name: codes[name] for name in code_fields}
        if kind == "BROADCAST_TO":  # LiteRT has no version 1 of it
            fields["Version"] = 2
        if code == tflite.BuiltinOperator.CUSTOM:
            fields["CustomCode"] = self.CreateString(kind)
        return self.table("OperatorCode", **fields)

    def options(self, op):
        if not op.options:
            return {}
        kind = op.table or _OPTIONS.get(op.kind, op.kind.title().replace("_", "") + "Options")
        union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, kind) else "BuiltinOptions2"
        fields = {name: self.option(value) for name, value in op.options.items()}
        return {
            f"{union}Type": getattr(getattr(tflite, union), kind),
            union: self.table(kind, **fields),
        }

    def option(self, value):
        """A vector is given as an array of the schema's type."""
        if isinstance(value, np.ndarray):
            return self.CreateNumpyVector(value)
        return self.CreateString(value) if isinstance(value, str) else value

    def buffer(self, value):
        if value.data is None:
            return self.table("Buffer")
        content = np.frombuffer(value.data.tobytes(), np.uint8)
        if value.type == "int4":
            nibbles = np.append(content & 15, [0] * (content.size % 2)).astype(np.uint8)
            content = nibbles[::2] | nibbles[1::2] << 4
        self.Prep(16, content.size)
        return self.table("Buffer", Data=self.array(content, np.uint8))

    def tensor(self, value, buffer):
        fields = {}
        if value.scale is not None:
            fields["Quantization"] = self.table(
                "QuantizationParameters",
                Scale=self.array(value.scale, np.float32),
                ZeroPoint=self.array([value.zero] * np.size(value.scale), np.int64),
                QuantizedDimension=value.axis,
                DetailsType=value.details,
            )
        return self.table(
            "Tensor",
            [(_EXTERNAL_BUFFER_SLOT, value.external)],
            Shape=self.array(value.shape, np.int32),
            Type=getattr(tflite.TensorType, value.type.upper()),
            Buffer=buffer,
            IsVariable=value.variable,
            Name=self.CreateString(value.name),
            **fields,
        )
