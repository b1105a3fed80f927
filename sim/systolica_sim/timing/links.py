"""The send and receive engines and the wires between them, a few words at a time."""

import itertools
from collections.abc import Iterator, Mapping

from systolica_hdl.config import Config
from systolica_hdl.isa import Engine, Link, Message, latency
from systolica_hdl.isa.links import link_words, word_cycles

from ..checker.steps import Step
from .contention import Ports, Rivals, contend
from .control import Queue
from .events import Process, Tally


class Wire:
    """One way of a link with no errors. Its tallies count words, as the sender knows of them."""

    def __init__(self, config: Config) -> None:
        self.written, self.arrived, self.accepted, self.freed = Tally(), Tally(), Tally(), Tally()
        self.window, self._word_cycles = config.link_words, word_cycles(config)
        self.way_back = config.link_latency_cycles + latency.LINK_STATUS_CYCLES
        self._way_there = config.link_latency_cycles + latency.RECEIVER_CYCLES
        self.batches: list[int] = []

    def carry(self) -> Process:
        sent, free = 0, 0.0
        for index in itertools.count():
            first = yield from self.written.reach(sent + 1)
            words = self.batches[index]
            last = yield from self.written.reach(sent := sent + words)
            credit = yield from self.freed.reach(sent - self.window)
            span = words * self._word_cycles
            start = max(free, first + latency.TRANSMITTER_CYCLES)
            free = max(
                start + span, max(last, credit) + latency.TRANSMITTER_CYCLES + self._word_cycles
            )
            self.arrived.add(words, free + self._way_there, span)
            self.accepted.add(words, free + self._way_there + self.way_back, span)


def batches(op: Message, config: Config) -> range:
    """The first word of each batch of a message."""
    return range(0, link_words(op.size, config), max(1, config.link_words // 4))


def _batch_words(op: Message, config: Config) -> Iterator[int]:
    firsts = batches(op, config)
    return (min(firsts.step, firsts.stop - at) for at in firsts)


def send(
    steps: list[Step], queues: list[Queue], wires: Mapping[Link, Wire], ports: Ports, config: Config
) -> Process:
    queue, read, handed = queues[Engine.SEND], 0.0, 0.0
    for step in steps:
        op = step.op
        assert isinstance(op, Message)
        read = max(read, (yield from queue.issue(step, queues)) + latency.MESSAGE_START_CYCLES)
        if op.link not in wires:
            return
        wire = wires[op.link]
        array = ports.array_rival(op, ports.banks(op.address, [config.link_bytes]))
        readers = ports.vector_reads, ports.weight_reads, ports.store_reads
        rivals: Rivals = [array, *((reads, 1) for reads in readers)]
        for words in _batch_words(op, config):
            read = yield from contend(
                max(read, handed - latency.SEND_FIFO_WORDS), words, rivals, late=True
            )
            room = yield from wire.accepted.reach(wire.written.total + words - wire.window)
            earliest = max(handed, wire.way_back + latency.LINK_UP_CYCLES) + words
            handed = max(read + latency.SEND_WORD_CYCLES, earliest, room + 1)
            wire.batches.append(words)
            wire.written.add(words, handed, words)
        queue.released = max(read, handed - latency.SEND_FIFO_WORDS) - 1
        queue.retired.add(1, handed)


def receive(
    steps: list[Step], queues: list[Queue], wires: Mapping[Link, Wire], ports: Ports, config: Config
) -> Process:
    queue, now = queues[Engine.RECEIVE], 0.0
    rivals: Rivals = [(ports.load_writes, 1), (ports.vector_writes, 1)]
    for step in steps:
        op = step.op
        assert isinstance(op, Message)
        now = max(now, (yield from queue.issue(step, queues)) + latency.MESSAGE_START_CYCLES)
        if op.link not in wires:
            return
        wire = wires[op.link]
        for words in _batch_words(op, config):
            before = max(now, (yield from wire.arrived.reach(wire.freed.total + 1)))
            now = yield from contend(before, words, rivals, late=True)
            if now <= (last := (yield from wire.arrived.reach(wire.freed.total + words))):
                now = yield from contend(last, 1, rivals, late=True)
            wire.freed.add(words, now + wire.way_back, now - before)
        queue.released = now - 1
        queue.retired.add(1, now + 1)
