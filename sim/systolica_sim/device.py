"""What every back end offers: a chip with memory, as its host sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Engine, Fault, Link, Segment


@dataclass(frozen=True, kw_only=True)
class Image:
    """A program as the chip sees it: machine code, constants, and the other segments' sizes."""

    code: bytes
    constants: bytes = b""
    input_bytes: int = 0
    output_bytes: int = 0
    work_bytes: int = 0

    def size(self, segment: Segment) -> int:
        """A segment's size in bytes."""
        return {
            Segment.CONSTANTS: len(self.constants),
            Segment.INPUT: self.input_bytes,
            Segment.OUTPUT: self.output_bytes,
            Segment.WORK: self.work_bytes,
        }[segment]


@dataclass(frozen=True, kw_only=True)
class Counters:
    """The chip's counters. The four kinds of cycle add up to `cycles`."""

    cycles: int
    active_cycles: int
    weight_stall_cycles: int
    weight_shift_cycles: int
    other_cycles: int
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What the chip's trace port showed, in cycles from the start.

    `started[engine][i]` and `retired[engine][i]` belong to that engine's i-th instruction.
    `array` lists each cycle at which the array's state changed, with the new state's name:
    `active`, `weight_stall`, `weight_shift`, `instructions` when it has none to run, or the
    lower-case name of the engine that its next instruction waits for.
    """

    started: dict[Engine, list[int]] = field(default_factory=dict)
    retired: dict[Engine, list[int]] = field(default_factory=dict)
    array: list[tuple[int, str]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The timing of one run. A real board has counters but no trace."""

    counters: Counters
    trace: Trace | None = None


_EXPLANATIONS = {
    Fault.INDEX: "an index in the data, such as a token id, is out of range for its table",
    Fault.BRANCH: "a branch does not reach a label",
    **{Fault[f"{link.name}_LINK"]: "it is dead, or leads to no chip" for link in Link},
}


class ChipFault(SystolicaError):
    """The chip stopped on a fault. `chip` is its number in a slice."""

    fault: Fault
    pc: int
    chip: int

    def __init__(self, fault: Fault, pc: int, detail: str = "", *, name: str = "the chip") -> None:
        cause = fault.name.lower().replace("_", " ")
        about = ": ".join(filter(None, (_EXPLANATIONS.get(fault), detail)))
        message = f"{name} stopped at word {pc}: {cause}"
        super().__init__(f"{message} ({about})" if about else message)
        self.fault, self.pc, self.chip, self._detail = fault, pc, 0, detail

    def on(self, chip: int, name: str) -> "ChipFault":
        """The same fault, attributed to chip number `chip` of a slice, which is called `name`."""
        fault = ChipFault(self.fault, self.pc, self._detail, name=name)
        fault.chip = chip
        return fault


class Hang(SystolicaError):
    """The program cannot finish, or has run out of cycles. The message says what waits for what."""


class DoesNotFit(SystolicaError):
    """A program is larger than a board's memory."""


MAX_CYCLES = 4_000_000_000
"""A run is stopped before the chip's counters wrap."""


Progress = Callable[[int], None]
"""Called now and then during a run, with the number of instructions that have retired."""


class Device(ABC):
    """One chip and its external memory. Use it in a `with` block."""

    name: str

    def __init__(self, config: Config) -> None:
        self.config = config

    @abstractmethod
    def load(self, image: Image) -> None:
        """Place a program in memory, with its input, output and work segments cleared."""

    @abstractmethod
    def write(self, segment: Segment, data: bytes, offset: int = 0) -> None:
        """Write into a segment of the loaded program."""

    @abstractmethod
    def read(self, segment: Segment) -> bytes:
        """The whole of a segment."""

    @abstractmethod
    def run(self, progress: Progress | None = None) -> Measurement | None:
        """Run the loaded program to its `halt`. The golden model has no timing to return.

        External memory keeps its contents between runs. Raises `ChipFault` or `Hang`.
        """

    def enter(self, code: range) -> None:
        """Let later runs take only these bytes of the loaded code, as a program of their own."""
        raise SystolicaError(f"the back end {self.name} runs only whole programs")

    def close(self) -> None:  # noqa: B027
        """Release the simulator and finish the waveform."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
