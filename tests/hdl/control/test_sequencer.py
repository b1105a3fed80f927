import struct
from types import SimpleNamespace

import pytest

from systolica_hdl import isa
from systolica_hdl.control.sequencer import Sequencer
from systolica_hdl.isa import Engine, Fault, latency
from tests.support.bench import SMALL, Bench

RETIRED_AT = 30


def words_of(*program):
    return [{"word": word} for (word,) in struct.iter_unpack("<Q", isa.encode(program, SMALL))]


def run(words, stall=0):
    """One load retires in cycle `RETIRED_AT`, and nothing else ever does."""
    block = Sequencer(SMALL)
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
    bench.run(100)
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
