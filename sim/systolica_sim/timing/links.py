"""The timing of the send and receive engines and of the links, a batch of words at a time."""

import itertools
from collections.abc import Mapping

from systolica_hdl.config import Config
from systolica_hdl.isa import Link, Message, latency
from systolica_hdl.isa.links import link_words, word_cycles

from ..checker.dynamic import DynamicInstruction
from .contention import Contender, OnChipTraffic, contend
from .control import QueueModel
from .events import EventCounter, Process


class LinkModel:
    """One direction of a link that makes no errors.

    Each end buffers `window` words. The transmitter keeps a word until it is acknowledged, and
    sends one only if it has a credit for room at the receiver. The counters count words: `written`
    into the transmitter, `arrived` at the receiver, and `acknowledged` and `credited` as the
    transmitter learns of it.
    """

    def __init__(self, config: Config) -> None:
        self.written, self.arrived = EventCounter(), EventCounter()
        self.acknowledged, self.credited = EventCounter(), EventCounter()
        self.window, self._word_cycles = config.link_words, word_cycles(config)
        self._forward_cycles = config.link_latency_cycles + latency.RECEIVER_CYCLES
        self.return_cycles = config.link_latency_cycles + latency.LINK_STATUS_CYCLES
        self.batch_sizes: list[int] = []

    def transmit(self) -> Process:
        sent, wire_free = 0, 0.0
        for batch in itertools.count():
            first_written = yield from self.written.wait_for(sent + 1)
            words = self.batch_sizes[batch]
            sent += words
            last_written = yield from self.written.wait_for(sent)
            last_credited = yield from self.credited.wait_for(sent - self.window)
            span = words * self._word_cycles
            first_start = max(wire_free, first_written + latency.TRANSMITTER_CYCLES)
            last_start = max(last_written, last_credited) + latency.TRANSMITTER_CYCLES
            wire_free = max(first_start + span, last_start + self._word_cycles)
            arrived = wire_free + self._forward_cycles
            self.arrived.add(words, arrived, span)
            self.acknowledged.add(words, arrived + self.return_cycles, span)


def batch_words(config: Config) -> int:
    """Words that are timed together: so few that a batch never waits for its own credits."""
    return max(1, config.link_words // 4)


def _batch_sizes(op: Message, config: Config) -> list[int]:
    words, full = link_words(op.size, config), batch_words(config)
    return [min(full, words - first) for first in range(0, words, full)]


def send(
    instructions: list[DynamicInstruction],
    queue: QueueModel,
    links: Mapping[Link, LinkModel],
    traffic: OnChipTraffic,
    config: Config,
) -> Process:
    """The send engine. It stops for good at a message to a port that has no neighbour."""
    read = written = 0.0  # the cycles in which the latest word left the buffer, and the engine
    for instruction in instructions:
        op = instruction.op
        assert isinstance(op, Message)
        read = max(read, (yield from queue.issue(instruction)) + latency.MESSAGE_START_CYCLES)
        if op.link not in links:
            return
        link = links[op.link]
        contenders = [
            traffic.array_contender(op, traffic.banks_per_access(op.address, [config.link_bytes])),
            Contender(traffic.vector_reads),
            Contender(traffic.weight_reads),
            Contender(traffic.store_reads),
        ]
        for words in _batch_sizes(op, config):
            start = max(read, written - latency.SEND_FIFO_WORDS)
            read = yield from contend(start, words, contenders, lowest_priority=True)
            room = yield from link.acknowledged.wait_for(link.written.total + words - link.window)
            link_ready = max(written, link.return_cycles + latency.LINK_UP_CYCLES)
            written = max(read + latency.SEND_WORD_CYCLES, link_ready + words, room + 1)
            link.batch_sizes.append(words)
            link.written.add(words, written, words)
        queue.released = max(read, written - latency.SEND_FIFO_WORDS) - 1
        queue.retired.add(1, written)


def receive(
    instructions: list[DynamicInstruction],
    queue: QueueModel,
    links: Mapping[Link, LinkModel],
    traffic: OnChipTraffic,
    config: Config,
) -> Process:
    """The receive engine. It stops for good at a message from a port that has no neighbour."""
    now = 0.0
    contenders = [Contender(traffic.load_writes), Contender(traffic.vector_writes)]
    for instruction in instructions:
        op = instruction.op
        assert isinstance(op, Message)
        now = max(now, (yield from queue.issue(instruction)) + latency.MESSAGE_START_CYCLES)
        if op.link not in links:
            return
        link = links[op.link]
        for words in _batch_sizes(op, config):
            start = max(now, (yield from link.arrived.wait_for(link.credited.total + 1)))
            now = yield from contend(start, words, contenders, lowest_priority=True)
            last_arrived = yield from link.arrived.wait_for(link.credited.total + words)
            if now <= last_arrived:  # the link is the slower side
                now = yield from contend(last_arrived, 1, contenders, lowest_priority=True)
            link.credited.add(words, now + link.return_cycles, now - start)
        queue.released = now - 1
        queue.retired.add(1, now + 1)
