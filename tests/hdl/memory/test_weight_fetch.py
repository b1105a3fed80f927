import itertools
import random
from dataclasses import replace

import pytest

from systolica_hdl.isa import ReadWeights, latency
from systolica_hdl.memory.weight_fetch import WeightFetch
from tests.support.bench import SMALL, Bench, number, operands
from tests.support.neighbours import buffer_reads, memory_reads

MEMORY, BUFFER = random.Random(0).randbytes(2048), random.Random(1).randbytes(1024)
FROM_MEMORY = ReadWeights(offset=24, depth=7, runs=5, unsigned=True, zero_point=200)
FROM_BUFFER = ReadWeights(from_buffer=True, address=301, depth=5, runs=7, strides=(9, -31))


def run(ops, config=SMALL, stall=0, drain_stall=0):
    fetch = WeightFetch(config)
    bench, size, expected = Bench(fetch), config.array_size, []
    for op in ops:
        for j, i in itertools.product(range(op.runs), range(op.depth)):
            if op.from_buffer:
                row = BUFFER[op.address + i * op.strides[0] + j * op.strides[1] :]
            else:
                row = MEMORY[op.offset + (j * op.depth + i) * config.weight_pitch(1) :]
            expected.append(number(row[:size]))
    bench.drive(fetch.windows[0], [{"base": 0, "size": len(MEMORY)}])
    bench.send(fetch.control.issue, [operands(op, config) for op in ops], stall=stall)
    _, beats = memory_reads(bench, fetch.memory, MEMORY, stall=stall)
    if size == SMALL.array_size:
        buffer_reads(bench, fetch.buffer, BUFFER, stall=stall)
    runs = bench.receive(fetch.fill.descriptor, stall=stall)
    rows = bench.watch(fetch.fill.row.payload, fetch.fill.row.valid)
    freed, retired = bench.pulses(fetch.fill.freed), bench.pulses(fetch.control.retired)

    @bench.spawn
    async def fifo(ctx):
        while True:
            held = len(rows) - len(freed)
            assert held <= config.weight_fifo_rows
            ctx.set(fetch.fill.freed, held > 0 and bench.random.random() >= drain_stall)
            await ctx.tick()

    bench.run(until=lambda: len(retired) == len(ops))
    assert rows == expected
    assert [(r.depth + 1, r.runs + 1, r.unsigned, r.zero_point) for r in runs] == [
        (op.depth, op.runs, op.unsigned, op.zero_point) for op in ops
    ]
    ends = itertools.accumulate(op.depth * op.runs for op in ops)
    assert retired.cycles == [rows.cycles[end - 1] for end in ends]
    return rows, beats, retired


@pytest.mark.parametrize(("stall", "drain_stall"), [(0.5, 0), (0, 0.8)])
def test_rows_keep_their_order_and_never_overflow(stall, drain_stall):
    ops = [FROM_MEMORY, FROM_BUFFER, FROM_BUFFER, ReadWeights(), FROM_MEMORY]
    run(ops, SMALL, stall, drain_stall)


def test_a_row_a_cycle_from_the_buffer():
    rows, _, _ = run([FROM_BUFFER])
    assert set(rows.gaps()) == {1}


@pytest.mark.parametrize("size", [4, 16])
def test_a_beat_a_cycle_from_memory(size):
    config = replace(SMALL, array_size=size, weight_fifo_tiles=8)
    _, beats, retired = run([replace(FROM_MEMORY, offset=0)] * 2, config)
    assert set(beats.gaps()) == {1}
    assert retired.cycles[-1] - beats.cycles[-1] == latency.DMA_RETIRE_CYCLES
