"""A memory port: its read manager, and the memory behind it."""

import math
from collections.abc import Iterator

from systolica_hdl.config import Config
from systolica_hdl.isa import latency

from .events import Process, Tally, Timed

MAX_TRAIN_BEATS = 128
"""The most beats of consecutive bursts that are timed as one."""
_RECENT_CYCLES = 256


def cut(
    offset: int, size: int, width_bytes: int, most: int = latency.MAX_BURST_BEATS
) -> Iterator[int]:
    """The beats of each burst that a run of bytes is cut into."""
    beat, end = offset // width_bytes, -(-(offset + size) // width_bytes)
    while beat < end:
        beats = min(end - beat, most - beat % most)
        yield beats
        beat += beats


class Reader:
    """One client of a port. `arrived` counts the beats that have reached it."""

    def __init__(self, port: "Port") -> None:
        self.arrived = Tally()
        self.granted = Tally()
        self.wanted_beats = self.wanted_bursts = 0
        self._port, self._asked = port, 0

    def request(self, beats: int, offered: float, bursts: int = 1) -> Timed:
        """Ask for `beats`, in one burst or in a train of several short ones. Returns the cycle in
        which the port took the first request."""
        taken = max(offered, (yield from self.last_grant()) + 1)
        yield taken + 1
        self.wanted_beats, self.wanted_bursts = beats, bursts
        self._asked += 1
        self._port.requests.add(1, taken + 1)
        return taken

    def last_grant(self) -> Timed:
        """The cycle in which the last burst that was asked for goes to the memory."""
        return self.granted.reach(self._asked)


class Port:
    """Readers take turns of 16 beats, and writes alternate with reads beat by beat."""

    def __init__(self, config: Config, width_bytes: int, rate: float) -> None:
        self.width_bytes = width_bytes
        self.readers: list[Reader] = []
        self.requests, self.read, self.written = Tally(), Tally(), Tally()
        self._beat_cycles = max(1, width_bytes / rate)
        self._latency, self._in_flight = config.memory_latency_cycles, config.reads_in_flight
        self._most_bursts, self._answered_bursts = max(2, config.reads_in_flight // 2), Tally()
        self._reads_end = self._writes_end = 0.0

    def reader(self) -> Reader:
        self.readers.append(Reader(self))
        return self.readers[-1]

    def longest_train(self, reader: Reader, cycle: float) -> tuple[int, int]:
        """The most beats and bursts that `reader` should ask for at once, from `cycle` on.

        They must fit in one turn while other readers need their share, and always in flight.
        """
        if self._latency > self._in_flight * self._beat_cycles:
            return 1, 1  # each burst waits for an earlier one's answer, so its own time matters
        since = cycle - _RECENT_CYCLES
        others = self.read.during(since, math.inf) - reader.arrived.during(since, math.inf)
        shared = others * self._beat_cycles > _RECENT_CYCLES / 8
        beats = latency.MAX_BURST_BEATS if shared else MAX_TRAIN_BEATS
        return min(beats, self._in_flight), self._most_bursts

    def manage_reads(self) -> Process:
        served = turn = turn_beats = 0
        granted = 0.0
        while True:
            served += 1
            asked = yield from self.requests.reach(served)
            room = yield from self._room(0, 0)
            granted = max(asked, room + 2, granted + latency.BURST_INTERVAL_CYCLES)
            yield granted + 0.5  # after every request of that cycle
            while not self.readers[turn].wanted_beats:
                turn = (turn + 1) % len(self.readers)
            reader = self.readers[turn]
            beats, bursts, reader.wanted_beats = reader.wanted_beats, reader.wanted_bursts, 0
            passed, turn_beats = divmod(turn_beats + beats, latency.MAX_BURST_BEATS)
            turn = (turn + passed) % len(self.readers)

            first = max(
                granted + latency.AXI_MANAGER_CYCLES + self._latency,
                self._reads_end + self._beat_cycles,
            )
            self._reads_end = first + (beats - 1) * self._beat_cycles
            span = beats * self._beat_cycles
            if bursts > 1:  # a train ends no sooner than its last burst, which waits for room too
                each = beats / bursts
                room = yield from self._room(beats - each, min(bursts, self._most_bursts) - 1)
                granted = max(room + 2, granted + (bursts - 1) * latency.BURST_INTERVAL_CYCLES)
                last = (
                    granted
                    + latency.AXI_MANAGER_CYCLES
                    + self._latency
                    + (each - 1) * self._beat_cycles
                )
                self._reads_end = max(self._reads_end, last)
                span = self._reads_end - first + self._beat_cycles
            self.read.add(beats, self._reads_end, span)
            self._answered_bursts.add(bursts, self._reads_end, span)
            reader.arrived.add(beats, self._reads_end + latency.AXI_MANAGER_CYCLES, span)
            reader.granted.add(1, granted)

    def _room(self, beats: float, bursts: int) -> Timed:
        """When one more burst can be in flight, after these that are not yet timed."""
        read, answered = self.read, self._answered_bursts
        for_beats = yield from read.reach(read.total + beats + 1 - self._in_flight)
        for_bursts = yield from answered.reach(answered.total + bursts + 1 - self._most_bursts)
        return max(for_beats, for_bursts - 1)

    def write(self, beats: int, first: float, last: float) -> float:
        """Send a burst whose beats are ready from `first` to `last`. Returns its answer's cycle."""
        first = max(first, self._writes_end + self._beat_cycles)
        alone = beats * self._beat_cycles
        # Reads that are already timed keep their times, and later ones make up for it.
        rivals = min(beats, self.read.during(first - 1, first - 1 + alone)) * self._beat_cycles
        self._reads_end += rivals
        self._writes_end = max(last, first + alone + rivals - self._beat_cycles)
        self.written.add(beats, self._writes_end, self._writes_end - first + 1)
        return self._writes_end + self._latency
