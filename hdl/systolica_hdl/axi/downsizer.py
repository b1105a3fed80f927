"""The width converter that puts the memory port on a narrower AXI bus."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..parts.block import Block
from ..parts.pipeline import wrapping_counter
from .signatures import axi


class Downsizer(Block):
    """Sends each beat of `wide` over `narrow` in parts, the lowest address first.

    A burst stays one burst, with as many times the beats, and that must be at most 256. It moves a
    part in every cycle, adds no latency, and stalls with either side.
    """

    def __init__(self, config: Config) -> None:
        wide, narrow = (
            axi(width, config.bus_address_bits) for width in (config.port_bytes, config.bus_bytes)
        )
        super().__init__({"wide": In(wide), "narrow": Out(narrow)})
        self._parts, self._narrow_bytes = config.port_bytes // config.bus_bytes, config.bus_bytes

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        wide, narrow = self.wide, self.narrow
        # Every signal goes straight through, unless a later statement drives it.
        for name, member in narrow.signature.members.items():
            inner, outer = getattr(wide, name), getattr(narrow, name)
            m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
        last_part = Const(self._parts - 1)
        m.d.comb += [
            narrow.arlen.eq(Cat(last_part, wide.arlen)),
            narrow.awlen.eq(Cat(last_part, wide.awlen)),
            narrow.arsize.eq(self._narrow_bytes.bit_length() - 1),
            narrow.awsize.eq(self._narrow_bytes.bit_length() - 1),
        ]
        self._split_writes(m)
        self._join_reads(m)
        return m

    def _split_writes(self, m: Module) -> None:
        wide, narrow = self.wide, self.narrow
        part, is_last = wrapping_counter(
            m, self._parts, narrow.wvalid & narrow.wready, "write_part"
        )
        m.d.comb += [
            narrow.wdata.eq(wide.wdata.word_select(part, len(narrow.wdata))),
            narrow.wstrb.eq(wide.wstrb.word_select(part, len(narrow.wstrb))),
            narrow.wlast.eq(wide.wlast & is_last),
            wide.wready.eq(narrow.wready & is_last),
        ]

    def _join_reads(self, m: Module) -> None:
        """A beat is offered with its last part. An error in any part is the beat's."""
        wide, narrow = self.wide, self.narrow
        arrived = narrow.rvalid & narrow.rready
        _, is_last = wrapping_counter(m, self._parts, arrived, "read_part")
        earlier_parts = Signal(len(wide.rdata) - len(narrow.rdata), reset_less=True)
        earlier_responses = Signal.like(narrow.rresp)
        m.d.comb += [
            wide.rvalid.eq(narrow.rvalid & is_last),
            wide.rdata.eq(Cat(earlier_parts, narrow.rdata)),
            wide.rresp.eq(earlier_responses | narrow.rresp),
        ]
        with m.If(arrived):
            m.d.sync += [
                earlier_parts.eq(wide.rdata[len(narrow.rdata) :]),
                earlier_responses.eq(Mux(is_last, 0, wide.rresp)),
            ]
