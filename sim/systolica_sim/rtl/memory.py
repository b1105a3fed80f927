"""External memory behind one AXI port. `bench.cpp` follows the same rules, cycle for cycle.

1. A read burst's first beat can come `latency_cycles` after its address, and a write's response
   that long after its last beat. Any number of bursts may be outstanding.
2. A token bucket limits the bandwidth: it gains the rate in bytes every cycle, and a beat in either
   direction spends the port's width. At most one beat moves in a cycle; reads and writes alternate
   when both could. A burst's last beat also spends `burst_cost`, so the next burst comes later.
3. With a stall seed, each channel also stalls at random, with a probability that changes every
   32 cycles.
4. Addresses past the end of memory answer with an error.
5. Channel c of C has every C-th word of the memory, from word c on, and a C-th of the bandwidth.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from systolica_hdl.chip import memory_bus_names
from systolica_hdl.config import Config

RATE_UNITS = 1000
"""Rates are kept in thousandths of a byte."""
DECODE_ERROR = 0b11


class PortTiming(NamedTuple):
    """One port's parameters. `rate` is its bandwidth, in `RATE_UNITS` of a byte a cycle."""

    width_bytes: int
    rate: int
    latency_cycles: int
    stall_seed: int
    """0 for no stalls."""
    burst_cost: int = 0
    """What the port could have moved in the cycles that it loses after a burst."""
    channel: int = 0
    channels: int = 1


def port_timings(config: Config, stall_seed: int | None) -> dict[str, PortTiming]:
    """For each of the chip's AXI managers, by its name."""
    count = config.channel_count
    ports = {
        name: (config.bus_bytes, config.memory_bytes_per_cycle / count, channel, count)
        for channel, name in enumerate(memory_bus_names(config))
    }
    if config.has_weight_port:
        ports["m_axi_weights"] = (config.weight_port_bytes, config.weight_bytes_per_cycle, 0, 1)
    return {
        name: PortTiming(
            width,
            max(1, round(rate * RATE_UNITS)),
            config.memory_latency_cycles,
            0 if stall_seed is None else (stall_seed * 2 + k + 1) * 0x9E3779B1 % (1 << 32) or 1,
            round(config.memory_burst_cycles * min(rate, width) * RATE_UNITS),
            channel,
            channels,
        )
        for k, (name, (width, rate, channel, channels)) in enumerate(ports.items())
    }


def xorshift32(random: int) -> int:
    """The next state of Marsaglia's 32-bit xorshift."""
    random ^= random << 13 & 0xFFFFFFFF
    random ^= random >> 17
    return random ^ random << 5 & 0xFFFFFFFF


class Requests(NamedTuple):
    """What the chip drives: bursts as (address, beats), and a beat as (data, strobes)."""

    read: tuple[int, int] | None
    write: tuple[int, int] | None
    beat: tuple[int, int] | None


@dataclass
class Answers:
    """What the memory drives, by AXI name."""

    arready: int = 0
    rvalid: int = 0
    rdata: int = 0
    rresp: int = 0
    rlast: int = 0
    awready: int = 0
    wready: int = 0
    bvalid: int = 0
    bresp: int = 0


@dataclass
class _Burst:
    address: int
    beats: int
    due: int = 0
    response: int = 0


class MemoryPort:
    """The AXI subordinate. It relies on the chip never refusing a read beat or a write response."""

    def __init__(self, timing: PortTiming) -> None:
        self._timing, self._random = timing, timing.stall_seed
        self._now = self._credit = self._severity = 0
        self._writes_first = False
        self._reads: deque[_Burst] = deque()
        self._writes: deque[_Burst] = deque()
        self._responses: deque[_Burst] = deque()

    @property
    def idle(self) -> bool:
        return not (self._reads or self._writes or self._responses)

    def cycle(self, memory: memoryview, requests: Requests) -> Answers:
        """Simulate one cycle."""
        width, rate, latency, *_ = self._timing
        take_read, take_write, move_beat, respond = self._channels_ready()
        answers = Answers(arready=take_read, awready=take_write)
        if respond and self._responses and self._responses[0].due <= self._now:
            answers.bvalid, answers.bresp = 1, self._responses.popleft().response

        cost = width * RATE_UNITS
        self._credit = min(self._credit + rate, cost + rate - 1)
        can_read = bool(self._reads) and self._reads[0].due <= self._now
        can_write = bool(self._writes) and requests.beat is not None
        if move_beat and self._credit >= cost and (can_read or can_write):
            self._credit -= cost
            writing = can_write and (self._writes_first or not can_read)
            self._writes_first = not writing
            if writing and requests.beat:
                answers.wready = 1
                self._write_beat(memory, *requests.beat)
            else:
                self._read_beat(memory, answers)

        if take_read and requests.read:
            self._reads.append(self._burst(*requests.read, due=self._now + latency))
        if take_write and requests.write:
            self._writes.append(self._burst(*requests.write))
        self._now += 1
        return answers

    def _burst(self, address: int, beats: int, due: int = 0) -> _Burst:
        """A burst, with the address that it has in the whole memory."""
        timing = self._timing
        return _Burst(address * timing.channels + timing.channel * timing.width_bytes, beats, due)

    def _channels_ready(self) -> list[bool]:
        """Whether read addresses, write addresses, data and write responses may move in this cycle.
        Each compares four random bits with the severity of the stalls."""
        if not self._random:
            return [True] * 4
        self._random = xorshift32(self._random)
        if self._now % 32 == 0:
            self._severity = self._random >> 28
        return [self._random >> 4 * channel & 15 >= self._severity for channel in range(4)]

    def _read_beat(self, memory: memoryview, answers: Answers) -> None:
        burst, width = self._reads[0], self._timing.width_bytes
        answers.rvalid, answers.rlast = 1, burst.beats == 1
        if burst.address + width <= len(memory):
            answers.rdata = int.from_bytes(memory[burst.address : burst.address + width], "little")
        else:
            answers.rresp = DECODE_ERROR
        burst.address += width * self._timing.channels
        burst.beats -= 1
        if not burst.beats:
            self._credit -= self._timing.burst_cost
            self._reads.popleft()

    def _write_beat(self, memory: memoryview, data: int, strobes: int) -> None:
        burst, width = self._writes[0], self._timing.width_bytes
        if burst.address + width <= len(memory):
            for k, byte in enumerate(data.to_bytes(width, "little")):
                if strobes >> k & 1:
                    memory[burst.address + k] = byte
        else:
            burst.response = DECODE_ERROR
        burst.address += width * self._timing.channels
        burst.beats -= 1
        if not burst.beats:
            self._credit -= self._timing.burst_cost
            burst.due = self._now + self._timing.latency_cycles
            self._responses.append(self._writes.popleft())
