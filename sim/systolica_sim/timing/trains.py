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

from .memory_port import ExternalPort, burst_lengths

MIN_RUNS, MIN_RUN_BEATS = 64, 256
"""A transfer of fewer runs and shorter ones is timed burst by burst, which is more exact."""
_MIN_TRAINS = 8
"""A transfer in fewer trains would miss how other engines delay it on the way."""
_TRAINS_AT_ONCE = 1024
"""Bounds the arrays in which short runs are counted."""


class Train(NamedTuple):
    """Consecutive bursts, often only one, with their total of `beats`. `runs` is how many of the
    transfer's contiguous runs of bytes begin in them."""

    beats: int
    bursts: int
    runs: int


def trains(op: Transfer, port: ExternalPort, max_beats: int, max_bursts: int) -> Iterator[Train]:
    """The bursts of `op`. If it is long, they are grouped into trains up to these limits."""
    width_bytes = port.width_bytes
    alignment = math.gcd(width_bytes, op.offset, *op.memory_strides)
    run_beats = math.ceil((op.size + width_bytes - alignment) / width_bytes)
    runs = math.prod(op.counts)
    runs_per_train = min(max_beats // max(run_beats, 1), max_bursts, runs // _MIN_TRAINS)
    if runs >= MIN_RUNS and runs_per_train > 1:
        return _of_whole_runs(op, port, runs_per_train)
    bursts_per_train = max_beats // port.burst_beats if run_beats >= MIN_RUN_BEATS else 1
    return _within_runs(op, port, max(bursts_per_train, 1))


def _within_runs(op: Transfer, port: ExternalPort, bursts_per_train: int) -> Iterator[Train]:
    """Trains that each lie inside one run."""
    inner_stride, outer_stride = op.memory_strides
    for j, i in itertools.product(range(op.counts[1]), range(op.counts[0])):
        offset = op.offset + i * inner_stride + j * outer_stride
        run = burst_lengths(offset, op.size, port.width_bytes, port.burst_beats)
        runs_begun = 1
        while bursts := list(itertools.islice(run, bursts_per_train)):
            yield Train(sum(bursts), len(bursts), runs_begun)
            runs_begun = 0


def _of_whole_runs(op: Transfer, port: ExternalPort, runs_per_train: int) -> Iterator[Train]:
    """Trains that each hold several short runs, counted with numpy since there are many."""
    (inner_stride, outer_stride), runs = op.memory_strides, math.prod(op.counts)
    width_bytes, burst_beats = port.width_bytes, port.burst_beats
    step = runs_per_train * _TRAINS_AT_ONCE
    for first_run in range(0, runs, step):
        j, i = np.divmod(np.arange(first_run, min(first_run + step, runs)), op.counts[0])
        offsets = op.offset + i * inner_stride + j * outer_stride
        first, last = offsets // width_bytes, (offsets + op.size - 1) // width_bytes
        starts = np.arange(0, len(offsets), runs_per_train)
        beats = np.add.reduceat(last - first + 1, starts)
        bursts = np.add.reduceat(last // burst_beats - first // burst_beats + 1, starts)
        runs_begun = np.diff(starts, append=len(offsets))
        yield from map(Train, beats.tolist(), bursts.tolist(), runs_begun.tolist())
