"""The chip as a core of a LiteX SoC."""

from typing import Any

from ..config import DEFAULT_PRESET, Config, ConfigSource, load_config
from ..errors import SystolicaError, require_extra
from ..export import TOP
from ..registers import REGISTER_ADDRESS_BITS


def add_to_soc(
    soc: Any, config: ConfigSource = DEFAULT_PRESET, *, name: str = TOP, origin: int | None = None
) -> Config:
    """Add the chip to a LiteX SoC that has LiteDRAM, and return the config that it was built with.

    It gets an uncached region for its registers, at `origin` or wherever there is room, an
    interrupt, and a port of the DRAM's crossbar, where it sees `main_ram` at the CPU's addresses.
    LiteX's headers then define `NAME_BASE` and `NAME_INTERRUPT`. `name` is also the prefix of its
    Verilog modules, so a SoC can have several chips.
    """
    require_extra("soc", "a LiteX core", "litex", "litedram")
    from litex.soc.integration.soc import SoCRegion

    from .wrapper import SystolicaCore

    if not hasattr(soc, "sdram"):
        raise SystolicaError("the SoC has no DRAM for the chip; call its add_sdram first")
    if hasattr(soc, "l2_cache"):
        raise SystolicaError(
            "the chip would miss what the CPU leaves in the SoC's L2 cache; build it with l2_size=0"
        )
    config = load_config(config)
    # LiteDRAM's own converter to narrower memory loses a cycle for each word, and the chip's none.
    dram_bits = max(soc.sdram.crossbar.controller.data_width, 16, config.port_bytes)
    if dram_bits < 8 * config.bus_bytes:
        config = config.updated({"memory_bus_bits": dram_bits})
    core = SystolicaCore(soc.platform, config, name)
    core.connect_to_dram(soc.sdram.crossbar, soc.bus.regions["main_ram"].origin)
    soc.add_module(name=name, module=core)
    region = SoCRegion(origin=origin, size=1 << REGISTER_ADDRESS_BITS, cached=False)
    soc.bus.add_slave(name, core.registers, region)
    if soc.irq.enabled:
        soc.irq.add(name, use_loc_if_exists=True)
    return config
