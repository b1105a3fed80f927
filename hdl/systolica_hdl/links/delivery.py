"""Reliable, in-order delivery over a lossy wire: go-back-N with credit-based flow control.

Sequence numbers wrap at twice the window, which is enough to tell a repeated word from a new one.
"""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..isa.links import MAX_RETRIES, RETRY_BITS
from ..parts.block import Block
from ..parts.pipeline import wire
from ..parts.ram import Ram
from ..parts.streams import fires, flow, stream_of


def numbered_layout(word_bits: int, window: int) -> data.StructLayout:
    return data.StructLayout({"word": word_bits, "number": window.bit_length()})


def status_layout(window: int) -> data.StructLayout:
    """How many words a receiver has accepted (its acknowledgement) and passed on (its credit)."""
    return data.StructLayout(dict.fromkeys(("accepted", "freed"), window.bit_length()))


def ahead(count: Value, of: Value) -> Value:
    """How far one sequence number is ahead of another, with wrap-around."""
    return (count - of)[: len(count)]


class Transmitter(Block):
    """Numbers and sends words, and keeps up to `window` of them until they are acknowledged.

    A word is offered 2 cycles after it enters, and then one a cycle. It stalls while the receiver
    has no room. After `retry_cycles` without a new acknowledgement it resends from the oldest word,
    and pulses `retrying`. After `MAX_RETRIES` of those in a row it is `dead`. Any `status` may be
    lost.
    """

    def __init__(self, *, word_bits: int, window: int) -> None:
        super().__init__(
            {
                "i": In(stream_of(word_bits)),
                "o": Out(stream_of(numbered_layout(word_bits, window))),
                "status": In(flow(status_layout(window))),
                "retry_cycles": In(RETRY_BITS),
                "retrying": Out(1),
                "dead": Out(1),
            }
        )
        self._word_bits, self._window = word_bits, window

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        window = self._window
        m.submodules.kept = kept = Ram(rows=window, word_bits=self._word_bits)
        written, following, accepted, freed = (
            Signal(window.bit_length(), name=name)
            for name in ("written", "following", "accepted", "freed")
        )
        has_credit = ahead(following, freed) < window
        free = wire(m, ~self.o.valid | self.o.ready)
        fetching = wire(m, free & (following != written) & has_credit)
        m.d.comb += [
            self.i.ready.eq(ahead(written, accepted) != window),
            kept.write_enable.eq(fires(self.i)),
            kept.write_row.eq(written),
            kept.write_data.eq(self.i.payload),
            kept.read_enable.eq(fetching),
            kept.read_row.eq(following),
        ]
        number = Signal.like(following, name="number", reset_less=True)
        m.d.comb += [self.o.payload.word.eq(kept.read_data), self.o.payload.number.eq(number)]
        m.d.sync += written.eq(written + fires(self.i))
        with m.If(free):
            m.d.sync += self.o.valid.eq(fetching)
        with m.If(fetching):
            m.d.sync += [number.eq(following), following.eq(following + 1)]
        self._acknowledge_or_retry(m, following, accepted, freed)
        return m

    def _acknowledge_or_retry(
        self, m: Module, following: Signal, accepted: Signal, freed: Signal
    ) -> None:
        """Follow the receiver's status. On a timeout, rewind `following`, the next word to send."""
        status = self.status.payload
        waited = Signal(RETRY_BITS)
        retries = Signal(range(MAX_RETRIES + 1))
        progress = wire(m, self.status.valid & (status.accepted != accepted))
        m.d.comb += [
            self.retrying.eq(~progress & ~self.dead & (waited > self.retry_cycles)),
            self.dead.eq(retries == MAX_RETRIES),
        ]
        m.d.sync += waited.eq(waited + 1)
        with m.If(progress | self.retrying | (following == accepted)):
            m.d.sync += waited.eq(0)
        with m.If(self.status.valid):
            m.d.sync += [accepted.eq(status.accepted), freed.eq(status.freed)]
        with m.If(progress):
            m.d.sync += retries.eq(0)
            # After a retry, words that were thought lost may turn out to have arrived.
            with m.If(ahead(status.accepted, accepted) > ahead(following, accepted)):
                m.d.sync += following.eq(status.accepted)
        with m.Elif(self.retrying):
            m.d.sync += [following.eq(accepted), retries.eq(retries + 1)]


class Receiver(Block):
    """Accepts the word with the next sequence number, drops any other, and offers it 2 cycles
    later.

    It buffers `window` words while `o` stalls, and relies on the transmitter to stay within its
    credit.
    """

    def __init__(self, *, word_bits: int, window: int) -> None:
        super().__init__(
            {
                "i": In(flow(numbered_layout(word_bits, window))),
                "o": Out(stream_of(word_bits)),
                "status": Out(status_layout(window)),
            }
        )
        self._word_bits, self._window = word_bits, window

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.held = held = Ram(rows=self._window, word_bits=self._word_bits)
        accepted, freed = self.status.accepted, self.status.freed
        free = wire(m, ~self.o.valid | self.o.ready)
        m.d.comb += [
            held.write_enable.eq(self.i.valid & (self.i.payload.number == accepted)),
            held.write_row.eq(accepted),
            held.write_data.eq(self.i.payload.word),
            held.read_enable.eq(free & (freed != accepted)),
            held.read_row.eq(freed),
            self.o.payload.eq(held.read_data),
        ]
        m.d.sync += [accepted.eq(accepted + held.write_enable), freed.eq(freed + held.read_enable)]
        with m.If(free):
            m.d.sync += self.o.valid.eq(held.read_enable)
        return m
