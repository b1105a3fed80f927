"""Each operator's gradient: from that of its result, the gradient of one of its inputs.

A rule may give a gradient in the result's shape for an input that was broadcast. It is then summed.
Operators with no rule are rewritten as ones that have: see `autodiff.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import FLOAT32, Builder, Node, Operator, Tensor, VectorOp, require
from ..numerics import float_math
from ..numerics.float_math import Operand, add, equal, less, multiply, reciprocal, subtract
from ..ops.division import Div
from ..ops.elementwise import POW, Clip, Function, Where
from ..ops.indexing import OneHot
from ..ops.matmul import MatMul
from ..ops.movement import (
    Concat,
    ConstantPad,
    IndexedLoad,
    Repeat,
    Reshape,
    Slice,
    Transpose,
    broadcast_to,
    cut,
    reshape,
    transpose,
)
from ..ops.norm import LayerNorm
from ..ops.reduce import ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin, ReduceSum
from ..ops.softmax import LogSoftmax, Softmax
from ..ops.vector import compute
from .derivatives import DERIVATIVES


@dataclass(frozen=True)
class Backward:
    """A `node` whose result has the `gradient`, and the `index` of the input to follow."""

    builder: Builder
    node: Node
    gradient: Tensor
    index: int

    @property
    def op(self) -> Any:
        return self.node.op

    @property
    def x(self) -> Tensor:
        return self.node.inputs[self.index]

    @property
    def y(self) -> Tensor:
        return self.node.output

    def floats(self, value: Tensor | VectorOp) -> Tensor:
        return compute(self.builder, value, FLOAT32)

    def times(self, factor: Operand) -> Tensor:
        return self.floats(multiply(self.gradient, factor))

    def reduced(self, op: Operator, value: Tensor | VectorOp) -> Tensor:
        return self.builder.add(op, self.floats(value))


Rule = Callable[[Backward], Tensor]
RULES: dict[type[Operator] | str, Rule] = {}
"""By an operator's class or, for a `Function`, by its name."""


def rule_for(op: Operator) -> Rule | None:
    return RULES.get(op.name if isinstance(op, Function) else type(op))


def _rule(*keys: type[Operator] | str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


# Arithmetic.


@_rule(*DERIVATIVES)
def _function(b: Backward) -> Tensor:
    return b.times(DERIVATIVES[b.op.name](b.op, b.x, b.y))


@_rule("Add", "Sub")
def _sum(b: Backward) -> Tensor:
    return b.times(-1.0) if b.op.name == "Sub" and b.index else b.gradient


@_rule("Mul")
def _product(b: Backward) -> Tensor:
    return b.times(b.node.inputs[1 - b.index])


@_rule(Div)
def _quotient(b: Backward) -> Tensor:
    inverse = b.floats(reciprocal(b.node.inputs[1]))
    return b.times(multiply(multiply(b.y, -1.0), inverse) if b.index else inverse)


@_rule("Pow")
def _power(b: Backward) -> Tensor:
    base, exponent = b.node.inputs
    if b.index:
        return b.times(multiply(b.y, float_math.log(base)))
    return b.times(multiply(b.builder.add(POW, base, b.floats(add(exponent, -1.0))), exponent))


@_rule("Max", "Min")
def _extreme(b: Backward) -> Tensor:
    """Equal operands each get half."""
    return b.times(subtract(equal(b.x, b.y, 1.0), equal(b.x, b.node.inputs[1 - b.index], 0.5)))


@_rule("PRelu")
def _parametric_relu(b: Backward) -> Tensor:
    x, slope = b.node.inputs
    return b.times(less(x, 0.0, x) if b.index else float_math.select(less(0.0, x), 1.0, slope))


@_rule(Clip)
def _clip(b: Backward) -> Tensor:
    passed = b.gradient if b.op.low == -math.inf else less(float(b.op.low), b.x, b.gradient)
    return b.floats(passed if b.op.high == math.inf else less(b.x, float(b.op.high), passed))


@_rule(Where)
def _where(b: Backward) -> Tensor:
    choices = (b.gradient, 0.0) if b.index == 1 else (0.0, b.gradient)
    return b.floats(float_math.select(b.node.inputs[0], *choices))


@_rule(MatMul)
def _matmul(b: Backward) -> Tensor:
    """The operands are matrices, or stacks of them: `autodiff.py` takes off the rest."""
    builder, (left, right), gradient = b.builder, b.node.inputs, b.gradient

    def swapped(x: Tensor) -> Tensor:
        return transpose(builder, x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

    if b.index == 0:
        return builder.add(MatMul(), gradient, swapped(right))
    if right.rank == 2:  # the array sums over the whole stack
        left, gradient = (
            reshape(builder, x, (x.size // x.shape[-1], x.shape[-1])) for x in (left, gradient)
        )
    return builder.add(MatMul(), swapped(left), gradient)


# Reductions and normalizations.


@_rule(ReduceSum, ReduceMean)
def _total(b: Backward) -> Tensor:
    return broadcast_to(b.builder, b.times(1 / b.op.divisor(b.x)), b.x.shape)


@_rule(ReduceMax, ReduceMin)
def _extremes(b: Backward) -> Tensor:
    """Equal elements share the gradient."""
    chosen = b.floats(equal(b.x, b.y, 1.0))
    return b.floats(multiply(chosen, b.times(reciprocal(b.reduced(ReduceSum(b.op.axes), chosen)))))


@_rule(ReduceLogSumExp)
def _log_sum_exp(b: Backward) -> Tensor:
    return b.times(float_math.exp(subtract(b.x, b.y)))


@_rule(Softmax)
def _softmax(b: Backward) -> Tensor:
    mean = b.reduced(ReduceSum((b.op.axis,)), multiply(b.gradient, b.y))
    return b.floats(multiply(multiply(subtract(b.gradient, mean), b.y), float(b.op.beta)))


@_rule(LogSoftmax)
def _log_softmax(b: Backward) -> Tensor:
    total = b.reduced(ReduceSum((b.op.axis,)), b.gradient)
    return b.floats(subtract(b.gradient, multiply(float_math.exp(b.y), total)))


@_rule(LayerNorm)
def _layer_norm(b: Backward) -> Tensor:
    """With no gain or bias. The gradient loses its parts along y and, if that is centred, along the
    mean, since neither changes y."""
    mean, deviations = ReduceMean(b.op.axes), b.x
    kept = subtract(b.gradient, multiply(b.y, b.reduced(mean, multiply(b.gradient, b.y))))
    if b.op.centres:
        deviations = b.floats(subtract(b.x, b.reduced(mean, b.x)))
        kept = subtract(kept, b.reduced(mean, b.gradient))
    variance = b.reduced(mean, multiply(deviations, deviations))
    return b.floats(multiply(kept, b.floats(float_math.rsqrt(add(variance, float(b.op.epsilon))))))


# Movement.


@_rule(Reshape)
def _reshape(b: Backward) -> Tensor:
    return reshape(b.builder, b.gradient, b.x.shape)


@_rule(Transpose)
def _transpose(b: Backward) -> Tensor:
    return transpose(b.builder, b.gradient, np.argsort(b.op.permutation).tolist())


@_rule(Concat)
def _concat(b: Backward) -> Tensor:
    axis = b.op.axis
    start = sum(x.shape[axis] for x in b.node.inputs[: b.index])
    return cut(b.builder, b.gradient, {axis: range(start, start + b.x.shape[axis])})


@_rule(ConstantPad)
def _pad(b: Backward) -> Tensor:
    inside = {axis: range(at, at + b.x.shape[axis]) for axis, (at, _) in b.op.widths.items()}
    return cut(b.builder, b.gradient, inside)


@_rule(Slice)
def _slice(b: Backward) -> Tensor:
    """Zeros go between the elements that were picked, and around them."""
    builder, spread, widths = b.builder, b.gradient, {}
    for axis, picked in b.op.ranges.items():
        if picked.step < 0:
            spread, picked = cut(builder, spread, {axis: range(len(picked))[::-1]}), picked[::-1]
        before, after = spread.shape[:axis], spread.shape[axis + 1 :]
        if picked.step > 1 and len(picked) > 1:
            spread = reshape(builder, spread, (*before, len(picked), 1, *after))
            spread = builder.add(ConstantPad({axis + 1: (0, picked.step - 1)}), spread)
            spread = reshape(builder, spread, (*before, len(picked) * picked.step, *after))
            spread = cut(builder, spread, {axis: range(picked[-1] - picked[0] + 1)})
        widths[axis] = picked[0], b.x.shape[axis] - 1 - picked[-1]
    return builder.add(ConstantPad(widths), spread) if any(map(any, widths.values())) else spread


@_rule(Repeat)
def _repeat(b: Backward) -> Tensor:
    pairs = [(size, b.op.counts.get(axis, 1)) for axis, size in enumerate(b.x.shape)]
    shape = [size for pair in pairs for size in (pair if b.op.each else pair[::-1])]
    copies = ReduceSum(tuple(range(b.op.each, len(shape), 2)))
    return reshape(b.builder, b.reduced(copies, reshape(b.builder, b.gradient, shape)), b.x.shape)


@_rule(IndexedLoad)
def _gather(b: Backward) -> Tensor:
    """A product with the indices' one-hot columns adds up the gradients of each row."""
    builder, (table, indices), axis = b.builder, b.node.inputs, b.op.axis
    require(b.index == 0, "its indices have no gradient")
    on, off = (builder.constant(value, FLOAT32) for value in (1, 0))
    flat = reshape(builder, indices, (indices.size,))
    hits = builder.add(OneHot(table.shape[axis], 0, wraps=True), flat, on, off)
    outer, inner = math.prod(table.shape[:axis]), math.prod(table.shape[axis + 1 :])
    rows = reshape(builder, b.gradient, (outer, indices.size, inner))
    return reshape(builder, builder.add(MatMul(), hits, rows), table.shape)
