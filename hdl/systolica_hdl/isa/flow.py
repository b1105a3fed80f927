"""Control flow: a program's instructions in the order in which they run.

This is the scalar unit in software. It takes the branches, and adds registers to the operands that
they index.
"""

from collections.abc import Callable, Iterator

from ..config import Config
from ..errors import SystolicaError
from .encoding import Decoder, IllegalWord, Located, Memo
from .enums import Fault
from .instructions import EngineInstruction, Halt
from .scalar import (
    CONDITIONS,
    LOOP_WORDS,
    MAX_IDLE_ITERATIONS,
    OPERATIONS,
    SCALAR_REGISTERS,
    Branch,
    Operation,
    ReadScalar,
    Scalar,
    ScalarInstruction,
)
from .words import WORD_BYTES, wrapped

MAX_REPLAYED_WORDS = 1 << 22
"""Software follows a program's loops for this many words, and then treats them as endless."""
_REPLAYS_OF_A_WORD = 256
"""A long program may replay this many times its length, as a language model does for its cache."""


class UnknownBranch(SystolicaError):
    """A branch whose direction depends on the program's data."""

    def __init__(self, pc: int) -> None:
        self.pc, self.reason = pc, "the branch depends on a value that is read from the buffer"
        super().__init__(f"word {pc}: {self.reason}, so only a run can tell where it goes")


class Endless(SystolicaError):
    """A loop that never ends, or that runs for longer than software follows it."""

    def __init__(self, pc: int, reason: str) -> None:
        self.pc, self.reason = pc, f"the loop that ends at word {pc} {reason}"
        super().__init__(self.reason)


def follow(
    code: bytes, config: Config, read: Callable[[int], int] | None = None, memo: Memo | None = None
) -> Iterator[Located]:
    """The instructions that run, up to the first `halt` or the end of the code.

    `read` gives the int32 at a buffer address, and is called once all earlier instructions have
    been yielded. Without it, what `read_scalar` reads is unknown, and so is all that follows from
    that. Known registers are added to their operands; unknown ones stay in `indexed` and `base`.
    Raises `IllegalWord` where the chip would stop, `UnknownBranch` and `Endless`.
    """
    decoder, loops = Decoder(code, config, memo), _LoopDetector(len(code) // WORD_BYTES)
    registers = decoder.scalars
    registers[:] = [0] * SCALAR_REGISTERS
    pc = start = furthest = 0
    while pc < len(decoder.words):
        op, next_pc = decoder.take(pc), pc + 1
        if op is None:
            pc = next_pc
            continue
        match op:
            case EngineInstruction():
                loops.idle_iterations = 0
            case Scalar():
                a, b = _source_values(op, registers)
                value = None if a is None or b is None else _compute(op.operation, a, b, pc)
                registers[op.result] = value if op.result else 0
            case ReadScalar():
                value = None
                if (base := registers[op.base]) is not None:
                    op = ReadScalar(
                        op.result, address=_checked_address(base + op.address, config, pc)
                    )
                    if read:
                        value, loops.checkpoint = read(op.address), None
                registers[op.result] = value if op.result else 0
            case Branch():
                a, b = _source_values(op, registers)
                if a is None or b is None:
                    raise UnknownBranch(pc)
                if CONDITIONS[op.condition](a, b):
                    next_pc, furthest = decoder.target(pc), max(furthest, pc)
                    if furthest - next_pc >= LOOP_WORDS:
                        reason = f"word {next_pc} is no longer among the last {LOOP_WORDS}"
                        raise IllegalWord(Fault.BRANCH, pc, reason)
                    if next_pc < pc:
                        loops.iterate(pc, pc + 1 - next_pc, registers)
        yield decoder.located(op, start, pc)
        if isinstance(op, Halt):
            return
        pc = start = next_pc


def unrolled(code: bytes, config: Config) -> Iterator[Located]:
    """What the sequencer gets: `follow`, without the scalar unit's own instructions."""
    return (x for x in follow(code, config) if not isinstance(x.instruction, ScalarInstruction))


def _source_values(
    op: Scalar | Branch, registers: list[int | None]
) -> tuple[int | None, int | None]:
    """The operands a and b of a scalar operation or a comparison. None is an unknown value."""
    right = registers[op.right]
    return registers[op.left], None if right is None else wrapped(right + op.immediate)


def _compute(operation: Operation, a: int, b: int, pc: int) -> int:
    match operation:
        case Operation.SHIFT_LEFT:
            return wrapped(a << b % 32)
        case Operation.SHIFT_RIGHT:
            return a >> b % 32
        case Operation.INDEX:
            if not -b <= a < b:
                raise IllegalWord(Fault.INDEX, pc, f"the index is {a}, and there are {b} entries")
            return a % b
    return wrapped(OPERATIONS[operation](a, b))


def _checked_address(address: int, config: Config, pc: int) -> int:
    """The buffer address of a `read_scalar`, if all four of its bytes lie in the buffer."""
    address = wrapped(address)
    if not 0 <= address <= config.buffer_bytes - 4:
        byte = address if address < 0 else address + 3
        raise IllegalWord(Fault.BUFFER_ADDRESS, pc, f"buffer byte {byte}, of {config.buffer_bytes}")
    return address


class _LoopDetector:
    """Raises `Endless` for a loop whose state repeats, or that exceeds a limit.

    A repeat is found by Brent's cycle detection: each state is compared with a `checkpoint` that
    moves on after 1, 2, 4, ... iterations. A read of the buffer clears it, since the data may
    change.
    """

    def __init__(self, code_words: int) -> None:
        self._limit = max(MAX_REPLAYED_WORDS, _REPLAYS_OF_A_WORD * code_words)
        self.checkpoint: tuple[int | None, ...] | None = None
        self.idle_iterations = self._iterations = self._words = 0

    def iterate(self, pc: int, words: int, registers: list[int | None]) -> None:
        """Note a backward branch at `pc` that repeats `words` words."""
        if (state := (pc, *registers)) == self.checkpoint:
            raise Endless(pc, "never ends")
        self._iterations, self._words = self._iterations + 1, self._words + words
        self.idle_iterations += 1
        if self._iterations.bit_count() == 1:
            self.checkpoint = state
        if self.idle_iterations > MAX_IDLE_ITERATIONS:
            raise Endless(
                pc, f"has given no engine any work for {MAX_IDLE_ITERATIONS:,} iterations"
            )
        if self._words > self._limit:
            raise Endless(pc, f"has not ended after {self._limit:,} words")
