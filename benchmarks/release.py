"""Today's compiler, files and driver against release 1.0 itself, taken from git's history.

Programs compiled for `tiny-1.0` run on the Verilog that the released commit exports, and on
today's Verilog for `tiny-1.0`. Both must give the golden model's bytes, in the same cycles.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import systolica
from benchmarks.support import print_table, public_model
from systolica_hdl.isa import Segment
from systolica_hdl.registers import REGISTERS
from systolica_sim.driver import Capabilities
from systolica_sim.golden import Golden
from systolica_sim.rtl.verilator_backend import VerilatorChip
from systolica_sim.rtl.verilator_build import chip_library
from tests.support.firmware import Board
from tests.support.fuzz.legal import outcome
from tests.support.fuzz.programs import Generator
from tests.support.needs import ROOT

RELEASE = "4e484b4"
CONFIG = systolica.PRESETS["tiny-1.0"]
MODELS = ("anomaly", "kws", "wakeword", "mnist_lstm")
RANDOM_PROGRAMS = 20


def unpack_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"this clone lacks the commit {RELEASE}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def in_release(folder, code):
    """What Python code prints when it imports the release's packages instead of today's."""
    packages = os.pathsep.join(str(folder / name) for name in ("hdl", "sim", "host"))
    prelude = f"import systolica, systolica_hdl; assert {str(folder)!r} in systolica_hdl.__file__\n"
    command = [sys.executable, "-c", prelude + code]
    environment = os.environ | {"PYTHONPATH": packages}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def run(device, program, segment):
    device.load(program.image)
    device.write(Segment.INPUT, segment)
    measurement = device.run()
    return device.read(Segment.OUTPUT), measurement and measurement.counters


def compare(name, folder, released, today):
    path, inputs, expected = public_model(f"{name}.tflite")
    program = systolica.compile(path, CONFIG)
    segment = np.random.default_rng(0).bytes(program.image.input_bytes)
    output, counters = run(released, program, segment)
    assert output == run(Golden(CONFIG), program, segment)[0], f"{name} is not exact"
    assert (output, counters) == run(today, program, segment), f"{name} differs on today's RTL"

    systolica.save_program(program, folder / "program.tpu")
    np.save(folder / "x.npy", inputs[:1])
    result = "systolica.run('program.tpu', numpy.load('x.npy'), backend='golden').output"
    in_release(folder, f"import numpy; numpy.save('y.npy', {result})")
    np.testing.assert_array_equal(np.load(folder / "y.npy"), expected[:1], f"{name} in the release")
    return name, counters.cycles


with TemporaryDirectory() as temporary:
    unpack_release(folder := Path(temporary).resolve())
    verilog = in_release(folder, "print(systolica_hdl.verilog(systolica.PRESETS['tiny']), end='')")
    with (
        VerilatorChip(CONFIG, library=chip_library(CONFIG, netlist=verilog)) as released,
        VerilatorChip(CONFIG) as today,
    ):
        assert Capabilities.read(released.read_register) == Capabilities(CONFIG.identity)
        for name in REGISTERS:
            assert released.read_register(name) == today.read_register(name), f"{name} differs"
        print_table(("Model", "Cycles"), (compare(m, folder, released, today) for m in MODELS))

        for seed in range(RANDOM_PROGRAMS):
            generator = Generator(CONFIG, seed)
            image = generator.image(generator.steps(12))
            expected = outcome(released, generator, image)
            assert outcome(today, generator, image) == expected, f"random program {seed} differs"

        digits = systolica.compile(systolica.digits_graph(), CONFIG)
        segment = np.random.default_rng(0).bytes(digits.image.input_bytes)
        wanted, _ = run(Golden(CONFIG), digits, segment)
        board = Board(folder, released, digits)
        assert (board.open(), board.load()) == ("OK", "OK")
        assert board.infer(segment, len(wanted)) == wanted, "today's C driver fails on the release"

print(f"\nThese and {RANDOM_PROGRAMS} random programs are the same on both, in bytes and cycles.")
print("The release opens and runs their .tpu files, and today's C driver runs the released chip.")
