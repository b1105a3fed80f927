"""The timing model's clockwork: processes, and the tallies through which they meet."""

import heapq
import itertools
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable

Wait = float | tuple["Tally", float]
"""What a process yields: a cycle to sleep until, or a total that a tally must have announced."""
Process = Generator[Wait, None, None]
Timed = Generator[Wait, None, float]
"""A part of a process that ends with a cycle as its answer."""

_RECENT_STEPS = 32
"""Nearly every search of a tally ends among its last steps, so those are tried first. Then a
search costs no more in a long program than in a short one."""


class Tally:
    """A count that grows over time: words fetched, rows arrived, instructions retired.

    Growth is announced as soon as it is known, often long before it happens. So most processes
    work out their own times, and sleep only where they compete with others.
    """

    def __init__(self) -> None:
        self.total = 0.0
        self.sleepers: list[tuple[float, Process]] = []
        self.woken: list[Process] = []
        self._totals = array("d", [0])
        self._starts = array("d", [-1])
        self.ends = array("d", [-1])

    def add(self, amount: float, end: float, cycles: float = 0) -> None:
        """Grow evenly by `amount` over the `cycles` that lead up to `end`."""
        self.total += amount
        self._totals.append(self.total)
        self._starts.append(max(end - cycles, self.ends[-1]))
        self.ends.append(max(end, self.ends[-1]))
        if self.sleepers:
            self.woken += [process for total, process in self.sleepers if total <= self.total]
            self.sleepers = [sleeper for sleeper in self.sleepers if sleeper[0] > self.total]

    def reach(self, total: float) -> Timed:
        """The cycle in which the count gets to `total`."""
        if total <= 0:
            return 0
        if total > self.total:
            yield self, total
        recent = len(self._totals) - _RECENT_STEPS
        first = recent if recent > 0 and self._totals[recent] < total else 0
        step = bisect_left(self._totals, total, first)
        missing = (self._totals[step] - total) / (self._totals[step] - self._totals[step - 1])
        return self.ends[step] - missing * (self.ends[step] - self._starts[step])

    def by(self, cycle: float) -> float:
        """The count at `cycle`, as far as it has been announced."""
        ends = self.ends
        if cycle >= ends[-1]:
            return self.total
        recent = len(ends) - _RECENT_STEPS
        step = bisect_right(ends, cycle, recent if recent > 0 and ends[recent] <= cycle else 0)
        before, start = self._totals[step - 1], self._starts[step]
        if cycle <= start:
            return before
        return before + (self._totals[step] - before) * (cycle - start) / (ends[step] - start)

    def step(self, index: int, scale: float) -> tuple[float, float, float]:
        """The arguments of the `index`-th `add`, from 1, with its amount scaled."""
        amount = self._totals[index] - self._totals[index - 1]
        return amount * scale, self.ends[index], self.ends[index] - self._starts[index]

    def during(self, start: float, end: float) -> float:
        return self.by(end) - self.by(start) if start < self.ends[-1] else 0


def run(processes: Iterable[Process]) -> None:
    """Run until each process has ended, or waits for what will never come."""
    runnable, order, now = list(processes), itertools.count(), 0.0
    sleeping: list[tuple[float, int, Process]] = []
    while runnable or sleeping:
        if runnable:
            process = runnable.pop()
        else:
            now, _, process = heapq.heappop(sleeping)
        wait = next(process, None)
        if isinstance(wait, tuple):
            tally, total = wait
            tally.sleepers.append((total, process))
            tally.woken = runnable
        elif wait is not None:
            heapq.heappush(sleeping, (max(wait, now), next(order), process))
