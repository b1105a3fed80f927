"""`systolica soc`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from systolica_hdl.errors import SystolicaError

from ..files.outputs import Outputs
from .options import (
    Batch,
    Constants,
    InputFiles,
    OutputTensors,
    Settings,
    Sizes,
    Stats,
    parse_options,
)
from .tables import printable

if TYPE_CHECKING:
    from ..soc import SocBuild

EXAMPLE = """\
systolica soc --board sim --model kws.tflite --input x.npy --output y.npy
systolica soc --board ulx3s --model okay_nabu.tflite"""


class BoardName(StrEnum):
    SIM = "sim"
    ULX3S = "ulx3s"
    ARTY = "arty"


def command(
    board: Annotated[
        BoardName,
        Option(
            case_sensitive=False,
            help="sim runs the system in Verilator, ulx3s makes its bitstream, and arty writes a "
            "project for Vivado.",
        ),
    ] = BoardName.SIM,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="A model or a program. Default: the demo's network."),
    ] = None,
    inputs: InputFiles = None,
    outputs: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            metavar="FILE.npy|DIR",
            help="On sim, a file for each of the model's outputs. On a board, the folder to build "
            "in; by default build/soc-BOARD.",
        ),
    ] = None,
    config: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE.toml", help="The chip. Default: edge-64 on sim, else the board's."
        ),
    ] = None,
    settings: Settings = None,
    batch: Batch = None,
    sizes: Sizes = None,
    constants: Constants = None,
    output_tensors: OutputTensors = None,
    carry_state: Annotated[
        bool, Option(help="Start each example from the state that the last one left.")
    ] = True,
    firmware: Annotated[
        Path | None, Option(metavar="FILE.c", help="Your own firmware, in place of the example.")
    ] = None,
    max_cycles: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop a run after so many cycles.")
    ] = None,
    route: Annotated[bool, Option(help="Place and route the ULX3S, which is slow.")] = True,
    seed: Annotated[int, Option(min=1, help="The placer's seed.")] = 1,
    stats: Stats = None,
) -> None:
    """Build a RISC-V system with DRAM around the chip, and run it or make its bitstream."""
    from ..soc import build_soc, run_soc, soc_program
    from . import console
    from .files import require_output_count, write_array, write_stats

    options, outputs, simulated = parse_options(locals()), outputs or [], board == BoardName.SIM
    if not simulated and (len(outputs) > 1 or any(p.suffix.lower() == ".npy" for p in outputs)):
        raise SystolicaError(f"on {board}, --output is the one folder to build in")
    if simulated and firmware and outputs:
        raise SystolicaError("your own firmware can only print; leave out --output")
    with Outputs(filter(None, [model, firmware, *(inputs or ())])) as staging:
        stats_file = stats and staging.file(stats)
        files = [staging.file(path) for path in outputs if simulated]
        with console.progress() as report:
            report("compiling", None)
            program, given = soc_program(board, model, inputs or None, options)
            keywords: dict[str, Any] = {
                "settings": options.settings,
                "carry_state": carry_state,
                "firmware": firmware,
                "max_cycles": options.max_cycles,
                "on_progress": report,
            }
            if simulated:
                require_output_count(program, outputs)
                result = run_soc(program, given, on_line=_print_line, **keywords)
                figures = result.stats()
                for file, array in zip(files, result.outputs.values(), strict=False):
                    write_array(file, array)
            else:
                keywords |= {"folder": next(iter(outputs), None), "routing": route, "seed": seed}
                built = build_soc(board, program, given, **keywords)
                figures = built.synthesis.stats() if built.synthesis else {}
        if stats_file:
            write_stats(stats_file, figures)
    if not simulated:
        _print_build(built)
    elif result.measurement:
        print()
        console.print_summary(result)


def _print_line(line: str) -> None:
    print(printable(line), flush=True)


def _print_build(built: "SocBuild") -> None:
    print(f"Wrote {built.firmware}, with its sources and the gateware beside it.")
    if built.project:
        print(
            f"This project is untested. To build it, in {built.project.parent}:\n"
            f"  vivado -mode batch -source {built.project.name}"
        )
    if (routed := built.synthesis) and routed.timing:
        print(
            f"Wrote {routed.bitstream}, which runs at {routed.clock_mhz:g} MHz and routed at "
            f"{routed.timing.fmax_mhz:.1f}. It has not been tried on a board. To load it:\n"
            f"  openFPGALoader --board ulx3s {routed.bitstream}"
        )
    print(f"To load the firmware:\n  litex_term /dev/ttyUSB0 --kernel {built.firmware}")
