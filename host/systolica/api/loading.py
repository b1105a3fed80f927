"""Telling models from compiled programs, and loading a model as a graph."""

import os
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.errors import SystolicaError

from ..assembly import ASSEMBLY_SUFFIXES
from ..files.inputs import Archive, Inputs, open_inputs, read_array
from ..files.outputs import PathSource
from ..importers import import_model, require_no_sizes
from ..ir import Graph, Shape
from ..runtime.program import Program
from .options import Options

Model = Program | Graph | PathSource
"""What the public functions accept as a model. A path may also name a `.tpu` or assembly file."""


def is_program_file(path: PathSource) -> bool:
    return Path(path).suffix.lower() in (".tpu", *ASSEMBLY_SUFFIXES)


def is_checkpoint(model: Model) -> bool:
    """Whether it is a language model's folder, or can only be an `OWNER/NAME` on the hub."""
    if isinstance(model, Program | Graph):
        return False
    if (path := Path(model)).exists():
        return (path / "config.json").is_file()
    is_file_name = path.suffix[1:].isalpha()  # and not a version, as in `Llama-3.2-1B`
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", path.as_posix()) and not is_file_name
    return bool(is_hub_name) and not os.path.lexists(path.parent)


def load_graph(model: Graph | PathSource, options: Options, inputs: Inputs | None = None) -> Graph:
    """The model's graph, for one example.

    The shapes of `inputs` give any symbolic sizes that the options leave open.
    """
    if isinstance(model, Graph):
        require_no_edits(options)
        return model
    names = options.output_tensors or ()
    return import_model(
        model,
        options.sizes,
        () if inputs is None else input_shapes(inputs),
        constants={name: _constant(name, x) for name, x in (options.constants or {}).items()},
        output_tensors=[names] if isinstance(names, str) else [*map(str, names)],
    )


def require_no_edits(options: Options) -> None:
    """For a graph or a program, whose sizes, inputs and outputs are settled."""
    require_no_sizes(options.sizes)
    if options.constants or options.output_tensors:
        raise SystolicaError(
            "only a .tflite or .onnx file can be given constants or be cut; give the model itself"
        )


def _constant(name: str, value: ArrayLike | PathSource) -> np.ndarray:
    if isinstance(value, str | PathLike):
        return read_array(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise SystolicaError(f"the constant {name!r} has rows of different lengths") from error


def input_shapes(inputs: Inputs) -> Sequence[Shape] | Mapping[str, Shape]:
    """In order or by name, as the inputs are given. A picture is resized, so its shape is ()."""
    opened = open_inputs(inputs)
    if isinstance(opened, list):
        return [getattr(each, "shape", ()) for each in opened]
    by_name = opened.arrays if isinstance(opened, Archive) else opened
    return {name: getattr(each, "shape", ()) for name, each in by_name.items()}
