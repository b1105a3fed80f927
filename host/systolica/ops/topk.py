"""The largest elements along an axis, in order."""

from dataclasses import dataclass

import numpy as np

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Reduction

from ..ir import Builder, Operator, Sensitivity, VectorOp, example, require
from ..ir.types import INT32, Tensor, TensorType, is_float
from ..numerics import integer_math
from .movement import concat, parallel_but
from .reduce import reduce
from .vector import compute


def _negated_if_signed(bits: Tensor | VectorOp) -> VectorOp:
    """A float's sign and magnitude as an int32 with the float's order, with 0 for both zeros."""
    magnitude_if_negative = VectorOp(bits, bias=INT32_MIN, low=0)
    return integer_math.subtract(VectorOp(bits, low=0), magnitude_if_negative)


def _float_bits(key: Tensor | VectorOp) -> VectorOp:
    """The inverse of `_negated_if_signed`."""
    sign = VectorOp(VectorOp(key, multiplier=-1, low=0, high=1), multiplier=INT32_MIN)
    return VectorOp(VectorOp(key, multiplier=-1, low=key), bias=sign)


@example((3, 9, 4), count=3, axis=1, smallest=True)
@example((2, 40), count=4, axis=1)
@dataclass(frozen=True)
class TopK(Operator):
    """The `count` largest elements along `axis` from the largest down, or else the `smallest` from
    the smallest up, and their indices. Equal elements keep their order."""

    count: int
    axis: int
    smallest: bool = False
    sensitivity = Sensitivity.DECIDES

    def result_types(self, x: Tensor) -> tuple[TensorType, ...]:
        parallel_but(x, [self.axis])
        size = x.shape[self.axis]
        require(0 < self.count <= size, f"it takes {self.count} of {size} elements")
        shape = (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :])
        return TensorType(shape, x.dtype, x.quantization), TensorType(shape, INT32)

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(x if self.smallest else -x, self.axis, kind="stable")
        indices = order.take(range(self.count), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices

    def _turned(self, key: Tensor | VectorOp) -> Tensor | VectorOp:
        """With the order reversed if the smallest are wanted. It is its own inverse."""
        return VectorOp(key, multiplier=-1, offset=-1) if self.smallest else key

    def decompose(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each round finds the largest key, and of the elements that have it the one with the
        highest priority, which falls along the axis. That element then loses key and priority."""
        axes, size, floats = (self.axis,), x.shape[self.axis], is_float(x.dtype)
        keys = compute(
            builder, self._turned(_negated_if_signed(x) if floats else VectorOp(x)), INT32
        )
        falling = np.arange(size, 0, -1).reshape(-1, *[1] * (x.rank - 1 - self.axis))
        priorities = builder.constant(falling, INT32)
        best_keys: list[Tensor] = []
        winners: list[Tensor] = []
        for _ in range(self.count):
            if winners:
                stays = integer_math.nonzero(integer_math.subtract(priorities, winners[-1]))
                priorities = compute(builder, integer_math.multiply(stays, priorities), INT32)
                is_out = VectorOp(priorities, multiplier=-1, offset=1, low=0)
                # The clamp's upper bound becomes −2³¹ where the element is out, else 2³¹ − 1.
                bound = VectorOp(is_out, bias=INT32_MAX)
                keys = compute(builder, VectorOp(keys, high=bound), INT32)
            best_keys.append(reduce(builder, keys, axes, Reduction.MAX))
            is_best = VectorOp(integer_math.subtract(keys, best_keys[-1]), offset=1, low=0)
            contenders = compute(builder, integer_math.multiply(is_best, priorities), INT32)
            winners.append(reduce(builder, contenders, axes, Reduction.MAX))
        key = self._turned(concat(builder, best_keys, self.axis))
        values = compute(builder, _float_bits(key) if floats else VectorOp(key), x.dtype)
        indices = integer_math.subtract(size, concat(builder, winners, self.axis))
        return values, compute(builder, indices, INT32)

    def decompose_quantized(self, builder: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.decompose(builder, x)
