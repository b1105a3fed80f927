"""Whatever a user calls a model, as a `Program`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from systolica_hdl.config import Config, ConfigSource
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.files import read_text, reading
from systolica_sim import checker
from systolica_sim.backends import default_preset

from ..assembly import assemble
from ..batching import batched, require_batch
from ..graph import Graph
from ..importers import import_model, require_no_sizes, symbolic_sizes
from ..outputs import PathSource
from ..program import Program
from ..program_file import load_program, target_config, validate_batch
from ..slices.mesh import Mesh, Partitions, SliceSource
from ..slices.program import SliceProgram
from .tensors import Inputs

Model = Program | Graph | PathSource
Taps = Sequence[str | int] | bool
"""Layers by name or by number, or True for all of them."""
Sizes = Mapping[str, int]
"""Of a model's symbolic axes, by name."""

ASSEMBLY_SUFFIXES = (".s", ".asm")
_PROBLEMS_SHOWN = 10


def compile(
    model: Model,
    config: ConfigSource | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    batch: int | None = None,
    sizes: Sizes | None = None,
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    taps: Taps = (),
    on_pass: Callable[[str, str], None] | None = None,
) -> Program:
    """The program for a model file, a graph, a `.tpu` file or an assembly file.

    `config`, with `settings` on top, is by default the one that a program was built for, and
    `edge-64` for a model. One run takes `batch` examples: by default 1, or what a program was
    built for. `sizes` fixes an ONNX model's symbolic axes. The program also returns the outputs of
    the layers in `taps`. `on_pass(name, text)` receives the IR after each of the compiler's
    passes. Assembly must pass the static checker.

    With a `slice` or a `Mesh`, the program is for its chips. `partitions` says how they share the
    batch and the weights; without it, the compiler chooses.
    """
    settings = settings or {}
    require_batch(size := 1 if batch is None else batch)
    if not _is_model_file(model):
        require_no_sizes(sizes)
    mesh = mesh_for(slice, partitions)
    if mesh and not (isinstance(model, Graph) or _is_model_file(model)):
        raise SystolicaError("a program is already built for its chips; give the model itself")
    if isinstance(model, Program):
        program = replace(model, config=target_config(model.config, config, settings))
    elif isinstance(model, Graph) or not is_program_file(model):
        from ..compiler import compile_graph

        target = target_config(None, config, settings)
        graph_for = cache(partial(_graph, model, target, sizes))
        graph = graph_for(1 if mesh else size)
        layers = list(dict.fromkeys([*graph.layers, *(node.layer for node in graph.nodes)]))
        tapped: dict[str, Any] = {"taps": layer_names(taps, layers), "on_pass": on_pass}
        if mesh:
            from ..slices.compiling import compile_slice

            program = compile_slice(graph_for, size, target, mesh, partitions, **tapped)
        else:
            program = compile_graph(graph, target, **tapped)
        validate_batch(program := replace(program, batch=int(size)))
        return program
    elif Path(model).suffix.lower() in ASSEMBLY_SUFFIXES:
        verify(program := assemble_file(model, config, settings))
    else:
        program = load_program(model, config, **settings)
    if batch not in (None, program.batch):
        raise SystolicaError(
            f"the program was built for a batch of {program.batch}, not {batch}; give the "
            "model, or compile it again with this batch"
        )
    if on_pass:
        raise SystolicaError("a program has no IR to print; give the model, or disassemble it")
    returned = {binding.name for binding in program.taps}
    for name in layer_names(taps, [layer.name for layer in program.layers]):
        if name not in returned:
            raise SystolicaError(
                f"the program does not return layer {name!r}; give the model, "
                "or compile it again with a tap there"
            )
    return program


def _graph(model: Graph | PathSource, config: Config, sizes: Sizes | None, batch: int) -> Graph:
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
    if not mesh or not (isinstance(model, Graph) or _is_model_file(model)):
        return None
    graph = _graph(model, target_config(None, config, {}), sizes, 1)
    arrays = [*inputs.values()] if isinstance(inputs, Mapping) else inputs
    given = sum(map(np.size, arrays if isinstance(arrays, Sequence) else [arrays]))
    count = given // max(1, sum(math.prod(port.tensor.shape) for port in graph.inputs))
    return min(max(count, 1), mesh.size)


def sizes_for(model: Model, inputs: Inputs) -> dict[str, int]:
    """The symbolic sizes with which `model` takes `inputs`."""
    if not _is_model_file(model):
        return {}
    if isinstance(inputs, Mapping):
        return symbolic_sizes(model, {name: np.shape(x) for name, x in inputs.items()})
    arrays = inputs if isinstance(inputs, Sequence) else [inputs]
    return symbolic_sizes(model, list(map(np.shape, arrays)))


def _is_model_file(model: Model) -> TypeGuard[PathSource]:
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


def layer_names(taps: Taps, layers: list[str]) -> tuple[str, ...]:
    """The names that `taps` stands for. Digits are a layer's number, unless they are its name."""
    if isinstance(taps, bool):
        return tuple(layers) if taps else ()
    if taps and not layers:
        raise SystolicaError("the program has no layers")
    known = {str(number): name for number, name in enumerate(layers)} | {n: n for n in layers}
    names = []
    for tap in [taps] if isinstance(taps, str) else taps:
        if str(tap) not in known and str(tap).isdecimal():
            raise SystolicaError(f"there is no layer {tap}; they go from 0 to {len(layers) - 1}")
        if str(tap) not in known:
            raise unknown("layer", str(tap), layers)
        names.append(layers[tap] if isinstance(tap, int) else known[tap])
    return tuple(dict.fromkeys(names))


def verify(program: Program) -> None:
    """Refuse a program in which the static checker finds problems."""
    problems: Sequence[object]
    if isinstance(program, SliceProgram):
        images, topology = [chip.image for chip in program.chips], program.topology
        found = checker.check_slice(images, program.config, topology)
        problems = [f"{topology.name_of(chip)}: {problem}" for chip, problem in found]
    else:
        problems = checker.check(program.image, program.config)
    if problems:
        lines = [str(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines)} more")
        raise SystolicaError("\n  ".join(["the program fails the static check:", *lines]))
