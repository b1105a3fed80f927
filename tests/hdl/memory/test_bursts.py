import pytest
from amaranth import C, signed

from systolica_hdl.isa import Fault, latency
from systolica_hdl.memory.bursts import BurstGenerator
from systolica_hdl.parts.loop_nest import LoopVariable
from tests.support.bench import SMALL, Bench, wrap
from tests.support.neighbours import WIDTH, beat_addresses

BASE = 4000


def run(size, *, offset=0, address=0, window=2000, stall=0):
    """Three runs, 301 bytes apart in memory and 300 in the buffer."""
    bursts = BurstGenerator(
        SMALL,
        width_bytes=WIDTH,
        last_byte=C(size - 1, 10),
        last_indices=[C(2)],
        offset=LoopVariable(32, offset, {0: 301}),
        address=LoopVariable(signed(SMALL.address_bits), address, {0: 300}),
    )
    bench = Bench(bursts)
    bench.drive(bursts.window, [{"base": BASE, "size": window}])
    bench.drive(bursts.pc, [77])
    bench.pulse(bursts.start, 0)
    sent, done = bench.receive(bursts.o, stall=stall), bench.pulses(bursts.done)
    faults = bench.watch(bursts.fault, bursts.fault.cause)
    bench.run(90)
    assert len(done) == 1 or faults
    pairs = []
    for tagged in sent:
        beats, tag = beat_addresses(tagged.burst), tagged.tag
        for at in range(beats[0] + tag.first_byte, beats[-1] + tag.last_byte + 1):
            pairs.append((at - BASE, wrap(tag.address + at - beats[0], SMALL.address_bits)))
    return sent, pairs, {(fault.cause, fault.pc) for fault in faults}


@pytest.mark.parametrize("stall", [0, 0.5])
@pytest.mark.parametrize(("size", "offset"), [(1, 7), (2, 95), (128, 96), (299, 3)])
def test_bursts_cover_the_runs(size, offset, stall):
    sent, pairs, faults = run(size, offset=offset, address=5, stall=stall)
    assert pairs == [(offset + 301 * r + k, 5 + 300 * r + k) for r in range(3) for k in range(size)]
    assert [tagged.tag.final for tagged in sent] == [0] * (len(sent) - 1) + [1]
    assert not faults
    if not stall:
        assert (sent.cycles[0], set(sent.gaps())) == (
            latency.FIRST_BURST_CYCLES,
            {latency.BURST_INTERVAL_CYCLES},
        )


@pytest.mark.parametrize(
    ("options", "runs", "cause"),
    [
        ({"window": 612}, 3, None),
        ({"window": 611}, 2, Fault.MEMORY_ADDRESS),
        ({"offset": 2**32 - 1}, 0, Fault.MEMORY_ADDRESS),
        ({"address": 414}, 3, None),
        ({"address": 415}, 2, Fault.BUFFER_ADDRESS),
        ({"address": -1}, 0, Fault.BUFFER_ADDRESS),
    ],
)
def test_nothing_is_sent_from_a_stray_run_on(options, runs, cause):
    _, pairs, faults = run(10, **options)
    assert (len(pairs), faults) == (10 * runs, {(cause, 77)} if cause else set())
