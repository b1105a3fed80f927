"""How slices of `v5e` chips scale up to a whole pod, by the timing model. It draws docs/pod.png."""

import numpy as np
from matplotlib.figure import Figure
from ml_dtypes import bfloat16

import systolica
from systolica.importers.matmul import matmul_graph
from systolica_hdl.topology import SHAPES, Topology
from tests.support.needs import ROOT
from tests.support.slices import all_reduce_bound

from .support import print_table

V5E = systolica.PRESETS["v5e"]
BYTES, ROWS, WIDTH = 4 << 20, 65536, 1024


def point(topology):
    program = systolica.collective("all_reduce", [BYTES // 4], np.float32, V5E, slice=topology)
    sizes = BYTES, BYTES / topology.shape[0]
    bound = sum(
        all_reduce_bound(size, topology.shape[axis], topology.is_ring(axis), V5E)
        for axis, size in enumerate(sizes)
    )
    graph = matmul_graph((1, WIDTH), bfloat16, np.ones((WIDTH, WIDTH), bfloat16))
    product = systolica.estimate(graph, V5E, batch=ROWS, slice=topology)
    return systolica.estimate(program).seconds * 1e6, bound / V5E.clock_mhz, product.tops


def draw(slices, microseconds, bounds, tflops):
    chips = [each.chips for each in slices]
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(chips, microseconds, "o-", label="estimate")
    left.plot(chips, bounds, "--", color="grey", label="bound, one axis after the other")
    left.set(title=f"All-reduce of {BYTES >> 20} MiB", ylabel="µs", ylim=0)
    right.plot(chips, tflops, "o-", label="estimate")
    peak = 2 * V5E.peak_macs * V5E.clock_mhz / 1e6
    right.plot(chips, peak * np.array(chips), "--", color="grey", label="peak")
    right.set(title=f"{ROWS}×{WIDTH}×{WIDTH} in bfloat16", ylabel="TFLOPS", yscale="log")
    for axes in left, right:
        axes.set(xscale="log", xlabel="slice")
        axes.set_xticks(chips, map(str, slices))
        axes.tick_params(axis="x", which="minor", bottom=False)
        axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "pod.png", dpi=100)


if __name__ == "__main__":
    slices = list(map(Topology, SHAPES[1:]))
    points = list(map(point, slices))
    rows = (
        (each, *(f"{v:,.0f}" for v in values)) for each, values in zip(slices, points, strict=True)
    )
    print_table(("Slice", "All-reduce, µs", "Its bound", "Product, TFLOPS"), rows)
    draw(slices, *zip(*points, strict=True))
