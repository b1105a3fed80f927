"""`systolica asm`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..files.outputs import Outputs
from .compile import ProgramOutput, announce
from .options import ConfigName, Settings, parse_settings

EXAMPLE = "systolica asm examples/dense_layer.s --output dense_layer.tpu"


def command(
    source: Annotated[Path, Argument(metavar="SOURCE.s", help="Assembly text.")],
    output: ProgramOutput,
    config: ConfigName = None,
    settings: Settings = None,
    unchecked: Annotated[
        bool, Option("--unchecked", help="Accept a program that the static checker refuses.")
    ] = False,
) -> None:
    """Assemble a program, and check it for hazards and deadlock."""
    from ..api import verify
    from ..assembly import assemble
    from ..runtime.program_file import save_program

    with Outputs([source]) as staging:
        staging.claim(output)
        program = assemble(source, config, **parse_settings(settings))
        if not unchecked:
            verify(program)
        save_program(program, output)
    announce(program, output)
