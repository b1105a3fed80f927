"""Whatever a user calls a model, as a `Program`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError, unknown

from ..assembly import ASSEMBLY_SUFFIXES, assemble
from ..importers import require_no_sizes
from ..ir import Graph
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program, require_batch
from ..runtime.program_file import load_program, target_config, validate_batch
from .loading import Model, Sizes, graph_of, is_model_file, is_program_file, mesh_for
from .verifying import verify

Taps = Sequence[str | int] | bool
"""Layers by name or by number, or True for all of them."""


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
    if not is_model_file(model):
        require_no_sizes(sizes)
    mesh = mesh_for(slice, partitions)
    if mesh and not (isinstance(model, Graph) or is_model_file(model)):
        raise SystolicaError("a program is already built for its chips; give the model itself")
    if isinstance(model, Program):
        program = model.for_target(target_config(model.target, config, settings))
    elif isinstance(model, Graph) or not is_program_file(model):
        from ..compiler.graph.batching import batched
        from ..compiler.pipeline import compile_graph, to_primitives

        target = target_config(None, config, settings)
        graph = to_primitives(graph_of(model, sizes), on_pass)
        layers = list(dict.fromkeys([*graph.layers, *(node.layer for node in graph.nodes)]))
        tapped: dict[str, Any] = {"taps": layer_names(taps, layers), "on_pass": on_pass}
        if mesh:
            from ..compiler.slices import compile_slice

            program = compile_slice(
                partial(batched, graph), size, target, mesh, partitions, **tapped
            )
        else:
            program = compile_graph(batched(graph, size), target, **tapped)
        validate_batch(program := replace(program, batch=int(size)))
        return program.without_unused_extensions()
    elif Path(model).suffix.lower() in ASSEMBLY_SUFFIXES:
        verify(program := assemble(Path(model), config, **settings))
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
        names.append(known[tap] if isinstance(tap, str) else layers[tap])
    return tuple(dict.fromkeys(names))
