"""The granularity at which accesses to memory are tracked.

A *grain* is a granule of a segment: the largest number of bytes that divides every start, length
and stride with which a program accesses it. Shadow memory then needs an entry for each grain and
not for each byte, which is far less for a large tensor.
"""

import math
from collections.abc import Iterable, Mapping

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Instruction, ReadWeights, Segment, Space, Transfer
from systolica_hdl.isa.footprint import Region, capacity, footprint

MAX_GRAINS = 1 << 29
"""The most grains in a segment that the chip can write."""


class Grains:
    """A program's granularity in each memory that the chip can write, by its `Region.key`.

    `size` is a grain's size in the memory's units, and `count` the number of grains in the memory.
    In the on-chip memories a grain is one unit.
    """

    def __init__(
        self, program: Iterable[Instruction], sizes: Mapping[Segment, int], config: Config
    ) -> None:
        divisors = {segment.name.lower(): 0 for segment in Segment if segment.writable}
        for op in program:
            if isinstance(op, Transfer | ReadWeights) and op.segment.writable:
                reads, writes = footprint(op, config)
                for region in (r for r in (*reads, *writes) if r.key in divisors):
                    run = region.counts[0] if region.strides[:1] == (1,) else 1
                    edges = region.start, run, *region.strides[1:]
                    divisors[region.key] = math.gcd(divisors[region.key], *edges)
        self.size = {space.name.lower(): 1 for space in Space}
        self.count = {space.name.lower(): capacity(space, config) for space in Space}
        for key, size in divisors.items():
            total = sizes[Segment[key.upper()]]
            self.size[key] = size or max(total, 1)
            self.count[key] = -(-total // self.size[key])
            if self.count[key] > MAX_GRAINS:
                raise SystolicaError(
                    f"the {key} segment's {total:,} bytes move in pieces of {size}, and the limit "
                    f"is {MAX_GRAINS:,} pieces; use a smaller batch, or rows of a multiple of 4 "
                    "bytes"
                )

    def of(self, region: Region) -> Region:
        """`region` with its addresses in grains. It is one of the program's, or a whole memory."""
        if (size := self.size[region.key]) == 1 or not region.counts:
            return region
        counts = -(-region.counts[0] // size), *region.counts[1:]
        strides = 1, *(stride // size for stride in region.strides[1:])
        return Region(region.memory, region.start // size, counts, strides)
