"""`systolica disasm`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..files.outputs import Outputs

EXAMPLE = "systolica disasm kws.tpu --output kws.s"


def command(
    program: Annotated[Path, Argument(metavar="PROGRAM.tpu", help="A compiled program.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="SOURCE.s", help="Default: print it.")
    ] = None,
) -> None:
    """Turn a program into text that assembles to the same program."""
    from ..assembly import disassemble
    from ..runtime.program_file import load_program

    text = disassemble(load_program(program))
    if output:
        with Outputs([program]) as staging:
            staging.file(output).write_text(text, encoding="utf-8")
    else:
        print(text, end="")
