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
_SLOTS = 32
"""Bytes' worth of time between two looks at the pseudo-terminal."""


def board_library(config: Config) -> Path:
    """The board in `bench.cpp`, with the fastest UART, since the line takes most of the time."""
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
        self._pressed, self._stopping = threading.Event(), threading.Event()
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
        self._pressed.set()

    def _run(self) -> None:
        bench = self._library.bench_open()
        while not self._stopping.is_set():
            if self._pressed.is_set():
                self._pressed.clear()
                self._library.bench_reset(bench)
            sent = b""
            with suppress(BlockingIOError):
                sent = self.to_board(os.read(self._cable, _SLOTS))
            slots = max(_SLOTS, len(sent))
            heard = ctypes.create_string_buffer(slots + 1)
            if count := self._library.bench_exchange(bench, slots, sent, len(sent), heard):
                with suppress(BlockingIOError):  # what nobody reads is lost, as on a real line
                    os.write(self._cable, self.to_host(heard.raw[:count]))
        self._library.bench_close(bench)
