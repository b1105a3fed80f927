import random

import pytest

from systolica_hdl.isa import latency
from systolica_hdl.isa.geometry import buffer_bank
from systolica_hdl.memory.buffer import UnifiedBuffer, location_layout
from tests.support.bench import SMALL, Bench, number
from tests.support.neighbours import locations

WRITE_TO_READ_CYCLES = 2
WIDTH = SMALL.row_bytes


def read(bench, port, addresses, **options):
    """A function that gives the cycle and the bytes of each read, once the bench has run."""
    sent = bench.send(port.request, [locations()[at] for at in addresses], **options)
    data = bench.watch(port.data)
    return lambda: {
        t: data[t + latency.BUFFER_READ_CYCLES].to_bytes(WIDTH, "little") for t in sent.cycles
    }


def test_all_ports_at_any_address():
    buffer = UnifiedBuffer(SMALL)
    bench, rng = Bench(buffer), random.Random(1)
    contents, last = bytearray(SMALL.buffer_bytes), SMALL.buffer_bytes - WIDTH
    for half, writer in enumerate(buffer.writers):
        first, writes = half * 512, []
        places = [(at, 255) for at in range(first, first + 512, WIDTH)]
        for at, mask in places + [(first + rng.randrange(505), k * 7 % 256) for k in range(40)]:
            data = rng.randbytes(WIDTH)
            writes.append({"address": at, "mask": mask, "data": number(data)})
            for k in range(WIDTH):
                contents[at + k] = data[k] if mask >> k & 1 else contents[at + k]
        bench.send(writer, writes, stall=0.3 * (half == 0))
    ports = [buffer.array, *buffer.readers]
    addresses = [[0, last] + [rng.randrange(last) for _ in range(n)] for n in (100, 30, 30, 30)]
    reads = [
        read(bench, port, some, start=220, stall=0 if port is buffer.array else 0.4)
        for port, some in zip(ports, addresses, strict=True)
    ]
    bench.run(440)
    for found, some in zip(reads, addresses, strict=True):
        assert list(found().values()) == [contents[at : at + WIDTH] for at in some]
    assert list(reads[0]()) == list(range(220, 322))


def test_a_read_sees_a_recent_write_and_the_lowest_index_goes_first():
    buffer = UnifiedBuffer(SMALL)
    bench = Bench(buffer)
    writes = [
        bench.send(writer, [{"address": 13, "mask": 255, "data": number([k + 1] * WIDTH)}])
        for k, writer in enumerate(buffer.writers)
    ]
    start = 1 + WRITE_TO_READ_CYCLES
    reads = [read(bench, reader, [13], start=start) for reader in buffer.readers]
    bench.run()
    assert [log.cycles for log in writes] == [[0], [1]]
    assert [found() for found in reads] == [{start + k: bytes([2] * WIDTH)} for k in range(3)]


@pytest.mark.parametrize("stride", [8, 16, 64])
def test_no_stride_starves_a_reader(stride):
    buffer = UnifiedBuffer(SMALL)
    bench = Bench(buffer)
    read(bench, buffer.array, [k * stride % SMALL.buffer_bytes for k in range(128)])
    served = bench.send(buffer.readers[0].request, [locations()[0]] * 128)
    bench.run(129)
    waits = 128 - sum(cycle < 128 for cycle in served.cycles)
    assert waits == (16 if stride == WIDTH else 32)  # even rows alone reach half of the banks


def test_rows_lie_in_the_banks_that_the_instruction_set_states():
    for row in range(SMALL.buffer_bytes // WIDTH):
        location = location_layout(SMALL).from_bits(locations()[row * WIDTH])
        assert location.banks == 1 << buffer_bank(row)
