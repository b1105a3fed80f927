"""`v5e-full` against Google's figures, by the timing model, and its extensions in Verilator.

`python -m benchmarks.v5e_full [rates] [table] [networks] [small]` runs some of the parts.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ml_dtypes import bfloat16

import systolica
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import GIB
from systolica_sim.backends import open_device
from tests.support.chips import matrices
from tests.support.onnx_networks import Network
from tests.support.programs import execute

from .hub_models import exported
from .support import print_table, timed

CHIP = systolica.PRESETS["v5e-full"]
GOOGLES_TOPS, GOOGLES_BYTES_PER_SECOND = 393, 819e9
FOLDER = TemporaryDirectory()


def product(rows, depth, columns, dtype):
    weights = np.ones((depth, columns), dtype)
    return systolica.estimate(matmul_graph((rows, depth), dtype, weights), CHIP), weights.nbytes


def rates():
    tops = product(8192, 4096, 4096, np.dtype(np.int8))[0].tops
    yield "8192×4096×4096 in int8", f"{tops:.1f} TOPS", tops >= 0.93 * GOOGLES_TOPS
    for dtype in map(np.dtype, (np.int8, bfloat16)):
        result, size = product(1, 16384, 16384, dtype)
        rate = size / result.seconds
        is_met = rate >= 0.9 * GOOGLES_BYTES_PER_SECOND
        yield f"1×16384×16384 in {dtype.name}", f"{rate / 1e9:.0f} GB/s of weights", is_met


def table():
    path = Path(FOLDER.name, "large.csv")
    path.write_text("Layer,M,N,K\n" + "".join(f"layer{k},8,32768,16384\n" for k in range(19)))
    result, seconds = timed(systolica.estimate, path, CHIP)
    figure = f"{result.seconds * 1e3:.1f} ms, found in {seconds:.0f} s"
    yield "A layer table with 10.2 GB of weights", figure, True


def stem(channels_last):
    """ResNet's first layer."""
    net = Network([1, 224, 224, 3] if channels_last else [1, 3, 224, 224])
    x = net.add("Transpose", "x", perm=[0, 3, 1, 2]) if channels_last else "x"
    y = net.add("Conv", x, net.normal(64, 3, 7, 7, over=147), strides=[2, 2], pads=[3] * 4)
    y = net.add("Transpose", y, perm=[0, 2, 3, 1]) if channels_last else y
    (path := Path(FOLDER.name, "stem.onnx")).write_bytes(net.model(y).SerializeToString())
    return systolica.estimate(path, CHIP).cycles


def networks():
    nchw, nhwc = stem(False), stem(True)
    figure = f"{nchw:,} cycles, {nchw / nhwc:.2f} times those in NHWC"
    yield "ResNet's first layer in NCHW", figure, nchw <= 1.5 * nhwc
    path = exported("openai/whisper-tiny", Path(FOLDER.name, "whisper.onnx"))
    cycles = systolica.estimate(path, CHIP).cycles
    yield "whisper-tiny's encoder", f"{cycles:,} cycles", cycles <= 3_000_000


def small():
    """`v5e-mini` with the same extensions. An input window of 5 GiB puts the others above it."""
    keys = {"int8_pairs": True, "long_addresses": True, "memory_channels": 4, "wide_rows": True}
    config = systolica.load_config("v5e-mini", memory_bytes_per_cycle=34.1, links=False, **keys)
    with open_device(config, "verilator") as chip:
        for shape in (256, 256, 256), (1, 1024, 1024):
            a, b = matrices(*shape)
            program = systolica.compile(matmul_graph(a.shape, a.dtype, b), config)
            spread = replace(program, image=replace(program.image, input_bytes=5 * GIB))
            (found,), measurement = execute(chip, spread, a)
            np.testing.assert_array_equal(found, a.astype(np.int32) @ b)
            cycles = measurement.counters.cycles
            error = systolica.estimate(program, config).cycles / cycles - 1
            name = f"On a small chip in Verilator, {'×'.join(map(str, shape))} in int8"
            yield name, f"{cycles:,} cycles, estimate {error:+.1%}", abs(error) <= 0.03


PARTS = {part.__name__: part for part in (rates, table, networks, small)}
rows = [row for name in sys.argv[1:] or PARTS for row in PARTS[name]()]
print_table(("Estimated on `v5e-full`, unless named", ""), (row[:2] for row in rows))
missed = [name for name, _, is_met in rows if not is_met]
sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)
