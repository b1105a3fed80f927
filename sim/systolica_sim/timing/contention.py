"""Contention for the ports of the unified buffer and the accumulators.

Arbitration is by fixed priority. Each engine records its accesses in a counter, and an engine of
lower priority gets the cycles that those leave free, averaged over a short window.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import Instruction

from .banks import ArrayBankReads, BankConflicts, BankDistribution
from .events import EventCounter, Timed

WINDOW_CYCLES = 32
"""The span over which contention is averaged."""
_NEGLIGIBLE_CYCLES = 1e-6
"""Work that is left over from floating-point rounding."""


class Contender(NamedTuple):
    """Accesses of higher priority. Each takes `cost` cycles from the engine that it outranks."""

    accesses: EventCounter | BankConflicts
    cost: float = 1


class OwnAccesses(NamedTuple):
    """Where an engine records its accesses, and how many it makes in each cycle that it gets."""

    counter: EventCounter
    per_cycle: float


class OnChipTraffic:
    """Each engine's accesses to the on-chip memories, for the engines that it outranks."""

    def __init__(self, config: Config, load_writes: EventCounter) -> None:
        self._config = config
        # Readers of the unified buffer, from the highest priority down, and then its writers.
        self.array_reads = ArrayBankReads()
        self.vector_reads = EventCounter()
        self.weight_reads = EventCounter()
        self.store_reads = EventCounter()
        self.load_writes = load_writes
        self.vector_writes = EventCounter()
        # The matrix engine's accesses to each bank of the accumulators.
        self.accumulator_reads = [EventCounter() for _ in range(ACCUMULATOR_BANKS)]
        self.accumulator_writes = [EventCounter() for _ in range(ACCUMULATOR_BANKS)]

    def banks_per_access(self, address: int, strides: Iterable[int]) -> float:
        """The average over a strided pattern: an aligned access needs one bank, any other two."""
        row_bytes = self._config.row_bytes
        alignment = math.gcd(row_bytes, *strides)
        return 2 if address % alignment else 2 - alignment / row_bytes

    def array_contender(self, op: Instruction, banks_per_access: float) -> Contender:
        """The matrix engine, as it gets in the way of `op`'s reads of the buffer."""
        conflicts = BankConflicts(self.array_reads, BankDistribution(op, self._config))
        return Contender(conflicts, banks_per_access)


def _free_cycles(start: float, span: float, contenders: Sequence[Contender]) -> float:
    taken = sum(accesses.count_during(start, start + span) * cost for accesses, cost in contenders)
    return max(0, span - taken)


def contend(
    start: float,
    cycles: float,
    contenders: Sequence[Contender],
    own: OwnAccesses | None = None,
    *,
    lowest_priority: bool = False,
) -> Timed:
    """The cycle in which work ends that needs a port for `cycles`, from cycle `start` on.

    The work advances a window at a time, by the cycles that `contenders` leave free. They must
    have recorded their accesses by then, so the process usually sleeps to the window's end first.
    There are two exceptions. An engine with `own` accesses must record them before those that it
    outranks look, so it looks at the window's start; only the array outranks it, whose accesses
    are known earlier still. An engine of the `lowest_priority` sleeps for one more window, since
    some of its contenders record their accesses only afterwards.
    """
    extra_sleep = WINDOW_CYCLES if lowest_priority else 0
    while cycles > _NEGLIGIBLE_CYCLES:
        span = min(WINDOW_CYCLES, max(1, cycles))
        if contenders:
            yield start if own else start + span + extra_sleep
        free = _free_cycles(start, span, contenders)
        if free > cycles:
            span, free = span * cycles / free, cycles
        start, cycles = start + span, cycles - free
        if own and (accesses := free * own.per_cycle):
            own.counter.add(accesses, start, span)
    return start


def contend_in_bulk(start: float, cycles: float, contenders: Sequence[Contender]) -> Timed:
    """A coarser `contend` for long work, whose window is as long as the work that is left.

    Once a window completes a third of that work, the rest is taken to go at the same rate.
    """
    while True:
        span = max(WINDOW_CYCLES, cycles)
        yield start + span
        free = _free_cycles(start, span, contenders)
        if 3 * free >= cycles:
            return start + span * cycles / free
        start, cycles = start + span, cycles - free
