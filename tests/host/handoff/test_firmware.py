"""The C driver on the Verilated chip, behind a data cache that only its hooks keep coherent."""

import ctypes
import re
import subprocess
from ctypes import c_char_p, c_uint32
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import systolica
from systolica.cli import compile as compile_command
from systolica.demo import digits_graph
from systolica.handoff.firmware import program_source
from systolica_hdl.config import PRESETS
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Engine, Fault, MatrixMultiply, Segment, WriteHostMemory, decode
from systolica_hdl.registers import MAGIC, REGISTERS
from tests.support.chips import image, open_chip
from tests.support.firmware import HOOKS, POLLS, Board, Platform, cc
from tests.support.needs import ROOT, model
from tests.support.random_networks import stateful_network
from tests.support.streams import ring_buffer

TINY = PRESETS["tiny"]


@pytest.fixture
def tiny():
    with open_chip("tiny") as chip:
        yield chip


@pytest.fixture(scope="module")
def digits():
    return systolica.compile(digits_graph(), TINY)


def test_a_public_model_runs_by_polling_by_interrupt_and_after_a_reset(tmp_path):
    x, y = (np.load(model(f"kws.{part}.npy")) for part in ("input", "expected"))
    compile_command.command(model("kws.tflite"), tmp_path / "model.h")
    with open_chip("edge-64") as chip:
        board = Board(tmp_path, chip)

        def give(example):
            ctypes.memmove(board.address("input"), x[example].tobytes(), x[example].nbytes)

        def output():
            return ctypes.string_at(board.address("output"), y[0].nbytes)

        assert (board.open(), board.call("start"), board.load()) == ("OK", "NOT_LOADED", "OK")
        give(0)
        assert (board.call("run", POLLS), output()) == ("OK", y[0].tobytes())
        assert board.c.cycles() == chip.read_register("cycles") > 0

        assert board.call("run", 100) == "TIMEOUT"
        assert (board.call("start"), board.load()) == ("BUSY", "BUSY")
        assert (board.call("reset", POLLS), board.call("poll")) == ("OK", "STOPPED")

        done = REGISTERS["irq_enable"].mask("done")
        give(1)
        board.c.systolica_enable_interrupts(board.state, done)
        assert board.call("start") == "OK"
        assert chip.wait(None)
        assert [board.c.systolica_acknowledge(board.state) for _ in range(2)] == [done, 0]
        assert (board.call("poll"), output()) == ("OK", y[1].tobytes())
        assert y[0].tobytes() != y[1].tobytes()


def test_runs_carry_state_until_it_is_reset(tmp_path):
    network = stateful_network()
    program, (x,) = systolica.compile(network.graph(), "edge-64"), network.examples(2)
    alone, carried = (
        systolica.run(program, x, carry_state=carry, backend="golden").output for carry in (0, 1)
    )
    with open_chip("edge-64") as chip:
        board = Board(tmp_path, chip, program)

        def run(example):
            ctypes.memmove(board.address("input"), example.tobytes(), example.nbytes)
            assert board.call("run", POLLS) == "OK"
            return ctypes.string_at(board.address("output"), alone[0].nbytes)

        assert (board.open(), board.call("reset_state"), board.load()) == ("OK", "NOT_LOADED", "OK")
        assert run(x[0]) + run(x[1]) == carried.tobytes()
        assert board.call("reset_state") == "OK"
        assert run(x[1]) == alone[1].tobytes() != carried[1].tobytes()


def test_a_reset_gives_a_state_first_values_that_vary(tmp_path):
    program = systolica.compile(ring_buffer("int16", "varied").graph(), "tiny-1.0")
    board, registers = Board(tmp_path, mock.Mock(), program), (c_uint32 * 1024)()
    for name, value in (("magic", MAGIC), ("identity", TINY.identity)):
        registers[REGISTERS[name].offset // 4] = value
    place = HOOKS["bus_address"](board.bus_address)
    board.platform = Platform(ctypes.addressof(registers), bus_address=place)
    assert (board.open(), board.load()) == ("OK", "OK")
    work = ctypes.string_at(board.address("work"), program.image.work_bytes)
    assert program.states[0].read(work).ravel().tolist() == list(range(-9, 6))


def test_a_window_may_end_at_4_gib_but_not_pass_it(tmp_path):
    digits = systolica.compile(digits_graph(), "tiny-1.0")  # the registers list no extensions
    board = Board(tmp_path, mock.Mock(), digits)
    registers = (c_uint32 * 1024)()
    for name, value in (("magic", MAGIC), ("identity", TINY.identity)):
        registers[REGISTERS[name].offset // 4] = value
    last = ((1 << 32) - digits.image.input_bytes) & -TINY.alignment
    for base, result in ((last, "OK"), (last + TINY.alignment, "OUT_OF_REACH")):
        place = HOOKS["bus_address"](lambda _, at, base=base: base * (at == board.address("input")))
        board.platform = Platform(ctypes.addressof(registers), bus_address=place)
        assert (board.open(), board.load()) == ("OK", result)


def test_what_cannot_run_is_refused(tmp_path, tiny, digits):
    board = Board(tmp_path, tiny, digits)
    assert board.open() == "OK"
    assert board.load(skew=4) == "MISALIGNED"
    assert board.load(shortfall=1) == "TOO_SMALL"
    assert board.load(other_identity=1 << 30) == "WRONG_PROGRAM"
    board.origin -= 1 << 32
    assert board.load() == "OUT_OF_REACH"
    assert board.call("start") == "NOT_LOADED"

    # With no hooks the registers are plain memory.
    registers = (c_uint32 * 1024)()
    board.platform = Platform(ctypes.addressof(registers))
    assert board.open() == "NO_CHIP"
    registers[REGISTERS["magic"].offset // 4] = MAGIC
    assert board.open() == "WRONG_CHIP"
    board.c.systolica_enable_interrupts(board.state, 3)
    assert registers[REGISTERS["irq_enable"].offset // 4] == 3


def test_a_fault_has_its_cause_and_place(tmp_path, tiny):
    stores = [WriteHostMemory(segment=Segment.OUTPUT, size=8, offset=at) for at in (0, 1000)]
    program = systolica.Program(config=TINY, image=image(TINY, *stores))
    board = Board(tmp_path, tiny, program)
    assert (board.open(), board.load(), board.call("run", POLLS)) == ("OK", "OK", "FAULTED")
    second = list(decode(program.image.code, TINY))[1]
    assert board.diagnose()[:2] == [Fault.MEMORY_ADDRESS, second.pc]
    board.c.systolica_fault_name.restype = c_char_p
    assert board.c.systolica_fault_name(Fault.MEMORY_ADDRESS) == b"memory_address"


def test_a_hang_shows_what_waits_for_what(tmp_path, tiny):
    store = WriteHostMemory(segment=Segment.OUTPUT, size=8, after=((Engine.MATRIX, 1),))
    program = systolica.Program(config=TINY, image=image(TINY, MatrixMultiply(), store))
    board = Board(tmp_path, tiny, program)
    assert (board.open(), board.load(), board.call("run", 200)) == ("OK", "OK", "TIMEOUT")
    assert board.diagnose(Engine.MATRIX)[2:5] == [0, 1, 0]
    assert board.diagnose(Engine.STORE)[2:] == [0, 0, 1, Engine.MATRIX]
    assert board.call("reset", 200) == "OK"


def test_a_name_stays_text(tmp_path, tiny, digits):
    name = '*/ "; \\ ??/ %s\n#error é1 //'
    program = replace(digits, inputs=(replace(digits.inputs[0], name=name),))
    board = Board(tmp_path, tiny, program)
    board.c.input_name.restype = c_char_p
    assert board.c.input_name().decode() == name


@pytest.mark.parametrize("name", ["3 é-net.c", "int.c", "_.c"])
def test_any_file_name_gives_valid_c(tmp_path, digits, name):
    (tmp_path / name).write_text(program_source(digits, name))
    assert cc(tmp_path, TINY, "-c", name) == ""


def test_a_program_does_not_mix_with_another_driver(tmp_path, digits):
    (tmp_path / "digits.c").write_text(program_source(digits, "digits.c"))
    assert "for different chips" in cc(tmp_path, PRESETS["edge-64"], "-c", "digits.c")
    with pytest.raises(SystolicaError, match="driver's name"):
        program_source(digits, "systolica.h")


@pytest.mark.parametrize(("line", "options"), [(64, []), (256, ["-DSYSTOLICA_CACHE_LINE=256"])])
def test_the_manuals_buffers_have_whole_cache_lines(tmp_path, digits, line, options):
    page = (ROOT / "docs" / "integration.md").read_text("utf-8")
    # An array of negative size does not compile.
    checks = [
        f"typedef char {name}_check[sizeof {name} % {line} || __alignof__({name}) % {line} || "
        f"sizeof {name} + 1 <= KWS_{name.upper()}_BYTES ? -1 : 1];\n"
        for name in ("input", "output", "work")
    ]
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.S)[1] + "".join(checks))
    (tmp_path / "kws.h").write_text(program_source(digits, "kws.h"))
    assert cc(tmp_path, TINY, *options, "-ffreestanding", "-c", "main.c", "systolica.c") == ""


@pytest.mark.parametrize(
    ("target", "barrier"),
    [
        ("riscv32-unknown-elf", r"fence(\s+iorw, ?iorw)?"),
        ("riscv64-unknown-elf", r"fence(\s+iorw, ?iorw)?"),
        ("aarch64-none-elf", r"dsb\s+sy"),
        ("armv7a-none-eabi", r"dsb\s+sy"),
        ("thumbv6m-none-eabi", r"dsb\s+sy"),
        ("thumbv7em-none-eabi", r"dsb\s+sy"),
        ("powerpc-none-eabi", "sync"),
    ],
)
def test_the_barrier_orders_devices(tmp_path, target, barrier):
    options = [f"--target={target}", "-ffreestanding", "-S", "systolica.c"]
    assert cc(tmp_path, TINY, *options, compiler="clang") == ""
    assert re.search(rf"^\s*{barrier}\s*$", (tmp_path / "systolica.s").read_text(), re.M)


def test_barriers_surround_the_hooks_too(tmp_path):
    (tmp_path / "main.c").write_text(
        """#include <stdio.h>
        #define SYSTOLICA_BARRIER() putchar('|')
        #include "systolica.c"
        static uint32_t load(void *c, uint32_t at) { (void)c; putchar('r'); return at; }
        static void store(void *c, uint32_t at, uint32_t v) {
          (void)c, (void)at, (void)v, putchar('w');
        }
        int main(void) {
          struct systolica chip = {.platform = {.read = load, .write = store}};
          return !systolica_acknowledge(&chip);
        }
        """
    )
    assert cc(tmp_path, TINY, "main.c", "-o", "main") == ""
    assert subprocess.check_output(tmp_path / "main", text=True) == "r||w|"
