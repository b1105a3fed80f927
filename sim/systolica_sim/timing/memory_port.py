"""The timing of a port to external memory: its AXI managers, and the memory behind them."""

import math
from collections.abc import Iterator

from systolica_hdl.config import Config
from systolica_hdl.isa import geometry, latency

from .events import EventCounter, Process, Timed

CREDIT_CYCLES = 2
"""From a place in a FIFO becoming free to its producer using it: a cycle to count the credit, and
a cycle to act on the count."""
MAX_TRAIN_BEATS = 128
"""The most beats of consecutive bursts that are timed as one train (see `trains.py`)."""
_RECENT_CYCLES = 256
_SHARED_FROM_CYCLES = _RECENT_CYCLES / 8
"""A port counts as shared if other readers have used it for more than this of the recent cycles."""


def burst_lengths(offset: int, size: int, width_bytes: int, max_beats: int) -> Iterator[int]:
    """The beats in each burst of `size` bytes. No burst crosses a multiple of `max_beats`."""
    beat, end = offset // width_bytes, geometry.ceil_div(offset + size, width_bytes)
    while beat < end:
        beats = min(end - beat, max_beats - beat % max_beats)
        yield beats
        beat += beats


class PortReader:
    """One reader of a port: instruction fetch, the load engine or weight fetch.

    `granted` counts its requests that have gone to the memory, and `arrived` the beats that have
    come back. It has at most one request pending.
    """

    def __init__(self, port: "ExternalPort") -> None:
        self.granted, self.arrived = EventCounter(), EventCounter()
        self.pending_beats = self.pending_bursts = 0
        self._port, self._requests = port, 0

    def request(self, beats: int, offered: float, bursts: int = 1) -> Timed:
        """From cycle `offered` on, ask for `beats`, in one burst or in a train of several. Returns
        the cycle in which the port accepted the first burst."""
        accepted = max(offered, (yield from self.last_grant()) + 1)
        yield accepted + 1
        self.pending_beats, self.pending_bursts = beats, bursts
        self._requests += 1
        self._port.requests.add(1, accepted + 1)
        return accepted

    def last_grant(self) -> Timed:
        """The cycle in which the latest request's last burst goes to the memory."""
        return self.granted.wait_for(self._requests)


class ExternalPort:
    """Readers are served round-robin, a quantum of beats each. Writes alternate with
    reads beat by beat."""

    def __init__(
        self, config: Config, width_bytes: int, bytes_per_cycle: float, latency_cycles: int
    ) -> None:
        self.width_bytes, self.burst_beats = width_bytes, config.burst_beats
        self.requests = EventCounter()
        self.beats_read, self.beats_written = EventCounter(), EventCounter()
        self._bursts_read = EventCounter()
        self._readers: list[PortReader] = []
        self._beat_cycles = max(1, width_bytes / bytes_per_cycle)
        self._burst_cycles = config.memory_burst_cycles
        self._memory_cycles = latency_cycles
        self._max_beats_in_flight = config.reads_in_flight
        self._max_bursts_in_flight = latency.bursts_in_flight(config)
        self._last_read_cycle = self._last_write_cycle = self._displaced_beats = 0.0

    def add_reader(self) -> PortReader:
        self._readers.append(PortReader(self))
        return self._readers[-1]

    def longest_train(self, reader: PortReader, cycle: float) -> tuple[int, int]:
        """The most beats and the most bursts that `reader` should request at once, in `cycle`.

        A train must fit in flight, and on a shared port it must not exceed one reader's share.
        """
        if self._memory_cycles > self._max_beats_in_flight * self._beat_cycles:
            return 1, 1  # each burst waits for an earlier one's answer, so its own time matters
        recently = cycle - _RECENT_CYCLES, math.inf
        others = self.beats_read.count_during(*recently) - reader.arrived.count_during(*recently)
        shared = others * self._beat_cycles > _SHARED_FROM_CYCLES
        beats = latency.READ_QUANTUM_BEATS if shared else MAX_TRAIN_BEATS
        return min(beats, self._max_beats_in_flight), self._max_bursts_in_flight

    def arbitrate_reads(self) -> Process:
        """Grant the readers' requests, round-robin."""
        served = current = beats_of_current = 0
        granted = 0.0
        while True:
            served += 1
            requested = yield from self.requests.wait_for(served)
            room = yield from self._room_in_flight(0, 0)
            granted = max(requested, room + CREDIT_CYCLES, granted + latency.BURST_INTERVAL_CYCLES)
            yield granted + 0.5  # after every request of that cycle
            while not self._readers[current].pending_beats:
                current = (current + 1) % len(self._readers)
            reader = self._readers[current]
            beats, reader.pending_beats = reader.pending_beats, 0
            shares, beats_of_current = divmod(beats_of_current + beats, latency.READ_QUANTUM_BEATS)
            current = (current + min(shares, reader.pending_bursts)) % len(self._readers)
            granted = yield from self._read(reader, beats, reader.pending_bursts, granted)

    def _read(self, reader: PortReader, beats: int, bursts: int, granted: float) -> Timed:
        """Time a request whose first burst is `granted`. Returns the cycle of its last's grant."""
        beat_cycles = self._beat_cycles
        first = max(
            self._first_beat(granted), self._last_read_cycle + beat_cycles + self._burst_cycles
        )
        span = self._train_cycles(beats, bursts)
        # Writes that are already timed take turns with these beats.
        span += (
            min(beats, self.beats_written.count_during(first - 1, first - 1 + span)) * beat_cycles
        )
        self._last_read_cycle = first + span - beat_cycles
        if bursts > 1:  # a train ends no sooner than its last burst, which waits for room too
            burst_beats = beats / bursts
            earlier_bursts = min(bursts, self._max_bursts_in_flight) - 1
            room = yield from self._room_in_flight(beats - burst_beats, earlier_bursts)
            back_to_back = granted + (bursts - 1) * latency.BURST_INTERVAL_CYCLES
            granted = max(room + CREDIT_CYCLES, back_to_back)
            last = self._first_beat(granted) + (burst_beats - 1) * beat_cycles
            self._last_read_cycle = max(self._last_read_cycle, last)
            span = self._last_read_cycle - first + beat_cycles
        self.beats_read.add(beats, self._last_read_cycle, span)
        self._bursts_read.add(bursts, self._last_read_cycle, span)
        reader.arrived.add(beats, self._last_read_cycle + latency.AXI_MANAGER_CYCLES, span)
        reader.granted.add(1, granted)
        return granted

    def _train_cycles(self, beats: int, bursts: int) -> float:
        """From the first beat of consecutive bursts to the end of the last."""
        return beats * self._beat_cycles + (bursts - 1) * self._burst_cycles

    def _first_beat(self, granted: float) -> float:
        """The cycle in which an idle memory answers a burst."""
        return granted + latency.AXI_MANAGER_CYCLES + self._memory_cycles

    def _room_in_flight(self, untimed_beats: float, untimed_bursts: int) -> Timed:
        """The cycle from which one more burst can be in flight, behind those not yet counted."""
        beats = self.beats_read.total + untimed_beats + 1 - self._max_beats_in_flight
        bursts = self._bursts_read.total + untimed_bursts + 1 - self._max_bursts_in_flight
        room_for_beats = yield from self.beats_read.wait_for(beats)
        room_for_bursts = yield from self._bursts_read.wait_for(bursts)
        return max(room_for_beats, room_for_bursts - 1)

    def write(self, beats: int, bursts: int, first: float, last: float) -> float:
        """Write `beats` that become ready from cycle `first` to cycle `last`. Returns the cycle of
        the memory's response."""
        first = max(first, self._last_write_cycle + self._beat_cycles + self._burst_cycles)
        own_cycles = self._train_cycles(beats, bursts)
        # Reads that are already timed keep their times, and later ones are delayed instead.
        reads = min(beats, self.beats_read.count_during(first - 1, first - 1 + own_cycles))
        # The gap that this leaves among the reads is not idle: the displaced beats move in it.
        if first > self._last_read_cycle:
            self._displaced_beats = 0
        displaced = min(beats - reads, self._displaced_beats)
        self._displaced_beats += reads - displaced
        interleaved_cycles = (reads + displaced) * self._beat_cycles
        if interleaved_cycles:
            self._last_read_cycle += interleaved_cycles + bursts * self._burst_cycles
        end = max(last, first + own_cycles + interleaved_cycles - self._beat_cycles)
        self._last_write_cycle = end
        self.beats_written.add(beats, end, end - first + 1)
        return end + self._memory_cycles
