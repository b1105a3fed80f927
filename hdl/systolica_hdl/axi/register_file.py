"""The AXI4-Lite subordinate through which a host reads and writes the registers."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..parts.block import Block
from ..parts.pipeline import one_hot_mux, registered
from ..registers import REGISTER_ADDRESS_BITS, REGISTERS
from .signatures import RESPONSE_OKAY, RESPONSE_SLAVE_ERROR, axi_lite


class RegisterFile(Block):
    """Serves the register map, one read and one write at a time. It stores nothing itself.

    A read answers with its member of `values` after 3 cycles. A write pulses its member of
    `written` after 2 cycles, with `data`, and with `mask` set in the bytes that have strobes.
    An address that has no such register gets a subordinate error (SLVERR). Some registers
    exist only if `config` has extensions.
    """

    def __init__(self, config: Config) -> None:
        registers = [each for each in REGISTERS.values() if each.exists_on(config)]

        def ports(access: str, bits: int) -> wiring.Signature:
            return wiring.Signature(
                {each.name: Out(bits) for each in registers if access in each.access}
            )

        super().__init__(
            {
                "axi": In(axi_lite(REGISTER_ADDRESS_BITS)),
                "values": In(ports("r", 32)),
                "written": Out(ports("w", 1)),
                "data": Out(32),
                "mask": Out(32),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._read(m)
        self._write(m)
        return m

    def _read(self, m: Module) -> None:
        """Three stages: latch the address, decode it, and select the register's value."""
        axi, names = self.axi, list(self.values.signature.members)
        reading = Signal()
        m.d.comb += axi.arready.eq(~reading)
        read_word = registered(m, axi.araddr[2:], enable=~reading)
        read_hits = registered(m, Cat(read_word == REGISTERS[name].offset // 4 for name in names))
        taken = registered(m, axi.arvalid & ~reading, reset=True)
        decoded = registered(m, taken, reset=True)
        with m.If(axi.arvalid & ~reading):
            m.d.sync += reading.eq(1)
        with m.If(decoded):
            values = (getattr(self.values, name) for name in names)
            m.d.sync += [
                axi.rvalid.eq(1),
                axi.rdata.eq(one_hot_mux(zip(read_hits, values, strict=True))),
                axi.rresp.eq(Mux(read_hits.any(), RESPONSE_OKAY, RESPONSE_SLAVE_ERROR)),
            ]
        with m.If(axi.rvalid & axi.rready):
            m.d.sync += [axi.rvalid.eq(0), reading.eq(0)]

    def _write(self, m: Module) -> None:
        """AXI sends address and data in either order, so each is held until both have come."""
        axi, names = self.axi, list(self.written.signature.members)
        has_address = Signal()
        has_data = Signal()
        m.d.comb += [axi.awready.eq(~has_address), axi.wready.eq(~has_data)]
        write_word = registered(m, axi.awaddr[2:], enable=~has_address)
        with m.If(~has_address):
            m.d.sync += has_address.eq(axi.awvalid)
        with m.If(~has_data):
            m.d.sync += [
                has_data.eq(axi.wvalid),
                self.data.eq(axi.wdata),
                self.mask.eq(Cat(strobe.replicate(8) for strobe in axi.wstrb)),
            ]
        hits = Cat(write_word == REGISTERS[name].offset // 4 for name in names)
        write = has_address & has_data & ~axi.bvalid
        m.d.sync += Cat(getattr(self.written, name) for name in names).eq(Mux(write, hits, 0))
        with m.If(write):
            m.d.sync += [
                axi.bvalid.eq(1),
                axi.bresp.eq(Mux(hits.any(), RESPONSE_OKAY, RESPONSE_SLAVE_ERROR)),
            ]
        with m.If(axi.bvalid & axi.bready):
            m.d.sync += [axi.bvalid.eq(0), has_address.eq(0), has_data.eq(0)]
