"""A program as it runs: with its branches taken, and its registers added to their operands."""

from collections.abc import Callable, Iterator

from ..config import Config
from ..errors import SystolicaError
from .encoding import Decoder, IllegalWord, Located
from .enums import Fault
from .instructions import EngineInstruction, Halt
from .scalar import (
    CONDITIONS,
    LOOP_WORDS,
    MAX_IDLE_TURNS,
    OPERATIONS,
    SCALAR_REGISTERS,
    Branch,
    Operation,
    ReadScalar,
    Scalar,
    ScalarInstruction,
)
from .words import wrapped

MAX_REPLAYED_WORDS = 1 << 22
"""Software follows a program's loops for this many words, and then takes them for endless."""


class UnknownBranch(SystolicaError):
    """The way through a program depends on its data."""

    def __init__(self, pc: int) -> None:
        self.pc, self.reason = pc, "the branch depends on a value that is read from the buffer"
        super().__init__(f"word {pc}: {self.reason}, so only a run can tell where it goes")


class Endless(SystolicaError):
    """A loop that never ends, or that runs for longer than software follows it."""

    def __init__(self, pc: int, reason: str) -> None:
        self.pc, self.reason = pc, f"the loop that ends at word {pc} {reason}"
        super().__init__(self.reason)


def follow(
    code: bytes, config: Config, read: Callable[[int], int] | None = None
) -> Iterator[Located]:
    """The instructions that run, up to the first `halt` or the end of the code.

    `read` gives the int32 at a buffer address, and is called once all earlier instructions have
    been yielded. Without it, what `read_scalar` reads is unknown, and so is all that follows from
    that. Known registers are added to their operands; unknown ones stay in `indexed` and `base`.
    Raises `IllegalWord` where the chip would stop, `UnknownBranch` and `Endless`.
    """
    decoder, watch = Decoder(code, config), _Watch()
    registers = decoder.scalars
    registers[:] = [0] * SCALAR_REGISTERS
    pc = start = furthest = 0
    while pc < len(decoder.words):
        op, following = decoder.take(pc), pc + 1
        if op is None:
            pc = following
            continue
        match op:
            case EngineInstruction():
                watch.idle_turns = 0
            case Scalar():
                a, b = _operands(op, registers)
                value = None if a is None or b is None else _compute(op.operation, a, b, pc)
                registers[op.result] = value if op.result else 0
            case ReadScalar():
                value = None
                if (base := registers[op.base]) is not None:
                    op = ReadScalar(op.result, address=_address(base + op.address, config, pc))
                    if read:
                        value, watch.seen = read(op.address), None
                registers[op.result] = value if op.result else 0
            case Branch():
                a, b = _operands(op, registers)
                if a is None or b is None:
                    raise UnknownBranch(pc)
                if CONDITIONS[op.condition](a, b):
                    following, furthest = decoder.target(pc), max(furthest, pc)
                    if furthest - following >= LOOP_WORDS:
                        reason = f"word {following} is no longer among the last {LOOP_WORDS}"
                        raise IllegalWord(Fault.BRANCH, pc, reason)
                    if following < pc:
                        watch.turn(pc, pc + 1 - following, registers)
        yield Located(op, pc, pc + 1 - start)
        if isinstance(op, Halt):
            return
        pc = start = following


def unrolled(code: bytes, config: Config) -> Iterator[Located]:
    """What the sequencer gets: `follow`, without the scalar unit's own instructions."""
    return (x for x in follow(code, config) if not isinstance(x.instruction, ScalarInstruction))


def _operands(op: Scalar | Branch, registers: list[int | None]) -> tuple[int | None, int | None]:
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


def _address(address: int, config: Config, pc: int) -> int:
    address = wrapped(address)
    if not 0 <= address <= config.buffer_bytes - 4:
        byte = address if address < 0 else address + 3
        raise IllegalWord(Fault.BUFFER_ADDRESS, pc, f"buffer byte {byte}, of {config.buffer_bytes}")
    return address


class _Watch:
    """Ends endless loops. A state that comes again is found by Brent's method."""

    def __init__(self) -> None:
        self.seen: tuple[int | None, ...] | None = None
        self.idle_turns = self._turns = self._words = 0

    def turn(self, pc: int, words: int, registers: list[int | None]) -> None:
        if (state := (pc, *registers)) == self.seen:
            raise Endless(pc, "never ends")
        self._turns, self._words = self._turns + 1, self._words + words
        self.idle_turns += 1
        if self._turns.bit_count() == 1:
            self.seen = state
        if self.idle_turns > MAX_IDLE_TURNS:
            raise Endless(pc, f"has given no engine any work for {MAX_IDLE_TURNS:,} turns")
        if self._words > MAX_REPLAYED_WORDS:
            raise Endless(pc, f"has not ended after {MAX_REPLAYED_WORDS:,} words")
