"""ResNet-50 from PyTorch to the RTL of `edge-256`, held to the golden model and onnxruntime."""

import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from PIL import Image

import systolica
from systolica.api.quantizing import float_inputs
from systolica.runtime.pictures import load_image
from tests.support.needs import ROOT
from tests.support.onnx_runtime import pieces, run_onnxruntime

from .support import cost_of, print_table, public_model, tool

PRESET = "edge-256"
LEAST_UTILIZATION, MOST_SECONDS, MOST_MEGABYTES = 0.75, 15 * 60, 4000
ALLOWED_STEPS = {"Conv": 0, "Gemm": 0, "Add": 1}


def run_the_path(folder):
    """The commands in docs/onnx.md, and what each costs."""
    (photos := folder / "photos").mkdir()
    for name, pixels in zip(("cat", "parrot"), public_model("mobilenet_v2.tflite")[1], strict=True):
        Image.fromarray(pixels).save(photos / f"{name}.png")
    floats, integers = folder / "float.onnx", folder / "int8.onnx"
    export = ROOT / "examples" / "export_from_pytorch.py"
    commands = {
        "Download and export": (sys.executable, export, "resnet50.a1_in1k", floats),
        "Quantize": (
            *(tool("systolica"), "quantize", floats, "--scaling", "imagenet"),
            *("-i", photos, "-o", integers),
        ),
        "Compile, run and check": (
            *(tool("systolica"), "run", integers, "--scaling", "imagenet", "--config", PRESET),
            *("--backend", "verilator", "--check", "-i", photos / "cat.png"),
            *("-o", folder / "y.npy", "--stats", folder / "stats.json"),
        ),
    }
    return {step: cost_of(*command) for step, command in commands.items()}


def compare_layers(model, feeds, path):
    """For each kind of operator on the golden model, fed onnxruntime's inputs: its differences."""
    totals = {kind: Counter() for kind in ALLOWED_STEPS}
    for piece in pieces(model, feeds):
        for kind in totals.keys() & piece.kinds:
            onnx.save(piece.model, path)
            found = systolica.run(path, piece.inputs, PRESET, backend="golden").output
            steps = np.abs(found.astype(int) - piece.expected)
            totals[kind].update(layers=1, outputs=steps.size, differ=int(np.count_nonzero(steps)))
            totals[kind]["steps"] = max(totals[kind]["steps"], int(steps.max()))
    return totals


def main(folder):
    costs = run_the_path(folder)
    rows = (
        (step, f"{seconds:.0f} s", f"{size:,.0f} MB") for step, (seconds, size) in costs.items()
    )
    print_table(("Step", "Time", "Peak memory"), rows)

    (binding,) = float_inputs(folder / "float.onnx")
    feeds = {binding.name: load_image(folder / "photos" / "cat.png", binding, "imagenet")}
    model, stats = onnx.load(folder / "int8.onnx"), json.loads((folder / "stats.json").read_text())
    (expected,), found = run_onnxruntime(model, feeds).values(), np.load(folder / "y.npy")
    print(
        f"\n{stats['macs']:,} multiply-accumulates in {stats['cycles']:,} cycles: "
        f"{stats['utilization']:.1%} utilization. The RTL equals the golden model. "
        f"Top class: {found.argmax()} on the RTL, {expected.argmax()} in onnxruntime; "
        f"{np.count_nonzero(found != expected)} of {found.size:,} outputs differ.\n"
    )
    totals = compare_layers(model, feeds, folder / "layer.onnx")
    keys = ("layers", "outputs", "differ", "steps")
    rows = ((kind, *(total[key] for key in keys)) for kind, total in totals.items())
    print_table(("Operator", "Layers", "Outputs", "That differ", "Most steps"), rows)

    goals = {
        "utilization": stats["utilization"] >= LEAST_UTILIZATION,
        "time": sum(seconds for seconds, _ in costs.values()) < MOST_SECONDS,
        "memory": max(size for _, size in costs.values()) < MOST_MEGABYTES,
        "top class": found.argmax() == expected.argmax(),
    } | {k: totals[k]["layers"] and totals[k]["steps"] <= n for k, n in ALLOWED_STEPS.items()}
    return [goal for goal, met in goals.items() if not met]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        missed = main(Path(scratch))
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
