"""What a user may call a model, and the defaults that follow from it and from its inputs."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TypeGuard

import numpy as np

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_sim.backends import backend_config

from ..assembly import ASSEMBLY_SUFFIXES
from ..files.inputs import Archive, Inputs, in_order, open_inputs
from ..files.outputs import PathSource
from ..importers import import_model, symbolic_sizes
from ..ir import Graph
from ..runtime.mesh import Mesh, Partitions, SliceSource
from ..runtime.program import Program

Model = Program | Graph | PathSource
Sizes = Mapping[str, int]
"""Of a model's symbolic axes, by name."""


def graph_of(model: Graph | PathSource, sizes: Sizes | None) -> Graph:
    return model if isinstance(model, Graph) else import_model(model, sizes)


def mesh_for(slice: SliceSource | None, partitions: Partitions | None) -> Mesh | None:
    """None for one chip."""
    if slice is None and partitions is not None:
        raise SystolicaError("partitions need chips to lie on; give a slice too")
    mesh = None if slice is None else Mesh.of(slice)
    return mesh if mesh and mesh.size > 1 else None


def batch_for(model: Model, sizes: Sizes, inputs: Inputs, mesh: Mesh | None) -> int | None:
    """For a mesh, a batch that gives each chip one of the examples, or else all of them."""
    if not mesh or not (isinstance(model, Graph) or is_model_file(model)):
        return None
    graph = graph_of(model, sizes)
    arrays = in_order([port.name for port in graph.inputs], inputs)
    if any(isinstance(each, Path) for each in arrays):  # each picture is one example
        return min(len(arrays), mesh.size) if len(graph.inputs) == 1 else 1
    given = sum(each.size for each in arrays if isinstance(each, np.ndarray))
    count = given // max(1, sum(math.prod(port.tensor.shape) for port in graph.inputs))
    return min(max(count, 1), mesh.size)


def sizes_for(model: Model, inputs: Inputs) -> dict[str, int]:
    """The symbolic sizes with which `model` takes `inputs`. Pictures are resized, and give none."""
    if not is_model_file(model):
        return {}
    given = open_inputs(inputs)
    if isinstance(given, list):
        return symbolic_sizes(model, [getattr(each, "shape", ()) for each in given])
    named = given.arrays if isinstance(given, Archive) else given
    return symbolic_sizes(model, {name: getattr(x, "shape", ()) for name, x in named.items()})


def is_model_file(model: Model) -> TypeGuard[PathSource]:
    return not isinstance(model, Program | Graph) and not is_program_file(model)


def config_for(
    model: Model, config: ConfigSource | None, backend: str | None, port: PathSource | None = None
) -> ConfigSource | None:
    """What to compile `model` for: `config`, or else the back end's default. A board on `port` is
    asked what it holds. A program is already compiled, and has its own default."""
    if not (isinstance(model, Graph) or is_model_file(model)):
        return config
    return backend_config(config, backend, port)


def is_program_file(path: PathSource) -> bool:
    return Path(path).suffix.lower() in (".tpu", *ASSEMBLY_SUFFIXES)
