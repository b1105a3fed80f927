"""What `toolchain install` asks conda-forge for, and what the tools are given when they run."""

import os
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import rattler
from packaging.requirements import Requirement
from rattler.exceptions import SolverError

from systolica import SystolicaError
from systolica_sim import toolchain
from tests.support.needs import ROOT
from tests.support.tools import tool


def write_tool(folder, name):
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/sh\necho {name} 99.0")
    (folder / "bin" / name).chmod(0o755)


class Channel:
    """Stands in for conda-forge."""

    def __init__(self):
        self.packages, self.requests = {"verilator", "iverilog", toolchain.CLANG, "lld"}, []

    async def solve(self, _, specs, **options):
        self.requests.append(options)
        names = [rattler.MatchSpec(spec).name.normalized for spec in specs]
        if lacking := set(names) - self.packages:
            raise SolverError(f"No candidates were found for {lacking}")
        return names

    async def install(self, names, target_prefix, **_):
        for name in names:
            write_tool(target_prefix, toolchain.LINKER if name == "lld" else name)


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """On a machine that has no tools yet."""
    channel = Channel()
    monkeypatch.setattr(rattler, "solve", channel.solve)
    monkeypatch.setattr(rattler, "install", channel.install)
    monkeypatch.setenv("PATH", str(tmp_path / "system" / "bin"))
    monkeypatch.setenv("SYSTOLICA_TOOLCHAIN", str(tmp_path / "tools"))
    toolchain.find.cache_clear()
    yield channel
    toolchain.find.cache_clear()


@pytest.mark.parametrize("platform", ["linux-64", "osx-arm64"])
def test_what_is_installed_is_pinned(channel, command, monkeypatch, platform):
    monkeypatch.setattr(rattler.Subdir, "current", lambda: platform)
    assert "missing" not in command("toolchain", "install")
    (request,) = channel.requests
    if platform == "linux-64":
        pinned = {constraint.partition("==")[0] for constraint in request["constraints"]}
        assert pinned >= {"verilator", "iverilog", "lld", "python", "gxx_impl_linux-64"}
    else:
        assert request["exclude_newer"]


@pytest.mark.parametrize("has_own_verilator", [False, True])
def test_a_platform_without_icarus_gets_verilator(channel, command, tmp_path, has_own_verilator):
    channel.packages.remove("iverilog")
    for name in ("verilator", toolchain.CLANG, toolchain.LINKER) if has_own_verilator else ():
        write_tool(tmp_path / "system", name)
    assert "system's package manager" in command("toolchain", "install")
    assert toolchain.require("verilator").version == "99.0"
    assert (tmp_path / "tools" / "bin").exists() != has_own_verilator
    channel.requests.clear()
    command("toolchain", "install")
    assert not channel.requests, "every `make test` would need the network"


def test_a_platform_without_verilator_gets_a_remedy(channel, command):
    channel.packages = set()
    assert "on PATH" in command("toolchain", "install", status=1)


def test_half_an_installation_is_not_used(channel, tmp_path):
    write_tool(tmp_path / "tools", "verilator")
    assert toolchain.find.__wrapped__("verilator") is None
    (tmp_path / "tools" / ".complete").touch()
    assert toolchain.find.__wrapped__("verilator").version == "99.0"


def test_the_callers_python_variables_do_not_reach_the_tools_python(tmp_path, monkeypatch):
    verilator = tool("verilator")
    (tmp_path / "argparse.py").write_text("raise SystemExit('from another Python')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    assert verilator.run(["-c", "import argparse"], cwd=Path(os.sep), program="python3") == ""


def test_only_the_systems_verilator_hears_where_the_system_keeps_it(channel, monkeypatch):
    monkeypatch.setenv("VERILATOR_ROOT", "/opt/verilator")
    assert "VERILATOR_ROOT" in toolchain.Tool(Path("/opt/bin/verilator"), "").environment
    installed = toolchain.Tool(toolchain.directory() / "bin" / "verilator", "")
    assert "VERILATOR_ROOT" not in installed.environment


def test_a_python_tool_that_fails_shows_its_error_and_no_stack():
    with pytest.raises(SystolicaError, match=r"status 1:\n  ZeroDivisionError"):
        toolchain.Tool(Path(sys.executable), "").run(["-c", "1 / 0"], cwd=Path())


def test_the_version_is_the_packages(command):
    assert command("--version") == f"systolica {metadata.version('systolica')}\n"


def test_no_typer_that_crashes_with_todays_click_is_admitted():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (typer,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "typer")
    assert list(typer.specifier.filter(["0.15.3", "0.15.4"])) == ["0.15.4"]
