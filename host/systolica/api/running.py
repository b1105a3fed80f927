"""Running a model once."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_sim.device import MAX_CYCLES
from systolica_sim.rtl.switching import count_switching
from systolica_sim.slices import LinkErrors

from ..files.outputs import PathSource, protecting_inputs
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.result import Result
from ..runtime.tensors import Inputs, require_carriable
from .compiling import Taps
from .loading import Model, batch_for, mesh_for, sizes_for
from .session import OnProgress, Session


@protecting_inputs()
def run(
    model: Model,
    inputs: Inputs = (),
    config: ConfigSource | None = None,
    *,
    batch: int | None = None,
    carry_state: bool = False,
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    link_errors: LinkErrors | None = None,
    backend: str | None = None,
    port: PathSource | None = None,
    vcd: PathSource | None = None,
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

    With `check`, a result that is not the golden model's raises a `Divergence` that names the
    first instruction to differ. `stall_seed` makes memory stall at random, which changes the
    cycles and nothing else. `switching` counts the RTL's bit toggles, a proxy for energy. A run of
    the RTL that has not ended after `max_cycles` raises `Hang`.

    `slice` and `partitions` are as in `compile`, and `batch` is then by default an example for each
    chip. `link_errors` damages what the chips send, which changes the cycles and nothing else.
    """
    if switching and backend in ("golden", "serial"):
        raise SystolicaError("switching is counted in a simulator; choose amaranth or verilator")
    sizes = sizes_for(model, inputs)
    if batch is None and not carry_state:
        batch = batch_for(model, sizes, inputs, mesh_for(slice, partitions))
    with ExitStack() as stack:
        if switching and not vcd:
            vcd = Path(stack.enter_context(TemporaryDirectory(prefix="systolica-"))) / "run.vcd"
        with Session(
            model,
            config,
            batch=batch,
            sizes=sizes,
            slice=slice,
            partitions=partitions,
            link_errors=link_errors,
            backend=backend,
            port=port,
            vcd=vcd,
            taps=taps,
            check=check,
            stall_seed=stall_seed,
            max_cycles=max_cycles,
            on_progress=on_progress,
        ) as session:
            require_carriable(session.program, carry_state)
            result = session.run(inputs, carry_state=carry_state)
        if not (switching and vcd):
            return result
        if on_progress:
            on_progress("counting toggles", None)
        return replace(result, switching=count_switching(vcd))
