"""The public models on the RTL, beside their physical limit and Vela's figure for an Ethos-U55."""

import csv
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import systolica
from systolica.compiler.pipeline import to_primitives
from systolica.importers import import_model

from .paper.standins import weight_bytes
from .support import print_table, public_model, timed, tool

NAMES = ("anomaly", "kws", "resnet8", "vww", "wakeword", "mobilenet_v2")
VELA_OPTIONS = [
    *("--config", "Arm/vela.ini", "--system-config", "Ethos_U55_High_End_Embedded"),
    *("--memory-mode", "Sram_Only", "--optimise", "Performance"),
]


def vela_cycles(path, macs):
    with TemporaryDirectory() as folder:
        target = ["--accelerator-config", f"ethos-u55-{macs}", "--output-dir", folder]
        subprocess.run(
            [tool("vela"), path, *target, *VELA_OPTIONS], check=True, capture_output=True
        )
        (summary,) = Path(folder).glob("*summary*.csv")
        (figures,) = csv.DictReader(summary.read_text().splitlines())
    return round(float(figures["cycles_total"]))


def row(name, config):
    path, inputs, expected = public_model(f"{name}.tflite")
    program, seconds = timed(systolica.compile, path, config)
    result = systolica.run(program, inputs, backend="verilator")
    np.testing.assert_array_equal(result.output, expected)
    weights = weight_bytes(to_primitives(import_model(path)))
    limit = round(max(program.macs / config.peak_macs, weights / config.memory_bytes_per_cycle))
    peer = vela_cycles(path, config.peak_macs)
    ratios = f"{result.cycles / limit:.2f}", peer, f"{peer / result.cycles:.2f}"
    return name, result.cycles, limit, *ratios, f"{seconds:.1f} s"


for preset in ("edge-64", "edge-256"):
    header = (f"`{preset}`", "Cycles", "Limit", "÷ limit", "U55", "U55 ÷ cycles", "Compile")
    print_table(header, (row(name, systolica.PRESETS[preset]) for name in NAMES))
    print()
