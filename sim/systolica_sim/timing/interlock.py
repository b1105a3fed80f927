"""The timing of `vector_overlap`: how long an `activate`'s reads wait for earlier results."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterator

from systolica_hdl.config import Config
from systolica_hdl.isa import Activate, Function, Space, Vectors, geometry, latency

from .events import EventCounter, Timed, Wait

_WRITTEN_TO_READ_CYCLES = latency.INTERLOCK_CYCLES - 1
"""From a result counting as written, a cycle after its write, to a read that waited for it."""


class _Walk:
    """The vectors of one operand, in the order of the loops, and the range that they cover."""

    def __init__(self, op: Activate, vectors: Vectors, config: Config, reduced: int = 0) -> None:
        counts = (*op.counts, geometry.group_count(op.width, config))
        loops = list(zip(counts, (*vectors.strides, vectors.group_stride), strict=True))
        self.space, self._loops = vectors.space, loops[reduced:]
        self._start = vectors.address + sum((n - 1) * stride for n, stride in loops[:reduced])
        self.count = math.prod(counts[reduced:])
        self._last_group = self.count - self.count // counts[-1]
        lanes = min(op.width, config.lanes), (op.width - 1) % config.lanes + 1
        in_buffer = vectors.space == Space.BUFFER
        self._size, self._last_size = (n * vectors.element.bytes if in_buffer else 1 for n in lanes)

        below = [min(0, (n - 1) * stride) for n, stride in self._loops]
        above = [max(0, (n - 1) * stride) for n, stride in self._loops]
        self.low = self._start + sum(below)
        self.rising = all(
            n == 1 or stride >= sum(above[:k]) + self._size
            for k, (n, stride) in enumerate(self._loops)
        )
        self.high = self._start + sum(above) + (self._last_size if self.rising else self._size) - 1

    def address(self, number: int) -> int:
        address = self._start
        for count, stride in self._loops:
            number, index = divmod(number, count)
            address += index * stride
        return address

    def last_unit(self, number: int) -> int:
        size = self._last_size if number >= self._last_group else self._size
        return self.address(number) + size - 1


class InterlockModel:
    """Follows the results of the instructions that may still be in the lanes, as the chip does.

    `written` counts the results of all instructions.
    """

    def __init__(self, config: Config, written: EventCounter) -> None:
        self._config, self._written = config, written
        # Each with the count of results before its first.
        self._draining = deque[tuple[_Walk, int]](maxlen=latency.VECTOR_DRAINING_INSTRUCTIONS)
        self._results = 0

    def release(self, op: Activate, fetched: float) -> Timed:
        """The cycle in which `op`, whose last read was in cycle `fetched`, lets the next start."""
        room = 0.0
        if len(self._draining) == self._draining.maxlen:
            oldest, before = self._draining[0]
            room = yield from self._written.wait_for(before + oldest.count)
        results = _Walk(op, op.result, self._config, geometry.reduced_loops(op))
        self._draining.append((results, self._results))
        self._results += results.count
        return max(fetched, room) + 1

    def stalls(self, op: Activate, now: float) -> Generator[Wait, None, list[float]]:
        """For `op`'s first results, the earliest cycle of each one's last read, if reading starts
        after cycle `now`. The list ends with the last result that has to wait."""
        written = self._written.count_at(now - _WRITTEN_TO_READ_CYCLES)
        draining = [each for each in self._draining if each[1] + each[0].count > written]
        if not draining:
            return []
        operands = [(v, _Walk(op, v, self._config)) for v in geometry.input_operands(op)[::-1]]
        suspects = [each for each in draining if self._may_read(op, operands, each[0])]
        if not suspects:
            return []
        newest, before = suspects[-1]
        drained = yield from self._written.wait_for(before + newest.count)
        per_result = math.prod(op.counts[: geometry.reduced_loops(op)])
        last_reads, waiting_results = list[float](), 0
        for iteration in range(operands[0][1].count):
            result = iteration // per_result
            for space, address in self._reads(op, operands, iteration):
                now += 1
                for results, before in suspects:
                    ready = yield from self._readable(op, space, address, results, before)
                    if ready > now:
                        now, waiting_results = ready, result + 1
            beats_left = (per_result - 1 - iteration % per_result) * self._beats(operands)
            last_reads[result:] = [now + beats_left]
            if now > drained + _WRITTEN_TO_READ_CYCLES:
                break
        return last_reads[:waiting_results]

    def _beats(self, operands: list[tuple[Vectors, _Walk]]) -> int:
        return sum(geometry.operand_beats(vectors, self._config) for vectors, _ in operands)

    def _may_read(
        self, op: Activate, operands: list[tuple[Vectors, _Walk]], results: _Walk
    ) -> bool:
        """A quick test by whole ranges, which spares most instructions a walk over their reads."""
        if results.space == Space.TABLE:
            return op.function == Function.LOOKUP
        config = self._config
        ranges = [(walk.space, walk.low, walk.high) for _, walk in operands]
        if op.channels:
            size = geometry.group_count(op.width, config) * op.block.size(config.lanes)
            ranges.append((Space.BUFFER, op.channel_address, op.channel_address + size))
        margin = max(4 * config.lanes, config.row_bytes) if results.space == Space.BUFFER else 0
        return any(
            space == results.space and low <= results.high and results.low <= high + margin
            for space, low, high in ranges
        )

    def _reads(
        self, op: Activate, operands: list[tuple[Vectors, _Walk]], iteration: int
    ) -> Iterator[tuple[Space, int]]:
        """The memory and the address of each beat of an iteration, in order."""
        config = self._config

        def beats(address: int, element_bytes: int) -> Iterator[tuple[Space, int]]:
            count = geometry.vector_beats(element_bytes, config)
            for beat in reversed(range(count)):
                yield Space.BUFFER, address + beat * config.lanes * element_bytes // count

        group, within = divmod(iteration, math.prod(op.counts))
        if not within:
            address = op.channel_address + group * op.block.size(config.lanes)
            for size in op.block.term_bytes:
                yield from beats(address, size)
                address += size * config.lanes
        for vectors, walk in operands:
            if vectors.space == Space.BUFFER and not vectors.broadcast:
                yield from beats(walk.address(iteration), vectors.element.bytes)
            else:
                yield from [(vectors.space, walk.address(iteration))] * config.vector_parts

    def _readable(
        self, op: Activate, space: Space, address: int, results: _Walk, before: int
    ) -> Timed:
        """The first cycle in which `results` do not stand in the way of a read of `address`."""
        needed = results.count
        if results.space != Space.TABLE:
            last = address + (self._config.row_bytes - 1 if space == Space.BUFFER else 0)
            if space != results.space or last < results.low or address > results.high:
                return 0
            if results.rising:
                needed = bisect_left(range(results.count), last, key=results.last_unit)
        written = yield from self._written.wait_for(before + min(needed + 1, results.count))
        return written + _WRITTEN_TO_READ_CYCLES
