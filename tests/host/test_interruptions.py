"""Signals, a full disk and two runs at once leave no partial output, process or broken cache."""

import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import systolica
from systolica.files.outputs import exclusive
from systolica_sim.cache import cached
from systolica_sim.rtl.verilator_build import chip_library, chip_verilog
from tests.support.tools import BUILT, tool

pytestmark = pytest.mark.slow

ENDLESS = """
.config tiny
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
SLOW_VERILATOR = """#!/bin/sh
[ "$1" = --version ] && echo Verilator 5.999 && exit
sh -c 'touch "$TMPDIR/cc.s"; sleep 600 & touch "$0.started"; wait' "$0" &
wait
"""
SIGNALLED = """
import signal
from systolica.runtime.interrupts import exiting_on_signals

signal.signal(signal.SIGHUP, signal.SIG_IGN)
with exiting_on_signals():
    try:
        signal.raise_signal(signal.SIGHUP)
        print("working")
        signal.raise_signal(signal.SIGTERM)
        print("still working")
    finally:
        signal.raise_signal(signal.SIGINT)
        print("cleaned up")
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
        os.setpgrp()
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-B", *arguments], preexec_fn=prepare, **pipes)


def ready(backend):
    if backend == "verilator":
        tool(backend)
        chip_library(BUILT["tiny"], waveforms=True)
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


@pytest.mark.parametrize("damage", [b"", b"who", b"whale"], ids=["emptied", "cut", "changed"])
def test_a_damaged_file_in_the_cache_is_built_again(cache, damage):
    def make(scratch):
        (scratch / "made").write_bytes(b"whole")
        return scratch / "made"

    cached("made", 0, make).write_bytes(damage)
    assert cached("made", 0, make).read_bytes() == b"whole"
    assert cache() == [cached("made", 0, None)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_too_little_address_space_for_yosys_gets_a_message():
    before = contents()
    command = f"ulimit -v 4000000; exec {shlex.quote(sys.executable)} -m systolica"
    done = subprocess.run(
        f"{command} verilog --block cell -o out",
        shell=True,
        env=os.environ | {"AMARANTH_USE_YOSYS": "builtin", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert "ulimit -v" in done.stderr and "Traceback" not in done.stderr
    assert (done.returncode, contents()) == (1, before)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def assert_stops_cleanly(process, send, temporary):
    """After `send` has signalled it, nothing is left of `process`: no word, child or file."""
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    try:
        send()
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 130)
        wait_until(lambda: not any(map(is_running, children)))
    finally:
        process.kill()
        for child in filter(is_running, children):
            child.kill()
    assert not [*temporary.iterdir(), *Path().rglob(".systolica-*")]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder for the temporary files of the processes that a test starts."""
    (path := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(path))
    return path


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_signal_stops_the_compilers(number, temporary, tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    (tools / "verilator").write_text(SLOW_VERILATOR)
    (tools / "verilator").chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    chip_verilog(BUILT["smallest"])
    process = start("-m", "systolica", *RUN, "--backend=verilator")
    wait_until(lambda: (tools / "verilator.started").exists() or process.poll() is not None)
    assert_stops_cleanly(process, lambda: process.send_signal(number), temporary)


@pytest.mark.parametrize("moment", ["workers start", "a point is estimated"])
def test_ctrl_c_stops_a_sweep_quietly(moment, temporary):
    def reached():
        if moment == "workers start":
            return len(psutil.Process(process.pid).children()) > 1
        return any(temporary.rglob("workload.csv"))

    Path("a.csv").write_text("Layer,M,N,K\n" + "fc,900,900,900\n" * 50)
    sweep = ("sweep", "a.csv", "--vary=array_size=4,8", "-o", "out", "--workers=1")
    process = start("-m", "systolica", *sweep)
    wait_until(reached)
    assert_stops_cleanly(process, lambda: os.killpg(process.pid, signal.SIGINT), temporary)


def test_a_second_signal_spares_the_cleanup_and_nohup_is_heeded():
    assert start("-c", SIGNALLED).communicate() == ("working\ncleaned up\n", "")
