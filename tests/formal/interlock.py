"""The vector unit never reads a byte, row or table that an earlier instruction has yet to write.

The solver picks one byte of one result, and the proof follows it until it is stored.
"""

from types import SimpleNamespace

from amaranth import Cat, Mux, Signal, signed
from amaranth.lib import data

from systolica_hdl.isa.latency import VECTOR_DRAINING_INSTRUCTIONS
from tests.formal.harness import Bug
from tests.formal.solver import Proof

CONFIG = SimpleNamespace(address_bits=7, row_bytes=4, vector_lanes=2, vector_parts=1)
MEMORY_BYTES = 32
ADDRESS = signed(CONFIG.address_bits)
RANGE = data.StructLayout({"low": ADDRESS, "high": ADDRESS, "rising": 1, "memory": 2})
TABLE, BUFFER, ACCUMULATORS = range(3)


def _larger(a, b):
    return Mux(a > b, a, b)


def _beyond_start(memory):
    """How far the end of one access lies beyond its start."""
    return Mux(memory == BUFFER, CONFIG.row_bytes - 1, 0)


def interlock(h):
    dut = h.source("vector.interlock").Interlock(CONFIG)
    inside, m = h.place(dut), h.m
    target, store, read = dut.target.payload, dut.stored.payload, dut.read.payload

    # An instruction names its targets, all in one memory. Then it is fetched, and then released.
    memory = Cat(target.to_buffer, target.to_accumulators)
    result_bytes = Mux(memory == BUFFER, (target.last_lane + 1) << target.size, 1)
    target_end = h.wire(target.address + result_bytes - 1)
    is_fetched, reach = Signal(), Signal(ADDRESS, init=-1)  # the highest address that it has named
    m.d.sync += is_fetched.eq(dut.fetched | is_fetched & ~dut.release)
    with m.If(dut.release):
        m.d.sync += reach.eq(-1)
    with m.Elif(dut.target.valid):
        m.d.sync += reach.eq(_larger(reach, target_end))
    goes_on = h.past(~dut.release)
    h.assume((memory != 3) & (target.size != 3) & (target.address < MEMORY_BYTES))
    h.assume(memory == h.past(memory), when=goes_on)
    h.assume(dut.target.valid + dut.fetched + is_fetched <= 1)

    # Instructions store in order, and each finishes after its release.
    finishes = dut.stored.valid & store.final
    unfinished = h.count(range(VECTOR_DRAINING_INSTRUCTIONS + 2), dut.release, finishes)
    h.assume(dut.done == h.past(finishes))
    h.assume(unfinished != 0, when=finishes)

    # `before` is the highest address that the byte's instruction named before the byte's target.
    byte, its_memory = h.constant(ADDRESS), h.constant(2)
    pending, releases, before = Signal(), Signal.like(unfinished), Signal(ADDRESS)
    is_named = dut.target.valid & (target.address <= byte) & (byte <= target_end)
    picks = h.wire(h.choice() & ~pending & is_named & (memory == its_memory))
    its_turn = pending & (releases == unfinished)
    is_stored = h.wire(h.choice() & its_turn & dut.stored.valid)
    m.d.sync += [pending.eq(picks | pending & ~is_stored), releases.eq(releases + dut.release)]
    with m.If(picks):
        m.d.sync += [releases.eq(0), before.eq(reach)]

    # Results are stored in the order of their targets, each from its low end.
    def comes_earlier(start):
        return start + _beyond_start(its_memory) <= _larger(before, byte - 1)

    store_start = store.address - store.unused_bytes
    with m.If(dut.stored.valid):
        h.assume(comes_earlier(store_start) & ~store.final, when=its_turn & ~is_stored)
        h.assume(store_start + _beyond_start(memory) <= reach, when=unfinished == 0)

    same_memory = its_memory == Mux(read.from_buffer, BUFFER, ACCUMULATORS)
    covers = (read.address <= byte) & (byte <= read.address + _beyond_start(its_memory))
    needs = Mux(its_memory == TABLE, read.looks_up, same_memory & covers)
    waits = pending & (releases != 0) & ~is_stored
    h.check(dut.blocked, when=h.past(dut.read.valid & needs & waits))
    h.check(~dut.blocked, when=h.past(unfinished == 0))
    h.check(unfinished <= VECTOR_DRAINING_INSTRUCTIONS)
    follows_closely = dut.read.valid & same_memory & waits & (read.address == before - 3)
    h.cover(~dut.blocked & h.past(follows_closely & (its_memory == BUFFER) & (before >= 3)))

    h.lemma(inside.draining == (1 << (unfinished + dut.done)) - 1)
    h.lemma(inside.all_fetched == is_fetched)
    h.lemma(goes_on, when=(unfinished == 0) & inside.has_stored | (reach >= 0))
    measured = _larger(Mux(inside.valid, inside.last, -1), Mux(inside.empty, -1, inside.highest))
    h.lemma(reach <= measured)
    h.lemma((inside.first >= 0) & (inside.last >= 0) & ~is_fetched, when=inside.valid)
    h.lemma((inside.lowest >= 0) & (inside.highest >= 0), when=~inside.empty)
    with m.If(inside.has_stored & ~dut.done):
        h.lemma(inside.earlier_start + _beyond_start(memory) <= reach, when=unfinished == 0)
        h.lemma(comes_earlier(inside.earlier_start), when=its_turn)
    just_picked = h.past(picks)
    with m.If(pending):
        h.lemma((releases <= unfinished) & (byte >= 0) & (its_memory != 3))
        h.lemma((memory == its_memory) & goes_on, when=releases == 0)
        with m.If(just_picked):
            h.lemma(inside.valid & (inside.first <= byte) & (byte <= inside.last) & (releases == 0))
            h.lemma(before <= Mux(inside.empty, -1, inside.highest))
        with m.Elif(releases == 0):
            h.lemma(~inside.empty & (inside.lowest <= byte) & (byte <= inside.highest))
            h.lemma(before < byte, when=inside.rising)
        for k in range(VECTOR_DRAINING_INSTRUCTIONS):
            known = RANGE(getattr(inside, f"range{k}"))
            with m.If(releases == k + 1):
                h.lemma((known.low + _beyond_start(its_memory) <= byte) & (byte <= known.high))
                h.lemma((known.memory == its_memory) & (~known.rising | (before < byte)))


def _bug(name, right, wrong):
    return Bug(name, "vector.interlock", right, wrong)


_BUGS = (
    _bug("trusts_falling_addresses", "oldest[k] & written.rising & ", "oldest[k] & "),
    _bug("trusts_another_s_stores", "oldest[k] & written.rising & ", "written.rising & "),
    _bug("misses_a_beat_s_end", "self._config.row_bytes - 1, 0", "self._config.row_bytes - 2, 0"),
)

PROOFS = [Proof("interlock", interlock, 3, 12, _BUGS)]
