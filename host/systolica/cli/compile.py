"""`systolica compile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..files.outputs import Outputs
from .options import Batch, ConfigName, PrintIr, Settings, Sizes, parse_settings, parse_sizes

if TYPE_CHECKING:
    from ..runtime.program import Program

EXAMPLE = """\
systolica compile kws.tflite --output kws.tpu --config edge-256
systolica compile kws.tflite --output kws.h"""

ProgramOutput = Annotated[
    Path, Option("--output", "-o", metavar="PROGRAM.tpu", help="Where the program goes.")
]


def command(
    model: Annotated[Path, Argument(help="A .tflite or .onnx model.")],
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
    tap: Annotated[
        list[str] | None,
        Option(metavar="LAYER", help="Also return this layer's output, for run --dump. Repeats."),
    ] = None,
    print_ir: PrintIr = False,
) -> None:
    """Compile a model for one configuration."""
    from .. import api
    from ..handoff.firmware import C_SUFFIXES, save_c_arrays
    from ..runtime.program_file import save_program
    from ..runtime.tensors import conversions
    from . import console

    with Outputs([model]) as staging, console.progress() as report:
        staging.claim(output)
        report("compiling", None)
        program = api.compile(
            model,
            config,
            settings=parse_settings(settings),
            batch=batch,
            sizes=parse_sizes(sizes),
            taps=tap or (),
            on_pass=console.print_pass if print_ir else None,
        )
        report("checking for hazards and deadlock", None)
        api.verify(program)
        as_c = output.suffix.lower() in C_SUFFIXES
        (save_c_arrays if as_c else save_program)(program, output)
    announce(program, output)
    for conversion in conversions(program) if as_c else ():
        print(f"The driver moves only bytes: {conversion}.")


def announce(program: "Program", path: Path) -> None:
    from ..assembly import describe_config

    image, batch = program.image, program.batch
    batches = f", in batches of {batch}" if batch > 1 else ""
    print(
        f"Wrote {path} for {' '.join(describe_config(program.target))}{batches}: "
        f"{len(image.code):,} bytes of code, {len(image.constants):,} of constants; "
        f"it needs {image.work_bytes:,} bytes of work memory."
    )
