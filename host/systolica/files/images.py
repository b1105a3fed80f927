"""Pictures as a model's input, and the names of its classes."""

import math
import re
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.files import announce_read, explain, read_text, reading

from ..runtime.program import Binding

if TYPE_CHECKING:
    from PIL.Image import Image

DEFAULT_SCALING = "full-range"
SCALINGS = {
    DEFAULT_SCALING: "black and white are the ends of the input's quantized range",
    "0..1": "pixel / 255",
    "-1..1": "pixel / 127.5 − 1",
    "0..255": "the pixel itself",
    "imagenet": "pixel / 255, less ImageNet's mean, over its standard deviation",
}

PICTURE_FORMATS = "PNG, JPEG, WebP, BMP or GIF"

_SUFFIXES = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
}
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MAX_CLASSES = 1 << 20
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


def is_picture(path: str | PathLike[str]) -> bool:
    return any(PurePath(path).suffix.lower() in suffixes for suffixes in _SUFFIXES.values())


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
    picture = _read_picture(path, _MODES[channels], (width, height))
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


def _read_picture(path: str | PathLike[str], mode: str, size: tuple[int, int]) -> "Image":
    from PIL import Image, ImageOps, UnidentifiedImageError

    announce_read(path)
    try:
        with Image.open(path, formats=tuple(_SUFFIXES)) as file:
            picture = ImageOps.exif_transpose(file)
        if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
        if picture.has_transparency_data and mode != "RGBA":
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return picture.convert(mode).resize(size, Image.Resampling.BILINEAR)
    except UnidentifiedImageError as error:
        raise SystolicaError(
            f"{path} is not a PNG or JPEG picture, nor a WebP, BMP or GIF one; save it as one"
        ) from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = explain(error) if isinstance(error, OSError) else error
        raise SystolicaError(f"cannot read the picture {path}: {reason}") from error


def _scale(pixels: np.ndarray, binding: Binding, scaling: str) -> np.ndarray:
    takes_reals = np.dtype(binding.dtype).kind == "f"
    if scaling == DEFAULT_SCALING and np.dtype(binding.chip_dtype).kind in "iu":
        limits = np.iinfo(binding.chip_dtype)
        if limits.bits > 8:  # symmetric, whatever the range of the model's real inputs
            raise SystolicaError(
                f"the range of the {binding.chip_dtype} input {binding.name!r} does not tell how"
                f" to scale a picture; choose a scaling from {', '.join(list(SCALINGS)[1:])}"
            )
        steps = pixels + limits.min
        return (steps - binding.zero_point) * (binding.scale or 1) if takes_reals else steps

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
    if takes_reals:
        return reals
    limits = np.iinfo(binding.dtype)
    steps = np.rint(reals / (binding.scale or 1)) + binding.zero_point
    return np.clip(steps, limits.min, limits.max)


def read_labels(path: str | PathLike[str]) -> list[str]:
    """The classes' names, by index, from a UTF-8 file with one on each line.

    If the lines are numbered from 0 or 1 ("7 cat", "7: cat", "7,cat"), the numbers are the
    indices, in any order; a class that has no line is named by its index.
    """
    with reading(path):
        if "\0" in (text := read_text(path)):
            raise SystolicaError("it is not UTF-8 text; save it as that")
    lines = [line.strip() for line in text.rstrip().split("\n")]
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    indices = [int(match[1]) for match in matches if match]

    def refuse(line: int, problem: str) -> SystolicaError:
        return SystolicaError(f"labels {path}, line {line + 1}: {problem}")

    if 2 * len(indices) <= sum(map(bool, lines)) or min(indices) > 1:
        if "" in lines:
            raise refuse(lines.index(""), "it is empty; remove it, or name that class")
        return lines
    names: dict[int, str] = {}
    for line, match in enumerate(matches):
        if not match:
            if lines[line]:
                raise refuse(line, f"{lines[line]!r} is not an index and a name, as the rest are")
        elif int(match[1]) in names or int(match[1]) >= _MAX_CLASSES:
            raise refuse(line, f"the index {match[1]} is repeated or too large")
        else:
            names[int(match[1])] = match[2]
    return [names.get(index, str(index)) for index in range(max(names) + 1)]
