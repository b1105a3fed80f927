"""Operators that are defined by a body of other operators, in the model or in the standard."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import onnx

from systolica_hdl.errors import SystolicaError

from ...ir import Unsupported, require
from .layer import Layer
from .reader import damaged, messages
from .schemas import schema_of, tensor_type

_Schema = Any
"""An `onnx.defs.OpSchema`, whose type stub leaves out what it knows of functions."""

_MAX_DEPTH, _MAX_OPERATORS, _MAX_BYTES = 64, 1 << 16, 1 << 28

Key = tuple[str, str, str]


class Definition(NamedTuple):
    """A function's body, and the attributes of one call with the defaults for the rest."""

    body: onnx.FunctionProto
    arguments: dict[str, onnx.AttributeProto]


class Functions:
    """The functions that a model can call."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if model.functions:
            require_bounded_functions(model)
        self._own = {_key(each.domain, each.name, each.overload): each for each in model.functions}

    def own(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        """The function that `node` calls, if the model defines it."""
        return self._own.get(_callee(node))

    def defines(self, node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
        if _callee(node) in self._own:
            return True
        schema = schema_of(node, opsets)
        return schema is not None and bool(_body_versions(schema))

    def definition(self, layer: Layer, opsets: Mapping[str, int]) -> Definition:
        if (body := self.own(layer.node)) is not None:
            defaults = {each.name: each for each in body.attribute_proto}
        else:
            schema = schema_of(layer.node, opsets)
            assert schema is not None
            body = _standard_body(layer, schema, opsets[schema.domain])
            defaults = {name: each.default_value for name, each in schema.attributes.items()}
            defaults = {name: each for name, each in defaults.items() if each.type}
        return Definition(body, defaults | {each.name: each for each in layer.node.attribute})


def _body_versions(schema: _Schema) -> list[int]:
    """The operator sets that the standard has written the operator's body in."""
    return schema.function_opset_versions or schema.context_dependent_function_opset_versions


def _standard_body(layer: Layer, schema: _Schema, opset: int) -> onnx.FunctionProto:
    """A body names its own operator set, so it serves a model of an older one too."""
    versions = _body_versions(schema)
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [tensor_type(layer, index).SerializeToString() for index in range(len(layer.inputs))]
    try:
        encoded = schema.get_context_dependent_function_with_opset_version(
            version, layer.node.SerializeToString(), types
        )
    except Exception as error:  # the library has no error type of its own
        raise Unsupported(f"the standard does not define it in this form: {error}") from error
    body = onnx.FunctionProto.FromString(encoded)
    require(body.node, "the standard does not define it for these inputs and attributes")
    return body


def with_arguments(
    node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto], omitted: Collection[str]
) -> onnx.NodeProto:
    """An operator of a body, with the call's attributes and without the inputs that it omits."""
    refers = any(each.ref_attr_name for each in node.attribute)
    if not refers and not any(name in omitted for name in node.input):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    bound.input[:] = ["" if name in omitted else name for name in node.input]
    del bound.attribute[:]
    for each in node.attribute:
        value = arguments.get(each.ref_attr_name) if each.ref_attr_name else each
        if value is not None:
            bound.attribute.append(value)
            bound.attribute[-1].name = each.name
    return bound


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
