"""Block RAM as the chip's external memory."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect

from ..axi.signatures import RESPONSE_OKAY, RESPONSE_SLAVE_ERROR, axi
from ..config import SHORT_ADDRESS_BITS
from ..errors import SystolicaError
from ..parts.block import Block
from ..parts.parameters import whole_number
from ..parts.pipeline import delayed, registered, wire
from ..parts.ram import Ram
from ..parts.streams import Fifo, SkidBuffer, fires, flow, stream_of

LATENCY_CYCLES = 7
"""The `memory_latency_cycles` of a simulator that stands in for a board."""
_QUEUE_DEPTH = 16
_MAX_BYTES = 1 << 31
"""The bridge tells the host the size in a 32-bit word."""

BYTE_PORT = wiring.Signature(
    {
        "request": Out(
            stream_of(data.StructLayout({"address": SHORT_ADDRESS_BITS, "write": 1, "data": 8}))
        ),
        "response": In(flow(data.StructLayout({"data": 8, "error": 1}))),
    }
)
"""One byte at a time: each request gets a response, and the next waits for that."""


def memory_size(size_bytes: int, width_bytes: int) -> int:
    """`size_bytes` as an `int`, if a memory of this width can have that size."""
    size_bytes = whole_number("memory_bytes", size_bytes, 2 * width_bytes, _MAX_BYTES)
    if size_bytes.bit_count() != 1:
        raise SystolicaError(f"memory_bytes must be a power of two, not {size_bytes}")
    return size_bytes


def _tally(m: Module, up: Value, down: Value, name: str) -> Signal:
    """A count in which bit k says `more than k`, so that empty and full are registers."""
    tally = Signal(_QUEUE_DEPTH, name=name)
    with m.If(up != down):
        m.d.sync += tally.eq(Mux(up, Cat(1, tally), tally[1:]))
    return tally


class BoardMemory(Block):
    """An AXI4 subordinate for incrementing bursts of whole beats, with a second port for a host.

    A read's first beat comes `LATENCY_CYCLES` after its address, and a write's response that long
    after its last beat. A beat moves each way in a cycle, and up to 16 bursts may be outstanding
    each way. No output depends on an input of the same cycle. A beat past the end gets an error
    and changes nothing.

    `host` uses the cycles that `axi` leaves free, and never delays it. A read sees the writes that
    were answered before it was asked for. Contents start undefined.
    """

    def __init__(self, *, size_bytes: int, width_bytes: int) -> None:
        size_bytes = memory_size(size_bytes, width_bytes)
        super().__init__({"axi": In(axi(width_bytes)), "host": In(BYTE_PORT)})
        self._width_bytes, self._rows = width_bytes, size_bytes // width_bytes
        self._lane_bits = width_bytes.bit_length() - 1
        self._row_bits = self._rows.bit_length() - 1

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus = self.axi
        m.submodules.ram = ram = Ram(rows=self._rows, words=self._width_bytes, word_bits=8)
        m.d.comb += ram.read_enable.eq(1)
        row_data = registered(m, ram.read_data)
        beats, reading = self._read(m, ram, row_data)
        self._serve_host(m, ram, row_data, reading, self._write(m, ram))
        m.d.comb += [
            bus.rvalid.eq(beats.valid),
            beats.ready.eq(bus.rready),
            bus.rdata.eq(beats.payload.data),
            bus.rlast.eq(beats.payload.last),
            bus.rid.eq(beats.payload.id),
            bus.rresp.eq(Mux(beats.payload.error, RESPONSE_SLAVE_ERROR, RESPONSE_OKAY)),
        ]
        return m

    def _row(self, address: Value) -> Value:
        """The row of an address, under a bit that is set past the end."""
        rows = address[self._lane_bits :]
        return Cat(rows[: self._row_bits], rows[self._row_bits :].any())

    def _next_row(self, row: Value) -> Value:
        following = row[:-1] + 1
        return Cat(following[:-1], following[-1] | row[-1])

    def _read(self, m: Module, ram: Ram, row_data: Value) -> tuple[Any, Value]:
        """Reads run ahead into a queue. Returns its beats, and when the RAM's port is taken."""
        bus = self.axi
        burst = data.StructLayout({"row": self._row_bits + 1, "left": 8, "last": 1, "id": 1})
        beat = data.StructLayout({"data": len(row_data), "error": 1, "last": 1, "id": 1})
        m.submodules.read_bursts = bursts = Fifo(burst, _QUEUE_DEPTH)
        m.submodules.read_beats = beats = Fifo(beat, _QUEUE_DEPTH)
        m.submodules.read_head = head = SkidBuffer(beat)
        connect(m, beats.o, head.i)
        m.d.comb += [
            bursts.i.valid.eq(bus.arvalid),
            bursts.i.payload.eq(Cat(self._row(bus.araddr), bus.arlen, bus.arlen == 0, bus.arid)),
            bus.arready.eq(bursts.i.ready),
        ]

        walk: Any = Signal(burst, reset_less=True)
        walking, reading = Signal(), Signal()
        promised = _tally(m, reading, registered(m, fires(beats.o), reset=True), "promised")
        m.d.comb += [
            reading.eq(walking & ~promised[-1]),
            bursts.o.ready.eq(~walking | reading & walk.last),
        ]
        with m.If(bursts.o.ready):
            m.d.sync += [walking.eq(bursts.o.valid), walk.eq(bursts.o.payload)]
        with m.Elif(reading):
            m.d.sync += [
                walk.row.eq(self._next_row(walk.row)),
                walk.left.eq(walk.left - 1),
                walk.last.eq(walk.left == 1),
            ]
        m.d.sync += ram.read_row.eq(walk.row)
        tags = delayed(m, Cat(walk.row[-1], walk.last, walk.id), 3, "read_tags")
        m.d.comb += [
            beats.i.valid.eq(delayed(m, reading, 3, "read", reset=True)),
            beats.i.payload.eq(Cat(row_data, tags)),
        ]
        return head.o, reading

    def _write(self, m: Module, ram: Ram) -> Value:
        """Returns when the RAM's port is taken."""
        bus = self.axi
        burst = data.StructLayout({"row": self._row_bits + 1, "id": 1})
        m.submodules.write_bursts = bursts = Fifo(burst, _QUEUE_DEPTH)
        m.submodules.responses = responses = Fifo(2, _QUEUE_DEPTH)
        opened = wire(m, bus.awvalid & bus.awready)
        taking = wire(m, bus.wvalid & bus.wready)
        unwritten = _tally(m, opened, taking & bus.wlast, "unwritten")
        unanswered = _tally(m, opened, fires(responses.o), "unanswered")
        m.d.comb += [
            bus.awready.eq(~unanswered[-1]),
            bus.wready.eq(unwritten[0]),
            bursts.i.valid.eq(opened),
            bursts.i.payload.eq(Cat(self._row(bus.awaddr), bus.awid)),
        ]

        taken, last = registered(m, taking, reset=True), registered(m, bus.wlast)
        continues = registered(m, ~last, enable=taken, reset=True)
        row = Signal(self._row_bits + 1, reset_less=True)
        with m.If(taken):
            m.d.sync += row.eq(Mux(continues, self._next_row(row), bursts.o.payload.row))
        m.d.comb += bursts.o.ready.eq(taken & last)

        writing = registered(m, taken, reset=True)
        strobes = delayed(m, bus.wstrb, 2, "strobes")
        m.d.sync += [
            ram.write_enable.eq(Mux(writing & ~row[-1], strobes, 0)),
            ram.write_row.eq(row),
            ram.write_data.eq(delayed(m, bus.wdata, 2, "beat")),
        ]

        # Rows only rise, so a burst has passed the end if its last beat has.
        outcome = Cat(row[-1], registered(m, bursts.o.payload.id))
        m.d.comb += [
            responses.i.valid.eq(delayed(m, taken & last, LATENCY_CYCLES - 2, "due", reset=True)),
            responses.i.payload.eq(delayed(m, outcome, LATENCY_CYCLES - 3, "outcome")),
            responses.o.ready.eq(bus.bready),
            bus.bvalid.eq(responses.o.valid),
            bus.bresp.eq(Mux(responses.o.payload[0], RESPONSE_SLAVE_ERROR, RESPONSE_OKAY)),
            bus.bid.eq(responses.o.payload[1]),
        ]
        return writing

    def _serve_host(
        self, m: Module, ram: Ram, row_data: Value, reading: Value, writing: Value
    ) -> None:
        """Overrides the RAM's input registers in the cycles that the bus leaves free."""
        request, response = self.host.request, self.host.response
        waiting = Signal()
        row = registered(m, self._row(request.payload.address), enable=~waiting)
        lane = registered(m, request.payload.address[: self._lane_bits], enable=~waiting)
        write = registered(m, request.payload.write, enable=~waiting)
        byte = registered(m, request.payload.data, enable=~waiting)
        served = wire(m, waiting & ~reading & ~writing)
        m.d.comb += request.ready.eq(~waiting)
        m.d.sync += waiting.eq(Mux(waiting, ~served, request.valid))
        with m.If(~reading):
            m.d.sync += ram.read_row.eq(row)
        with m.If(~writing):
            m.d.sync += [
                ram.write_row.eq(row),
                ram.write_data.eq(byte.replicate(self._width_bytes)),
            ]
        with m.If(served & write & ~row[-1]):
            m.d.sync += ram.write_enable.eq(1 << lane)
        m.d.sync += response.payload.data.eq(row_data.word_select(delayed(m, lane, 3, "lane"), 8))
        m.d.comb += [
            response.valid.eq(delayed(m, served, 4, "served", reset=True)),
            response.payload.error.eq(delayed(m, row[-1], 4, "outside")),
        ]
