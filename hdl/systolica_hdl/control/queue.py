"""An engine's instruction queue, which decouples it from the other engines.

An instruction reaches the queue as several words: `configure` words that set its operand registers,
`wait` words for its dependencies on other engines, and an `issue` word that starts it.
"""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.engine import FAULT, engine_signature, forwarded_fault, report_fault
from ..isa import Engine, Fault
from ..isa.encoding import nest_operands
from ..isa.fields import OPERAND_WORD_BITS, slots, word_count
from ..isa.instructions import ENGINE_INSTRUCTIONS
from ..isa.rules import operand_rules
from ..isa.words import PC_BITS, WORD_FIELDS
from ..parts.block import Block
from ..parts.pipeline import registered, wire
from ..parts.streams import Fifo, SkidBuffer, fires, stream_of

TICKET_BITS = PC_BITS + 1
"""The width of a ticket: the count of retired instructions that satisfies a wait. Counts wrap."""
RETIRED = data.ArrayLayout(TICKET_BITS, len(Engine))
"""How many instructions each engine has retired."""

ENTRY = data.StructLayout(
    {"wait": 1, "issue": 1, "index": WORD_FIELDS["index"], "payload": OPERAND_WORD_BITS}
)
"""A word on its way to an engine. The payload of a wait is its ticket for engine `index`, and that
of an issue is its program counter. Any other entry sets operand register `index`."""

ENGINE_STATE = data.StructLayout({"busy": 1, "waiting": 1, "awaited": WORD_FIELDS["engine"]})


class InstructionQueue(Block):
    """Buffers an engine's words, and issues them to it as instructions, at one word a cycle.

    A word takes effect 4 cycles after it enters. The next instruction's operands and waits are
    processed while the engine runs the current one. An issue stalls until the engine is free and
    the waits before it are satisfied. A wait that is already satisfied takes 3 cycles. Otherwise
    the instruction is issued 3 cycles after `retired` satisfies it.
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
        m.submodules.words = words = Fifo(ENTRY, self._config.queue_words, block_ram=True)
        m.submodules.head = head = SkidBuffer(ENTRY)
        connect(m, flipped(self.entries), words.i)
        connect(m, words.o, head.i)
        m.d.comb += self.state.busy.eq(self.engine.issue.valid)
        operands, illegal = self._configure(m, head.o)
        waiting = self._wait(m, head.o)
        self._issue(m, head.o, operands, illegal, waiting)
        return m

    def _configure(self, m: Module, head: Any) -> tuple[Value, Value]:
        """The operand registers. Returns the operands, and whether they break a rule of the ISA."""
        config, cls, entry = self._config, ENGINE_INSTRUCTIONS[self._engine], head.payload
        registers = []
        for index in range(word_count(cls, config)):
            registers.append(Signal(OPERAND_WORD_BITS, name=f"operand_word{index}"))
            with m.If(head.valid & ~entry.wait & ~entry.issue & (entry.index == index)):
                m.d.sync += registers[index].eq(entry.payload)
        fields = [
            (slot, registers[slot.word][slot.shift : slot.shift + slot.bits])
            for slot in slots(cls, config)
        ]
        # The ISA's rules are written for decoded values, and apply to signals as they do to ints.
        decoded = (bits + slot.kind.minimum if slot.kind.minimum else bits for slot, bits in fields)
        rules = operand_rules(self._engine, cls(**nest_operands(cls, decoded)), config)
        illegal = wire(m, Cat(broken for broken, _ in rules).any())
        return Cat(bits for _, bits in fields), illegal

    def _wait(self, m: Module, head: Any) -> Value:
        """High from a wait word until the awaited engine's count has reached the ticket."""
        entry = head.payload
        clear = Signal(init=1)
        waiting = wire(m, ~clear)
        count_valid = Signal()  # `count` is that of the engine now awaited
        awaited = registered(m, entry.index[: len(self.state.awaited)], enable=clear)
        ticket = registered(m, entry.payload[:TICKET_BITS], enable=clear)
        count = registered(m, self.retired[awaited])
        met = count_valid & ~(count - ticket)[TICKET_BITS - 1]  # count >= ticket, with wrap-around
        m.d.sync += [
            clear.eq((clear | met) & ~(fires(head) & entry.wait)),
            count_valid.eq(waiting & ~met),
        ]
        m.d.comb += [self.state.waiting.eq(waiting), self.state.awaited.eq(awaited)]
        return waiting

    def _issue(
        self, m: Module, head: Any, configured: Value, illegal: Value, waiting: Value
    ) -> None:
        """Hand the engine a copy of the operands, or fault if they are illegal."""
        entry, issue = head.payload, self.engine.issue
        engine_free = ~issue.valid | issue.ready
        m.d.comb += head.ready.eq(
            ~(entry.wait & waiting) & ~(entry.issue & (waiting | ~engine_free))
        )
        launch = wire(m, head.valid & entry.issue & ~waiting & engine_free)
        operands = registered(m, configured, enable=launch)
        pc = registered(m, entry.payload[:PC_BITS], enable=launch)
        refused = Signal()
        with m.If(launch):
            m.d.sync += refused.eq(refused | illegal)
        with m.If(engine_free):
            m.d.sync += issue.valid.eq(launch & ~illegal & ~refused)
        m.d.sync += self.started.eq(launch)
        m.d.comb += [
            issue.payload.eq(operands),
            self.engine.pc.eq(pc),
        ]
        report_fault(
            m, self.fault, (refused, Fault.ILLEGAL_OPERAND, pc), forwarded_fault(self.engine.fault)
        )
