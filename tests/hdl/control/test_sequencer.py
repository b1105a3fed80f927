import struct
from types import SimpleNamespace

import pytest

from systolica_hdl import isa
from systolica_hdl.control.queue import TICKET_BITS
from systolica_hdl.control.sequencer import Sequencer
from systolica_hdl.isa import Engine, Fault, latency
from systolica_hdl.isa.words import PC_BITS, SHORT_WAITS
from tests.support.bench import SMALL, Bench

RETIRED_AT = 30
ORDINARY = SMALL.updated({"compact_code": False})


def words_of(*program, config=ORDINARY):
    return [{"word": word} for (word,) in struct.iter_unpack("<Q", isa.encode(program, config))]


def run(words, stall=0, config=SMALL):
    """One load retires in cycle `RETIRED_AT`, and nothing else ever does."""
    block = Sequencer(config)
    bench = Bench(block)
    bench.drive(block.code_bytes, [8 * len(words)])
    bench.pulse(block.retiring, RETIRED_AT, value=1 << Engine.LOAD)
    logs = SimpleNamespace(
        sent=bench.send(block.words, words, stall=stall, start=2),
        queues=[bench.receive(queue, stall=stall) for queue in block.queues],
        halted=bench.pulses(block.halted),
        interrupts=bench.pulses(block.interrupting),
        faults=bench.watch(block.fault, block.fault.cause),
    )
    bench.run(250)
    return logs


@pytest.mark.parametrize("stall", [0, 0.5])
def test_words_reach_their_queues_with_tickets_and_program_counters(stall):
    store = isa.WriteHostMemory(offset=9, after=((Engine.LOAD, 2), (Engine.VECTOR, 1)))
    logs = run(words_of(*[isa.ReadHostMemory()] * 3, isa.Nop(), store, isa.ReadWeights()), stall)
    assert [[(e.wait, e.issue, e.index, e.payload) for e in queue] for queue in logs.queues] == [
        [(0, 1, 0, 0), (0, 1, 0, 1), (0, 1, 0, 2)],
        [(0, 1, 0, 8)],
        [],
        [],
        [(0, 0, 0, 9), (1, 0, Engine.LOAD, 2), (1, 0, Engine.VECTOR, 0), (0, 1, 0, 7)],
    ]
    if not stall:
        dealt = sorted(cycle for queue in logs.queues for cycle in queue.cycles)
        assert dealt == [
            logs.sent.cycles[0] + pc + latency.SEQUENCER_CYCLES for pc in range(9) if pc != 3
        ]


@pytest.mark.parametrize("stall", [0, 0.5])
def test_a_compact_word_gives_the_queue_what_ordinary_words_do(stall):
    waits = [(), *((wait,) for wait in SHORT_WAITS.values())]
    program = [isa.ReadWeights(offset=8 + 8 * k, after=after) for k, after in enumerate(waits)]
    words = words_of(*program, config=SMALL)
    assert len(words) == len(program)
    compact = run(words, stall).queues[Engine.WEIGHTS]
    ordinary = run(words_of(*program), stall).queues[Engine.WEIGHTS]
    assert [e.payload & (1 << PC_BITS) - 1 for e in compact if e.issue] == [*range(len(words))]

    def entries(log):
        return [e.issue or (e.wait, e.index, e.payload & (1 << TICKET_BITS) - 1) for e in log]

    assert entries(compact) == entries(ordinary)
    if not stall:
        assert compact.cycles == ordinary.cycles


def test_a_chip_without_compact_code_refuses_it():
    logs = run(words_of(isa.ReadWeights(offset=8), config=SMALL), config=ORDINARY)
    assert [(fault.cause, fault.pc) for fault in logs.faults] == [(Fault.ILLEGAL_INSTRUCTION, 0)]


@pytest.mark.parametrize("barrier", [isa.Sync(), isa.Interrupt(), isa.Halt()])
def test_a_barrier_waits_for_earlier_instructions(barrier):
    logs = run(words_of(isa.ReadHostMemory(), barrier, isa.ReadWeights()))
    later, halting = logs.queues[Engine.WEIGHTS], barrier == isa.Halt()
    assert (len(later), bool(logs.halted)) == (not halting, halting)
    assert len(logs.interrupts) == (barrier == isa.Interrupt())
    assert min(later.cycles + logs.halted.cycles + logs.interrupts.cycles) > RETIRED_AT


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([{"word": 0}, *words_of(isa.ReadWeights())], Fault.ILLEGAL_INSTRUCTION),
        ([words_of(isa.Halt())[0] | {"error": 1}], Fault.BUS_ERROR),
        ([], Fault.CODE_ADDRESS),
    ],
)
def test_a_bad_word_is_reported_after_earlier_instructions(ending, cause):
    logs = run(words_of(isa.ReadHostMemory()) + ending)
    assert [(fault.cause, fault.pc) for fault in logs.faults] == [(cause, 1)]
    assert logs.faults.cycles[0] > RETIRED_AT
    assert not logs.halted + logs.queues[Engine.WEIGHTS]
