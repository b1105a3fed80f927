# amaranth: UnusedElaboratable=no

import itertools

import pytest

from systolica_hdl.boards.uart import UartReceiver, UartTransmitter
from systolica_hdl.errors import SystolicaError
from tests.support.bench import Bench

BYTES = [0x00, 0xFF, 0x55, 0xAA, 0x01, 0x80, 0x7E]


def bits(byte, stop=1):
    return [0, *(byte >> k & 1 for k in range(8)), stop]


def received(cycles_per_bit, levels):
    bench = Bench(receiver := UartReceiver(cycles_per_bit=cycles_per_bit))
    bench.drive(receiver.rx, [1] * 5 + levels + [1])
    log = bench.watch(receiver.o.payload, when=receiver.o.valid)
    bench.run(len(levels) + 20)
    return log


def line(symbols, cycles_per_bit):
    return [symbols[int(t / cycles_per_bit)] for t in range(int(len(symbols) * cycles_per_bit))]


@pytest.mark.parametrize(
    ("cycles_per_bit", "senders"), [(4, 4), (25 / 3, 25 / 3), (30, 30 * 0.96), (30, 30 * 1.04)]
)
def test_bytes_arrive_back_to_back_even_at_a_rate_that_is_off(cycles_per_bit, senders):
    symbols = [bit for byte in BYTES for bit in bits(byte)]
    assert received(cycles_per_bit, line(symbols, senders)) == BYTES


def test_glitches_breaks_and_bad_stop_bits_give_no_byte():
    symbols = [*bits(0x12, stop=0), 1, *[0] * 25, 1, *bits(0x34)]
    assert received(8, [0, 0, *[1] * 10, *line(symbols, 8)]) == [0x34]


@pytest.mark.parametrize("cycles_per_bit", [4, 25 / 3, 30])
def test_every_bit_is_sent_within_a_cycle_of_its_time(cycles_per_bit):
    bench = Bench(transmitter := UartTransmitter(cycles_per_bit=cycles_per_bit))
    taken, levels = bench.send(transmitter.i, BYTES), bench.watch(transmitter.tx)
    bench.run(round(12 * cycles_per_bit), until=lambda: len(taken) == len(BYTES))
    for byte, cycle in zip(BYTES, taken.cycles, strict=True):
        assert levels[cycle : cycle + 2] == [1, 0]
        edges = [cycle + 1 + round(k * cycles_per_bit) for k in range(11)]
        spans = [set(levels[a + 1 : b - 1]) for a, b in itertools.pairwise(edges)]
        assert spans == [{bit} for bit in bits(byte)]
    assert all(0 <= gap - 10 * cycles_per_bit <= 1 for gap in taken.gaps())


@pytest.mark.parametrize("baud", [115_200, 57_600])
def test_a_slow_line_keeps_its_rate(baud):
    cycles_per_bit = 100e6 / baud
    bench = Bench(transmitter := UartTransmitter(cycles_per_bit=cycles_per_bit))
    bench.send(transmitter.i, [0xFF])
    levels = bench.watch(transmitter.tx)
    bench.run(round(1.1 * cycles_per_bit))
    assert levels.count(0) == pytest.approx(cycles_per_bit, abs=1.5)


def test_a_slow_clock_is_refused():
    with pytest.raises(SystolicaError, match="4 cycles a bit"):
        UartReceiver(cycles_per_bit=3.3)
