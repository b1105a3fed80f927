import random
from collections import deque
from types import SimpleNamespace

import pytest

from systolica_hdl.isa import ReadHostMemory, Segment, WriteHostMemory, latency
from systolica_hdl.memory.dma import LoadEngine, StoreEngine
from tests.support import neighbours
from tests.support.bench import SMALL, Bench, operands

BASE = 3968
LONG = [{"size": 512}]
AWKWARD = [
    {"offset": 3, "address": 1, "size": 1},
    {"offset": 5, "address": 10, "size": 300},
    {"offset": 400, "address": 500, "size": 11, "counts": (3, 2)}
    | {"buffer_strides": (-13, 70), "memory_strides": (17, 101)},
    {"offset": 1015, "address": 1015, "size": 9},
]


def memory_writes(bench, port, contents, stall):
    addresses, finished = deque(), deque()

    def take_burst(_, burst):
        beats = neighbours.beat_addresses(burst)
        addresses.extend((at, at == beats[-1]) for at in beats)

    def take_beat(_, beat):
        assert all(beat.mask >> k & 1 or not beat.data >> 8 * k & 255 for k in range(8))
        at, last = addresses.popleft()
        neighbours.store(contents, at, beat)
        finished.extend([0] * last)

    return (
        bench.receive(port.request, stall=stall, then=take_burst),
        bench.receive(port.beat, stall=stall, then=take_beat),
        bench.send(port.response, neighbours.drain(finished), stall=stall),
    )


def run(cls, transfers, stall=0):
    engine, rng = cls(SMALL), random.Random(0)
    bench, loading = Bench(engine), cls is LoadEngine
    memory, buffer = bytearray(rng.randbytes(BASE + 1100)), bytearray(rng.randbytes(1024))
    expected_memory, expected_buffer = memory.copy(), buffer.copy()
    kind = ReadHostMemory if loading else WriteHostMemory
    ops = [kind(segment=Segment.WORK, **transfer) for transfer in transfers]
    for op in ops:
        for j in range(op.counts[1]):
            for i in range(op.counts[0]):
                far = BASE + op.offset + i * op.memory_strides[0] + j * op.memory_strides[1]
                near = op.address + i * op.buffer_strides[0] + j * op.buffer_strides[1]
                if loading:
                    expected_buffer[near : near + op.size] = memory[far : far + op.size]
                else:
                    expected_memory[far : far + op.size] = buffer[near : near + op.size]

    bench.drive(engine.windows[Segment.WORK], [{"base": BASE, "size": 1024}])
    bench.send(engine.control.issue, map(operands, ops), stall=stall)
    if loading:
        requests, beats = neighbours.memory_reads(bench, engine.memory, memory, stall=stall)
        neighbours.buffer_writes(bench, engine.buffer, buffer)
        answers = beats
    else:
        requests, beats, answers = memory_writes(bench, engine.memory, memory, stall)
        neighbours.buffer_reads(bench, engine.buffer, buffer, stall=stall / 2)
    retired, faults = bench.pulses(engine.control.retired), bench.pulses(engine.control.fault.cause)
    bench.run(until=lambda: len(retired) == len(ops))
    assert (memory, buffer) == (expected_memory, expected_buffer)
    assert (len(retired), faults) == (len(ops), [])
    retire_cycles = retired.cycles[-1] - answers.cycles[-1]
    return SimpleNamespace(requests=requests, beats=beats, retire_cycles=retire_cycles)


@pytest.mark.parametrize("stall", [0, 0.7])
@pytest.mark.parametrize("cls", [LoadEngine, StoreEngine])
def test_unaligned_and_strided_runs(cls, stall):
    result = run(cls, AWKWARD, stall)
    assert result.retire_cycles == latency.DMA_RETIRE_CYCLES


@pytest.mark.parametrize("cls", [LoadEngine, StoreEngine])
def test_a_beat_a_cycle_across_instructions(cls):
    result = run(cls, LONG * 2)
    assert result.requests.cycles[0] == latency.FIRST_BURST_CYCLES
    assert result.beats.gaps() == [1] * 127
    if cls is StoreEngine:
        assert result.beats.cycles[0] - result.requests.cycles[0] == latency.STORE_FIRST_BEAT_CYCLES
