import pytest

from systolica_hdl.axi.register_file import RegisterFile
from systolica_hdl.config import PRESETS, Config
from systolica_hdl.registers import REGISTERS
from tests.support.bench import Bench
from tests.support.neighbours import channel

READ_CYCLES = 3
WRITE_CYCLES = 2

OKAY, ERROR = 0, 2
ADDRESSES = [*range(0, 0x120, 4), 0x804, 0xFFC]


def having(access):
    return {entry.offset: name for name, entry in REGISTERS.items() if access in entry.access}


@pytest.mark.parametrize("stall", [0, 0.6])
def test_reads(stall):
    file = RegisterFile(Config(long_addresses=True))
    bench = Bench(file)
    values = {offset: bench.random.getrandbits(32) for offset in having("r")}
    for offset, name in having("r").items():
        bench.drive(getattr(file.values, name), [values[offset]])
    asked = bench.send(channel(file.axi, "ar", "addr"), ADDRESSES, stall=stall, start=3)
    answers = bench.receive(channel(file.axi, "r", "data", "resp"), stall=stall)
    bench.run(until=lambda: len(answers) == len(ADDRESSES))
    assert [(answer.data, answer.resp) for answer in answers] == [
        (values[at], OKAY) if at in values else (0, ERROR) for at in ADDRESSES
    ]
    if not stall:
        assert answers.cycles == [cycle + READ_CYCLES for cycle in asked.cycles]


def test_release_1_0s_map_has_no_registers_for_extensions():
    file = RegisterFile(PRESETS["tiny-1.0"])
    bench = Bench(file)
    offsets = [
        REGISTERS[name].offset for name in ("status", "extensions", "architecture", "code_high")
    ]
    bench.send(channel(file.axi, "ar", "addr"), offsets)
    answers = bench.receive(channel(file.axi, "r", "data", "resp"))
    bench.run(until=lambda: len(answers) == len(offsets))
    assert [answer.resp for answer in answers] == [OKAY, ERROR, ERROR, ERROR]


@pytest.mark.parametrize("stall", [0, 0.6])
def test_writes_with_address_and_data_in_either_order(stall):
    file, writable = RegisterFile(Config(long_addresses=True)), having("w")
    bench = Bench(file)
    data = [{"data": bench.random.getrandbits(32), "strb": k % 16} for k in range(len(ADDRESSES))]
    asked = bench.send(channel(file.axi, "aw", "addr"), ADDRESSES, stall=stall)
    bench.send(channel(file.axi, "w", "data", "strb"), data, stall=stall)
    answers = bench.receive(channel(file.axi, "b", "resp"), stall=stall)
    pulses = {at: bench.pulses(getattr(file.written, name)) for at, name in writable.items()}
    words, masks = bench.watch(file.data), bench.watch(file.mask)
    bench.run(until=lambda: len(answers) == len(ADDRESSES))
    assert [a.resp for a in answers] == [OKAY if at in writable else ERROR for at in ADDRESSES]
    for at, pulse in pulses.items():
        (cycle,), k = pulse.cycles, ADDRESSES.index(at)
        mask = sum(255 << 8 * byte for byte in range(4) if data[k]["strb"] >> byte & 1)
        assert (words[cycle], masks[cycle]) == (data[k]["data"], mask)
        assert stall or cycle - asked.cycles[k] == WRITE_CYCLES
