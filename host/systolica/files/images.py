"""Reading picture files, and files of class labels."""

import re
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import announce_read, explain, read_text, reading

if TYPE_CHECKING:
    from PIL.Image import Image

PICTURE_FORMATS = "PNG, JPEG, WebP, BMP or GIF"

_SUFFIXES = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
}
_MAX_CLASSES = 1 << 20
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


def is_picture(path: str | PathLike[str]) -> bool:
    return any(PurePath(path).suffix.lower() in suffixes for suffixes in _SUFFIXES.values())


def read_picture(path: str | PathLike[str], mode: str, size: tuple[int, int]) -> "Image":
    """The picture in a Pillow `mode`: upright, laid on white and stretched to `size`."""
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
