"""Reverse-mode differentiation of the operator IR."""

from collections.abc import Iterator, Sequence

from ..ir import (
    FLOAT32,
    Node,
    Operator,
    Tensor,
    Unsupported,
    VectorOp,
    dtype_named,
    is_float,
    require,
)
from ..numerics import float_math
from ..ops.elementwise import ADD
from ..ops.matmul import MatMul
from ..ops.movement import reshape
from ..ops.reduce import ReduceSum
from ..ops.vector import compute
from ..runtime.chip_builder import ChipBuilder
from ..runtime.mesh import Mesh
from .derivatives import STEPS
from .expansions import EXPANSIONS
from .gradients import Backward, rule_for

_REMEDY = "Hold what comes before it with --freeze, or see docs/training.md."


class Tape(ChipBuilder):
    """A builder that records how its tensors follow from those that are `watched`.

    It rewrites an operator that has no gradient as simpler ones, until they have.
    """

    def __init__(self, mesh: Mesh, chip: int) -> None:
        super().__init__(mesh, chip)
        self.watched: set[Tensor] = set()
        self.is_precise = False
        """Whether a product takes three passes of the array, for about 16 bits in place of 8."""
        self._recorded: list[Node] = []

    def add_all(self, op: Operator, *inputs: Tensor) -> Sequence[Tensor]:
        gives_floats = any(is_float(y.dtype) for y in op.result_types(*inputs))
        if self.watched.isdisjoint(inputs) or not gives_floats or op.name in STEPS:
            return super().add_all(op, *inputs)
        expand = EXPANSIONS.get(type(op))
        if expand and (result := expand(self, op, *inputs)):
            return [result]
        if not rule_for(op) and type(op).decompose is not Operator.decompose:
            results = op.decompose(self, *inputs)
            return [results] if isinstance(results, Tensor) else results
        results = super().add_all(op, *inputs)
        self.watched.update(results)
        self._recorded.append(self.nodes[-1])
        if self.is_precise and isinstance(op, MatMul):
            return [self.add(ADD, *results, self._rounding_error(*inputs))]
        return results

    def _rounding_error(self, a: Tensor, b: Tensor) -> Tensor:
        """What a product loses by rounding its operands to bfloat16. It needs no gradient."""

        def rest(x: Tensor) -> Tensor:
            rounded = compute(self, VectorOp.of_floats(x), dtype_named("bfloat16"))
            return compute(self, float_math.subtract(x, rounded), FLOAT32)

        watched, self.watched = self.watched, set()
        error = self.add(ADD, self.add(MatMul(), rest(a), b), self.add(MatMul(), a, rest(b)))
        self.watched = watched
        return error

    def backward(
        self, result: Tensor, gradient: Tensor, sources: Sequence[Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """From the `gradient` of `result`, yield each of the `sources` that it depends on, with
        its gradient, as soon as that is whole. A layer with no gradient becomes a problem."""
        watched, self.watched = self.watched, set()
        needed, nodes = {result}, []
        for node in reversed(self._recorded):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        last_reader = {x: node for node in nodes for x in node.inputs}
        gradients, wanted = {result: gradient}, set(sources)
        for node in nodes:
            self.layer = node.layer
            try:
                require(rule := rule_for(node.op), "it has no gradient")
                assert rule
                layer = (
                    f"{node.layer}.backward",
                    f"{self.layers.get(node.layer, node.op.name)} gradient",
                )
                for index, x in enumerate(node.inputs):
                    if x in watched:
                        self.begin(*layer)
                        part = self._summed_to(
                            x, rule(Backward(self, node, gradients[node.output], index))
                        )
                        gradients[x] = self.add(ADD, gradients[x], part) if x in gradients else part
            except Unsupported as problem:
                self.layer = node.layer
                self.refuse(problem, remedy=_REMEDY)
                gradients |= {x: x for x in node.inputs}  # so that earlier layers are judged too
            for x in dict.fromkeys(node.inputs):
                if x in wanted and last_reader[x] is node:
                    yield x, gradients[x]

    def _summed_to(self, x: Tensor, gradient: Tensor) -> Tensor:
        """A gradient in the shape of `x`, which may have been broadcast."""
        own = (1,) * (gradient.rank - x.rank) + x.shape
        axes = tuple(axis for axis, size in enumerate(gradient.shape) if size != own[axis])
        return reshape(self, self.add(ReduceSum(axes), gradient) if axes else gradient, x.shape)
