import random

from amaranth import Cat

from systolica_hdl.axi.striper import Striper
from tests.support.axi_channels import stream
from tests.support.bench import SMALL, Bench

CONFIG = SMALL.updated({"memory_channels": 2, "memory_bytes_per_cycle": 16})


def test_each_channel_gets_its_part_of_every_transfer_once():
    bench, rng = Bench(striper := Striper(CONFIG)), random.Random(0)
    addresses = [16 * rng.getrandbits(20) for _ in range(20)]
    beats = [(rng.getrandbits(128), rng.getrandbits(16)) for _ in addresses]
    for prefix in ("ar", "aw"):
        bench.send(stream(striper.wide, prefix, "addr"), addresses, stall=0.2)
    written = [value | strobes << 128 for value, strobes in beats]
    bench.send(stream(striper.wide, "w", "data", "strb"), written, stall=0.2)

    logs = []
    for channel in striper.channels:
        requests = [
            bench.receive(stream(channel, prefix, "addr", "size"), stall=0.5)
            for prefix in ("ar", "aw")
        ]
        logs.append((requests, bench.receive(stream(channel, "w", "data", "strb"), stall=0.5)))
    bench.run(200)
    for k, (requests, parts) in enumerate(logs):
        assert requests[0] == requests[1] == [address // 2 | 3 << 32 for address in addresses]
        assert parts == [(v >> 64 * k) % 2**64 | (s >> 8 * k) % 256 << 64 for v, s in beats]


def test_an_answer_waits_for_every_channel_and_has_any_error():
    bench, rng = Bench(striper := Striper(CONFIG)), random.Random(1)
    wide = striper.wide
    bench.drive(Cat(wide.rready, wide.bready), [3])
    values = [[rng.getrandbits(64) for _ in range(6)] for _ in striper.channels]
    errors = [[0, 2, 0, 0, 3, 0], [0, 0, 2, 0, 0, 0]]
    for k, channel in enumerate(striper.channels):
        beats = [value | error << 64 for value, error in zip(values[k], errors[k], strict=True)]
        bench.send(stream(channel, "r", "data", "resp"), beats, stall=0.3, start=15 * k)
        bench.send(stream(channel, "b", "resp"), errors[k][:2], start=15 - 15 * k)
    read = bench.watch(wide.rdata, when=wide.rvalid)
    read_errors = bench.watch(wide.rresp, when=wide.rvalid)
    write_errors = bench.watch(wide.bresp, when=wide.bvalid)
    bench.run(60)
    assert read == [low | high << 64 for low, high in zip(*values, strict=True)]
    assert read_errors == [0, 2, 2, 0, 3, 0]
    assert (write_errors, write_errors.cycles) == ([0, 2], [17, 18])
