import itertools
import random
import zlib

import pytest
from amaranth import Module
from amaranth.lib.wiring import In, Out, connect, flipped

from systolica_hdl.config import load_config
from systolica_hdl.isa import latency
from systolica_hdl.isa.links import MAX_RETRIES
from systolica_hdl.links.checksum import with_checksum
from systolica_hdl.links.port import LinkPort, words_port
from systolica_hdl.parts.block import Block
from tests.support.bench import Bench

CONFIG = load_config("tiny", links=True, link_words=16)
RETRY_CYCLES = 20
WORDS = [random.Random(k).getrandbits(64) for k in range(60)]


class Loop(Block):
    """A port that is joined to itself, by wires that may be `full`, flip bits or fall silent."""

    def __init__(self):
        ports = {"flips": In(101), "silence": In(1), "full": In(1), "retrying": Out(1)}
        super().__init__({"words": In(words_port(CONFIG)), "crossing": Out(1), **ports})

    def elaborate(self, platform):
        m = Module()
        m.submodules.port = port = LinkPort(CONFIG)
        connect(m, flipped(self.words), port.words)
        m.d.comb += [
            port.retry_cycles.eq(RETRY_CYCLES),
            port.pins.tx.ready.eq(~self.full),
            port.pins.rx.valid.eq(port.pins.tx.valid & ~self.full),
            port.pins.rx.payload.eq(port.pins.tx.payload ^ self.flips),
            port.pins.rx_status.eq(port.pins.tx_status & ~self.silence.replicate(64)),
            self.retrying.eq(port.retrying),
            self.crossing.eq(port.pins.rx.valid),
        ]
        return m


def run(cycles, flips=(0,), silence=(0,), full=(0,), stall=0):
    block = Loop()
    bench = Bench(block)
    bench.drive(block.flips, flips)
    bench.drive(block.silence, silence)
    bench.drive(block.full, full)
    sent = bench.send(block.words.sent, WORDS)
    received = bench.receive(block.words.received, stall=stall)
    retries, dead = bench.pulses(block.retrying), bench.pulses(block.words.dead)
    bench.run(cycles)
    return sent, received, retries.cycles, dead.cycles


def test_the_checksum_is_zlibs():
    class Sealer(Block):
        def elaborate(self, platform):
            m = Module()
            m.d.comb += self.o.eq(with_checksum(m, platform, "word", self.i, 1))
            return m

    block = Sealer({"i": In(69), "o": Out(101)})
    bench = Bench(block)
    bench.drive(block.i, WORDS)
    packets = bench.watch(block.o)
    bench.run(len(WORDS) + 1)
    assert packets[1:] == [zlib.crc32(word.to_bytes(9, "little")) << 69 | word for word in WORDS]


def test_a_word_a_cycle_on_good_wires():
    sent, received, retries, dead = run(100)
    assert received == WORDS
    # The word itself takes a cycle, in the register that drives the wire.
    delay = latency.TRANSMITTER_CYCLES + 1 + latency.RECEIVER_CYCLES
    assert received.cycles == [sent.cycles[0] + delay + k for k in range(len(WORDS))]
    assert retries == dead == []


def test_each_word_crosses_once_whenever_the_last_is_acknowledged():
    bench = Bench(block := Loop())
    starts = [*itertools.accumulate(range(1, 20), initial=10)]
    bench.pulse(block.words.sent.valid, *starts)
    received, crossings = bench.receive(block.words.received), bench.pulses(block.crossing)
    bench.run(starts[-1] + 20)
    assert len(received) == len(crossings) == len(starts)


@pytest.mark.parametrize("stall", [0, 0.8])
def test_a_slow_wire_and_a_slow_receiver_need_no_retry(stall):
    _, received, retries, dead = run(450, full=[k % 3 != 0 for k in range(450)], stall=stall)
    assert received == WORDS
    assert retries == dead == []


def test_a_flip_of_any_bit_is_mended_by_a_retry():
    flips = [1 << k // 7 % 101 if k % 7 == 0 else 0 for k in range(707)] + [0]
    _, received, retries, dead = run(900, flips)
    assert received == WORDS
    assert retries and not dead


def test_a_silent_link_takes_nothing_and_dies():
    sent, _, _, dead = run(400, silence=[1])
    assert not sent.cycles
    assert dead[0] == MAX_RETRIES * RETRY_CYCLES + 2


def test_a_link_dies_when_its_retries_run_out():
    _, received, retries, dead = run(500, flips=[1])
    assert (received, len(retries)) == ([], MAX_RETRIES)
    assert dead[0] == retries[-1] + 2
