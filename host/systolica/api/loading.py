"""Telling models from compiled programs, and loading a model as a graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..assembly import ASSEMBLY_SUFFIXES
from ..files.inputs import Archive, Inputs, open_inputs
from ..files.outputs import PathSource
from ..importers import import_model, require_no_sizes
from ..ir import Graph, Shape
from ..runtime.program import Program
from .options import Options

Model = Program | Graph | PathSource
"""What the public functions accept as a model. A path may also name a `.tpu` or assembly file."""


def is_program_file(path: PathSource) -> bool:
    return Path(path).suffix.lower() in (".tpu", *ASSEMBLY_SUFFIXES)


def load_graph(model: Graph | PathSource, options: Options, inputs: Inputs | None = None) -> Graph:
    """The model's graph, for one example.

    The shapes of `inputs` give any symbolic sizes that the options leave open.
    """
    if isinstance(model, Graph):
        require_no_sizes(options.sizes)
        return model
    return import_model(model, options.sizes, () if inputs is None else _input_shapes(inputs))


def _input_shapes(inputs: Inputs) -> Sequence[Shape] | Mapping[str, Shape]:
    """In order or by name, as the inputs are given. A picture is resized, so its shape is ()."""
    opened = open_inputs(inputs)
    if isinstance(opened, list):
        return [getattr(each, "shape", ()) for each in opened]
    by_name = opened.arrays if isinstance(opened, Archive) else opened
    return {name: getattr(each, "shape", ()) for name, each in by_name.items()}
