"""The DMA engines, between external memory and the unified buffer."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.buffer import locate, location_layout, read_port, write_port
from ..interfaces.engine import engine_signature, forwarded_fault, report_fault
from ..interfaces.memory import memory_reader, memory_writer, windows_layout
from ..isa import Engine, Fault
from ..isa.latency import BUFFER_READ_CYCLES, STORE_FIFO_BEATS, bursts_in_flight
from ..parts.block import Block
from ..parts.loop_nest import LoopVariable
from ..parts.pipeline import delayed, registered, wire
from ..parts.streams import Fifo, SkidBuffer, fires, first_cycle, fork
from .bursts import BurstGenerator, beat_mask, offset_variable


def _add_burst_generator(m: Module, config: Config, control: Any, windows: Any) -> BurstGenerator:
    """Add the burst generator that runs the instructions on `control`."""
    op = control.issue.payload
    m.submodules.bursts = bursts = BurstGenerator(
        config,
        width_bytes=config.port_bytes,
        last_byte=op.size,
        last_indices=list(op.counts),
        offset=offset_variable(config, op, [stride.as_signed() for stride in op.memory_strides]),
        address=LoopVariable(
            signed(config.address_bits), op.address, dict(enumerate(op.buffer_strides))
        ),
    )
    m.d.comb += [
        bursts.start.eq(first_cycle(m, control.issue)),
        bursts.window.eq(windows[op.segment]),
        bursts.pc.eq(control.pc),
    ]
    m.d.comb += control.issue.ready.eq(delayed(m, bursts.done, 1, "release", reset=True))
    return bursts


def _count_beats(m: Module, config: Config, step: Value, last: Value) -> Signal:
    """A counter for the index of a beat within its burst."""
    index = Signal(range(config.burst_beats))
    with m.If(step):
        m.d.sync += index.eq(Mux(last, 0, index + 1))
    return index


class LoadEngine(Block):
    """Runs `read_host_memory`: copies bytes from external memory into the unified buffer.

    It moves one beat a cycle, and requests the bursts of later instructions while earlier ones are
    in flight. The first request comes 5 cycles after the instruction is issued, and the instruction
    retires 1 cycle after its last beat. Requests stall for `memory`, but beats cannot be stalled,
    so `buffer` must be the buffer's highest-priority writer.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.LOAD, config)),
                "windows": In(windows_layout(config)),
                "memory": Out(memory_reader(config, config.port_bytes)),
                "buffer": Out(write_port(config)),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, width = self._config, self._config.port_bytes
        bursts = _add_burst_generator(m, config, self.control, self.windows)
        tagged = bursts.o.payload
        m.submodules.tags = tags = Fifo(tagged.tag.shape(), bursts_in_flight(config))
        fork(m, bursts.o, self.memory.request, tags.i)
        m.d.comb += [self.memory.request.payload.eq(tagged.burst), tags.i.payload.eq(tagged.tag)]

        # Bursts return in order, so the oldest tag says where each beat goes in the buffer.
        arrived, beat, tag = self.memory.beat.valid, self.memory.beat.payload, tags.o.payload
        index = _count_beats(m, config, arrived, beat.last)
        m.d.comb += tags.o.ready.eq(arrived & beat.last)
        m.d.sync += [
            self.buffer.valid.eq(arrived),
            self.control.retired.eq(tags.o.ready & tag.final),
        ]
        with m.If(arrived):
            m.d.sync += [
                self.buffer.payload.address.eq(tag.address + index * width),
                self.buffer.payload.mask.eq(beat_mask(tag, index == 0, beat.last, width)),
                self.buffer.payload.data.eq(beat.data),
            ]
        report_fault(
            m,
            self.control.fault,
            (arrived & beat.error, Fault.BUS_ERROR, tag.pc),
            forwarded_fault(bursts.fault),
        )
        return m


class StoreEngine(Block):
    """Runs `write_host_memory`: copies bytes from the unified buffer to external memory.

    It moves one beat a cycle, and sends the bursts of later instructions while earlier ones await
    their responses. The first request comes 5 cycles after the instruction is issued, and its first
    beat 9 cycles after that. The instruction retires 1 cycle after the response to its last burst.
    It stalls for either memory. Bytes outside the transfer are sent as zeros, with their write
    strobes low.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.STORE, config)),
                "windows": In(windows_layout(config)),
                "memory": Out(memory_writer(config)),
                "buffer": Out(read_port(config)),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        bursts = _add_burst_generator(m, config, self.control, self.windows)
        tagged = bursts.o.payload
        response_tag = data.StructLayout({"final": 1, "pc": len(tagged.tag.pc)})
        m.submodules.responses_due = responses_due = Fifo(response_tag, bursts_in_flight(config))
        m.submodules.unread = unread = SkidBuffer(tagged.shape())
        fork(m, bursts.o, self.memory.request, responses_due.i, unread.i)
        m.d.comb += [
            self.memory.request.payload.eq(tagged.burst),
            responses_due.i.payload.final.eq(tagged.tag.final),
            responses_due.i.payload.pc.eq(tagged.tag.pc),
            unread.i.payload.eq(tagged),
        ]
        self._send_beats(m, unread.o)

        response, oldest = self.memory.response, responses_due.o.payload
        m.d.comb += responses_due.o.ready.eq(response.valid)
        m.d.sync += self.control.retired.eq(response.valid & oldest.final)
        report_fault(
            m,
            self.control.fault,
            (response.valid & response.payload, Fault.BUS_ERROR, oldest.pc),
            forwarded_fault(bursts.fault),
        )
        return m

    def _send_beats(self, m: Module, bursts: Any) -> None:
        """Read each burst's beats from the buffer, and send them to external memory."""
        config, width = self._config, self._config.port_bytes
        m.submodules.reads = reads = SkidBuffer(location_layout(config))
        m.submodules.masks = masks = Fifo(width, STORE_FIFO_BEATS)
        m.submodules.beats = beats = Fifo(8 * width, STORE_FIFO_BEATS)

        # Read data cannot be stalled. So a beat is read only if `masks` has room, which reserves
        # room in `beats` too.
        step = wire(m, bursts.valid & reads.i.ready & masks.i.ready)
        last = Signal()
        index, tag = _count_beats(m, config, step, last), bursts.payload.tag
        address = registered(m, tag.address + index * width, enable=reads.i.ready)
        with m.If(reads.i.ready):
            m.d.sync += reads.i.valid.eq(step)
        m.d.comb += [
            last.eq(index == bursts.payload.burst.last_beat),
            bursts.ready.eq(step & last),
            masks.i.valid.eq(step),
            masks.i.payload.eq(beat_mask(tag, index == 0, last, width)),
            reads.i.payload.eq(locate(m, config, address)),
        ]
        connect(m, reads.o, flipped(self.buffer.request))

        beat, mask = self.memory.beat, masks.o.payload
        m.d.comb += [
            beats.i.valid.eq(delayed(m, fires(reads.o), BUFFER_READ_CYCLES, "reading", reset=True)),
            beats.i.payload.eq(self.buffer.data),
            beat.valid.eq(beats.o.valid),
            beat.payload.mask.eq(mask),
            beat.payload.data.eq(beats.o.payload & Cat(bit.replicate(8) for bit in mask)),
            beats.o.ready.eq(beat.ready),
            masks.o.ready.eq(fires(beat)),
        ]
