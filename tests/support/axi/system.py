"""The cocotb side: cocotbext-axi's host and memory around the chip. It runs in the simulator."""

import logging
import pickle
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge, with_timeout
from cocotb.utils import get_sim_time
from cocotbext.axi import (
    AddressSpace,
    AxiBus,
    AxiLiteBus,
    AxiLiteMaster,
    AxiResp,
    AxiSlave,
    MemoryRegion,
)

from systolica_hdl.registers import REGISTERS
from systolica_sim.driver import lay_out
from tests.support.axi.jobs import Outcome
from tests.support.axi.monitor import PAGE_BYTES, Monitor

PERIOD_NS = 10
BEATS_BEFORE_A_RESET = 5
FILLER = b"\xa5"


def spells(seed):
    """Whether to pause in each cycle: spells of light and of heavy traffic."""
    rng = random.Random(seed)
    while True:
        severity = rng.choice((0.1, 0.3, 0.5, 0.8))
        yield from (rng.random() < severity for _ in range(32))


class System:
    def __init__(self, dut, config):
        self.dut, self.config = dut, config
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
        self.memory = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst)
        self.monitor = Monitor(lambda name: str(dut[name].value), config.port_bytes)
        self.channels = {
            f"{bus}_{name}": getattr(
                model.read_if if "r" in name else model.write_if, f"{name}_channel"
            )
            for bus, model in (("s_axil", self.host), ("m_axi", self.memory))
            for name in ("aw", "w", "b", "ar", "r")
        }
        self.held_back = set()

    async def watch(self):
        edge = RisingEdge(self.dut.clk)
        while True:
            await edge
            if self.dut.rst.value:
                self.monitor.reset()
                continue
            self.monitor.cycle()
            # A source waits by withholding what it has, which does not show on the wires.
            for name in ("s_axil_aw", "s_axil_w", "s_axil_ar", "m_axi_r", "m_axi_b"):
                if self.channels[name].pause and not self.channels[name].empty():
                    self.held_back.add(name)

    async def pulse_reset(self):
        self.dut.rst.value = 1
        await ClockCycles(self.dut.clk, 1)
        self.dut.rst.value = 0
        await ClockCycles(self.dut.clk, 2)

    async def write(self, name, value):
        answer = await self.host.write(REGISTERS[name].offset, value.to_bytes(4, "little"))
        assert answer.resp == AxiResp.OKAY

    async def read(self, name):
        answer = await self.host.read(REGISTERS[name].offset, 4)
        assert answer.resp == AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def place(self, run):
        """Each window alone in the address space, an odd number of beats before a 4 KiB boundary.

        A paced run has its windows where our own back ends put them, since a boundary
        splits a burst and so can move a cycle.
        """
        image, beat = run.image, self.config.alignment
        contents = (image.code, image.constants, run.input, b"", b"")
        windows, _ = lay_out(image, self.config)
        space, regions = AddressSpace(1 << 32), {}
        for k, (name, data) in enumerate(zip(windows, contents, strict=True)):
            base, size = windows[name].start, len(windows[name])
            if not run.paced:
                base = (k + 1) * 0x3000_0000 + PAGE_BYTES - beat * (3 if size > 3 * beat else 1)
            await self.write(f"{name}_base", base)
            await self.write(f"{name}_size", size)
            whole = data.ljust(size, b"\0") + FILLER * (-size % beat)
            regions[name] = region = MemoryRegion(len(whole), mem=bytearray(whole))
            if size and name != run.unmapped:
                space.register_region(region, base)
        self.memory.read_if.target = self.memory.write_if.target = space
        return regions

    async def perform(self, run):
        dut, command = self.dut, REGISTERS["command"]
        dut.paced.value = run.paced
        for name, channel in self.channels.items():
            seed = None if run.stall_seed is None else f"{run.stall_seed} {name}"
            channel.set_pause_generator(seed and spells(seed))
            channel.pause = False
            if name.startswith("m_axi"):
                channel.queue_occupancy_limit = -1 if run.paced else 2
        self.held_back = self.monitor.stalled = set()
        self.monitor.boundaries = set()
        regions = await self.place(run)
        await self.write("irq_pending", REGISTERS["irq_pending"].mask("done"))
        await self.write("irq_enable", REGISTERS["irq_enable"].mask("done"))

        timer = cocotb.start_soon(self.time_the_run())
        await self.write("command", command.mask("start"))
        how, channel = run.reset or (None, None)
        if how:
            while self.monitor.beats[channel] != BEATS_BEFORE_A_RESET:
                await RisingEdge(dut.clk)
        if how == "command":
            # The memory stops, so the burst is still open when the command arrives.
            stopped = self.channels[f"m_axi_{channel}"]
            stopped.set_pause_generator(None)
            stopped.pause = True
            await self.write("command", command.mask("reset"))
            await ClockCycles(dut.clk, 20)
            assert self.monitor.beats[channel], "the burst ended before the reset"
            status = REGISTERS["status"]
            assert await self.read("status") == status.mask("busy") | status.mask("extended")
            stopped.pause = False
        if how == "pin":
            timer.cancel()
            await self.pulse_reset()
        cycles = None if how == "pin" else await timer
        assert self.monitor.idle, "a burst outlives the run"

        output, size = bytes(regions["output"].mem), run.image.output_bytes
        assert not output[size:].strip(FILLER), "the chip wrote past its output"
        return Outcome(
            output=output[:size],
            registers={
                n: await self.read(n)
                for n, r in REGISTERS.items()
                if "r" in r.access and not r.needs
            },
            cycles=cycles,
            held_back=self.held_back,
            boundaries=self.monitor.boundaries,
        )

    async def time_the_run(self):
        await RisingEdge(self.dut.s_axil_bvalid)
        start = get_sim_time("ns")
        await RisingEdge(self.dut.irq)
        return round((get_sim_time("ns") - start) / PERIOD_NS)


@cocotb.test()
async def perform_the_job(dut):
    config, runs = pickle.loads(Path("job.pickle").read_bytes())
    logging.getLogger("cocotb.bench").setLevel(logging.ERROR)
    dut.paced.value = 0
    system = System(dut, config)
    Clock(dut.clk, PERIOD_NS, "ns").start(start_high=False)
    await system.pulse_reset()
    cocotb.start_soon(system.watch())
    outcomes = [
        await with_timeout(system.perform(run), run.max_cycles * PERIOD_NS, "ns") for run in runs
    ]
    Path("outcomes.pickle").write_bytes(pickle.dumps(outcomes))
