"""Compiling a language model: a graph for each entry point, with one pool of constants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.files import PathSource
from systolica_hdl.isa import Segment

from ..importers.language import Checkpoint, read_transformer
from ..importers.language.formats import weight_format
from ..importers.language.sharding import shard
from ..importers.language.transformer import Linear, Transformer
from ..runtime.language_program import ENTRIES, WEIGHT_FORMATS, LanguageProgram, LanguageSlice
from ..runtime.mesh import Mesh
from ..runtime.program import Program
from ..runtime.program_file import holds_language_model, load_program, target_config
from ..runtime.text import Text
from .loading import is_program_file, require_no_edits
from .options import Options

LanguageSource = Program | PathSource
"""A name on the hub, a checkpoint's folder, a `.tpu` file or a compiled program."""

DEFAULT_CONTEXT = 2048
"""Or the model's longest, if that is less. The cache takes memory for all of it."""
_PARTS_IN_BUFFER = 10
"""A layer's part has a few tensors at a time, beside the residual stream and the scratch space."""


def _format_name(weights: str | None) -> str:
    name = (weights or WEIGHT_FORMATS[0]).lower().replace("bfloat", "bf")
    if name not in WEIGHT_FORMATS:
        raise unknown("weight format", name, WEIGHT_FORMATS)
    return name


def language_chip(options: Options) -> tuple[Config, str]:
    """The chip and the weights' format. The chip is by default the smallest that takes those."""
    weights = _format_name(options.weights)
    default = "v5e-mini" if weights == "bf16" or options.mesh else "edge-llm"
    chip = target_config(None, options.config or default, options.settings)
    chip = chip.updated({"links": True}) if options.mesh else chip
    needs = {"scalar_unit": chip.scalar_unit}
    if weights == "bf16":
        needs["bfloat16"] = chip.bfloat16
    else:
        needs["float_lanes"] = chip.has_float_lanes
    if missing := [key for key, has in needs.items() if not has]:
        raise SystolicaError(
            f"a language model in {weights} needs a chip with {' and '.join(missing)}; use "
            f"--config {default}, or add {' '.join(f'--set {key}=true' for key in missing)}"
        )
    return chip, weights


def is_compiled(model: LanguageSource) -> bool:
    return isinstance(model, Program) or is_program_file(model) or holds_language_model(model)


@dataclass(frozen=True)
class Prepared:
    """What is known of a language model before it is compiled, which takes a while."""

    text: Text
    vocabulary: int
    context: int
    batch: int
    build: Callable[[], LanguageProgram]

    @cached_property
    def program(self) -> LanguageProgram:
        return self.build()


def prepare(model: LanguageSource, options: Options, usual_context: int | None = None) -> Prepared:
    """Open a checkpoint or a stored program, and refuse any option that does not suit it.

    `usual_context` replaces the default, where the model allows it.
    """
    require_no_edits(options)
    if options.partitions or options.taps:
        raise SystolicaError("a language model takes no taps and no partitions")
    if isinstance(model, Program) or is_compiled(model):
        program = _precompiled(model, options)
        context = _context(program.context, usual_context or program.context, options)
        return Prepared(program.text, program.vocabulary, context, program.batch, lambda: program)
    chip, weights = language_chip(options)
    options.report_progress("fetching the model")
    network = read_transformer(checkpoint := Checkpoint(model))
    text, batch = checkpoint.text(), int(options.batch or 1)
    context = _context(network.longest_context, usual_context or DEFAULT_CONTEXT, options)
    settled = replace(options, weights=weights, context=context, batch=batch)
    build = partial(_compile, network, text, chip, settled)
    return Prepared(text, network.embeddings.rows, context, batch, build)


def _context(longest: int, default: int, options: Options) -> int:
    if (options.context or 0) > longest:
        raise SystolicaError(f"the model's context is at most {longest:,}, not {options.context:,}")
    return int(options.context or min(longest, default))


def _precompiled(model: LanguageSource, options: Options) -> LanguageProgram:
    program = model if isinstance(model, Program) else load_program(model)
    if not isinstance(program, LanguageProgram):
        raise SystolicaError("the program is not a language model's; `run` takes it")
    if options.mesh:
        raise SystolicaError("a program is already built for its chips; give the model itself")
    weights = options.weights and _format_name(options.weights)
    for key, given in ("weights", weights), ("batch", options.batch):
        if given not in (None, built := getattr(program, key)):
            raise SystolicaError(
                f"the program was built with {key} {built}, not {given}; compile the model again"
            )
    return program.for_target(target_config(program.target, options.config, options.settings))


def _compile(network: Transformer, text: Text, chip: Config, options: Options) -> LanguageProgram:
    mesh = options.mesh or Mesh("1x1")
    shares = [shard(network, mesh, number) for number in range(mesh.size)]
    chips = [
        _compile_chip(share, Text() if number else text, chip, mesh, number, options)
        for number, share in enumerate(shares)
    ]
    program = LanguageSlice.joining(chips, mesh.topology) if options.mesh else chips[0]
    return program.without_unused_extensions()


def _compile_chip(
    network: Transformer, text: Text, chip: Config, mesh: Mesh, number: int, options: Options
) -> LanguageProgram:
    # The compiler is slow to import, and running a stored program does not need it.
    from ..compiler.codegen.grouped import rows_at_once
    from ..compiler.limits import require_memory
    from ..compiler.memory.pool import ConstantPool
    from ..compiler.pipeline import compile_graph, to_primitives
    from ..importers.language.graphs import CACHE_BLOCK, Decoder

    weights, batch, context = options.weights, options.batch, options.context
    assert weights and batch and context
    most_tokens = min(max(rows_at_once(chip) // batch, 1), CACHE_BLOCK)
    sizes = {
        "batch": batch,
        "context": context,
        "prefill_tokens": 1 << most_tokens.bit_length() - 1,
    }
    most_floats = chip.buffer_bytes // _PARTS_IN_BUFFER // 4
    decoder = Decoder(
        network, weight_format(weights), **sizes, most_floats=most_floats, mesh=mesh, chip=number
    )
    pool, programs, on_pass = (
        ConstantPool(chip),
        dict[str, Program](),
        None if number else options.on_pass,
    )
    for name in ENTRIES:
        done = (number + len(programs) / len(ENTRIES)) / mesh.size
        options.report_progress(f"compiling {name}", done)
        graph = to_primitives(getattr(decoder, name)(), on_pass, chip)
        programs[name] = compile_graph(graph, chip, on_pass=on_pass, shared=pool)
    program = LanguageProgram.of(programs, bytes(pool.data), text=text, weights=weights, **sizes)
    require_memory(len(program.image.code) + sum(map(program.image.size, Segment)), chip)
    return program


def rounded_weights(model: PathSource, weights: str = WEIGHT_FORMATS[0]) -> dict[str, np.ndarray]:
    """The float32 numbers that stand for a checkpoint's matrices on the chip, by their names and
    in their shapes there. Loaded into a framework, they part the weights' error from the rest."""
    stored, network = weight_format(_format_name(weights)), read_transformer(Checkpoint(model))
    layers = (x for block in network.blocks for x in vars(block).values() if isinstance(x, Linear))
    tables = filter(None, (network.embeddings, network.learned_positions, network.head))
    return {
        matrix.name: matrix.as_stored(stored.rounded(matrix))
        for matrix in dict.fromkeys((*tables, *(layer.matrix for layer in layers)))
    }
