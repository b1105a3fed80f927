"""An engine's instruction queue."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..isa import Engine, Fault
from ..isa.encoding import nest_operands
from ..isa.fields import OPERAND_WORD_BITS, slots, word_count
from ..isa.instructions import ENGINE_INSTRUCTIONS
from ..isa.rules import operand_rules
from ..isa.words import PC_BITS, WORD_FIELDS
from ..parts.block import Block
from ..parts.pipeline import named, staged
from ..parts.streams import Fifo, Skid, moves, stream_of
from .issue import FAULT, engine_signature, relayed, report

TICKET_BITS = PC_BITS + 1
RETIRED = data.ArrayLayout(TICKET_BITS, len(Engine))
"""How many instructions each engine has retired."""

ENTRY = data.StructLayout(
    {"wait": 1, "issue": 1, "index": WORD_FIELDS["index"], "payload": OPERAND_WORD_BITS}
)
"""A word on its way to an engine. The payload of a wait is the count that engine `index` must
have retired, and that of an issue is its program counter. Other entries configure."""

ENGINE_STATE = data.StructLayout({"busy": 1, "waiting": 1, "awaited": WORD_FIELDS["engine"]})


class Queue(Block):
    """Holds an engine's words, and turns them into instructions, one word a cycle.

    A word takes effect 4 cycles after it enters. The next instruction's operands and waits are
    worked through while the engine runs the present one. A wait that is already met takes 3
    cycles; otherwise the instruction is issued 3 cycles after `retired` meets it.
    """

    def __init__(self, config: Config, engine: Engine) -> None:
        super().__init__(
            {
                "entries": In(stream_of(ENTRY)),
                "retired": In(RETIRED),
                "engine": Out(engine_signature(engine, config)),
                "started": Out(1),
                "state": Out(ENGINE_STATE),
                "fault": Out(FAULT),
            }
        )
        self._config, self._engine = config, engine

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, cls = self._config, ENGINE_INSTRUCTIONS[self._engine]
        m.submodules.words = words = Fifo(ENTRY, config.queue_words, block_ram=True)
        m.submodules.head = head = Skid(ENTRY)
        connect(m, flipped(self.entries), words.i)
        connect(m, words.o, head.i)
        entry, issue, state = head.o.payload, self.engine.issue, self.state

        registers = []
        for index in range(word_count(cls, config)):
            registers.append(Signal(OPERAND_WORD_BITS, name=f"operand_word{index}"))
            with m.If(head.o.valid & ~entry.wait & ~entry.issue & (entry.index == index)):
                m.d.sync += registers[index].eq(entry.payload)
        fields = [
            (slot, registers[slot.word][slot.shift : slot.shift + slot.bits])
            for slot in slots(cls, config)
        ]
        numbers = (bits + slot.kind.least if slot.kind.least else bits for slot, bits in fields)
        rules = operand_rules(self._engine, cls(**nest_operands(cls, numbers)), config)
        illegal = named(m, Cat(broken for broken, _ in rules).any())

        waiting = Signal()
        counted = Signal()
        awaited = staged(m, entry.index[: len(state.awaited)], enable=~waiting)
        ticket = staged(m, entry.payload[:TICKET_BITS], enable=~waiting)
        count = staged(m, self.retired[awaited])
        met = counted & ~(count - ticket)[TICKET_BITS - 1]
        m.d.sync += [
            waiting.eq(waiting & ~met | moves(head.o) & entry.wait),
            counted.eq(waiting & ~met),
        ]

        engine_free = ~issue.valid | issue.ready
        m.d.comb += head.o.ready.eq(
            ~(entry.wait & waiting) & ~(entry.issue & (waiting | ~engine_free))
        )
        launch = named(m, head.o.valid & entry.issue & ~waiting & engine_free)
        operands = staged(m, Cat(bits for _, bits in fields), enable=launch)
        pc = staged(m, entry.payload[:PC_BITS], enable=launch)
        refused = Signal()
        with m.If(launch):
            m.d.sync += refused.eq(refused | illegal)
        with m.If(engine_free):
            m.d.sync += issue.valid.eq(launch & ~illegal & ~refused)
        m.d.sync += self.started.eq(launch)
        m.d.comb += [
            issue.payload.eq(operands),
            self.engine.pc.eq(pc),
            state.busy.eq(issue.valid),
            state.waiting.eq(waiting),
            state.awaited.eq(awaited),
        ]
        report(m, self.fault, (refused, Fault.ILLEGAL_OPERAND, pc), relayed(self.engine.fault))
        return m
