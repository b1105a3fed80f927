"""Causal attention over a cache of keys and values, and rotary positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Builder, IOTensor, Operator, Sensitivity, State, VectorOp, example, require
from ..ir.types import FLOAT32, Shape, Tensor, is_float
from ..numerics import float_math
from ..numerics.float_math import add, multiply
from .cache import Scan
from .grouped import QuantizeGroups
from .matmul import ArrayMatMul
from .movement import concat, cut, reshape, transpose
from .reduce import ReduceMax, ReduceSum
from .vector import compute

CACHE_BLOCK = 64
"""The positions that attention takes from the cache at a time."""
_FAR = 2.0**80
"""Beyond every score, yet finite: a query that sees no key must not give NaN."""

_op = VectorOp.of_floats


@example((3, 2, 8), (3, 1, 4), (3, 1, 4))
@dataclass(frozen=True)
class Rotate(Operator):
    """Rotary positions: element k of the last axis's first half and element k of its second half
    turn as a point of the plane, by an angle whose cosine and sine are given."""

    def shape(self, x: Tensor, cosine: Tensor, sine: Tensor) -> Shape:
        fits = x.shape[-1] == 2 * cosine.shape[-1] and cosine.shape == sine.shape
        require(fits, f"it cannot turn shape {x.shape} by angles of shape {cosine.shape}")
        return x.shape

    def evaluate(self, x: np.ndarray, cosine: np.ndarray, sine: np.ndarray) -> np.ndarray:
        a, b = np.split(x, 2, axis=-1)
        return np.concatenate([a * cosine - b * sine, b * cosine + a * sine], axis=-1)

    def decompose(self, builder: Builder, x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
        last, half = x.rank - 1, cosine.shape[-1]
        a, b = (cut(builder, x, {last: range(at, at + half)}) for at in (0, half))
        first = float_math.subtract(multiply(a, cosine), multiply(b, sine))
        second = add(multiply(b, cosine), multiply(a, sine))
        return concat(builder, [compute(builder, y, FLOAT32) for y in (first, second)], last)


@dataclass(frozen=True)
class CachedAttention(Operator):
    """Each query's mean of the cached values, weighted by the softmax of `scale · query · key`.

    The inputs are:

    - the queries, as (token, sequence, head, channel);
    - the first token's position, and each sequence's start. A token sees the positions from its
      sequence's start to its own;
    - the caches of keys and of values, as (position, sequence, head, channel). Of their heads
      it uses only `heads`, each of which serves as many consecutive heads of the queries;
    - if those are int8, the caches of their scales, as (position, sequence, head, 1).
    """

    scale: float
    heads: range
    sensitivity = Sensitivity.APPROXIMATES

    def shape(self, queries: Tensor, position: Tensor, starts: Tensor, *caches: Tensor) -> Shape:
        (_, batch, heads, channels), (keys, values, *scales) = queries.shape, caches
        fits = keys.shape == values.shape and keys.shape[1::2] == (batch, channels)
        require(
            fits and heads % len(self.heads) == 0 and self.heads.stop <= keys.shape[2],
            "its caches misfit its queries",
        )
        require(len(scales) == (0 if is_float(keys.dtype) else 2), "int8 caches need scales")
        require(starts.shape == (batch,), "each sequence needs one start")
        return queries.shape

    def evaluate(
        self, queries: np.ndarray, position: np.ndarray, starts: np.ndarray, *caches: np.ndarray
    ) -> np.ndarray:
        reals = [a * b for a, b in zip(caches, caches[2:] or (1, 1), strict=False)]
        sharing = queries.shape[2] // len(self.heads)
        keys, values = (x[:, :, self.heads].repeat(sharing, axis=2) for x in reals)
        scores = np.einsum("tbhc,pbhc->tbhp", queries, keys) * self.scale
        own, cached = position + np.arange(len(queries)), np.arange(len(keys))
        seen = (cached <= own[:, None, None, None]) & (cached >= starts[:, None, None])
        scores = np.where(seen, scores, -_FAR)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return np.einsum("tbhp,pbhc->tbhc", weights / weights.sum(-1, keepdims=True), values)

    def decompose(
        self, builder: Builder, queries: Tensor, position: Tensor, starts: Tensor, *caches: Tensor
    ) -> Tensor:
        """The queries that share a cached head become the rows of one matrix."""
        (tokens, batch, heads, channels), cached_heads = queries.shape, len(self.heads)
        sharing, stored = heads // cached_heads, caches[0].dtype
        if is_float(stored):
            operands = [compute(builder, multiply(queries, self.scale), stored)]
        else:
            values, scales = builder.add_all(QuantizeGroups(channels), queries)
            operands = [values, compute(builder, multiply(scales, self.scale), FLOAT32)]
        offsets = builder.constant(np.arange(tokens).repeat(sharing)[:, None], FLOAT32)
        own = compute(builder, add(float_math.from_integer(position), offsets), FLOAT32)
        starts = reshape(builder, starts, (batch, 1, 1, 1))
        starts = compute(builder, float_math.from_integer(starts), FLOAT32)

        def as_rows(x: Tensor) -> Tensor:
            x = reshape(builder, x, (tokens, batch, cached_heads, sharing * x.shape[-1]))
            x = transpose(builder, x, (1, 2, 0, 3))
            return reshape(builder, x, (*x.shape[:2], tokens * sharing, x.shape[-1] // sharing))

        whole = [own, starts, *map(as_rows, operands)]
        scan = _OnlineSoftmax(builder.layer, self.heads).scan(caches, whole, reach=tokens)
        y = builder.add(scan, position, *caches, *whole)
        y = reshape(builder, y, (batch, cached_heads, tokens, sharing * channels))
        return reshape(builder, transpose(builder, y, (2, 0, 1, 3)), queries.shape)


class _OnlineSoftmax(Builder):
    """Builds the body of attention's loop over the cache, for some of its `heads`.

    It carries each query's greatest score so far, the total of the weights relative to that, and
    the weighted mean of the values. A block with a greater score scales the old weights down.
    Tensors are (sequence, head, query, position or channel).
    """

    def __init__(self, layer: str, heads: range) -> None:
        super().__init__()
        self.layer, self.heads, self.states = layer, heads, list[State]()

    def floats(self, value: VectorOp) -> Tensor:
        return compute(self, value, FLOAT32)

    def scan(self, caches: Sequence[Tensor], whole: Sequence[Tensor], reach: int) -> Scan:
        blocks = [Tensor(x.name, (CACHE_BLOCK, *x.shape[1:]), x.dtype) for x in caches]
        parameters = [Tensor(x.name, x.shape, x.dtype) for x in whole]
        own, starts, *queries = parameters
        keys, values, *scales = (cut(self, x, {2: self.heads}) for x in blocks)
        along_lanes = [transpose(self, x, (1, 2, 3, 0)) for x in scales]
        key_scales, value_scales = along_lanes or (None, None)
        scores = self.scores(queries, transpose(self, keys, (1, 2, 3, 0)), key_scales)
        scores = self.floats(float_math.minimum(scores, self.ceilings(own, starts)))

        by_query = (*scores.shape[:-1], 1)
        old_peak, old_total = (Tensor(name, by_query, FLOAT32) for name in ("peak", "total"))
        peak = self.floats(float_math.maximum(self.add(ReduceMax((3,)), scores), old_peak))
        weights = self.floats(float_math.exp(float_math.subtract(scores, peak)))
        kept = self.floats(multiply(float_math.exp(float_math.subtract(old_peak, peak)), old_total))
        total = self.floats(add(self.add(ReduceSum((3,)), weights), kept))
        inverse = self.floats(float_math.ordinary_reciprocal(total))
        values = transpose(self, values, (1, 2, 0, 3))
        old_mean = Tensor("mean", queries[0].shape, FLOAT32)
        old_share = multiply(old_mean, self.floats(multiply(kept, inverse)))
        mean = self.floats(add(old_share, self.weighted(weights, inverse, values, value_scales)))
        self.states.append(State(old_peak, peak, np.array(-(_FAR**1.5), FLOAT32)))
        self.states += State(old_total, total, 0), State(old_mean, mean, 0)

        inputs = map(IOTensor.of, (*blocks, *parameters))
        body = self.graph(inputs, [IOTensor.of(mean)], states=tuple(self.states))
        return Scan(body, len(caches), CACHE_BLOCK, reach)

    def ceilings(self, own: Tensor, starts: Tensor) -> VectorOp:
        """Far above every score where a query sees a position, and far below elsewhere."""
        cached = Tensor("positions", (CACHE_BLOCK,), FLOAT32)
        following = self.floats(add(cached, float(CACHE_BLOCK)))
        self.states.append(State(cached, following, np.arange(CACHE_BLOCK, dtype=FLOAT32)))
        # A position before the sequence's start counts as one in the far future.
        future = float_math.less(cached, starts, math.sqrt(_FAR) / 2**8)
        behind = self.floats(_op(cached, bias=future, multiplier=-1.0))
        return _op(behind, bias=own, multiplier=_FAR, offset=_FAR / 2)

    def scores(self, queries: Sequence[Tensor], keys: Tensor, scales: Tensor | None) -> Tensor:
        if scales is None:
            return self.add(ArrayMatMul.of_floats(), *queries, keys)
        sums = self.add(ArrayMatMul(), queries[0], keys)
        return self.floats(multiply(float_math.scaled_integer(sums, scales), queries[1]))

    def weighted(
        self, weights: Tensor, factor: Tensor, values: Tensor, scales: Tensor | None
    ) -> VectorOp:
        """The array cannot scale the terms of a sum, so the values' scales join the weights."""
        if scales is None:
            return multiply(self.add(ArrayMatMul.of_floats(), weights, values), factor)
        scaled = self.floats(multiply(weights, scales))
        integers, scale = self.add_all(QuantizeGroups(CACHE_BLOCK), scaled)
        sums = self.add(ArrayMatMul(), integers, values)
        return float_math.scaled_integer(sums, self.floats(multiply(scale, factor)))
