"""Collectives and products on slices in Verilator."""

import resource
import sys

import numpy as np

import systolica
from systolica import Mesh
from systolica_hdl.topology import Topology
from tests.support.slices import all_reduce_bound
from tests.support.tools import LINKED

from .support import print_table, timed

MINI = systolica.PRESETS["v5e-mini"]
rng = np.random.default_rng(0)


def row(name, result, outcome, met):
    error = systolica.estimate(result.program).cycles / result.cycles - 1
    return name, result.cycles, f"{error:+.1%}", outcome, met and abs(error) <= 0.05


def all_reduce(config, mesh, elements):
    x = rng.integers(-(1 << 31), 1 << 31, (mesh.size, elements), np.int32)
    program = systolica.collective("all_reduce", [elements], np.int32, config, slice=mesh)
    result = systolica.run(program, x, backend="verilator")
    np.testing.assert_array_equal(result.output, [x.sum(0, np.int32)] * mesh.size)
    return result


def torus():
    result, seconds = timed(all_reduce, LINKED, Mesh("16x16"), 4096)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    cost, met = f"{seconds:.0f} s, {gigabytes:.1f} GB", seconds < 600 and gigabytes < 8
    yield row("All-reduce of 16 KiB on 16x16 of `tiny`", result, cost, met)


def bounds():
    for chips, ring in (2, False), (4, False), (4, True), (8, True):
        result = all_reduce(MINI, Mesh(Topology((1, chips), ring)), 65536)
        share = all_reduce_bound(4 * 65536, chips, ring, MINI) / result.cycles
        name = f"All-reduce of 256 KiB on a {'ring' if ring else 'line'} of {chips}"
        yield row(name, result, f"{share:.1%} of the bound", share >= 0.85)


def products():
    a, b = rng.integers(-128, 128, (2, 512, 512), np.int8)
    alone = systolica.matmul(a, b, MINI, backend="verilator")
    yield row("512×512×512 in int8 on one chip", alone, "", True)
    summed = {"a": ("data", "model"), "b": ("model", None)}
    for name, partitions in ("as the compiler chooses", None), ("with its depth split", summed):
        result = systolica.matmul(
            a, b, MINI, slice="2x2", partitions=partitions, backend="verilator"
        )
        np.testing.assert_array_equal(result.output, a.astype(np.int32) @ b)
        gain = alone.cycles / result.cycles
        met = gain >= 3.4 or partitions is not None
        yield row(f"The same on 2x2, {name}", result, f"{gain:.2f} times as fast", met)


if __name__ == "__main__":
    rows = [*torus(), *bounds(), *products()]
    print_table(("In Verilator", "Cycles", "Estimate", ""), (each[:4] for each in rows))
    missed = [name for name, *_, met in rows if not met]
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)
