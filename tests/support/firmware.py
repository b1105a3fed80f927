"""Firmware built by the host's C compiler, whose hooks reach a simulated chip."""

import ctypes
import shutil
import subprocess
from ctypes import CFUNCTYPE, c_size_t, c_uint32, c_uint64, c_void_p

from systolica.handoff.firmware import RESULTS, driver_files, program_source
from systolica_hdl.isa import Engine
from systolica_hdl.registers import REGISTERS
from tests.support.needs import ROOT, need

FIRMWARE = ROOT / "tests/host/handoff/firmware.c"
RELEASED = ROOT / "tests/compatibility/1.0/firmware"
"""Release 1.0's driver, its `model.h` for the stored `digits.tpu`, and an application of both."""
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror", "-O2"]
NAMES = {register.offset: name for name, register in REGISTERS.items()}
MEMORY_BYTES = 1 << 22
POLLS = 100_000
HOOKS = {
    "read": CFUNCTYPE(c_uint32, c_void_p, c_uint32),
    "write": CFUNCTYPE(None, c_void_p, c_uint32, c_uint32),
    "bus_address": CFUNCTYPE(c_uint64, c_void_p, c_void_p),
    "clean": CFUNCTYPE(None, c_void_p, c_void_p, c_size_t),
    "invalidate": CFUNCTYPE(None, c_void_p, c_void_p, c_size_t),
}


class Platform(ctypes.Structure):
    _fields_ = (("context", c_void_p), *HOOKS.items())


def cc(folder, config, *arguments, compiler="cc"):
    """The compiler's complaints. Without a `config`, the driver is the one already in `folder`."""
    need(shutil.which(compiler), f"the C compiler {compiler}")
    for name, text in (driver_files(config) if config else {}).items():
        (folder / name).write_text(text)
    command = [compiler, *STRICT, "-I.", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


class Board:
    """`firmware.c` with the `model.h` in `folder`. Its arrays are the CPU's view of memory.

    `released` names the files that are release 1.0's instead of today's.
    """

    def __init__(self, folder, chip, program=None, released=(), application=FIRMWARE):
        config = program.target if program else chip.config
        if program:
            (folder / "model.h").write_text(program_source(program, "model.h"))
        for name, text in (driver_files(config) | {"firmware.c": application.read_text()}).items():
            (folder / name).write_text(text)
        for name in released:
            shutil.copy(RELEASED / name, folder)
        assert cc(folder, None, "-shared", "-fPIC", "-o", "f.so", "systolica.c", "firmware.c") == ""
        self.c, self.chip = ctypes.CDLL(str(folder / "f.so")), chip
        self.state = c_void_p(self.address("chip"))
        self.origin = (self.state.value & -4096) - MEMORY_BYTES // 2
        chip.clear_memory(MEMORY_BYTES)
        self.platform = Platform(None, *(hook(getattr(self, name)) for name, hook in HOOKS.items()))

    def address(self, name):
        return ctypes.addressof(ctypes.c_char.in_dll(self.c, name))

    def read(self, _, offset):
        return self.chip.read_register(NAMES[offset])

    def write(self, _, offset, value):
        self.chip.write_register(NAMES[offset], value)

    def bus_address(self, _, data):
        return data - self.origin

    def clean(self, _, data, size):
        self.chip.write_memory(data - self.origin, ctypes.string_at(data, size))

    def invalidate(self, _, data, size):
        ctypes.memmove(data, self.chip.read_memory(data - self.origin, size), size)

    def call(self, function, *arguments):
        return list(RESULTS)[getattr(self.c, f"systolica_{function}")(self.state, *arguments)]

    def open(self):
        return self.call("open", ctypes.byref(self.platform))

    def load(self, skew=0, shortfall=0, other_identity=0):
        return list(RESULTS)[self.c.load(c_size_t(skew), c_size_t(shortfall), other_identity)]

    def infer(self, example, output_bytes):
        """The output buffer after a run of the loaded program."""
        ctypes.memmove(self.address("input"), example, len(example))
        assert self.call("run", POLLS) == "OK"
        return ctypes.string_at(self.address("output"), output_bytes)

    def diagnose(self, engine=Engine.LOAD):
        self.c.diagnose(engine, words := (c_uint32 * 6)())
        return list(words)
