"""The base class of the Amaranth and Verilator back ends: memory, waiting and the trace."""

from abc import abstractmethod
from enum import IntEnum

import numpy as np

from systolica_hdl.chip import TRACE
from systolica_hdl.config import Config
from systolica_hdl.isa import Engine, engines
from systolica_hdl.parts.parameters import require_buildable
from systolica_hdl.registers import ArrayState

from ..device import MAX_CYCLES, Progress, Trace
from ..driver import Chip
from ..waveforms import RecordedRun, Waveform, WaveformSource
from .memory import port_timings


def trace_mask(*names: str) -> int:
    """The bits of these fields in the chip's trace port."""
    return sum((1 << TRACE[name].width) - 1 << TRACE[name].offset for name in names)


BUSY_MASK = trace_mask("busy")
PULSES_MASK = trace_mask("started", "retired")
ARRAY_STATE_MASK = trace_mask("array")
ACTIVITY_MASK = PULSES_MASK | trace_mask("working")


class StopReason(IntEnum):
    """Why the simulation stopped: it ran all its cycles, the chip interrupted, or it is idle."""

    CYCLE_LIMIT = 0
    INTERRUPT = 1
    QUIET = 2


class Simulated(Chip):
    """The RTL and its memory in a simulator. `stall_seed` makes the memory stall at random."""

    poll_interval_cycles: int
    """How long to simulate before reporting progress and checking for Ctrl-C."""

    def __init__(
        self,
        config: Config,
        *,
        vcd: WaveformSource | None = None,
        stall_seed: int | None = None,
        max_cycles: int = MAX_CYCLES,
    ) -> None:
        require_buildable(config)
        super().__init__(config, max_cycles=max_cycles)
        self.memory = memoryview(b"")
        self.waveform = None if vcd is None else Waveform.of(vcd)
        self._recorded: list[RecordedRun] = []
        self.timings = port_timings(config, stall_seed)
        # Longer than any pipeline: a chip that shows no activity for so long is deadlocked.
        self.quiet_cycles = 2 * config.array_size + 200
        self._events: list[np.ndarray] = []
        self._retired = 0

    @abstractmethod
    def advance(self, cycles: int) -> StopReason:
        """Simulate until `irq`, `quiet_cycles` without activity, or `cycles`."""

    @abstractmethod
    def take_events(self) -> np.ndarray:
        """A (cycle of the run, trace port) row for each cycle since the last call in which an
        instruction started or retired, or the array's state changed."""

    @abstractmethod
    def run_ticks(self) -> range:
        """The simulator's ticks, counted from its start, in which the last run was busy."""

    @abstractmethod
    def release(self) -> None:
        """End the simulation, and close the file that it writes."""

    def clear_memory(self, size: int) -> None:
        self.memory = np.zeros(size, np.uint8).data  # a page takes room only once it is used

    def read_memory(self, address: int, size: int) -> bytes:
        return bytes(self.memory[address : address + size])

    def write_memory(self, address: int, data: bytes) -> None:
        self.memory[address : address + len(data)] = data

    def start(self) -> None:
        self._record_run()
        self.take_events()
        self._events, self._retired = [], 0
        super().start()

    def collect_events(self) -> int:
        """Append the new events to the trace, and return how many instructions have retired."""
        self._events.append(events := self.take_events())
        self._retired += int(np.bitwise_count(events[:, 1] & trace_mask("retired")).sum())
        return self._retired

    def wait(self, progress: Progress | None, cycles: int = MAX_CYCLES) -> bool:
        for left in range(cycles, 0, -self.poll_interval_cycles):
            stop, retired = (
                self.advance(min(left, self.poll_interval_cycles)),
                self.collect_events(),
            )
            if progress:
                progress(retired)
            if stop != StopReason.CYCLE_LIMIT:
                return stop == StopReason.INTERRUPT
        return False

    def trace(self) -> Trace:
        cycles, words = np.concatenate(self._events).T

        def pulses(name: str) -> dict[Engine, list[int]]:
            bits = words >> TRACE[name].offset
            return {e: cycles[bits >> e & 1 == 1].tolist() for e in engines(self.config)}

        states = (words & ARRAY_STATE_MASK) >> TRACE["array"].offset
        changed = np.diff(states, prepend=-1) != 0
        names = {state.value: state.name.lower() for state in ArrayState}
        array = zip(cycles[changed].tolist(), map(names.__getitem__, states[changed]), strict=True)
        return Trace(started=pulses("started"), retired=pulses("retired"), array=list(array))

    def _record_run(self) -> None:
        if self.waveform and self._events:
            ticks = self.run_ticks()
            self._recorded.append(RecordedRun(ticks.start, len(ticks), self.trace()))
            self._events = []

    def close(self) -> None:
        self._record_run()
        waveform, self.waveform = self.waveform, None
        self.release()
        if waveform:
            waveform.finish(self._recorded, 1e-6 / self.config.clock_mhz)

    def __exit__(self, kind: object = None, *_: object) -> None:
        if kind is KeyboardInterrupt:  # finishing a waveform takes time
            self.waveform = None
        self.close()
