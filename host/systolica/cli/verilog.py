"""`systolica verilog`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..files.outputs import protecting_inputs
from .options import (
    CarryState,
    ConfigName,
    Constants,
    InputFiles,
    OutputTensors,
    Settings,
    chosen_config,
    parse_options,
)

EXAMPLE = """\
systolica verilog --config edge-256 --output build/edge-256
systolica verilog --config arty --prefix tpu0 --split --set memory_bus_bits=32
systolica verilog --model kws.tflite --input x.npy"""


@protecting_inputs()
def command(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The folder for all the files.")
    ] = Path("build"),
    config: ConfigName = None,
    settings: Settings = None,
    model: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The model or program that the testbench runs, on --input or on a random example. "
            "Default: the demo's network.",
        ),
    ] = None,
    inputs: InputFiles = None,
    block: Annotated[
        str | None, Option(metavar="NAME", help="Export one block's Verilog and nothing else.")
    ] = None,
    prefix: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The top module's name, which begins every other's. Chips of two configurations "
            "can share a design if it differs.",
        ),
    ] = "systolica",
    split: Annotated[bool, Option("--split", help="Write a file for each module.")] = False,
    carry_state: CarryState = False,
    constants: Constants = None,
    output_tensors: OutputTensors = None,
) -> None:
    """Export the chip as Verilog-2005, with a C driver and a self-checking testbench."""
    from systolica_hdl.isa.latency import uncovered_latency

    from ..api.compiling import build_program
    from ..demo import digits_graph
    from ..handoff import export_verilog
    from . import console
    from .files import read_inputs

    program = arrays = None
    with console.progress() as report:
        if model or inputs:
            options = parse_options(locals(), on_progress=report)
            program = build_program(model or digits_graph(), options, inputs)
            arrays = read_inputs(inputs, program) if inputs else None
        chip = program.target if program else chosen_config(config, settings)
        verilog = export_verilog(
            output,
            chip,
            model=program,
            inputs=arrays,
            carry_state=carry_state,
            block=block,
            prefix=prefix,
            split=split,
            on_progress=report,
        )
    if block:
        print(f"Wrote {verilog}.")
        return
    print(
        f"Wrote {verilog}, the C driver systolica.h and systolica.c, and the testbench "
        "systolica_tb.v with its vectors. To run it, in that folder:\n"
        f"  iverilog -g2005 -o tb.vvp systolica_tb.v -f {verilog.stem}.f && vvp tb.vvp"
    )
    if advice := uncovered_latency(chip):
        print(f"Note: {advice}.")
