"""The paper's 600×600 layer on the whole 256×256 Verilog, from an empty cache."""

import os
import resource
from tempfile import TemporaryDirectory

import numpy as np

import systolica
from systolica_sim.backends import open_device
from systolica_sim.timing import estimate

from .support import timed

BATCH = 96

rng = np.random.default_rng(0)
a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((BATCH, 600), (600, 600)))
with TemporaryDirectory() as os.environ["SYSTOLICA_CACHE"]:
    device, build_seconds = timed(open_device, systolica.PRESETS["v1"], "verilator")
    device.close()
    print(f"Exported and built in {build_seconds:.0f} s.", flush=True)
    result, run_seconds = timed(systolica.matmul, a, b, "v1", backend="verilator")
np.testing.assert_array_equal(result.output, a.astype(np.int32) @ b.astype(np.int32))

estimated = estimate(result.program.image.code, result.program.target).counters.cycles
print(f"Equal to numpy: {result.cycles:,} cycles ({estimated:,} estimated) in {run_seconds:.0f} s.")
usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
print(f"{sum(u.ru_utime + u.ru_stime for u in usage):.0f} s of CPU in all;", end=" ")
print(f"the largest process held {max(u.ru_maxrss for u in usage) / 2**20:.1f} GB.")
