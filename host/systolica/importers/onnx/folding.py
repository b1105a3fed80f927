"""Operators on constants, which are computed at import."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from ...ir import Node, Sensitivity, Shape, TooLarge, Unsupported, require
from .order import subgraphs
from .reader import array, kind_of
from .schemas import schema_of
from .values import Constant

_MOVES = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
FOLDED = (
    *_MOVES,
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant"),
    *("ConstantOfShape", "Cos", "CumSum", "Div", "Equal", "Exp", "Expand", "Floor", "Gather"),
    *("GatherElements", "GatherND", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Log"),
    *("MatMul", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "QuantizeLinear"),
    *("Range", "Reciprocal", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "Relu", "Round", "ScatterND", "Sigmoid", "Sign", "Sin", "Slice"),
    *("Split", "Sqrt", "Sub", "Sum", "Tanh", "Tile", "Trilu", "Where", "Xor"),
    *("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "NonZero"),
)
"""The standard's evaluator is quick at these, and keeps int64 and float64. At others it may loop
over the elements in Python, so it serves only where the importer has no way of its own."""
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
_SIZED_BY_VALUES = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_MAX_GROWTH = 1 << 24  # elements, for one operator
_MAX_TOTAL, _PER_STORED = 1 << 27, 8  # elements, for a model
_MAX_SHAPE_ELEMENTS = 1 << 10
_PRODUCTS_PER_ELEMENT, _ELEMENTS_PER_INDEX = 16, 64  # what takes about as long
_LEAST_OPSET = 8  # shape inference knows how operators broadcast from here on
_OBSOLETE = ("broadcast", "consumed_inputs")


def is_foldable(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the standard's evaluator can compute it from constants, in a bounded time."""
    is_standard = kind_of(node) in FOLDED or schema_of(node, {"": opset}) is not None
    # Quantized weights stay integers, so a refusal of theirs stands.
    is_excluded = node.op_type.startswith((*_RANDOM, "DequantizeLinear"))
    return is_standard and not is_excluded and not subgraphs(node)


class Folder:
    """Folds one model's operators. Each is sized and charged to a budget before it runs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.limit, self.spent = _MAX_TOTAL, 0
        for tensor in model.graph.initializer:
            self.limit += _PER_STORED * math.prod(tensor.dims)

    def fold(
        self, node: onnx.NodeProto, inputs: Sequence[Constant | None], opset: int
    ) -> list[Constant]:
        """By the standard's evaluator."""
        opset = max(opset, _LEAST_OPSET)
        if kind_of(node) == "Constant" and [a.name for a in node.attribute] == ["value"]:
            data = array(node.attribute[0].t)
            self.limit += _PER_STORED * data.size
            return [Constant(data)]
        node = onnx.NodeProto(
            op_type=node.op_type,
            input=node.input,
            output=[name or f"{node.op_type} output {i}" for i, name in enumerate(node.output)],
            attribute=[each for each in node.attribute if each.name not in _OBSOLETE],
        )
        given = {name: x for name, x in zip(node.input, inputs, strict=True) if x}
        feeds = {name: x.value for name, x in given.items()}
        if node.op_type == "Range":  # onnxruntime also takes vectors of one element
            feeds = {name: x.squeeze() for name, x in feeds.items()}
        try:
            shapes = self._shapes(node, feeds, opset)
            self._charge(node, feeds, shapes)
            first = inputs[0] if inputs else None
            if node.op_type in _MOVES and first and first.scale is not None:  # it stays quantized
                parts = np.broadcast_arrays(first.data, first.scale, first.zero)
                data, scale, zero = (
                    self._evaluate(node, feeds | {node.input[0]: part}, shapes, opset)[0]
                    for part in parts
                )
                return [Constant(data, scale, zero)]
            return list(map(Constant, self._evaluate(node, feeds, shapes, opset)))
        except Unsupported:
            raise
        except Exception as error:  # inference and the evaluator have no error type of their own
            raise Unsupported(f"its constants cannot be computed: {error}") from error

    def _shapes(
        self, node: onnx.NodeProto, feeds: dict[str, np.ndarray], opset: int
    ) -> list[Shape]:
        helper = onnx.helper
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        }
        values = {
            name: onnx.numpy_helper.from_array(x)
            for name, x in feeds.items()
            if x.size <= _MAX_SHAPE_ELEMENTS
        }
        if node.op_type == "Range":  # whose inference overflows
            start, limit, delta = (feeds[name].item() for name in node.input)
            _require_growth((limit - start) / delta)
        schema = onnx.defs.get_schema(node.op_type, opset)
        made = onnx.shape_inference.infer_node_outputs(
            schema, node, types, values, opset_imports=[helper.make_opsetid("", opset)]
        )
        shapes = []
        for name in node.output:
            require(made[name].HasField("tensor_type"), "its result is not a tensor")
            each = made[name].tensor_type
            require(each.elem_type != onnx.TensorProto.STRING, "it makes strings")
            known = each.HasField("shape") and all(a.HasField("dim_value") for a in each.shape.dim)
            if known:
                shapes.append(tuple(axis.dim_value for axis in each.shape.dim))
            elif node.op_type in _SIZED_BY_VALUES:  # at most all the elements' coordinates
                shapes.append((sum(x.size * x.ndim for x in feeds.values()),))
            else:  # in old operator sets; all of the inputs' elements are then a bound
                require(node.op_type in ("Concat", "Transpose"), "its result has no known shape")
                shapes.append((sum(feeds[name].size for name in node.input),))
        return shapes

    def _charge(
        self, node: onnx.NodeProto, feeds: dict[str, np.ndarray], shapes: list[Shape]
    ) -> None:
        made, read = sum(map(_extent, shapes)), sum(x.size for x in feeds.values())
        _require_growth(made - read)
        cost = max(made, read // _PRODUCTS_PER_ELEMENT)
        if node.op_type not in FOLDED:
            cost = (made + read) * _ELEMENTS_PER_INDEX
            if "Conv" in node.op_type or "Pool" in node.op_type or node.op_type == "Einsum":
                cost += made * read // _PRODUCTS_PER_ELEMENT
        elif node.op_type == "MatMul":
            cost += made * feeds[node.input[0]].shape[-1] // _PRODUCTS_PER_ELEMENT
        elif node.op_type in ("GatherND", "ScatterND"):  # the evaluator loops in Python
            cost += _extent(feeds[node.input[1]].shape[:-1]) * _ELEMENTS_PER_INDEX
        self._spend(cost)

    def charge_for(self, node: Node) -> None:
        """One of the project's own operators, which is about to be evaluated."""
        made, read = (sum(x.size for x in side) for side in (node.outputs, node.inputs))
        _require_growth(made - read)
        is_product = node.op.sensitivity == Sensitivity.ROUNDS_AWAY
        depth = node.inputs[1].size // max([1, *node.outputs[0].shape[-1:]]) if is_product else 0
        self._spend(made + (read + made * depth) // _PRODUCTS_PER_ELEMENT)

    def _spend(self, cost: int) -> None:
        if self.spent + cost > self.limit:
            raise TooLarge(
                f"computing the model's constants takes more than {_MAX_TOTAL:,} elements, and"
                f" {_PER_STORED} for each one that it stores"
            )
        self.spent += cost

    def _evaluate(
        self, node: onnx.NodeProto, feeds: dict[str, np.ndarray], shapes: list[Shape], opset: int
    ) -> list[np.ndarray]:
        if node.op_type in ("Squeeze", "Unsqueeze"):  # the evaluator misplaces unsorted axes
            return [feeds[node.input[0]].reshape(shapes[0])]
        from onnx.reference import ReferenceEvaluator  # slow to load, and many models fold nothing

        # As a graph, because a lone node is evaluated under the newest operator set. The
        # evaluator's QuantizeLinear starts at 19, and means the same there.
        version = max(opset, 19) if node.op_type == "QuantizeLinear" else opset
        declare = onnx.helper.make_empty_tensor_value_info
        inputs, outputs = [*map(declare, feeds)], [*map(declare, node.output)]
        graph = onnx.helper.make_graph([node], "fold", inputs, outputs)
        evaluator = ReferenceEvaluator(graph, opsets={"": version})
        results = [np.asarray(each) for each in evaluator.run(None, feeds)]
        if node.op_type == "Slice":  # the evaluator does not clamp such a start
            require(
                results[0].shape == shapes[0], "it steps backward from before its first element"
            )
        return results


def _extent(shape: Iterable[int]) -> int:
    """The number of elements, as if no axis were empty: work on the others is still done."""
    return math.prod(max(abs(size), 1) for size in shape)


def _require_growth(elements: float) -> None:
    if elements > _MAX_GROWTH:
        raise TooLarge(f"its constant has more than {_MAX_GROWTH:,} elements beyond its inputs'")
