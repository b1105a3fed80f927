"""One of a chip's link ports, with both directions of the link."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..isa.links import MAX_RETRIES, RETRY_BITS
from ..parts.block import Block
from ..parts.pipeline import registered
from ..parts.streams import flow, stream_of
from .checksum import CHECKSUM_BITS, verify_checksum, with_checksum
from .delivery import Receiver, Transmitter, numbered_layout, status_layout


def link_pins(config: Config) -> wiring.Signature:
    """What a serializer carries to the other chip's `rx` and `rx_status`. It may damage or lose
    anything, but keeps the order. A status is sent in every cycle, and any of them will do."""
    packet = numbered_layout(8 * config.link_bytes, config.link_words).size + CHECKSUM_BITS
    status = status_layout(config.link_words).size + CHECKSUM_BITS
    return wiring.Signature(
        {
            "tx": Out(stream_of(packet)),
            "rx": In(flow(packet)),
            "tx_status": Out(status),
            "rx_status": In(status),
        }
    )


def words_port(config: Config) -> wiring.Signature:
    """A port as the engines see it."""
    words = stream_of(8 * config.link_bytes)
    return wiring.Signature({"sent": Out(words), "received": In(words), "dead": In(1)})


class LinkPort(Block):
    """Joins a transmitter and a receiver to the pins, adds checksums, and drops packets that fail
    theirs.

    The checksums cost 1 cycle in each direction. It accepts no word until it has heard from the
    other end. It is `dead` while that end has been silent for `MAX_RETRIES` times `retry_cycles`,
    or once its own retries have run out. Then it falls silent itself, so that both ends find out.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "pins": Out(link_pins(config)),
                "words": In(words_port(config)),
                "retry_cycles": In(RETRY_BITS),
                "retrying": Out(1),
            }
        )
        self._sizes = {"word_bits": 8 * config.link_bytes, "window": config.link_words}

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pins, words = self.pins, self.words
        m.submodules.transmitter = transmitter = Transmitter(**self._sizes)
        m.submodules.receiver = receiver = Receiver(**self._sizes)
        connect(m, receiver.o, flipped(words.received))

        free = ~pins.tx.valid | pins.tx.ready
        word = transmitter.o.payload.as_value()
        packet = with_checksum(m, platform, "tx", word, free & transmitter.o.valid)
        with m.If(free):
            m.d.sync += pins.tx.valid.eq(transmitter.o.valid)
        arrived, arrived_intact = verify_checksum(m, platform, "rx", pins.rx.payload, pins.rx.valid)
        status, status_intact = verify_checksum(m, platform, "rx_status", pins.rx_status, 1)
        own_status = with_checksum(m, platform, "tx_status", receiver.status.as_value(), 1)
        alive = registered(m, ~transmitter.dead, reset=True)
        m.d.comb += [
            receiver.i.valid.eq(arrived_intact),
            transmitter.status.valid.eq(status_intact),
            pins.tx_status.eq(Mux(alive, own_status, 0)),
        ]

        heard = Signal()
        silent_cycles = Signal(RETRY_BITS + MAX_RETRIES.bit_length())
        silent = silent_cycles > self.retry_cycles * MAX_RETRIES
        with m.If(transmitter.status.valid):
            m.d.sync += [heard.eq(1), silent_cycles.eq(0)]
        with m.Elif(~silent):
            m.d.sync += silent_cycles.eq(silent_cycles + 1)
        m.d.sync += words.dead.eq(silent | transmitter.dead)
        m.d.comb += [
            pins.tx.payload.eq(packet),
            transmitter.o.ready.eq(free),
            receiver.i.payload.eq(arrived),
            transmitter.status.payload.eq(status),
            transmitter.retry_cycles.eq(self.retry_cycles),
            transmitter.i.valid.eq(words.sent.valid & heard),
            transmitter.i.payload.eq(words.sent.payload),
            words.sent.ready.eq(transmitter.i.ready & heard),
            self.retrying.eq(transmitter.retrying),
        ]
        return m
