"""FIFOs, skid buffers and helpers for valid/ready streams.

A stream transfers its payload in each cycle in which both `valid` and `ready` are high. A flow is a
stream that has no `ready`, and so cannot be stalled.
"""

from typing import Any

from amaranth import Module, Mux, Shape, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO, SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from .block import Block


def stream_of(shape: Any) -> stream.Signature:
    """A `stream.Signature`. This wrapper exists because that class's type hints refuse layouts."""
    return stream.Signature(shape)


def flow(shape: Any) -> wiring.Signature:
    """A stream without `ready`: the receiver takes a payload in every cycle that has one."""
    return wiring.Signature({"valid": Out(1), "payload": Out(shape)})


def fires(port: Any) -> Value:
    """Whether a stream transfers its payload in this cycle."""
    return port.valid & port.ready


class _StreamBuffer(Block):
    def __init__(self, shape: Any) -> None:
        super().__init__({"i": In(stream_of(shape)), "o": Out(stream_of(shape))})
        self._shape = shape


class Fifo(_StreamBuffer):
    """A first-in, first-out queue of `depth` payloads, from stream `i` to stream `o`.

    It moves one payload a cycle, and stalls `i` when full. The latency is 1 cycle, or 2 in
    `block_ram`.
    """

    def __init__(self, shape: Any, depth: int, *, block_ram: bool = False) -> None:
        super().__init__(shape)
        self._depth, self._kind = depth, SyncFIFOBuffered if block_ram else SyncFIFO

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fifo = self._kind(width=Shape.cast(self._shape).width, depth=self._depth)
        m.submodules.fifo = fifo
        m.d.comb += [
            fifo.w_en.eq(self.i.valid),
            fifo.w_data.eq(self.i.payload),
            self.o.payload.eq(fifo.r_data),
            fifo.r_en.eq(self.o.ready),
        ]
        if self._kind is SyncFIFOBuffered:
            m.d.comb += [self.i.ready.eq(fifo.w_rdy), self.o.valid.eq(fifo.r_rdy)]
            return m

        # Amaranth's FIFO decodes full and empty from its level. Registering them shortens paths.
        has_room = Signal(init=1)
        has_payload = Signal()
        with m.If(fires(self.i) != fires(self.o)):
            m.d.sync += [
                has_room.eq(fires(self.o) | (fifo.level != self._depth - 1)),
                has_payload.eq(fires(self.i) | (fifo.level != 1)),
            ]
        m.d.comb += [self.i.ready.eq(has_room), self.o.valid.eq(has_payload)]
        return m


class SkidBuffer(_StreamBuffer):
    """A pipeline register for a stream, which cuts the `ready` path as well as the forward path.

    It moves one payload a cycle with a latency of 1 cycle. `i.ready` falls a cycle after `o`
    stalls, and a spare register catches the payload that arrives meanwhile.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = Shape.cast(self._shape).width
        front = Signal(width, reset_less=True)
        spare = Signal(width, reset_less=True)
        spare_empty = Signal(init=1)
        m.d.comb += [self.i.ready.eq(spare_empty), self.o.payload.eq(front)]
        with m.If(spare_empty):
            m.d.sync += spare.eq(self.i.payload)
        with m.If(~self.o.valid | self.o.ready):
            m.d.sync += [
                front.eq(Mux(spare_empty, self.i.payload, spare)),
                self.o.valid.eq(self.i.valid | ~spare_empty),
                spare_empty.eq(1),
            ]
        with m.Elif(self.i.valid):
            m.d.sync += spare_empty.eq(0)
        return m


def fork(m: Module, source: Any, *sinks: Any, when: Any = 1) -> None:
    """Transfer each payload of `source` to all `sinks` in the same cycle, and only `when` true.

    This drives the handshakes, and the caller wires the payloads. A sink's `valid` depends on the
    `ready` of every sink, so no sink's `ready` may depend on its `valid`.
    """
    ready = when
    for sink in sinks:
        ready = ready & sink.ready
    m.d.comb += source.ready.eq(ready)
    m.d.comb += [sink.valid.eq(fires(source)) for sink in sinks]


def first_cycle(m: Module, port: Any) -> Value:
    """A pulse in the first cycle of each payload that a stream offers."""
    offered = Signal()
    m.d.sync += offered.eq(port.valid & ~port.ready)
    return port.valid & ~offered
