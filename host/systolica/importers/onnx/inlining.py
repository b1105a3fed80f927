"""Functions, the model's own or the standard's, replaced by their bodies."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx.inliner

from systolica_hdl.errors import SystolicaError

from .reader import damaged, kind_of, messages

_MAX_DEPTH, _MAX_OPERATORS, _MAX_BYTES = 64, 1 << 16, 1 << 28

Key = tuple[str, str, str]


def inlined(model: onnx.ModelProto, known: Collection[str]) -> onnx.ModelProto:
    """Operators that are not `known`, inlined as the model or the standard defines them."""
    if all(kind_of(n) in known for n in model.graph.node):
        return model
    require_bounded_functions(model)
    kept = [(domain, name) for domain, _, name in (kind.rpartition(".") for kind in known)]
    try:
        return onnx.inliner.inline_selected_functions(
            onnx.shape_inference.infer_shapes(model),
            kept,
            exclude=True,
            inline_schema_functions=True,
        )
    except Exception as error:  # the inliner has no error type of its own
        raise SystolicaError(f"its functions cannot be inlined: {error}") from error


def _key(domain: str, name: str, overload: str) -> Key:
    return "" if domain == "ai.onnx" else domain, name, overload


def _callee(node: onnx.NodeProto) -> Key:
    return _key(node.domain, node.op_type, node.overload)


def require_bounded_functions(model: onnx.ModelProto) -> None:
    """Each level of calls can multiply a model, so its size is counted before anything is built."""
    functions = {_key(each.domain, each.name, each.overload): each for each in model.functions}
    if len(functions) < len(model.functions):
        raise damaged("a function is defined twice")
    bodies = {key: list(messages(each, onnx.NodeProto)) for key, each in functions.items()}
    calls = [node for node in messages(model, onnx.NodeProto) if _callee(node) in functions]
    arguments = [attribute for node in calls for attribute in node.attribute]
    arguments += [attribute for each in model.functions for attribute in each.attribute_proto]
    if any(each.HasField("g") or each.graphs for each in arguments):
        raise SystolicaError("one of its functions takes a subgraph; the chip runs none")
    # A body's copy gets the caller's names and attributes in place of its own.
    name_bytes = max((len(name) for n in calls for name in (*n.input, *n.output)), default=0)
    argument_bytes = max((each.ByteSize() for each in arguments), default=0)

    callees = {
        key: [each for each in map(_callee, body) if each in functions]
        for key, body in bodies.items()
    }
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        raise SystolicaError(f"its function {error.args[1][0][1]!r} calls itself") from error
    depths: dict[Key, int] = {}
    operators: dict[Key, int] = {}
    sizes: dict[Key, int] = {}
    for key in order:
        body, inner = bodies[key], callees[key]
        depths[key] = 1 + max(map(depths.__getitem__, inner), default=0)
        if depths[key] > _MAX_DEPTH:
            raise SystolicaError(f"its functions nest more than {_MAX_DEPTH} deep")
        operators[key] = len(body) + sum(map(operators.__getitem__, inner))
        sizes[key] = functions[key].ByteSize() + sum(map(sizes.__getitem__, inner))
        for node in body:
            sizes[key] += name_bytes * (len(node.input) + len(node.output))
            sizes[key] += argument_bytes * sum(bool(a.ref_attr_name) for a in node.attribute)

    roots = [key for key in map(_callee, messages(model.graph, onnx.NodeProto)) if key in functions]
    if sum(map(operators.__getitem__, roots)) > _MAX_OPERATORS:
        raise SystolicaError(f"its functions expand to more than {_MAX_OPERATORS:,} operators")
    if sum(map(sizes.__getitem__, roots)) > _MAX_BYTES:
        raise SystolicaError(f"its functions expand to more than {_MAX_BYTES >> 20} MiB")
