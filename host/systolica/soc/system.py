"""The files of a system: its Verilog, its constraints and the headers for its firmware."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from systolica_hdl.config import Config
from systolica_hdl.errors import require_extra
from systolica_hdl.parts.parameters import require_buildable
from systolica_hdl.processes import run_process, tool_failure
from systolica_sim import toolchain
from systolica_sim.cache import cached_text

_PACKAGES = ("litex", "litedram", "liteeth", "litex_boards", "migen", "pythondata_cpu_vexriscv")
_KEPT_SUFFIXES = (".v", ".init", ".lpf", ".xdc", ".tcl", ".h", ".ld")
_OWN_SOURCES = ("litex_system.py", "firmware.py", "c/boot_rom.*", "c/runtime.*", "c/start.S")
_DATE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")

Files = Mapping[str, str]
"""Texts, by their paths within a folder."""


def require_tools() -> None:
    require_extra("soc", "a RISC-V system", *_PACKAGES)
    toolchain.require(toolchain.CLANG)
    toolchain.require(toolchain.LINKER)


def system_files(board: str, config: Config) -> Files:
    """The folders `gateware` and `include`. They do not depend on the model, and are cached."""
    require_buildable(config)
    here = Path(__file__).parent
    sources = [path.read_bytes() for each in _OWN_SOURCES for path in sorted(here.glob(each))]
    versions = [metadata.version(name) for name in _PACKAGES]
    key = (board, config.hardware, config.clock_mhz, versions, sources)
    return json.loads(cached_text("soc.json", key, lambda: json.dumps(_generate(board, config))))


def _generate(board: str, config: Config) -> Files:
    with TemporaryDirectory(prefix="systolica-") as scratch:
        folder = Path(scratch).resolve()
        program = [sys.executable, "-P", "-m", f"{__package__}.litex_system"]
        command = [*program, board, json.dumps(asdict(config))]
        done = run_process(command, cwd=folder, environment=os.environ)
        if done.returncode:
            raise tool_failure("LiteX could not generate the system", done.stdout)
        texts = {
            path.relative_to(folder).as_posix(): path.read_text("utf-8")
            for path in sorted(folder.rglob("*"))
            if path.suffix in _KEPT_SUFFIXES
        }
    # Without paths and dates, the files work in any folder, and equal systems have equal files.
    return {
        name: _DATE.sub("", text.replace(f"{folder}/gateware/", "")) for name, text in texts.items()
    }


def within(files: Files, folder: str) -> Files:
    """The files in one folder, by their paths from there."""
    paths = {PurePosixPath(name): text for name, text in files.items()}
    return {
        str(p.relative_to(folder)): text for p, text in paths.items() if p.is_relative_to(folder)
    }


def write_files(files: Files, folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def flat_verilog(files: Files) -> str:
    """All the gateware in one text, with the contents of its ROMs written into it."""
    gateware = within(files, "gateware")

    def assignments(found: re.Match[str]) -> str:
        words = gateware[found[1]].split()
        return "\n".join(f"{found[2]}[{k}] = 'h{word};" for k, word in enumerate(words))

    text = "\n".join(text for name, text in gateware.items() if name.endswith(".v"))
    return re.sub(r'\$readmemh\("(.*)", (\w+)\);', assignments, text)
