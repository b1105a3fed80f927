"""The sequencer, which decodes instruction words and dispatches them to the engines' queues."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.engine import FAULT, report_fault
from ..interfaces.memory import CODE_SIZE_BITS
from ..isa import WORD_BYTES, Engine, Fault
from ..isa.fields import word_count
from ..isa.instructions import engines
from ..isa.words import DISTANCE_BITS, PC_BITS, WORD_FIELDS, Opcode
from ..parts.block import Block
from ..parts.pipeline import one_hot_mux, registered
from ..parts.streams import SkidBuffer, fires, fork, stream_of
from .expander import Expander
from .fetch import FETCHED
from .loop_buffer import WORD_WITH_PC
from .queue import ENTRY, RETIRED, TICKET_BITS

_WORD = data.StructLayout(WORD_FIELDS)
_DECODED = {
    "queues": len(Engine),  # one-hot, or 0 for a word that goes to no queue
    "entry": ENTRY,
    "barrier": 1,
    "interrupt": 1,
    "halt": 1,
    "cause": FAULT["cause"].shape,
    "awaited": len(Engine),  # one-hot
    "more": 1,  # the next one comes from the same word of compact code
}


class Sequencer(Block):
    """Dispatches words to the engines' queues in program order, one a cycle, with a latency of 2
    cycles.

    It stalls at a full queue. `sync`, `interrupt` and `halt` are barriers: they stall until all
    earlier instructions have retired. So does a word that is illegal, unreadable or past
    `code_bytes`, which is then reported as a fault. `code_bytes` must be set a cycle before the
    first word.

    A wait word names an instruction by its distance back among an engine's instructions. The
    sequencer counts those, and replaces the distance with a ticket: the count in `retired` that
    satisfies the wait.

    With `compact_code`, a `RUN` word takes a cycle for each word that it stands for.

    With a scalar unit, words arrive with their program counters and faults, and `empty` says that
    every word so far has passed, barriers included.
    """

    def __init__(self, config: Config) -> None:
        straight = {"words": In(stream_of(FETCHED)), "code_bytes": In(CODE_SIZE_BITS)}
        branching = {"words": In(stream_of(WORD_WITH_PC)), "empty": Out(1)}
        super().__init__(
            {
                **(branching if config.scalar_unit else straight),
                "queues": Out(stream_of(ENTRY)).array(len(engines(config))),
                "retiring": In(len(Engine)),
                "retired": Out(RETIRED),
                "pc": Out(PC_BITS),
                "stepping": Out(1),
                "interrupting": Out(1),
                "halted": Out(1),
                "fault": Out(FAULT),
            }
        )
        self._config, self._engines = config, engines(config)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fields = {**_DECODED, "pc": PC_BITS} if self._config.scalar_unit else _DECODED
        m.submodules.decoded = decoded = SkidBuffer(data.StructLayout(fields))
        m.submodules.numbered = numbered = SkidBuffer(data.StructLayout(fields))
        stopped = Signal()  # by a halt or a fault
        words, more = self._expand(m)
        m.d.comb += decoded.i.payload.more.eq(more)
        self._decode(m, words, decoded.i)
        self._number(m, decoded.o, numbered.i, stopped)
        self._report_progress(m, decoded.o, stopped)
        self._dispatch(m, numbered.o)
        return m

    def _number(self, m: Module, words: Any, out: Any, stopped: Value) -> None:
        """Count each engine's instructions, give waits their tickets, and hold barriers back."""
        word, engines = words.payload, self._engines
        issued = [Signal(TICKET_BITS, name=f"issued_{engine.name.lower()}") for engine in engines]
        for engine in engines:
            with m.If(fires(words) & word.entry.issue & word.queues[engine]):
                m.d.sync += issued[engine].eq(issued[engine] + 1)
            with m.If(self.retiring[engine]):
                m.d.sync += self.retired[engine].eq(self.retired[engine] + 1)

        all_retired = Cat(issued[engine] == self.retired[engine] for engine in engines).all()
        drained = registered(m, all_retired & ~fires(words))
        fork(m, words, out, when=~stopped & (drained | ~word.barrier))
        m.d.comb += out.payload.eq(word)
        with m.If(word.entry.wait):
            latest = one_hot_mux((word.awaited[engine], issued[engine]) for engine in engines)
            ticket = latest + word.entry.payload[:TICKET_BITS]
            m.d.comb += out.payload.entry.payload[:TICKET_BITS].eq(ticket)

    def _report_progress(self, m: Module, words: Any, stopped: Signal) -> None:
        """Drive the program counter, and signal an interrupt, a halt or a fault as it passes."""
        word, step = words.payload, fires(words)
        m.d.sync += [self.stepping.eq(step), self.interrupting.eq(step & word.interrupt)]
        with m.If(step & (word.halt | word.cause.any())):
            m.d.sync += [stopped.eq(1), self.halted.eq(word.halt)]
        if self._config.scalar_unit:
            pc = word.pc
            with m.If(words.valid & ~stopped):
                m.d.sync += self.pc.eq(word.pc)
            m.d.comb += self.empty.eq(~words.valid & ~stopped)
        else:
            pc = self.pc
            with m.Elif(step & ~word.more):  # so it stays at a word that stops the chip
                m.d.sync += self.pc.eq(self.pc + 1)
        report_fault(m, self.fault, (step & word.cause.any(), word.cause, pc))

    def _dispatch(self, m: Module, words: Any) -> None:
        """Offer each word to its queue."""
        word, full = words.payload, Cat(~queue.ready for queue in self.queues)
        m.d.comb += words.ready.eq((word.queues & full) == 0)
        for engine, queue in zip(self._engines, self.queues, strict=True):
            m.d.comb += [
                queue.valid.eq(words.valid & word.queues[engine]),
                queue.payload.eq(word.entry),
            ]

    def _expand(self, m: Module) -> tuple[Any, Value]:
        """The stream of ordinary words, and whether the next has the same program counter."""
        if not self._config.compact_code:
            return self.words, Const(0)
        m.submodules.expander = expander = Expander(self.words.payload.shape())
        connect(m, flipped(self.words), expander.i)
        return expander.o, expander.more

    def _accept(self, m: Module, words: Any, out: Any) -> tuple[Value, list[tuple[Value, Any]]]:
        """Accept the next word. Returns its `pc`, and (condition, cause) for its faults."""
        given = words.payload
        if self._config.scalar_unit:
            m.d.comb += [out.valid.eq(words.valid), words.ready.eq(out.ready)]
            m.d.comb += out.payload.pc.eq(given.pc)
            return given.pc, [(given.cause.any(), given.cause)]
        pc = Signal(PC_BITS)
        last_pc = registered(m, self.code_bytes[WORD_BYTES.bit_length() - 1 :] - 1)
        past_end = Signal()
        m.d.comb += [out.valid.eq(words.valid | past_end), words.ready.eq(out.ready)]
        step = fires(out) & ~out.payload.more
        with m.If(step):
            m.d.sync += pc.eq(pc + 1)
        with m.If(step & ((pc == last_pc) | pc.all()) | (last_pc < 0)):
            m.d.sync += past_end.eq(1)
        return pc, [(past_end, Fault.CODE_ADDRESS), (given.error, Fault.BUS_ERROR)]

    def _decode(self, m: Module, words: Any, out: Any) -> None:
        """Check each word, and work out its queue and its entry there."""
        word, decoded = _WORD(words.payload.word), out.payload
        pc, faults = self._accept(m, words, out)

        def opcode(*choices: Opcode) -> Value:
            return word.opcode.matches(*choices)

        operand_exists = one_hot_mux(
            (word.engine == engine, word.index < word_count(cls, self._config))
            for engine, cls in self._engines.items()
        )
        legal = (word.register == 0) & (word.engine < len(self._engines)) & (
            opcode(Opcode.NOP, Opcode.SYNC, Opcode.INTERRUPT, Opcode.HALT, Opcode.ISSUE)
            | opcode(Opcode.CONFIGURE) & operand_exists
            | opcode(Opcode.WAIT) & (word.index < len(self._engines))
        )  # fmt: skip
        for k, (condition, cause) in enumerate([*faults, (~legal, Fault.ILLEGAL_INSTRUCTION)]):
            with (m.Elif if k else m.If)(condition):
                m.d.comb += [decoded.cause.eq(cause), decoded.barrier.eq(1)]
        with m.Else():
            queued = opcode(Opcode.CONFIGURE, Opcode.WAIT, Opcode.ISSUE)
            m.d.comb += [
                decoded.queues.eq(Cat(queued & (word.engine == e) for e in self._engines)),
                decoded.barrier.eq(opcode(Opcode.SYNC, Opcode.INTERRUPT, Opcode.HALT)),
                decoded.interrupt.eq(opcode(Opcode.INTERRUPT)),
                decoded.halt.eq(opcode(Opcode.HALT)),
            ]

        entry, distance = decoded.entry, word.payload[:DISTANCE_BITS]
        m.d.comb += [
            decoded.awaited.eq(Cat(word.index == engine for engine in self._engines)),
            entry.wait.eq(opcode(Opcode.WAIT)),
            entry.issue.eq(opcode(Opcode.ISSUE)),
            entry.index.eq(word.index),
            entry.payload.eq(word.payload),
        ]
        # A wait's ticket is this plus the count of instructions issued, which `_number` adds.
        with m.If(entry.wait):
            m.d.comb += entry.payload[:TICKET_BITS].eq(1 - distance)
        with m.Elif(entry.issue):
            m.d.comb += entry.payload[:PC_BITS].eq(pc)
