"""Resizes, and the shuffles between an image's pixels and its batch or its channels."""

from collections.abc import Iterator

from ...ir import Tensor, require
from ...numerics import resampling
from ...ops.movement import reinterpret
from ...ops.resize import Interpolate, ResizeNearest
from ...ops.shuffle import BatchToSpace, DepthToSpace, Margins, SpaceToBatch
from .layer import ACTIVATIONS, ELEMENTS, REALS, Layer, operator


def _axes(layer: Layer, x: Tensor) -> Iterator[tuple[int, int, int]]:
    """The height and the width: each one's axis, size and new size."""
    sizes = layer.integers(1, "size")
    require(x.rank == 4, f"its input has shape {x.shape}, not four axes")
    require(len(sizes) == 2 and min(sizes) > 0, f"its size is {sizes}")
    layer.spend(8 * sum(sizes))
    return zip((1, 2), x.shape[1:3], sizes, strict=True)


def _alignment(layer: Layer) -> dict[str, bool]:
    return {
        "align_corners": bool(layer.option("AlignCorners")),
        "half": bool(layer.option("HalfPixelCenters")),
    }


@operator("RESIZE_NEAREST_NEIGHBOR", "Any type; a constant size, and both options.")
def _resize_nearest(layer: Layer) -> Tensor:
    x, how = layer.input(0, *ELEMENTS), _alignment(layer)
    layer.needs_litert(layer.type(0) not in (*ACTIVATIONS, "float32"))
    sources = {k: resampling.tflite_nearest(old, new, **how) for k, old, new in _axes(layer, x)}
    return layer.add(ResizeNearest(sources), x)


@operator(
    "RESIZE_BILINEAR",
    "int8, int16, uint8 or float32; a constant size, and either option. The runtime blends uint8"
    " in floats: that is exact for a factor that is a power of two, and else within one step."
    " Where its integer kernel would read past the image, the last row or column is repeated.",
)
def _resize_bilinear(layer: Layer) -> Tensor:
    x, how = layer.input(0, *REALS), _alignment(layer)
    require(not all(how.values()), "it has both align_corners and half_pixel_centers")
    layer.needs_litert(layer.type(0) not in ("int8", "float32"))
    how["in_fixed_point"] = layer.type(0) in ACTIVATIONS
    taps = {
        axis: resampling.filter_taps(resampling.tflite_coordinates(old, new, **how), old)
        for axis, old, new in _axes(layer, x)
    }
    return layer.add(Interpolate(taps), reinterpret(layer.builder, x, None))


def _blocks(layer: Layer, role: str) -> tuple[tuple[int, ...], Margins]:
    layer.needs_litert(layer.type(0) not in ("int8", "float32"))
    blocks, margins = layer.integers(1, "block shape"), layer.integers(2, role)
    require(len(margins) == 2 * len(blocks), f"its {role} {margins} does not fit its blocks")
    return tuple(blocks), tuple(zip(margins[::2], margins[1::2], strict=True))


@operator(
    "SPACE_TO_BATCH_ND",
    "Any type; constant blocks and padding. TFLite Micro never sets the value that it pads with, so"
    " a model that pads with a zero point other than 0 follows LiteRT.",
)
def _space_to_batch(layer: Layer) -> Tensor:
    x, (blocks, padding) = layer.input(0, *ELEMENTS), _blocks(layer, "padding")
    layer.require_output_scale(0)
    layer.needs_litert(x.grid.zero_point and any(map(any, padding)))
    return layer.add(SpaceToBatch(blocks, padding), x)


@operator("BATCH_TO_SPACE_ND", "Any type; constant blocks and crops.")
def _batch_to_space(layer: Layer) -> Tensor:
    return layer.add(BatchToSpace(*_blocks(layer, "crop")), layer.input(0, *ELEMENTS))


@operator("DEPTH_TO_SPACE", "Any type. The block's area divides the channels.")
def _depth_to_space(layer: Layer) -> Tensor:
    layer.needs_litert(layer.type(0) not in ("int8", "float32"))
    return layer.add(DepthToSpace(layer.option("BlockSize")), layer.input(0, *ELEMENTS))
