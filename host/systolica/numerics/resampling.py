"""Where a resize samples one axis, and with what weights, as each runtime works that out.

A *coordinate* is an output's position in the input, counted in elements. The runtimes compute it
in float32, whose last bit can decide which neighbour is the nearest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..ir import FLOAT32, Unsupported

_f32 = np.float32
_HALF = _f32(0.5)
_TFLITE_ONE = 1 << 10
"""One element, in the fixed point of TFLite's integer kernel."""
_TIE_TOLERANCE = 1e-6
"""onnxruntime takes a coordinate that is this near to a half for a tie."""

Filter = Callable[[np.ndarray], np.ndarray]
"""The weight of an input, from its distance to the coordinate."""


class Taps(NamedTuple):
    """Output j is the sum over t of `weights[j, t] · input[first[j] + t]`.

    An index beyond an end of the input stands for the element at that end.
    """

    first: np.ndarray
    weights: np.ndarray

    def __repr__(self) -> str:
        return "{} outputs of {} taps".format(*self.weights.shape)


def triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' filter, whose slope is `a` at a distance of 1."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.select([distance <= 1, distance < 2], [near, far])


def filter_taps(
    coordinates: np.ndarray,
    size: int,
    weight: Filter = triangle,
    radius: int = 1,
    *,
    stretch: float = 1.0,
    excludes_outside: bool = False,
) -> Taps:
    """The taps of a filter that is zero from `radius` on. Antialiasing makes it `stretch` times as
    wide. Taps outside the input's `size` repeat its ends, or else count for nothing."""
    if size == 1:
        return Taps(np.zeros(len(coordinates), int), np.ones((len(coordinates), 1)))
    reach = int(np.ceil(radius * stretch))
    first = np.floor(coordinates).astype(int) - reach + 1
    indices = first[:, None] + np.arange(2 * reach)
    weights = weight(np.abs(indices - coordinates[:, None].astype(np.float64)) / stretch)
    if excludes_outside:
        weights = weights * ((indices >= 0) & (indices < size))
    weights /= weights.sum(1, keepdims=True)
    used = np.flatnonzero(weights.any(0))
    return Taps(first + used[0], weights[:, used[0] : used[-1] + 1])


def _tflite_ratio(size: int, new_size: int, *, align_corners: bool) -> tuple[int, int]:
    return (size - 1, new_size - 1) if align_corners and new_size > 1 else (size, new_size)


def _tflite_scaled(size: int, new_size: int, *, align_corners: bool, half: bool) -> np.ndarray:
    inputs, outputs = _tflite_ratio(size, new_size, align_corners=align_corners)
    return (np.arange(new_size, dtype=FLOAT32) + _HALF * half) * (_f32(inputs) / _f32(outputs))


def tflite_nearest(size: int, new_size: int, *, align_corners: bool, half: bool) -> np.ndarray:
    """The input that each output copies. With `half`, pixels have their centres at the halves."""
    scaled = _tflite_scaled(size, new_size, align_corners=align_corners, half=half)
    return np.minimum(scaled.astype(np.float64) + 0.5 * align_corners, size - 1).astype(int)


def tflite_coordinates(
    size: int, new_size: int, *, align_corners: bool, half: bool, in_fixed_point: bool
) -> np.ndarray:
    """Of the bilinear kernels. The one for int8 and int16 rounds its step to 10 binary places."""
    if not in_fixed_point:
        return _tflite_scaled(size, new_size, align_corners=align_corners, half=half) - _HALF * half
    inputs, outputs = _tflite_ratio(size, new_size, align_corners=align_corners)
    step = (_TFLITE_ONE * inputs + outputs // 2) // outputs
    return (np.arange(new_size) * step + half * (step // 2 - _TFLITE_ONE // 2)) / _TFLITE_ONE


def onnx_coordinates(
    mode: str, size: int, new_size: int, scale: np.float32, region: np.ndarray
) -> np.ndarray:
    """For a `coordinate_transformation_mode`. `region` has the start and the end of a crop."""
    at, last, new_last = np.arange(new_size, dtype=FLOAT32), _f32(size - 1), _f32(new_size - 1)
    centres = (at + _HALF) / scale
    match mode:
        case "half_pixel":
            return centres - _HALF
        case "pytorch_half_pixel":
            return centres - _HALF if new_last else at
        case "half_pixel_symmetric":
            margin = _f32(size / 2) * (1 - _f32(new_size) / (scale * _f32(size)))
            return (margin + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(FLOAT32)
        case "tf_half_pixel_for_nn":
            return centres
        case "asymmetric":
            return at / scale
        case "align_corners":
            return at * last / new_last if new_last else at
        case "tf_crop_and_resize":
            start, end = region.astype(FLOAT32)
            if not new_last:
                return at + _HALF * (start + end) * last
            return start * last + at * (end - start) * last / new_last
    raise Unsupported(f"its coordinate_transformation_mode {mode!r} is unknown")


def onnx_nearest(mode: str, coordinates: np.ndarray, size: int) -> np.ndarray:
    """The input that each output copies, for a `nearest_mode`."""
    below = np.floor(coordinates)
    fraction = (coordinates - below).astype(np.float64)
    goes_up = {
        "floor": False,
        "ceil": fraction > 0,
        "round_prefer_floor": fraction > 0.5 + _TIE_TOLERANCE,
        "round_prefer_ceil": fraction >= 0.5 - _TIE_TOLERANCE,
    }
    if mode not in goes_up:
        raise Unsupported(f"its nearest_mode {mode!r} is unknown")
    return np.clip(below + goes_up[mode], 0, size - 1).astype(int)
