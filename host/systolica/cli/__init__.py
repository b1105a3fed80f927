"""The `systolica` command.

Each module named in `COMMANDS` has a `command` function, whose docstring is its help, and an
`EXAMPLE`. It imports what is slow inside that function, so that `--help` stays quick.
"""

import errno
import importlib
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from systolica_hdl.errors import SystolicaError

from ..runtime.interrupts import exiting_on_signals

COMMANDS = (
    "demo",
    "matmul",
    "run",
    "generate",
    "estimate",
    "sweep",
    "train",
    "report",
    "compile",
    "quantize",
    "asm",
    "disasm",
    "verilog",
    "synth",
    "soc",
    "presets",
    "toolchain",
)


def _epilog(example: str) -> str:
    # \b keeps a paragraph's lines as they are.
    return "\n".join(["\b", "Example:", *(f"  {line}" for line in example.splitlines())])


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"systolica {metadata.version('systolica')}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """The options that come before a command's name."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="An open Tensor Processing Unit: generator, compiler and simulators.",
        epilog=_epilog("systolica demo"),
        callback=_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        app.command(name, epilog=_epilog(module.EXAMPLE))(module.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit: with 1 on a `SystolicaError`, 2 on bad usage and 130 on a signal."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with exiting_on_signals():
            build_app()(arguments, prog_name="systolica")
    except SystolicaError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _fail(f"{error.strerror}; make room on the disk, and run this again")
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory; try a smaller model or configuration, or fewer examples")


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)
