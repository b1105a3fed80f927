"""The weight unpacker, on streams that the compiler packs and on arbitrary ones."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from systolica.compiler.memory.packing import pack
from systolica_hdl.isa import latency
from systolica_hdl.memory.unpacker import Unpacker
from systolica_sim.golden.unpacking import unpack
from tests.support.bench import SMALL, Bench, number
from tests.support.weights import varied_weights


def run(config, jobs, stall=0, room_stall=0):
    """Each job is a packed stream and the rows that it stands for."""
    unpacker = Unpacker(config)
    bench = Bench(unpacker)
    freed, sent = bench.pulses(unpacker.freed), []

    def stream():
        for packed, _ in jobs:
            for k, row in enumerate(packed, 1):
                sent.append(row)
                yield {"bytes": number(row.tobytes()), "final": k == len(packed)}

    def has_credit():
        return len(sent) - len(freed) < latency.packed_fifo_rows(config)

    bench.send(unpacker.shape, [{"depth": len(rows) - 1, "runs": 0} for _, rows in jobs])
    arrivals = bench.send(unpacker.packed, stream(), stall=stall, when=has_credit)
    bench.drive(unpacker.has_room, (bench.random.random() >= room_stall for _ in itertools.count()))
    found = bench.watch(unpacker.rows.payload, unpacker.rows.valid)
    expected = [
        (number(row.tobytes()), k == len(rows)) for _, rows in jobs for k, row in enumerate(rows, 1)
    ]
    bench.run(until=lambda: len(found) >= len(expected))
    assert [(row.bytes, row.final) for row in found] == expected
    assert len(freed) == len(sent) == sum(len(packed) for packed, _ in jobs)
    return arrivals, found


@pytest.mark.parametrize(("lanes", "stall", "room_stall"), [(8, 0.6, 0), (16, 0, 0.6), (32, 0, 0)])
def test_it_undoes_the_compilers_packing(lanes, stall, room_stall):
    config, rng = replace(SMALL, array_size=lanes), np.random.default_rng(lanes)
    matrices = [varied_weights(rng, (rows, lanes)) for rows in (33, 1, 2, 11)]
    run(config, [(pack(rows, config), rows) for rows in matrices], stall, room_stall)


@pytest.mark.parametrize("lanes", [2, 8, 16])
def test_a_stream_that_is_too_short_or_too_long_equals_the_golden_model(lanes):
    config, rng = replace(SMALL, array_size=lanes), np.random.default_rng(lanes)
    sizes = (1, 9), (20, 1), (12, 3), (7, 12)
    streams = [(rng.integers(256, size=(n, lanes), dtype=np.uint8), rows) for n, rows in sizes]
    run(config, [(each, unpack(each.ravel(), rows, config)) for each, rows in streams], 0.3, 0.3)


@pytest.mark.parametrize("lanes", [8, 16])
def test_a_row_a_cycle(lanes):
    config = replace(SMALL, array_size=lanes)
    rows = np.random.default_rng(0).integers(-32, 32, (40, lanes), np.int8)
    arrivals, found = run(config, [(pack(rows, config), rows)] * 2)
    gaps = found.gaps()
    assert set(gaps[:39] + gaps[40:]) == {1}
    assert gaps[39] - 1 == latency.UNPACK_GAP_CYCLES - (lanes > 8)  # one row holds a header there
    assert found.cycles[0] - arrivals.cycles[1] == latency.UNPACK_START_CYCLES - (lanes > 8)
