"""How long the tools take: a first build, simulation and export."""

import os
from tempfile import TemporaryDirectory

import systolica
from systolica_sim.backends import open_device

from .support import cost_of, print_table, public_model, timed, tool

RUNS = 9


def simulation(preset, backend, model):
    with TemporaryDirectory() as os.environ["SYSTOLICA_CACHE"]:
        program = systolica.compile(public_model(model)[0], preset)
        device, setup = timed(open_device, program.target, backend)
        with device:
            device.load(program.image)
            runs = [timed(device.run) for _ in range(RUNS)]
    rates = sorted(round(run.counters.cycles / seconds) for run, seconds in runs)
    return f"`{preset}` in {backend}", f"{setup:.0f} s", rates[RUNS // 2], rates[0], rates[-1]


def export(preset):
    with TemporaryDirectory() as folder:
        seconds, megabytes = cost_of(tool("systolica"), "verilog", "--config", preset, "-o", folder)
    return f"`{preset}`", f"{seconds:.0f} s", f"{megabytes:.0f} MB"


print_table(
    ("Simulation", "First build", "Cycles a second, median", "Slowest", "Fastest"),
    (
        simulation(*case)
        for case in (
            ("tiny", "amaranth", "sine.tflite"),
            ("edge-64", "verilator", "resnet8.tflite"),
            ("edge-256", "verilator", "resnet8.tflite"),
        )
    ),
)
print_table(("Export", "Time", "Memory"), map(export, ("edge-64", "v1")))
