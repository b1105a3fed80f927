"""The AXI rules. The managers' clients may withdraw an offer at any time, as a reset makes them."""

from types import SimpleNamespace

from amaranth import Cat, Const, Mux, Signal

from systolica_hdl.config import Config
from systolica_hdl.interfaces.memory import burst_layout
from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug, Channel, Ledger, fifo_slots, skid_slots
from tests.formal.solver import Proof

WIDTH_BYTES = 2
CLIENTS = 3
WRITES_IN_FLIGHT = 3
NARROW = SimpleNamespace(
    port_bytes=WIDTH_BYTES, bus_address_bits=32, burst_beats=16, reads_in_flight=6
)
"""What the managers read of a config. No chip's port is so narrow, but it keeps proofs quick."""
BURST = burst_layout(NARROW)


def _sent(h, bus, prefix):
    channel = Channel(bus, prefix)
    h.check_held(channel.valid, channel.ready, channel.payload)
    return channel


def _is_burst(address, length, burst):
    return (address == BURST(burst).address) & (length == BURST(burst).last_beat)


def read_manager(h):
    dut = h.source("axi.manager").ReadManager(NARROW, width_bytes=WIDTH_BYTES, clients=CLIENTS)
    inside, bus = h.place(dut), dut.axi
    ar, r = _sent(h, bus, "ar"), Channel(bus, "r")
    queued, owners = skid_slots(h, inside["bursts"]), fifo_slots(h, inside["owners"])

    def sender(address):
        """Each client reads its own quarter of memory, so that the bus shows who is asking."""
        return address[-2:]

    unanswered = Ledger(h, len(owners), ar.moves, sender(bus.araddr), r.moves & bus.rlast)
    h.assume(unanswered.any, when=r.valid)
    h.check(sender(bus.araddr) < CLIENTS, when=ar.valid)
    pending, served = [unanswered.any], []
    for k, client in enumerate(dut.clients):
        request, beat, on_bus = client.request, client.beat, sender(bus.araddr) == k
        h.assume(sender(request.payload.address) == k)
        asked = Ledger(h, 3, fires(request), request.payload, ar.moves & on_bus)
        h.check(asked.any & _is_burst(bus.araddr, bus.arlen, asked.head), when=ar.valid & on_bus)
        h.check(beat.valid == h.past(r.moves & (unanswered.head == k)))
        received = Cat(beat.payload.data, beat.payload.last, beat.payload.error)
        h.check(received == h.past(Cat(bus.rdata, bus.rlast, bus.rresp[1])), when=beat.valid)
        pending.append(asked.any)
        served.append(h.ever(beat.valid & beat.payload.last))

        place = getattr(inside, f"request{k}")
        own = [(used & (sender(BURST(burst).address) == k), burst) for used, burst in queued]
        asked.lies_in([*own, (inside.waiting[k], place)])
        h.lemma(sender(BURST(place).address) == k, when=inside.waiting[k])
    h.check(dut.idle == ~Cat(pending).any())
    h.cover(Cat(served).all() & h.ever(ar.valid & ~ar.ready) & dut.idle)

    position = Const(0)
    for used, client in unanswered.slots + [(u, sender(BURST(b).address)) for u, b in queued]:
        h.lemma(client < CLIENTS, when=used)
        for k, (_, owner) in enumerate(owners):
            h.lemma(owner == Const(1) << client, when=used & (position == k))
        position = h.wire(position + used)
    h.lemma(position == sum(used for used, _ in owners))


def write_manager(h):
    dut = h.source("axi.manager").WriteManager(NARROW)
    inside, bus, client = h.place(dut), dut.axi, dut.client
    aw, w, b = _sent(h, bus, "aw"), _sent(h, bus, "w"), Channel(bus, "b")
    request, ends = client.request, w.moves & bus.wlast

    asked = Ledger(h, 2, fires(request), request.payload, aw.moves)
    owed = Ledger(h, WRITES_IN_FLIGHT, fires(request), request.payload.last_beat, ends)
    unanswered = h.count(range(WRITES_IN_FLIGHT + 2), fires(request), b.moves)
    h.assume(unanswered < WRITES_IN_FLIGHT, when=request.valid)
    h.assume((unanswered > asked.count) & (unanswered > owed.count), when=b.valid)
    sent = Signal.like(owed.head)
    with h.m.If(w.moves):
        h.m.d.sync += sent.eq(Mux(bus.wlast, 0, sent + 1))

    h.check(asked.any & _is_burst(bus.awaddr, bus.awlen, asked.head), when=aw.valid)
    h.check(aw.valid, when=asked.any)
    h.check(owed.any & (bus.wlast == (sent == owed.head)), when=w.valid)
    h.check(client.response.valid == h.past(b.moves))
    h.check(client.response.payload == h.past(bus.bresp[1]), when=client.response.valid)
    h.check(dut.idle == (unanswered == 0))
    # Without a client the beats still come, and those that were not yet taken write nothing.
    h.check(w.valid, when=owed.any & h.past(dut.abandoned & owed.any & ~ends))
    flowing = h.past(dut.abandoned & w.ready)
    h.check(bus.wstrb == 0, when=w.valid & flowing & h.past(flowing))
    cut_short = h.ever(ends & (bus.wstrb == 0) & h.past(w.moves & ~bus.wlast & bus.wstrb.any()))
    h.cover(cut_short & h.ever(dut.abandoned) & h.ever(w.valid & ~w.ready) & dut.idle)

    asked.lies_in(skid_slots(h, inside["bursts"]))
    h.lemma((inside.unanswered == unanswered) & (unanswered <= WRITES_IN_FLIGHT))
    h.lemma((unanswered >= asked.count) & (unanswered >= owed.count))
    position, index = Const(0), sent
    for used, beat in skid_slots(h, inside["beats"]):
        length, last = owed.entries[position], beat[-1]
        h.lemma(
            (position < owed.count) & (index <= length) & (last == (index == length)), when=used
        )
        position = h.wire(position + (used & last))
        index = h.wire(Mux(used & last, 0, index + used))
    h.lemma(inside.index == index)
    h.lemma(index <= Mux(position < owed.count, owed.entries[position], 0))
    owed.lies_in(fifo_slots(h, inside["lengths"]), skipped=position)


def register_file(h):
    dut = h.source("axi.register_file").RegisterFile(Config(long_addresses=True))
    inside, bus = h.place(dut), dut.axi
    ar, aw, w = (Channel(bus, prefix) for prefix in ("ar", "aw", "w"))
    r, b = _sent(h, bus, "r"), _sent(h, bus, "b")
    reads = h.count(2, ar.moves, r.moves)
    addresses, words = h.count(2, aw.moves, b.moves), h.count(2, w.moves, b.moves)
    h.check((reads <= 1) & (addresses <= 1) & (words <= 1))
    h.check((ar.ready | reads.any()) & (aw.ready | addresses.any()) & (w.ready | words.any()))

    h.check(reads == 1, when=r.valid)
    h.check(r.valid, when=h.past(ar.moves, 3))
    whole = (addresses == 1) & (words == 1)
    h.check(b.valid == h.past(whole & ~b.moves))
    pulses = sum(getattr(dut.written, name) for name in dut.written.signature.members)
    h.check(pulses == (b.valid & ~h.past(b.valid) & (bus.bresp == 0)))
    data_first = h.ever(words > addresses)
    h.cover(data_first & h.ever(pulses[0]) & b.moves & r.moves & h.past(r.valid & b.valid))

    h.lemma((inside.reading == reads) & (inside.taken + inside.decoded + r.valid == reads))
    h.lemma((inside.has_address == addresses) & (inside.has_data == words))


_READ_BUGS = (Bug("owner_leaves_early", "axi.manager", "axi.rvalid & axi.rlast", "axi.rvalid"),)
_WRITE_BUGS = (
    Bug("counts_stalled_beats", "axi.manager", "m.If(fires(beats.i))", "m.If(beats.i.valid)"),
    Bug("hangs_when_abandoned", "axi.manager", "(beat.valid | self.abandoned)", "beat.valid"),
)
_REGISTER_BUGS = (
    Bug("response_not_held", "axi.register_file", "axi.rvalid & axi.rready", "axi.rvalid"),
)

PROOFS = [
    Proof("read_manager", read_manager, 1, 14, _READ_BUGS),
    Proof("write_manager", write_manager, 2, 12, _WRITE_BUGS),
    Proof("register_file", register_file, 4, 8, _REGISTER_BUGS),
]
