"""A row of the accumulators reads as the sum of its updates, however close together they come."""

from amaranth import Cat, Mux, Signal

from systolica_hdl.config import ACCUMULATOR_BANKS
from systolica_hdl.interfaces.accumulators import SUMS_LAG_CYCLES
from systolica_hdl.isa.latency import BUFFER_READ_CYCLES
from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug
from tests.formal.solver import Proof

BANK_ROWS = 2


def accumulators(h):
    source, rows = h.source("matrix.accumulators"), BANK_ROWS * ACCUMULATOR_BANKS
    dut = source.Accumulators(lanes=1, rows=rows)
    inside = h.place(dut)
    update, read, write = dut.array.update, dut.vector.read, dut.vector.write
    row = h.constant(range(rows))

    # Index k tells of the update that entered k cycles ago.
    hits = [update.valid & (update.payload.row == row)]
    adds = [hits[0] & update.payload.accumulate]
    for _ in range(SUMS_LAG_CYCLES):
        hits.append(h.past(hits[-1]))
        adds.append(h.past(adds[-1]))
    written = fires(write) & (write.payload.row == row) & write.payload.lanes
    h.assume(~Cat(hits).any(), when=written)

    h.hint((row == 0) & ~write.valid & (dut.array.sums.as_value() == 1))

    expected, known = Signal(32), Signal()
    with h.m.If(hits[-1]):
        h.m.d.sync += expected.eq(Mux(adds[-1], expected, 0) + dut.array.sums.as_value())
        h.m.d.sync += known.eq(known | ~adds[-1])
    with h.m.If(written):
        h.m.d.sync += [expected.eq(write.payload.data), known.eq(1)]

    readable = fires(read) & (read.payload == row) & known & ~hits[-1] & ~written
    answered = h.past(readable, BUFFER_READ_CYCLES)
    h.check(dut.vector.data.as_value() == h.past(expected, BUFFER_READ_CYCLES), when=answered)
    beside = fires(write) & fires(read) & (write.payload.row != row)
    h.cover(answered & h.past(h.ever(adds[-1] & adds[-2] & beside), BUFFER_READ_CYCLES + 1))

    for age in range(1, len(hits)):
        entered = update.payload.shape()(getattr(inside, f"update{age}_1"))
        h.lemma(hits[age] == getattr(inside, f"valid{age}_1") & (entered.row == row))
        h.lemma(adds[age] == hits[age] & entered.accumulate)
    cells = [cell for k in range(ACCUMULATOR_BANKS) for cell in inside[f"bank{k}"].block.rows]
    for k, cell in enumerate(cells):
        h.lemma(cell == h.past(expected), when=h.past(known) & (row == k))
    h.lemma(inside.addend == Mux(adds[-1], expected, 0), when=hits[-1] & (known | ~adds[-1]))


def _bug(name, right, wrong):
    return Bug(name, "matrix.accumulators", right, wrong)


_BUGS = (
    _bug("stale_at_distance_1", "Mux(back_to_back, total, old)", "old"),
    _bug("stale_at_distance_4", "Mux(same_row[3], 2, 3)", "3"),
)

PROOFS = [Proof("accumulators", accumulators, 6, 18, _BUGS)]
