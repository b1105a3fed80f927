"""The system in Verilator, with its serial port and a back door into its SDRAM."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint16, c_void_p
from pathlib import Path
from typing import Self

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_sim.device import Hang
from systolica_sim.rtl.verilator_build import build_library

from .system import Files, flat_verilog

DRAM_BASE = 0x4000_0000
_BANKS, _ROWS, _COLUMNS = 4, 8192, 512
"""The SDRAM's 16-bit words. An address has the row in its top bits, and then the bank."""
_BOOT_CYCLES = 100_000
_END_OF_TRANSMISSION = b"\x04"
_POLL_CYCLES = 50_000


class _Bytes(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("size", c_int64), ("count", c_int64))


class Simulator:
    """A system that has just been switched on. Use it in a `with` block."""

    def __init__(self, system: Files) -> None:
        sources = {
            "soc.vlt": '`verilator_config\npublic_flat_rw -module "soc" -var "sdram_bank?"\n',
            "soc.v": flat_verilog(system),
            "bench.cpp": Path(__file__).with_name("bench.cpp").read_text("utf-8"),
        }
        self._library = library = ctypes.CDLL(str(build_library("soc", sources)))
        library.bench_open.restype = c_void_p
        library.bench_sdram_bank.restype = POINTER(c_uint16)
        library.bench_advance.restype = c_int64
        self._bench = c_void_p(library.bench_open())
        self._banks = [
            np.ctypeslib.as_array(
                library.bench_sdram_bank(self._bench, c_int(k)), (_ROWS, _COLUMNS)
            )
            for k in range(_BANKS)
        ]
        self._unsent = b""
        self.cycles = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._banks = []
        self._library.bench_close(self._bench)

    def dram(self) -> bytes:
        """All of the SDRAM, from `DRAM_BASE` on."""
        return np.stack(self._banks, axis=1).tobytes()

    def load_dram(self, content: bytes) -> None:
        """Put bytes at `DRAM_BASE`, in no time."""
        stripe_bytes = 2 * _BANKS * _COLUMNS
        words = np.frombuffer(content + bytes(-len(content) % stripe_bytes), "<u2")
        rows = words.reshape(-1, _BANKS, _COLUMNS)
        for number, bank in enumerate(self._banks):
            bank[: len(rows)] = rows[:, number]

    def write(self, data: bytes) -> None:
        """Queue bytes for the serial port, which takes them as fast as the CPU does."""
        self._unsent += data

    def read(self, size: int = 1, cycles: int = _BOOT_CYCLES) -> bytes:
        """Run until the serial port has given `size` bytes, or for at most `cycles`."""
        buffer = ctypes.create_string_buffer(size)
        sent = _Bytes(self._unsent, len(self._unsent), 0)
        received = _Bytes(ctypes.cast(buffer, c_char_p), size, 0)
        arguments = self._bench, c_int64(cycles), byref(sent), byref(received)
        self.cycles += self._library.bench_advance(*arguments)
        self._unsent = self._unsent[sent.count :]
        return buffer.raw[: received.count]

    def boot(self, firmware: bytes) -> None:
        """Load firmware through the back door, and have the boot ROM jump to it."""
        from litex.tools import litex_term

        self._expect(litex_term.sfl_magic_req)
        self.load_dram(firmware)
        jump = litex_term.SFLFrame()
        jump.cmd, jump.payload = litex_term.sfl_cmd_jump, DRAM_BASE.to_bytes(4, "big")
        self.write(litex_term.sfl_magic_ack + jump.encode())
        self._expect(litex_term.sfl_ack_success)

    def run(self, max_cycles: int, on_line: Callable[[str], None]) -> None:
        """Pass on what the firmware prints, until it reports its status. A failure is an error."""
        deadline, line, last_line = self.cycles + max_cycles, b"", ""
        while (byte := self.read(1, _POLL_CYCLES)) != _END_OF_TRANSMISSION:
            if self.cycles > deadline:
                raise Hang(f"the firmware has not finished after {max_cycles:,} cycles")
            if byte == b"\n":
                last_line, line = line.decode(errors="replace"), b""
                on_line(last_line)
            else:
                line += byte
        if line:
            on_line(last_line := line.decode(errors="replace"))
        if self.read() != b"\0":
            raise SystolicaError(f"the firmware failed: {last_line.removeprefix('error: ')}")

    def _expect(self, answer: bytes) -> None:
        if (found := self.read(len(answer))) != answer:
            raise SystolicaError(f"the boot ROM said {found!r}, and not {answer!r}")
