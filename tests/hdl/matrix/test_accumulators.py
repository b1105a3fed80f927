import random

import pytest

from systolica_hdl.isa import latency
from systolica_hdl.matrix.accumulators import Accumulators
from tests.support.bench import Bench, draw, wrap

SUMS_LAG_CYCLES = 4
UPDATE_TO_READ_CYCLES = 5
WRITE_TO_READ_CYCLES = 1


class Rig:
    """Updates are (row, accumulate), or None for an idle cycle. `rows` is what they should give."""

    def __init__(self, updates=()):
        self.block = Accumulators(lanes=2, rows=64)
        self.bench = bench = Bench(self.block)
        sums = [[draw(bench.random), draw(bench.random)] for _ in updates]
        self.rows = {}
        for update, new in zip(updates, sums, strict=True):
            if update:
                old = self.rows[update[0]] if update[1] else [0, 0]
                self.rows[update[0]] = [wrap(a + b) for a, b in zip(old, new, strict=True)]
        payloads = [u and {"row": u[0], "accumulate": u[1]} for u in updates]
        bench.send(self.block.array.update, payloads)
        bench.drive(self.block.array.sums, sums, start=SUMS_LAG_CYCLES)

    def read(self, rows, start):
        self.reads = self.bench.send(self.block.vector.read, rows, start=start)
        data = self.bench.watch(self.block.vector.data)
        self.bench.run(until=lambda: len(self.reads) == len(rows))
        return [list(data[cycle + latency.BUFFER_READ_CYCLES]) for cycle in self.reads.cycles]


@pytest.mark.parametrize("between", ["idle", "other rows"])
@pytest.mark.parametrize("distance", range(1, 7))
def test_accumulation_into_one_row(distance, between):
    updates = []
    for turn in range(8):
        updates += [None if between == "idle" else (k, turn > 0) for k in range(1, distance)]
        updates.append((0, turn > 0))
    rig = Rig(updates)
    assert rig.read([0], len(updates) - 1 + UPDATE_TO_READ_CYCLES) == [rig.rows[0]]


def test_random_updates_across_banks():
    rng, updates = random.Random(0), []
    groups = [[first, first + 1, first + 16, first + 48] for first in range(0, 16, 2)]
    for rows in groups:
        updates += [(row, 0) for row in rows]
        updates += [(rng.choice(rows), rng.random() < 0.9) for _ in range(30)]
    rig = Rig(updates)
    assert rig.read(list(rig.rows), len(updates) + UPDATE_TO_READ_CYCLES) == [*rig.rows.values()]
    assert set(rig.reads.gaps()) == {1}


def test_a_write_changes_only_its_lanes():
    rig = Rig()
    writes = [{"row": 9, "lanes": 3, "data": [-1, -2]}, {"row": 9, "lanes": 2, "data": [3, 4]}]
    sent = rig.bench.send(rig.block.vector.write, writes)
    assert rig.read([9], 1 + WRITE_TO_READ_CYCLES) == [[-1, 4]]
    assert sent.cycles == [0, 1]


@pytest.mark.parametrize(("row", "waits"), [(15, True), (16, False)])
def test_the_vector_unit_waits_only_for_the_arrays_bank(row, waits):
    rig = Rig([(0, 0)] + [(0, 1)] * 29)
    write = {"row": row, "lanes": 3, "data": [7, -7]}
    sent = rig.bench.send(rig.block.vector.write, [write], start=10)
    found = rig.read([row, *[0] * 30, row], 10)
    assert (sent.cycles[0] > 10, rig.reads.cycles[0] > 10) == (waits, waits)
    assert found[-2:] == [rig.rows[0], [7, -7]]
