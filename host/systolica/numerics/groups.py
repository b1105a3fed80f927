"""Rounding weights to int8 or int4, with a scale for each group of them along a row."""

import numpy as np

from ..ir import FLOAT32, dtype_named

GROUP = 64
"""The weights that share a scale. The vector unit scales each group's sum, and with this many that
takes no longer than the array takes to make the sum."""
_ROWS_AT_ONCE = 256
"""Few enough that a large matrix needs no float32 copy."""


def quantize_groups(weights: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """A matrix as int8 values of so many `bits`, and bfloat16 scales by row and group.

    Zeros fill each row's last group.
    """
    rows, depth = weights.shape
    values = np.empty((rows, depth + -depth % GROUP), np.int8)
    scales = np.empty((rows, values.shape[1] // GROUP), dtype_named("bfloat16"))
    for first in range(0, rows, _ROWS_AT_ONCE):
        part = np.s_[first : first + _ROWS_AT_ONCE]
        reals = np.pad(weights[part].astype(FLOAT32), ((0, 0), (0, -depth % GROUP)))
        integers, scale = _rounded(reals.reshape(-1, GROUP), bits)
        values[part], scales[part] = integers.reshape(len(reals), -1), scale.reshape(len(reals), -1)
    return values, scales


def _rounded(groups: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the greatest magnitude becomes the least integer, which has no opposite. The
    scale, which may so be negative, is then fitted to the integers by least squares."""
    least = -(1 << bits - 1)
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)

    def integers(scale: np.ndarray) -> np.ndarray:
        return np.rint(groups / np.where(scale, scale, 1)).clip(least, -least - 1)

    first = integers(np.where(-low > high, low, high) / least)
    fitted = np.vecdot(groups, first) / np.vecdot(first, first).clip(1)
    scale = fitted[:, None].astype(dtype_named("bfloat16"))
    return integers(scale.astype(FLOAT32)), scale


def dequantize_groups(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The float32 numbers that groups along the last axis stand for."""
    groups = values.reshape(*scales.shape, -1).astype(FLOAT32)
    return (groups * scales.astype(FLOAT32)[..., None]).reshape(values.shape)


def as_nibbles(values: np.ndarray) -> np.ndarray:
    """Rows of int4 values in half the bytes: a row's first half in their high bits, and its second
    half, plus 8, in their low bits."""
    first, second = np.split(values, 2, axis=-1)
    return first * np.int8(16) + (second + np.int8(8))
