"""Simulated chips in lockstep, joined by simulated wires."""

from abc import abstractmethod
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from typing import Any, ClassVar

from systolica_hdl.config import Config
from systolica_hdl.isa import Link
from systolica_hdl.isa.links import MAX_RETRIES, retry_cycles
from systolica_hdl.registers import REGISTERS
from systolica_hdl.topology import Topology

from ..device import MAX_CYCLES, ChipFault, Hang, Measurement, Progress
from ..slices import LinkErrors, SliceDevice
from ..waveforms import Waveform, WaveformSource
from .amaranth_backend import AmaranthChip, LinkInput
from .simulated import Simulated, StopReason
from .verilator_backend import VerilatorChip
from .wires import Wire, wire_settings


class SimulatedSlice(SliceDevice):
    """Each chip has a waveform of its own."""

    chip_type: ClassVar[type[Simulated]]

    def __init__(
        self,
        config: Config,
        topology: Topology,
        *,
        vcd: WaveformSource | None = None,
        stall_seed: int | None = None,
        link_errors: LinkErrors | None = None,
        max_cycles: int = MAX_CYCLES,
    ) -> None:
        super().__init__(config, topology)
        self.wires = wire_settings(config, topology, link_errors or LinkErrors())
        self.chips: Sequence[Any] = [
            self.chip_type(
                config,
                vcd=None if vcd is None else Waveform.of(vcd).for_chip(k),
                stall_seed=None if stall_seed is None else stall_seed + k,
                max_cycles=max_cycles,
            )
            for k in range(topology.chips)
        ]
        # Time for one end of a link to give up, and for the other to notice its silence.
        self.quiet_cycles = self.chips[0].quiet_cycles + 3 * MAX_RETRIES * retry_cycles(config)

    @abstractmethod
    def rewire(self) -> None:
        """Join the chips with new, empty wires."""

    @abstractmethod
    def advance(self, cycles: int) -> StopReason:
        """Simulate until each chip is done or has been quiet for `quiet_cycles`, or `cycles`."""

    def run(self, progress: Progress | None = None) -> list[Measurement]:
        enable = REGISTERS["link_control"].mask("enable")
        for chip in self.chips:
            chip.write_register("link_control", 0)
            chip.write_register("link_control", enable | retry_cycles(self.config))
            chip.start()
        self.rewire()
        interval = max(100, self.chips[0].poll_interval_cycles // len(self.chips))
        for left in range(self.chips[0].max_cycles, 0, -interval):
            stop = self.advance(min(left, interval))
            retired = [chip.collect_events() for chip in self.chips]
            if progress:
                progress(retired[0])
            if stop != StopReason.CYCLE_LIMIT:
                break
        self.retries = sum(chip.read_fields("link_status")["retries"] for chip in self.chips)
        return self._outcomes()

    def _outcomes(self) -> list[Measurement]:
        """Each chip's measurement. Raises the earliest fault, which is the cause of any others."""
        measurements, faults, hangs = [], {}, []
        for k, chip in enumerate(self.chips):
            name = self.topology.name_of(k)
            try:
                measurements.append(chip.outcome())
            except ChipFault as fault:
                faults[chip.read_register("cycles"), k] = fault.on(k, name)
            except Hang as hang:
                hangs.append(f"{name}: {hang}")
        if faults:
            raise faults[min(faults)]
        if hangs:
            raise Hang("\n".join(hangs))
        return measurements


class AmaranthSlice(SimulatedSlice):
    """Each chip has a simulator of its own, and Python carries their words, cycle by cycle."""

    chip_type = AmaranthChip

    def rewire(self) -> None:
        self._wires = list(map(Wire, self.wires))

    def advance(self, cycles: int) -> StopReason:
        for _ in range(cycles):
            outputs = [chip.link_outputs() for chip in self.chips]
            inputs = [[LinkInput() for _ in Link] for _ in self.chips]
            for wire in self._wires:
                ends, link = wire.settings, Link(wire.settings.link)
                sender, receiver = inputs[ends.sender][link], inputs[ends.receiver][link.opposite]
                sender.ready, receiver.word, receiver.status = wire.cycle(
                    *outputs[ends.sender][link]
                )
            for chip, given in zip(self.chips, inputs, strict=True):
                chip.tick_with(given)
            if all(chip.done or chip.quiet >= self.quiet_cycles for chip in self.chips):
                return StopReason.INTERRUPT
        return StopReason.CYCLE_LIMIT


class VerilatorSlice(SimulatedSlice):
    """The C++ testbench steps all the chips and their wires, which it calls the fabric."""

    chip_type = VerilatorChip
    _fabric = None

    def rewire(self) -> None:
        self._unwire()
        benches = (c_void_p * len(self.chips))(*(chip.bench for chip in self.chips))
        numbers = [number for wire in self.wires for number in wire]
        wires = (c_int64 * len(numbers))(*numbers)
        library = self.chips[0].library
        self._fabric = library.fabric_open(benches, len(benches), wires, len(self.wires))

    def advance(self, cycles: int) -> StopReason:
        return StopReason(
            self.chips[0].library.fabric_advance(self._fabric, cycles, self.quiet_cycles)
        )

    def close(self) -> None:
        self._unwire()
        super().close()

    def _unwire(self) -> None:
        if self._fabric:
            self.chips[0].library.fabric_close(self._fabric)
        self._fabric = None
