import random

from systolica_hdl.axi.downsizer import Downsizer
from tests.support.axi_channels import stream
from tests.support.bench import SMALL, Bench

CONFIG = SMALL.updated({"memory_bytes_per_cycle": 16, "memory_bus_bits": 32})
PARTS = 4


def parts_of(value, bits):
    return [(value >> bits * k) % (1 << bits) for k in range(PARTS)]


def test_a_burst_has_four_times_the_beats_of_four_bytes():
    bench = Bench(block := Downsizer(CONFIG))
    logs = []
    for prefix in ("ar", "aw"):
        bench.send(stream(block.wide, prefix, "len"), [0, 2, 63])
        logs.append(bench.receive(stream(block.narrow, prefix, "len", "size"), stall=0.5))
    bench.run(30)
    assert logs == 2 * [[length | 2 << 8 for length in (3, 11, 255)]]


def test_a_written_beat_leaves_in_parts_from_the_lowest():
    bench, rng = Bench(block := Downsizer(CONFIG)), random.Random(0)
    beats = [(rng.getrandbits(128), rng.getrandbits(16), last) for last in (0, 0, 1, 1, 0, 1)]
    sent = [value | strobes << 128 | last << 144 for value, strobes, last in beats]
    bench.send(stream(block.wide, "w", "data", "strb", "last"), sent, stall=0.5)
    found = bench.receive(stream(block.narrow, "w", "data", "strb", "last"), stall=0.4)
    bench.run(120)
    assert found == [
        part | strobe << 32 | (last and k == PARTS - 1) << 36
        for value, strobes, last in beats
        for k, (part, strobe) in enumerate(
            zip(parts_of(value, 32), parts_of(strobes, 4), strict=True)
        )
    ]


def test_a_read_beat_has_its_parts_and_only_their_errors():
    bench, rng = Bench(block := Downsizer(CONFIG)), random.Random(1)
    errors = [(0, 0, 0, 0), (2, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 3), (0, 2, 2, 0), (0, 0, 0, 0)]
    beats = [rng.getrandbits(128) for _ in errors]
    sent = [
        part | error << 32
        for value, responses in zip(beats, errors, strict=True)
        for part, error in zip(parts_of(value, 32), responses, strict=True)
    ]
    bench.send(stream(block.narrow, "r", "data", "resp"), sent, stall=0.4)
    found = bench.receive(stream(block.wide, "r", "data", "resp"), stall=0.4)
    bench.run(120)
    assert found == [value | max(each) << 128 for value, each in zip(beats, errors, strict=True)]
