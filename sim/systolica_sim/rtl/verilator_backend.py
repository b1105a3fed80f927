"""The exported Verilog in Verilator."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.registers import REGISTERS

from .simulated import (
    ACTIVITY_MASK,
    ARRAY_STATE_MASK,
    BUSY_MASK,
    PULSES_MASK,
    Simulated,
    StopReason,
)
from .verilator_build import chip_library

_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "bench_open": (c_void_p, [POINTER(c_int64), c_char_p]),
    "bench_close": (None, [c_void_p]),
    "bench_attach_memory": (None, [c_void_p, c_void_p, c_uint64]),
    "bench_read_register": (c_uint32, [c_void_p, c_uint32]),
    "bench_write_register": (None, [c_void_p, c_uint32, c_uint32]),
    "bench_advance": (c_int, [c_void_p, c_int64]),
    "bench_run_ticks": (None, [c_void_p, POINTER(c_int64)]),
    "bench_take_events": (c_int64, [c_void_p, POINTER(c_void_p)]),
}
_FABRIC_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "fabric_open": (c_void_p, [POINTER(c_void_p), c_int64, POINTER(c_int64), c_int64]),
    "fabric_close": (None, [c_void_p]),
    "fabric_advance": (c_int, [c_void_p, c_int64, c_int64]),
}


class VerilatorChip(Simulated):
    """`library` is another build of the chip in its bench, such as a synthesized netlist's."""

    name = "verilator"

    def __init__(self, config: Config, *, library: Path | None = None, **options: Any) -> None:
        super().__init__(config, **options)
        self.poll_interval_cycles = max(100, 4_000_000 // config.cells)
        self._dumps = self.waveform is not None
        self.library = ctypes.CDLL(str(library or chip_library(config, waveforms=self._dumps)))
        functions = _FUNCTIONS | (_FABRIC_FUNCTIONS if config.links else {})
        for name, (result, arguments) in functions.items():
            function = getattr(self.library, name)
            function.restype, function.argtypes = result, arguments
        period_fs = round(1e9 / config.clock_mhz)
        dumped = (self.waveform and self.waveform.dumped_cycles) or range(0)
        settings = [
            BUSY_MASK,
            PULSES_MASK,
            ARRAY_STATE_MASK,
            ACTIVITY_MASK,
            self.quiet_cycles,
            period_fs,
            dumped.start,
            dumped.stop,
        ]
        settings += [value for timing in self.timings.values() for value in timing]
        waveform = None
        if self.waveform:
            self.waveform.raw_path.touch()  # Verilator ignores a file that it cannot open
            waveform = os.fsencode(self.waveform.raw_path)
        self.bench = self.library.bench_open((c_int64 * len(settings))(*settings), waveform)

    def release(self) -> None:
        if self.bench:
            try:
                self._flush_waveform()
            finally:
                self.library.bench_close(self.bench)
                self.bench = None

    def run_ticks(self) -> range:
        ticks = (c_int64 * 2)()
        self.library.bench_run_ticks(self.bench, ticks)
        return range(*ticks)

    def clear_memory(self, size: int) -> None:
        super().clear_memory(size)
        self._bytes = (ctypes.c_uint8 * size).from_buffer(self.memory)
        self.library.bench_attach_memory(self.bench, self._bytes, size)

    def read_register(self, name: str) -> int:
        return self.library.bench_read_register(self.bench, REGISTERS[name].offset)

    def write_register(self, name: str, value: int) -> None:
        self.library.bench_write_register(self.bench, REGISTERS[name].offset, value)

    def advance(self, cycles: int) -> StopReason:
        return StopReason(self.library.bench_advance(self.bench, cycles))

    def take_events(self) -> np.ndarray:
        self._flush_waveform()
        count = self.library.bench_take_events(self.bench, byref(events := c_void_p()))
        rows = ctypes.string_at(events, count * 2 * ctypes.sizeof(c_int64))
        return np.frombuffer(rows, np.int64).reshape(-1, 2)

    def _flush_waveform(self) -> None:
        if self._dumps and (error := self.library.bench_flush_waveform(c_void_p(self.bench))):
            raise OSError(error, os.strerror(error))
