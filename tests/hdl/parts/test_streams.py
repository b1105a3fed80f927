import pytest

from systolica_hdl.isa import latency
from systolica_hdl.parts.streams import Fifo, SkidBuffer
from tests.support.bench import Bench

SKID_CYCLES = 1
FIFO_CYCLES = 1
BLOCK_RAM_CYCLES = 2

buffers = pytest.mark.parametrize(
    ("make", "delay", "capacity"),
    [
        (lambda: SkidBuffer(8), SKID_CYCLES, latency.SKID_BUFFER_DEPTH),
        (lambda: Fifo(8, 5), FIFO_CYCLES, 5),
        (lambda: Fifo(8, 5, block_ram=True), BLOCK_RAM_CYCLES, 5),
    ],
    ids=["skid", "fifo", "block_ram"],
)


def run(block, stalls=(0, 0), start=0):
    bench = Bench(block)
    sent = bench.send(block.i, range(100), stall=stalls[0])
    got = bench.receive(block.o, stall=stalls[1], start=start)
    bench.run(until=lambda: len(sent) == 100)
    assert got == list(range(len(got)))
    return sent, got


@buffers
def test_a_payload_a_cycle(make, delay, capacity):
    _, got = run(make())
    assert got.cycles == list(range(delay, delay + 100))


@buffers
@pytest.mark.parametrize("stalls", [(0.6, 0.2), (0.2, 0.5)])
def test_stalls_lose_nothing(make, delay, capacity, stalls):
    assert len(run(make(), stalls)[1]) == 100


@buffers
def test_capacity(make, delay, capacity):
    sent, _ = run(make(), start=20)
    assert sum(cycle < 20 for cycle in sent.cycles) == capacity
