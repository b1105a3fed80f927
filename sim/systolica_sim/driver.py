"""The host's side of a chip: it writes memory and registers, starts the chip and waits.

A window is the range of external memory that holds the code or one segment. Each has a register
for its base and one for its size.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from systolica_hdl.config import SHORT_ADDRESS_BITS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.extensions import extensions_in
from systolica_hdl.isa import Engine, Fault, Segment
from systolica_hdl.registers import COUNTERS, REGISTERS, WINDOW_NAMES

from .device import (
    MAX_CYCLES,
    ChipFault,
    Counters,
    Device,
    Hang,
    Image,
    Measurement,
    Progress,
    Trace,
)


@dataclass(frozen=True)
class Capabilities:
    """What a chip's registers say that it is. A release 1.0 chip reports no `architecture`."""

    identity: int
    architecture: int | None = None
    extensions: frozenset[str] = frozenset()

    @classmethod
    def read(cls, read_register: Callable[[str], int]) -> "Capabilities":
        """Ask a chip. A release 1.0 chip is not asked for registers that it would refuse."""
        identity = read_register("identity")
        if not read_register("status") & REGISTERS["status"].mask("extended"):
            return cls(identity)
        extensions = extensions_in(read_register("extensions"))
        return cls(identity, read_register("architecture"), extensions)

    def has_architecture_of(self, config: Config) -> bool:
        if self.architecture is None:
            return self.identity == config.identity
        return self.architecture == config.architecture


def lay_out(image: Image, config: Config) -> tuple[dict[str, range], int]:
    """Each window's addresses, and the bytes of memory that they take together.

    Windows start on a burst's boundary, so that no window's timing depends on another's size.
    """
    windows, end = {}, 0
    for name, size in zip(WINDOW_NAMES, (len(image.code), *map(image.size, Segment)), strict=True):
        start = end + -end % (config.burst_beats * config.alignment)
        windows[name] = range(start, start + size)
        end = start + size + -size % config.alignment
    if end >= (reach := 1 << config.bus_address_bits):
        raise SystolicaError(
            f"the program needs {end:,} bytes; the chip addresses {reach >> 30} GiB"
        )
    return windows, end


class Chip(Device):
    """A device that is reached only through its registers and its external memory.

    A run that has not ended after `max_cycles` is stopped, and raises `Hang`.
    """

    def __init__(self, config: Config, *, max_cycles: int = MAX_CYCLES) -> None:
        if not 1 <= max_cycles <= MAX_CYCLES:
            raise SystolicaError(f"max_cycles must be from 1 to {MAX_CYCLES:,}, not {max_cycles}")
        super().__init__(config)
        self.max_cycles = max_cycles
        self._windows: dict[str, range] = {}

    @abstractmethod
    def read_register(self, name: str) -> int: ...

    @abstractmethod
    def write_register(self, name: str, value: int) -> None: ...

    @abstractmethod
    def clear_memory(self, size: int) -> None:
        """Make the first `size` bytes of external memory ready for a new program."""

    @abstractmethod
    def read_memory(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write_memory(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def wait(self, progress: Progress | None, cycles: int = MAX_CYCLES) -> bool:
        """Wait for the run to end. False after `cycles`, or once it has stopped making progress."""

    def trace(self) -> Trace | None:
        """The trace of the last run, if anything was listening."""
        return None

    def load(self, image: Image) -> None:
        self._windows, end = lay_out(image, self.config)
        self.clear_memory(end)
        for name, window in self._windows.items():
            self._set_window(name, window)
        self.write_memory(self._windows["code"].start, image.code)
        self.write(Segment.CONSTANTS, image.constants)

    def enter(self, code: range) -> None:
        self._set_window("code", self._windows["code"][code.start : code.stop])

    def _set_window(self, name: str, window: range) -> None:
        high = 0
        for part, value in (("base", window.start), ("size", len(window))):
            high_bits, low_bits = divmod(value, 1 << SHORT_ADDRESS_BITS)
            self.write_register(f"{name}_{part}", low_bits)
            high |= high_bits << REGISTERS[f"{name}_high"].shift(part)
        if self.config.long_addresses:
            self.write_register(f"{name}_high", high)

    def write(self, segment: Segment, data: bytes, offset: int = 0) -> None:
        window = self._window(segment)
        if not 0 <= offset <= len(window) - len(data):
            raise SystolicaError(
                f"{len(data)} bytes at {offset} do not fit the {segment.name.lower()} segment, "
                f"which has {len(window)}"
            )
        self.write_memory(window.start + offset, data)

    def read(self, segment: Segment) -> bytes:
        window = self._window(segment)
        return self.read_memory(window.start, len(window))

    def run(self, progress: Progress | None = None) -> Measurement:
        self.start()
        self.wait(progress, self.max_cycles)
        return self.outcome()

    def start(self) -> None:
        self.write_register("irq_enable", REGISTERS["irq_enable"].mask("done"))
        self.write_register("command", REGISTERS["command"].mask("start"))

    def outcome(self) -> Measurement:
        """The run's measurement. Raises `ChipFault`, or stops a busy chip and raises `Hang`."""
        status = self.read_fields("status")
        if status["busy"]:
            report = self._describe_hang()
            self.write_register("command", REGISTERS["command"].mask("reset"))
            self.wait(None)
            raise Hang(report)
        if fault := status["fault"]:
            raise ChipFault(Fault(fault), self.read_register("pc"))
        counters = Counters(**{name: self.read_register(name) for name in COUNTERS})
        return Measurement(counters=counters, trace=self.trace())

    def _window(self, segment: Segment) -> range:
        if not self._windows:
            raise SystolicaError("no program is loaded")
        return self._windows[segment.name.lower()]

    def read_fields(self, name: str) -> dict[str, int]:
        return REGISTERS[name].unpack(self.read_register(name))

    def _describe_hang(self) -> str:
        place = f"with the sequencer at word {self.read_register('pc')}"
        if self.read_register("cycles") >= self.max_cycles:
            return f"the program was stopped after its limit of {self.max_cycles:,} cycles, {place}"
        lines = [f"the program hangs {place}"]
        awaited_while_busy = {
            Engine.WEIGHTS: "room in the weight FIFO",
            Engine.MATRIX: "weights",
            Engine.VECTOR: "its operands",
            Engine.SEND: "room in a link",
            Engine.RECEIVE: "a neighbour to send",
        }
        for engine in Engine:
            state = self.read_fields(f"{engine.name.lower()}_state")
            if state["busy"]:
                awaited = awaited_while_busy.get(engine, "external memory")
            elif state["waiting"]:
                awaited = f"the {Engine(state['awaited']).name.lower()} engine"
            else:
                continue
            lines.append(
                f"  the {engine.name.lower()} engine has retired {state['retired']} instructions "
                f"and waits for {awaited}"
            )
        if len(lines) == 1:
            causes = []
            if self.config.scalar_unit:
                causes.append("the scalar unit is in a loop that gives none")
            if self.config.links:
                causes.append("a send's last words wait for room in a link")
            if causes:
                lines.append(f"  no engine has work, and {' or '.join(causes)}")
        return "\n".join(lines)
