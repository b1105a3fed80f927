"""The IR as text, for people. It prints any record of dataclasses, so kernels use it too."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum

import numpy as np

from .graph import Graph
from .types import Tensor
from .vector import VectorOp


def _sizes(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))


def _tensor(tensor: Tensor) -> str:
    text = f"{tensor.name}:{tensor.dtype}[{_sizes(tensor.shape)}]"
    if (quantization := tensor.quantization) is None:
        return text
    if not quantization.per_tensor:
        return f"{text}<scales {_sizes(np.shape(quantization.scale))}>"
    return f"{text}<{quantization.scale:.6g}, {quantization.zero_point}>"


def _text(value: object, ops: list[VectorOp]) -> str:
    """`ops` collects the vector ops that are met, which are printed by number."""
    match value:
        case Tensor():
            return _tensor(value)
        case np.ndarray():
            return f"{value.dtype}[{_sizes(value.shape)}]"
        case VectorOp():
            if value not in ops:
                ops += [op for op in value.in_order() if op not in ops]
            return f"%{ops.index(value)}"
        case Enum():
            return value.name.lower()
        case tuple() | list():
            return f"({', '.join(_text(each, ops) for each in value)})"
        case Mapping():
            return f"{{{', '.join(f'{_text(k, ops)}: {_text(v, ops)}' for k, v in value.items())}}}"
    return _record(value, ops) if is_dataclass(value) else str(value)


def _record(record: object, ops: list[VectorOp]) -> str:
    """A dataclass with the fields that differ from their defaults."""
    assert is_dataclass(record)
    given = ((field, getattr(record, field.name)) for field in fields(record) if field.repr)
    arguments = (
        f"{field.name}={_text(value, ops)}"
        for field, value in given
        if isinstance(value, np.ndarray | np.dtype) or value != field.default
    )
    name = getattr(record, "name", None)
    return f"{name if isinstance(name, str) else type(record).__name__}({', '.join(arguments)})"


def print_record(record: object, suffix: str = "") -> str:
    """A line for a dataclass, and under it one for each vector op that it holds."""
    ops: list[VectorOp] = []
    line = _record(record, ops) + suffix
    return "\n".join([line, *(f"    %{k} = {_record(op, ops)}" for k, op in enumerate(ops))])


def print_graph(graph: Graph) -> str:
    lines = [f"input {_tensor(x.tensor)}" for x in graph.inputs]
    for node in graph.nodes:
        outputs, inputs = (", ".join(map(_tensor, part)) for part in (node.outputs, node.inputs))
        lines.append(f"{outputs} = {print_record(node.op, f' of {inputs}')}")
    return "\n".join([*lines, *(f"output {_tensor(y.tensor)}" for y in graph.outputs)])
