"""A small discrete-event simulator: processes, and the counters through which they synchronize.

A process is a generator that models one block of the chip. It yields to sleep until a cycle, or
until a counter reaches a value. Cycles are floats, since contention is charged at its average.
"""

import heapq
import itertools
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable

Wait = float | tuple["EventCounter", float]
"""What a process yields: a cycle to sleep until, or a counter and the total to wait for."""
Process = Generator[Wait, None, None]
Timed = Generator[Wait, None, float]
"""A subroutine of a process, called with `yield from`, that returns a cycle."""

_RECENT_INCREMENTS = 32
"""Nearly every search of a counter ends among its last increments, so those are tried first. Then
a search costs no more in a long program than in a short one."""


class EventCounter:
    """A count that grows over time, with its history: words fetched, instructions retired.

    A process adds an increment as soon as it knows when that will happen, which is often far in
    the future. So most processes compute their own times without sleeping, and sleep only where
    they contend with others. `total` includes the increments that lie in the future.
    """

    def __init__(self) -> None:
        self.total = 0.0
        self._waiting: list[tuple[float, Process]] = []
        self._run_queue: list[Process] = []
        # Item n of these belongs to the n-th increment, counted from 1.
        self._totals = array("d", [0])
        self._start_cycles = array("d", [-1])
        self.end_cycles = array("d", [-1])

    def add(self, amount: float, end: float, cycles: float = 0) -> None:
        """Grow evenly by `amount` over the `cycles` that lead up to cycle `end`."""
        self.total += amount
        self._totals.append(self.total)
        self._start_cycles.append(max(end - cycles, self.end_cycles[-1]))
        self.end_cycles.append(max(end, self.end_cycles[-1]))
        if self._waiting:
            self._run_queue += [process for total, process in self._waiting if total <= self.total]
            self._waiting = [(total, each) for total, each in self._waiting if total > self.total]

    def wait_for(self, total: float) -> Timed:
        """The cycle in which the count reaches `total`. The caller sleeps until that is known."""
        if total <= 0:
            return 0
        if total > self.total:
            yield self, total
        totals, ends = self._totals, self.end_cycles
        recent = len(totals) - _RECENT_INCREMENTS
        n = bisect_left(totals, total, recent if recent > 0 and totals[recent] < total else 0)
        unneeded_share = (totals[n] - total) / (totals[n] - totals[n - 1])
        return ends[n] - unneeded_share * (ends[n] - self._start_cycles[n])

    def wake_at(self, total: float, process: Process, run_queue: list[Process]) -> None:
        """Append `process` to the scheduler's `run_queue` once the count has reached `total`."""
        self._waiting.append((total, process))
        self._run_queue = run_queue

    def count_at(self, cycle: float) -> float:
        """The count at `cycle`, from the increments that have been added so far."""
        ends = self.end_cycles
        if cycle >= ends[-1]:
            return self.total
        recent = len(ends) - _RECENT_INCREMENTS
        n = bisect_right(ends, cycle, recent if recent > 0 and ends[recent] <= cycle else 0)
        before, start = self._totals[n - 1], self._start_cycles[n]
        if cycle <= start:
            return before
        return before + (self._totals[n] - before) * (cycle - start) / (ends[n] - start)

    def count_during(self, start: float, end: float) -> float:
        """How much the count grows from cycle `start` to cycle `end`."""
        return self.count_at(end) - self.count_at(start) if start < self.end_cycles[-1] else 0

    def copy_increment(self, source: "EventCounter", n: int, scale: float) -> None:
        """Add the n-th increment of `source`, counted from 1, with its amount times `scale`."""
        amount, end = source._totals[n] - source._totals[n - 1], source.end_cycles[n]
        self.add(amount * scale, end, end - source._start_cycles[n])


def run(processes: Iterable[Process]) -> None:
    """Run until each process has ended, or waits for a total that will never be reached."""
    run_queue, tie_breaker, now = list(processes), itertools.count(), 0.0
    sleeping: list[tuple[float, int, Process]] = []
    while run_queue or sleeping:
        if run_queue:
            process = run_queue.pop()
        else:
            now, _, process = heapq.heappop(sleeping)
        wait = next(process, None)
        if isinstance(wait, tuple):
            counter, total = wait
            counter.wake_at(total, process, run_queue)
        elif wait is not None:
            heapq.heappush(sleeping, (max(wait, now), next(tie_breaker), process))
