"""Models of what a block under test is connected to."""

import itertools
from collections import deque
from functools import cache
from types import SimpleNamespace

from amaranth import Cat, Module, Signal
from amaranth.lib import data
from amaranth.sim import Simulator

from systolica_hdl.interfaces.buffer import locate
from systolica_hdl.isa.latency import BUFFER_READ_CYCLES
from tests.support.bench import SMALL, number

WIDTH = SMALL.port_bytes


@cache
def locations():
    """The bits of each buffer address's location."""
    m, address, found = Module(), Signal(SMALL.address_bits), []
    location = locate(m, SMALL, address).as_value()

    async def sweep(ctx):
        for value in range(SMALL.buffer_bytes):
            ctx.set(address, value)
            found.append(ctx.get(location))

    simulator = Simulator(m)
    simulator.add_testbench(sweep)
    simulator.run()
    return found


def answer(bench, request, output, read, *, stall=0):
    """An on-chip memory: `output` is `read(payload)` after the read latency, and else noise."""
    due = {}

    def take(cycle, payload):
        due[cycle + BUFFER_READ_CYCLES] = read(payload)

    bench.drive(output, (due.pop(t, bench.random.getrandbits(128)) for t in itertools.count()))
    return bench.receive(request, stall=stall, then=take)


def buffer_reads(bench, port, contents, *, stall=0):
    addresses = {bits: address for address, bits in enumerate(locations())}

    def read(location):
        return number((2 * contents)[addresses[location.as_bits()] :][: SMALL.row_bytes])

    return answer(bench, port.request, port.data, read, stall=stall)


def store(contents, address, write):
    for k in range(WIDTH):
        if write.mask >> k & 1:
            contents[(address + k) % len(contents)] = write.data >> 8 * k & 255


def buffer_writes(bench, port, contents, *, stall=0):
    return bench.receive(port, stall=stall, then=lambda _, w: store(contents, w.address, w))


def beat_addresses(burst):
    addresses = [burst.address + k * WIDTH for k in range(burst.last_beat + 1)]
    assert addresses[0] % WIDTH == 0
    assert addresses[0] // 4096 == addresses[-1] // 4096
    return addresses


def memory_reads(bench, port, contents, *, stall=0):
    """External memory, which has errors past `contents`. Logs the requests and the beats."""
    owed = deque()

    def take(_, burst):
        addresses = beat_addresses(burst)
        for at in addresses:
            word = number(contents[at : at + WIDTH])
            owed.append({"data": word, "last": at == addresses[-1], "error": at >= len(contents)})

    requests = bench.receive(port.request, stall=stall, then=take)
    return requests, bench.send(port.beat, drain(owed), stall=stall)


def drain(queue):
    """Payloads for `Bench.send`, as they appear in `queue`."""
    while True:
        yield queue.popleft() if queue else None


def fill_weights(bench, port, runs, rows, *, stall=0):
    """Weight fetch: it sends rows only as far as the FIFO has room. Logs the rows."""
    freed = bench.pulses(port.freed)
    bench.send(port.descriptor, runs, stall=stall)

    def has_room():
        return len(sent) - len(freed) < SMALL.weight_fifo_rows

    sent = bench.send(port.row, map(number, rows), stall=stall, when=has_room)
    return sent


def channel(axi, name, *fields):
    """An AXI channel as a stream, whose payload has the named fields."""
    signals = {field: getattr(axi, name + field) for field in fields}
    layout = data.StructLayout({field: len(signal) for field, signal in signals.items()})
    return SimpleNamespace(
        valid=getattr(axi, f"{name}valid"),
        ready=getattr(axi, f"{name}ready"),
        payload=layout(Cat(signals.values())),
    )
