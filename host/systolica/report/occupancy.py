"""How much of an on-chip memory holds values that are still needed.

A unit is live from the start of the instruction that writes it until the last instruction that
reads that value retires. The trace does not say when in an instruction a unit is touched, so this
is an upper bound.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import Space
from systolica_hdl.isa.footprint import Region


class Access(NamedTuple):
    started: int
    retired: int
    reads: list[Region]
    writes: list[Region]


class Occupancy(NamedTuple):
    """A step function: from cycle `cycles[i]` on, `units[i]` of the memory's units are live."""

    cycles: list[int]
    units: list[int]


def occupancy(accesses: Sequence[Access], space: Space) -> Occupancy:
    """The live units of `space` over time. `accesses` are in program order."""

    def in_space(regions: list[Region]) -> list[Region]:
        return [region for region in regions if region.memory is space]

    # Times are kept as ranks, which index `change`.
    moments = sorted({0, *(cycle for each in accesses for cycle in (each.started, each.retired))})
    rank = {cycle: index for index, cycle in enumerate(moments)}
    change = np.zeros(len(moments), np.int64)
    extent = max(
        (r.stop for each in accesses for r in in_space(each.reads + each.writes)), default=0
    )
    # A unit that was never written is born and dies at the very end, so no read makes it live.
    born, dies = np.full((2, extent), len(moments) - 1, np.int32)

    def count(births: np.ndarray, deaths: np.ndarray) -> None:
        np.add.at(change, births, 1)
        np.add.at(change, np.maximum(births, deaths), -1)

    for access in accesses:
        started, retired = rank[access.started], rank[access.retired]
        for region in in_space(access.reads):
            units = region.view(dies)
            units[...] = np.maximum(units, retired)
        for region in in_space(access.writes):
            # A mask, as a region's loops may reach one unit several times.
            written = np.zeros(region.stop - region.start, bool)
            replace(region, start=0).view(written)[...] = True
            births, deaths = born[region.start : region.stop], dies[region.start : region.stop]
            count(births[written], np.minimum(deaths[written], started))
            births[written], deaths[written] = started, retired
    count(born, dies)
    steps = np.union1d([0], np.flatnonzero(change))
    return Occupancy(np.take(moments, steps).tolist(), change.cumsum()[steps].tolist())
