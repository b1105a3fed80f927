"""Ctrl-C, a full disk and two runs at once leave no partial output, and no broken cache."""

import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import systolica
from systolica.outputs import exclusive
from systolica_sim import toolchain
from systolica_sim.cache import cached
from systolica_sim.rtl.verilator_build import chip_library
from tests.support.tools import BUILT, tool

ENDLESS = """
.config tiny array_size=2 buffer_bytes=2048 accumulator_rows=64 weight_fifo_tiles=2 queue_words=4
.output name=y shape=4 dtype=int8
.data int8 1
.align 4096
activate counts=65536,65536 result.address=8
halt
"""
RUN = ("run", "endless.tpu", "-o", "kept.npy", "--stats", "new.json", "--vcd", "kept.vcd")
BUILD = """
import sys, time
from systolica_sim.cache import cached

def make(scratch):
    print("building", flush=True)
    time.sleep(float(sys.argv[1]))
    (scratch / "made").write_bytes(bytes(100_000))
    return scratch / "made"

assert cached("made", 0, make).stat().st_size == 100_000
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    systolica.save_program(systolica.assemble(ENDLESS), "endless.tpu")
    np.save("a.npy", np.ones((100, 100), np.int8))
    for name in ("kept.npy", "kept.vcd", "kept.s", "kept.html"):
        Path(name).write_text("an earlier result")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def start(*arguments, room=resource.RLIM_INFINITY):
    """Python, as a terminal would start it, on a disk that takes files of `room` bytes."""

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-B", *arguments], preexec_fn=prepare, **pipes)


def ready(backend):
    if backend == "verilator":
        tool(backend)
        chip_library(BUILT["smallest"], waveforms=True)
    return f"--backend={backend}"


@pytest.mark.parametrize(
    ("backend", "number"), [("amaranth", signal.SIGTERM), ("verilator", signal.SIGINT)]
)
def test_an_interrupted_run_changes_no_file(backend, number):
    before = contents()
    process = start("-m", "systolica", *RUN, ready(backend))
    while process.poll() is None and not any(p.stat().st_size for p in Path().glob(".*/*.vcd")):
        time.sleep(0.05)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert (process.returncode, contents()) == (130, before)


def test_a_run_out_of_cycles_keeps_its_waveform_and_nothing_else(command):
    error = command(*RUN, ready("verilator"), "--max-cycles=500", status=1)
    assert "stopped after its limit of 500 cycles" in error
    assert Path("kept.vcd").read_text().count("\n#") > 1000
    assert Path("kept.npy").read_text() == "an earlier result" and not Path("new.json").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        (*RUN, "amaranth"),
        (*RUN, "verilator"),
        ("matmul", "a.npy", "a.npy", "-o", "kept.npy", "--stats", "new.json", "golden"),
        ("report", "--array", "-o", "kept.html", None),
        ("disasm", "endless.tpu", "-o", "kept.s", None),
    ],
    ids=lambda arguments: f"{arguments[0]} {arguments[-1]}",
)
def test_a_full_disk_gets_a_message_and_changes_no_file(arguments):
    *arguments, backend = arguments
    before = contents()
    process = start(
        "-m", "systolica", *arguments, *[backend and ready(backend)] * bool(backend), room=9000
    )
    error = process.communicate(timeout=120)[1]
    assert "make room on the disk" in error and "Traceback" not in error
    assert (process.returncode, contents()) == (1, before)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Gives the files in an empty cache, apart from locks."""
    monkeypatch.setenv("SYSTOLICA_CACHE", str(path := tmp_path / "a cache, é"))
    return lambda: [each for each in path.rglob("*") if each.suffix != ".lock"]


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL, "a full disk"])
def test_a_build_that_ends_early_leaves_nothing_in_the_cache(cache, end):
    process = (
        start("-c", BUILD, "0", room=9000) if end == "a full disk" else start("-c", BUILD, "60")
    )
    assert process.stdout.readline() == "building\n"
    if end != "a full disk":
        process.send_signal(end)
    assert process.wait() and cache() == []
    assert start("-c", BUILD, "0").communicate() == ("building\n", "")


def test_two_runs_at_once_build_once(cache):
    processes = [start("-c", BUILD, "1") for _ in range(2)]
    assert sorted(each.communicate() for each in processes) == [("", ""), ("building\n", "")]
    assert cache() == [cached("made", 0, None)]


def test_two_writers_of_one_file_leave_one_whole_program():
    programs = [systolica.assemble(f".data hex {byte * 500_000}\nhalt") for byte in ("00", "ff")]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(systolica.save_program, programs * 10, ["both.tpu"] * 20))
    assert systolica.load_program("both.tpu") in programs
    assert not list(Path().glob(".*"))


def test_a_second_synthesis_in_one_folder_is_refused(command):
    with exclusive(Path("out")):
        assert "another run is writing" in command("synth", "--target=xc7", "-o", "out", status=1)


def test_half_an_installation_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (fake := tmp_path / "bin" / "verilator").write_text("#!/bin/sh\necho Verilator 5.999")
    fake.chmod(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": "/none", "SYSTOLICA_TOOLCHAIN": str(tmp_path)})
    assert toolchain.find.__wrapped__("verilator") is None
    (tmp_path / ".complete").touch()
    assert toolchain.find.__wrapped__("verilator").version == "5.999"
