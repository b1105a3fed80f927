"""C source for the host CPU: the bare-metal driver, and compiled programs as arrays."""

import itertools
import math
import re
from pathlib import PurePath

import numpy as np

from systolica_hdl.config import SHORT_ADDRESS_BITS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.extensions import extension_mask
from systolica_hdl.isa import Segment

from ..files.outputs import Outputs, PathSource
from ..runtime.language_program import LanguageProgram
from ..runtime.program import Binding, Program
from .rendering import render

C_SUFFIXES = (".h", ".c")
_DRIVER = ("systolica.h", "systolica.c")

RESULTS = {
    "OK": "success",
    "BUSY": "the chip is running; wait for it or reset it",
    "TIMEOUT": "the chip is still busy after the last poll",
    "FAULTED": "the chip stopped on a fault; systolica_diagnose gives the cause",
    "STOPPED": "the run was reset, or none was started",
    "NO_CHIP": "no chip with this register map answers; check its address",
    "WRONG_CHIP": "the chip has another configuration; export the driver with it",
    "WRONG_PROGRAM": "the program is for another configuration; compile it again",
    "NOT_LOADED": "no program is loaded; call systolica_load",
    "TOO_SMALL": "a buffer is smaller than the program needs",
    "MISALIGNED": "a buffer does not start at a multiple of SYSTOLICA_ALIGNMENT",
    "OUT_OF_REACH": "a buffer ends beyond the chip's addresses: 4 GiB, without long_addresses",
    "MISSING_EXTENSION": "the program needs an extension that the chip lacks; compile it for this "
    "chip, which is NAME-1.0 if it has no extensions",
    "BAD_LENGTH": "the prompt is empty, or the tokens do not fit the model's context",
}
"""What the driver's functions return. The order gives `enum systolica_result` its values, so a
new result goes last."""


def driver_files(config: Config) -> dict[str, str]:
    """The header and the source of the bare-metal driver."""
    return {name: render(name, config=config, results=RESULTS) for name in _DRIVER}


def program_source(program: Program, file_name: str) -> str:
    """The program as C arrays. The file's name gives the arrays' prefix and their linkage."""
    path = PurePath(file_name)
    if path.name.lower() in _DRIVER:
        raise SystolicaError(f"{path.name} is the driver's name; name the file after the model")
    if max(map(program.image.size, Segment)) >> SHORT_ADDRESS_BITS:
        raise SystolicaError("the C driver takes segments of under 4 GiB; use a .tpu file")
    is_language = isinstance(program, LanguageProgram)
    name = re.sub(r"[^a-zA-Z0-9]+", "_", path.stem).strip("_")
    return render(
        "language.c" if is_language else "program.c",
        program=program,
        required=sorted(program.config.required_extensions),
        required_mask=extension_mask(program.config.required_extensions),
        name=name if name[:1].isalpha() else f"model_{name}".rstrip("_"),
        is_header=path.suffix.lower() == ".h",
        tensors={"input": program.inputs, "output": (*program.outputs, *program.taps)},
        size_of=size_of,
        batch=program.batch,
        states=[] if is_language else state_fills(program),  # loading clears a cache
        constants_offset=constants_offset(program),
    )


def save_c_arrays(program: Program, path: PathSource) -> None:
    """Write `NAME.h` or `NAME.c`, which defines `NAME_program` for the C driver.

    For a language model it defines `NAME_model`, and the code and the weights go to `NAME.bin`.
    """
    program.require_one_chip("written as C")
    with Outputs() as staging:
        text = program_source(program, PurePath(path).name)
        staging.file(path).write_text(text, encoding="utf-8")
        if isinstance(program, LanguageProgram):
            code = program.image.code.ljust(constants_offset(program), b"\0")
            staging.file(PurePath(path).with_suffix(".bin")).write_bytes(
                code + program.image.constants
            )


def constants_offset(program: Program) -> int:
    """Where a language model's constants start in its `.bin` file, after its code."""
    size, config = len(program.image.code), program.config
    return size + -size % (config.burst_beats * config.alignment)


def state_fills(program: Program) -> list[tuple[int, int, int]]:
    """The runs of bytes that reset the states: each one's offset and size, and the little-endian
    word that, repeated, fills it."""
    fills = []
    for state in program.states:
        content = np.frombuffer(state.first_bytes(), np.uint8)
        words = np.resize(content, -(-content.size // 4) * 4).view("<u4")
        starts = [0, *(4 * (np.flatnonzero(np.diff(words)) + 1)).tolist()]
        for start, stop in itertools.pairwise([*starts, content.size]):
            fills.append((state.offset + start, stop - start, int(words[start // 4])))
    return fills


def size_of(binding: Binding) -> int:
    """The bytes that a tensor takes in the chip's memory."""
    return math.prod(binding.shape) * binding.memory_type.itemsize
