"""`round(x · multiplier / 2^shift)`, exactly, for int32 factors held in int64."""

import numpy as np

from systolica_hdl.isa import Rounding

_HIGH_MULTIPLY_BITS = 31


def scale(x: np.ndarray, multiplier: np.ndarray, shift: np.ndarray, how: Rounding) -> np.ndarray:
    """The rounded quotient. `Rounding` defines each mode."""
    match how:
        case Rounding.FLOOR:
            return x * multiplier >> shift
        case Rounding.AWAY:
            return _ties_away(x * multiplier, shift)
        case Rounding.DOUBLE:
            first = np.minimum(shift, _HIGH_MULTIPLY_BITS)
            return _ties_away(x * multiplier + (1 << first >> 1) >> first, shift - first)
        case Rounding.FLOAT:
            product = (x.astype(np.float32).astype(np.int64) * multiplier).astype(np.float32)
            return np.rint(product * 0.5**shift).astype(np.int64)


def _ties_away(value: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """`value / 2^shift`, rounded to nearest with ties away from zero."""
    # Unsigned, because a product of 2^62 and half of 2^63 do not add up in int64.
    places = shift.astype(np.uint64)
    magnitude = np.abs(value).astype(np.uint64) + (np.uint64(1) << places >> np.uint64(1)) >> places
    return np.sign(value) * magnitude.astype(np.int64)
