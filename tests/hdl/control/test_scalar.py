import struct

import pytest

from systolica_hdl.control.scalar import ScalarUnit
from systolica_hdl.isa import (
    Branch,
    Condition,
    Label,
    Nop,
    Operation,
    ReadHostMemory,
    Scalar,
    encode,
    engines,
    latency,
)
from systolica_hdl.isa.fields import indexable, word_count
from systolica_hdl.isa.words import WORD_FIELDS, Opcode, pack
from tests.support.bench import SMALL, Bench

CONFIG = SMALL.updated({"scalar_unit": True})
COUNT = Scalar(Operation.ADD, 1, 1, immediate=1)


def run(*program, words=(), cycles=40):
    """The cycles in which words are taken, those in which they are passed on, and the unit."""
    code, unit = (
        encode(program, CONFIG) + struct.pack(f"<{len(words)}Q", *words),
        ScalarUnit(CONFIG),
    )
    bench = Bench(unit)
    bench.drive(unit.code_bytes, [len(code) + 8])
    taken = bench.send(unit.fetched, [word for (word,) in struct.iter_unpack("<Q", code)], start=1)
    passed = bench.receive(unit.words)
    spinning, stepping = bench.pulses(unit.spinning), bench.pulses(unit.stepping)
    bench.run(cycles)
    return taken, passed, spinning, stepping


@pytest.mark.parametrize(
    ("middle", "cycles"),
    [
        ([], 0),
        ([Label(0)], latency.LABEL_CYCLES),
        ([COUNT], latency.SCALAR_CYCLES),
        ([Scalar(Operation.MULTIPLY, 1)], latency.SCALAR_MULTIPLY_CYCLES),
        ([Branch(0), Label(0)], latency.BRANCH_CYCLES + latency.LABEL_CYCLES),
        ([Branch(0, Condition.LESS), Label(0)], latency.BRANCH_CYCLES + latency.LABEL_CYCLES),
    ],
)
def test_each_word_takes_its_time(middle, cycles):
    taken, passed, _, stepping = run(Nop(), *middle, Nop())
    assert [word.pc for word in passed] == [0, len(middle) + 1]
    assert passed.cycles == [
        taken.cycles[0] + latency.SCALAR_PASS_CYCLES + k for k in (0, cycles + 1)
    ]
    assert (stepping.cycles[0], stepping.cycles[-1]) == (taken.cycles[0] + 1, passed.cycles[1])


@pytest.mark.parametrize(("turns", "spins"), [(6, False), (7, True)])
def test_only_backward_branches_that_are_taken_count_as_idle_turns(monkeypatch, turns, spins):
    monkeypatch.setattr("systolica_hdl.control.scalar.MAX_IDLE_ITERATIONS", 5)
    loop = [Label(0), COUNT, Branch(1), Label(1), Branch(0, Condition.LESS, 1, immediate=turns)]
    _, passed, spinning, _ = run(*loop, Nop(), cycles=120)
    assert (len(passed), bool(spinning)) == (1, spins)


@pytest.mark.parametrize("inside", [True, False])
def test_only_work_inside_a_loop_keeps_it_from_spinning(monkeypatch, inside):
    monkeypatch.setattr("systolica_hdl.control.scalar.MAX_IDLE_ITERATIONS", 5)
    work, again = ReadHostMemory(), Branch(0, Condition.LESS, 1, immediate=9)
    program = [work, Label(0), *[work] * inside, COUNT, again, work]
    _, _, spinning, _ = run(*program, cycles=150)
    assert bool(spinning) != inside


def test_a_register_is_added_to_just_the_operands_that_may_be_indexed():
    """Any other word keeps its register's number, for which the sequencer refuses it."""
    kinds = engines(CONFIG)
    places = [
        (engine, k) for engine, kind in kinds.items() for k in range(word_count(kind, CONFIG))
    ]
    bits = {
        (e, slot.word): slot.bits
        for e, kind in kinds.items()
        for slot in indexable(kind, CONFIG).values()
    }

    def configure(engine, index, **fields):
        return pack(WORD_FIELDS, opcode=Opcode.CONFIGURE, engine=engine, index=index, **fields)

    # 1 - 2 wraps within the operand, and borrows nothing from its neighbours.
    words = [configure(*place, register=1, payload=1) for place in places]
    minus_two = Scalar(Operation.ADD, 1, immediate=-2)
    _, passed, _, _ = run(minus_two, words=words, cycles=len(words) + 10)
    assert [word.word for word in passed] == [
        configure(*place, payload=(1 << bits[place]) - 1) if place in bits else word
        for place, word in zip(places, words, strict=True)
    ]
