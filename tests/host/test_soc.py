"""The RISC-V system: its firmware drives the chip in Verilator, and its boards' files are whole."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import systolica
from systolica.soc.application import Application
from systolica.soc.simulator import DRAM_BASE, Simulator
from systolica.soc.system import system_files
from systolica_sim import toolchain
from tests.support.more_models import draw, tflite_reference
from tests.support.needs import model
from tests.support.tools import tool


@pytest.fixture(autouse=True)
def tools():
    for name in ("verilator", toolchain.CLANG, toolchain.LINKER):
        tool(name)


@pytest.mark.parametrize(("name", "cap"), [("kws", 56_000), ("anomaly", 125_000)])
def test_a_model_is_exact_within_its_cap_and_near_its_estimate(command, name, cap):
    x, expected = (np.load(model(f"{name}.{part}.npy"))[:2] for part in ("input", "expected"))
    np.save("x.npy", x)
    path = model(f"{name}.tflite")
    printed = command("soc", "--model", path, "-i", "x.npy", "-o", "y.npy", "--stats", "s.json")
    np.testing.assert_array_equal(np.load("y.npy"), expected)
    cycles = json.loads(Path("s.json").read_text())["cycles"]
    assert f"frame 0, {cycles} cycles: {expected[0, 0]} {expected[0, 1]} " in printed
    assert cycles <= cap
    assert systolica.estimate(path, systolica.soc_config()).cycles == pytest.approx(cycles, rel=0.1)


def test_a_wake_word_carries_its_state_unless_told_not_to():
    path = model("more/okay_nabu.tflite")
    program = systolica.compile(path, systolica.soc_config(), taps=True)
    (x,) = draw(program, 4)
    (expected,) = tflite_reference(path.read_bytes(), program.runtime, [x])
    results = [systolica.run_soc(program, x, carry_state=carry) for carry in (True, False)]
    np.testing.assert_array_equal(results[0].output, expected)
    for result, carry in zip(results, (True, False), strict=True):
        golden = systolica.run(program, x, backend="golden", carry_state=carry)
        np.testing.assert_equal(result.taps, golden.taps)
    assert any((results[0].taps[name] != each).any() for name, each in results[1].taps.items())


def test_a_program_for_the_released_chip_runs_on_todays():
    x = systolica.held_out_digits()[0][:2]
    released = systolica.compile(systolica.digits_graph(), "edge-64-1.0")
    found = systolica.run_soc(systolica.compile(released, "edge-64"), x).output
    np.testing.assert_array_equal(found, systolica.run(released, x, backend="golden").output)


def test_firmware_loads_over_the_serial_port_and_then_listens_there(tmp_path):
    from litex.tools import litex_term

    def frame(command, address, content=b""):
        made = litex_term.SFLFrame()
        made.cmd, made.payload = command, address.to_bytes(4, "big") + content
        return made.encode()

    program = systolica.compile(systolica.digits_graph(), systolica.soc_config())
    application = Application(program=program, frames=[], carry_state=True, max_cycles=10**6)
    system = system_files("sim", program.target)
    binary = application.build(application.sources(), system, tmp_path)
    with Simulator(system) as soc:
        assert soc.read(len(litex_term.sfl_magic_req)) == litex_term.sfl_magic_req
        soc.load_dram(bytes(500) + binary[500:])  # the serial port is slow to simulate
        soc.write(litex_term.sfl_magic_ack)
        for at in range(0, 500, 250):
            load = frame(litex_term.sfl_cmd_load, DRAM_BASE + at, binary[at : at + 250])
            soc.write(load[:-1] + bytes([load[-1] ^ 1]) + load)
            assert soc.read(2, 10**6) == litex_term.sfl_ack_crcerror + litex_term.sfl_ack_success
        soc.write(frame(litex_term.sfl_cmd_jump, DRAM_BASE))
        assert soc.read(3) == litex_term.sfl_ack_success + b"\x04\x00"

        x = systolica.held_out_digits()[0][:1]
        soc.write(x.tobytes())
        scores = systolica.run(program, x, backend="golden").output.ravel()
        assert soc.read(200).decode().endswith(f"cycles: {' '.join(map(str, scores))}\n")


def test_a_run_that_is_too_long_is_stopped_by_the_firmware(command):
    kws = "--model", model("kws.tflite"), "--input", model("kws.input.npy")
    message = command("soc", *kws, "--max-cycles", 100, "-o", "y.npy", status=1)
    assert "run out of cycles" in message and not Path("y.npy").exists()


def test_users_firmware_prints_and_fails_in_words(command):
    def run(body, status):
        Path("own.c").write_text(f'#include "runtime.h"\nint main(void) {{ {body} }}')
        return command("soc", "--firmware", "own.c", status=status)

    assert run('print("hello "); print_signed(-42); return 0;', 0) == "hello -42\n"
    assert "trapped with cause 2" in run('__asm__(".word 0"); return 0;', 1)
    assert "undeclared" in run("return nothing;", 1)


def test_mistakes_are_named_before_anything_is_built(command):
    assert "one --output for each" in command("soc", "-o", "a.npy", "-o", "b.npy", status=1)
    assert "folder to build in" in command("soc", "--board", "ulx3s", "-o", "y.npy", status=1)
    assert "give one" in command("soc", "--model", model("kws.tflite"), status=1)
    with pytest.raises(systolica.SystolicaError, match="the board has 33,554,432"):
        systolica.run_soc(model("vww.tflite"), np.zeros((1300, 96, 96, 3), np.int8))


def test_the_timing_models_keys_for_the_sdram_are_in_the_manual():
    text = (Path(__file__).parents[2] / "docs" / "soc.md").read_text(encoding="utf-8")
    keys = tomllib.loads(text.partition("```toml")[2].partition("```")[0])
    assert systolica.load_config(keys) == systolica.soc_config()


@pytest.mark.parametrize(("board", "pins"), [("ulx3s", "soc.lpf"), ("arty", "soc.xdc")])
def test_a_boards_files_work_from_any_folder(command, board, pins):
    printed = command("soc", "--board", board, "--config", "tiny", "--no-route", "-o", "out")
    assert ("untested" in printed) == (board == "arty") and "litex_term" in printed
    gateware = Path("out/gateware")
    assert {"soc.v", "systolica.v", "VexRiscv_Full.v", pins} <= {p.name for p in gateware.iterdir()}
    assert Path("out/firmware.bin").stat().st_size > 1000
    assert len(set((gateware / "soc_rom.init").read_text().split())) > 100
    if board == "arty":
        assert "read_verilog {systolica.v}" in (gateware / "soc.tcl").read_text()


def test_the_core_joins_a_users_soc_twice(tmp_path):
    script = """
import os
from litex_boards.targets.radiona_ulx3s import BaseSoC
import systolica_hdl
soc = BaseSoC(cpu_type="vexriscv", integrated_rom_size=4096, l2_size=0)
small = {"preset": "tiny", "array_size": 2}
assert systolica_hdl.add_to_soc(soc, small, name="first", origin=0x80010000).memory_bus_bits == 16
systolica_hdl.add_to_soc(soc, small | {"weight_bytes_per_cycle": 8}, name="second")
soc.platform.output_dir = os.getcwd()
soc.build(build_dir="gateware", build_name="top", run=False)
assert soc.mem_regions["first"].origin == 0x80010000 and "SECOND_INTERRUPT" in soc.constants
try:
    systolica_hdl.add_to_soc(BaseSoC(integrated_rom_size=4096))
except Exception as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"l2_size=0" in done.stdout, done.stderr
    top = (tmp_path / "gateware" / "top.v").read_text()
    assert "first first(" in top and ".m_axi_weights_araddr" in top
    assert "module second_core " in (tmp_path / "gateware" / "second.v").read_text()
