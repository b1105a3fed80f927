"""The register map. The RTL, the simulators' driver and the C header all derive from it."""

from dataclasses import dataclass, field
from enum import IntEnum

from .config import LONG_ADDRESS_BITS, SHORT_ADDRESS_BITS, Config
from .extensions import EXTENSION_BITS
from .isa import Engine, Link, Segment
from .isa.links import RETRY_BITS

MAGIC = 0x53595301
"""The letters SYS, and the version of this map."""
REGISTER_ADDRESS_BITS = 12


class ArrayState(IntEnum):
    """What the array does in a cycle. In the first seven it waits for the engine of that name."""

    LOAD = 0
    WEIGHTS = 1
    MATRIX = 2
    VECTOR = 3
    STORE = 4
    SEND = 5
    RECEIVE = 6
    INSTRUCTIONS = 8
    ACTIVE = 9
    WEIGHT_STALL = 10
    WEIGHT_SHIFT = 11


@dataclass(frozen=True)
class Register:
    """A 32-bit register. `fields` gives widths in bits, from bit 0 up.

    One that is `extended` exists only on a chip with extensions, whose `status.extended` is set.
    One that `needs` an extension exists only with that.
    """

    name: str
    offset: int
    access: str
    doc: str
    fields: dict[str, int] = field(default_factory=dict)
    extended: bool = False
    needs: str | None = None

    def exists_on(self, config: Config) -> bool:
        if self.needs:
            return self.needs in config.extensions
        return bool(config.extensions) or not self.extended

    def shift(self, name: str) -> int:
        """The position of a field's lowest bit."""
        names = list(self.fields)
        return sum(self.fields[earlier] for earlier in names[: names.index(name)])

    def mask(self, name: str) -> int:
        return (1 << self.fields[name]) - 1 << self.shift(name)

    def unpack(self, value: int) -> dict[str, int]:
        return {name: (value & self.mask(name)) >> self.shift(name) for name in self.fields}


COUNTERS = {
    "cycles": "cycles from start to done",
    "active_cycles": "cycles in which a row entered the array",
    "weight_stall_cycles": "cycles in which the array waited for weights to be fetched",
    "weight_shift_cycles": "cycles in which the array waited for weights to shift in",
    "other_cycles": "all other cycles",
    "read_bytes": "bytes read from external memory, in whole beats",
    "written_bytes": "bytes written to external memory, in whole beats",
}
WINDOW_NAMES = ("code", *(segment.name.lower() for segment in Segment))
_EVENTS = {"done": 1, "signal": 1}

_MAP = [
    Register("magic", 0x00, "r", f"always {MAGIC:#x}"),
    Register("identity", 0x04, "r", "digest of the hardware keys that release 1.0 had"),
    Register(
        "command",
        0x08,
        "w",
        "`start` runs the program if the chip is not busy; `reset` stops it at any time",
        {"start": 1, "reset": 1},
    ),
    Register(
        "status",
        0x0C,
        "r",
        "`busy` lasts until the last burst has ended; then either `halted` is set, or `fault` "
        "has a cause, or neither after a reset. `extended` never changes: it says that "
        "`extensions` and `architecture` exist",
        {"busy": 1, "halted": 1, "reserved": 6, "fault": 4, "extended": 1},
    ),
    Register("pc", 0x10, "r", "the word that the sequencer is at, or that a fault belongs to"),
    Register("irq_enable", 0x14, "rw", "the events that raise `irq`", _EVENTS),
    Register(
        "irq_pending",
        0x18,
        "rw",
        "`done`: the chip is no longer busy; `signal`: it ran `interrupt`. Writing 1 clears",
        _EVENTS,
    ),
    Register(
        "link_control",
        0x20,
        "rw",
        "with links: how long a port waits before it sends again; without `enable`, all four are "
        "held in reset",
        {"retry_cycles": RETRY_BITS, "enable": 1},
    ),
    Register(
        "link_status",
        0x24,
        "r",
        "with links: retries since `enable`, and a bit for each port that is dead",
        {"retries": 24, "dead": len(Link)},
    ),
    Register(
        "extensions",
        0x28,
        "r",
        "with `status.extended`: a bit for each extension that the chip has",
        {"present": EXTENSION_BITS},
        extended=True,
    ),
    Register(
        "architecture",
        0x2C,
        "r",
        "with `status.extended`: digest of the keys that every program depends on",
        extended=True,
    ),
    *(
        Register(f"{window}_{part}", 0x40 + 8 * k + 4 * j, "rw", doc.format(window))
        for k, window in enumerate(WINDOW_NAMES)
        for j, (part, doc) in enumerate(
            (("base", "aligned address of the {} window"), ("size", "bytes in the {} window"))
        )
    ),
    *(Register(name, 0x80 + 4 * k, "r", doc) for k, (name, doc) in enumerate(COUNTERS.items())),
    *(
        Register(
            f"{engine.name.lower()}_state",
            0xC0 + 4 * engine,
            "r",
            "while busy: instructions retired, whether one runs, and whether and for which engine "
            "the next one waits",
            {"retired": 24, "busy": 1, "waiting": 1, "awaited": 3},
        )
        for engine in Engine
    ),
    *(
        Register(
            f"{window}_high",
            0x100 + 4 * k,
            "rw",
            f"with `long_addresses`: the {window} window's base and size, from bit 32 up",
            dict.fromkeys(("base", "size"), LONG_ADDRESS_BITS - SHORT_ADDRESS_BITS),
            extended=True,
            needs="long_addresses",
        )
        for k, window in enumerate(WINDOW_NAMES)
    ),
]
REGISTERS = {register.name: register for register in _MAP}
