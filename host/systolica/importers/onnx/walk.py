"""The walk over a model's operators, into its functions and the branches that it takes.

All shapes are known as it goes, and so is every value that follows from shapes and constants. So a
function is expanded, and a branch is chosen, only when the walk reaches it.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx

from ...ir import (
    Builder,
    Node,
    Operator,
    Problem,
    Runtime,
    Shape,
    SourceOperator,
    Tensor,
    TensorType,
    TooLarge,
    Unsupported,
    require,
)
from ...ops.movement import Reshape
from .folding import FOLDED, Folder, is_foldable
from .functions import Functions, with_arguments
from .layer import OPERATORS, Layer, Results
from .order import live_nodes, names_read, subgraphs
from .reader import array, kind_of, opsets
from .schemas import check, result_type
from .values import Constant, Value, chip_type

_MAX_ELEMENTS, _MAX_AXIS, _MAX_RANK = 1 << 31, 1 << 24, 16
_MAX_NESTING, _MAX_EXPANDED = 100, 1 << 18


def require_size(shape: Shape) -> None:
    if len(shape) > _MAX_RANK or max([0, *shape]) > _MAX_AXIS or math.prod(shape) > _MAX_ELEMENTS:
        raise TooLarge(
            f"a tensor of shape {shape} is too large; the limits are {_MAX_RANK} axes,"
            f" {_MAX_AXIS:,} elements along one and {_MAX_ELEMENTS:,} in all"
        )


class _AlreadyRefused(Exception):
    """A result of a function or a branch is missing, for a reason that has been noted."""


@dataclass(frozen=True)
class Scope:
    """What the names in a graph or in a function's body stand for."""

    values: ChainMap[str, Value | None]
    """None is the value of a tensor whose operator was refused."""
    opsets: Mapping[str, int]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes that the function was called with."""
    omitted: Collection[str] = ()
    """The function's optional inputs that the call left out."""
    has_layers: bool = True
    """Whether each operator is a layer. Else they are all part of the layer that has begun."""
    depth: int = 0


class Walk(Builder):
    """Imports operators, and notes the `problems` of those that it refuses."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(Runtime.ONNXRUNTIME)
        self.functions, self.folder = Functions(model), Folder(model)
        self.scope = Scope(ChainMap(self.initializers(model.graph)), opsets(model))
        self.declared: dict[Tensor, np.dtype] = {}
        """The model's own types: the chip holds a boolean as a byte, and an int64 as an int32."""
        self.oversized: list[Problem] = []
        self.operators: list[SourceOperator] = []
        """Those of the main graph."""
        self._expanded = 0
        self._all_constants = False

    def initializers(self, graph: onnx.GraphProto) -> dict[str, Value | None]:
        return {tensor.name: Constant(array(tensor)) for tensor in graph.initializer}

    def new_tensor(self, type: TensorType) -> Tensor:
        require_size(type.shape)
        return super().new_tensor(type)

    def add_all(self, op: Operator, *inputs: Tensor) -> Sequence[Tensor]:
        """An empty tensor is a constant, whatever it is computed from."""
        types = op.result_types(*inputs)
        if all(0 in each.shape for each in types):
            return [
                replace(y, data=np.zeros(y.shape, y.dtype)) for y in map(self.new_tensor, types)
            ]
        try:
            return super().add_all(op, *inputs)
        except ValueError:  # as numpy's for the largest of no elements
            require(all(x.size for x in inputs), "it has no result for an empty input")
            raise

    def should_fold(self, node: Node) -> bool:
        """An operator of constants is folded at any size, since the chip may have no floats."""
        if not self._all_constants or any(x.quantization for x in (*node.inputs, *node.outputs)):
            return super().should_fold(node)
        self.folder.charge_for(node)
        return True

    def walk(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope
    ) -> list[Value | None]:
        """Import what the `outputs` need, and return their values."""
        require(scope.depth <= _MAX_NESTING, f"it nests more than {_MAX_NESTING} deep")
        live = live_nodes(nodes, outputs, scope.values)
        self._expanded += len(live) + 1 if scope.depth else 0
        if self._expanded > _MAX_EXPANDED:
            raise TooLarge(f"the model expands to more than {_MAX_EXPANDED:,} operators")
        read = set(outputs).union(*(names_read(nodes[number]) for number in live))
        for number in live:
            node = with_arguments(nodes[number], scope.arguments, scope.omitted)
            if scope.has_layers:
                self._convert_layer(node, number, read, scope)
                continue
            try:
                self._convert(node, read, scope)
            except Unsupported as problem:
                raise type(problem)(f"in its {kind_of(node)}: {problem}") from problem
        return [scope.values[name] if name else None for name in outputs]

    def _convert_layer(
        self, node: onnx.NodeProto, number: int, read: set[str], scope: Scope
    ) -> None:
        name = node.name or f"{node.op_type}_{number}"
        while name in self.layers:
            name += f"_{len(self.layers)}" if f"{name}_" in self.layers else "_"
        self.begin(name, node.op_type)
        first_problem = len(self.problems)
        try:
            self._convert(node, read, scope)
        except _AlreadyRefused:
            pass
        except Unsupported as problem:
            self.problems.append(Problem(name, kind_of(node), str(problem)))
            if isinstance(problem, TooLarge):
                self.oversized.append(self.problems[-1])
            self._list_unknown_inside(node, scope)
        if not scope.depth:
            # To cut the model before a problem is to cut it before the If or the call around it.
            blamed = self.problems[first_problem].layer if self.problems[first_problem:] else name
            inputs, outputs = (tuple(filter(None, x)) for x in (names_read(node), node.output))
            self.operators.append(SourceOperator(blamed, node.op_type, inputs, outputs))

    def _is_known(self, node: onnx.NodeProto, scope: Scope) -> bool:
        kind = kind_of(node)
        return kind in OPERATORS or kind in FOLDED or self.functions.defines(node, scope.opsets)

    def _list_unknown_inside(self, node: onnx.NodeProto, scope: Scope) -> None:
        """Note the unknown operators in the subgraphs or the function of one that is not run."""
        bodies = [graph.node for graph in subgraphs(node)]
        if (function := self.functions.own(node)) is not None:
            bodies.append(function.node)
        while bodies:
            for number, inner in enumerate(bodies.pop()):
                bodies += [graph.node for graph in subgraphs(inner)]
                if (function := self.functions.own(inner)) is not None:
                    bodies.append(function.node)
                elif not self._is_known(inner, scope):
                    name = inner.name or f"{inner.op_type}_{number}"
                    self.problems.append(Problem(name, kind_of(inner), "not supported"))

    def _convert(self, node: onnx.NodeProto, read: set[str], scope: Scope) -> None:
        inputs = [scope.values[name] if name else None for name in node.input]
        scope.values.update(dict.fromkeys(filter(None, node.output)))
        if any(scope.values[name] is None for name in node.input if name):
            require(self._is_known(node, scope), "not supported")
            self._list_unknown_inside(node, scope)
            raise _AlreadyRefused
        layer = Layer(
            builder=self,
            node=node,
            inputs=inputs,
            opset=scope.opsets.get("", 0),
            declared=self.declared,
            run=partial(self._run_subgraph, scope),
        )
        made = self._results(layer, read, scope)
        results = dict(zip(node.output, made, strict=False))
        unmade = [name for name in node.output if name and results.get(name) is None]
        require(read.isdisjoint(unmade), "a second output is used")
        scope.values.update((name, y) for name, y in results.items() if name)

    def _results(self, layer: Layer, read: set[str], scope: Scope) -> Sequence[Value | None]:
        """By the operator's entry or its function. Constants also have the standard's evaluator,
        which comes first where it is quick, and else last."""
        node, kind = layer.node, kind_of(layer.node)
        constants = [x for x in layer.inputs if not isinstance(x, Tensor)]
        self._all_constants = len(constants) == len(layer.inputs)
        ways: list[Callable[[], Sequence[Value | None]]] = []
        if kind in OPERATORS:
            ways.append(lambda: self._typed(layer, OPERATORS[kind].convert(layer)))
        elif kind not in FOLDED and self.functions.defines(node, scope.opsets):
            ways.append(partial(self._call, layer, read, scope))
        if self._all_constants and is_foldable(node, layer.opset):
            fold = partial(self.folder.fold, node, constants, layer.opset)
            ways.insert(0 if kind in FOLDED else len(ways), fold)
        require(ways, "not supported, but on constants" if kind in FOLDED else "not supported")
        check(layer)
        problems = []
        for way in ways:
            try:
                return way()
            except TooLarge:
                raise
            except Unsupported as problem:
                problems.append(problem)
        raise problems[0]

    def _typed(self, layer: Layer, made: Results) -> list[Value | None]:
        """An entry's results, with the types that the standard gives them."""
        results: list[Value | None] = [*made] if isinstance(made, Sequence) else [made]
        for index, y in enumerate(results):
            if not isinstance(y, Tensor):
                continue
            dtype = result_type(layer, index)
            if dtype is None or chip_type(dtype) != y.dtype:
                dtype = self.declared.get(y, y.dtype)
            if y.is_constant:
                results[index] = Constant(y.stored.astype(dtype, copy=False))
            elif self.declared.setdefault(y, dtype) != dtype:  # a cast that changes no bits
                results[index] = alias = self.add(Reshape(y.shape), y)
                self.declared[alias] = dtype
        return results

    def _call(self, layer: Layer, read: set[str], scope: Scope) -> list[Value | None]:
        """The operators of a model's own function are layers, and a standard one's are one."""
        node = layer.node
        definition = self.functions.definition(layer, scope.opsets)
        body = definition.body
        fits = len(node.input) <= len(body.input) and len(node.output) <= len(body.output)
        require(fits, "it has more inputs or outputs than its function")
        values = dict.fromkeys(body.input) | dict(zip(body.input, layer.inputs, strict=False))
        inner = Scope(
            values=ChainMap(values),
            opsets={**scope.opsets, **opsets(body)},
            arguments=definition.arguments,
            omitted={name for name, x in values.items() if x is None},
            has_layers=scope.has_layers and self.functions.own(node) is not None,
            depth=scope.depth + 1,
        )
        pairs = zip(body.output, node.output, strict=False)
        return self._walk_inside(body.node, [y if name in read else "" for y, name in pairs], inner)

    def _run_subgraph(
        self, scope: Scope, graph: onnx.GraphProto, inputs: Sequence[Value]
    ) -> list[Value]:
        """A branch's operators are layers. A body, which has inputs, is part of its operator's."""
        require(len(inputs) == len(graph.input), "its subgraph takes other inputs")
        values = self.initializers(graph)
        for end, x in zip(graph.input, inputs, strict=True):
            values[end.name] = Constant(x.stored) if isinstance(x, Tensor) and x.is_constant else x
        inner = replace(
            scope,
            values=scope.values.new_child(values),
            has_layers=scope.has_layers and not inputs,
            depth=scope.depth + 1,
        )
        results = self._walk_inside(graph.node, [y.name for y in graph.output], inner)
        return [y for y in results if y is not None]

    def _walk_inside(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope
    ) -> list[Value | None]:
        require(set(outputs).isdisjoint(scope.omitted), "its result is an input that is left out")
        results = self.walk(nodes, outputs, scope)
        self._all_constants = False
        if any(name and y is None for name, y in zip(outputs, results, strict=True)):
            raise _AlreadyRefused
        return results
