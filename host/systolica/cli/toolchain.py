"""`systolica toolchain`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument

EXAMPLE = "systolica toolchain install"


class Action(StrEnum):
    STATUS = "status"
    INSTALL = "install"


def command(
    action: Annotated[Action, Argument(help="Show the tools, or fetch them.")] = Action.STATUS,
) -> None:
    """Show or install Verilator, Icarus Verilog and, for `soc`, Clang. It needs no root."""
    from systolica_sim import toolchain

    from . import console

    if action == Action.INSTALL and (missing := toolchain.installable()):
        with console.progress() as report:
            report(f"installing {', '.join(missing)}", None)
            prefix = toolchain.install()
        if any(map(toolchain.find, missing)):
            print(f"Installed in {prefix}.")
    tools = {name: toolchain.find(name) for name in toolchain.wanted()}
    rows = [
        (name, tool.version, tool.path) if tool else (name, "missing", toolchain.remedy(name))
        for name, tool in tools.items()
    ]
    console.print_table("<<<", rows)
