"""An ONNX file and its external data, as one model in memory."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import announce_read, explain

_MAX_MODEL_BYTES = 1 << 31

Part = TypeVar("Part", bound=Message)


def damaged(reason: str) -> SystolicaError:
    return SystolicaError(f"the file is damaged: {reason}; export or download it again")


def parse_model(path: Path) -> onnx.ModelProto:
    """Without its external data."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        raise damaged("it does not parse as ONNX") from error
    graph = model.graph
    if not model_inputs(model) or not graph.output or not model.opset_import:
        raise damaged("it lacks inputs, outputs or an operator set")
    if not opset(model) and any(node.domain in ("", "ai.onnx") for node in graph.node):
        raise damaged("it lacks the operator set of its standard operators")
    texts = [end.name for end in (*graph.input, *graph.output)]
    nodes = messages(model, onnx.NodeProto)
    texts += [text for node in nodes for text in (node.name, node.op_type, node.domain)]
    texts += [each.domain for each in model.opset_import]
    if not all(y.name for y in graph.output):
        raise damaged("an output has no name")
    if not all(
        isinstance(text, str) for text in texts
    ):  # protobuf gives what is not UTF-8 as bytes
        raise damaged("a name is not text")
    return model


def messages(root: Message, kind: type[Part]) -> Iterator[Part]:
    """Every part of that kind, however deep: in attributes, subgraphs and functions too."""
    if isinstance(root, kind):
        yield root
    if isinstance(root, onnx.TensorProto | onnx.ValueInfoProto):  # listing would copy their data
        return
    for field, value in root.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from messages(part, kind)


def read_model(path: Path) -> onnx.ModelProto:
    """No tensor in it refers to a file any more, so it is safe to hand to a library."""
    model, room = parse_model(path), _MAX_MODEL_BYTES - path.stat().st_size
    if any(True for _ in messages(model, onnx.SparseTensorProto)):
        raise SystolicaError("it has a sparse tensor; export it with dense ones")
    for tensor in messages(model, onnx.TensorProto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            room -= _load_external(tensor, path, room)
    return model


def _data_file(model: Path, location: str) -> Path:
    """It must lie in the model's folder or below, or be a link there that leads to the folder
    that the model's own link does, as in the Hugging Face cache."""
    folder, real_model, path = (
        Path(os.path.realpath(each)) for each in (model.parent, model, model.parent / location)
    )
    named_inside = not Path(location).is_absolute() and ".." not in Path(location).parts
    if not (path.is_relative_to(folder) or (named_inside and path.parent == real_model.parent)):
        raise SystolicaError(
            f"its data file {location!r} is outside the model's folder, or a link that leads"
            " outside; keep a copy beside the model"
        )
    try:
        with suppress(FileNotFoundError):
            if stat.S_ISREG(path.stat().st_mode):
                return path
    except OSError as error:
        raise SystolicaError(f"cannot read its data file {location!r}: {explain(error)}") from error
    raise SystolicaError(f"its data file {location!r} is missing; put it beside the model")


def _load_external(tensor: onnx.TensorProto, model: Path, room: int) -> int:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        location, offset = entries["location"], int(entries.get("offset", 0))
        length = int(entries.get("length", -1))
        path = _data_file(model, location)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(f"the place of tensor {tensor.name!r} is malformed") from error
    announce_read(path)
    available = path.stat().st_size - offset
    length = available if length < 0 else length
    if offset < 0 or not 0 <= length <= available:
        raise damaged(f"its data file {location!r} is too short")
    if length > room:
        raise SystolicaError("with its data, it is larger than 2 GiB")
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return length


def opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """The version of each domain's operators. The standard's domain is the empty string."""
    versions: dict[str, int] = {}
    for each in owner.opset_import:
        domain = "" if each.domain == "ai.onnx" else each.domain
        version = min(each.version, onnx.defs.onnx_opset_version())
        versions[domain] = max(version, versions.get(domain, 0))
    return versions


def opset(model: onnx.ModelProto) -> int:
    """The version of the standard operators, or 0."""
    return opsets(model).get("", 0)


def model_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old files also list their weights as inputs."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in constants]


def declared_shape(end: onnx.ValueInfoProto) -> list[int | None]:
    """None stands for a symbolic size."""
    return [d.dim_value if d.dim_value > 0 else None for d in end.type.tensor_type.shape.dim]


def element_type(code: int) -> np.dtype:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError as error:
        raise damaged(f"it names the element type {code}, which is not a tensor's") from error


def array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        if min(tensor.dims, default=0) < 0 or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError
        return onnx.numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError, OverflowError, MemoryError) as error:
        raise damaged(f"tensor {tensor.name!r} does not hold what it declares") from error


def kind_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
