"""Building Verilog and a C++ bench into a shared library."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from systolica_hdl.chip import memory_bus_names
from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.export import TOP, verilog
from systolica_hdl.matrix.array import MIN_SUBGRID_SIZE

from .. import toolchain
from ..cache import cached, cached_text

_HIERARCHICAL_FROM_SIZE = 64
_OPTIMIZED_LANES = (8, 16)
"""Chips of these widths run real models for millions of cycles, and -O2 makes that a fifth faster.
Narrower ones run short programs, and wider ones take long enough to compile as it is."""
_BENCH_FILES = ("bench.cpp", "wires.h")
_SHARED_OBJECTS = ("verilated.o", "verilated_threads.o")
"""Verilator's own code, which is the same for every design and takes a third of a small build."""
_CFLAGS = "-fPIC -fvisibility=hidden"
_OWN_RUNTIME = "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
"""The compiler's may be newer than the one that Python has loaded, and the two must not mix."""
_SPLITS = ("--output-split", "400000", "--output-split-cfuncs", "1500")
"""Few files of short functions compile in half the time of Verilator's many files of long ones."""


def build_library(
    top: str, sources: Mapping[str, str], options: Sequence[str] = (), optimization: str = "-O1"
) -> Path:
    """Verilate `sources`, texts by file name, or find the library that an earlier call built."""
    verilator = toolchain.require("verilator")
    linking = f"-shared {_OWN_RUNTIME}" if sys.platform == "linux" else "-shared"
    arguments = [
        *("--cc", "--exe", "-O3", "--top-module", top, "-o", "bench.so"),
        *("--x-assign", "fast", "--timescale", "1ps/1ps", "--no-timing"),
        *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
        *("-CFLAGS", _CFLAGS, "-LDFLAGS", linking),
        *_SPLITS,
        *options,
        *(name for name in sources if not name.endswith(".h")),
    ]

    def build(scratch: Path) -> Path:
        if " " in str(scratch):
            raise SystolicaError(f"Verilator cannot build in {scratch}; set TMPDIR without spaces")
        for name, text in sources.items():
            (scratch / name).write_text(text, encoding="utf-8")
        # Not --build: with several jobs, its hierarchical makefile verilates a block twice at once.
        verilator.run(arguments, cwd=scratch)
        folder = scratch / "obj_dir"
        flags = [f"-j{os.cpu_count()}", "-f", f"V{top}.mk"]
        flags += [f"OPT_FAST={optimization}", "OPT_GLOBAL=-O1"]

        def make(target: str, _: Path) -> Path:
            verilator.run([*flags, target], cwd=folder, program="make")
            return folder / target

        for name in _SHARED_OBJECTS:
            shutil.copy(cached(name, (verilator, _CFLAGS), partial(make, name)), folder / name)
        return make("bench.so", scratch)

    return cached(f"{top}.so", (verilator.version, arguments, dict(sources)), build)


def chip_verilog(config: Config) -> str:
    return cached_text(f"{TOP}.v", config.hardware, lambda: verilog(config))


def chip_library(
    config: Config, *, waveforms: bool = False, coverage: bool = False, netlist: str | None = None
) -> Path:
    """The chip, or a `netlist` that was synthesized from it, in `bench.cpp`."""
    text = netlist or chip_verilog(config)
    directives = ["`verilator_config"]
    buses = " ".join(f"BUS({name})" for name in memory_bus_names(config))
    macros = {"MEMORY_BUSES(BUS)": buses, "CHANNELS": config.channel_count}
    macros |= {"WEIGHT_PORT": int(config.has_weight_port), "LINKS": int(config.links)}
    ports = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    options = []
    if coverage:
        options += ["--coverage-line", "--coverage-toggle", "--coverage-max-width", "4096"]
    if waveforms:
        options += ["--trace", "--trace-max-width", "1024"]
    if config.array_size >= _HIERARCHICAL_FROM_SIZE:
        repeated = re.findall(
            rf"^module (systolica_(?:grid_{MIN_SUBGRID_SIZE}|lane)_\w+)", text, re.M
        )
        directives += [f'hier_block -module "{module}"' for module in repeated]
        options.append("--hierarchical")
    sources = {
        "bench.vlt": "\n".join(directives) + "\n",
        f"{TOP}.v": text,
        "ports.h": ports,
        **{name: (files(__package__) / name).read_text("utf-8") for name in _BENCH_FILES},
    }
    runs_long = config.lanes in _OPTIMIZED_LANES and not (coverage or netlist)
    return build_library(TOP, sources, options, "-O2" if runs_long else "-O1")
