"""The files that commands read arrays from, and write arrays and figures to."""

import io
import json
import tokenize
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError

from ..graph import BFLOAT16
from ..images import DEFAULT_SCALING, load_image
from ..program import Program
from ..runtime.loading import Sizes, batch_for, sizes_for
from ..runtime.tensors import describe, example_inputs
from ..slices.mesh import Mesh

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def read_inputs(
    paths: list[Path], program: Program, scaling: str | None = None
) -> list[np.ndarray]:
    """The arrays that `--input` names: one for each of the program's inputs."""
    bindings, scaling = example_inputs(program), scaling or DEFAULT_SCALING
    if len(bindings) == 1 < len(paths) and all(map(is_picture, paths)):
        pictures = [load_image(path, bindings[0], scaling) for path in paths]
        return [np.concatenate(pictures) if len(pictures[0]) == 1 else np.stack(pictures)]
    if len(paths) != len(bindings):
        wanted = ", ".join(map(describe, bindings)) or "it has none"
        raise SystolicaError(
            f"give one --input for each of the model's inputs: {wanted}; there are {len(paths)}"
        )
    return [
        load_image(path, binding, scaling) if is_picture(path) else read_array(path)
        for path, binding in zip(paths, bindings, strict=True)
    ]


def read_sizes(paths: list[Path], model: Path) -> dict[str, int]:
    """The symbolic sizes that `--input` gives. Pictures give none, as they are resized."""
    arrays = [np.empty(()) if is_picture(path) else read_array(path) for path in paths]
    return sizes_for(model, arrays) if arrays else {}


def default_batch(
    paths: list[Path], model: Path, config: Config, sizes: Sizes, mesh: Mesh | None
) -> int | None:
    """As `batch_for`, with each picture as an example."""
    if mesh and any(map(is_picture, paths)):
        return min(len(paths), mesh.size) if all(map(is_picture, paths)) else 1
    return batch_for(model, config, sizes, list(map(read_array, paths)), mesh)


def read_array(path: Path) -> np.ndarray:
    """A `.npy` file. It is mapped, so a header that promises too much allocates nothing."""
    try:
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        # The format has no name for bfloat16, which `numpy.save` writes as two plain bytes.
        return array.view(BFLOAT16) if array.dtype == "V2" else array
    except OSError as error:
        raise SystolicaError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise SystolicaError(
            f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save"
        ) from error


def write_array(path: Path, array: np.ndarray) -> None:
    # Given the path, numpy would add `.npy` to it, and not say why a write failed.
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def write_stats(path: Path, stats: Mapping[str, object]) -> None:
    path.write_text(json.dumps(stats, indent=2) + "\n", encoding="utf-8")
