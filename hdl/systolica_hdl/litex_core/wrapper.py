"""The chip's Verilog, wrapped in a Migen module with LiteX's bus interfaces."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from amaranth.lib.wiring import In
from litedram.frontend.axi import LiteDRAMAXI2Native
from litex.gen import LiteXModule
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from migen import ClockSignal, Instance, ResetSignal, Signal

from ..chip import chip_ports
from ..config import Config
from ..export import module_name, verilog
from ..parts.parameters import require_plain_memory


class SystolicaCore(LiteXModule):
    """`registers` is an AXI-Lite subordinate, `managers` are its AXI ports to memory, and `ev.irq`
    is its interrupt. Links, if it has any, are left unplugged."""

    def __init__(self, platform: Any, config: Config, prefix: str) -> None:
        require_plain_memory(config, "a LiteX system")
        self._platform, self._config, self._top = platform, config, module_name(None, prefix)
        self.registers = AXILiteInterface(data_width=32, address_width=32)
        self.managers = {"m_axi": AXIInterface(data_width=8 * config.bus_bytes)}
        if config.has_weight_port:
            self.managers["m_axi_weights"] = AXIInterface(data_width=8 * config.weight_port_bytes)
        # The chip has its own registers to enable and clear events, so it needs no EventManager.
        self.ev = SimpleNamespace(irq=Signal())

        buses = {"s_axil": self.registers, **self.managers}
        connections = {"i_clk": ClockSignal(), "i_rst": ResetSignal(), "o_irq": self.ev.irq}
        for port, (flow, bits) in chip_ports(config).items():
            bus, _, signal = port.rpartition("_")
            if bus in buses:
                channel = signal[: 2 if signal.startswith("a") else 1]
                wire = getattr(getattr(buses[bus], channel), signal.removeprefix(channel))
                connections[f"{'i' if flow == In else 'o'}_{port}"] = wire[:bits]
            elif flow == In:
                connections[f"i_{port}"] = Signal(bits)
        self.specials += Instance(self._top, **connections)

    def connect_to_dram(self, crossbar: Any, base_address: int) -> None:
        for bus in self.managers.values():
            port = crossbar.get_port(data_width=bus.data_width)
            self.submodules += LiteDRAMAXI2Native(bus, port, base_address=base_address)

    def do_finalize(self) -> None:
        """Write the Verilog among the SoC's own. Only now does the platform know that folder."""
        folder = Path(self._platform.output_dir or tempfile.mkdtemp(), "gateware")
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self._top}.v"
        path.write_text(verilog(self._config, prefix=self._top), encoding="utf-8")
        self._platform.add_source(str(path))
