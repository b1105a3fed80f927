"""Who gets the on-chip memories' ports."""

import math
from collections.abc import Iterable, Sequence

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import Instruction

from .banks import ArrayBanks, Clashes, Spread
from .events import Tally, Timed

_ROUNDING = 1e-6
SLICE_CYCLES = 32
"""How often an engine that competes for a port looks at what its rivals did."""


Rivals = Sequence[tuple[Tally | Clashes, float]]
"""Accesses that have priority, each with the chance that it takes the port away."""


class Ports:
    """The accesses that each engine makes."""

    def __init__(self, config: Config, loads: Tally) -> None:
        self._config, self.row_bytes = config, config.row_bytes
        self.load_writes = loads
        self.array_banks = ArrayBanks()
        self.array_reads = [Tally() for _ in range(ACCUMULATOR_BANKS)]
        self.array_writes = [Tally() for _ in range(ACCUMULATOR_BANKS)]
        self.vector_reads, self.weight_reads = Tally(), Tally()
        self.store_reads, self.vector_writes = Tally(), Tally()

    def banks(self, address: int, strides: Iterable[int]) -> float:
        """The banks that a walk's accesses need, on average."""
        step = math.gcd(self.row_bytes, *strides)
        return 2 if address % step else 2 - step / self.row_bytes

    def array_rival(self, op: Instruction, banks: float) -> tuple[Clashes, float]:
        return Clashes(self.array_banks, Spread(op, self._config)), banks


def contend(
    start: float,
    cycles: float,
    rivals: Rivals,
    own: tuple[Tally, float] | None = None,
    *,
    late: bool = False,
) -> Timed:
    """The cycle in which work ends that needs `cycles` on a port.

    It sleeps through each slice and then sees what its rivals did. Work that others must give way
    to announces each slice beforehand, in its `own` tally and at the given accesses a cycle; its
    rivals are the array's, which are announced earlier still. Work of the lowest priority looks
    `late`, since some of its rivals announce their accesses only afterwards.
    """
    while cycles > _ROUNDING:
        span = min(SLICE_CYCLES, max(1, cycles))
        if rivals:
            yield start if own else start + span + late * SLICE_CYCLES
        free = max(0, span - sum(rival.during(start, start + span) * p for rival, p in rivals))
        if free > cycles:
            span, free = span * cycles / free, cycles
        start, cycles = start + span, cycles - free
        if own and free * own[1]:
            own[0].add(free * own[1], start, span)
    return start


def contend_in_bulk(start: float, cycles: float, rivals: Rivals) -> Timed:
    """Like `contend`, for work so long that it need not be followed to its last cycle.

    Once a look at the rivals covers a third of what is left, the rest goes at the same rate.
    """
    while True:
        span = max(SLICE_CYCLES, cycles)
        yield start + span
        free = max(0, span - sum(rival.during(start, start + span) * p for rival, p in rivals))
        if 3 * free >= cycles:
            return start + span * cycles / free
        start, cycles = start + span, cycles - free
