"""A link delivers each word once and in order, and never overruns its receiver.

The wire holds one word and one status. It may keep either for any time, or lose it, which is also
what a port does with one whose checksum fails. Retries may come at any time.
"""

from amaranth import Signal
from amaranth.asserts import AnySeq

from systolica_hdl.links.delivery import ahead
from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug, Ledger
from tests.formal.solver import Proof

WINDOW = 2


def link(h):
    m, source = h.m, h.source("links.delivery")
    tx, rx = (kind(word_bits=2, window=WINDOW) for kind in (source.Transmitter, source.Receiver))
    near, far = h.place(tx, "tx"), h.place(rx, "rx")
    carrying, arrives = Signal(), h.wire(AnySeq(1))
    packet, status = Signal.like(tx.o.payload), Signal.like(rx.status)
    m.d.comb += [
        tx.o.ready.eq(arrives),
        rx.i.valid.eq(carrying & arrives & AnySeq(1)),
        rx.i.payload.eq(packet),
        tx.status.payload.eq(status),
    ]
    with m.If(arrives):
        m.d.sync += [carrying.eq(tx.o.valid), packet.eq(tx.o.payload)]
    with m.If(AnySeq(1)):
        m.d.sync += status.eq(rx.status)

    ledger = Ledger(h, 2 * WINDOW + 1, fires(tx.i), tx.i.payload, fires(rx.o))
    count = rx.status.accepted
    held = h.wire(ahead(count, rx.status.freed))
    h.check(ledger.any & (rx.o.payload == ledger.head), when=rx.o.valid)
    h.check(held < WINDOW, when=far["held"].block.write_enable)
    h.check_held(rx.o.valid, rx.o.ready, rx.o.payload)
    h.cover(h.ever(tx.retrying) & h.ever(held == WINDOW) & fires(rx.o))

    # Everything is measured from the receiver's count.
    owed, unanswered = h.wire(ahead(near.written, count)), h.wire(ahead(count, near.accepted))
    spent, sent = h.wire(ahead(count, near.freed)), h.wire(ahead(near.following, near.accepted))
    told, told_free = (h.wire(ahead(count, each)) for each in (status.accepted, status.freed))
    h.lemma((owed + unanswered <= WINDOW) & (told <= unanswered) & (told <= told_free))
    h.lemma((held <= told_free) & (told_free <= spent) & (unanswered <= spent) & (spent <= WINDOW))
    h.lemma((sent <= owed + unanswered) & (sent + spent - unanswered <= WINDOW))
    slots = [(rx.o.valid, rx.o.payload)]
    for ram, first, length in (far["held"], rx.status.freed, held), (near["kept"], count, owed):
        slots += [(k < length, ram.block.rows[(first + k)[:1]]) for k in range(WINDOW)]
    ledger.lies_in(slots)
    for valid, each in (carrying, packet), (tx.o.valid, tx.o.payload):
        early = h.wire(ahead(each.number, count))
        is_right = each.word == ledger.entries[rx.o.valid + held + early]
        h.lemma((early < owed) & (early + spent < WINDOW) & is_right, when=valid & (early < WINDOW))
    first, second = (h.wire(ahead(each.number, count)) for each in (packet, tx.o.payload))
    both = carrying & tx.o.valid & (first < WINDOW) & (second >= WINDOW)
    h.lemma(first + 2 * WINDOW - second < WINDOW, when=both)


_BUGS = (
    Bug("credit_too_high", "links.delivery", "freed) < window", "freed) <= window"),
    Bug("takes_any_number", "links.delivery", " & (self.i.payload.number == accepted)", ""),
)

PROOFS = [Proof("link", link, 2, 14, _BUGS)]
