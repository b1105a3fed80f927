"""The engines between the unified buffer and the four ports."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..control.issue import engine_signature, report
from ..isa import Engine, Fault, Link
from ..isa.latency import SEND_FIFO_WORDS
from ..isa.words import PC_BITS
from ..memory.buffer import READ_CYCLES, locate, location_layout, read_port, write_port
from ..parts.block import Block
from ..parts.pipeline import delayed, lanes_through, named, staged
from ..parts.streams import Fifo, Skid, first_cycle, moves, stream_of


def _walk(m: Module, config: Config, control: Any, step: Value) -> tuple[Value, ...]:
    """Go through an instruction's words, one for each `step`, from 2 cycles after its issue.

    Returns whether there is a word, its address and its bytes, and whether it is out of range.
    """
    op, width = control.issue.payload, config.link_bytes
    lane_bits = width.bit_length() - 1
    starting = staged(m, first_cycle(m, control.issue), reset=True)
    stray = staged(m, (op.address < 0) | (op.address + op.size >= config.buffer_bytes))
    walking = Signal()
    address = Signal.like(op.address, name="address", reset_less=True)
    words_after = Signal(len(op.size) - lane_bits, reset_less=True)
    last = named(m, words_after == 0)
    with m.If(starting):
        m.d.sync += [
            walking.eq(~stray),
            address.eq(op.address),
            words_after.eq(op.size[lane_bits:]),
        ]
    with m.Elif(step):
        m.d.sync += [
            walking.eq(~last),
            address.eq(address + width),
            words_after.eq(words_after - 1),
        ]
    m.d.comb += control.issue.ready.eq(step & last)
    mask = named(m, lanes_through(Mux(last, op.size[:lane_bits], width - 1), width))
    return walking, address, mask, starting & stray


def _dead_link(link: Value) -> Value:
    return Fault.NORTH_LINK + link


class SendEngine(Block):
    """Runs `send`, one word a cycle. The first reaches its port 9 cycles after the instruction,
    which retires 1 cycle after its last has."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.SEND, config)),
                "buffer": Out(read_port(config)),
                "ports": Out(stream_of(8 * config.link_bytes)).array(len(Link)),
                "dead": In(len(Link)),
                "active": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, control, width = self._config, self.control, self._config.link_bytes
        layout = data.StructLayout({"mask": width, "link": 2, "last": 1, "pc": PC_BITS})
        m.submodules.reads = reads = Skid(location_layout(config))
        m.submodules.notes = notes = Fifo(layout, SEND_FIFO_WORDS)
        m.submodules.words = words = Fifo(8 * width, SEND_FIFO_WORDS)
        connect(m, reads.o, flipped(self.buffer.request))

        # A word is read only once its note has a place, which keeps one for its bytes too.
        step = Signal()
        walking, address, mask, stray = _walk(m, config, control, step)
        note, head = notes.i.payload, notes.o.payload
        taken = named(m, words.o.valid & Array(port.ready for port in self.ports)[head.link])
        m.d.comb += [
            step.eq(walking & reads.i.ready & notes.i.ready),
            reads.i.valid.eq(step),
            reads.i.payload.eq(locate(m, config, address)),
            notes.i.valid.eq(step),
            note.mask.eq(mask),
            note.link.eq(control.issue.payload.link),
            note.last.eq(control.issue.ready),
            note.pc.eq(control.pc),
            words.i.valid.eq(delayed(m, moves(reads.o), READ_CYCLES, "reading", reset=True)),
            words.i.payload.eq(self.buffer.data),
            words.o.ready.eq(taken),
            notes.o.ready.eq(taken),
            self.active.eq(taken),
        ]
        word = named(m, words.o.payload & Cat(bit.replicate(8) for bit in head.mask))
        for link, port in enumerate(self.ports):
            m.d.comb += [port.valid.eq(words.o.valid & (head.link == link)), port.payload.eq(word)]
        m.d.sync += control.retired.eq(taken & head.last)
        report(
            m,
            control.fault,
            (words.o.valid & self.dead.bit_select(head.link, 1), _dead_link(head.link), head.pc),
            (stray, Fault.BUFFER_ADDRESS, control.pc),
        )
        return m


class ReceiveEngine(Block):
    """Runs `receive`, one word a cycle. The first can leave its port 2 cycles after the
    instruction, which retires 2 cycles after its last has."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.RECEIVE, config)),
                "buffer": Out(write_port(config)),
                "ports": In(stream_of(8 * config.link_bytes)).array(len(Link)),
                "dead": In(len(Link)),
                "active": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        control, write, link = self.control, self.buffer, self.control.issue.payload.link
        step = Signal()
        walking, address, mask, stray = _walk(m, self._config, control, step)
        arrived = named(m, Array(port.valid for port in self.ports)[link])
        free = named(m, ~write.valid | write.ready)
        m.d.comb += [step.eq(walking & arrived & free), self.active.eq(step)]
        m.d.comb += [port.ready.eq(step & (link == k)) for k, port in enumerate(self.ports)]
        last = staged(m, control.issue.ready, enable=step)
        with m.If(free):
            m.d.sync += write.valid.eq(step)
        with m.If(step):
            m.d.sync += [
                write.payload.address.eq(address),
                write.payload.mask.eq(mask),
                write.payload.data.eq(Array(port.payload for port in self.ports)[link]),
            ]
        m.d.sync += control.retired.eq(moves(write) & last)
        report(
            m,
            control.fault,
            (walking & ~arrived & self.dead.bit_select(link, 1), _dead_link(link), control.pc),
            (stray, Fault.BUFFER_ADDRESS, control.pc),
        )
        return m
