"""The public models in the simulated RISC-V system, beside their estimates and beside plain C.

The baseline is kws up to its logits, as the textbook's loops in `plain_kernels.c`, at -O2 on the
same CPU and DRAM. It is no tuned library.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import systolica
from systolica.compiler.pipeline import to_primitives
from systolica.importers import import_model
from systolica.ir import Window
from systolica.ops.product import ArrayProduct
from systolica.ops.window_reduce import WindowReduce
from tests.support.more_models import draw, tflite_reference
from tests.support.needs import MODELS

from .support import print_table, public_model

CAPS = {"kws": 56_000, "anomaly": 125_000}
FRAMES = 40


def row(name):
    if name == "okay_nabu":
        path = MODELS / "more" / "okay_nabu.tflite"
        program = systolica.compile(path)
        (inputs,) = draw(program, FRAMES)
        (expected,) = tflite_reference(path.read_bytes(), program.runtime, [inputs])
    else:
        path, inputs, expected = public_model(f"{name}.tflite")
    result = systolica.run_soc(path, inputs)
    np.testing.assert_array_equal(result.output, expected)
    error = systolica.estimate(result.program).cycles / result.cycles - 1
    assert result.cycles <= CAPS.get(name, result.cycles) and abs(error) <= 0.1
    return name, result.examples, result.cycles, f"{error:+.1%}"


def array(kind, values):
    return f"(const {kind}[]){{{','.join(map(str, np.ravel(values)))}}}"


def c_layer(node):
    """A `struct layer`. A matrix product is a convolution of one pixel."""
    (x, weights, bias), op, how = node.inputs, node.op, node.op.requantization
    window, channels = getattr(op, "window", Window()), node.output.shape[-1]
    image, output = ((1, 1, t.shape[-1]) if t.rank == 2 else t.shape[1:] for t in (x, node.output))
    rows = weights.stored if weights.rank == 4 else weights.stored.T
    terms = (np.broadcast_to(each, channels) for each in (bias.stored, how.multiplier, how.shift))
    numbers = (*image, *output, *window.size, *window.stride, *window.before, rows.shape[-1])
    numbers += (op.input_zero, how.offset, how.low, how.high)
    parts = [*map(str, numbers), array("int8_t", rows), *(array("int32_t", t) for t in terms)]
    return f"{{{', '.join(parts)}}}"


def baseline():
    path, inputs, _ = public_model("kws.tflite")
    nodes = to_primitives(import_model(path)).nodes
    products = [node for node in nodes if isinstance(node.op, ArrayProduct)]
    (pool,) = (k for k, node in enumerate(nodes) if isinstance(node.op, WindowReduce))
    logits = systolica.run(path, inputs[:1], taps=[products[-1].layer], backend="golden").taps
    source = Path(__file__).with_name("plain_kernels.c").read_text()
    source = source.replace("LAYERS", ",\n".join(map(c_layer, products)))
    source, lines = source.replace("POOLED_LAYER", str(pool)), []
    with TemporaryDirectory() as folder:
        (main := Path(folder, "main.c")).write_text(source)
        # The chip stands idle, and the smallest is the quickest to simulate.
        systolica.run_soc(path, inputs[:1], "tiny", firmware=main, on_line=lines.append)
    cycles, *scores = map(int, lines[-1].split())
    assert scores == logits[products[-1].layer].ravel().tolist()
    chip = systolica.run_soc(path, inputs[:1]).cycles
    print(
        f"kws takes {cycles:,} cycles in plain C, and {chip:,} on the chip: {cycles / chip:.0f}×."
    )


def latency_row(cycles):
    program = systolica.compile(public_model("anomaly.tflite")[0])
    covering = max(48, cycles + 4 + -(cycles + 4) % 16)
    keys = ({"memory_latency_cycles": cycles, "reads_in_flight": n} for n in (48, covering))
    default, covered = (systolica.estimate(program, settings=each).cycles for each in keys)
    return cycles, default, covering, covered


parts = sys.argv[1:] or ["models", "latency", "baseline"]
if "models" in parts:
    names = ("anomaly", "kws", "resnet8", "vww", "wakeword", "okay_nabu")
    print_table(("Model", "Exact examples", "Cycles", "The estimate's error"), map(row, names))
if "latency" in parts:
    header = (
        "Latency",
        "Cycles with 48 in flight",
        "`reads_in_flight` that covers it",
        "Cycles then",
    )
    print_table(header, map(latency_row, (16, 32, 64, 100, 200, 400)))
if "baseline" in parts:
    baseline()
