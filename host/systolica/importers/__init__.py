"""Importers: each turns one file format into the operator IR. They only parse and map."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from systolica_hdl.errors import SystolicaError, require_extra
from systolica_hdl.files import reading

from ..ir import Graph

if TYPE_CHECKING:
    from .onnx.sizes import Shapes
    from .onnx.trainable import TrainableModel

_MAX_FILE_BYTES = 1 << 31  # neither flatbuffers nor protocol buffers can be larger
_ONNX_START = b"\x08"  # the key of `ir_version`, a model's first field


def is_table(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".csv", ".tsv", ".txt")


def model_format(path: Path) -> str:
    """`tflite` or `onnx`. The file's contents, not its name, give the format."""
    with path.open("rb") as file:
        start = file.read(8)
    if start[4:] != b"TFL3" and not start.startswith(_ONNX_START):
        raise SystolicaError(
            "not a TFLite model, nor an ONNX one; Systolica reads .tflite and .onnx files"
        )
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise SystolicaError("the file is larger than 2 GiB")
    return "tflite" if start[4:] == b"TFL3" else "onnx"


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """Gives the file's format, and puts its name in front of any error."""
    if is_table(path):
        raise SystolicaError(
            f"{path} is named as a layer table, which has shapes and no weights, so there is "
            "nothing to compute; give it to `systolica estimate`, or give a model here"
        )
    with reading(path):
        if (found := model_format(path)) == "onnx":
            require_extra("onnx", "reading an ONNX model", "onnx")
        yield found


def import_model(
    path: str | PathLike[str],
    sizes: Mapping[str, int] | None = None,
    input_shapes: "Shapes" = (),
    *,
    constants: Mapping[str, np.ndarray] | None = None,
    output_tensors: Sequence[str] = (),
) -> Graph:
    """The graph of the model in a file.

    `sizes` are those of its symbolic axes, by name. Any others follow from `input_shapes`.
    `constants` hold inputs at a value, and `output_tensors` end the model early. Operators that
    cannot be imported are among the graph's `problems`.
    """
    with _reading(path := Path(path)) as found:
        # Each format's schema is slow to load.
        if found == "onnx":
            from .onnx import import_onnx

            return import_onnx(path, sizes or {}, input_shapes, constants or {}, output_tensors)
        from .tflite import import_tflite

        require_no_sizes(sizes)
        return import_tflite(path.read_bytes(), constants, output_tensors)


def import_trainable(
    path: str | PathLike[str], sizes: Mapping[str, int], input_shapes: "Shapes"
) -> "TrainableModel":
    with _reading(path := Path(path)) as found:
        if found != "onnx":
            raise SystolicaError("only a float .onnx model can be trained")
        from .onnx.trainable import TrainableModel

        return TrainableModel(path, sizes, input_shapes)


def require_no_sizes(sizes: Mapping[str, int] | None) -> None:
    if sizes:
        raise SystolicaError(f"only ONNX models have symbolic sizes; leave out {', '.join(sizes)}")
