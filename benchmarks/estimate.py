"""How long an estimate takes, compilation included, beside SCALE-Sim on the same layers."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from systolica.api import compile
from systolica.compiler.pipeline import to_primitives
from systolica.importers import import_model
from systolica.importers.table import import_table
from systolica.ops.conv import ArrayConv
from systolica.ops.matmul import ArrayMatMul
from tests.support.needs import ROOT

from .support import print_table, public_model

ENVIRONMENT = ROOT / "build" / "scalesim"
REPEATS = 3

# Each side runs in a fresh process, and times its call apart from its imports.
TIMED = """
import json, sys, time
{imports}
wall, cpu = time.perf_counter(), time.process_time()
{call}
print("\\n" + json.dumps([time.perf_counter() - wall, time.process_time() - cpu]))
"""
OURS = TIMED.format(
    imports="import systolica.compiler, systolica.importers.tflite, systolica.runtime\n"
    "import systolica_sim.timing",
    call="systolica.estimate(*sys.argv[1:]).layers",
)
# It writes no traces, which is its fastest setting.
THEIRS = TIMED.format(
    imports="from scalesim.scale_sim import scalesim",
    call="scalesim(True, False, 'chip.cfg', 'layers.csv', 'layout.csv').run_scale('.')",
)
CHIP = {
    "general": {"run_name": "result"},
    "architecture_presets": {
        "ArrayHeight": 8,
        "ArrayWidth": 8,
        "Dataflow": "ws",
        "IfmapSramSzkB": 128,
        "FilterSramSzkB": 64,
        "OfmapSramSzkB": 64,
        "IfmapOffset": 0,
        "FilterOffset": 10**7,
        "OfmapOffset": 2 * 10**7,
        "ReadRequestBuffer": 32,
        "WriteRequestBuffer": 32,
    },
    "layout": {
        operand + key: value
        for operand in ("Ifmap", "Filter")
        for key, value in (
            *(("CustomLayout", False), ("SRAMBankBandwidth", 10)),
            *(("SRAMBankNum", 10), ("SRAMBankPort", 2)),
        )
    },
    "sparsity": {"SparsitySupport": False},
    "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
}


def scalesim_python():
    """SCALE-Sim fails with numpy 2.4, so it gets an environment of its own."""
    python = ENVIRONMENT / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run(
        [python, "-m", "pip", "-q", "install", "scalesim==3.0.0", "numpy<2.4"], check=True
    )
    subprocess.run([python, "-c", "import scalesim.scale_sim"], check=True)  # fills its caches
    return python


def write_layers(model, folder):
    """SCALE-Sim's inputs for the model's products, which are all the layers that it knows."""
    lines = ["Layer name, H, W, Filter Height, Filter Width, Channels, Num Filter, Strides,"]
    for node in to_primitives(import_model(model)).nodes:
        if isinstance(node.op, ArrayConv):
            filters, *kernel, channels = node.inputs[1].shape
            pixels, stride = node.output.shape[1:-1], node.op.window.stride[0]
            padded = [(size - 1) * stride + taps for size, taps in zip(pixels, kernel, strict=True)]
            sizes = (*padded, *kernel, channels, filters, stride)
        elif isinstance(node.op, ArrayMatMul):
            sizes = (1, 1, 1, 1, *node.inputs[1].shape, 1)
        else:
            continue
        lines.append(",".join(map(str, (f"layer{len(lines)}", *sizes, ""))))
    (folder / "layers.csv").write_text("\n".join(lines))
    assert compile(import_table(folder / "layers.csv")).macs == compile(model).macs
    (folder / "layout.csv").write_text("Layer name,\n")
    with (folder / "chip.cfg").open("w") as file:
        for section, keys in CHIP.items():
            print(f"[{section}]", *(f"{k}: {v}" for k, v in keys.items()), sep="\n", file=file)


def seconds(folder, python, script, *arguments):
    """Wall and CPU time of the call, then of the whole process."""
    start, before = time.perf_counter(), sum(os.times()[2:4])
    printed = subprocess.check_output([python, "-c", script, *arguments], cwd=folder, text=True)
    whole = time.perf_counter() - start, sum(os.times()[2:4]) - before
    return [*json.loads(printed.splitlines()[-1]), *whole]


resnet, mobilenet = (public_model(f"{n}.tflite")[0].resolve() for n in ("resnet8", "mobilenet_v2"))
with TemporaryDirectory() as scratch:
    write_layers(resnet, folder := Path(scratch))
    theirs = seconds(folder, scalesim_python(), THEIRS)
    with (folder / "result" / "COMPUTE_REPORT.csv").open() as report:
        layers = list(csv.DictReader(report, skipinitialspace=True))
    runs = [seconds(folder, sys.executable, OURS, resnet, "edge-64") for _ in range(REPEATS)]
    ours = [sorted(column)[REPEATS // 2] for column in zip(*runs, strict=True)]
    large = seconds(folder, sys.executable, OURS, mobilenet, "v1")

ratios = [slow / fast for slow, fast in zip(theirs, ours, strict=True)]
print_table(
    ("", "Call, wall", "Call, CPU", "Process, wall", "Process, CPU"),
    [
        ("ResNet-8, SCALE-Sim 3.0.0 at 8×8", *(f"{each:.1f} s" for each in theirs)),
        ("ResNet-8, `edge-64`", *(f"{each:.2f} s" for each in ours)),
        ("Ratio", *(f"{each:.1f}" for each in ratios)),
        ("MobileNetV2, `v1`", *(f"{each:.1f} s" for each in large)),
    ],
)
cycles = sum(int(layer["Total Cycles"]) for layer in layers)
print(f"\nSCALE-Sim counted {cycles:,} cycles in {len(layers)} layers.")
