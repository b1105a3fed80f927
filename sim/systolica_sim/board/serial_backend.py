"""The chip on a board, through its serial port."""

import time
from contextlib import closing
from functools import partial

from systolica_hdl.boards.protocol import MAX_WRITE_BYTES, Operation
from systolica_hdl.config import PRESETS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.extensions import MissingExtension
from systolica_hdl.isa import Engine
from systolica_hdl.registers import MAGIC, REGISTERS

from ..device import MAX_CYCLES, DoesNotFit, Progress
from ..driver import Capabilities, Chip
from .link import Link

QUIET_SECONDS = 2.0
"""A chip that for so long retires nothing, moves no byte and multiplies nothing is hung."""
_CLEAR_BYTES = 4096
_STATES = [f"{engine.name.lower()}_state" for engine in Engine]
_ACTIVITY_REGISTERS = [*_STATES, "pc", "active_cycles", "read_bytes", "written_bytes"]


class SerialChip(Chip):
    """Opening it checks that the board runs this configuration's code, and stops any run there."""

    name = "serial"

    def __init__(self, config: Config, port: str, *, max_cycles: int = MAX_CYCLES) -> None:
        super().__init__(config, max_cycles=max_cycles)
        self.link = Link(port)
        try:
            self.memory_bytes = int.from_bytes(self.link.request(Operation.MEMORY_SIZE), "little")
            self._check_board()
            self.write_register("command", REGISTERS["command"].mask("reset"))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.link.close()

    def read_register(self, name: str) -> int:
        return _read_register(self.link, name)

    def write_register(self, name: str, value: int) -> None:
        self.link.request(Operation.WRITE_REGISTER, REGISTERS[name].offset, value)

    def clear_memory(self, size: int) -> None:
        if size > self.memory_bytes:
            raise DoesNotFit(
                f"the program needs {size:,} bytes and the board's memory has "
                f"{self.memory_bytes:,}; run a smaller model, dump fewer layers, or use a simulator"
            )
        for at in range(0, size, _CLEAR_BYTES):
            self.link.request(Operation.CLEAR_MEMORY, at, min(_CLEAR_BYTES, size - at))

    def read_memory(self, address: int, size: int) -> bytes:
        return b"".join(
            self.link.request(Operation.READ_MEMORY, address + at, min(MAX_WRITE_BYTES, size - at))
            for at in range(0, size, MAX_WRITE_BYTES)
        )

    def write_memory(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), MAX_WRITE_BYTES):
            piece = data[at : at + MAX_WRITE_BYTES]
            self.link.request(Operation.WRITE_MEMORY, address + at, len(piece), piece)

    def wait(self, progress: Progress | None, cycles: int = MAX_CYCLES) -> bool:
        activity: dict[str, int] = {}
        changed = time.monotonic()
        while self.read_fields("status")["busy"]:
            # Take the time before polling, so that a slow link cannot pass for an idle chip.
            now = time.monotonic()
            before, activity = (
                activity,
                {name: self.read_register(name) for name in _ACTIVITY_REGISTERS},
            )
            if activity != before:
                changed = time.monotonic()
            elif now - changed > QUIET_SECONDS:
                return False
            if self.read_register("cycles") >= cycles:
                return False
            if progress:
                progress(sum(REGISTERS[name].unpack(activity[name])["retired"] for name in _STATES))
        if not self.read_fields("irq_pending")["done"]:
            raise SystolicaError(f"the board on {self.link.port} was reset in mid-run; run again")
        return True

    def _check_board(self) -> None:
        """Refuse a board that cannot run the code of this configuration."""
        board, config = f"the board on {self.link.port}", self.config
        found = _capabilities(self.link)
        name = _preset_name(found)
        if name and (differences := config.differences(PRESETS[name])):
            raise SystolicaError(
                f"{board} holds the {name} configuration: {differences}; "
                f"use --config {name}, or build a bitstream for this one"
            )
        if not (name or found.has_architecture_of(config)):
            raise SystolicaError(
                f"{board} holds a configuration with identity {found.identity:#010x}, and this one "
                f"has {config.identity:#010x}; give the --config and --set that built its bitstream"
            )
        if missing := config.required_extensions - found.extensions:
            raise MissingExtension(
                missing, board, "give the model itself, which is then compiled for the board"
            )


def board_config(port: str, named: Config | None, default: Config) -> Config:
    """The config to compile for the board on `port`.

    A `named` config loses the extensions that the board lacks. Without one, it is the preset that
    the board holds, or else `default`, with the extensions that the board reports.
    """
    with closing(Link(port)) as link:
        found = _capabilities(link)
    if named:
        return named.with_extensions(named.extensions & found.extensions)
    return PRESETS.get(_preset_name(found) or "", default).with_extensions(found.extensions)


def _read_register(link: Link, name: str) -> int:
    return int.from_bytes(link.request(Operation.READ_REGISTER, REGISTERS[name].offset), "little")


def _capabilities(link: Link) -> Capabilities:
    if (magic := _read_register(link, "magic")) != MAGIC:
        raise SystolicaError(
            f"the board on {link.port} has the magic number {magic:#010x}, not {MAGIC:#010x}; "
            "build its bitstream with this version of Systolica"
        )
    return Capabilities.read(partial(_read_register, link))


def _preset_name(found: Capabilities) -> str | None:
    """The preset that has the chip's architecture, and if there is a choice its extensions."""
    names = [name for name, preset in PRESETS.items() if found.has_architecture_of(preset)]
    return min(names, key=lambda n: len(PRESETS[n].extensions ^ found.extensions), default=None)
