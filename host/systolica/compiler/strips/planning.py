"""The choice of groups, and of their strips' height, with the fewest estimated cycles in all."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from systolica_hdl.isa import Segment

from ...ir import Tensor
from .. import timing
from ..kernels.ir import size_bytes
from ..memory.allocation import allocate, arena_limit
from . import cost
from .groups import Dataflow, Group, groups_ending_at, lay_out, paces

MARGIN = 1 / 64
"""A group is charged this share more than its estimate, so that a doubtful one is declined."""
HANDOVER_LATENCIES = 6
"""Each end of a group also idles the chip for about half this many memory latencies, since its
arena takes bytes that the kernels beside it use."""
REACH = 4
"""Each kernel of a group is at most this many kernels from one that uses a spilled tensor."""
MOST_STRIPS = 4096
"""Of a group's kernels together. Each becomes a kernel of its own, which takes time to compile."""


class Plan(NamedTuple):
    """A group, with the `moved` inputs and outputs that it loads and stores in strips, and the
    offset of each window in an arena of `size` bytes."""

    group: Group
    moved: set[Tensor]
    offsets: dict[Tensor, int]
    size: int


class Planner:
    """Prices kernels and groups against the placement that the program has without strips."""

    def __init__(self, flow: Dataflow) -> None:
        self.flow, self.program, self.config = flow, flow.program, flow.program.config
        places = allocate(self.program).places
        holders = [tensor for tensor in places if tensor not in self.program.aliases]
        self.external = {x for x in holders if places[x].segment is not None}
        self.spilled = {x for x in holders if places[x].segment == Segment.WORK}
        self.spilled -= self.program.state_tensors
        self.resident = [x for x in holders if x not in self.external]
        self._cost = cache(lambda at: cost.KernelCost(self.program.kernels[at], self.config))
        self._work = cache(lambda at, strips: self._cost(at).in_strips(strips))
        self._live = cache(self._resident_at)

    def plans(self) -> list[Plan]:
        """The cheapest way to cut the kernels into groups and single ones, by dynamic programming.

        `least[n]` is the cycles of the first n kernels, and `chosen[n]` the group at their end.
        """
        flow = self.flow
        users = {at for x in self.spilled for at in (*flow.writers[x], *flow.readers.get(x, ()))}
        near = {at + more for at in users for more in range(-REACH, REACH + 1)}
        if not near:
            return []
        least, chosen = [0.0], dict[int, Plan]()
        for last in range(len(self.program.kernels)):
            least.append(least[-1] + self._alone(last))
            for group in self._groups(last, near):
                priced = self._priced(group, least[-1] - least[group.first])
                if priced:
                    least[-1], chosen[last + 1] = least[group.first] + priced[0], priced[1]
        plans, count = list[Plan](), len(self.program.kernels)
        while count:
            if count in chosen:
                plans.insert(0, chosen[count])
            count = chosen[count].group.first if count in chosen else count - 1
        return plans

    def _groups(self, last: int, near: set[int]) -> Iterator[Group]:
        """The groups worth pricing. Strips get shorter only while room is short."""
        rows, room = self.flow.rows(last) if last in near else None, arena_limit(self.config)
        for pace in paces(rows.writes.holder) if rows else ():
            wanted = 0
            for group in groups_ending_at(self.flow, last, pace):
                if group.first not in near:
                    break
                around = self._live(group.first) | self._live(last)
                sizes = (window.size for window in group.windows.values())
                wanted = max(wanted, sum(sizes) + sum(map(size_bytes, around)))
                strips = sum(member.strips for member in group.members)
                if group.least_bytes > room or strips > MOST_STRIPS:
                    break
                yield group
            if wanted < room / 2:
                return

    def _alone(self, at: int) -> float:
        kernel = self.program.kernels[at]
        loaded = cost.moved_bytes(kernel.inputs, self.external, self.program)
        stored = cost.moved_bytes([kernel.output], self.external, self.program)
        return cost.with_transfers(self._work(at, 1), loaded, stored, self.config).elapsed

    def _resident_at(self, at: int) -> set[Tensor]:
        """The tensors that are in the buffer while a kernel runs, if there are no strips."""
        writers, readers = self.flow.writers, self.flow.readers
        return {x for x in self.resident if writers[x][0] <= at <= readers.get(x, writers[x])[-1]}

    def _priced(self, group: Group, to_beat: float) -> tuple[float, Plan] | None:
        """The cycles and the plan of `group`, if it fits and takes fewer than `to_beat`.

        Whole tensors that are in its way leave the buffer, the largest first.
        """
        inner = group.inner
        if self.spilled.isdisjoint(inner):
            return None
        members = enumerate(group.members, group.first)
        computing = cost.in_turn(self._work(at, member.strips) for at, member in members)
        if computing.elapsed >= to_beat:
            return None
        blocks = sum(self._cost(at).block_bytes for at in range(group.first, group.last + 1))
        around = self._live(group.first) | self._live(group.last)
        staying = sorted(around - {*inner}, key=lambda x: (size_bytes(x), self.flow.writers[x]))
        evicted = set[Tensor]()
        while True:
            ends = group.inputs | group.outputs
            outside = {x for x in ends if x in self.external or x in evicted}
            cycles = self._cycles(group, computing, outside, evicted)
            if cycles >= to_beat:
                return None
            moved = outside & group.windows.keys()
            offsets, size = lay_out(group, moved, self.flow)
            if size + blocks + sum(map(size_bytes, staying)) <= arena_limit(self.config):
                return cycles, Plan(group, moved, offsets, size)
            if not staying or size + blocks > arena_limit(self.config):
                return None
            evicted.add(staying.pop())

    def _cycles(
        self, group: Group, work: cost.Work, outside: set[Tensor], evicted: set[Tensor]
    ) -> float:
        """The group's `work` with its copies and transfers, and what other kernels lose by it."""
        config, rate = self.config, timing.port_rate(self.config)
        copies = (group.windows[x].copies for x in (*group.inner, *outside & group.windows.keys()))
        size, count = map(sum, zip(*copies, strict=True))
        work = cost.in_turn([work, cost.halo_copies(size, count, config)])
        loaded = sum(map(size_bytes, outside & group.inputs))
        stored = sum(map(size_bytes, outside & group.outputs))
        first_and_last = (loaded + stored) / rate / group.steps  # these transfers overlap nothing
        trips = sum(size_bytes(x) * (1 if x in outside else 2) for x in evicted)
        elapsed = cost.with_transfers(work, loaded, stored, config).elapsed
        elapsed += first_and_last / 2 + HANDOVER_LATENCIES * timing.memory_latency(config)
        return elapsed * (1 + MARGIN) + trips / rate
