"""The serial back end, against the whole board design in Verilator behind a pseudo-terminal."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica.api.divergence import Divergence
from systolica.cli import main
from systolica.importers.matmul import matmul_graph
from systolica_hdl.boards.board import MEMORY_BYTES
from systolica_hdl.boards.memory import LATENCY_CYCLES
from systolica_hdl.boards.protocol import FLAG, Operation
from systolica_hdl.config import PRESETS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.extensions import MissingExtension
from systolica_hdl.isa import (
    Engine,
    Fault,
    MatrixMultiply,
    ReadHostMemory,
    Segment,
    WriteHostMemory,
)
from systolica_hdl.registers import REGISTERS
from systolica_sim import backends
from systolica_sim.backends import open_device
from systolica_sim.board import link, serial_backend
from systolica_sim.board.simulated import SimulatedBoard
from systolica_sim.device import ChipFault, Hang, Image
from tests.support.chips import assert_multiplies, image, matrices
from tests.support.extensions import copying_program, register_extension
from tests.support.needs import model
from tests.support.programs import execute
from tests.support.tools import tool

ULX3S = PRESETS["ulx3s"]


@pytest.fixture
def board():
    tool("verilator")
    with SimulatedBoard(ULX3S) as board:
        yield board


@pytest.fixture
def chip(board):
    with open_device(ULX3S, "serial", port=board.port) as chip:
        yield chip


@pytest.fixture
def dead_port(monkeypatch):
    """A pseudo-terminal with no board behind it, and its other end."""
    monkeypatch.setattr(link, "TIMEOUT_SECONDS", 0.05)
    cable, host_end = os.openpty()
    yield os.ttyname(host_end), cable
    os.close(cable)
    os.close(host_end)


class Damage:
    """Passes the bytes on a cable, but for `change(byte)` in place of those at `positions`."""

    def __init__(self, change, *positions):
        self.change, self.pending, self.passed = change, set(positions), 0

    def __call__(self, data):
        numbered = list(enumerate(data, self.passed))
        self.passed += len(data)
        pieces = [self.change(byte) if at in self.pending else [byte] for at, byte in numbered]
        self.pending -= {at for at, _ in numbered}
        return b"".join(map(bytes, pieces))


def flip(byte):
    return [byte ^ 0x04]


def drop(byte):
    return []


def into_flag(byte):
    return [FLAG]


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def test_kws_is_exact_over_a_damaged_line(board, tmp_path):
    x, expected = (np.load(model(f"kws.{part}.npy"))[:2] for part in ("input", "expected"))
    given, found = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(given, x)
    board.to_board, board.to_host = Damage(flip, 20_000), Damage(flip, 500)
    arguments = ["-i", given, "-o", found, "--backend=serial", "--port"]
    assert command("run", model("kws.tflite"), *arguments, board.port) == 0
    np.testing.assert_array_equal(np.load(found), expected)
    assert not board.to_board.pending and not board.to_host.pending


def test_the_board_counts_what_the_simulator_does():
    tool("verilator")
    a, b = matrices(3, 9, 5)
    config = replace(ULX3S, memory_latency_cycles=LATENCY_CYCLES)
    program = systolica.compile(matmul_graph(a.shape, a.dtype, b), config)
    with open_device(config, "amaranth") as simulator:
        _, simulated = execute(simulator, program, a)
    with SimulatedBoard(config) as board, open_device(config, "serial", port=board.port) as chip:
        assert execute(chip, program, a)[1].counters == simulated.counters


def test_resnet8_fits():
    program = systolica.compile(model("resnet8.tflite"), ULX3S).image
    sizes = [len(program.code), *map(program.size, Segment)]
    assert sum(size + 16 * ULX3S.alignment for size in sizes) <= MEMORY_BYTES


def test_matmul_defaults_to_the_boards_configuration(board, tmp_path):
    a, b = matrices(9, 20, 11)
    paths = [tmp_path / f"{name}.npy" for name in "abc"]
    np.save(paths[0], a)
    np.save(paths[1], b)
    assert (
        command("matmul", *paths[:2], "-o", paths[2], "--backend=serial", "--port", board.port) == 0
    )
    np.testing.assert_array_equal(np.load(paths[2]), a.astype(np.int32) @ b)


@pytest.mark.parametrize("change", [flip, drop, into_flag])
@pytest.mark.parametrize("direction", ["to_board", "to_host"])
def test_a_damaged_byte_costs_only_a_retry(board, chip, direction, change):
    data = bytes(range(256))
    setattr(board, direction, Damage(change, 60))
    chip.write_memory(3, data)
    assert chip.read_memory(3, len(data)) == data
    assert chip.link.retries >= 1


def test_a_start_whose_reply_is_lost_runs_once(board, chip):
    """Each run moves the work segment along by a byte."""
    shift = [
        ReadHostMemory(segment=Segment.WORK, size=8),
        WriteHostMemory(segment=Segment.WORK, offset=1, size=8, after=((Engine.LOAD, 1),)),
    ]
    chip.load(image(ULX3S, *shift))
    chip.write(Segment.WORK, b"abc")
    board.to_host = Damage(drop, *range(len(link.frame(bytes(3)))))
    chip.write_register("command", REGISTERS["command"].mask("start"))
    assert chip.wait(None) and chip.link.retries >= 1
    assert chip.read(Segment.WORK)[:5] == b"aabc\0"


def test_a_hang_is_reported_and_the_board_runs_on(chip, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(serial_backend, "QUIET_SECONDS", 0.2)
        chip.load(image(ULX3S, MatrixMultiply()))
        with pytest.raises(Hang, match="matrix engine has retired 0 instructions and waits for w"):
            chip.run()
    assert_multiplies(chip, *matrices(3, 9, 5))


def test_a_new_host_stops_what_the_last_one_left_running(board, chip):
    chip.load(image(ULX3S, MatrixMultiply()))
    chip.write_register("command", REGISTERS["command"].mask("start"))
    chip.close()
    with open_device(ULX3S, "serial", port=board.port) as second:
        assert_multiplies(second, *matrices(3, 9, 5))


def test_a_reset_in_mid_run_is_not_taken_for_the_end(board, chip):
    chip.load(image(ULX3S, MatrixMultiply()))
    with pytest.raises(SystolicaError, match="was reset in mid-run"):
        chip.run(lambda retired: board.press_reset())


def test_past_the_end_of_memory(chip):
    with pytest.raises(SystolicaError, match=r"needs 131,080 bytes .* has 131,072"):
        chip.load(Image(code=bytes(8), work_bytes=MEMORY_BYTES - 127))
    with pytest.raises(SystolicaError, match="refused read_memory at 0x1ffff"):
        chip.read_memory(MEMORY_BYTES - 1, 2)
    chip.load(image(ULX3S))
    chip.write_register("code_base", MEMORY_BYTES)
    with pytest.raises(ChipFault) as stop:
        chip.run()
    assert stop.value.fault == Fault.BUS_ERROR


def test_a_wrong_result_is_named_though_the_board_has_no_room_to_search(board, monkeypatch):
    class SmallAndWrong(serial_backend.SerialChip):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.memory_bytes = 1024

        def read_memory(self, address, size):
            return bytes(size)

    monkeypatch.setattr(serial_backend, "SerialChip", SmallAndWrong)
    with pytest.raises(Divergence, match=r"^serial and the golden model differ: in example 0.*$"):
        systolica.matmul(*matrices(2, 3, 2), backend="serial", port=board.port, check=True)


def test_another_chip_is_named(board, monkeypatch):
    with pytest.raises(SystolicaError, match=r"holds the ulx3s .* buffer_bytes is 65536 there"):
        open_device(Config(), "serial", port=board.port)
    monkeypatch.setattr(serial_backend, "PRESETS", {})
    with pytest.raises(SystolicaError, match=f"identity {ULX3S.identity:#010x}"):
        open_device(Config(), "serial", port=board.port)
    monkeypatch.setattr(serial_backend, "MAGIC", 0x53595300)
    with pytest.raises(SystolicaError, match=r"magic number 0x535953.., not 0x53595300"):
        open_device(ULX3S, "serial", port=board.port)


def answer_as_release_1_0(monkeypatch):
    """The board's registers, without the status bit and the two that it announces."""
    read = serial_backend._read_register

    def read_released(line, name):
        assert not REGISTERS[name].extended, "release 1.0 answers this with an error"
        hidden = REGISTERS["status"].mask("extended") if name == "status" else 0
        return read(line, name) & ~hidden

    monkeypatch.setattr(serial_backend, "_read_register", read_released)


def test_a_model_is_compiled_for_what_the_board_reports(board, monkeypatch):
    a, b = matrices(2, 3, 2)

    def target(config=None):
        result = systolica.matmul(a, b, config, backend="serial", port=board.port)
        np.testing.assert_array_equal(result.output, a.astype(np.int32) @ b)
        return result.program.target

    monkeypatch.setattr(backends, "BOARD_PRESET", "tiny")  # the board's word counts, not this
    assert target() == ULX3S
    assert target("ulx3s-1.0") == PRESETS["ulx3s-1.0"]
    assert target(ULX3S.updated({"reads_in_flight": 99})).reads_in_flight == 99
    answer_as_release_1_0(monkeypatch)
    assert target() == target("ulx3s") == PRESETS["ulx3s-1.0"]


def test_a_board_refuses_only_a_program_that_needs_more_than_it_has(board, monkeypatch):
    register_extension(monkeypatch)
    x = np.arange(4, dtype=np.int8)

    def run(uses_extension):
        program = copying_program(ULX3S, uses_extension=uses_extension)
        return systolica.run(program, x, backend="serial", port=board.port).output

    np.testing.assert_array_equal(run(True), x)
    answer_as_release_1_0(monkeypatch)
    np.testing.assert_array_equal(run(False), x)
    with pytest.raises(MissingExtension, match=r"which the board on .* lacks; give the model"):
        run(True)


def test_a_port_serves_one_host(board, chip):
    with pytest.raises(SystolicaError, match="no other program"):
        open_device(ULX3S, "serial", port=board.port)


def test_a_silent_port_times_out(dead_port):
    with pytest.raises(SystolicaError, match=r"no reply from .* in 5 attempts"):
        open_device(ULX3S, "serial", port=dead_port[0])


def test_a_late_reply_is_passed_over_and_noise_is_named(dead_port):
    port, cable = dead_port
    line = link.Link(port)
    replies = [bytes([sequence, Operation.READ_REGISTER, 7 + sequence, 0]) for sequence in (0, 1)]
    os.write(cable, b"".join(map(link.frame, replies)))
    assert line.request(Operation.READ_REGISTER) == bytes([8])
    os.write(cable, b"login: ")
    with pytest.raises(SystolicaError, match="no sound reply"):
        line.request(Operation.READ_REGISTER)
    line.close()


def test_bad_options(tmp_path, monkeypatch):
    absent, plain = tmp_path / "absent", tmp_path / "plain"
    plain.touch()
    for backend, options, message in [
        ("serial", {}, "--port /dev/ttyUSB0"),
        ("golden", {"port": absent}, "add --backend serial"),
        ("serial", {"port": absent, "vcd": tmp_path / "x.vcd"}, "no waveform"),
        ("serial", {"port": absent}, "cannot open .*absent"),
        ("serial", {"port": plain}, "cannot open .*plain as a serial port"),
    ]:
        with pytest.raises(SystolicaError, match=message):
            open_device(ULX3S, backend, **options)
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(SystolicaError, match=r"pip install '.\[serial\]'"):
        open_device(ULX3S, "serial", port=absent)
