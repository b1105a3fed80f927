"""The engines between the unified buffer and the four ports."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.buffer import locate, location_layout, read_port, write_port
from ..interfaces.engine import engine_signature, report_fault
from ..isa import Engine, Fault, Link
from ..isa.latency import BUFFER_READ_CYCLES, SEND_FIFO_WORDS
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.pipeline import delayed, mask_through, registered, wire
from ..parts.streams import Fifo, SkidBuffer, fires, first_cycle, stream_of


def _step_through_words(m: Module, config: Config, control: Any, step: Value) -> tuple[Value, ...]:
    """Go through an instruction's words, one for each `step`, from 2 cycles after its issue.

    Returns whether there is a word, its address and its bytes, and whether it is out of range.
    """
    op, width = control.issue.payload, config.link_bytes
    lane_bits = width.bit_length() - 1
    starting = registered(m, first_cycle(m, control.issue), reset=True)
    out_of_bounds = registered(m, (op.address < 0) | (op.address + op.size >= config.buffer_bytes))
    running = Signal()
    address = Signal.like(op.address, name="address", reset_less=True)
    words_after = Signal(len(op.size) - lane_bits, reset_less=True)
    last = wire(m, words_after == 0)
    with m.If(starting):
        m.d.sync += [
            running.eq(~out_of_bounds),
            address.eq(op.address),
            words_after.eq(op.size[lane_bits:]),
        ]
    with m.Elif(step):
        m.d.sync += [
            running.eq(~last),
            address.eq(address + width),
            words_after.eq(words_after - 1),
        ]
    m.d.comb += control.issue.ready.eq(step & last)
    mask = wire(m, mask_through(Mux(last, op.size[:lane_bits], width - 1), width))
    return running, address, mask, starting & out_of_bounds


def _dead_link(link: Value) -> Value:
    """The fault cause for this link."""
    return Fault.NORTH_LINK + link


class SendEngine(Block):
    """Runs `send`: copies bytes from the unified buffer to a link's port, one word a cycle.

    The first word reaches the port 9 cycles after the instruction is issued, and the instruction
    retires 1 cycle after its last word has. It stalls for the buffer and for the port, and faults
    if the link is dead.
    """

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
        m.submodules.reads = reads = SkidBuffer(location_layout(config))
        m.submodules.tags = tags = Fifo(layout, SEND_FIFO_WORDS)
        m.submodules.words = words = Fifo(8 * width, SEND_FIFO_WORDS)
        connect(m, reads.o, flipped(self.buffer.request))

        # A word is read only if `tags` has room, which reserves room in `words` too.
        step = Signal()
        running, address, mask, out_of_bounds = _step_through_words(m, config, control, step)
        tag, head = tags.i.payload, tags.o.payload
        taken = wire(m, words.o.valid & Array(port.ready for port in self.ports)[head.link])
        m.d.comb += [
            step.eq(running & reads.i.ready & tags.i.ready),
            reads.i.valid.eq(step),
            reads.i.payload.eq(locate(m, config, address)),
            tags.i.valid.eq(step),
            tag.mask.eq(mask),
            tag.link.eq(control.issue.payload.link),
            tag.last.eq(control.issue.ready),
            tag.pc.eq(control.pc),
            words.i.valid.eq(delayed(m, fires(reads.o), BUFFER_READ_CYCLES, "reading", reset=True)),
            words.i.payload.eq(self.buffer.data),
            words.o.ready.eq(taken),
            tags.o.ready.eq(taken),
            self.active.eq(taken),
        ]
        word = wire(m, words.o.payload & Cat(bit.replicate(8) for bit in head.mask))
        for link, port in enumerate(self.ports):
            m.d.comb += [port.valid.eq(words.o.valid & (head.link == link)), port.payload.eq(word)]
        m.d.sync += control.retired.eq(taken & head.last)
        report_fault(
            m,
            control.fault,
            (words.o.valid & self.dead.bit_select(head.link, 1), _dead_link(head.link), head.pc),
            (out_of_bounds, Fault.BUFFER_ADDRESS, control.pc),
        )
        return m


class ReceiveEngine(Block):
    """Runs `receive`: copies words from a link's port into the unified buffer, one a cycle.

    The first word can leave the port 2 cycles after the instruction is issued, and the instruction
    retires 2 cycles after its last word has. It stalls for the port and for the buffer, and faults
    if the link is dead.
    """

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
        running, address, mask, out_of_bounds = _step_through_words(m, self._config, control, step)
        arrived = wire(m, Array(port.valid for port in self.ports)[link])
        free = wire(m, ~write.valid | write.ready)
        m.d.comb += [step.eq(running & arrived & free), self.active.eq(step)]
        m.d.comb += [port.ready.eq(step & (link == k)) for k, port in enumerate(self.ports)]
        last = registered(m, control.issue.ready, enable=step)
        with m.If(free):
            m.d.sync += write.valid.eq(step)
        with m.If(step):
            m.d.sync += [
                write.payload.address.eq(address),
                write.payload.mask.eq(mask),
                write.payload.data.eq(Array(port.payload for port in self.ports)[link]),
            ]
        m.d.sync += control.retired.eq(fires(write) & last)
        report_fault(
            m,
            control.fault,
            (running & ~arrived & self.dead.bit_select(link, 1), _dead_link(link), control.pc),
            (out_of_bounds, Fault.BUFFER_ADDRESS, control.pc),
        )
        return m
