"""Running a model once."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from systolica_hdl.config import ConfigSource
from systolica_sim.device import MAX_CYCLES
from systolica_sim.rtl.switching import count_switching
from systolica_sim.slices import LinkErrors

from ..files.inputs import Inputs
from ..files.outputs import PathSource, protecting_inputs
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program
from ..runtime.result import Result
from ..runtime.tensors import require_unbatched_state
from .compiling import build_program
from .loading import Model
from .options import Constants, OnProgress, Options, Sizes, Taps
from .session import Runner


@protecting_inputs()
def run(
    model: Model,
    inputs: Inputs = (),
    config: ConfigSource | None = None,
    *,
    batch: int | None = None,
    carry_state: bool = False,
    sizes: Sizes | None = None,
    constants: Constants | None = None,
    output_tensors: Sequence[str] | None = None,
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    link_errors: LinkErrors | None = None,
    backend: str | None = None,
    port: PathSource | None = None,
    vcd: PathSource | None = None,
    vcd_cycles: Sequence[int] | None = None,
    vcd_layer: str | int | None = None,
    taps: Taps = (),
    check: bool = False,
    switching: bool = False,
    stall_seed: int | None = None,
    max_cycles: int = MAX_CYCLES,
    on_progress: OnProgress | None = None,
) -> Result:
    """Run a model, or anything else that `compile` takes, on each example.

    `inputs` is an array or a file as `--input` takes, or several in the model's order or by name.
    Their leading axis counts examples, which the chip takes `batch` at a time; their other axes
    give any symbolic sizes.
    Examples are independent, unless `carry_state` lets each start from the state that the one
    before left. `backend` is `golden`, `amaranth`, `verilator`, or `serial` for the board on
    `port`: by default Verilator if it is present, else Amaranth.

    `vcd` is a file for the waveform, in FST if its name ends so. It can be cut to the first run's
    `vcd_cycles`, such as `(100, 300)`, or to one `vcd_layer`, by name or number.

    With `check`, a result that is not the golden model's raises a `Divergence` that names the
    first instruction to differ. `stall_seed` makes memory stall at random, which changes the
    cycles and nothing else. `switching` counts the RTL's bit toggles, a proxy for energy. A run of
    the RTL that has not ended after `max_cycles` raises `Hang`.

    `sizes`, `constants`, `output_tensors`, `slice` and `partitions` are as in `compile`. On a slice
    `batch` is by default an example for each chip.
    `link_errors` damages what the chips send, which changes the cycles and nothing else.
    """
    options = Options.from_keywords(locals())
    result = run_program(build_program(model, options, inputs), inputs, options)
    return replace(result, origin=(model, options.for_compiling()))


def run_program(program: Program, inputs: Inputs, options: Options) -> Result:
    """Open a back end, run a compiled program on each example, and close the back end."""
    require_unbatched_state(program, options.carry_state)
    with ExitStack() as stack:
        if options.switching and not options.vcd:  # toggles are counted in a waveform
            scratch = stack.enter_context(TemporaryDirectory(prefix="systolica-"))
            options = replace(options, vcd=Path(scratch, "run.vcd"))
        with Runner(program, options) as runner:
            result = runner.run(inputs, carry_state=options.carry_state)
        if options.switching and options.vcd:
            options.report_progress("counting toggles")
            result = replace(result, switching=count_switching(options.vcd))
    return result
