"""Compiling the system's software, which is in the folder `c`: its boot ROM and its firmware."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from systolica_sim import toolchain

SOURCES = Path(__file__).parent / "c"
_RUNTIME = (SOURCES / "start.S", SOURCES / "runtime.c")
_FLAGS = (
    *("--target=riscv32-unknown-elf", "-march=rv32im_zicsr_zifencei", "-mabi=ilp32"),
    *("-ffunction-sections", "-fdata-sections", "-fno-color-diagnostics"),
    # There is no C library, so a loop must not become a call of `strlen` or the like.
    *("-nostdlibinc", "-ffreestanding"),
)


def _litex_folder() -> Path:
    """LiteX's own C sources. They are found without importing it, which would be slow."""
    spec = find_spec("litex")
    assert spec and spec.origin
    return Path(spec.origin).parent / "soc"


def _build(sources: Sequence[Path], script: str, include: Path, flags: Sequence[str]) -> bytes:
    """The binary of `sources`, placed by a linker script. `include` has the system's headers."""
    clang, linker = toolchain.require(toolchain.CLANG), toolchain.require(toolchain.LINKER)
    litex = _litex_folder()
    folders = [include, SOURCES, litex / "software", litex / "software" / "include"]
    folders.append(litex / "cores" / "cpu" / "vexriscv")
    options = [*_FLAGS, *flags, *(f"-I{folder.absolute()}" for folder in folders)]
    with TemporaryDirectory(prefix="systolica-") as name:
        scratch, objects = Path(name), []
        for number, source in enumerate([*_RUNTIME, *sources]):
            objects.append(f"{number}.o")
            clang.run([*options, "-c", str(source.absolute()), "-o", objects[-1]], cwd=scratch)
        layout = ["-T", str(SOURCES / script), "-L", str(include.absolute()), "--gc-sections"]
        linker.run([*layout, "--oformat=binary", *objects, "-o", "image.bin"], cwd=scratch)
        return (scratch / "image.bin").read_bytes()


def boot_rom(include: Path) -> list[int]:
    """The ROM's words. LiteDRAM's own code initializes the DRAM, and calibrates DDR."""
    dram = _litex_folder() / "software" / "liblitedram"
    sources = [SOURCES / "boot_rom.c", dram / "sdram.c", dram / "accessors.c"]
    flags = ["-Os", "-w", "-DSDRAM_TEST_DISABLE", f"-I{SOURCES / 'silent_libc'}"]
    image = _build(sources, "boot_rom.ld", include, flags)
    return np.frombuffer(image + bytes(-len(image) % 4), "<u4").tolist()


def compile_firmware(sources: Sequence[Path], include: Path) -> bytes:
    """A binary that runs from the start of DRAM."""
    return _build(sources, "firmware.ld", include, ["-O2", "-Wall"])
