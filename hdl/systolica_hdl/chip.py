"""The top of the design: the core in its AXI shell."""

from typing import Any

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import Flow, In, Out, connect, flipped

from .axi.downsizer import Downsizer
from .axi.manager import ReadManager, WriteManager
from .axi.register_file import RegisterFile
from .axi.signatures import axi, axi_lite, axi_reads
from .axi.striper import Striper
from .config import Config, ConfigSource, load_config
from .control.counters import Counters
from .control.queue import ENGINE_STATE
from .control.supervisor import Supervisor
from .core import ACTIVITY, Core
from .extensions import extension_mask
from .isa import Engine, Link
from .links.port import LinkPort, link_pins
from .parts.block import Block, ports_of
from .parts.parameters import require_buildable
from .registers import COUNTERS, MAGIC, REGISTER_ADDRESS_BITS, REGISTERS, WINDOW_NAMES, ArrayState

TRACE = data.StructLayout({**ACTIVITY.members, "busy": 1})
_BY_ENGINE = ", ".join(engine.name.lower() for engine in Engine)
TRACE_MEANINGS = {
    "started": f"a pulse as an instruction starts, by engine from the lowest bit: {_BY_ENGINE}",
    "retired": "a pulse as an instruction retires, in the same order",
    "array": "what the array does or waits for: "
    + ", ".join(f"{state.value} {state.name.lower()}" for state in ArrayState),
    "working": "low while every part waits, even if for memory",
    "busy": "high from the start of a run to its end",
}
LINK_NAMES = [f"link_{link.name.lower()}" for link in Link]


def memory_bus_names(config: Config) -> list[str]:
    """The AXI managers that make up the memory port."""
    if not config.memory_channels:
        return ["m_axi"]
    return [f"m_axi{channel}" for channel in range(config.memory_channels)]


def _fields(register: str, value: Value) -> Any:
    """A view of `value` that has the fields of the named register as attributes."""
    layout = data.StructLayout(REGISTERS[register].fields)
    return layout(value[: layout.size])


class Systolica(Block):
    """A TPU with AXI4-Lite registers, an AXI4 manager port and an interrupt, in one clock domain.

    A configuration with a weight port has a second, read-only manager, `m_axi_weights`, into the
    same address space. One with `memory_channels` has `m_axi0`, `m_axi1` and so on in place of
    `m_axi`. One with links has `link_north` to `link_east`. `irq` is a level.
    `activity` shows what the core does in each cycle, for simulators and logic analysers, and may
    be left open.
    """

    def __init__(self, config: ConfigSource) -> None:
        require_buildable(config := load_config(config))
        memory_bus = Out(axi(config.bus_bytes, config.bus_address_bits))
        ports = {
            "s_axil": In(axi_lite(REGISTER_ADDRESS_BITS)),
            **dict.fromkeys(memory_bus_names(config), memory_bus),
            "irq": Out(1),
            "activity": Out(TRACE),
        }
        if config.has_weight_port:
            ports["m_axi_weights"] = Out(
                axi_reads(config.weight_port_bytes, config.bus_address_bits)
            )
        if config.links:
            ports |= dict.fromkeys(LINK_NAMES, Out(link_pins(config)))
        super().__init__(ports)
        self.config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.supervisor = supervisor = Supervisor()
        m.submodules.counters = counters = Counters()
        core = Core(self.config)
        m.submodules.core = ResetInserter(supervisor.core_reset)(core)
        self._memory_ports(m, core, supervisor, counters)
        self._registers(m, core, supervisor, counters)
        m.d.comb += [
            supervisor.halted.eq(core.halted),
            supervisor.fault.eq(core.fault),
            supervisor.pc.eq(core.pc),
            counters.clear.eq(supervisor.starting),
            counters.counting.eq(supervisor.busy),
            counters.array.eq(self.activity.array),
            self.activity.eq(Cat(core.activity, supervisor.busy)),
        ]
        return m

    def _memory_bus(self, m: Module) -> Any:
        """An AXI bus of the memory port's full width, however it leaves the chip."""
        config = self.config
        if config.memory_channels:
            m.submodules.striper = striper = Striper(config)
            for channel, name in zip(striper.channels, memory_bus_names(config), strict=True):
                connect(m, channel, flipped(getattr(self, name)))
            return striper.wide
        if config.bus_bytes < config.port_bytes:
            m.submodules.downsizer = downsizer = Downsizer(config)
            connect(m, downsizer.narrow, flipped(self.m_axi))
            return downsizer.wide
        return self.m_axi

    def _memory_ports(
        self, m: Module, core: Core, supervisor: Supervisor, counters: Counters
    ) -> None:
        """Join the core's memory clients to the AXI managers, and count the bytes that move."""
        config, memory_bus = self.config, self._memory_bus(m)
        buses = {"reads": (memory_bus, [core.instructions, core.loads])}
        if config.has_weight_port:
            buses["weight_reads"] = (self.m_axi_weights, [core.weights])
        else:
            buses["reads"][1].append(core.weights)

        m.submodules.writes = writes = WriteManager(config)
        connect(m, core.stores, writes.client)
        managers: list[tuple[Block, Any]] = [(writes, memory_bus)]
        for name, (bus, clients) in buses.items():
            m.submodules[name] = reads = ReadManager(
                config, width_bytes=len(bus.rdata) // 8, clients=len(clients)
            )
            for client, port in zip(clients, reads.clients, strict=True):
                connect(m, client, port)
            managers.append((reads, bus))
        for manager, bus in managers:
            for name, member in manager.axi.signature.members.items():
                inner, outer = getattr(manager.axi, name), getattr(bus, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)

        sent = memory_bus.wvalid & memory_bus.wready
        m.d.comb += [manager.abandoned.eq(supervisor.core_reset) for manager, _ in managers]
        m.d.sync += [
            supervisor.bus_idle.eq(Cat(manager.idle for manager, _ in managers).all()),
            counters.written_bytes.eq(Mux(sent, config.port_bytes, 0)),
            counters.read_bytes.eq(
                sum(Mux(bus.rvalid, len(bus.rdata) // 8, 0) for bus, _ in buses.values())
            ),
        ]

    def _links(self, m: Module, core: Core, control: Any, status: Any) -> None:
        """The link ports are outside the core's reset, so chips need not start or halt together."""
        ports = [LinkPort(self.config) for _ in Link]
        for name, port, words in zip(LINK_NAMES, ports, core.links, strict=True):
            m.submodules[name] = ResetInserter(~control.enable)(port)
            connect(m, words, port.words)
            connect(m, port.pins, flipped(getattr(self, name)))
            m.d.comb += port.retry_cycles.eq(control.retry_cycles)
        retries = Signal.like(status.retries, name="retries")
        m.d.sync += retries.eq(Mux(control.enable, retries + sum(p.retrying for p in ports), 0))
        m.d.comb += [status.retries.eq(retries), status.dead.eq(Cat(p.words.dead for p in ports))]

    def _registers(self, m: Module, core: Core, supervisor: Supervisor, counters: Counters) -> None:
        """Give each register of the map its storage, or the signal that it shows."""
        m.submodules.registers = file = RegisterFile(self.config)
        connect(m, flipped(self.s_axil), file.axi)
        values, written = file.values, file.written
        written_ones = file.data & file.mask

        def store(name: str, writable_bits: int, when: Any = 1) -> Value:
            """A register that keeps what the host writes to `writable_bits` while `when` holds."""
            register = Signal(32, name=name)
            for low in range(0, len(register), 8):
                with m.If(getattr(written, name) & when & file.mask[low]):
                    m.d.sync += register[low : low + 8].eq((file.data & writable_bits)[low:])
            m.d.comb += getattr(values, name).eq(register)
            return register

        # Windows cannot change under a running program.
        for name, window in zip(WINDOW_NAMES, (core.code, *core.windows), strict=True):
            base = store(f"{name}_base", -self.config.alignment, ~supervisor.busy)
            size = store(f"{name}_size", -1, ~supervisor.busy)
            if self.config.long_addresses:
                register = REGISTERS[f"{name}_high"]
                writable = register.mask("base") | register.mask("size")
                high = _fields(register.name, store(register.name, writable, ~supervisor.busy))
                base, size = Cat(base, high.base), Cat(size, high.size)
            m.d.comb += [window.base.eq(base), window.size.eq(size)]

        if self.config.links:
            control = store("link_control", 2 * REGISTERS["link_control"].mask("enable") - 1)
            status = _fields("link_status", values.link_status)
            self._links(m, core, _fields("link_control", control), status)

        events: Any = Signal(data.StructLayout(REGISTERS["irq_pending"].fields))
        pending = Signal(len(events.as_value()))
        enabled = store("irq_enable", (1 << len(pending)) - 1)
        cleared = Mux(written.irq_pending, written_ones, 0) | supervisor.starting.replicate(
            len(pending)
        )
        m.d.sync += [
            pending.eq(pending & ~cleared | events.as_value()),
            self.irq.eq((pending & enabled).any()),
        ]

        command, status = _fields("command", written_ones), _fields("status", values.status)
        m.d.comb += [
            events.done.eq(supervisor.done),
            events.signal.eq(core.interrupting),
            supervisor.start.eq(written.command & command.start),
            supervisor.stop.eq(written.command & command.reset),
            values.magic.eq(MAGIC),
            values.identity.eq(self.config.identity),
            values.irq_pending.eq(pending),
            values.pc.eq(supervisor.outcome.pc),
            status.busy.eq(supervisor.busy),
            status.halted.eq(supervisor.finished),
            status.fault.eq(supervisor.outcome.cause),
            *(getattr(values, name).eq(getattr(counters.counts, name)) for name in COUNTERS),
        ]
        if self.config.extensions:
            m.d.comb += [
                status.extended.eq(1),
                values.extensions.eq(extension_mask(self.config.extensions)),
                values.architecture.eq(self.config.architecture),
            ]
        for engine in Engine:
            name = f"{engine.name.lower()}_state"
            state = _fields(name, getattr(values, name))
            m.d.comb += state.retired.eq(core.retired[engine])
            m.d.comb += [state[part].eq(core.states[engine][part]) for part, _ in ENGINE_STATE]


def chip_ports(config: Config) -> dict[str, tuple[Flow, int]]:
    """The top module's ports besides `clk` and `rst`, with their directions and widths."""
    chip = Systolica(config)
    # Or Amaranth warns that it was never elaborated.
    chip._MustUse__used = True  # type: ignore[attr-defined]
    members = (member for _, member, _ in chip.signature.flatten(chip))
    return {
        name: (member.flow, len(value))
        for member, (name, (value, _)) in zip(members, ports_of(chip).items(), strict=True)
    }
