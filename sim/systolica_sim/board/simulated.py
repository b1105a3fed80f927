"""The whole board design in Verilator, behind a pseudo-terminal. It needs Linux or macOS."""

import ctypes
import os
import threading
import tty
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int, c_void_p
from importlib.resources import files
from pathlib import Path
from typing import Self

from systolica_hdl.boards.board import Board
from systolica_hdl.boards.uart import MIN_CYCLES_PER_BIT
from systolica_hdl.config import Config, ConfigSource, load_config
from systolica_hdl.export import to_verilog

from ..cache import cached_text
from ..rtl.verilator_build import build_library

_TOP = "systolica_board"
_POLL_BYTE_TIMES = 32
"""How long to simulate between two polls of the pseudo-terminal, in times of one serial byte."""


def board_library(config: Config) -> Path:
    """Build the board with its testbench, `bench.cpp`. It gets the fastest UART, since the serial
    line takes most of the simulation's time."""
    text = cached_text(
        f"{_TOP}.v",
        config.hardware,
        lambda: to_verilog(Board(config, cycles_per_bit=MIN_CYCLES_PER_BIT), _TOP),
    )
    sources = {
        f"{_TOP}.v": text,
        "bench.cpp": (files(__package__) / "bench.cpp").read_text("utf-8"),
    }
    return build_library(_TOP, sources, ["-CFLAGS", f"-DCYCLES_PER_BIT={MIN_CYCLES_PER_BIT}"])


class SimulatedBoard:
    """Runs in a thread for the length of a `with` block. `port` names its serial port.

    The bytes on the cable pass through `to_board` and `to_host`, which may be set to damage them.
    """

    port: str

    def __init__(self, config: ConfigSource) -> None:
        config = load_config(config)
        self.to_board: Callable[[bytes], bytes] = bytes
        self.to_host: Callable[[bytes], bytes] = bytes
        self._library = library = ctypes.CDLL(str(board_library(config)))
        library.bench_open.restype = c_void_p
        library.bench_close.argtypes = library.bench_reset.argtypes = [c_void_p]
        library.bench_exchange.argtypes = [c_void_p, c_int, c_char_p, c_int, c_char_p]
        self._reset_pressed, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        # The host's end stays open here too, or the terminal would hang up between two hosts.
        self._cable, self._host_end = os.openpty()
        tty.setraw(self._host_end)
        os.set_blocking(self._cable, False)
        self.port = os.ttyname(self._host_end)
        self.press_reset()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        os.close(self._cable)
        os.close(self._host_end)

    def press_reset(self) -> None:
        self._reset_pressed.set()

    def _run(self) -> None:
        bench = self._library.bench_open()
        while not self._stopping.is_set():
            if self._reset_pressed.is_set():
                self._reset_pressed.clear()
                self._library.bench_reset(bench)
            sent = b""
            with suppress(BlockingIOError):
                sent = self.to_board(os.read(self._cable, _POLL_BYTE_TIMES))
            byte_times = max(_POLL_BYTE_TIMES, len(sent))
            received = ctypes.create_string_buffer(byte_times + 1)
            if count := self._library.bench_exchange(bench, byte_times, sent, len(sent), received):
                with suppress(BlockingIOError):  # what nobody reads is lost, as on a real line
                    os.write(self._cable, self.to_host(received.raw[:count]))
        self._library.bench_close(bench)
