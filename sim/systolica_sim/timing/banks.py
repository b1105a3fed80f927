"""How often a reader of the buffer needs a bank that the array is reading."""

from bisect import bisect_left
from functools import cached_property

from systolica_hdl.config import BUFFER_BANKS, Config
from systolica_hdl.isa import Instruction, geometry
from systolica_hdl.isa.footprint import footprint

from .events import Tally

_EVEN_FROM_ROWS = 8 * BUFFER_BANKS
"""So many rows are taken to fill the banks evenly."""


class Spread:
    """Where an instruction's reads fall, if it reads all rows in their range equally often."""

    def __init__(self, op: Instruction, config: Config) -> None:
        self._op, self._config = op, config

    @cached_property
    def shares(self) -> list[float]:
        """Each bank's. Few instructions ever compete, so this is found late."""
        size = self._config.row_bytes
        spans = [
            range(max(region.start, 0) // size, -(-(region.stop - 1) // size) + 1)
            for region in footprint(self._op, self._config)[0]
            if region.key == "buffer"
        ]
        if not 0 < sum(map(len, spans)) < _EVEN_FROM_ROWS:
            return [1 / BUFFER_BANKS] * BUFFER_BANKS
        banks = [geometry.buffer_bank(row) for span in spans for row in span]
        return [banks.count(bank) / len(banks) for bank in range(BUFFER_BANKS)]


class ArrayBanks:
    """`reads` counts the banks that the array reads: one for an aligned row, else two."""

    def __init__(self) -> None:
        self.reads = Tally()
        self._starts: list[float] = []
        self._spreads: list[Spread] = []

    def begin(self, spread: Spread, cycle: float) -> None:
        self._starts.append(cycle)
        self._spreads.append(spread)

    def spread_at(self, cycle: float) -> Spread:
        return self._spreads[max(bisect_left(self._starts, cycle) - 1, 0)]


class Clashes:
    """The array's reads of the bank that one access of a reader needs."""

    def __init__(self, array: ArrayBanks, reader: Spread) -> None:
        self._array, self._reader = array, reader
        self._chances: dict[Spread, float] = {}

    def during(self, start: float, end: float) -> float:
        if not (reads := self._array.reads.during(start, end)):
            return 0
        if (product := self._array.spread_at(end)) not in self._chances:
            shares = zip(product.shares, self._reader.shares, strict=True)
            self._chances[product] = sum(array * reader for array, reader in shares)
        return reads * self._chances[product]
