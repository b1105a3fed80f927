"""Drivers, programs and chips of release 1.0 and of today, in each mixture."""

import shutil
from unittest import mock

import numpy as np
import pytest

import systolica
from systolica.handoff.firmware import program_source
from systolica_hdl.config import PRESETS
from systolica_hdl.registers import MAGIC, REGISTERS
from systolica_sim.backends import open_device
from tests.support.chips import open_chip
from tests.support.extensions import KEY, copying_program, register_extension
from tests.support.firmware import RELEASED, Board, cc
from tests.support.tools import tool

TINY = PRESETS["tiny"]
DRIVER = ("systolica.h", "systolica.c", "firmware.c")


@pytest.fixture
def needy(monkeypatch):
    register_extension(monkeypatch)
    return copying_program(TINY, uses_extension=True)


def chip_reporting(config, **extended):
    """Registers that describe a chip. Without `extended` ones it is of release 1.0."""
    status = REGISTERS["status"].mask("extended") if extended else 0
    values = {"magic": MAGIC, "identity": config.identity, "status": status, **extended}
    return mock.Mock(read_register=mock.Mock(side_effect=lambda name: values.get(name, 0)))


@pytest.mark.parametrize(
    "released", [(*DRIVER, "model.h"), DRIVER, ("model.h",)], ids=["both", "driver", "program"]
)
def test_release_1_0s_c_runs_on_todays_chip(tmp_path, released):
    tool("verilator")
    program = systolica.load_program(RELEASED.with_name("digits.tpu"))
    (given,), (wanted,) = program.inputs, program.outputs
    with np.load(RELEASED.with_name("digits.npz")) as arrays:
        x, y = arrays["input"][: program.batch], arrays[wanted.name][: program.batch]
    with open_device(program.target, "verilator") as chip:
        assert chip.read_fields("status")["extended"]
        board = Board(tmp_path, chip, program, released)
        assert (board.open(), board.load()) == ("OK", "OK")
        assert board.infer(x.astype(given.memory_type).tobytes(), y.nbytes) == y.tobytes()


def test_a_program_runs_on_a_chip_that_has_its_extension(tmp_path, needy):
    with open_chip("tiny") as chip:
        board = Board(tmp_path, chip, needy)
        assert (board.open(), board.load(), board.infer(b"1234", 4)) == ("OK", "OK", b"1234")
        assert board.c.systolica_extensions(board.state) == chip.read_register("extensions")


def test_a_key_that_only_changes_timing_is_no_obstacle(tmp_path):
    program = copying_program(TINY.updated({"reads_in_flight": 99}), uses_extension=False)
    (tmp_path / "other.c").write_text(program_source(program, "other.c"))
    assert cc(tmp_path, TINY, "-c", "other.c") == ""
    with open_chip("tiny") as chip:
        board = Board(tmp_path, chip, program)
        assert (board.open(), board.load(), board.infer(b"1234", 4)) == ("OK", "OK", b"1234")


@pytest.mark.parametrize("extended", [{}, {"architecture": TINY.architecture, "extensions": 2}])
def test_the_driver_refuses_a_chip_that_lacks_an_extension(tmp_path, needy, extended):
    board = Board(tmp_path, chip := chip_reporting(TINY, **extended), needy)
    assert (board.open(), board.load()) == ("OK", "MISSING_EXTENSION")
    assert board.call("start") == "NOT_LOADED"
    chip.write_register.assert_not_called()


def test_the_driver_asks_a_1_0_chip_for_no_register_that_it_lacks(tmp_path):
    board = Board(
        tmp_path, chip := chip_reporting(TINY), copying_program(TINY, uses_extension=False)
    )
    assert (board.open(), board.load()) == ("OK", "OK")
    assert board.c.systolica_extensions(board.state) == 0
    assert not any(REGISTERS[call.args[0]].extended for call in chip.read_register.call_args_list)


def test_the_driver_refuses_another_architecture(tmp_path, needy):
    other = PRESETS["edge-64"]
    chip = chip_reporting(other, architecture=other.architecture, extensions=1)
    board = Board(tmp_path, chip, needy)
    assert (board.open(), board.load()) == ("WRONG_CHIP", "WRONG_PROGRAM")


def test_only_a_program_without_extensions_compiles_against_1_0s_header(tmp_path, needy):
    shutil.copy(RELEASED / "systolica.h", tmp_path)
    chip = systolica.load_program(RELEASED.with_name("digits.tpu")).target

    def complaints(config, uses_extension):
        program = copying_program(config, uses_extension=uses_extension)
        (tmp_path / "model.c").write_text(program_source(program, "model.c"))
        return cc(tmp_path, None, "-c", "model.c")

    assert complaints(chip, False) == ""
    assert f"this program needs {KEY}" in complaints(chip, True)
    assert "for different chips" in complaints(PRESETS["v1"], False)
