"""One frozen description of a chip, shared by the RTL, the models and the compiler."""

import math
import os
import tomllib
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from .errors import SystolicaError, unknown
from .extensions import EXTENSIONS
from .files import PathSource, read_text, reading

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

ACCUMULATOR_BANKS = 4
BUFFER_BANKS = 8
TABLE_ENTRIES = 256
MAX_RTL_ARRAY_SIZE = 256
MAX_READS_IN_FLIGHT = 4096
SHORT_ADDRESS_BITS, LONG_ADDRESS_BITS = 32, 40

_V5E_OPTIONS_OFF = {
    "arrays": 1,
    "bfloat16": False,
    "transposer": False,
    "scalar_unit": False,
    "links": False,
    "link_words": 0,
    "link_bytes": 0,
}
"""What a v5e has and a TPU v1 lacks, each with the value that leaves it out."""

_TIMING_ONLY_KEYS = ("reads_in_flight",)
"""Release 1.0's keys that shape the RTL, but that no program can depend on. The sizes of queues
and FIFOs are not among them: a program that fits one size can deadlock on a smaller one."""


def _key(default: Any, doc: str, low: float = 0, high: float = 1, *, chip: bool = True) -> Any:
    """Declare a config key. `chip` is false for one that describes the chip's surroundings."""
    return field(default=default, metadata={"doc": doc, "low": low, "high": high, "chip": chip})


def _digest(keys: Mapping[str, int]) -> int:
    """The CRC-32 of the keys that are not zero. Released chips hold it, so it cannot change."""
    text = ",".join(f"{key}={value:d}" for key, value in sorted(keys.items()) if value)
    return zlib.crc32(text.encode())


def plain(value: Any) -> Any:
    """A numpy scalar as Python's own number or boolean. Anything else stays as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def _port_bytes(bytes_per_cycle: float) -> int:
    return min(max(8, 1 << (math.ceil(bytes_per_cycle) - 1).bit_length()), 128)


@dataclass(frozen=True, kw_only=True)
class Config:
    """A chip and the memory that it is attached to. The defaults are the `edge-64` preset."""

    array_size: int = _key(8, "rows and columns of an array", 2, 512)
    arrays: int = _key(1, "arrays side by side; each column has a vector lane", 1, 4)
    buffer_bytes: int = _key(256 * KIB, "size of the unified buffer", KIB, 256 * MIB)
    accumulator_rows: int = _key(2048, "rows of 32-bit accumulators", 64, 65536)
    weight_fifo_tiles: int = _key(256, "tiles that the weight FIFO holds", 2, 4096)
    queue_words: int = _key(128, "instruction words in each engine's queue", 4, 4096)
    reads_in_flight: int = _key(
        48, "beats that a memory port keeps outstanding", 4, MAX_READS_IN_FLIGHT
    )
    wide_operands: bool = _key(True, "16-bit operands, as several passes of 8 bits")
    float_requantization: bool = _key(True, "requantization that rounds as float32 does")
    bfloat16: bool = _key(False, "bfloat16 products, and float32 sums and vector lanes")
    transposer: bool = _key(False, "weights can enter the arrays transposed")
    scalar_unit: bool = _key(False, "registers, branches, loops and computed addresses")
    links: bool = _key(False, "four ports to other chips, with engines that send and receive")
    link_words: int = _key(64, "words that each end of a link holds", 2, 4096)
    memory_bytes: int = _key(4 * GIB, "size of external memory", KIB, 512 * GIB, chip=False)
    memory_bytes_per_cycle: float = _key(
        8.0, "rate of external memory, reads and writes together", 1 / 16, 4096, chip=False
    )
    weight_bytes_per_cycle: float = _key(
        0.0, "rate of a separate port for weights; 0 shares the memory port", 0, 4096, chip=False
    )
    memory_latency_cycles: int = _key(32, "latency of external memory", 1, 10_000, chip=False)
    link_bytes_per_cycle: float = _key(1.0, "rate of a link, each way", 1 / 16, 4096, chip=False)
    link_latency_cycles: int = _key(32, "latency of a link", 1, 100_000, chip=False)
    clock_mhz: float = _key(100.0, "turns cycles into seconds in reports", 0.001, 1e5, chip=False)
    # Release 1.0's keys end here. A later key must mean 1.0's behaviour when it is zero or false.
    extension_registers: bool = _key(
        True, "registers that list the extensions; any other extension brings them too"
    )
    line_buffers: bool = _key(True, "a depthwise product takes several lines of taps in one pass")
    packed_weights: bool = _key(True, "weights can be stored in fewer bits, and are unpacked")
    short_biases: bool = _key(True, "a channel block's biases can have 16 bits")
    compact_code: bool = _key(True, "one word can set an operand, wait and issue")
    vector_overlap: bool = _key(True, "the vector unit starts an instruction before the last ends")
    lane_sharing: int = _key(0, "columns that share a vector lane, 2 or 4; 0 for a lane each", 0, 4)
    long_bursts: bool = _key(True, "data moves in bursts of up to 32 beats, weights included")
    memory_bus_bits: int = _key(
        0, "narrows the memory port's AXI bus, as to 32 bits; 0 for its full width", 0, 1024
    )
    memory_burst_cycles: float = _key(
        0.0, "cycles that external memory loses after each burst", 0, 10_000, chip=False
    )
    float_lanes: bool = _key(False, "float32 vector lanes beside integer cells; bfloat16 has them")
    wide_rows: bool = _key(False, "the buffer moves a vector of 32-bit elements in one access")
    int8_pairs: bool = _key(False, "a bfloat16 cell can multiply two pairs of bytes instead")
    long_addresses: bool = _key(False, "addresses of 40 bits, for more than 4 GiB of memory")
    memory_channels: int = _key(
        0, "AXI ports over which the memory port is striped, 2, 4 or 8; 0 for one", 0, 8
    )

    def __post_init__(self) -> None:
        for key in fields(self):
            value = plain(getattr(self, key.name))
            if key.type is float and type(value) is int:
                value = float(value)
            object.__setattr__(self, key.name, value)
            if type(value) is not key.type:
                wanted = {bool: "true or false", int: "a whole number"}.get(key.type, "a number")  # type: ignore[arg-type]
                raise SystolicaError(f"{key.name} must be {wanted}, not {value!r}")
            low, high = key.metadata["low"], key.metadata["high"]
            if not low <= value <= high:
                raise SystolicaError(f"{key.name} must be from {low} to {high}, not {value}")
        for name in ("array_size", "arrays", "accumulator_rows", "link_words"):
            if getattr(self, name).bit_count() != 1:
                raise SystolicaError(f"{name} must be a power of two, not {getattr(self, name)}")
        if self.lane_sharing not in (0, 2, 4) or self.vector_lanes < 2:
            raise SystolicaError(
                f"lane_sharing must be 0, 2 or 4, and at most half of the {self.lanes} columns, "
                f"not {self.lane_sharing}"
            )
        if self.int8_pairs and not self.bfloat16:
            raise SystolicaError("int8_pairs needs bfloat16, whose wider operands the pairs use")
        if self.memory_channels not in (0, 2, 4, 8):
            raise SystolicaError(
                f"memory_channels must be 0, 2, 4 or 8, not {self.memory_channels}"
            )
        if self.memory_channels and self.memory_bus_bits:
            raise SystolicaError("set memory_channels or memory_bus_bits, not both")
        narrowest = max(16, self.port_bytes)  # a burst must still fit AXI's 256 beats
        widths = [bits for k in range(11) if narrowest <= (bits := 1 << k) <= 8 * self.port_bytes]
        if self.memory_bus_bits not in (0, *widths):
            raise SystolicaError(
                f"memory_bus_bits must be 0 or one of {', '.join(map(str, widths))} here, "
                f"not {self.memory_bus_bits}"
            )
        stripe = 2 * BUFFER_BANKS * self.row_bytes
        if self.buffer_bytes % stripe:
            raise SystolicaError(
                f"buffer_bytes must be a multiple of {stripe} here, not {self.buffer_bytes}"
            )

    @property
    def preset(self) -> str | None:
        """The preset that this was made from, if known. Only messages use it; it is not a key."""
        return vars(self).get("_preset")

    def _made_from(self, preset: str | None) -> "Config":
        object.__setattr__(self, "_preset", preset)
        return self

    @property
    def lanes(self) -> int:
        """Columns of all arrays together, sums in an accumulator row, and elements of a vector."""
        return self.arrays * self.array_size

    @property
    def vector_parts(self) -> int:
        """The parts in which a vector goes through the vector unit. It only changes timing."""
        return self.lane_sharing or 1

    @property
    def vector_lanes(self) -> int:
        """The lanes that the vector unit really has."""
        return self.lanes // self.vector_parts

    @property
    def has_float_lanes(self) -> bool:
        return self.bfloat16 or self.float_lanes

    @property
    def operand_bytes(self) -> int:
        """Size of the widest operand that a cell takes."""
        return 2 if self.bfloat16 else 1

    @property
    def channel_count(self) -> int:
        """The AXI buses that make up the memory port."""
        return self.memory_channels or 1

    @property
    def port_bytes(self) -> int:
        """Width of the memory port: the narrowest AXI buses that carry its rate, side by side."""
        return self.channel_count * _port_bytes(self.memory_bytes_per_cycle / self.channel_count)

    @property
    def bus_bytes(self) -> int:
        """Width of each of those buses. If `memory_bus_bits` narrows it, beats cross in parts."""
        return self.memory_bus_bits // 8 or self.port_bytes // self.channel_count

    @property
    def bus_address_bits(self) -> int:
        return LONG_ADDRESS_BITS if self.long_addresses else SHORT_ADDRESS_BITS

    @property
    def port_rate(self) -> float:
        """Bytes that the memory port moves in a cycle, within a burst."""
        return min(self.memory_bytes_per_cycle, self.bus_bytes * self.channel_count)

    @property
    def burst_beats(self) -> int:
        """The most beats in a burst. At the widest port a long one is AXI's limit, 4 KiB."""
        return 32 if self.long_bursts else 16

    @property
    def has_weight_port(self) -> bool:
        return self.weight_bytes_per_cycle > 0

    @property
    def weight_port_bytes(self) -> int:
        """Width of whichever port carries the weights."""
        return _port_bytes(self.weight_bytes_per_cycle) if self.has_weight_port else self.port_bytes

    def weight_pitch(self, operand_bytes: int) -> int:
        """Bytes between weight rows in external memory. Those past the last lane are ignored."""
        return max(self.lanes * operand_bytes, self.weight_port_bytes)

    @property
    def alignment(self) -> int:
        """Windows of external memory start at multiples of this many bytes."""
        return max(self.port_bytes, self.weight_port_bytes)

    @property
    def weight_fifo_rows(self) -> int:
        return self.weight_fifo_tiles * self.array_size

    @property
    def row_bytes(self) -> int:
        """Bytes that one access to the unified buffer moves, at any byte address."""
        return max(self._base_row_bytes, 4 * self.vector_lanes * self.wide_rows)

    @property
    def _base_row_bytes(self) -> int:
        return max(self.lanes * self.operand_bytes, self.port_bytes)

    @property
    def link_bytes(self) -> int:
        """Size of a link's word: up to a row, so that an engine feeds four in half its time."""
        wanted = 1 << (math.ceil(8 * self.link_bytes_per_cycle) - 1).bit_length()
        return min(max(8, wanted), self._base_row_bytes)

    @property
    def address_bits(self) -> int:
        """Width of buffer addresses and strides: signed, and with room to step out of range."""
        return (max(self.buffer_bytes, self.accumulator_rows) - 1).bit_length() + 2

    @property
    def bank_rows(self) -> int:
        """Rows in one bank of the accumulators."""
        return self.accumulator_rows // ACCUMULATOR_BANKS

    @property
    def peak_macs(self) -> int:
        """Multiply-accumulates in one cycle, of the operands that the chip is fastest at."""
        return self.cells * (2 if self.int8_pairs else 1)

    @property
    def cells(self) -> int:
        """The cells of all arrays together."""
        return self.array_size * self.lanes

    @property
    def hardware(self) -> dict[str, int]:
        """Everything that shapes the RTL, by key. Equal dicts give equal Verilog."""
        later = {key.name for key in fields(self) if key.metadata["chip"]} & set(NEW_KEYS_OFF)
        return self._base_hardware | {
            key: getattr(self, key) for key in sorted(later) if getattr(self, key)
        }

    @property
    def _base_hardware(self) -> dict[str, int]:
        """The part of `hardware` that release 1.0 had."""
        keys = {
            key.name: getattr(self, key.name)
            for key in fields(self)
            if key.metadata["chip"] and key.name not in NEW_KEYS_OFF
        }
        keys["link_words"] = self.link_words if self.links else 0
        keys["link_bytes"] = self.link_bytes if self.links else 0
        keys = {key: value for key, value in keys.items() if value != _V5E_OPTIONS_OFF.get(key)}
        weight_port = self.weight_port_bytes if self.has_weight_port else 0
        return keys | {"port_bytes": self.port_bytes, "weight_port_bytes": weight_port}

    @property
    def _architectural_keys(self) -> dict[str, int]:
        """The part of `hardware` that every program depends on."""
        keys = self._base_hardware
        # Weights are laid out for the width of their port, whether or not they share it.
        keys["weight_port_bytes"] = self.weight_port_bytes
        return {key: value for key, value in keys.items() if key not in _TIMING_ONLY_KEYS}

    @property
    def identity(self) -> int:
        """A 32-bit digest of the hardware keys that release 1.0 had, which its drivers check."""
        return _digest(self._base_hardware)

    @property
    def architecture(self) -> int:
        """A 32-bit digest of the keys that every program depends on.

        A program runs on any chip that has its `architecture` and its `required_extensions`.
        """
        return _digest(self._architectural_keys)

    @property
    def extensions(self) -> frozenset[str]:
        """The keys of the extensions that are on. A chip with none is a release 1.0 chip."""
        return frozenset(key for key in EXTENSIONS if getattr(self, key))

    @property
    def required_extensions(self) -> frozenset[str]:
        """Those of `extensions` that code for this config may use, and so needs in a chip."""
        return frozenset(key for key in self.extensions if EXTENSIONS[key].can_be_needed)

    def with_extensions(self, keys: Collection[str]) -> "Config":
        """A copy that has these extensions on, and all others off."""
        return self.updated({key: key in keys for key in EXTENSIONS})

    def differences(self, there: "Config") -> str:
        """In words, how the architecture `there` differs from this one. Empty if it does not."""
        theirs, ours = (_V5E_OPTIONS_OFF | config._architectural_keys for config in (there, self))
        return ", ".join(
            f"{key} is {value} there and {ours[key]} here"
            for key, value in theirs.items()
            if value != ours[key]
        )

    def updated(self, settings: Mapping[str, object]) -> "Config":
        """A copy with some keys changed."""
        keys = [key.name for key in fields(self)]
        for name in settings:
            if name not in keys:
                raise unknown("config key", name, keys)
        return replace(self, **settings)._made_from(self.preset)  # type: ignore[arg-type]


_KEY_TYPES: dict[str, Any] = {key.name: key.type for key in fields(Config)}
_RELEASE_1_0_KEYS = list(_KEY_TYPES)[: list(_KEY_TYPES).index("extension_registers")]

NEW_KEYS_OFF: Mapping[str, Any] = {
    name: kind(0) for name, kind in _KEY_TYPES.items() if name not in _RELEASE_1_0_KEYS
}
"""The keys that release 1.0 did not have, each with the value that leaves it off."""

DEFAULT_PRESET = "edge-64"

_EDGE_256: dict[str, Any] = {
    "array_size": 16,
    "accumulator_rows": 1024,
    "weight_fifo_tiles": 32,
    "queue_words": 96,
}

_V5E: dict[str, Any] = {
    "arrays": 4,
    "bfloat16": True,
    "transposer": True,
    "scalar_unit": True,
    "links": True,
    "line_buffers": False,
    "packed_weights": False,
    "short_biases": False,
    "compact_code": False,
}

_V5E_FULL_SIZE: dict[str, Any] = _V5E | {
    "array_size": 128,
    "buffer_bytes": 128 * MIB,
    "accumulator_rows": 8192,
    "weight_fifo_tiles": 4,
    "queue_words": 512,
    "link_words": 512,
    "link_bytes_per_cycle": 30,  # 45 GB/s
    "link_latency_cycles": 1500,  # 1 µs
    "clock_mhz": 1500,
}

CURRENT_PRESETS: Mapping[str, Config] = {
    "tiny": Config(
        array_size=4,
        buffer_bytes=16 * KIB,
        accumulator_rows=256,
        weight_fifo_tiles=16,
        queue_words=32,
        reads_in_flight=16,
        memory_latency_cycles=4,
        packed_weights=False,  # its rows are too short to gain
    ),
    "edge-64": Config(),
    "edge-256": Config(**_EDGE_256),
    "edge-llm": Config(
        **_EDGE_256, float_lanes=True, wide_rows=True, scalar_unit=True, transposer=True
    ),
    "ulx3s": Config(
        buffer_bytes=64 * KIB,
        weight_fifo_tiles=64,
        reads_in_flight=16,
        wide_operands=False,
        float_requantization=False,
        vector_overlap=False,
        long_bursts=False,  # block RAM has no cost for a burst
        memory_latency_cycles=7,
        clock_mhz=90,
        line_buffers=False,
        packed_weights=False,
        short_biases=False,
        compact_code=False,
    ),
    "arty": Config(
        buffer_bytes=64 * KIB,
        weight_fifo_tiles=64,
        queue_words=64,  # few enough for LUT RAM
        lane_sharing=2,
        vector_overlap=False,
        line_buffers=False,
        packed_weights=False,
    ),
    "v1": Config(
        array_size=256,
        buffer_bytes=24 * MIB,
        accumulator_rows=4096,
        weight_fifo_tiles=4,
        queue_words=512,
        memory_bytes_per_cycle=22.5,  # PCIe Gen3 x16, 15.75 GB/s
        weight_bytes_per_cycle=48.6,  # 34 GB/s
        clock_mhz=700,
        line_buffers=False,
        packed_weights=False,
        short_biases=False,
        compact_code=False,
    ),
    "v5e-mini": Config(
        **_V5E,
        buffer_bytes=512 * KIB,
        weight_fifo_tiles=32,
        memory_bytes_per_cycle=64,
        link_bytes_per_cycle=4,
        link_latency_cycles=64,
    ),
    # Two of AXI's widest ports carry 384 GB/s.
    "v5e": Config(**_V5E_FULL_SIZE, memory_bytes_per_cycle=128, weight_bytes_per_cycle=128),
    "v5e-full": Config(
        **_V5E_FULL_SIZE,
        memory_bytes=16 * GIB,
        memory_bytes_per_cycle=546,  # 819 GB/s
        memory_channels=8,
        long_addresses=True,
        int8_pairs=True,
        wide_rows=True,
    ),
}

RELEASE_1_0_SUFFIX = "-1.0"
RELEASE_1_0_PRESETS = ("tiny", "edge-64", "edge-256", "ulx3s", "v1", "v5e-mini", "v5e")

PRESETS: Mapping[str, Config] = {
    **{name: config._made_from(name) for name, config in CURRENT_PRESETS.items()},
    **{
        name + RELEASE_1_0_SUFFIX: config.updated(NEW_KEYS_OFF)._made_from(
            name + RELEASE_1_0_SUFFIX
        )
        for name, config in CURRENT_PRESETS.items()
        if name in RELEASE_1_0_PRESETS
    },
}
"""Today's chips, and as `NAME-1.0` those that release 1.0 had, as it made them."""


def default_target(needs: Config) -> Config:
    """The chip that runs a stored program when the user names none.

    It has the extensions that the program needs, and those of today's preset of its architecture.
    """
    presets = (p for p in CURRENT_PRESETS.values() if p.architecture == needs.architecture)
    offered = next((preset.extensions for preset in presets), {"extension_registers"})
    return needs.with_extensions(needs.extensions | offered)


ConfigSource = Config | PathSource | Mapping[str, object]


def load_config(source: ConfigSource = DEFAULT_PRESET, /, **settings: object) -> Config:
    """The config that a preset's name, a TOML file or a dict of such a file's keys describes,
    with `settings` on top."""
    if isinstance(source, Config):
        return source.updated(settings)
    if isinstance(source, Mapping):
        return _from_keys(source, settings)
    if not isinstance(source, str | os.PathLike):
        raise SystolicaError(
            f"a config is a Config, a preset's name, a TOML file or a dict, not {source!r}"
        )
    if isinstance(source, str) and source.lower() in PRESETS:
        return PRESETS[source.lower()].updated(settings)
    path = Path(source)
    is_bare_name = len(path.parts) < 2 and not path.suffix.strip(".0123456789")
    if is_bare_name and not os.path.lexists(path):
        raise unknown("preset", str(source), PRESETS)
    with reading(path):
        try:
            given = tomllib.loads(read_text(path, MIB))
        except (ValueError, RecursionError) as error:
            raise SystolicaError(f"it is not a TOML config file: {error}") from error
        if not given:
            raise SystolicaError("it sets nothing; name a `preset` in it, or some keys")
        return _from_keys(given, settings)


def _from_keys(given: Mapping[str, object], settings: dict[str, object]) -> Config:
    keys = {str(key).lower(): value for key, value in given.items()}
    if len(keys) < len(given):
        raise SystolicaError("a key is given twice, in different letter case")
    names_preset = "preset" in keys
    preset = str(keys.pop("preset", DEFAULT_PRESET)).lower()
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    # A preset supplies the keys that are not given. With no preset, or with all of release 1.0's
    # keys, the description is complete in itself, and a later key that it lacks is off.
    if not names_preset or keys.keys() >= set(_RELEASE_1_0_KEYS):
        keys = {**NEW_KEYS_OFF, **keys}
    return PRESETS[preset].updated(keys | settings)
