"""The board's end of `protocol`: it turns requests into accesses to registers and memory."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..axi.signatures import RESPONSE_OKAY, axi_lite
from ..parts.block import Block
from ..parts.pipeline import registered
from ..parts.ram import Ram
from ..parts.streams import flow, stream_of
from ..registers import REGISTER_ADDRESS_BITS
from .framing import Deframer, Framer
from .memory import BYTE_PORT
from .protocol import COUNT_BITS, CRC_BYTES, HEADER, MAX_WRITE_BYTES, WORD_BYTES, Operation

_HEADER = data.StructLayout({name: 8 * size for name, size in HEADER.items()})


class Inbox(Block):
    """Holds a request until all of it has proved sound, so that a damaged one changes nothing.

    `full` rises 4 cycles after the closing flag, and `header` then holds until `release`. `data`
    is the request's data byte number `index`, 2 cycles later. `damaged` pulses for a frame that is
    thrown away.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(flow(8)),
                "full": Out(1),
                "release": In(1),
                "header": Out(_HEADER),
                "index": In(range(MAX_WRITE_BYTES)),
                "data": Out(8),
                "damaged": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.deframer = deframer = Deframer()
        m.submodules.buffer = buffer = Ram(rows=2 * MAX_WRITE_BYTES, word_bits=8)
        connect(m, flipped(self.i), deframer.i)
        byte, end, header = deframer.o, deframer.end, self.header

        # `listening` is true only of a frame that was heard from its first byte.
        listening = Signal()
        header_seen = Signal(sum(HEADER.values()))
        length = Signal(range(2 * MAX_WRITE_BYTES))
        with m.If(byte.valid & listening):
            m.d.sync += header_seen.eq(Cat(1, header_seen))
            with m.If(~header_seen[-1]):
                m.d.sync += header.eq(Cat(header.as_value()[8:], byte.payload))
            with m.Elif(~length.all()):
                m.d.sync += length.eq(length + 1)
        m.d.sync += [
            buffer.write_enable.eq(byte.valid & listening & header_seen[-1]),
            buffer.write_row.eq(length),
            buffer.write_data.eq(byte.payload),
            self.data.eq(buffer.read_data),
        ]
        m.d.comb += [buffer.read_enable.eq(1), buffer.read_row.eq(self.index)]

        has_data = registered(m, header.operation == Operation.WRITE_MEMORY)
        data_bytes = registered(m, Mux(has_data, header.argument[:COUNT_BITS], 0))
        fits = registered(m, data_bytes <= MAX_WRITE_BYTES)
        complete = registered(m, length == registered(m, data_bytes + CRC_BYTES))
        sound = end.payload & fits & complete
        m.d.sync += self.damaged.eq(end.valid & header_seen[0] & ~sound)
        with m.If(end.valid & ~self.full):
            m.d.sync += [
                self.full.eq(listening & sound),
                listening.eq(~(listening & sound)),
                header_seen.eq(0),
                length.eq(0),
            ]
        with m.If(self.release):
            m.d.sync += self.full.eq(0)
        return m


class Bridge(Block):
    """Serves one request at a time, from the line's bytes on `i`, and replies on `o`.

    Bytes must be 4 cycles apart. A byte of an idle memory takes 8 cycles to write or to clear.
    `serving` lasts from a request to its reply; `damaged` pulses for a frame that is thrown away.
    """

    def __init__(self, *, memory_bytes: int) -> None:
        super().__init__(
            {
                "i": In(flow(8)),
                "o": Out(stream_of(8)),
                "registers": Out(axi_lite(REGISTER_ADDRESS_BITS)),
                "memory": Out(BYTE_PORT),
                "serving": Out(1),
                "damaged": Out(1),
            }
        )
        self._memory_bytes = memory_bytes

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.inbox = inbox = Inbox()
        m.submodules.framer = framer = Framer()
        connect(m, flipped(self.i), inbox.i)
        connect(m, framer.o, flipped(self.o))
        m.d.comb += [self.serving.eq(inbox.full), self.damaged.eq(inbox.damaged)]
        self._serve(m, inbox, framer.i)
        return m

    def _serve(self, m: Module, inbox: Inbox, reply: Any) -> None:
        header, bus = inbox.header, self.registers
        request, response = self.memory.request, self.memory.response
        asks = {op: Signal(name=f"asks_{op.name.lower()}") for op in Operation}
        m.d.sync += [asked.eq(header.operation == op) for op, asked in asks.items()]
        served_sequence = Signal(len(header.sequence) + 1, init=1 << len(header.sequence))
        repeated = registered(m, header.sequence == served_sequence)
        is_register = registered(m, ~header.address[REGISTER_ADDRESS_BITS:].any())
        word, left = Signal(8 * WORD_BYTES, reset_less=True), Signal(COUNT_BITS, reset_less=True)
        finished, refused = registered(m, left == 0), Signal()

        m.d.comb += [
            bus.araddr.eq(header.address),
            bus.awaddr.eq(header.address),
            bus.wdata.eq(header.argument),
            bus.wstrb.eq(-1),
            bus.rready.eq(1),
            bus.bready.eq(1),
            request.payload.write.eq(~asks[Operation.READ_MEMORY]),
            request.payload.data.eq(Mux(asks[Operation.WRITE_MEMORY], inbox.data, 0)),
        ]
        for valid, ready in (
            (bus.arvalid, bus.arready),
            (bus.awvalid, bus.awready),
            (bus.wvalid, bus.wready),
            (request.valid, request.ready),
            (reply.valid, reply.ready),
        ):
            with m.If(ready):
                m.d.sync += valid.eq(0)

        def say(byte: Value, then: str, *, last: bool = False) -> None:
            with m.If(~reply.valid):
                m.d.sync += [reply.valid.eq(1), reply.payload.eq(Cat(byte, last))]
                m.next = then

        with m.FSM():
            with m.State("idle"), m.If(inbox.full):
                say(header.sequence, "echo")
            with m.State("echo"):
                say(header.operation, "begin")
            with m.State("begin"):
                m.d.sync += [
                    served_sequence.eq(header.sequence),
                    request.payload.address.eq(header.address),
                    inbox.index.eq(0),
                    left.eq(header.argument),
                    word.eq(self._memory_bytes),
                    refused.eq(0),
                ]
                with m.If(asks[Operation.MEMORY_SIZE]):
                    m.next = "word_0"
                with m.Elif(asks[Operation.READ_REGISTER] & is_register):
                    m.d.sync += bus.arvalid.eq(1)
                    m.next = "read_register"
                with m.Elif(asks[Operation.WRITE_REGISTER] & is_register & repeated):
                    m.d.sync += refused.eq(refused)
                    m.next = "status"
                with m.Elif(asks[Operation.WRITE_REGISTER] & is_register):
                    m.d.sync += [bus.awvalid.eq(1), bus.wvalid.eq(1)]
                    m.next = "write_register"
                with m.Elif(
                    asks[Operation.READ_MEMORY]
                    | asks[Operation.WRITE_MEMORY]
                    | asks[Operation.CLEAR_MEMORY]
                ):
                    m.next = "count"
                with m.Else():
                    m.d.sync += refused.eq(1)
                    m.next = "status"

            with m.State("read_register"):
                m.d.sync += [word.eq(bus.rdata), refused.eq(bus.rresp != RESPONSE_OKAY)]
                with m.If(bus.rvalid):
                    m.next = "word_0"
            for k in range(WORD_BYTES):
                with m.State(f"word_{k}"):
                    say(word.word_select(k, 8), f"word_{k + 1}" if k + 1 < WORD_BYTES else "status")
            with m.State("write_register"), m.If(bus.bvalid):
                m.d.sync += refused.eq(bus.bresp != RESPONSE_OKAY)
                m.next = "status"

            # `finished` and the inbox's data are there 2 cycles after `left` and `index` change.
            with m.State("count"):
                m.next = "ask"
            with m.State("ask"):
                with m.If(finished):
                    m.next = "status"
                with m.Elif(~reply.valid):
                    m.d.sync += request.valid.eq(1)
                    m.next = "access"
            with m.State("access"), m.If(response.valid):
                m.d.sync += [
                    reply.valid.eq(asks[Operation.READ_MEMORY]),
                    reply.payload.eq(response.payload.data),
                    refused.eq(refused | response.payload.error),
                    # An address past the end stays there, rather than wrap round to 0.
                    request.payload.address.eq(request.payload.address + ~response.payload.error),
                    inbox.index.eq(inbox.index + 1),
                    left.eq(left - 1),
                ]
                m.next = "count"

            with m.State("status"):
                m.d.comb += inbox.release.eq(~reply.valid)
                say(Cat(refused, *[0] * 7), "idle", last=True)
