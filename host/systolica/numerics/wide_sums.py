"""TFLite's requantization of 64-bit sums, on lanes of 32 bits.

The runtime cuts the multiplier to 15 bits, and rounds once, with ties upward.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import Rounding

from ..ir import INT32, Quantization, Requantization, Tensor, VectorOp, require
from .gemmlowp import quantize_multiplier, shift_up

SUM_BITS = 47
"""The magnitude that the runtime allows a sum, so that its product fits in 64 bits."""
ONE_ROUNDING = 31
"""Up to this shift, `Rounding.DOUBLE` rounds once, with ties upward."""


def scaling(ratio: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """(multiplier, shift) with `ratio ≈ multiplier / 2^shift` and a multiplier of 15 bits."""
    multiplier, shift = quantize_multiplier(ratio)
    require(np.all(shift > 16), "its scales are too far apart")
    return np.minimum(shift_up(multiplier, 16), 0x7FFF), shift - 16


def rounding(to: Quantization, multiplier: ArrayLike, shift: ArrayLike) -> Requantization:
    """For a sum that fits in a lane, and a shift of at most `ONE_ROUNDING`."""
    low, high = to.range
    return Requantization(
        multiplier=np.asarray(multiplier) if np.ndim(multiplier) else np.asarray(multiplier).item(),
        shift=np.asarray(shift) if np.ndim(shift) else np.asarray(shift).item(),
        rounding=Rounding.DOUBLE,
        offset=to.zero_point,
        low=low,
        high=high,
    )


def term(values: ArrayLike) -> int | Tensor:
    """Integers as a term of a vector op: a number, if they are all the same."""
    array = np.asarray(values, INT32)
    return Tensor.constant("terms", array) if np.ptp(array) else int(array.flat[0])


def requantize(
    to: Quantization, parts: Sequence[Tensor | VectorOp], high_bias: np.ndarray, ratio: ArrayLike
) -> VectorOp:
    """The result for the sum `Σ parts[i] · 2^(8·i) + high_bias · 2^16`, of two or three parts.

    It is long multiplication from the low digits up, of which only the carries are kept. A value
    on the way saturates only if the result, of 16 bits or fewer, does too.
    """
    first, second, *third = parts
    high = VectorOp(VectorOp(first, shift=8, offset=second), shift=8)
    low = VectorOp(VectorOp(high, multiplier=-256, offset=second), multiplier=256, offset=first)
    for addend in (*third, *filter(None, [term(high_bias)])):
        high = VectorOp(high, offset=addend)

    # The sum is now `high · 2^16 + low`. The bit that rounds must be above `low`.
    multipliers, shift = scaling(ratio)
    raised = np.maximum(17 - shift, 0)
    multiplier, shift = term(multipliers << raised), shift + raised - 16
    carry = VectorOp(low, multiplier=multiplier, shift=16)
    if np.any(bits := np.maximum(shift - 15, 0)):  # a third digit, or `high`'s product is too wide
        top = VectorOp(high, shift=term(bits))
        middle = VectorOp(VectorOp(top, multiplier=term(-1 << bits)), offset=high)
        total = VectorOp(VectorOp(middle, multiplier=multiplier), offset=carry)
        high, carry, shift = top, VectorOp(total, shift=term(bits)), shift - bits
    total = VectorOp(VectorOp(high, multiplier=multiplier), offset=carry)
    return rounding(to, 1, 0).of(total, shift=term(shift))
