"""`systolica compile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..files.outputs import Outputs
from .options import (
    Batch,
    ConfigName,
    Constants,
    Context,
    OutputTensors,
    PrintIr,
    Settings,
    Shards,
    Sizes,
    SliceName,
    Weights,
    Wrap,
    parse_options,
)

if TYPE_CHECKING:
    from ..runtime.program import Program

EXAMPLE = """\
systolica compile kws.tflite --output kws.tpu --config edge-256
systolica compile kws.tflite --output kws.h
systolica compile HuggingFaceTB/SmolLM2-135M-Instruct --weights int4 --output smol.tpu"""

ProgramOutput = Annotated[
    Path, Option("--output", "-o", metavar="PROGRAM.tpu", help="Where the program goes.")
]


def command(
    model: Annotated[
        Path, Argument(help="A .tflite or .onnx model, or a language model's name or folder.")
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="PROGRAM.tpu",
            help="Where the program goes. A .h or .c file gets C arrays, for the C driver.",
        ),
    ],
    config: ConfigName = None,
    settings: Settings = None,
    batch: Batch = None,
    sizes: Sizes = None,
    constants: Constants = None,
    output_tensors: OutputTensors = None,
    weights: Weights = None,
    context: Context = None,
    slice: SliceName = None,
    wrap: Wrap = False,
    shards: Shards = None,
    tap: Annotated[
        list[str] | None,
        Option(metavar="LAYER", help="Also return this layer's output, for run --dump. Repeats."),
    ] = None,
    print_ir: PrintIr = False,
) -> None:
    """Compile a model for one configuration."""
    from ..api import verify
    from ..api.compiling import build_any_program
    from ..api.references import rounding_note
    from ..handoff.firmware import C_SUFFIXES, save_c_arrays
    from ..runtime.language_program import LanguageProgram
    from ..runtime.program_file import save_program
    from ..runtime.tensors import host_conversions
    from . import console

    with Outputs([model]) as staging, console.progress() as report:
        staging.claim(output)
        program = build_any_program(model, parse_options(locals(), taps=tap, on_progress=report))
        report("checking for hazards and deadlock", None)
        verify(program)
        as_c = output.suffix.lower() in C_SUFFIXES
        (save_c_arrays if as_c else save_program)(program, output)
    announce(program, output)
    if program.layers and (note := rounding_note(program)):
        print(note)
    if as_c and isinstance(program, LanguageProgram):
        print(f"Its code and weights are in {output.with_suffix('.bin')}.")
    for conversion in host_conversions(program) if as_c else ():
        print(f"The driver moves only bytes: {conversion}.")


def announce(program: "Program", path: Path) -> None:
    from ..assembly import describe_config

    image, batch = program.image, program.batch
    batches = f", in batches of {batch}" if batch > 1 else ""
    batches += f", on each of {program.chip_count} chips" if program.chip_count > 1 else ""
    print(
        f"Wrote {path} for {' '.join(describe_config(program.target))}{batches}: "
        f"{len(image.code):,} bytes of code, {len(image.constants):,} of constants; "
        f"it needs {image.work_bytes:,} bytes of work memory."
    )
