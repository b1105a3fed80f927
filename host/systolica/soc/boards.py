"""The boards that a system is built for, each with its memory as the timing model describes it."""

from collections.abc import Mapping
from dataclasses import dataclass

from systolica_hdl.errors import unknown

_SDRAM = {
    "memory_bus_bits": 16,
    "memory_bytes_per_cycle": 1.92,  # 16 bits in each cycle, less the time of refreshes
    "memory_latency_cycles": 14,
    "memory_burst_cycles": 2,
    "weight_bytes_per_cycle": 0,
    "clock_mhz": 50,
}
"""An MT48LC16M16 behind LiteDRAM. The figures are fitted to the simulated system."""
_DDR3 = {"memory_latency_cycles": 40, "memory_burst_cycles": 4, "weight_bytes_per_cycle": 0}
"""A guess at the Arty's MT41K128M16, which only steers the compiler."""


@dataclass(frozen=True, kw_only=True)
class Board:
    """`preset` is its chip unless the user names another, and `keys` go on top of that."""

    preset: str
    keys: Mapping[str, object]
    dram_bytes: int


SIMULATED = "sim"
BOARDS = {
    SIMULATED: Board(preset="edge-64", keys=_SDRAM, dram_bytes=32 << 20),
    "ulx3s": Board(preset="ulx3s", keys=_SDRAM, dram_bytes=32 << 20),
    "arty": Board(preset="arty", keys=_DDR3 | {"clock_mhz": 75}, dram_bytes=256 << 20),
}


def board_named(name: str) -> Board:
    if name not in BOARDS:
        raise unknown("board", name, BOARDS)
    return BOARDS[name]
