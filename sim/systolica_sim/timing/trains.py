"""A transfer's bursts, in the groups in which the timing model follows them.

A tensor that spills to external memory moves in thousands of bursts, often of a beat or two.
Timing each would take longer than all the rest of an estimate. So a long transfer is timed in
trains of consecutive bursts.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import Transfer
from systolica_hdl.isa.latency import MAX_BURST_BEATS

from .port import cut

MIN_RUNS, MIN_RUN_BEATS = 64, 256
"""A transfer of fewer runs and shorter ones is timed burst by burst, which is more exact."""
_TRAINS_AT_ONCE = 1024
"""Bounds the arrays in which short runs are counted."""


class Train(NamedTuple):
    """Consecutive bursts, often only one, with their total of `beats`. `runs` begin in them."""

    beats: int
    bursts: int
    runs: int


def trains(op: Transfer, width_bytes: int, most_beats: int, most_bursts: int) -> Iterator[Train]:
    """The bursts of `op`, grouped up to these limits if it is long."""
    alignment = math.gcd(width_bytes, op.offset, *op.memory_strides)
    run_beats = math.ceil((op.size + width_bytes - alignment) / width_bytes)
    runs_per_train = min(most_beats // max(run_beats, 1), most_bursts)
    if math.prod(op.counts) >= MIN_RUNS and runs_per_train > 1:
        return _of_whole_runs(op, width_bytes, runs_per_train)
    bursts_per_train = most_beats // MAX_BURST_BEATS if run_beats >= MIN_RUN_BEATS else 1
    return _within_runs(op, width_bytes, max(bursts_per_train, 1))


def _within_runs(op: Transfer, width_bytes: int, bursts_per_train: int) -> Iterator[Train]:
    inner, outer = op.memory_strides
    for j, i in itertools.product(range(op.counts[1]), range(op.counts[0])):
        run, begun = cut(op.offset + i * inner + j * outer, op.size, width_bytes), 1
        while bursts := list(itertools.islice(run, bursts_per_train)):
            yield Train(sum(bursts), len(bursts), begun)
            begun = 0


def _of_whole_runs(op: Transfer, width_bytes: int, runs_per_train: int) -> Iterator[Train]:
    (inner, outer), runs = op.memory_strides, math.prod(op.counts)
    step = runs_per_train * _TRAINS_AT_ONCE
    for first_run in range(0, runs, step):
        j, i = np.divmod(np.arange(first_run, min(first_run + step, runs)), op.counts[0])
        offsets = op.offset + i * inner + j * outer
        first, last = offsets // width_bytes, (offsets + op.size - 1) // width_bytes
        starts = np.arange(0, len(offsets), runs_per_train)
        beats = np.add.reduceat(last - first + 1, starts)
        bursts = np.add.reduceat(last // MAX_BURST_BEATS - first // MAX_BURST_BEATS + 1, starts)
        begun = np.diff(starts, append=len(offsets))
        yield from map(Train, beats.tolist(), bursts.tolist(), begun.tolist())
