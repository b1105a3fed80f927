"""The Verilog as a package that other tools take in: its files, their list and its constraints."""

from importlib import metadata

from systolica_hdl.config import Config
from systolica_hdl.export import chip_modules, verilog_file

from .rendering import render


def verilog_files(config: Config, block: str | None, prefix: str, *, split: bool) -> dict[str, str]:
    """All modules in one file or, if `split`, in one each. The first file has the top module."""
    modules = chip_modules(config, block, prefix)
    if split:
        return {f"{name}.v": verilog_file(config, [text]) for name, text in modules.items()}
    return {f"{next(iter(modules))}.v": verilog_file(config, modules.values())}


def file_list(top: str, sources: list[str]) -> dict[str, str]:
    """The list of `sources` that simulators and synthesizers take with `-f`."""
    return {f"{top}.f": "".join(f"{name}\n" for name in sources)}


def project_files(config: Config, top: str, sources: list[str], bench: list[str]) -> dict[str, str]:
    """The chip's clock constraint, and its FuseSoC core file. `bench` has the testbench's files."""
    version = metadata.version("systolica")
    return {
        f"{top}.sdc": render("clock.sdc", config=config, top=top),
        f"{top}.core": render(
            "fusesoc.core", top=top, version=version, sources=sources, bench=bench
        ),
    }
