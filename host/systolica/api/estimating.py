"""Estimating a program's cycles with the timing model, which computes no values."""

from collections.abc import Mapping, Sequence

from systolica_hdl.config import ConfigSource
from systolica_hdl.isa.latency import uncovered_latency
from systolica_hdl.topology import Topology

from ..importers import is_table
from ..ir import Graph
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program
from ..runtime.result import ESTIMATE, Result
from ..runtime.slice_program import SliceProgram, slice_measurement
from .compiling import build_program
from .loading import Model
from .options import Constants, Options, Sizes


def estimate(
    model: Model,
    config: ConfigSource | None = None,
    *,
    batch: int | None = None,
    sizes: Sizes | None = None,
    constants: Constants | None = None,
    output_tensors: Sequence[str] | None = None,
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Estimate one run of a layer table, or of anything that `compile` takes, at any size.

    The result has the counters, trace and layers of a run on the RTL, and no outputs. `batch` is
    by default 1, or what a program was built for.
    """
    return estimate_model(model, Options.from_keywords(locals()))


def estimate_model(model: Model, options: Options) -> Result:
    """What `estimate` does, with its keywords gathered in `options`."""
    from systolica_sim import timing

    if not isinstance(model, Program | Graph) and is_table(model):
        from ..importers.table import import_table

        model = import_table(model)
    program = build_program(model, options)
    options.report_progress("estimating")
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
