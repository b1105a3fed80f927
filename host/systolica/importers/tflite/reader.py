"""From a flatbuffer to plain records. Nothing after this module can read outside the file."""

import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags, Uint32Flags

from systolica_hdl.errors import SystolicaError

MAX_RANK = 8
_MAX_ELEMENTS = 1 << 28
_MAX_LIST = 1 << 16
_MAX_NAME_BYTES = 200
_MAX_INITIALIZERS = 8
_SCHEMA_VERSION = 3


def _names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_OPTIONS_2 = _names(tflite.BuiltinOptions2)
_TYPES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
_READABLE = {"int4", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "bool"}
# Offsets in a vtable, of the fields for which the package has no accessor that will do.
_CUSTOM_CODE, _BUILTIN_CODE = 6, 10
_TENSOR_NAME, _EXTERNAL_BUFFER = 10, 24
_METADATA_NAME = 4


@dataclass(frozen=True, kw_only=True)
class FileTensor:
    """A tensor as the file declares it. `content` is a constant's bytes.

    Several `scales` run along `scale_axis`. `obstacle`, if there is one, says why these fields do
    not describe the tensor.
    """

    name: str
    shape: tuple[int, ...]
    type: str
    scales: np.ndarray
    zero_points: np.ndarray
    scale_axis: int
    content: np.ndarray
    obstacle: str | None
    variable: bool

    def constant(self) -> np.ndarray | None:
        """The elements, if the file holds them in a form that we read."""
        count = math.prod(self.shape)
        if self.obstacle or self.type not in _READABLE or min(self.shape, default=0) < 0:
            return None
        if count and not self.content.size:
            return None
        bits = 4 if self.type == "int4" else 8 * np.dtype(self.type).itemsize
        content = self.content[: -(-count * bits // 8)]
        if 8 * content.size < count * bits:
            raise damaged("a constant has fewer bytes than its shape needs")
        if self.type == "int4":
            packed = content.view(np.int8)
            return (np.stack([packed << 4, packed], -1) >> 4).ravel()[:count].reshape(self.shape)
        return content.view(np.dtype(self.type).newbyteorder("<")).reshape(self.shape)


@dataclass(frozen=True, kw_only=True)
class FileOperator:
    """`inputs` and `outputs` index the tensors; an input that was left out is -1.

    `options` has the fields of a table whose type is `options_table`. A vector is an array, and a
    string is bytes.
    """

    number: int
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options_table: str
    options: dict[str, Any]

    @property
    def variable_name(self) -> str:
        """Of a VAR_HANDLE. Subgraphs share a variable by its name."""
        parts = (self.options.get(field) for field in ("Container", "SharedName"))
        name = b":".join(part for part in parts if isinstance(part, bytes) and part)
        return name.decode("latin-1").encode("unicode_escape").decode() or "variable"


@dataclass(frozen=True, kw_only=True)
class FileModel:
    """A subgraph. `inputs` and `outputs` are pairs of a name and a tensor's index.

    The main one has `initializers`: the subgraphs that its CALL_ONCE operators name, by number.
    """

    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]
    initializers: dict[int, "FileModel"]


def damaged(detail: str) -> SystolicaError:
    return SystolicaError(f"the file is damaged or cut short ({detail}); export or fetch it again")


def read_model(data: bytes) -> FileModel:
    try:
        return _read_model(data)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
        # The generated accessors check nothing, and fail in any of these ways.
        raise damaged("it refers to data that it does not hold") from error


def _read_model(data: bytes) -> FileModel:
    model = tflite.Model.GetRootAs(data)
    if not model.SubgraphsLength():
        raise damaged("it has no graph")
    if model.Version() != _SCHEMA_VERSION:
        raise SystolicaError(
            f"its schema has version {model.Version()}, not {_SCHEMA_VERSION}; convert it again"
        )
    metadata = (_text(entry, _METADATA_NAME) for entry in _tables(model, "Metadata", data))
    if "COMPRESSION_METADATA" in metadata:
        raise SystolicaError("its constants are compressed; use the model from before compression")
    kinds = [_kind(code) for code in _tables(model, "OperatorCodes", data)]
    buffers = [_content(buffer, data) for buffer in _tables(model, "Buffers", data)]
    main = _subgraph(model.Subgraphs(0), kinds, buffers, data)
    calls = (operator for operator in main.operators if operator.kind == "CALL_ONCE")
    called = {operator.options.get("InitSubgraphIndex", 0) for operator in calls}
    if len(called) > _MAX_INITIALIZERS:
        raise SystolicaError(f"it has {len(called)} initializers; the limit is {_MAX_INITIALIZERS}")
    for number in called:
        if not 0 < number < model.SubgraphsLength():
            raise damaged("it calls a subgraph that does not exist")
        main.initializers[number] = _subgraph(model.Subgraphs(number), kinds, buffers, data)
    return main


def _subgraph(graph: Any, kinds: list[str], buffers: list[np.ndarray], data: bytes) -> FileModel:
    tables = _tables(graph, "Tensors", data)
    room = len(data) // 4

    def indices(table: Any, field: str, least: int = 0) -> tuple[int, ...]:
        nonlocal room
        found = _vector(table, field)
        _require_short(found.size, field)
        room -= found.size  # tables can share a vector, which would make the work quadratic
        if room < 0 or not np.all((found >= least) & (found < len(tables))):
            raise damaged("it refers to a tensor that does not exist")
        return tuple(found.tolist())

    def ends(field: str) -> list[tuple[str, int]]:
        return [(_text(tables[index], _TENSOR_NAME), index) for index in indices(graph, field)]

    operators = [
        FileOperator(
            number=number,
            kind=kinds[operator.OpcodeIndex()],
            inputs=indices(operator, "Inputs", -1),
            outputs=indices(operator, "Outputs"),
            options_table=_options_table(operator)[0],
            options=_options(operator),
        )
        for number, operator in enumerate(_tables(graph, "Operators", data))
    ]
    return FileModel(
        tensors=[_tensor(table, buffers) for table in tables],
        operators=operators,
        inputs=ends("Inputs"),
        outputs=ends("Outputs"),
        initializers={},
    )


def _require_short(count: int, field: str) -> None:
    if count > _MAX_LIST:
        raise SystolicaError(f"its {field} list has {count:,} entries; the limit is {_MAX_LIST:,}")


def _tables(parent: Any, field: str, data: bytes) -> list[Any]:
    count = getattr(parent, f"{field}Length")()
    if count > len(data) // 8:
        raise IndexError(field)
    _require_short(count, field)
    return [getattr(parent, field)(index) for index in range(count)]


def _vector(table: Any, field: str) -> np.ndarray:
    if table is None or getattr(table, f"{field}IsNone")():
        return np.empty(0, np.uint8)
    return getattr(table, f"{field}AsNumpy")()


def _text(table: Any, slot: int) -> str:
    """The start of a string. The package would copy all of it, for each table that shares it."""
    if not (field := table._tab.Offset(slot)):
        return ""
    start, size = table._tab.Vector(field), min(table._tab.VectorLen(field), _MAX_NAME_BYTES)
    text = table._tab.Bytes[start : start + size].decode(errors="replace")
    return "".join(filter(str.isprintable, text))


def _kind(code: Any) -> str:
    # Either field may hold the code, and the package's accessor hides small codes in the wide one.
    wide = code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags)
    number = max(wide, code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"CUSTOM {_text(code, _CUSTOM_CODE)!r}"
    return _OPERATORS.get(number, f"operator code {number}")


def _content(buffer: Any, data: bytes) -> np.ndarray:
    if buffer.Offset() > 1:  # the bytes follow the flatbuffer
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer, "Data")


def _tensor(table: Any, buffers: list[np.ndarray]) -> FileTensor:
    if table.ShapeLength() > MAX_RANK:
        raise SystolicaError(f"a tensor has {table.ShapeLength()} axes; the limit is {MAX_RANK}")
    shape = tuple(_vector(table, "Shape").tolist())
    if math.prod(max(abs(size), 1) for size in shape) > _MAX_ELEMENTS:
        raise SystolicaError(f"a tensor has shape {shape}; the limit is {_MAX_ELEMENTS:,} elements")
    return FileTensor(
        name=_text(table, _TENSOR_NAME),
        shape=shape,
        type=_TYPES.get(table.Type(), f"type {table.Type()}"),
        scales=_vector(table.Quantization(), "Scale"),
        zero_points=_vector(table.Quantization(), "ZeroPoint"),
        scale_axis=table.Quantization().QuantizedDimension() if table.Quantization() else 0,
        content=buffers[table.Buffer()] if table.Buffer() else np.empty(0, np.uint8),
        obstacle=_obstacle(table),
        variable=bool(table.IsVariable()),
    )


def _obstacle(tensor: Any) -> str | None:
    if tensor.Sparsity() is not None:
        return "is stored as a sparse tensor"
    if tensor._tab.GetSlot(_EXTERNAL_BUFFER, 0, Uint32Flags):
        return "is stored in another file"
    quantization = tensor.Quantization()
    if quantization is not None and quantization.DetailsType():
        return "has custom, blockwise or multi-axis quantization"
    return None


@cache
def _fields(schema: type) -> list[str]:
    """The accessors of a table's fields. A vector's is the one that gives all of it."""
    return [
        name
        for name, member in vars(schema).items()
        if hasattr(member, "__code__")
        and member.__code__.co_argcount == 1
        and not name.endswith(("Length", "IsNone"))
    ]


def _options_table(operator: Any) -> tuple[str, Any]:
    """The table's type, and the table. A union has at most 255 types, so the schema has two."""
    if operator.BuiltinOptions2Type():
        return _OPTIONS_2.get(operator.BuiltinOptions2Type(), ""), operator.BuiltinOptions2()
    return _OPTIONS.get(operator.BuiltinOptionsType(), ""), operator.BuiltinOptions()


def _options(operator: Any) -> dict[str, Any]:
    """The options, under the schema's names."""
    type, table = _options_table(operator)
    if table is None or (schema := getattr(tflite, type, None)) is None:
        return {}
    options, found = schema(), {}
    options.Init(table.Bytes, table.Pos)
    for accessor in _fields(schema):
        name = accessor.removesuffix("AsNumpy")
        found[name] = getattr(options, name)() if name == accessor else _vector(options, name)
    return found
