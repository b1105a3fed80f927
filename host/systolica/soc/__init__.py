"""A whole computer around the chip: a VexRiscv, DRAM and firmware, put together by LiteX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from systolica_hdl.config import Config, ConfigSource, load_config
from systolica_hdl.errors import SystolicaError
from systolica_sim.device import MAX_CYCLES, Measurement

from ..api.compiling import build_program
from ..api.loading import Model, is_program_file
from ..api.options import Constants, OnProgress, Options, Sizes
from ..api.verifying import verify
from ..demo import digits_graph, held_out_digits
from ..files.inputs import Inputs
from ..files.outputs import Outputs, PathSource, exclusive, protecting_inputs
from ..ir import Graph
from ..runtime.program import Program
from ..runtime.result import Result
from ..runtime.tensors import Examples, host_conversions, require_unbatched_state
from ..synthesis import Synthesis
from .application import Application
from .bitstream import build_bitstream
from .boards import BOARDS, SIMULATED, board_named
from .simulator import DRAM_BASE, Simulator
from .system import require_tools, system_files, within, write_files

FIRMWARE = "firmware.bin"
_DEMO_DIGITS = 4
_CPU_CYCLES_PER_BYTE = 100
"""More than the firmware needs to clear or copy a byte of DRAM."""


def soc_config(
    board: str = SIMULATED,
    config: ConfigSource | None = None,
    settings: Mapping[str, object] | None = None,
) -> Config:
    """A board's chip, with the keys that describe its memory to the timing model."""
    chosen = board_named(board)
    return load_config(config or chosen.preset).updated({**chosen.keys, **(settings or {})})


def soc_program(
    board: str, model: Model | None, inputs: Inputs | None, options: Options
) -> tuple[Program, Inputs | None]:
    """A model's program for a board, and its inputs. One that is already compiled brings its own
    chip. With no model, the demo's network reads a few digits."""
    require_tools()
    if model is None:
        model = digits_graph()
        inputs = held_out_digits()[0][:_DEMO_DIGITS] if inputs is None else inputs
    if isinstance(model, Program) or (not isinstance(model, Graph) and is_program_file(model)):
        model = build_program(model, replace(options, settings={}))
        options = replace(options, config=model.target)
    chip = soc_config(board, options.config, options.settings)
    program = build_program(model, replace(options, config=chip, settings={}), inputs)
    program.require_one_chip("run in a system")
    verify(program)
    return program, inputs


def _application(
    board: str,
    model: Model | None,
    inputs: Inputs | None,
    firmware: PathSource | None,
    options: Options,
) -> tuple[Application, Examples | None]:
    """The firmware's contents, and the examples that its frames are made of."""
    if not 1 <= options.max_cycles <= MAX_CYCLES:
        raise SystolicaError(f"max_cycles must be from 1 to {MAX_CYCLES:,}")
    program, inputs = soc_program(board, model, inputs, options)
    require_unbatched_state(program, options.carry_state)
    if inputs is None and board == SIMULATED and not firmware:
        inputs = ()
    examples = None if inputs is None else Examples.of(program, inputs)
    application = Application(
        program=program,
        frames=[examples.input_segment(run) for run in range(examples.runs)] if examples else [],
        carry_state=options.carry_state,
        max_cycles=options.max_cycles,
        main=firmware,
    )
    application.require_room(board_named(board).dram_bytes)
    return application, examples


@protecting_inputs()
def run_soc(
    model: Model | None = None,
    inputs: Inputs | None = None,
    config: ConfigSource | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    batch: int | None = None,
    carry_state: bool = True,
    sizes: Sizes | None = None,
    constants: Constants | None = None,
    output_tensors: Sequence[str] | None = None,
    firmware: PathSource | None = None,
    max_cycles: int = MAX_CYCLES,
    on_line: Callable[[str], None] | None = None,
    on_progress: OnProgress | None = None,
) -> Result:
    """Run a model in the simulated system, where firmware on its CPU drives the chip.

    The examples in `inputs` are a stream: each starts from the state that the one before left,
    unless `carry_state` is false. `on_line` receives what the firmware prints. `firmware` is a C
    file to run in place of the example's; the result then has no outputs or cycles. The other
    options are those of `run` and `compile`.
    """
    options = Options.from_keywords(locals())
    application, examples = _application(SIMULATED, model, inputs, firmware, options)
    program, sources, runs = application.program, application.sources(), len(application.frames)
    options.report_progress("building the system (only a configuration's first build is slow)")
    system = system_files(SIMULATED, program.target)
    with TemporaryDirectory(prefix="systolica-") as scratch:
        binary = application.build(sources, system, Path(scratch))
    lines: list[str] = []

    def receive(line: str) -> None:
        lines.append(line)
        options.report_progress("running the system", min(1, len(lines) / max(runs, 1)))
        if on_line:
            on_line(line)

    with Simulator(system) as simulator:
        options.report_progress("running the system", 0)
        simulator.boot(binary)
        firmware_cycles = _CPU_CYCLES_PER_BYTE * BOARDS[SIMULATED].dram_bytes
        simulator.run(max_cycles if firmware else runs * max_cycles + firmware_cycles, receive)
        memory = simulator.dram()
    result = Result(
        program=program, backend="soc", examples=0, outputs={}, taps={}, measurement=None
    )
    if firmware or not examples:
        return result
    records = int.from_bytes(binary[4:8], "little") - DRAM_BASE  # see start.S
    counters, segments = application.records(memory[records:])
    return replace(
        result,
        examples=examples.count,
        outputs={each.name: examples.gather(each, segments) for each in program.outputs},
        taps={each.name: examples.gather(each, segments) for each in program.taps},
        measurement=Measurement(counters=counters),
        notes=tuple(host_conversions(program)),
    )


@dataclass(frozen=True, kw_only=True)
class SocBuild:
    """What `build_soc` wrote. A board for Vivado has a `project`, and the ULX3S a `synthesis`."""

    program: Program
    firmware: Path
    project: Path | None = None
    synthesis: Synthesis | None = None


@protecting_inputs()
def build_soc(
    board: str,
    model: Model | None = None,
    inputs: Inputs | None = None,
    config: ConfigSource | None = None,
    *,
    folder: PathSource | None = None,
    settings: Mapping[str, object] | None = None,
    batch: int | None = None,
    carry_state: bool = True,
    sizes: Sizes | None = None,
    constants: Constants | None = None,
    output_tensors: Sequence[str] | None = None,
    firmware: PathSource | None = None,
    max_cycles: int = MAX_CYCLES,
    routing: bool = True,
    seed: int = 1,
    on_progress: OnProgress | None = None,
) -> SocBuild:
    """Build the system for `ulx3s` or `arty` in `folder`, by default `build/soc-BOARD`.

    It writes the gateware, and firmware that runs `model` on `inputs`, if any, and then on frames
    from the serial port. For `ulx3s` it makes the bitstream too, unless `routing` is false. For
    `arty` it writes a project for Vivado, which is untested. The other options are `run_soc`'s.
    """
    options = Options.from_keywords(locals())
    if board == SIMULATED:
        raise SystolicaError("the simulated system is run, and not built; call run_soc")
    application, _ = _application(board, model, inputs, firmware, options)
    program, sources = application.program, application.sources()
    folder = Path(folder or Path("build", f"soc-{board}"))
    with Outputs() as staging:
        staged = staging.folder(folder)
        options.report_progress("generating the system with LiteX")
        system = system_files(board, program.target)
        write_files(within(system, "gateware"), staged / "gateware")
        (staged / FIRMWARE).write_bytes(application.build(sources, system, staged / "firmware"))
    built = SocBuild(program=program, firmware=folder / FIRMWARE)
    if board == "arty":
        return replace(built, project=folder / "gateware" / "soc.tcl")
    if not routing:
        return built
    with exclusive(folder):
        clock_mhz, report = program.target.clock_mhz, options.report_progress
        return replace(built, synthesis=build_bitstream(system, clock_mhz, folder, seed, report))
