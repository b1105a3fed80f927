import struct

import pytest

from systolica_hdl.control.scalar import ScalarUnit
from systolica_hdl.isa import Branch, Condition, Label, Nop, Operation, Scalar, encode, latency
from tests.support.bench import SMALL, Bench

CONFIG = SMALL.updated({"scalar_unit": True})
COUNT = Scalar(Operation.ADD, 1, 1, immediate=1)


def run(*program, cycles=40):
    """The cycles in which words are taken, those in which they are passed on, and the unit."""
    code, unit = encode(program, CONFIG), ScalarUnit(CONFIG)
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
