# amaranth: UnusedElaboratable=no

import random

import pytest

from systolica_hdl.boards.memory import LATENCY_CYCLES, BoardMemory
from systolica_hdl.errors import SystolicaError
from systolica_sim.rtl.memory import RATE_UNITS, Answers, MemoryPort, PortTiming, Requests
from tests.support.bench import Bench, number

SIZE, WIDTH = 1024, 8


def bursts(rng, count, start, end):
    return [(rng.randrange(start, end, WIDTH), rng.choice([1, 1, 2, 16])) for _ in range(count)]


class Manager:
    """Drives bursts at random times, and logs (cycle, ...) for each read beat and response."""

    def __init__(self, seed, refusal=0.0):
        self.rng, self.refusal = random.Random(seed), refusal
        self.memory = BoardMemory(size_bytes=SIZE, width_bytes=WIDTH)
        self.bench, self.phases = Bench(self.memory), []
        self.beats, self.responses, self.cycles = [], [], []

    def run(self, *phases):
        """Each phase is (reads, writes), and ends before the next begins."""

        @self.bench.spawn
        async def manager(ctx):
            for reads, writes in phases:
                await self._phase(ctx, list(reads), list(writes))
                self.phases.append(True)

        self.bench.run(1, until=lambda: len(self.phases) == len(phases))

    def _outputs(self, ctx):
        return {name: ctx.get(getattr(self.memory.axi, name)) for name in vars(Answers())}

    async def _phase(self, ctx, reads, writes):
        rng, bus = self.rng, self.memory.axi
        data = [
            (rng.getrandbits(8 * WIDTH), rng.choice([0xFF, rng.getrandbits(8)]), k == beats - 1)
            for _, beats in writes
            for k in range(beats)
        ]
        due, open_bursts = len(reads) + len(writes), {"r": 0, "w": 0}
        read = write = beat = refused = None
        while due:
            before = self._outputs(ctx)
            if not read and reads and open_bursts["r"] < 8 and rng.random() < 0.4:
                read = reads.pop(0)
            if not write and writes and open_bursts["w"] < 8 and rng.random() < 0.4:
                write = writes.pop(0)
            if not beat and data and rng.random() < 0.8:
                beat = data.pop(0)
            for channel, burst in (("ar", read), ("aw", write)):
                ctx.set(getattr(bus, f"{channel}valid"), bool(burst))
                if burst:
                    ctx.set(getattr(bus, f"{channel}addr"), burst[0])
                    ctx.set(getattr(bus, f"{channel}len"), burst[1] - 1)
            ctx.set(bus.wvalid, bool(beat))
            for port, value in zip((bus.wdata, bus.wstrb, bus.wlast), beat or (), strict=False):
                ctx.set(port, value)
            rready, bready = (rng.random() >= self.refusal for _ in range(2))
            ctx.set(bus.rready, rready)
            ctx.set(bus.bready, bready)

            seen = self._outputs(ctx)
            assert seen == before, "AXI allows no path from an input to an output"
            seen["wready"] &= bool(beat)
            self.cycles.append((Requests(read, write, beat and beat[:2]), seen))
            shown = seen["rvalid"] and (seen["rdata"], seen["rresp"], seen["rlast"])
            assert not refused or shown == refused
            refused = None if rready else shown
            if shown and rready:
                self.beats.append(shown)
                due, open_bursts["r"] = due - seen["rlast"], open_bursts["r"] - seen["rlast"]
            if seen["bvalid"] and bready:
                self.responses.append(seen["bresp"])
                due, open_bursts["w"] = due - 1, open_bursts["w"] - 1
            if read and seen["arready"]:
                read, open_bursts["r"] = None, open_bursts["r"] + 1
            if write and seen["awready"]:
                write, open_bursts["w"] = None, open_bursts["w"] + 1
            if seen["wready"]:
                beat = None
            await ctx.tick()


@pytest.mark.parametrize("seed", range(2))
def test_it_equals_the_simulators_memory_while_reads_and_writes_do_not_meet(seed):
    """Some bursts pass the end."""
    manager = Manager(seed)
    low, high = (0, SIZE // 2 - 16 * WIDTH), (SIZE // 2, SIZE + 8 * WIDTH)
    far = [(1 << 31, 2), (SIZE - WIDTH, 2)]
    manager.run(
        ([], bursts(manager.rng, 25, *high) + far),
        (bursts(manager.rng, 25, *high) + far, []),
        ([], bursts(manager.rng, 25, *low)),
        (bursts(manager.rng, 25, *low), []),
        ([(at, 16) for at in range(0, SIZE, 16 * WIDTH)], []),
    )
    model = MemoryPort(PortTiming(WIDTH, WIDTH * RATE_UNITS, LATENCY_CYCLES, 0))
    contents = bytearray(SIZE)
    for cycle, (requests, seen) in enumerate(manager.cycles):
        answers = model.cycle(contents, requests)
        names = ["arready", "awready", "wready", "rvalid", "bvalid"]
        names += ["rlast"] * answers.rvalid + ["rdata"] * (answers.rvalid and not answers.rresp)
        assert {n: seen[n] for n in names} == {n: getattr(answers, n) for n in names}, cycle
        assert not answers.rvalid or seen["rresp"] >> 1 == answers.rresp >> 1
        assert not answers.bvalid or seen["bresp"] >> 1 == answers.bresp >> 1
    assert any(contents) and any(manager.responses)


def test_a_slow_manager_and_a_busy_host_lose_nothing():
    manager = Manager(0, refusal=0.6)
    port, text = manager.memory.host, b"from the side door"
    answers = manager.bench.watch(port.response.payload, when=port.response.valid)
    accesses = [
        {"address": SIZE - len(text) + k, "write": write, "data": byte}
        for write in (1, 0)
        for k, byte in enumerate(text)
    ]
    sent = manager.bench.send(port.request, accesses, when=lambda: len(sent) == len(answers))
    whole = [(at, 16) for at in range(0, SIZE // 2, 16 * WIDTH)]
    manager.run(([], whole), (whole * 3, [(SIZE // 2, 16)] * 6))

    beats = [requests.beat for requests, seen in manager.cycles if seen["wready"]][
        : 16 * len(whole)
    ]
    masks = [number(bytes(0xFF * (strobes >> k & 1) for k in range(WIDTH))) for _, strobes in beats]
    written = [data & mask for (data, _), mask in zip(beats, masks, strict=True)]
    assert [data for data, _, _ in manager.beats] == written * 3
    assert bytes(answer.data for answer in answers[len(text) :]) == text


def test_the_host_gets_an_error_for_just_the_bytes_past_the_end():
    bench = Bench(memory := BoardMemory(size_bytes=SIZE, width_bytes=WIDTH))
    port, addresses = memory.host, [SIZE - 1, SIZE, 0, 1 << 31, SIZE, 5]
    errors = bench.watch(port.response.payload.error, when=port.response.valid)
    accesses = [{"address": address} for address in addresses]
    sent = bench.send(port.request, accesses, when=lambda: len(sent) == len(errors))
    bench.run(60)
    assert errors == [address >= SIZE for address in addresses]


def test_a_beat_moves_each_way_in_one_cycle():
    manager = Manager(0)
    manager.run(([(0, 16)] * 2, [(SIZE // 2, 16)] * 2))
    assert any(seen["rvalid"] and seen["wready"] for _, seen in manager.cycles)


def test_its_size_is_checked():
    with pytest.raises(SystolicaError, match="power of two"):
        BoardMemory(size_bytes=1000, width_bytes=8)
