from types import SimpleNamespace

import pytest

from systolica_hdl.control.queue import TICKET_BITS, InstructionQueue
from systolica_hdl.isa import Engine, Fault, Segment, WriteHostMemory, latency
from systolica_hdl.isa.encoding import operand_words
from tests.support.bench import SMALL, Bench, operands

STORE = WriteHostMemory(segment=Segment.WORK)


def entries(op, pc=0):
    words = [{"index": k, "payload": word} for k, word in enumerate(operand_words(op, SMALL))]
    return [*words, {"issue": 1, "payload": pc}]


def wait(ticket):
    return {"wait": 1, "index": Engine.VECTOR, "payload": ticket}


def run(words, stall=0, counts=(0,)):
    queue = InstructionQueue(SMALL, Engine.STORE)
    bench, issue = Bench(queue), queue.engine.issue
    bench.drive(queue.retired[Engine.VECTOR], counts)
    logs = SimpleNamespace(
        sent=bench.send(queue.entries, words, stall=stall / 2),
        issued=bench.receive(issue, stall=stall),
        pcs=bench.watch(queue.engine.pc, issue.valid & issue.ready),
        awaited=bench.watch(queue.state.awaited, queue.state.waiting),
        faults=bench.watch(queue.fault, queue.fault.cause),
    )
    bench.run(100, until=lambda: len(logs.sent) == len(words))
    return logs


@pytest.mark.parametrize("stall", [0, 0.9])
def test_words_become_instructions(stall):
    ops = [
        WriteHostMemory(segment=Segment.WORK, offset=k << 28, address=-k, counts=(k, 65536))
        for k in range(1, 12)
    ]
    logs = run([entry for pc, op in enumerate(ops) for entry in entries(op, pc)], stall)
    assert [payload.as_bits() for payload in logs.issued] == [operands(op) for op in ops]
    assert logs.pcs == list(range(len(ops)))
    if not stall:
        step = len(entries(STORE))
        assert logs.issued.cycles == [
            step * (k + 1) - 1 + latency.QUEUE_WORD_CYCLES for k in range(len(ops))
        ]


def test_a_wait_that_is_already_met():
    logs = run([*entries(STORE), wait(0), {"issue": 1}])
    assert logs.issued.gaps()[0] - 1 == latency.QUEUE_WAIT_CYCLES


@pytest.mark.parametrize("ticket", [5, 0], ids=["plain", "wrapping"])
def test_a_wait_holds_its_instruction_back(ticket):
    logs = run([wait(ticket), *entries(STORE)], counts=[(ticket - 1) % 2**TICKET_BITS] * 40 + [5])
    assert logs.issued.cycles == [40 + latency.QUEUE_WAIT_CYCLES]
    assert set(logs.awaited) == {Engine.VECTOR}


def test_nothing_is_issued_from_an_illegal_operand_on():
    logs = run(entries(STORE, 1) + entries(WriteHostMemory(), 2) + entries(STORE, 3))
    assert logs.pcs == [1]
    assert (logs.faults[0].cause, logs.faults[0].pc) == (Fault.ILLEGAL_OPERAND, 2)
