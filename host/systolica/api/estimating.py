"""Estimating a program's cycles with the timing model, which computes no values."""

from collections.abc import Mapping, Sequence
from functools import cache

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import PathSource
from systolica_hdl.isa.latency import uncovered_latency
from systolica_hdl.topology import Topology

from ..importers import is_table
from ..ir import Graph
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program
from ..runtime.result import ESTIMATE, LanguageEstimate, Result
from ..runtime.slice_program import SliceProgram, slice_measurement
from .compiling import as_language_model, build_program
from .loading import Model
from .options import Constants, Options, Sizes

_CONTEXT, _PROMPT_TOKENS = 128, 64


def estimate(
    model: Model,
    config: ConfigSource | None = None,
    *,
    batch: int | None = None,
    sizes: Sizes | None = None,
    constants: Constants | None = None,
    output_tensors: Sequence[str] | None = None,
    weights: str | None = None,
    context: int | None = None,
    prompt_tokens: int | None = None,
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Estimate one run of a layer table, or of anything that `compile` takes, at any size.

    The result has the counters, trace and layers of a run on the RTL, and no outputs. `batch` is
    by default 1, or what a program was built for.

    For a language model the result is a `LanguageEstimate`: of the token that fills a `context`,
    by default of 128, and of a prompt of `prompt_tokens`, by default 64.
    """
    return estimate_model(model, Options.from_keywords(locals()))


def estimate_model(model: Model, options: Options) -> Result:
    """What `estimate` does, with its keywords gathered in `options`."""
    if language := as_language_model(model):
        return _estimate_language_model(language, options)
    if not isinstance(model, Program | Graph) and is_table(model):
        from ..importers.table import import_table

        model = import_table(model)
    program = build_program(model, options)
    options.report_progress("estimating")
    return _estimate_program(program)


def _estimate_language_model(model: Program | PathSource, options: Options) -> LanguageEstimate:
    from ..ops.attention import CACHE_BLOCK
    from .language import prepare

    prepared = prepare(model, options, max(_CONTEXT, options.prompt_tokens or 0))
    context = prepared.context
    if (tokens := options.prompt_tokens or min(_PROMPT_TOKENS, context)) > context:
        raise SystolicaError(f"a prompt of {tokens:,} tokens does not fit a context of {context:,}")
    program = prepared.program

    @cache
    def estimated(name: str, position: int) -> Result:
        options.report_progress(f"estimating {name}")
        return _estimate_program(program.at(name, position))

    # A run's time depends only on the blocks of the cache that it reads.
    starts = range(0, tokens, program.prefill_tokens)
    runs = [estimated("prefill", start - start % CACHE_BLOCK) for start in starts]
    return LanguageEstimate(
        **vars(estimated("decode", context - 1)),
        weights=program.weights,
        context=context,
        prompt_tokens=tokens,
        prefill=runs[-1],
        prefill_cycles=sum(run.batch_cycles or 0 for run in (*runs, estimated("choose", 0))),
    )


def _estimate_program(program: Program) -> Result:
    from systolica_sim import timing

    chips, topology = [program], Topology()
    if isinstance(program, SliceProgram):
        chips, topology = list(program.chips), program.topology
    codes = [chip.image.code for chip in chips]
    return Result(
        program=program,
        backend=ESTIMATE,
        examples=program.batch,
        outputs={},
        taps={},
        notes=tuple(filter(None, [uncovered_latency(program.target)])),
        measurement=slice_measurement(timing.estimate_slice(codes, program.target, topology)),
    )
