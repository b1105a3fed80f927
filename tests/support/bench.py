"""Testbenches for one block in Amaranth's simulator.

A test attaches producers and consumers, runs them, and then reads their logs. Cycles count from 0,
so a register shows in cycle t + 1 what it was given in cycle t.
"""

import itertools
import random

from amaranth import ClockDomain, Module, Value
from amaranth.sim import Simulator

from systolica_hdl.config import Config
from systolica_hdl.isa.fields import slots

SMALL = Config(
    array_size=4,
    buffer_bytes=1024,
    accumulator_rows=64,
    weight_fifo_tiles=4,
    queue_words=8,
    reads_in_flight=16,
)


class Log(list):
    """Values, with the cycle of each in `cycles`."""

    def __init__(self):
        super().__init__()
        self.cycles = []

    def add(self, cycle, value):
        self.cycles.append(cycle)
        self.append(value)

    def gaps(self):
        return [b - a for a, b in itertools.pairwise(self.cycles)]


class Bench:
    """`stall` is always the chance of sitting a cycle out."""

    def __init__(self, block, seed=0):
        top = Module()
        top.domains.sync = ClockDomain()
        top.submodules.block = block
        self.random = random.Random(seed)
        self._simulator = Simulator(top)
        self._simulator.add_clock(1e-8)

    def spawn(self, testbench):
        self._simulator.add_testbench(testbench, background=True)

    def drive(self, signal, values, start=0):
        """One value a cycle. The last one stays."""

        @self.spawn
        async def driver(ctx):
            for _ in range(start):
                await ctx.tick()
            for value in values:
                put(ctx, signal, value)
                await ctx.tick()

    def pulse(self, signal, *cycles, value=1):
        self.drive(signal, [value if t in cycles else 0 for t in range(max(cycles) + 2)])

    def watch(self, value, when=1, then=None):
        """Log `value` in the cycles with `when`, and tell `then(cycle, value)`."""
        log = Log()

        @self.spawn
        async def watcher(ctx):
            for cycle in itertools.count():
                *_, seen, sample = await ctx.tick().sample(when, value)
                if seen:
                    log.add(cycle, sample)
                    if then:
                        then(cycle, sample)

        return log

    def pulses(self, signal):
        return self.watch(signal, when=signal)

    def send(self, port, payloads, *, stall=0, start=0, when=lambda: True):
        """Produce on a stream or a flow. Logs the cycles in which payloads are taken."""
        log, waiting = Log(), iter(payloads)

        @self.spawn
        async def producer(ctx):
            payload = None
            for cycle in itertools.count():
                if payload is None and cycle >= start and not self._stalls(stall) and when():
                    payload = next(waiting, None)
                    if payload is not None:
                        put(ctx, port.payload, payload)
                ctx.set(port.valid, payload is not None)
                *_, ready = await ctx.tick().sample(getattr(port, "ready", 1))
                if ready and payload is not None:
                    log.add(cycle, payload)
                    payload = None

        return log

    def receive(self, port, *, stall=0, start=0, then=None):
        """Consume a stream, which must hold each payload still until it is taken."""
        log = Log()

        @self.spawn
        async def consumer(ctx):
            refused = None
            for cycle in itertools.count():
                ready = cycle >= start and not self._stalls(stall)
                ctx.set(port.ready, ready)
                *_, valid, payload = await ctx.tick().sample(port.valid, port.payload)
                assert refused is None or (valid and payload == refused), f"changed in {cycle}"
                refused = payload if valid and not ready else None
                if valid and ready:
                    log.add(cycle, payload)
                    if then:
                        then(cycle, payload)

        return log

    def run(self, cycles=20, *, until=lambda: True):
        """Run until the condition holds, and then for `cycles`, to catch what should not come."""

        async def clock(ctx):
            for cycle in itertools.count():
                if until():
                    break
                assert cycle < 5000, "the block hangs"
                await ctx.tick()
            await ctx.tick().repeat(cycles)

        self._simulator.add_testbench(clock)
        self._simulator.run()

    def _stalls(self, chance):
        return self.random.random() < chance


def put(ctx, target, value):
    """Set a port from its fields, or from its bits."""
    ctx.set(Value.cast(target) if isinstance(value, int) else target, value)


def operands(instruction, config=SMALL):
    """The bits that an engine's `issue` carries."""
    bits = 0
    for slot in reversed(slots(type(instruction), config)):
        bits = bits << slot.bits | (int(slot.of(instruction)) - slot.kind.minimum) % (
            1 << slot.bits
        )
    return bits


def wrap(value, bits=32):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def draw(rng, bits=32):
    """A signed number of any magnitude, and often an extreme."""
    top, size = 1 << bits - 1, 1 << rng.randrange(bits)
    return rng.choice([-top, top - 1, rng.randrange(-top, top), rng.randrange(-size, size)])


def number(data):
    return int.from_bytes(data, "little")
