"""A burst is aligned, stays within 4 KiB, and stays within its instruction's window."""

from amaranth import Cat, Signal, signed
from amaranth.asserts import AnySeq

from systolica_hdl.config import load_config
from systolica_hdl.interfaces.memory import window_layout
from systolica_hdl.parts.loop_nest import LoopVariable
from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug
from tests.formal.solver import Proof

ADDRESS_BITS = 32
LANE_BITS = 3
PAGE_BYTES = 4096


def bursts(h):
    config = load_config("tiny")
    last_byte, last_run = Signal(14), Signal(2)
    offset, stride = Signal(ADDRESS_BITS), Signal(ADDRESS_BITS)
    address = Signal(signed(config.address_bits))
    dut = h.source("memory.bursts").BurstGenerator(
        config,
        width_bytes=1 << LANE_BITS,
        last_byte=last_byte,
        last_indices=[last_run],
        offset=LoopVariable(ADDRESS_BITS, offset, {0: stride}),
        address=LoopVariable(address.shape(), address, {0: 1}),
    )
    inside, burst_bits = h.place(dut), config.burst_beats.bit_length() - 1
    arguments = Cat(last_byte, last_run, offset, stride, address, dut.pc)
    h.m.d.comb += arguments.eq(AnySeq(len(arguments)))
    busy = h.count(1, dut.start, dut.done)
    h.assume(~dut.start & (arguments == h.past(arguments)), when=busy)

    # Bursts outlast their instruction, so the next one may already show another window. The
    # solver picks one instruction by its pc, and the others' windows are arbitrary.
    pc, window = h.constant(len(dut.pc)), h.constant(window_layout(config))
    end = h.wire(window.base + window.size)
    h.assume((window.base[:LANE_BITS] == 0) & (end <= 1 << ADDRESS_BITS))
    with h.m.If(dut.pc == pc):
        h.m.d.comb += dut.window.eq(window)

    burst, tag = dut.o.payload.burst, dut.o.payload.tag
    ours, span = dut.o.valid & (tag.pc == pc), burst.last_beat << LANE_BITS
    h.check(burst.address[:LANE_BITS] == 0, when=dut.o.valid)
    h.check(burst.address % PAGE_BYTES + span < PAGE_BYTES, when=dut.o.valid)
    h.check(burst.address >= window.base, when=ours)
    h.check(burst.address + span + tag.last_byte < end, when=ours)
    h.check_held(dut.o.valid, dut.o.ready, dut.o.payload.as_value())
    new_page = (burst.address % PAGE_BYTES == 0) & h.ever(fires(dut.o) & ~tag.final)
    h.cover(ours & new_page & (last_run == 0) & tag.final & (tag.first_byte == 0))

    nest = inside["runs"]
    run = nest.block.o
    h.lemma(busy, when=nest.running | run.valid | inside.held)
    h.lemma(~nest.running, when=run.valid & run.payload.final)
    h.lemma(~nest.running & ~run.valid, when=inside.held & inside.final)
    h.lemma(inside.window == window.as_value(), when=busy & (dut.pc == pc))
    sound = inside.cutting & ~inside.off_window & ~inside.off_buffer
    h.lemma(sound, when=dut.o.valid)
    h.lemma(inside.ends_run == (inside.beats_after <= ~inside.beat[:burst_bits]), when=dut.o.valid)

    held, first = inside.held & (dut.pc == pc), h.wire(inside.end_offset - last_byte)
    h.lemma((first >= 0) & (first < 1 << ADDRESS_BITS), when=held)
    h.lemma(inside.start == window.base + first, when=held)
    h.lemma(inside.span == first[:LANE_BITS] + last_byte, when=held)
    cut = tag.shape()(inside.tag)
    cutting = sound & (cut.pc == pc)
    h.lemma(inside.beat << LANE_BITS >= window.base, when=cutting)
    h.lemma(Cat(cut.last_byte, inside.beat + inside.beats_after) < end, when=cutting)


_BUGS = (
    Bug("ignores_boundary", "memory.bursts", "~beat[: self._max", "~(beat & 0)[: self._max"),
    Bug("one_byte_past", "memory.bursts", "end_offset >= window.size", "end_offset > window.size"),
)

PROOFS = [Proof("bursts", bursts, 2, 12, _BUGS)]
