"""The scalar unit: a small processor for loop counters, branches and computed addresses."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.buffer import locate, read_port
from ..interfaces.memory import CODE_SIZE_BITS
from ..isa import SCALAR_REGISTERS, Branch, Fault, Operation, Scalar
from ..isa.fields import indexable
from ..isa.instructions import engines
from ..isa.latency import BUFFER_READ_CYCLES
from ..isa.scalar import CONDITIONS, MAX_IDLE_ITERATIONS, OPERATIONS
from ..isa.words import PC_BITS, SCALAR_FIELDS, SCALAR_OPCODES, WORD_FIELDS, ZERO_FIELDS, Opcode
from ..parts.block import Block
from ..parts.pipeline import delayed, one_hot_mux, registered, wire
from ..parts.streams import SkidBuffer, fires, stream_of
from .fetch import FETCHED
from .loop_buffer import WORD_WITH_PC, LoopBuffer

_INT32 = signed(32)
_WORD = data.StructLayout(WORD_FIELDS)
_VIEWS = {cls: data.StructLayout(layout) for cls, layout in SCALAR_FIELDS.items()}


class ScalarUnit(Block):
    """Executes scalar instructions, and passes all other words on to the sequencer.

    A `configure` word that names a register has that register added to its operand on the way. A
    word that is passed on takes 1 cycle, with a latency of 2, and stalls while `words` is not
    ready. A label takes 1 cycle, `scalar` 2, a multiplication 3, and a branch 4, taken or not.
    `read_scalar` asks the buffer in its third cycle, or 1 cycle after the sequencer has become
    `empty`, and ends with the answer. A fault travels as a word, so that the sequencer reports it
    in program order.

    `spinning` is high after `MAX_IDLE_ITERATIONS` backward branches with no engine instruction
    between them.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "fetched": In(stream_of(FETCHED)),
                "code_bytes": In(CODE_SIZE_BITS),
                "words": Out(stream_of(WORD_WITH_PC)),
                "empty": In(1),
                "buffer": Out(read_port(config)),
                "pc": Out(PC_BITS),
                "stepping": Out(1),
                "spinning": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.loop_buffer = loop_buffer = LoopBuffer()
        m.submodules.head = head = SkidBuffer(WORD_WITH_PC)
        m.submodules.passed = passed = SkidBuffer(WORD_WITH_PC)
        connect(m, flipped(self.fetched), loop_buffer.fetched)
        connect(m, loop_buffer.words, head.i)
        connect(m, passed.o, flipped(self.words))
        m.d.comb += loop_buffer.code_bytes.eq(self.code_bytes)

        result, writing = Signal(_INT32), Signal()
        registers = self._register_file(m, head.o.payload.word, result, writing)
        self._execute(m, head.o, passed.i, loop_buffer, registers, result, writing)
        self._report_progress(m, head.o, loop_buffer)
        return m

    def _register_file(self, m: Module, word: Value, result: Value, writing: Value) -> Array:
        """The registers, of which r0 is always 0. `writing` stores `result` where `word` says."""
        held = [Signal(_INT32, name=f"r{number}") for number in range(1, SCALAR_REGISTERS)]
        for number, register in enumerate(held, 1):
            with m.If(writing & (_VIEWS[Scalar](word).result == number)):
                m.d.sync += register.eq(result)
        return Array([Const(0, _INT32), *held])

    def _execute(
        self,
        m: Module,
        head: Any,
        passed: Any,
        loop_buffer: LoopBuffer,
        registers: Array,
        result: Signal,
        writing: Signal,
    ) -> None:
        """Execute the word at `head`, or pass it on. It stays there until it has finished."""
        current, out = head.payload, passed.payload
        word = _WORD(current.word)
        scalar, branch = _VIEWS[Scalar](current.word), _VIEWS[Branch](current.word)

        # All kinds of word keep their source registers and their immediate in the same bits.
        a = registered(m, Value.cast(registers[scalar.left]))
        b = registered(m, (registers[scalar.right] + scalar.immediate)[:32].as_signed())
        age = Signal(2)  # cycles that the word has been here, up to 3
        with m.If(fires(head)):
            m.d.sync += age.eq(0)
        with m.Elif(head.valid & ~age.all()):
            m.d.sync += age.eq(age + 1)

        def fault(cause: Any) -> None:
            m.d.comb += [passed.valid.eq(1), out.cause.eq(cause)]

        def write(value: Any) -> None:
            m.d.comb += [result.eq(value), writing.eq(1), head.ready.eq(1)]

        product = registered(m, OPERATIONS[Operation.MULTIPLY](a, b)[:32])
        condition_holds = registered(
            m, one_hot_mux((branch.condition == c, f(a, b)) for c, f in CONDITIONS.items())
        )
        outside = registered(m, b.as_unsigned() > self._config.buffer_bytes - 4)
        reading = Signal()
        answered = self._read(m, b, reading)
        expects_label = Signal()  # a taken branch must land on one
        branch_pc = registered(m, current.pc, enable=loop_buffer.resume)
        m.d.comb += [
            out.word.eq(self._indexed(m, word, registers[word.register])),
            out.pc.eq(current.pc),
            loop_buffer.jump.eq(branch.jump.as_signed()),
            loop_buffer.taken.eq(condition_holds),
        ]

        with m.If(~head.valid):
            pass
        with m.Elif(current.cause.any()):
            fault(current.cause)
        with m.Elif(expects_label & (word.opcode != Opcode.LABEL)):
            fault(Fault.BRANCH)
            m.d.comb += out.pc.eq(branch_pc)
        with m.Elif(~_is_scalar(current.word)):  # the sequencer refuses what is illegal
            m.d.comb += [passed.valid.eq(1), head.ready.eq(passed.ready)]
        with m.Elif(word.opcode == Opcode.LABEL):
            m.d.comb += head.ready.eq(1)
            m.d.sync += expects_label.eq(0)
        with m.Elif((word.opcode == Opcode.SCALAR) & (age >= 1)):
            with m.If((scalar.operation == Operation.INDEX) & ((a >= b) | (a + b < 0))):
                fault(Fault.INDEX)
            with m.Elif(scalar.operation != Operation.MULTIPLY):
                write(_computed(scalar.operation, a, b))
            with m.Elif(age >= 2):
                write(product)
        with m.Elif((word.opcode == Opcode.BRANCH) & (age >= 2)):
            with m.If(condition_holds & ~loop_buffer.reachable):
                fault(Fault.BRANCH)
            with m.Else():
                m.d.comb += [loop_buffer.resume.eq(1), head.ready.eq(1)]
                m.d.sync += expects_label.eq(condition_holds)
        with m.Elif((word.opcode == Opcode.READ_SCALAR) & (age >= 2)):
            with m.If(outside):
                fault(Fault.BUFFER_ADDRESS)
            with m.Elif(answered):
                write(self.buffer.data[:32])
            with m.Else():
                m.d.comb += reading.eq(1)

    def _report_progress(self, m: Module, head: Any, loop_buffer: LoopBuffer) -> None:
        """Drive `pc`, and the signals that tell a working program from an endless loop."""
        word, current = _WORD(head.payload.word), head.payload
        idle_iterations = Signal(range(MAX_IDLE_ITERATIONS + 2))
        issuing = (Opcode.ISSUE, Opcode.RUN) if self._config.compact_code else (Opcode.ISSUE,)
        with m.If(fires(head) & word.opcode.matches(*issuing)):
            m.d.sync += idle_iterations.eq(0)
        with m.Elif(
            loop_buffer.resume & loop_buffer.taken & (loop_buffer.jump < 0) & ~self.spinning
        ):
            m.d.sync += idle_iterations.eq(idle_iterations + 1)
        m.d.sync += [
            self.spinning.eq(idle_iterations > MAX_IDLE_ITERATIONS),
            self.stepping.eq(fires(head) | fires(self.fetched)),
        ]
        with m.If(head.valid):
            m.d.sync += self.pc.eq(current.pc)

    def _read(self, m: Module, address: Value, reading: Value) -> Value:
        """Ask the buffer once while `reading`. Returns the pulse that comes with the answer."""
        request = self.buffer.request
        location = registered(m, locate(m, self._config, address))
        settled = registered(m, self.empty & ~self.words.valid)
        asked = Signal()
        answered = delayed(m, fires(request), BUFFER_READ_CYCLES, "answered", reset=True)
        m.d.sync += asked.eq((asked | fires(request)) & ~answered)
        m.d.comb += [request.valid.eq(reading & settled & ~asked), request.payload.eq(location)]
        return answered

    def _indexed(self, m: Module, word: Any, addend: Any) -> Value:
        """`word`, with `addend` added to its operand if it is a `configure` that may be indexed."""
        mask = wire(
            m,
            one_hot_mux(
                ((word.engine == engine) & (word.index == slot.word), (1 << slot.bits) - 1)
                for engine, cls in engines(self._config).items()
                for slot in indexable(cls, self._config).values()
            ),
        )
        total = wire(m, (word.payload[:32] + addend)[:32])
        indexed: Any = Signal(_WORD)
        m.d.comb += indexed.eq(word)
        with m.If((word.opcode == Opcode.CONFIGURE) & mask[0]):
            m.d.comb += indexed.register.eq(0)
            m.d.comb += indexed.payload[:32].eq(total & mask | word.payload[:32] & ~mask)
        return indexed


def _is_scalar(word: Value) -> Value:
    """Whether a word is a legal scalar instruction."""
    cases = []
    for cls, opcode in SCALAR_OPCODES.items():
        view = _VIEWS[cls](word)
        legal = view.opcode == opcode
        for name in SCALAR_FIELDS[cls]:
            if name in ZERO_FIELDS:
                legal &= view[name] == 0
        cases.append(legal & (view.operation <= max(Operation)) if cls is Scalar else legal)
    return Cat(cases).any()


def _computed(operation: Value, a: Value, b: Value) -> Value:
    """The ALU: every operation but multiplication, which has a pipeline stage of its own."""
    results = {
        **{key: f(a, b) for key, f in OPERATIONS.items() if key != Operation.MULTIPLY},
        Operation.SHIFT_LEFT: a << b[:5],
        Operation.SHIFT_RIGHT: a >> b[:5],
        Operation.INDEX: Mux(a < 0, a + b, a),
    }
    return one_hot_mux((operation == key, value[:32]) for key, value in results.items())
