"""Payloads leave a FIFO in the order that they entered, each exactly once."""

from functools import partial

from amaranth import Cat

from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug, Ledger, fifo_slots, skid_slots, wrapped
from tests.formal.solver import Proof

BITS = 4


def _in_order(h, dut, slots, *, latency):
    ledger = Ledger(h, len(slots), fires(dut.i), dut.i.payload, fires(dut.o))
    h.check(ledger.any & (dut.o.payload == ledger.head), when=dut.o.valid)
    h.check_held(dut.o.valid, dut.o.ready, dut.o.payload)
    h.check(dut.o.valid, when=ledger.any & h.past(ledger.any & ~fires(dut.o), latency - 1))
    h.check(dut.i.ready, when=ledger.count < len(slots) - (latency - 1))
    h.cover(h.ever(ledger.count == len(slots)) & h.past(fires(dut.o)) & ~ledger.any)
    ledger.lies_in(slots)


def fifo(h, *, depth, block_ram):
    dut = h.source("parts.streams").Fifo(BITS, depth, block_ram=block_ram)
    _in_order(h, dut, fifo_slots(h, h.place(dut)), latency=2 if block_ram else 1)


def skid(h):
    dut = h.source("parts.streams").SkidBuffer(BITS)
    _in_order(h, dut, skid_slots(h, h.place(dut)), latency=1)


def weight_fifo(h, depth=4):
    dut = h.source("matrix.weight_fifo").WeightFifo(size=2, rows=depth)
    inside = h.place(dut)
    ram, row, freed = inside["rows"].block, dut.fill.row, dut.fill.freed
    ledger = Ledger(h, depth, row.valid, row.payload, freed)
    h.assume(ledger.count < depth, when=row.valid)
    h.check(ram.read_data == h.past(ledger.head), when=h.past(freed))
    h.check_held(dut.tile.valid, dut.tile.ready, dut.tile.payload)
    h.cover(h.ever(ledger.count == depth) & h.past(freed, 2) & h.past(freed) & dut.load)

    pops = Cat(inside.popping, *(getattr(inside, f"pop_{age}") for age in range(1, 5)))
    h.lemma(ledger.count == inside.unclaimed_rows + inside.rows_left + sum(pops))
    h.lemma(inside.known & (inside.unclaimed_rows > inside.last_row), when=inside.complete)
    h.lemma(ram.write_row == wrapped(ram.read_row + ledger.count, depth))
    for k, (used, entry) in enumerate(ledger.slots):
        h.lemma(ram.rows[wrapped(ram.read_row + k, depth)] == entry, when=used)


_DROPS = Bug("drops_when_stalled", "parts.streams", "r_en.eq(self.o.ready)", "r_en.eq(1)")
_OVERFILLS = Bug("accepts_when_full", "parts.streams", "ready.eq(fifo.w_rdy)", "ready.eq(1)")
_OVERTAKES = Bug(
    "overtakes_spare", "parts.streams", "Mux(spare_empty, self.i.payload, spare)", "self.i.payload"
)
_EARLY_TILE = Bug(
    "tile_lacks_a_row",
    "matrix.weight_fifo",
    "unclaimed_rows > tile.last_row",
    "unclaimed_rows >= tile.last_row",
)

PROOFS = [
    Proof("fifo", partial(fifo, depth=3, block_ram=False), 3, 10, (_DROPS,)),
    Proof("block_ram_fifo", partial(fifo, depth=4, block_ram=True), 3, 12, (_OVERFILLS,)),
    Proof("skid", skid, 3, 8, (_OVERTAKES,)),
    Proof("weight_fifo", weight_fifo, 3, 18, (_EARLY_TILE,)),
]
