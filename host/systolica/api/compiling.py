"""Compiling a model into a `Program`, or loading a program that is already compiled."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from systolica_hdl.config import Config, ConfigSource
from systolica_hdl.errors import SystolicaError, unknown
from systolica_sim.backends import backend_config

from ..assembly import ASSEMBLY_SUFFIXES, assemble
from ..files.inputs import Inputs, in_order
from ..files.outputs import PathSource
from ..ir import Graph, Refusal
from ..runtime.language_program import LanguageProgram
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program
from ..runtime.program_file import holds_language_model, load_program, target_config, validate_batch
from .loading import Model, is_checkpoint, is_program_file, load_graph, require_no_edits
from .options import Constants, Options, Sizes, Taps
from .refusals import explained
from .verifying import verify


def compile(
    model: Model,
    config: ConfigSource | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    batch: int | None = None,
    sizes: Sizes | None = None,
    constants: Constants | None = None,
    output_tensors: Sequence[str] | None = None,
    weights: str | None = None,
    context: int | None = None,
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

    `constants` holds some of a model's inputs at a value, so that they are no longer inputs.
    `output_tensors` ends it at these tensors, by their names in its file.

    With a `slice` or a `Mesh`, the program is for its chips. `partitions` says how they share the
    batch and the weights; without it, the compiler chooses.

    A language model is its name on the hub, or its checkpoint's folder. Its `weights` are `int8`,
    `int4` or `bf16`, and its cache holds `context` tokens of each of `batch` sequences. The
    default chip is `edge-llm`, or `v5e-mini` for bfloat16.
    """
    return build_any_program(model, Options.from_keywords(locals()))


def build_any_program(model: Model, options: Options) -> Program:
    """As `build_program`, for those who also take a language model."""
    if language := as_language_model(model):
        from .language import prepare

        return prepare(language, options).program
    return build_program(model, options)


def as_language_model(model: Model) -> Program | PathSource | None:
    """The model itself if it is a language model, in any form."""
    if isinstance(model, Graph):
        return None
    if isinstance(model, Program):
        return model if isinstance(model, LanguageProgram) else None
    return model if is_checkpoint(model) or holds_language_model(model) else None


def build_program(model: Model, options: Options, inputs: Inputs | None = None) -> Program:
    """The program for a model. Every function and command that takes a model gets it here.

    `inputs`, if they are known, give the defaults of the symbolic sizes and of a slice's batch.
    """
    options.report_progress("compiling")
    if as_language_model(model):
        raise SystolicaError(
            "this is a language model, which only generate, compile, estimate and report take"
        )
    if options.weights or options.context:
        raise SystolicaError("--weights and --context are for a language model")
    if isinstance(model, Program) or (not isinstance(model, Graph) and is_program_file(model)):
        return _precompiled_program(model, options)
    target = target_chip(options)
    graph = load_graph(model, options, inputs)
    batch = options.batch or _default_batch(graph, options, inputs)
    try:
        return _compile_model(graph, target, int(batch), options)
    except Refusal as refusal:
        if isinstance(model, Graph):
            raise
        raise explained(refusal, model, graph, target, options) from refusal


def target_chip(options: Options) -> Config:
    """What a model is compiled for: the chosen config or the back end's, with the settings."""
    chip = backend_config(options.config, options.backend, options.port)
    return target_config(None, chip, options.settings)


def _default_batch(graph: Graph, options: Options, inputs: Inputs | None) -> int:
    """1 on a single chip. On a slice, one example for each chip, as far as the examples go."""
    if not options.mesh or inputs is None or options.carry_state:
        return 1
    given = in_order([each.name for each in graph.inputs], inputs)
    if any(isinstance(each, Path) for each in given):  # each picture is one example
        examples = len(given) if len(graph.inputs) == 1 else 1
    else:
        elements = sum(each.size for each in given if isinstance(each, np.ndarray))
        per_example = sum(math.prod(each.tensor.shape) for each in graph.inputs)
        examples = elements // max(per_example, 1)
    return min(max(examples, 1), options.mesh.size)


def _compile_model(graph: Graph, target: Config, batch: int, options: Options) -> Program:
    # The compiler is slow to import, and running a stored program does not need it.
    from ..compiler.graph.batching import batched
    from ..compiler.pipeline import compile_graph, to_primitives
    from ..compiler.slices import compile_slice

    on_pass = options.on_pass
    graph = to_primitives(graph, on_pass, target)
    layers = list(dict.fromkeys([*graph.layers, *(node.layer for node in graph.nodes)]))
    taps = layer_names(options.taps, layers)
    program: Program
    if mesh := options.mesh:
        graph_for = partial(batched, graph)
        program = compile_slice(
            graph_for, batch, target, mesh, options.partitions, taps=taps, on_pass=on_pass
        )
    else:
        program = compile_graph(batched(graph, batch), target, taps=taps, on_pass=on_pass)
    program = replace(program, batch=batch, runtime=graph.runtime)
    validate_batch(program)
    return program.without_unused_extensions()


def _precompiled_program(source: Program | PathSource, options: Options) -> Program:
    """Load a program, and refuse any option that would need the model to be compiled again."""
    require_no_edits(options)
    if options.mesh:
        raise SystolicaError("a program is already built for its chips; give the model itself")
    if isinstance(source, Program):
        program = source.for_target(target_config(source.target, options.config, options.settings))
    elif Path(source).suffix.lower() in ASSEMBLY_SUFFIXES:
        program = assemble(Path(source), options.config, **options.settings)
        verify(program)
    else:
        program = load_program(source, options.config, **options.settings)
    if options.batch not in (None, program.batch):
        raise SystolicaError(
            f"the program was built for a batch of {program.batch}, not {options.batch}; give the "
            "model, or compile it again with this batch"
        )
    if options.on_pass:
        raise SystolicaError("a program has no IR to print; give the model, or disassemble it")
    tapped = {binding.name for binding in program.taps}
    for name in layer_names(options.taps, [layer.name for layer in program.layers]):
        if name not in tapped:
            raise SystolicaError(
                f"the program does not return layer {name!r}; give the model, "
                "or compile it again with a tap there"
            )
    return program


def layer_names(taps: Taps, layers: list[str]) -> tuple[str, ...]:
    """The layers in `taps`, by name. Digits are a layer's number, unless a layer is so named."""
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
