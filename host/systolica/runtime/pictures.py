"""Converting a picture to the shape, type and scaling of a model's input."""

import math
from os import PathLike

import numpy as np

from systolica_hdl.errors import SystolicaError, unknown

from ..files.images import read_picture
from .program import Binding

DEFAULT_SCALING = "full-range"
SCALINGS = {
    DEFAULT_SCALING: "black and white are the limits of the input's quantized range",
    "0..1": "pixel / 255",
    "-1..1": "pixel / 127.5 − 1",
    "0..255": "the pixel itself",
    "imagenet": "pixel / 255, less ImageNet's mean, over its standard deviation",
}

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def load_image(
    path: str | PathLike[str], binding: Binding, scaling: str = DEFAULT_SCALING
) -> np.ndarray:
    """A picture file as one example for `binding`, in its shape and type.

    The picture is turned upright, laid on white and stretched to the input's size. `scaling` says
    which real values the model was trained on. A quantizer fits an input's integers to those
    values, so the default, which spreads the pixels over all the integers, suits most models
    whatever their training; on an input with no quantization it is 0..1.
    """
    if scaling not in SCALINGS:
        raise unknown("scaling", scaling, SCALINGS)
    (height, width, channels), channels_first = _layout(binding)
    picture = read_picture(path, _MODES[channels], (width, height))
    values = _scale(np.asarray(picture, float).reshape(height, width, channels), binding, scaling)
    if channels_first:
        values = values.transpose(2, 0, 1)
    return values.astype(binding.dtype, order="C").reshape(binding.shape)


def _layout(binding: Binding) -> tuple[tuple[int, int, int], bool]:
    """The (height, width, channels) of an input, and whether the channels come first."""
    shape = binding.shape
    match shape[1:] if len(shape) > 1 and shape[0] == 1 else shape:
        case (height, width, channels) if channels in _MODES and (
            height not in _MODES or channels <= width
        ):
            return (height, width, channels), False
        case (channels, height, width) if channels in _MODES:
            return (height, width, channels), True
        case (height, width):
            return (height, width, 1), False
        case (pixels,) if pixels > 1 and math.isqrt(pixels) ** 2 == pixels:
            return (math.isqrt(pixels), math.isqrt(pixels), 1), False
    raise SystolicaError(
        f"the input {binding.name!r} has shape {shape}, which is not that of one picture;"
        " give it a .npy file"
    )


def _scale(pixels: np.ndarray, binding: Binding, scaling: str) -> np.ndarray:
    takes_floats = np.dtype(binding.dtype).kind == "f"
    if scaling == DEFAULT_SCALING and np.dtype(binding.chip_dtype).kind in "iu":
        limits = np.iinfo(binding.chip_dtype)
        if limits.bits > 8:  # symmetric, whatever the range of the model's real inputs
            raise SystolicaError(
                f"the range of the {binding.chip_dtype} input {binding.name!r} does not tell how"
                f" to scale a picture; choose a scaling from {', '.join(list(SCALINGS)[1:])}"
            )
        steps = pixels + limits.min
        return (steps - binding.zero_point) * (binding.scale or 1) if takes_floats else steps

    match scaling:
        case "-1..1":
            reals = pixels / 127.5 - 1
        case "0..255":
            reals = pixels
        case "imagenet" if pixels.shape[2] != 3:
            raise SystolicaError(f"imagenet scaling needs three channels; {binding.name!r} has not")
        case "imagenet":
            reals = (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        case _:
            reals = pixels / 255
    if takes_floats:
        return reals
    limits = np.iinfo(binding.dtype)
    steps = np.rint(reals / (binding.scale or 1)) + binding.zero_point
    return np.clip(steps, limits.min, limits.max)
