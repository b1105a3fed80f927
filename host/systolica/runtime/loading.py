"""What a user may call a model, and the defaults that follow from it and from its inputs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeGuard

import numpy as np

from systolica_hdl.config import Config, ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import read_text, reading
from systolica_sim.backends import default_preset

from ..assembly import assemble
from ..batching import batched
from ..graph import Graph
from ..importers import import_model, symbolic_sizes
from ..outputs import PathSource
from ..program import Program
from ..program_file import target_config
from ..slices.mesh import Mesh, Partitions, SliceSource
from .tensors import Inputs

Model = Program | Graph | PathSource
Sizes = Mapping[str, int]
"""Of a model's symbolic axes, by name."""

ASSEMBLY_SUFFIXES = (".s", ".asm")


def graph_of(model: Graph | PathSource, config: Config, sizes: Sizes | None, batch: int) -> Graph:
    if isinstance(model, Graph):
        return batched(model, batch)
    return import_model(model, batch=batch, sizes=sizes, floats=config.bfloat16)


def mesh_for(slice: SliceSource | None, partitions: Partitions | None) -> Mesh | None:
    """None for one chip."""
    if slice is None and partitions is not None:
        raise SystolicaError("partitions need chips to lie on; give a slice too")
    mesh = None if slice is None else Mesh.of(slice)
    return mesh if mesh and mesh.size > 1 else None


def batch_for(
    model: Model, config: ConfigSource | None, sizes: Sizes, inputs: Inputs, mesh: Mesh | None
) -> int | None:
    """For a mesh, a batch that gives each chip one of the examples, or else all of them."""
    if not mesh or not (isinstance(model, Graph) or is_model_file(model)):
        return None
    graph = graph_of(model, target_config(None, config, {}), sizes, 1)
    arrays = [*inputs.values()] if isinstance(inputs, Mapping) else inputs
    given = sum(map(np.size, arrays if isinstance(arrays, Sequence) else [arrays]))
    count = given // max(1, sum(math.prod(port.tensor.shape) for port in graph.inputs))
    return min(max(count, 1), mesh.size)


def sizes_for(model: Model, inputs: Inputs) -> dict[str, int]:
    """The symbolic sizes with which `model` takes `inputs`."""
    if not is_model_file(model):
        return {}
    if isinstance(inputs, Mapping):
        return symbolic_sizes(model, {name: np.shape(x) for name, x in inputs.items()})
    arrays = inputs if isinstance(inputs, Sequence) else [inputs]
    return symbolic_sizes(model, list(map(np.shape, arrays)))


def is_model_file(model: Model) -> TypeGuard[PathSource]:
    return not isinstance(model, Program | Graph) and not is_program_file(model)


def config_for(
    model: Model, config: ConfigSource | None, backend: str | None
) -> ConfigSource | None:
    """`config`, or else the back end's default, unless the model is a program and has its own."""
    built = isinstance(model, Program) or (not isinstance(model, Graph) and is_program_file(model))
    return config or (None if built else default_preset(backend))


def is_program_file(path: PathSource) -> bool:
    return Path(path).suffix.lower() in (".tpu", *ASSEMBLY_SUFFIXES)


def assemble_file(
    path: PathSource, config: ConfigSource | None, settings: Mapping[str, object]
) -> Program:
    with reading(path):
        return assemble(read_text(path), config, **settings)
