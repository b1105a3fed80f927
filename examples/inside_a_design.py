"""The chip as a component of a larger Amaranth design, with no processor.

A state machine writes the chip's registers, and a block RAM holds a program that reads a
handwritten digit. Run it with `python examples/inside_a_design.py`.
"""

import numpy as np
from amaranth import Array, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator, SimulatorContext

import systolica
from systolica_hdl import REGISTERS, Systolica


class BlockRam(wiring.Component):
    """An AXI4 memory that serves one read burst and one write burst at a time."""

    def __init__(self, contents: bytes, bus: wiring.Signature) -> None:
        super().__init__({"bus": In(bus)})
        width_bytes = len(self.bus.wstrb)
        starts = range(0, len(contents), width_bytes)
        words = [int.from_bytes(contents[k : k + width_bytes], "little") for k in starts]
        self.words = Memory(shape=8 * width_bytes, depth=len(words), init=words)
        self.shift = width_bytes.bit_length() - 1

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.bus
        m.submodules.words = self.words
        read, write = self.words.read_port(), self.words.write_port(granularity=8)

        reads_left = Signal(9)
        m.d.comb += [
            bus.arready.eq(reads_left == 0),
            bus.rdata.eq(read.data),
            read.en.eq(~bus.rvalid | bus.rready),
        ]
        with m.If(read.en):
            m.d.sync += [bus.rvalid.eq(reads_left != 0), bus.rlast.eq(reads_left == 1)]
        with m.If(bus.arvalid & bus.arready):
            m.d.sync += [read.addr.eq(bus.araddr >> self.shift), reads_left.eq(bus.arlen + 1)]
        with m.Elif(read.en & (reads_left != 0)):
            m.d.sync += [read.addr.eq(read.addr + 1), reads_left.eq(reads_left - 1)]

        m.d.comb += [bus.awready.eq(~bus.wready & ~bus.bvalid), write.data.eq(bus.wdata)]
        with m.If(bus.awvalid & bus.awready):
            m.d.sync += [write.addr.eq(bus.awaddr >> self.shift), bus.wready.eq(1)]
        with m.If(bus.wvalid & bus.wready):
            m.d.comb += write.en.eq(bus.wstrb)
            m.d.sync += write.addr.eq(write.addr + 1)
            m.d.sync += [bus.wready.eq(~bus.wlast), bus.bvalid.eq(bus.wlast)]
        with m.If(bus.bvalid & bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        return m


class Starter(wiring.Component):
    """Writes some registers, in order, after the reset."""

    def __init__(self, writes: dict[str, int], bus: wiring.Signature) -> None:
        super().__init__({"bus": In(bus)})
        self.writes = writes

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.bus
        step, answered = Signal(range(len(self.writes) + 1)), Signal(init=1)
        m.d.comb += [
            bus.awaddr.eq(Array(REGISTERS[name].offset for name in self.writes)[step]),
            bus.wdata.eq(Array(self.writes.values())[step]),
            bus.wstrb.eq(0b1111),
            bus.bready.eq(1),
        ]
        for valid, ready in ((bus.awvalid, bus.awready), (bus.wvalid, bus.wready)):
            with m.If(ready):
                m.d.sync += valid.eq(0)
        with m.If(answered & (step < len(self.writes))):
            m.d.sync += [bus.awvalid.eq(1), bus.wvalid.eq(1), answered.eq(0)]
        with m.If(bus.bvalid):
            m.d.sync += [step.eq(step + 1), answered.eq(1)]
        return m


class Design(wiring.Component):
    """Runs `program` once on `given`. The output is then in `ram`, at `output_base`."""

    done: Out(1)

    def __init__(self, program: systolica.Program, given: bytes) -> None:
        super().__init__()
        config, image = program.target, program.image
        windows = {
            "code": image.code,
            "constants": image.constants,
            "input": given,
            "output": bytes(image.output_bytes),
            "work": bytes(image.work_bytes),
        }
        contents, writes = b"", {}
        for name, data in windows.items():
            writes |= {f"{name}_base": len(contents), f"{name}_size": len(data)}
            contents += data + bytes(-len(data) % config.alignment)
        writes["irq_enable"] = REGISTERS["irq_enable"].mask("done")
        writes["command"] = REGISTERS["command"].mask("start")

        self.tpu = Systolica(config)
        self.ram = BlockRam(contents, self.tpu.m_axi.signature)
        self.starter = Starter(writes, self.tpu.s_axil.signature)
        self.output_base = writes["output_base"]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.tpu, m.submodules.ram, m.submodules.starter = self.tpu, self.ram, self.starter
        wiring.connect(m, self.starter.bus, self.tpu.s_axil)
        wiring.connect(m, self.tpu.m_axi, self.ram.bus)
        m.d.comb += self.done.eq(self.tpu.irq)
        return m


def read_a_digit(picture: np.ndarray) -> np.ndarray:
    """The ten scores."""
    program = systolica.compile(systolica.digits_graph(), "tiny")
    design, width = Design(program, picture.tobytes()), program.target.port_bytes
    output = bytearray()

    async def testbench(ctx: SimulatorContext) -> None:
        await ctx.tick().until(design.done)
        for address in range(0, program.image.output_bytes, width):
            word = ctx.get(design.ram.words.data[(design.output_base + address) // width])
            output.extend(word.to_bytes(width, "little"))

    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    simulator.add_testbench(testbench)
    simulator.run()
    return np.frombuffer(output, np.int8, 10)


if __name__ == "__main__":
    pictures, digits = systolica.held_out_digits()
    scores = read_a_digit(pictures[0])
    print(f"The scores are {scores}, so it reads {scores.argmax()}. The digit is {digits[0]}.")
