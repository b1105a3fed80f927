"""Attention over a long sequence as one primitive, so that its scores need not leave the chip."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import Reduction

from ..ir import Builder, Primitive, Requantization, Role, Roles, VectorOp, dtype_named, require
from ..ir.types import FLOAT32, Shape, Tensor, broadcast_shapes
from ..numerics import float_math
from .matmul import ArrayMatMul
from .reduce import VectorReduce, reduce
from .vector import broadcast_roles, compute


@dataclass(frozen=True)
class FusedAttention(Primitive):
    """`softmax(scale · keys @ queries + mask)` over the keys, and the means of the values by that.

    Every tensor but the keys has the queries or the keys along its last axis:

        keys (..., key, channel)        queries (..., channel, query)
        values (..., channel, key)      mask (..., key, query), which is optional
        result (..., channel, query)

    So each query has a column of the arrays and a lane of the vector unit. All arrays work even if
    a head is narrow, and the softmax needs no exchange between lanes.
    """

    scale: float = 1.0
    broadcasts = True

    def shape(self, keys: Tensor, queries: Tensor, values: Tensor, *mask: Tensor) -> Shape:
        scores = ArrayMatMul().shape(keys, queries)
        fits = all(broadcast_shapes(scores, each.shape) == scores for each in mask)
        require(fits and values.shape[-1] == scores[-2], "its operands do not fit each other")
        return (*broadcast_shapes(scores[:-2], values.shape[:-2]), values.shape[-2], scores[-1])

    def evaluate(
        self, keys: np.ndarray, queries: np.ndarray, values: np.ndarray, *mask: np.ndarray
    ) -> np.ndarray:
        scores = keys @ queries * self.scale + sum(mask)
        weights = np.exp(scores - scores.max(-2, keepdims=True))
        return values @ weights / weights.sum(-2, keepdims=True)

    def roles(self, *inputs: Tensor) -> Roles:
        *_, channel, query = range(len(shape := self.shape(*inputs)))
        whole, mask = Role.WHOLE, inputs[3:]
        matrices: list[tuple[int | Role, ...]] = [(whole, whole), (whole, query), (channel, whole)]
        matrices += [(whole, query if each.shape[-1] > 1 else whole) for each in mask]
        return [
            (*broadcast_roles(x.shape[:-2], shape[:-2], is_constant=x.is_constant), *own)
            for x, own in zip(inputs, matrices, strict=True)
        ]

    def renumbered(self, new_axis: Mapping[int, int]) -> "FusedAttention | None":
        return self if ArrayMatMul().renumbered(new_axis) else None

    def macs(self, keys: Tensor, queries: Tensor, values: Tensor, *mask: Tensor) -> int:
        *stack, channels, count = self.shape(keys, queries, values)
        return math.prod(stack) * count * keys.shape[-2] * (keys.shape[-1] + channels)

    def expand(
        self, builder: Builder, keys: Tensor, queries: Tensor, values: Tensor, *mask: Tensor
    ) -> Tensor:
        """The same in primitives that have kernels. The weights are rounded to bfloat16 for the
        array anyway, so a rough exponential serves, and only the result is divided by their sum."""
        scaled = ArrayMatMul(
            requantization=Requantization.of_floats(multiplier=self.scale), element=FLOAT32
        )
        scores = builder.add(scaled, keys, queries)
        for each in mask:
            scores = compute(builder, float_math.add(scores, each), FLOAT32)
        over_keys = (scores.rank - 2,)
        peak = reduce(builder, scores, over_keys, Reduction.MAX)
        below = compute(builder, float_math.negative(peak), FLOAT32)
        weights = compute(builder, float_math.rough_exp(scores, below), dtype_named("bfloat16"))
        each_sum = VectorReduce(axes=over_keys, each=Requantization.of_floats(), element=FLOAT32)
        # A NaN or an infinity among the scores is lost in the weights, and comes back here.
        total = VectorOp.of_floats(peak, multiplier=0.0, offset=builder.add(each_sum, weights))
        inverse = compute(builder, float_math.ordinary_reciprocal(total), FLOAT32)
        sums = builder.add(ArrayMatMul.of_floats(), values, weights)
        return compute(builder, float_math.multiply(sums, inverse), FLOAT32)
