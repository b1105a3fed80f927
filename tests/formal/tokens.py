"""No instruction is issued before the one that it waits for has retired.

The solver picks one wait of the program, which then stands for all of them. The wait is a guard
that travels through the sequencer and the queue ahead of every later instruction, and that
vanishes only once it is met.
"""

from amaranth import Array, Const
from amaranth.lib import data
from amaranth.lib.wiring import connect

from systolica_hdl.config import load_config
from systolica_hdl.isa import WORD_BYTES, Engine, engines
from systolica_hdl.isa.encoding import WORD_FIELDS, Opcode
from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug, fifo_slots, skid_slots
from tests.formal.solver import Proof

OWN = Engine.STORE
PC_BITS = 6
MAX_DISTANCE = 15


def _narrowed(source):
    """The same logic with short counters, as the solver is slow to reorder sums of 25 bits."""
    source.TICKET_BITS -= source.PC_BITS - PC_BITS
    source.PC_BITS, source.DISTANCE_BITS = PC_BITS, MAX_DISTANCE.bit_length()
    source.RETIRED = data.ArrayLayout(source.TICKET_BITS, len(Engine))
    return source


def tokens(h):
    config = load_config("tiny", queue_words=4, compact_code=False)
    sequencers, queues = (_narrowed(h.source(f"control.{name}")) for name in ("sequencer", "queue"))
    sequencer, queue = sequencers.Sequencer(config), queues.InstructionQueue(config, OWN)
    front, back = h.place(sequencer, "sequencer"), h.place(queue, "queue")
    connect(h.m, sequencer.queues[OWN], queue.entries)
    h.m.d.comb += queue.retired.eq(sequencer.retired)
    h.m.d.comb += sequencer.code_bytes.eq(WORD_BYTES << PC_BITS)

    # The word at `wait_pc` makes this queue wait for engine `other` to retire `needed`.
    wait_pc, other = h.constant(PC_BITS), h.constant(range(len(Engine)))
    needed = h.constant(range(-(1 << PC_BITS), 1 << PC_BITS))
    h.assume(other < len(engines(config)))
    words = sequencer.words
    word = data.StructLayout(WORD_FIELDS)(words.payload.word)

    def is_legal(opcode, engine):
        intact = ~words.payload.error & (word.register == 0)
        return intact & (word.opcode == opcode) & (word.engine == engine)

    pc = h.count(PC_BITS, fires(words))
    listed = h.count(PC_BITS, fires(words) & is_legal(Opcode.ISSUE, other))
    retired = h.count(PC_BITS, sequencer.retiring.bit_select(other, 1))
    h.assume(~pc.all() & ~retired.all())
    h.assume(is_legal(Opcode.WAIT, OWN) & (word.index == other), when=pc == wait_pc)
    distance = word.payload[: MAX_DISTANCE.bit_length()]
    h.assume(needed == listed + 1 - distance, when=pc == wait_pc)

    issue, met = queue.engine.issue, h.wire(retired >= needed)
    later = issue.valid & (queue.engine.pc > wait_pc)
    h.check(met, when=later)
    h.cover(later & (needed == 1) & (other != OWN) & h.ever(queue.state.waiting & ~met))

    h.lemma((front.pc == pc) & (listed <= pc) & ~front.past_end)
    h.lemma(front.last_pc == (1 << PC_BITS) - 1)
    h.lemma(sequencer.retired[other] == retired)
    h.lemma(back.waiting, when=back.count_valid)
    ticket = needed[: queues.TICKET_BITS]
    fresh = ~back.count_valid | (back.count <= retired)
    guarded = met | back.waiting & (back.awaited == other) & (back.ticket == ticket) & fresh

    def passes(used, entry, is_ticket):
        nonlocal guarded
        h.lemma(guarded, when=used & entry.issue & (entry.payload[:PC_BITS] > wait_pc))
        h.lemma(~(entry.wait & entry.issue), when=used)
        guarded = h.wire(guarded | used & entry.wait & (entry.index == other) & is_ticket)

    for used, bits in skid_slots(h, back["head"]) + fifo_slots(h, back["words"]):
        entry = queues.ENTRY(bits)
        passes(used, entry, entry.payload[: len(ticket)] == ticket)
    for used, bits in skid_slots(h, front["numbered"]):
        numbered = data.StructLayout(sequencers._DECODED)(bits)
        passes(
            used & numbered.queues[OWN],
            numbered.entry,
            numbered.entry.payload[: len(ticket)] == ticket,
        )
    counted = Array(getattr(front, f"issued_{engine.name.lower()}") for engine in engines(config))[
        other
    ]
    for used, bits in skid_slots(h, front["decoded"]):
        decoded = data.StructLayout(sequencers._DECODED)(bits)
        entry, aimed = decoded.entry, decoded.awaited == Const(1) << other
        becomes = (counted + entry.payload[: len(ticket)])[: len(ticket)]
        passes(used & decoded.queues[OWN], entry, aimed & (becomes == ticket))
        counted = h.wire(counted + (used & entry.issue & decoded.queues.bit_select(other, 1)))
    h.lemma(counted == listed)
    h.lemma(guarded, when=pc > wait_pc)


_BUGS = (
    Bug("ticket_one_short", "control.sequencer", ".eq(1 - distance)", ".eq(0 - distance)"),
    Bug("stale_count", "control.queue", "met = count_valid & ~(", "met = waiting & ~("),
)

PROOFS = [Proof("tokens", tokens, 1, 16, _BUGS)]
