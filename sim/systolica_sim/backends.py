"""Opening a chip or a slice on a back end: the golden model, an RTL simulator or a board."""

from os import PathLike, fspath

from systolica_hdl.config import DEFAULT_PRESET, Config, ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.topology import Topology

from . import toolchain
from .device import MAX_CYCLES, Device
from .slices import LinkErrors, SliceDevice
from .waveforms import WaveformSource

BACKENDS = ("golden", "amaranth", "verilator", "serial")
BOARD_PRESET = "ulx3s"


def backend_config(
    config: ConfigSource | None, backend: str | None, port: str | PathLike[str] | None = None
) -> Config:
    """What a model is compiled for: `config`, or else the back end's default.

    A board on `port` is asked which preset it holds and which extensions it has.
    """
    if backend != "serial":
        return load_config(config or DEFAULT_PRESET)
    if port is None:
        return load_config(config or BOARD_PRESET)
    from .board.serial_backend import board_config

    named = load_config(config) if config else None
    return board_config(fspath(port), named, default=load_config(BOARD_PRESET))


def _or_default(backend: str | None) -> str:
    return backend or ("verilator" if toolchain.find("verilator") else "amaranth")


def open_device(
    config: Config,
    backend: str | None = None,
    *,
    vcd: WaveformSource | None = None,
    stall_seed: int | None = None,
    port: str | PathLike[str] | None = None,
    max_cycles: int = MAX_CYCLES,
) -> Device:
    """A chip of this configuration: by default in Verilator if that is present, else in Amaranth.

    `vcd` gets a waveform, with the viewers' files beside it. With `stall_seed`, external memory
    stalls at random, which changes cycle counts and nothing else. `port` is the serial port of a
    board. A run on the RTL is stopped after `max_cycles`.
    """
    if port is not None and backend != "serial":
        raise SystolicaError("only a board has a port; add --backend serial")
    match _or_default(backend):
        case "golden":
            from .golden import Golden

            if vcd is not None:
                raise SystolicaError("the golden model has no waveform; choose an RTL back end")
            return Golden(config)
        case "amaranth":
            from .rtl.amaranth_backend import AmaranthChip

            return AmaranthChip(config, vcd=vcd, stall_seed=stall_seed, max_cycles=max_cycles)
        case "verilator":
            from .rtl.verilator_backend import VerilatorChip

            return VerilatorChip(config, vcd=vcd, stall_seed=stall_seed, max_cycles=max_cycles)
        case "serial":
            from .board.serial_backend import SerialChip

            if port is None:
                raise SystolicaError("name the board's serial port, as in --port /dev/ttyUSB0")
            if vcd is not None or stall_seed is not None:
                raise SystolicaError("a board has no waveform or random stalls; use a simulator")
            return SerialChip(config, fspath(port), max_cycles=max_cycles)
        case other:
            raise unknown("back end", other, BACKENDS)


def open_slice(
    config: Config,
    topology: Topology,
    backend: str | None = None,
    *,
    vcd: WaveformSource | None = None,
    stall_seed: int | None = None,
    link_errors: LinkErrors | None = None,
    max_cycles: int = MAX_CYCLES,
) -> SliceDevice:
    """As `open_device`, for the chips of a slice. `link_errors` damages what they send."""
    match _or_default(backend):
        case "golden":
            from .golden.slice import GoldenSlice

            if vcd is not None or link_errors:
                raise SystolicaError("the golden model has no wires; choose an RTL back end")
            return GoldenSlice(config, topology)
        case "amaranth" | "verilator" as simulator:
            from .rtl.slices import AmaranthSlice, VerilatorSlice

            kind = AmaranthSlice if simulator == "amaranth" else VerilatorSlice
            return kind(
                config,
                topology,
                vcd=vcd,
                stall_seed=stall_seed,
                link_errors=link_errors,
                max_cycles=max_cycles,
            )
        case "serial":
            raise SystolicaError("a board has one chip; run a slice in a simulator")
        case other:
            raise unknown("back end", other, BACKENDS)
