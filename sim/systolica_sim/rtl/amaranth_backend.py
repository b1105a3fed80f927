"""The RTL in Amaranth's own simulator, which needs nothing but Python."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from amaranth import Cat
from amaranth.sim import Simulator, SimulatorContext

from systolica_hdl.chip import LINK_NAMES, Systolica
from systolica_hdl.config import Config
from systolica_hdl.registers import REGISTERS

from .memory import Answers, MemoryPort, Requests
from .simulated import (
    ACTIVITY_MASK,
    ARRAY_STATE_MASK,
    BUSY_MASK,
    PULSES_MASK,
    Simulated,
    StopReason,
)


class LinkOutput(NamedTuple):
    """What a link port drives in one cycle: a word, if it offers one, and its status."""

    word: int | None
    status: int


@dataclass
class LinkInput:
    """What a link port sees in one cycle. The defaults are those of a port with no neighbour."""

    ready: bool = False
    word: int | None = None
    status: int = 0


class _AxiAdapter:
    """Joins a memory model to one of the chip's AXI managers, which may be read-only."""

    def __init__(self, axi: Any, model: MemoryPort) -> None:
        self.axi, self.model = axi, model
        self._writes = hasattr(axi, "awvalid")
        self._pins = {name: getattr(axi, name) for name in vars(Answers()) if hasattr(axi, name)}

    def cycle(self, ctx: SimulatorContext, memory: memoryview) -> None:
        axi, get = self.axi, ctx.get
        requests = Requests(
            (get(axi.araddr), get(axi.arlen) + 1) if get(axi.arvalid) else None,
            (get(axi.awaddr), get(axi.awlen) + 1) if self._writes and get(axi.awvalid) else None,
            (get(axi.wdata), get(axi.wstrb)) if self._writes and get(axi.wvalid) else None,
        )
        answers, packed = self.model.cycle(memory, requests), 0
        for name, pin in reversed(self._pins.items()):
            packed = packed << len(pin) | getattr(answers, name)
        ctx.set(Cat(self._pins.values()), packed)


class AmaranthChip(Simulated):
    """Time passes only while the host waits: each access is a job for the testbench."""

    name = "amaranth"
    poll_interval_cycles = 100

    def __init__(self, config: Config, **options: Any) -> None:
        super().__init__(config, **options)
        self._chip = chip = Systolica(config)
        self._ports = [
            _AxiAdapter(getattr(chip, name), MemoryPort(t)) for name, t in self.timings.items()
        ]
        self._ticks = self._first_tick = self._cycle = self.quiet = self._last_trace = 0
        self._links = [getattr(chip, name) for name in LINK_NAMES if config.links]
        self.done = False
        self._log: list[tuple[int, int]] = []
        self._job: Callable[[SimulatorContext], Awaitable[Any]] | None = None
        self._result: Any = None

        self._simulator = Simulator(chip)
        self._simulator.add_clock(1e-6 / config.clock_mhz)
        self._simulator.add_testbench(self._testbench)
        self._exit = ExitStack()
        if self.waveform:
            self._exit.enter_context(self._simulator.write_vcd(str(self.waveform.raw_path)))

    def release(self) -> None:
        self._exit.close()

    def run_ticks(self) -> range:
        return range(self._first_tick, self._first_tick + self._cycle)

    def read_register(self, name: str) -> int:
        axi = self._chip.s_axil

        async def read(ctx: SimulatorContext) -> int:
            ctx.set(axi.araddr, REGISTERS[name].offset)
            await self._handshake(ctx, axi.arvalid, axi.rvalid)
            value = ctx.get(axi.rdata)
            await self._tick(ctx)
            return value

        return self._run_job(read)

    def write_register(self, name: str, value: int) -> None:
        axi = self._chip.s_axil

        async def write(ctx: SimulatorContext) -> None:
            ctx.set(axi.awaddr, REGISTERS[name].offset)
            ctx.set(axi.wdata, value)
            await self._handshake(ctx, Cat(axi.awvalid, axi.wvalid), axi.bvalid)
            await self._tick(ctx)

        self._run_job(write)

    def advance(self, cycles: int) -> StopReason:
        async def simulate(ctx: SimulatorContext) -> StopReason:
            for _ in range(cycles):
                await self._tick(ctx)
                if self.done:
                    return StopReason.INTERRUPT
                if self.quiet >= self.quiet_cycles:
                    self.quiet = 0
                    return StopReason.QUIET
            return StopReason.CYCLE_LIMIT

        return self._run_job(simulate)

    def take_events(self) -> np.ndarray:
        events, self._log = np.array(self._log, np.int64).reshape(-1, 2), []
        return events

    def link_outputs(self) -> list[LinkOutput]:
        """What each link port drives in this cycle."""
        get = self._context.get
        return [
            LinkOutput(get(pins.tx.payload) if get(pins.tx.valid) else None, get(pins.tx_status))
            for pins in self._links
        ]

    def tick_with(self, inputs: Sequence[LinkInput]) -> None:
        """Simulate one cycle, with these inputs at the link ports."""

        async def tick(ctx: SimulatorContext) -> None:
            for pins, given in zip(self._links, inputs, strict=True):
                ctx.set(pins.tx.ready, given.ready)
                ctx.set(pins.rx.valid, given.word is not None)
                ctx.set(pins.rx_status, given.status)
                if given.word is not None:
                    ctx.set(pins.rx.payload, given.word)
            await self._tick(ctx)
            ctx.set(Cat(Cat(pins.tx.ready, pins.rx.valid) for pins in self._links), 0)

        self._run_job(tick)

    def _run_job(self, job: Callable[[SimulatorContext], Awaitable[Any]]) -> Any:
        """Have the testbench run `job`, and return its result."""
        self._job = job
        while self._job is not None:
            self._simulator.advance()
        return self._result

    async def _testbench(self, ctx: SimulatorContext) -> None:
        axi = self._chip.s_axil
        ctx.set(Cat(axi.rready, axi.bready, axi.wstrb), -1)
        self._context = ctx
        while True:
            if self._job:
                self._result = await self._job(ctx)
                self._job = None
            await ctx.delay(0)  # time stands still between jobs

    async def _handshake(self, ctx: SimulatorContext, request: Any, answered: Any) -> None:
        """Raise `request` for a cycle, which an idle register file needs, and await the answer."""
        ctx.set(request, -1)
        await self._tick(ctx)
        ctx.set(request, 0)
        while not ctx.get(answered):
            await self._tick(ctx)

    async def _tick(self, ctx: SimulatorContext) -> None:
        """Simulate one cycle: log the trace port, serve the memory ports, and count idle cycles."""
        trace = ctx.get(self._chip.activity.as_value())
        if trace & BUSY_MASK:
            if not self._last_trace & BUSY_MASK:
                self._first_tick, self._cycle = self._ticks, 0
            if trace & PULSES_MASK or (trace ^ self._last_trace) & (ARRAY_STATE_MASK | BUSY_MASK):
                self._log.append((self._cycle, trace))
            self._cycle += 1
            for port in self._ports:
                port.cycle(ctx, self.memory)
        active = trace & ACTIVITY_MASK or not all(port.model.idle for port in self._ports)
        self.quiet = 0 if active or trace != self._last_trace else self.quiet + 1
        self._last_trace, self._ticks = trace, self._ticks + 1
        await ctx.tick("sync")
        self.done = bool(ctx.get(self._chip.irq)) and not trace & BUSY_MASK
