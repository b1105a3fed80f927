"""The timing model follows a long transfer in trains of bursts, and loses little by it."""

import pytest

from systolica_hdl.config import load_config
from systolica_hdl.isa import Halt, ReadHostMemory, Segment, WriteHostMemory, encode
from systolica_sim.timing import estimate, trains
from systolica_sim.timing.memory_port import ExternalPort

SHAPES = {
    "aligned runs": {"size": 16, "counts": (250, 2), "memory_strides": (64, 16)},
    "runs that straddle beats": {"size": 5, "counts": (90, 3), "memory_strides": (37, 4001)},
    "one long run": {"size": 4096, "offset": 3},
}
MEMORIES = {
    "usual": {},
    "slow": {"memory_bytes_per_cycle": 1.5},
    "distant": {"memory_latency_cycles": 300},
    "costly bursts": {"memory_burst_cycles": 5},
    "few in flight": {"reads_in_flight": 5},
}


def burst_by_burst(monkeypatch):
    monkeypatch.setattr(trains, "MIN_RUNS", 1 << 40)
    monkeypatch.setattr(trains, "MIN_RUN_BEATS", 1 << 40)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_trains_are_few_and_hold_every_burst(shape, monkeypatch):
    op, port = ReadHostMemory(**shape), ExternalPort(load_config(long_bursts=False), 8, 8, 32)
    grouped = list(trains.trains(op, port, 48, 24))
    burst_by_burst(monkeypatch)
    single = list(trains.trains(op, port, 48, 24))
    assert len(grouped) <= len(single) / 3
    assert max(train.beats for train in grouped) <= 48
    assert list(map(sum, zip(*grouped, strict=True))) == list(map(sum, zip(*single, strict=True)))


@pytest.mark.parametrize("memory", MEMORIES.values(), ids=MEMORIES)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", [ReadHostMemory, WriteHostMemory])
def test_trains_take_the_time_of_their_bursts(kind, shape, memory, monkeypatch):
    config = load_config(**memory)
    code = encode([*[kind(segment=Segment.WORK, **shape)] * 3, Halt()], config)
    grouped = estimate(code, config).counters
    burst_by_burst(monkeypatch)
    single = estimate(code, config).counters
    assert grouped.cycles == pytest.approx(single.cycles, rel=0.02)
    assert (grouped.read_bytes, grouped.written_bytes) == (single.read_bytes, single.written_bytes)
