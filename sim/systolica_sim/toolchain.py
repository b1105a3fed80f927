"""Finding, installing and running Verilator, Icarus Verilog and a C compiler for RISC-V."""

import asyncio
import os
import re
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from systolica_hdl.errors import SystolicaError, require_extra
from systolica_hdl.processes import run_process, tool_failure

CLANG, LINKER = "clang-22", "ld.lld"
"""Clang goes by its numbered name, since the plain one on macOS cannot compile for RISC-V."""
OLDEST = {"verilator": (5, 36), "iverilog": (11, 0), CLANG: (22, 0), LINKER: (14, 0)}
"""The oldest release of each tool that is used."""
_PACKAGES = {LINKER: "lld"}
"""The conda packages that are not named after their tool."""
_COMPLETE = ".complete"
"""Written last, so that an installation that was interrupted is not used. It lists the tools that
conda-forge lacks for this platform."""
_CALLERS_VARIABLES = ("PYTHON", "__PYVENV", "MAKEFLAGS", "MAKEFILES", "MFLAGS", "GNUMAKEFLAGS")
"""Prefixes of the variables that are meant for the caller's Python and make. Verilator's builds run
another Python and another make."""
_OTHER_INSTALLATIONS_VARIABLES = ("VERILATOR_ROOT", "VERILATOR_BIN", "PERL")
"""Prefixes of those that would lead an installed tool to the system's files."""


@dataclass(frozen=True)
class Tool:
    """An external program that has been found, with its version."""

    path: Path
    version: str

    @property
    def environment(self) -> dict[str, str]:
        """The tool's own folder comes first: an installed one has its compiler and make there."""
        hidden: tuple[str, ...] = _CALLERS_VARIABLES
        if self.path.is_relative_to(directory().absolute()):
            hidden += _OTHER_INSTALLATIONS_VARIABLES
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(hidden)}
        search = [str(self.path.parent), *os.get_exec_path()]
        return inherited | {"PATH": os.pathsep.join(search)}

    def run(self, arguments: Sequence[str], *, cwd: Path, program: str | None = None) -> str:
        """Run the tool, or a `program` that it needs, and return what it printed."""
        path = Path(program) if program else self.path
        done = run_process([path, *arguments], cwd=cwd, environment=self.environment)
        if done.returncode:
            raise tool_failure(f"{path.name} failed with status {done.returncode}", done.stdout)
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
    """The tool, or an error that says how to get it."""
    if tool := find(name):
        return tool
    raise SystolicaError(f"{name} is missing or too old; {remedy(name)}")


def remedy(name: str) -> str:
    """How to get a tool that is missing."""
    if name in unavailable():
        return "conda-forge has none for this platform, so use the system's package manager"
    return "run `systolica toolchain install`"


def unavailable() -> list[str]:
    """The tools that `install` could not find for this platform."""
    marker = directory() / _COMPLETE
    return marker.read_text("utf-8").split() if marker.exists() else []


def wanted() -> list[str]:
    """The tools that this installation has a use for. Only the `soc` extra compiles firmware."""
    return [name for name in OLDEST if name not in (CLANG, LINKER) or find_spec("litex")]


def installable() -> list[str]:
    """The tools that are missing, and that `install` may be able to fetch."""
    return [name for name in wanted() if not find(name) and name not in unavailable()]


def install() -> Path:
    """Fetch Verilator from conda-forge, with a C++ compiler and make, and Icarus if this platform
    has it. With the `soc` extra, fetch Clang too. The versions are those of `toolchain.toml`.
    It needs no root."""
    require_extra("toolchain", "installing the toolchain", "rattler")
    if " " in str(directory().absolute()):
        raise SystolicaError(
            f"Verilator's makefiles cannot work from {directory()}; set SYSTOLICA_TOOLCHAIN to a "
            "folder without spaces"
        )
    directory().parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory()}.lock"):
        try:
            asyncio.run(_install())
        except Exception as error:  # rattler's errors have no common base
            raise SystolicaError(
                f"could not install the toolchain: {str(error).strip()}\nCheck the network and the "
                "README's platforms, or put Verilator 5.036 or later on PATH"
            ) from error
    find.cache_clear()
    return directory()


async def _install() -> None:
    import rattler
    from rattler.exceptions import SolverError

    try:
        records, missing_tools = await _solve(wanted()), []
    except SolverError:
        missing_tools = ["iverilog"]
        records = await _solve([name for name in wanted() if name not in missing_tools])
    marker = directory() / _COMPLETE
    if not all(find(name) for name in wanted() if name not in missing_tools):
        marker.unlink(missing_ok=True)
        await rattler.install(records, target_prefix=directory(), show_progress=False)
    directory().mkdir(exist_ok=True)
    marker.write_text("\n".join(missing_tools), "utf-8")


async def _solve(tools: Sequence[str]) -> list[Any]:
    """The records of the conda packages that `tools` need on this platform."""
    import rattler

    pinned = tomllib.loads((files(__package__) / "toolchain.toml").read_text("utf-8"))
    versions = pinned["versions"].get(str(rattler.Subdir.current()), {})
    packages = [_PACKAGES.get(name, name) for name in tools]
    return await rattler.solve(
        ["conda-forge"],
        [f"{package}{pinned['tools'][package]}" for package in packages],
        constraints=[f"{name}=={version}" for name, version in versions.items()],
        exclude_newer=None if versions else pinned["released_before"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
