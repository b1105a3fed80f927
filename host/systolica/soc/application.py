"""The example firmware for one model: its sources, its binary, and the records that it leaves."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import read_text, reading
from systolica_sim.device import Counters

from ..files.outputs import PathSource
from ..handoff.firmware import driver_files, program_source
from ..handoff.rendering import render
from ..runtime.program import Program
from .firmware import SOURCES, compile_firmware
from .system import Files, within, write_files

_CODE_BYTES = 1 << 16
"""More than the driver and the example take."""
_MAX_SOURCE_BYTES = 1 << 28


def _whole_words(size: int) -> int:
    return size + -size % 4


@dataclass(frozen=True, kw_only=True)
class Application:
    """A program, and the input segments of its recorded `frames`. `main` replaces `listen.c`."""

    program: Program
    frames: list[bytes]
    carry_state: bool
    max_cycles: int
    main: PathSource | None = None

    def require_room(self, dram_bytes: int) -> None:
        image = self.program.image
        needed = _CODE_BYTES + len(image.code) + len(image.constants) + image.work_bytes
        needed += (len(self.frames) + 1) * (_whole_words(image.input_bytes) + self._record.itemsize)
        if needed > dram_bytes:
            raise SystolicaError(
                f"the model and {len(self.frames)} runs' inputs and outputs need {needed:,} bytes, "
                f"and the board has {dram_bytes:,}; give fewer examples, or a smaller model"
            )

    def sources(self) -> Files:
        with reading(main := Path(self.main or SOURCES / "listen.c")):
            text = read_text(main, _MAX_SOURCE_BYTES)
        frame_bytes = _whole_words(self.program.image.input_bytes)
        recording = render(
            "recording.h",
            recording=b"".join(frame.ljust(frame_bytes, b"\0") for frame in self.frames),
            frames=len(self.frames),
            frame_bytes=frame_bytes,
            carry_state=self.carry_state,
            max_cycles=self.max_cycles,
        )
        model = program_source(self.program, "model.h")
        own = {"main.c": text, "model.h": model, "recording.h": recording}
        return own | driver_files(self.program.target)

    def build(self, sources: Files, system: Files, folder: Path) -> bytes:
        """The firmware's binary. Its sources and the system's headers are left in `folder`."""
        write_files({**sources, **within(system, "include")}, folder)
        return compile_firmware([folder / "main.c", folder / "systolica.c"], folder)

    @property
    def _record(self) -> np.dtype:
        """`struct record` of `listen.c`."""
        output = ("output", "u1", (_whole_words(self.program.image.output_bytes),))
        return np.dtype([("counters", "<u4", (len(fields(Counters)),)), output])

    def records(self, memory: bytes) -> tuple[Counters, list[bytes]]:
        """The first run's counters and each run's output segment, from the bytes of `records`."""
        records = np.frombuffer(memory, self._record, len(self.frames))
        names = (field.name for field in fields(Counters))
        counters = Counters(**dict(zip(names, records["counters"][0].tolist(), strict=True)))
        return counters, [output.tobytes() for output in records["output"]]
