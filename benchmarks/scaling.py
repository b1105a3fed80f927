"""CPU time and peak memory at ten times a usual size, over those at that size.

Each job runs in a fresh process, after a trivial one of its kind that loads what it needs. The
time and the memory that the process had taken by then are not counted.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import systolica
from systolica.ir import INT8, Builder, IOTensor, Requantization, Tensor, Window
from systolica.ops.conv import ArrayConv

from .support import print_table

FACTOR, MOST_RATIO = 10, 15


def stack(layers, shape=(1, 56, 56, 64), taps=3, outputs=None):
    """A network of convolutions, which are all alike unless `outputs` is given."""
    conv = ArrayConv(
        window=Window(size=(taps, taps)).padded_same(shape[1:3]),
        requantization=Requantization(shift=12, low=-128, high=127),
        element=INT8,
    )
    builder = Builder()
    x = y = Tensor("x", shape, INT8)
    for k in range(layers):
        builder.begin(f"conv{k}", "Conv")
        size = (outputs or shape[3], taps, taps, y.shape[3])
        kernels = np.random.default_rng(k).integers(-128, 128, size, INT8)
        y = builder.add(conv, y, builder.constant(kernels))
    return builder.graph([IOTensor.of(x)], [IOTensor.of(y, "y")])


def layers(count):
    systolica.compile(stack(count, (1, 28, 28, 64)))


def tensor(rows):
    systolica.compile(stack(2, (1, rows, 224, 32)))


def weights(outputs):
    systolica.compile(stack(1, (1, 1, 1, 4096), taps=1, outputs=outputs))


def examples(count):
    images = np.random.default_rng(0).integers(-128, 128, (count, 32, 32, 16), INT8)
    systolica.run(stack(3, (1, 32, 32, 16)), images, backend="golden")


def table(rows):
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        path.write_text("".join(f"conv{k},16,16,3,3,32,32,1,\n" for k in range(rows)))
        systolica.estimate(path, "edge-256")


def assembly(lines):
    turns = (
        f"read_host_memory segment=input address={k % 4096 * 64} size=64 after=store:1\n"
        f"write_host_memory segment=work offset={k * 64} address={k % 4096 * 64} size=64 "
        "after=load:1\n"
        for k in range(max(lines // 2, 1))
    )
    text = f".segment input 64\n.segment work {lines * 64}\n{''.join(turns)}halt\n"
    systolica.verify(systolica.assemble(text))


JOBS = {
    "Compile {:,} layers": (layers, 20),
    "Compile two layers on {:,}×224×32": (tensor, 224),
    "Compile {:,}×4,096 weights": (weights, 4096),
    "Run {:,} examples on the golden model": (examples, 30),
    "Estimate a table of {:,} rows": (table, 10),
    "Assemble and check {:,} lines": (assembly, 2000),
}


def spent():
    return np.array([time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss])


def cost(job, size):
    job(1)
    before = spent()
    job(size)
    return spent() - before


def growth(job, size):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        usual, large = pool.map(cost, (job, job), (size, size * FACTOR))
    return large / usual


if __name__ == "__main__":
    ratios = {name.format(size): growth(job, size) for name, (job, size) in JOBS.items()}
    print_table(
        ("Usual job", "CPU time at ten times", "Memory at ten times"),
        ((name, *(f"{ratio:.1f}×" for ratio in both)) for name, both in ratios.items()),
    )
    missed = [name for name, both in ratios.items() if max(both) > MOST_RATIO]
    sys.exit(f"grows faster than the job: {'; '.join(missed)}" if missed else 0)
