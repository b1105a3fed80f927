"""A model's inputs as users give them: arrays, `.npy` and `.npz` files, and pictures."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.files import PathSource, announce_read, explain

from ..ir import dtype_named
from .images import PICTURE_FORMATS, is_picture

ArraySource = np.ndarray | PathSource
Inputs = ArraySource | Sequence[ArraySource] | Mapping[str, ArraySource]

Opened = np.ndarray | Path
"""An array, or a picture's path: a picture becomes an array only once its input is known."""

_ZIP_START = b"PK"
_DAMAGED_FILE_ERRORS = (
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
)


@dataclass(frozen=True)
class Archive:
    """The arrays of an `.npz` file that has several, by name."""

    path: PathSource
    arrays: dict[str, np.ndarray]


def read_array(source: ArrayLike | PathSource | None) -> np.ndarray:
    """The array in a `.npy` file or an `.npz` file of one array, or else `source` as an array."""
    if not isinstance(source, str | PathLike):
        return np.asarray(source)
    if isinstance(found := _read(source), Archive):
        raise SystolicaError(
            f"{source} holds {len(found.arrays)} arrays, {list(found.arrays)}, and one is needed "
            "here; write that one with numpy.save"
        )
    return found


def open_inputs(inputs: Inputs) -> list[Opened] | dict[str, Opened] | Archive:
    """Read the array files among `inputs`. A single `.npz` file may hold all the inputs."""
    if isinstance(inputs, Mapping):
        return {name: _open(source) for name, source in inputs.items()}
    several = isinstance(inputs, Sequence) and not isinstance(inputs, str)
    sources: list = list(inputs) if several else [inputs]  # type: ignore[arg-type]
    if len(sources) != 1 or not isinstance(sources[0], str | PathLike) or is_picture(sources[0]):
        return list(map(_open, sources))
    if not isinstance(found := _read(sources[0]), Archive):
        return [found]
    if list(found.arrays) == [f"arr_{place}" for place in range(len(found.arrays))]:
        return list(found.arrays.values())  # numpy's names for arrays that were saved with none
    return found


def in_order(names: Sequence[str], inputs: Inputs) -> list[Opened]:
    """The opened inputs, in the order of `names`. The caller checks that none is missing.

    A program does not take a model's empty inputs, such as a cache at the first step, so they may
    be given or left out.
    """
    given = open_inputs(inputs)
    if isinstance(given, Archive):
        if not given.arrays.keys() >= set(names):
            raise SystolicaError(
                f"{given.path} holds the arrays {list(given.arrays)}, and the model takes "
                f"{list(names)}; save them under those names, or each in a file of its own"
            )
        return [given.arrays[name] for name in names]
    if isinstance(given, list):
        return [x for x in given if not _is_empty(x)] if len(given) > len(names) else given
    for name, x in given.items():
        if name not in names and not _is_empty(x):
            raise unknown("input", name, names)
    return [given[name] for name in names if name in given]


def _is_empty(x: Opened) -> bool:
    return isinstance(x, np.ndarray) and not x.size


def _open(source: ArraySource) -> Opened:
    if isinstance(source, str | PathLike) and is_picture(source):
        return Path(source)
    return read_array(source)


def _read(path: PathSource) -> np.ndarray | Archive:
    """A `.npy` file is mapped, so a header that promises too much allocates nothing."""
    announce_read(path)
    start = b""
    try:
        with Path(path).open("rb") as file:
            if not (start := file.peek(len(np.lib.format.MAGIC_PREFIX))).startswith(_ZIP_START):
                return _as_array(np.lib.format.open_memmap(path, mode="r"))
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = {name: _as_array(archive[name]) for name in archive}
    except OSError as error:
        raise SystolicaError(f"cannot read {path}: {explain(error)}") from error
    except _DAMAGED_FILE_ERRORS as error:
        if start.startswith(_ZIP_START):
            problem = f".npz file of numbers ({error}); write it with numpy.savez"
        elif start.startswith(np.lib.format.MAGIC_PREFIX):
            problem = f".npy file of numbers ({error}); write it with numpy.save"
        else:
            problem = (
                ".npy or .npz file; write it with numpy.save. A model's input may also be a "
                f"{PICTURE_FORMATS} picture that is named as one"
            )
        raise SystolicaError(f"{path} is not a whole {problem}") from error
    return next(iter(arrays.values())) if len(arrays) == 1 else Archive(path, arrays)


def _as_array(content: np.ndarray | bytes) -> np.ndarray:
    if isinstance(content, bytes):
        raise ValueError("it holds a file that is no array")
    # The format has no name for bfloat16, which `numpy.save` writes as two plain bytes.
    return np.asarray(content.view(dtype_named("bfloat16")) if content.dtype == "V2" else content)
