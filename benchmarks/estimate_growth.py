"""The CPU time of an estimate for a larger batch or slice, over that for a small one.

A shared machine's speed drifts, so the small job runs both before and after each large one.
"""

import statistics
import sys
import time

import systolica

from .support import print_table, public_model

SMALL_RUNS = 3
# The options of the small job and of the large one, and the most that their ratio may be.
JOBS = {
    "kws at batch 100, over batch 10": ({"batch": 10}, {"batch": 100}, 12),
    "kws on 16x16 identical chips, over one chip": ({}, {"slice": "16x16"}, 2),
}


def cpu_seconds(model, options):
    start = time.process_time()
    systolica.estimate(model, **options).stats()
    return time.process_time() - start


def growth(model, small, large):
    times = [
        cpu_seconds(model, job) for job in (*[small] * SMALL_RUNS, large, *[small] * SMALL_RUNS)
    ]
    return times.pop(SMALL_RUNS) / statistics.mean(times)


kws = public_model("kws.tflite")[0]
systolica.estimate(kws)  # loads the compiler and the timing model
rows = [(name, growth(kws, small, large), most) for name, (small, large, most) in JOBS.items()]
print_table(("", "CPU time", "At most"), ((n, f"{r:.1f}×", f"{most}×") for n, r, most in rows))
missed = [name for name, ratio, most in rows if ratio > most]
sys.exit(f"grows too fast: {'; '.join(missed)}" if missed else 0)
