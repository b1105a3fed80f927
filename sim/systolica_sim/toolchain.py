"""Finding, installing and running Verilator and Icarus Verilog."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock

from systolica_hdl.errors import SystolicaError, require_extra

OLDEST = {"verilator": (5, 36), "iverilog": (11, 0)}
"""The oldest release of each tool that is used."""
_CONDA_PACKAGES = ["verilator>=5.036", "iverilog>=12"]
_COMPLETE = ".complete"
"""Written last, so that an installation that was interrupted is not used."""


@dataclass(frozen=True)
class Tool:
    path: Path
    version: str

    @property
    def environment(self) -> dict[str, str]:
        """The tool's own folder comes first: an installed one has its compiler and make there."""
        inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS")}
        search = [str(self.path.parent), *os.get_exec_path()]
        return inherited | {"PATH": os.pathsep.join(search)}

    def run(self, arguments: Sequence[str], *, cwd: Path, program: str | None = None) -> str:
        """Run the tool, or a `program` that it needs, and return what it printed."""
        path = Path(program) if program else self.path
        done = subprocess.run(
            [path, *arguments],
            cwd=cwd,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            ending = "\n".join(line[:300] for line in done.stdout.splitlines()[-25:])
            raise SystolicaError(f"{path.name} failed with status {done.returncode}:\n{ending}")
        return done.stdout


def directory() -> Path:
    """Where `install` puts the tools. The folder for data has a space in its name on macOS."""
    default = platformdirs.user_cache_path("systolica") / "toolchain"
    return Path(os.environ.get("SYSTOLICA_TOOLCHAIN") or default)


@cache
def find(name: str) -> Tool | None:
    """The tool on PATH if it is new enough, or else the installed one."""
    installed = (directory() / _COMPLETE).exists() and shutil.which(name, path=directory() / "bin")
    for found in (shutil.which(name), installed):
        if not found:
            continue
        try:
            banner = Tool(Path(found), "").run(
                ["-V" if name == "iverilog" else "--version"], cwd=Path()
            )
        except (OSError, SystolicaError):
            continue
        version = re.search(r"(\d+)\.(\d+)", banner)
        if version and tuple(map(int, version.groups())) >= OLDEST[name]:
            return Tool(Path(found).absolute(), version[0])
    return None


def require(name: str) -> Tool:
    if tool := find(name):
        return tool
    raise SystolicaError(f"{name} is missing or too old; run `systolica toolchain install`")


def install() -> Path:
    """Fetch both tools from conda-forge, with a C++ compiler and make. It needs no root."""
    require_extra("toolchain", "installing the toolchain", "rattler")
    if " " in str(directory().absolute()):
        raise SystolicaError(
            f"Verilator's makefiles cannot work from {directory()}; set SYSTOLICA_TOOLCHAIN to a "
            "folder without spaces"
        )
    import rattler

    async def fetch() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], _CONDA_PACKAGES, virtual_packages=machine)
        await rattler.install(records, target_prefix=directory(), show_progress=False)

    directory().parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory()}.lock"):
        try:
            asyncio.run(fetch())
        except Exception as error:  # rattler's errors have no common base
            raise SystolicaError(f"could not install the toolchain: {error}") from error
        (directory() / _COMPLETE).touch()
    find.cache_clear()
    return directory()
