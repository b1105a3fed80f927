from collections import deque
from types import SimpleNamespace

import pytest

from systolica_hdl.axi.manager import ReadManager, WriteManager
from systolica_hdl.config import Config
from systolica_hdl.isa import latency
from tests.support.bench import Bench
from tests.support.neighbours import channel, drain

IN_FLIGHT = 16


def bursts(lengths, base=0):
    return [{"address": base + 128 * k, "last_beat": n - 1} for k, n in enumerate(lengths)]


def read(lengths, stall=0, answer_from=0):
    """Three clients ask for the same lengths. A beat's data is its address. One is an error."""
    block = ReadManager(
        Config(reads_in_flight=IN_FLIGHT, long_bursts=False), width_bytes=8, clients=3
    )
    bench, owed = Bench(block), deque()

    def take(_, burst):
        assert (burst.size, burst.burst) == (3, 1)
        for k in range(burst.len + 1):
            at = burst.addr + 8 * k
            owed.append({"data": at, "last": k == burst.len, "resp": 2 * (at == 4096)})

    ar = channel(block.axi, "ar", "addr", "len", "size", "burst")
    r = channel(block.axi, "r", "data", "last", "resp")
    logs = SimpleNamespace(
        sent=[
            bench.send(client.request, bursts(lengths, 4096 * k), stall=stall)
            for k, client in enumerate(block.clients)
        ],
        ar=bench.receive(ar, stall=stall, then=take),
        r=bench.send(r, drain(owed), stall=stall, start=answer_from),
        beats=[bench.watch(client.beat.payload, client.beat.valid) for client in block.clients],
        idle=bench.watch(block.idle),
    )
    bench.run(until=lambda: len(logs.r) == 3 * sum(lengths))
    for k, beats in enumerate(logs.beats):
        assert [(beat.data, beat.last, beat.error) for beat in beats] == [
            (4096 * k + 128 * j + 8 * i, i == n - 1, (k, j, i) == (1, 0, 0))
            for j, n in enumerate(lengths)
            for i in range(n)
        ]
    assert logs.idle[-1]
    return logs


def test_beats_reach_their_own_client():
    logs = read([1, 16, 3, 2, 9, 1], stall=0.5)
    arrivals = sorted(cycle for beats in logs.beats for cycle in beats.cycles)
    assert arrivals == [cycle + latency.AXI_MANAGER_CYCLES for cycle in logs.r.cycles]


def test_clients_take_turns_of_sixteen_beats():
    assert [burst.addr // 4096 for burst in read([16] * 2).ar] == [0, 1, 2] * 2
    assert [burst.addr // 4096 for burst in read([8] * 4).ar] == [0, 0, 1, 1, 2, 2] * 2


def test_a_burst_starts_every_other_cycle():
    logs = read([1] * 5)
    assert logs.ar.cycles[0] - logs.sent[0].cycles[0] == latency.AXI_MANAGER_CYCLES + 1
    assert set(logs.ar.gaps()) == {latency.BURST_INTERVAL_CYCLES}
    assert not any(logs.idle[1 : logs.r.cycles[-1] + 1])


def test_reads_in_flight_are_bounded_and_fill_the_bus():
    logs = read([4] * 5, answer_from=50)
    assert sum(cycle < 50 for cycle in logs.ar.cycles) == IN_FLIGHT // 4
    assert set(logs.r.gaps()) == {1}


@pytest.mark.parametrize(("stall", "given"), [(0, 23), (0.6, 23), (0.3, 5)])
def test_every_write_burst_ends_even_if_abandoned(stall, given):
    block, lengths = WriteManager(Config(reads_in_flight=16, long_bursts=False)), [3, 16, 1, 1, 2]
    bench, finished, client = Bench(block), deque(), block.client
    data = [(2**63 + k, k + 1) for k in range(given)]
    requests = bench.send(client.request, bursts(lengths), stall=stall)
    beats = bench.send(client.beat, [{"data": d, "mask": m} for d, m in data], stall=stall)
    bench.drive(block.abandoned, [given < sum(lengths)], start=60)
    aw = bench.receive(channel(block.axi, "aw", "addr", "len"), stall=stall)
    w = bench.receive(
        channel(block.axi, "w", "data", "strb", "last"),
        stall=stall,
        then=lambda _, beat: finished.extend([2 * (beat.strb == 3)] * beat.last),
    )
    b = bench.send(channel(block.axi, "b", "resp"), drain(finished), stall=stall)
    responses = bench.watch(client.response.payload, client.response.valid)
    busy = bench.pulses(~block.idle)
    bench.run(until=lambda: len(responses) == len(lengths))
    assert [{"address": burst.addr, "last_beat": burst.len} for burst in aw] == requests
    assert [(beat.data, beat.strb) for beat in w] == data + [(0, 0)] * (sum(lengths) - given)
    assert [beat.last for beat in w] == [k == n - 1 for n in lengths for k in range(n)]
    assert responses == [1, 0, 0, 0, 0]
    assert busy.cycles == list(range(requests.cycles[0] + 1, b.cycles[-1] + 1))
    if not stall:
        assert aw.cycles == [cycle + latency.AXI_MANAGER_CYCLES for cycle in requests.cycles]
        assert w.cycles == [cycle + latency.AXI_MANAGER_CYCLES for cycle in beats.cycles]
        assert set(w.gaps()) == {1}
