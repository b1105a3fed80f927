"""Bank conflicts in the unified buffer: how often a reader needs a bank that the array is reading.

The model does not follow single accesses. It takes each instruction's reads to be spread evenly
over the rows in their range, and charges the expected number of conflicts.
"""

from bisect import bisect_left
from functools import cached_property

from systolica_hdl.config import BUFFER_BANKS, Config
from systolica_hdl.isa import Instruction, geometry
from systolica_hdl.isa.footprint import footprint

from .events import EventCounter

_UNIFORM_FROM_ROWS = 8 * BUFFER_BANKS
"""Reads of at least this many rows are taken to use all banks equally."""


class BankDistribution:
    """How one instruction's reads of the buffer are distributed over its banks."""

    def __init__(self, op: Instruction, config: Config) -> None:
        self._op, self._config = op, config

    @cached_property
    def shares(self) -> list[float]:
        """Each bank's share of the reads. Few instructions ever contend, so it is lazy."""
        row_bytes = self._config.row_bytes
        row_ranges = [
            range(
                max(region.start, 0) // row_bytes, geometry.ceil_div(region.stop - 1, row_bytes) + 1
            )
            for region in footprint(self._op, self._config).reads
            if region.key == "buffer"
        ]
        if not 0 < sum(map(len, row_ranges)) < _UNIFORM_FROM_ROWS:
            return [1 / BUFFER_BANKS] * BUFFER_BANKS
        banks = [geometry.buffer_bank(row) for rows in row_ranges for row in rows]
        return [banks.count(bank) / len(banks) for bank in range(BUFFER_BANKS)]


class ArrayBankReads:
    """The matrix engine's reads of the buffer, which have priority over all others.

    `reads` counts the banks that it reads: one for an aligned row of activations, else two.
    """

    def __init__(self) -> None:
        self.reads = EventCounter()
        self._start_cycles: list[float] = []
        self._distributions: list[BankDistribution] = []

    def begin_product(self, distribution: BankDistribution, cycle: float) -> None:
        self._start_cycles.append(cycle)
        self._distributions.append(distribution)

    def distribution_at(self, cycle: float) -> BankDistribution:
        """The distribution of the product that is running in `cycle`."""
        return self._distributions[max(bisect_left(self._start_cycles, cycle) - 1, 0)]


class BankConflicts:
    """Counts the array's reads that would hit the bank which another reader needs."""

    def __init__(self, array: ArrayBankReads, reader: BankDistribution) -> None:
        self._array, self._reader = array, reader
        self._same_bank_chances: dict[BankDistribution, float] = {}

    def count_during(self, start: float, end: float) -> float:
        """The expected number of them from cycle `start` to cycle `end`."""
        if not (reads := self._array.reads.count_during(start, end)):
            return 0
        if (product := self._array.distribution_at(end)) not in self._same_bank_chances:
            shares = zip(product.shares, self._reader.shares, strict=True)
            self._same_bank_chances[product] = sum(array * reader for array, reader in shares)
        return reads * self._same_bank_chances[product]
