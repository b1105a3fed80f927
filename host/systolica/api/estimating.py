"""Estimating a program's cycles with the timing model, which computes no values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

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

_CONTEXT = 128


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
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Estimate one run of a layer table, or of anything that `compile` takes, at any size.

    The result has the counters, trace and layers of a run on the RTL, and no outputs. `batch` is
    by default 1, or what a program was built for.

    For a language model the result is a `LanguageEstimate`: of a prompt of `context` tokens, by
    default 128, and of one token after those.
    """
    return estimate_model(model, Options.from_keywords(locals()))


def estimate_model(model: Model, options: Options) -> Result:
    """What `estimate` does, with its keywords gathered in `options`."""
    origin = model, options.for_compiling()
    if language := as_language_model(model):
        return replace(_estimate_language_model(language, options), origin=origin)
    if not isinstance(model, Program | Graph) and is_table(model):
        from ..importers.table import import_table

        model = import_table(model)
    program = build_program(model, options)
    options.report_progress("estimating")
    return replace(_estimate_program(program), origin=origin)


def _estimate_language_model(model: Program | PathSource, options: Options) -> LanguageEstimate:
    from ..ops.attention import CACHE_BLOCK
    from .language import prepare

    # The cache must hold the prompt, and the token after it.
    prepared = prepare(model, replace(options, context=None), (options.context or _CONTEXT) + 1)
    context = min(options.context or _CONTEXT, prepared.context - 1)
    if options.context not in (None, context):
        raise SystolicaError(
            f"the model's context is {prepared.context:,}, so at most {context:,} precede a token"
        )
    program = prepared.program

    @cache
    def estimated(name: str, position: int) -> Result:
        options.report_progress(f"estimating {name}")
        return _estimate_program(program.at(name, position))

    # A run's time grows by the same with each block of the cache, so two runs give those of all.
    blocks = [start // CACHE_BLOCK for start in range(0, context or 1, program.prefill_tokens)]
    first, last = (estimated("prefill", block * CACHE_BLOCK) for block in (0, blocks[-1]))
    ends = [run.batch_cycles or 0 for run in (first, last)]
    prefill = round(np.interp(blocks, (0, blocks[-1]), ends).sum())
    return LanguageEstimate(
        **vars(estimated("decode", context)),
        weights=program.weights,
        context=context,
        prefill=last,
        prefill_cycles=prefill + (estimated("choose", 0).batch_cycles or 0),
    )


def _estimate_program(program: Program) -> Result:
    from systolica_sim import timing

    chips, topology = [program], Topology()
    if isinstance(program, SliceProgram):
        chips, topology = list(program.chips), program.topology
    codes = [chip.image.code for chip in chips]
    measurements = timing.estimate_slice(codes, program.target, topology)
    return Result(
        program=program,
        backend=ESTIMATE,
        examples=program.batch,
        outputs={},
        taps={},
        notes=tuple(filter(None, [uncovered_latency(program.target)])),
        measurement=slice_measurement(measurements),
        chip_measurements=tuple(measurements) if chips[1:] else (),
    )
