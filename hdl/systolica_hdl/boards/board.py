"""A whole design for any FPGA."""

from typing import Any

from amaranth import Module
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect

from ..chip import Systolica
from ..config import KIB, ConfigSource, load_config
from ..errors import SystolicaError
from ..parts.block import Block
from ..parts.parameters import require_buildable, require_plain_memory
from .bridge import Bridge
from .memory import BoardMemory, memory_size
from .protocol import BAUD
from .uart import UartReceiver, UartTransmitter, require_bit_period

MEMORY_BYTES = 128 * KIB
LIGHTS = data.StructLayout({"busy": 1, "done": 1, "serving": 1, "damaged": 1})


class Board(Block):
    """The chip, block RAM as its external memory, and a UART through which a host reaches both.

    `memory_bytes` is a power of two. `cycles_per_bit` is at least 4, and by default what gives
    `BAUD` at the config's clock. `lights` shows that the chip runs, that it interrupts, that a
    request is served, and that a frame has been damaged since the reset.
    """

    def __init__(
        self,
        config: ConfigSource,
        *,
        memory_bytes: int = MEMORY_BYTES,
        cycles_per_bit: float | None = None,
    ) -> None:
        require_buildable(config := load_config(config))
        require_plain_memory(config, "a board")
        if config.has_weight_port:
            raise SystolicaError("a board's memory has one port; set weight_bytes_per_cycle=0")
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "lights": Out(LIGHTS)})
        self.config, self.memory_bytes = config, memory_size(memory_bytes, config.port_bytes)
        self.cycles_per_bit = cycles_per_bit or config.clock_mhz * 1e6 / BAUD
        require_bit_period(self.cycles_per_bit)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.receiver = receiver = UartReceiver(cycles_per_bit=self.cycles_per_bit)
        m.submodules.transmitter = transmitter = UartTransmitter(cycles_per_bit=self.cycles_per_bit)
        m.submodules.bridge = bridge = Bridge(memory_bytes=self.memory_bytes)
        m.submodules.memory = memory = BoardMemory(
            size_bytes=self.memory_bytes, width_bytes=self.config.port_bytes
        )
        m.submodules.chip = chip = Systolica(self.config)
        connect(m, receiver.o, bridge.i)
        connect(m, bridge.o, transmitter.i)
        connect(m, bridge.registers, chip.s_axil)
        connect(m, bridge.memory, memory.host)
        connect(m, chip.m_axi, memory.axi)
        m.d.comb += [receiver.rx.eq(self.rx), self.tx.eq(transmitter.tx)]
        m.d.sync += [
            self.lights.busy.eq(chip.activity.busy),
            self.lights.done.eq(chip.irq),
            self.lights.serving.eq(bridge.serving),
            self.lights.damaged.eq(self.lights.damaged | bridge.damaged),
        ]
        return m
