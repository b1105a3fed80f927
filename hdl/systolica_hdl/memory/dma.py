"""The DMA engines, between external memory and the unified buffer."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..control.issue import engine_signature, relayed, report
from ..isa import Engine, Fault
from ..isa.latency import STORE_FIFO_BEATS
from ..parts.block import Block
from ..parts.nest import Cursor
from ..parts.pipeline import delayed, named, staged
from ..parts.streams import Fifo, Skid, first_cycle, fork, moves
from .buffer import READ_CYCLES, locate, location_layout, read_port, write_port
from .bursts import Bursts, beat_mask
from .ports import (
    ADDRESS_BITS,
    MAX_BURST_BEATS,
    WINDOWS,
    bursts_in_flight,
    memory_reader,
    memory_writer,
)


def _add_bursts(m: Module, config: Config, control: Any, windows: Any) -> Bursts:
    op = control.issue.payload
    m.submodules.bursts = bursts = Bursts(
        config,
        width_bytes=config.port_bytes,
        last_byte=op.size,
        lasts=list(op.counts),
        offset=Cursor(ADDRESS_BITS, op.offset, dict(enumerate(op.memory_strides))),
        address=Cursor(signed(config.address_bits), op.address, dict(enumerate(op.buffer_strides))),
    )
    m.d.comb += [
        bursts.start.eq(first_cycle(m, control.issue)),
        bursts.window.eq(windows[op.segment]),
        bursts.pc.eq(control.pc),
    ]
    m.d.comb += control.issue.ready.eq(delayed(m, bursts.done, 1, "release", reset=True))
    return bursts


def _count_beats(m: Module, step: Value, last: Value) -> Signal:
    """The index of a beat in its burst."""
    index = Signal(range(MAX_BURST_BEATS))
    with m.If(step):
        m.d.sync += index.eq(Mux(last, 0, index + 1))
    return index


class Load(Block):
    """Runs `read_host_memory`, one beat a cycle, with the bursts of later instructions in flight.

    The first request comes 5 cycles after the instruction, and it retires 1 cycle after its last
    beat. It cannot hold beats back, so `buffer` must be the writer that never waits.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.LOAD, config)),
                "windows": In(WINDOWS),
                "memory": Out(memory_reader(config.port_bytes)),
                "buffer": Out(write_port(config)),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, width = self._config, self._config.port_bytes
        bursts = _add_bursts(m, config, self.control, self.windows)
        piece = bursts.o.payload
        m.submodules.notes = notes = Fifo(piece.note.shape(), bursts_in_flight(config))
        fork(m, bursts.o, self.memory.request, notes.i)
        m.d.comb += [self.memory.request.payload.eq(piece.burst), notes.i.payload.eq(piece.note)]

        arrived, beat, note = self.memory.beat.valid, self.memory.beat.payload, notes.o.payload
        index = _count_beats(m, arrived, beat.last)
        m.d.comb += notes.o.ready.eq(arrived & beat.last)
        m.d.sync += [
            self.buffer.valid.eq(arrived),
            self.control.retired.eq(notes.o.ready & note.final),
        ]
        with m.If(arrived):
            m.d.sync += [
                self.buffer.payload.address.eq(note.address + index * width),
                self.buffer.payload.mask.eq(beat_mask(note, index == 0, beat.last, width)),
                self.buffer.payload.data.eq(beat.data),
            ]
        report(
            m,
            self.control.fault,
            (arrived & beat.error, Fault.BUS_ERROR, note.pc),
            relayed(bursts.fault),
        )
        return m


class Store(Block):
    """Runs `write_host_memory`, one beat a cycle, with the bursts of later instructions in flight.

    The first request comes 5 cycles after the instruction, and its first beat 9 cycles after
    that. It retires 1 cycle after memory has answered its last burst. Bytes outside a run are
    sent as zeros, with their strobes low.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.STORE, config)),
                "windows": In(WINDOWS),
                "memory": Out(memory_writer(config.port_bytes)),
                "buffer": Out(read_port(config)),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        bursts = _add_bursts(m, config, self.control, self.windows)
        piece = bursts.o.payload
        unanswered = data.StructLayout({"final": 1, "pc": len(piece.note.pc)})
        m.submodules.unanswered = answers = Fifo(unanswered, bursts_in_flight(config))
        m.submodules.unread = unread = Skid(piece.shape())
        fork(m, bursts.o, self.memory.request, answers.i, unread.i)
        m.d.comb += [
            self.memory.request.payload.eq(piece.burst),
            answers.i.payload.final.eq(piece.note.final),
            answers.i.payload.pc.eq(piece.note.pc),
            unread.i.payload.eq(piece),
        ]
        self._send_beats(m, unread.o)

        response, answered = self.memory.response, answers.o.payload
        m.d.comb += answers.o.ready.eq(response.valid)
        m.d.sync += self.control.retired.eq(response.valid & answered.final)
        report(
            m,
            self.control.fault,
            (response.valid & response.payload, Fault.BUS_ERROR, answered.pc),
            relayed(bursts.fault),
        )
        return m

    def _send_beats(self, m: Module, pieces: Any) -> None:
        config, width = self._config, self._config.port_bytes
        m.submodules.reads = reads = Skid(location_layout(config))
        m.submodules.masks = masks = Fifo(width, STORE_FIFO_BEATS)
        m.submodules.beats = beats = Fifo(8 * width, STORE_FIFO_BEATS)

        # A beat is read only once its mask has a place, which keeps one for its data too.
        step = named(m, pieces.valid & reads.i.ready & masks.i.ready)
        last = Signal()
        index, note = _count_beats(m, step, last), pieces.payload.note
        address = staged(m, note.address + index * width, enable=reads.i.ready)
        with m.If(reads.i.ready):
            m.d.sync += reads.i.valid.eq(step)
        m.d.comb += [
            last.eq(index == pieces.payload.burst.last_beat),
            pieces.ready.eq(step & last),
            masks.i.valid.eq(step),
            masks.i.payload.eq(beat_mask(note, index == 0, last, width)),
            reads.i.payload.eq(locate(m, config, address)),
        ]
        connect(m, reads.o, flipped(self.buffer.request))

        beat, mask = self.memory.beat, masks.o.payload
        m.d.comb += [
            beats.i.valid.eq(delayed(m, moves(reads.o), READ_CYCLES, "reading", reset=True)),
            beats.i.payload.eq(self.buffer.data),
            beat.valid.eq(beats.o.valid),
            beat.payload.mask.eq(mask),
            beat.payload.data.eq(beats.o.payload & Cat(bit.replicate(8) for bit in mask)),
            beats.o.ready.eq(beat.ready),
            masks.o.ready.eq(moves(beat)),
        ]
