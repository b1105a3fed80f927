"""Generating a system with LiteX: `python -m systolica.soc.litex_system BOARD CONFIG_AS_JSON`.

It writes `gateware` and `include` into the current folder. It is a program of its own because LiteX
takes over its process's logging and working folder.
"""

import json
import logging
import shutil
import sys
from pathlib import Path
from typing import Any

from litedram.init import get_sdram_phy_c_header
from litedram.modules import MT48LC16M16
from litedram.phy.model import BankModel, SDRAMPHYModel
from litex.build.generic_platform import GenericPlatform, Pins, Subsignal
from litex.build.io import CRG
from litex.soc.integration import export
from litex.soc.integration.soc_core import SoCCore
from migen import Memory

from systolica_hdl.config import Config
from systolica_hdl.litex_core import add_to_soc

from .boards import SIMULATED
from .firmware import boot_rom

TOP = "soc"
_CORE = {
    "cpu_type": "vexriscv",
    "cpu_variant": "full",  # the smallest whose `wfi` really sleeps
    "integrated_rom_size": 0x4000,
    "integrated_sram_size": 0x1000,
    "l2_size": 0,
}
_UART_STREAMS = [
    Subsignal(f"{side}_{name}", Pins(bits))
    for side in ("source", "sink")
    for name, bits in (("valid", 1), ("ready", 1), ("data", 8))
]


def _simulated(clock_hz: int) -> Any:
    """The ULX3S's system, with a model for its SDRAM, and a UART that passes whole bytes."""
    pins = [("clk", 0, Pins(1)), ("serial", 0, *_UART_STREAMS)]
    platform = GenericPlatform("simulator", pins, name=TOP)
    soc = SoCCore(platform, clock_hz, uart_name="sim", **_CORE)
    soc.crg = CRG(platform.request("clk"))
    sdram = MT48LC16M16(clock_hz, "1:1")
    soc.sdrphy = SDRAMPHYModel(sdram, data_width=16, clk_freq=clock_hz)
    soc.add_sdram(phy=soc.sdrphy, module=sdram, l2_cache_size=0)
    soc.add_config("BIOS_NO_DELAYS")
    banks = [part for _, part in soc.sdrphy._submodules if isinstance(part, BankModel)]
    for number, bank in enumerate(banks):  # `bench.cpp` finds them by these names
        (cells,) = (each for each in bank._fragment.specials if isinstance(each, Memory))
        cells.name_override = f"sdram_bank{number}"
    return soc


def _ulx3s(clock_hz: int) -> Any:
    from litex_boards.targets.radiona_ulx3s import BaseSoC

    return BaseSoC(device="LFE5U-85F", sys_clk_freq=clock_hz, **_CORE)


def _arty(clock_hz: int) -> Any:
    from litex_boards.targets.digilent_arty import BaseSoC

    return BaseSoC(variant="a7-35", sys_clk_freq=clock_hz, **_CORE)


def _write_headers(soc: Any, folder: Path) -> None:
    dram = soc.sdram.controller.settings
    headers = {
        "mem.h": export.get_mem_header(soc.mem_regions),
        "soc.h": export.get_soc_header(soc.constants),
        "csr.h": export.get_csr_header(
            soc.csr_regions, soc.constants, soc.mem_regions["csr"].origin
        ),
        "sdram_phy.h": get_sdram_phy_c_header(dram.phy, dram.timing, dram.geom),
        "regions.ld": export.get_linker_regions(soc.mem_regions),
    }
    folder.mkdir(parents=True)
    for name, text in headers.items():
        (folder / name).write_text(text, encoding="utf-8")


def generate(board: str, config: Config, folder: Path) -> None:
    make = {SIMULATED: _simulated, "ulx3s": _ulx3s, "arty": _arty}[board]
    soc = make(round(config.clock_mhz * 1e6))
    add_to_soc(soc, config)
    platform, gateware = soc.platform, folder / "gateware"
    platform.output_dir = str(folder)
    soc.finalize()
    _write_headers(soc, folder / "include" / "generated")
    soc.init_rom("rom", boot_rom(folder / "include"), auto_size=False)
    for number, (source, *rest) in enumerate(platform.sources):
        if Path(source).parent != gateware:
            platform.sources[number] = (shutil.copy(source, gateware), *rest)
    if board == SIMULATED:
        fragment = soc.get_fragment()
        platform.finalize(fragment)
        output = platform.get_verilog(fragment, name=TOP, regular_comb=False)
        for name, text in {f"{TOP}.v": output.main_source, **output.data_files}.items():
            (gateware / name).write_text(text, encoding="utf-8")
    else:
        soc.build(build_dir=str(gateware), build_name=TOP, run=False)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    generate(sys.argv[1], Config(**json.loads(sys.argv[2])), Path.cwd())
