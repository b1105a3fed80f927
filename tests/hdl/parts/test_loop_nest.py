import itertools

import pytest
from amaranth import C, signed

from systolica_hdl.isa import latency
from systolica_hdl.parts.loop_nest import LoopNest, LoopVariable
from tests.support.bench import Bench, wrap


@pytest.mark.parametrize("stall", [0, 0.5])
@pytest.mark.parametrize("counts", [(1, 1, 1), (3, 1, 2), (1, 4, 1), (2, 3, 4)])
def test_two_starts(counts, stall):
    nest = LoopNest(
        [C(count - 1, 4) for count in counts],
        every=LoopVariable(signed(8), 5, {0: 1, 1: -7, 2: 100}),
        middle=LoopVariable(8, 9, {1: 3}),
    )
    bench = Bench(nest)
    bench.pulse(nest.start, 0, 100)
    iterations = bench.receive(nest.o, stall=stall)
    bench.run(200)

    def bits(flags):
        return sum(flag << k for k, flag in enumerate(flags))

    expected = []
    for k, j, i in itertools.product(*map(range, reversed(counts))):
        first = bits(index == 0 for index in (i, j, k))
        last = bits(index == count - 1 for index, count in zip((i, j, k), counts, strict=True))
        expected.append((wrap(5 + i - 7 * j + 100 * k, 8), 9 + 3 * j, first, last, last == 7))
    assert [(t.every, t.middle, t.first, t.last, t.final) for t in iterations] == 2 * expected
    if not stall:
        cycles = range(latency.LOOP_NEST_CYCLES, latency.LOOP_NEST_CYCLES + len(expected))
        assert iterations.cycles == [start + cycle for start in (0, 100) for cycle in cycles]
