"""Resize, and Upsample, which it replaced."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx

from ...ir import FLOAT32, Tensor, TooLarge, require
from ...ir.types import resolve_axis
from ...numerics import resampling
from ...ops.movement import broadcast_to
from ...ops.rearrange import Pad
from ...ops.resize import Interpolate, ResizeNearest
from .layer import ONE_STEP, Layer, operator
from .values import Value

_FIRST_WITH_MODES = 11
"""The operator set before which coordinates are asymmetric, and scales are the second input."""
_MAX_TAPS = 1 << 24
"""Of all the outputs along one axis."""
_POLICIES = {"not_larger": np.min, "not_smaller": np.max}
_CROP = "tf_crop_and_resize"


class _Axis(NamedTuple):
    """The `coordinates` of the outputs that fall inside the input. A crop may have others, so
    many before them and after them as `outside` says."""

    scale: float
    coordinates: np.ndarray
    outside: tuple[int, int]


def _floats(layer: Layer, index: int, role: str) -> np.ndarray:
    """A constant list, which is empty if it is not given."""
    if layer.given(index) is None:
        return np.empty(0, FLOAT32)
    values = layer.constant(index, role).value.astype(FLOAT32).ravel()
    require(np.isfinite(values).all(), f"its {role} is not finite")
    return values


def _scales_and_sizes(layer: Layer, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both, for axes of the sizes `old`, from whichever the operator has."""
    is_modern = layer.opset >= _FIRST_WITH_MODES and layer.node.op_type == "Resize"
    scales = _floats(layer, 2 if is_modern else 1, "list of scales")
    for attribute in layer.node.attribute:
        if attribute.name == "scales":
            scales = np.array(onnx.helper.get_attribute_value(attribute), FLOAT32)
    sizes = np.array(layer.integers(3, "sizes"))
    given = sizes if sizes.size else scales
    require(given.shape == old.shape and np.all(given > 0), "its sizes or scales are malformed")
    if not sizes.size:
        return scales, np.floor(scales.astype(np.float64) * old)
    scales = sizes.astype(FLOAT32) / old.astype(FLOAT32)
    if (policy := layer.attribute("keep_aspect_ratio_policy", "stretch")) == "stretch":
        return scales, sizes
    require(policy in _POLICIES, f"its keep_aspect_ratio_policy {policy!r} is unknown")
    scales[:] = _POLICIES[policy](scales)
    return scales, np.floor(scales * old.astype(FLOAT32) + 0.5)


def _axes(layer: Layer, x: Tensor) -> dict[int, _Axis]:
    """The axes that change."""
    axes = [resolve_axis(axis, x.rank) for axis in layer.attribute("axes", list(range(x.rank)))]
    require(len(set(axes)) == len(axes), "it names an axis twice")
    default = "half_pixel" if layer.opset >= _FIRST_WITH_MODES else "asymmetric"
    mode = layer.attribute("coordinate_transformation_mode", default)
    regions = np.repeat([0.0, 1.0], len(axes))
    if mode == _CROP and (given := _floats(layer, 1, "region")).size:
        require(given.size == regions.size, "its region is malformed")
        regions = given
    scales, sizes = _scales_and_sizes(layer, np.array(x.shape)[axes])
    require(np.all(sizes > 0), "its output is empty")
    changed = {}
    for axis, scale, size, region in zip(
        axes, scales, sizes, regions.reshape(2, -1).T, strict=True
    ):
        if scale == 1 and region.tolist() == [0, 1]:
            continue
        _require_few_taps(size)
        at = resampling.onnx_coordinates(mode, x.shape[axis], int(size), scale, region)
        inside = (at >= 0) & (at <= x.shape[axis] - 1) | (mode != _CROP)
        before = int(inside.argmax())
        changed[axis] = _Axis(float(scale), at[inside], (before, int((~inside).sum()) - before))
    return changed


def _require_few_taps(count: float) -> None:
    if count > _MAX_TAPS:
        raise TooLarge(f"its outputs along one axis have more than {_MAX_TAPS:,} taps in all")


def _nearest(layer: Layer, axis: _Axis, size: int) -> np.ndarray:
    old_rounding = "ceil" if axis.scale < 1 else "floor"
    default = "round_prefer_floor" if layer.opset >= _FIRST_WITH_MODES else old_rounding
    return resampling.onnx_nearest(layer.attribute("nearest_mode", default), axis.coordinates, size)


def _taps(layer: Layer, axis: _Axis, size: int) -> resampling.Taps:
    mode, cubic = layer.attribute("mode", ""), resampling.cubic
    filters: dict[str, tuple[resampling.Filter, int]] = {
        "linear": (resampling.triangle, 1),
        "bilinear": (resampling.triangle, 1),
        "cubic": (partial(cubic, a=layer.attribute("cubic_coeff_a", -0.75)), 2),
    }
    require(mode in filters, f"its mode {mode!r} is unknown")
    stretch = max(1 / axis.scale, 1) if layer.attribute("antialias", 0) else 1
    _require_few_taps(len(axis.coordinates) * 2 * math.ceil(filters[mode][1] * stretch))
    excludes = bool(layer.attribute("exclude_outside", 0))
    taps = resampling.filter_taps(
        axis.coordinates, size, *filters[mode], stretch=stretch, excludes_outside=excludes
    )
    require(np.isfinite(taps.weights).all(), "an output has no input to take")
    return taps


@operator("Upsample", "As Resize.", ONE_STEP)
@operator(
    "Resize",
    "Every mode and attribute, along any axes; constant sizes, scales and region."
    " `nearest` is exact.",
    ONE_STEP,
)
def _resize(layer: Layer) -> Value:
    x = layer.input()
    axes = _axes(layer, x)
    value = np.array(layer.attribute("extrapolation_value", 0.0)).astype(x.dtype)
    if not all(len(axis.coordinates) for axis in axes.values()):
        sizes = {k: len(axis.coordinates) + sum(axis.outside) for k, axis in axes.items()}
        shape = tuple(sizes.get(k, size) for k, size in enumerate(x.shape))
        return broadcast_to(layer.builder, layer.builder.constant(value), shape)
    # The lanes need an innermost axis that stays as it is, such as an image's channels.
    order = list(range(x.rank))
    if x.rank > 2 and x.rank - 1 in axes and 1 not in axes:
        order.append(order.pop(1))
    y = layer.transpose(x, order)
    if layer.attribute("mode", "nearest") == "nearest":
        sources = {order.index(k): _nearest(layer, axis, x.shape[k]) for k, axis in axes.items()}
        y = layer.add(ResizeNearest(sources), y)
    elif axes:
        taps = {order.index(k): _taps(layer, axis, x.shape[k]) for k, axis in axes.items()}
        y = layer.add(Interpolate(taps), y)
    y = layer.transpose(y, np.argsort(order).tolist())
    widths = {k: axis.outside for k, axis in axes.items() if any(axis.outside)}
    return layer.add(Pad(widths), y, layer.builder.constant(value)) if widths else y
