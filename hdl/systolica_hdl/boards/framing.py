"""Between messages and the bytes on the line, by rule 1 of `protocol`."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from ..parts.block import Block
from ..parts.pipeline import delayed, registered
from ..parts.streams import fires, flow, stream_of
from .protocol import CRC_BYTES, ESCAPE, ESCAPED_BIT, FLAG

MESSAGE_BYTE = data.StructLayout({"data": 8, "last": 1})


class Deframer(Block):
    """`o` has a frame's bytes, CRC included, 2 cycles after `i`.

    `end` pulses 3 cycles after each flag, and its payload tells whether the CRC was right. Bytes
    must be 4 cycles apart.
    """

    def __init__(self) -> None:
        super().__init__({"i": In(flow(8)), "o": Out(flow(8)), "end": Out(flow(1))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(data_width=8).create()
        arrived, byte = registered(m, self.i.valid, reset=True), registered(m, self.i.payload)
        flag = registered(m, self.i.payload == FLAG)
        escape = registered(m, self.i.payload == ESCAPE)
        escaped = registered(m, escape, enable=arrived, reset=True)
        m.d.sync += [
            self.o.valid.eq(arrived & ~flag & ~escape),
            self.o.payload.eq(byte ^ Mux(escaped, ESCAPED_BIT, 0)),
            self.end.payload.eq(crc.match_detected),
        ]
        m.d.comb += [
            self.end.valid.eq(delayed(m, arrived & flag, 2, "ended", reset=True)),
            crc.start.eq(self.end.valid),
            crc.valid.eq(self.o.valid),
            crc.data.eq(self.o.payload),
        ]
        return m


class Framer(Block):
    """Sends each message of `i` as a frame, at a byte in 4 cycles at most."""

    def __init__(self) -> None:
        super().__init__({"i": In(stream_of(MESSAGE_BYTE)), "o": Out(stream_of(8))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(data_width=8).create()
        byte, in_trailer = Signal(8, reset_less=True), Signal()
        trailer_index = Signal(range(CRC_BYTES + 1))
        special = registered(m, byte.matches(FLAG, ESCAPE))
        m.d.comb += crc.data.eq(byte)
        m.d.sync += [crc.valid.eq(fires(self.i)), crc.start.eq(0)]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)

        def send(value: Any, then: str) -> None:
            with m.If(~self.o.valid):
                m.d.sync += [self.o.valid.eq(1), self.o.payload.eq(value)]
                m.next = then

        with m.FSM():
            with m.State("open"):
                m.d.sync += [crc.start.eq(1), in_trailer.eq(0), trailer_index.eq(0)]
                with m.If(self.i.valid):
                    send(FLAG, "take")
            with m.State("take"):
                with m.If(~in_trailer):
                    m.d.comb += self.i.ready.eq(1)
                    with m.If(self.i.valid):
                        m.d.sync += [
                            byte.eq(self.i.payload.data),
                            in_trailer.eq(self.i.payload.last),
                        ]
                        m.next = "classify"
                with m.Elif(trailer_index == CRC_BYTES):
                    send(FLAG, "open")
                with m.Else():
                    m.d.sync += [
                        byte.eq(crc.crc.word_select(trailer_index[:-1], 8)),
                        trailer_index.eq(trailer_index + 1),
                    ]
                    m.next = "classify"
            with m.State("classify"):
                m.next = "escape"
            with m.State("escape"):
                with m.If(special):
                    send(ESCAPE, "byte")
                with m.Else():
                    m.next = "byte"
            with m.State("byte"):
                send(byte ^ Mux(special, ESCAPED_BIT, 0), "take")
        return m
