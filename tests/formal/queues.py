"""The extensions' queues lose, repeat and reorder nothing: of words, results and bus transfers."""

from types import SimpleNamespace

from amaranth import Cat, Mux, Signal, Value
from amaranth.lib import data

from systolica_hdl.config import PRESETS
from systolica_hdl.isa.words import DISTANCE_BITS, WORD_FIELDS, Opcode
from systolica_hdl.parts.streams import fires
from systolica_hdl.vector.elements import WORD
from tests.formal.harness import Bug, Channel, Ledger, fifo_slots, skid_slots
from tests.formal.solver import Proof

FIELDS = data.StructLayout(WORD_FIELDS)
_SMALLEST = {"array_size": 2, "vector_overlap": True}


def expander(h):
    dut = h.source("control.expander").Expander(data.StructLayout({"word": FIELDS.size}))
    inside = h.place(dut)
    h.assume_held(dut.i.valid, dut.i.ready, dut.i.payload.word)
    word, out = FIELDS(dut.i.payload.word), FIELDS(dut.o.payload.word)
    is_run, waits = word.opcode == Opcode.RUN, word.register != 0
    given = Signal(2)  # of the words that the one on offer stands for
    with h.m.If(fires(dut.o)):
        h.m.d.sync += given.eq(Mux(fires(dut.i), 0, given + 1))
    is_last = given == Mux(is_run, 1 + waits, 0)

    h.check((dut.o.valid == dut.i.valid) & (fires(dut.i) == fires(dut.o) & is_last))
    with h.m.If(dut.o.valid):
        h.check((out.engine == word.engine) & (dut.more == ~is_last))
        h.check(out.register == 0, when=is_run)
        with h.m.If(~is_run):
            h.check(dut.o.payload.word == dut.i.payload.word)
        with h.m.Elif(given == 0):
            h.check(out.opcode == Opcode.CONFIGURE)
            h.check((out.index == word.index) & (out.payload == word.payload))
        with h.m.Elif(is_last):
            h.check(out.opcode == Opcode.ISSUE)
        with h.m.Else():
            distance = out.payload[:DISTANCE_BITS]
            h.check((out.opcode == Opcode.WAIT) & (distance >= 1) & (distance <= 3))
            h.check(3 * out.index + distance == word.register)
    h.cover(fires(dut.i) & (given == 2) & h.past(~dut.o.ready))

    h.lemma(h.past(dut.i.valid & ~dut.i.ready) & is_run & (given <= 1 + waits), when=given != 0)
    h.lemma(inside.issue_is_next == (given != 0) & is_last)
    h.lemma(inside.wait_is_next == (given != 0) & ~is_last)


def results(h, depth=3):
    source = h.source("vector.writeback")
    source.RESULTS_IN_FLIGHT = depth
    dut = source.Writeback(PRESETS["tiny"].updated(_SMALLEST))
    inside = h.place(dut)
    target, written = dut.target.payload, dut.row.payload
    h.assume(target.to_accumulators & ~target.to_buffer & (target.size == WORD))
    places = Ledger(h, depth + 1, fires(dut.target), target, fires(dut.row))
    values = Ledger(h, depth + 1, dut.results.valid, dut.results.payload, fires(dut.row))
    skid = inside["targets"].block.o
    h.assume(values.count < depth, when=dut.results.valid)
    h.assume(skid.valid, when=skid.ready)

    row = target.shape()(places.head).address[: len(written.row)]
    h.check((written.row == row) & (Value.cast(written.data) == values.head), when=dut.row.valid)
    h.check(dut.row.valid == values.any)
    h.cover(h.ever(values.count == depth) & ~values.any)

    queued = skid_slots(h, inside["targets"]) + fifo_slots(h, inside["early"])
    places.lies_in([(inside.holding, inside.target), *queued])
    values.lies_in([(inside.holding, inside.packed), *fifo_slots(h, inside["queue"])])
    h.lemma(~inside.more_beats, when=inside.holding)
    for used, entry in places.slots:
        place = target.shape()(entry)
        h.lemma(place.to_accumulators & ~place.to_buffer & (place.size == WORD), when=used)


def striper(h, depth=3):
    widths = {"channel_count": 2, "port_bytes": 2, "bus_bytes": 1, "bus_address_bits": 8}
    config = SimpleNamespace(**widths, reads_in_flight=1, burst_beats=depth - 2)
    dut = h.source("axi.striper").Striper(config)
    inside, wide = h.place(dut), dut.wide
    for prefix in ("ar", "aw", "w"):
        whole = Channel(wide, prefix)
        h.assume_held(whole.valid, whole.ready, whole.payload)
        for k, channel in enumerate(dut.channels):
            part = Channel(channel, prefix)
            ahead = h.count(2, part.moves, whole.moves)
            h.check(ahead <= whole.valid)
            h.check(part.valid == whole.valid & (ahead == 0))
            h.check_held(part.valid, part.ready, part.payload)
            h.lemma(ahead == getattr(inside, f"{prefix}_taken")[k])
            h.lemma(h.past(whole.valid & ~whole.ready), when=ahead != 0)

    beats = []
    for k, channel in enumerate(dut.channels):
        h.check((channel.araddr == wide.araddr[1:]) & (channel.awaddr == wide.awaddr[1:]))
        beat = Cat(channel.rdata, channel.rresp, channel.rlast)
        beats.append(ledger := Ledger(h, depth, channel.rvalid, beat, wide.rvalid))
        h.assume(ledger.count < depth - 1, when=channel.rvalid)
        ledger.lies_in(fifo_slots(h, inside[f"r_answers{k}"]))
    first, second = (ledger.head for ledger in beats)
    h.check(wide.rdata == Cat(first[:8], second[:8]), when=wide.rvalid)
    h.check(wide.rresp == (first | second)[8:10], when=wide.rvalid)
    h.check(wide.rvalid, when=h.past(beats[0].any & beats[1].any & ~wide.rvalid))
    h.cover(h.ever((beats[0].count == 2) & ~beats[1].any) & wide.rvalid)


_WAITS_TWICE = Bug("waits_forever", "control.expander", ".any() & ~wait_is_next", ".any()")
_BYPASS_BUGS = (
    Bug("overtakes", "vector.writeback", "Mux(queue.o.valid, q", "Mux(~self.results.valid, q"),
    Bug("lost_in_a_stall", "vector.writeback", "(queue.o.valid | ~oldest.ready)", "queue.o.valid"),
)
_STRIPER_BUGS = (
    Bug("offered_twice", "axi.striper", "valid & ~taken[k]", "valid"),
    Bug("answers_early", "axi.striper", "Cat(waiting).all()", "Cat(waiting).any()"),
)

PROOFS = [
    Proof("expander", expander, 3, 8, (_WAITS_TWICE,)),
    Proof("results", results, 3, 16, _BYPASS_BUGS),
    Proof("striper", striper, 3, 10, _STRIPER_BUGS),
]
