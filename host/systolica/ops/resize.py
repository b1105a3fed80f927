"""Resizes along any axes. `numerics.resampling` says which inputs each output takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import Rounding

from ..ir import Builder, Operator, Requantization, VectorOp, example, require
from ..ir.types import FLOAT32, INT16, INT32, Quantization, Shape, Tensor, is_float, limits
from ..numerics import float_math, integer_math, onnxruntime
from ..numerics.resampling import Taps, cubic, filter_taps
from .movement import Repeat, broadcast_to, parallel_but, reshape
from .rearrange import take
from .upsampling import upsample
from .vector import compute

_WEIGHT_BITS = 24
"""The most binary places of a weight in fixed point."""
_SUM_BITS = 30
"""A sum drops its lowest bits to stay within this many."""
_SHARED_FROM = 4
"""The outputs between two inputs that make it worth computing the inputs' difference first."""
_MOST_IN_A_TILE = 32
"""The outputs between two inputs that a tile of the vector unit keeps together."""
_TAPS_AT_ONCE = 4
"""Each tap's operands need room in the buffer, so a long filter is summed in parts."""


def _resized(x: Tensor, sizes: Mapping[int, int]) -> Shape:
    parallel_but(x, sizes)
    return tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape))


@example((2, 3, 5, 3), sources={1: np.arange(6) // 2, 2: np.arange(43) * 5 // 43})
@dataclass(frozen=True)
class ResizeNearest(Operator):
    """Along each axis in `sources`, output j copies the input at index `sources[axis][j]`."""

    sources: Mapping[int, np.ndarray]
    selects = True

    def shape(self, x: Tensor) -> Shape:
        return _resized(x, {axis: len(indices) for axis, indices in self.sources.items()})

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        for axis, indices in self.sources.items():
            x = x.take(indices, axis)
        return x

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        """All the axes that grow by whole factors take one copy together."""
        factors = {}
        for axis, indices in sorted(self.sources.items(), reverse=True):
            factor = len(indices) // x.shape[axis]
            if factor > 1 and np.array_equal(indices, np.arange(x.shape[axis]).repeat(factor)):
                factors[axis] = factor
            else:
                x = take(builder, x, axis, indices)
        return builder.add(Repeat(factors, each=True), x) if factors else x


class _Groups(NamedTuple):
    """The outputs along an axis, in groups of equal length whose members have the same taps.

    So a tap is broadcast over its group, and one vector program computes all outputs, whatever
    the ratio. Group g starts its taps at input `first[g]`, and `weights` is (groups, length,
    taps). Some groups are not full: `slots` has each output's place among all the members.
    """

    first: np.ndarray
    weights: np.ndarray
    slots: np.ndarray

    @classmethod
    def of(cls, taps: Taps) -> "_Groups":
        outputs, count = taps.weights.shape
        starts = np.flatnonzero(np.diff(taps.first, prepend=taps.first[0] - 1))
        runs = np.diff(starts, append=outputs)
        # A group costs a copy of each tap, and the work of each member.
        length = min(np.unique(runs), key=lambda n: np.ceil(runs / n).sum() * (count + n))
        member = (np.arange(outputs) - starts.repeat(runs)) % length
        group = np.cumsum(member == 0) - 1
        weights = np.zeros((group[-1] + 1, length, count), taps.weights.dtype)
        weights[group, member] = taps.weights
        return cls(taps.first[member == 0], weights, group * length + member)


Term = tuple[Tensor, Tensor]
"""The inputs at one tap, and their weights."""


def _resampled(
    builder: Builder, x: Tensor, axis: int, taps: Taps, total: Callable[[list[Term]], Tensor]
) -> Tensor:
    """One axis resized. `total` computes the weighted sum of some terms."""
    groups, before, after = _Groups.of(taps), x.shape[:axis], x.shape[axis + 1 :]
    count, length, width = groups.weights.shape
    terms = []
    for tap in range(width):
        inputs = take(builder, x, axis, np.clip(groups.first + tap, 0, x.shape[axis] - 1))
        weights = groups.weights[..., tap]
        if np.all(weights == weights[0]):  # as they are for a whole factor
            weights = weights[:1]
        weights = weights.reshape(*weights.shape, *[1] * len(after))
        grouped = reshape(builder, inputs, (*before, count, 1, *after))
        terms.append((grouped, builder.constant(weights)))
    members = broadcast_to(builder, total(terms), (*before, count, length, *after))
    members = reshape(builder, members, (*before, count * length, *after))
    return take(builder, members, axis, groups.slots)


def _summed(
    builder: Builder,
    products: Sequence[VectorOp],
    add: Callable[..., VectorOp],
    dtype: np.dtype,
) -> VectorOp:
    total = products[0]
    for count, product in enumerate(products[1:], 1):
        total = add(total if count % _TAPS_AT_ONCE else compute(builder, total, dtype), product)
    return total


def _float_sum(builder: Builder, terms: list[Term]) -> Tensor:
    products = [float_math.multiply(*term) for term in terms]
    return compute(builder, _summed(builder, products, float_math.add, FLOAT32), FLOAT32)


def _type_for(largest: int) -> np.dtype:
    """A narrower operand takes fewer cycles to fetch."""
    return INT16 if largest <= limits(INT16)[1] else INT32


@dataclass(frozen=True, kw_only=True)
class _IntegerSum:
    """`finish` of Σ (input − zero) · weight / 2^dropped, for inputs within `largest` of `zero`.

    If it `keeps_ties`, two terms round as they would with every bit, as in TFLite's 64-bit sum.
    """

    builder: Builder
    zero: int
    largest: int
    dropped: int
    keeps_ties: bool
    finish: Requantization
    dtype: np.dtype

    def __call__(self, terms: list[Term]) -> Tensor:
        is_worth_it = terms[0][1].shape[1] >= _SHARED_FROM or (self.keeps_ties and self.dropped)
        if len(terms) == 2 and is_worth_it:
            return compute(self.builder, self._by_difference(*terms), self.dtype)
        *products, last = (VectorOp(x, -self.zero, weights, self.dropped) for x, weights in terms)
        others = _summed(self.builder, products, integer_math.add, INT32)
        return compute(self.builder, self.finish.of(last, bias=others), self.dtype)

    def _by_difference(self, first: Term, second: Term) -> VectorOp:
        """As `a · one + (b − a) · weight`, where the two weights add up to `one`. A group's members
        share the difference, and only the second product has bits to drop."""
        (a, rest), (b, weights), dropped = first, second, self.dropped
        one = int((rest.stored + weights.stored).max())
        whole = VectorOp(a, -self.zero, one >> dropped)
        step: Tensor | VectorOp = integer_math.subtract(b, a)
        inner = math.prod(a.shape[a.rank + 2 - weights.rank :])
        # The op is hoisted out of the members, unless they lie along the lanes or in many tiles.
        if inner == 1 or weights.shape[1] > _MOST_IN_A_TILE:
            step = compute(self.builder, step, _type_for(2 * self.largest))
        part = VectorOp(step, multiplier=weights, shift=dropped)
        if not (self.keeps_ties and dropped):
            return self.finish.of(part, bias=whole)
        # Cutting the bits toward zero, not down, keeps what a rounding away from zero needs.
        negated = VectorOp(VectorOp(step, multiplier=-1), multiplier=weights, shift=dropped)
        least = VectorOp(negated, multiplier=-1, offset=whole, high=0)
        return self.finish.of(VectorOp(VectorOp(part, bias=whole), low=least))


def _in_fixed_point(taps: Taps) -> tuple[Taps, int]:
    """The taps with integer weights, and the fewest binary places that those need."""
    # Rounding the running sums keeps each output's weights adding up to exactly one.
    running = np.rint(taps.weights.cumsum(1) * 2**_WEIGHT_BITS).astype(np.int64)
    weights = np.diff(running, prepend=0)
    unit = int(np.gcd.reduce(weights, axis=None))
    return Taps(taps.first, (weights // unit).astype(INT32)), _WEIGHT_BITS - unit.bit_length() + 1


_DOUBLED = filter_taps(np.arange(6) / 2 - 0.25, 3)
_CUBIC = filter_taps(np.arange(7) * 0.9, 6, partial(cubic, a=-0.75), 2, stretch=1.2)


@example((2, 3, 6, 5), taps={1: _DOUBLED, 2: _CUBIC})
@dataclass(frozen=True)
class Interpolate(Operator):
    """Along each axis in `taps`, each output is a weighted mean of neighbouring inputs.

    Plain integers are rounded once, with ties away from zero, as TFLite rounds them.
    """

    taps: Mapping[int, Taps]

    def shape(self, x: Tensor) -> Shape:
        require(is_float(x.dtype) or x.dtype.itemsize <= 2, f"its input is {x.dtype}")
        return _resized(x, {axis: len(taps.first) for axis, taps in self.taps.items()})

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        y = x
        for axis, (first, weights) in self.taps.items():
            indices = first[:, None] + np.arange(weights.shape[1])
            seen = np.moveaxis(y, axis, -1).take(indices, -1, mode="clip")
            y = np.moveaxis((seen * weights).sum(-1), -1, axis)
        return y if x.dtype.kind == "f" else np.trunc(y + np.copysign(0.5, y))

    def _passes(self, x: Tensor) -> tuple[list[tuple[int, Taps]], ResizeNearest]:
        """The axes to weigh, and a resize of those that have one tap. An outer axis fills the lanes
        best, so it gets the largest tensor: first of those that shrink, last of those that grow."""
        weighed = [(axis, taps) for axis, taps in self.taps.items() if taps.weights.shape[1] > 1]
        grows = {axis: len(taps.first) > x.shape[axis] for axis, taps in weighed}
        weighed.sort(key=lambda each: (grows[each[0]], -each[0] if grows[each[0]] else each[0]))
        rest = self.taps.keys() - dict(weighed).keys()
        sources = {axis: np.clip(self.taps[axis].first, 0, x.shape[axis] - 1) for axis in rest}
        return weighed, ResizeNearest(sources)

    def decompose(self, builder: Builder, x: Tensor) -> Tensor:
        if not is_float(x.dtype):
            return self._in_integers(builder, x, Quantization(x.dtype))
        weighed, nearest = self._passes(x)
        for axis, (first, weights) in weighed:
            taps = Taps(first, weights.astype(FLOAT32))
            x = _resampled(builder, x, axis, taps, partial(_float_sum, builder))
        return builder.add(nearest, x)

    def wide_quantization(self, x: Tensor) -> Quantization | None:
        gain = math.prod(np.abs(taps.weights).sum(1).max() for taps in self.taps.values())
        return Quantization.spanning(x.grid.largest * gain) if x.dtype.itemsize <= 2 else None

    def decompose_quantized(self, builder: Builder, x: Tensor) -> Tensor | None:
        if not (self.quantization and x.quantization):
            return None
        return self._in_integers(builder, x, self.quantization)

    def _in_integers(self, builder: Builder, x: Tensor, to: Quantization) -> Tensor:
        """Sums keep `places` binary places from one axis to the next: all, if 32 bits hold them."""
        (weighed, nearest), grid, zero = self._passes(x), x.grid, x.grid.zero_point
        largest, places = max(abs(end - zero) for end in limits(x.dtype)), 0

        is_plain = not x.quantization
        keeps_ties = is_plain and x.dtype.itemsize == 2

        def rounding(places: int) -> Requantization:
            if not is_plain:
                return onnxruntime.requantization(grid.scale / to.scale / 2**places, to)
            low, high = to.range
            return Requantization(shift=places, rounding=Rounding.AWAY, low=low, high=high)

        if len(weighed) == len(self.taps):
            fixed = {axis: _in_fixed_point(taps) for axis, taps in weighed}
            finish = rounding(sum(bits for _, bits in fixed.values()))
            integer_taps = {axis: taps for axis, (taps, _) in fixed.items()}
            if y := upsample(builder, x, integer_taps, finish, to.dtype):
                return y
        if not weighed and grid != to:
            x = compute(builder, rounding(0).of(x, bias=-zero), to.dtype)
        for number, (axis, real_taps) in enumerate(weighed, 1):
            taps, bits = _in_fixed_point(real_taps)
            largest_sum = largest * int(np.abs(taps.weights).sum(1).max())
            dropped = max((largest_sum - 1).bit_length() - _SUM_BITS, 0)
            places, is_last = places + bits - dropped, number == len(weighed)
            total = _IntegerSum(
                builder=builder,
                zero=zero,
                largest=largest,
                dropped=dropped,
                keeps_ties=keeps_ties,
                finish=rounding(places) if is_last else Requantization(),
                dtype=to.dtype if is_last else _type_for(largest_sum >> dropped),
            )
            x, zero, largest = _resampled(builder, x, axis, taps, total), 0, largest_sum >> dropped
        return builder.add(nearest, x)
