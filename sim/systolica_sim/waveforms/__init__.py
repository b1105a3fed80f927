"""Waveforms for people to read.

A simulator writes a plain VCD file. `Waveform.finish` cuts that to the wanted cycles, adds signals
that name the instructions and the stalls, and writes the files that set up the viewers.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from systolica_hdl.errors import require_extra
from systolica_hdl.isa import Engine
from systolica_hdl.isa.instructions import ENGINE_INSTRUCTIONS

from ..device import MAX_CYCLES, Trace
from ..stalls import intervals, state_in_words
from . import vcd, viewers

LayerNames = Mapping[Engine, Sequence[str]]
"""For each instruction that an engine runs, the layer that it belongs to."""


class RecordedRun(NamedTuple):
    """A run of `cycles`, whose cycle 0 was the simulator's `first_tick`."""

    first_tick: int
    cycles: int
    trace: Trace


@dataclass(frozen=True)
class Waveform:
    """A file to write: FST if its name ends so, and else VCD.

    With `cycles`, it holds only those of the first run. `layers` has an item for each chip.
    """

    path: Path
    cycles: range | None = None
    layers: Sequence[LayerNames] = ()

    @classmethod
    def of(cls, wanted: "WaveformSource") -> "Waveform":
        return wanted if isinstance(wanted, Waveform) else cls(Path(wanted))

    def __post_init__(self) -> None:
        if self.is_fst:
            require_extra("fst", "an FST waveform", "pylibfst")

    @property
    def is_fst(self) -> bool:
        return self.path.suffix.lower() == ".fst"

    @property
    def raw_path(self) -> Path:
        """Where the simulator writes."""
        return self.path.with_name(f"{self.path.name}.raw.vcd") if self.is_fst else self.path

    @property
    def dumped_cycles(self) -> range | None:
        """What a simulator must not leave out. The clock edge that begins a cycle belongs to the
        tick before it."""
        return self.cycles and range(self.cycles.start - 1, min(self.cycles.stop, MAX_CYCLES))

    def for_chip(self, chip: int) -> "Waveform":
        """Chip 0's goes to `path`, and each other's beside it, with its number in the name."""
        path = self.path.with_stem(f"{self.path.stem}.chip{chip}") if chip else self.path
        return replace(self, path=path, layers=self.layers[chip : chip + 1])

    def finish(self, runs: Sequence[RecordedRun], period_seconds: float) -> None:
        """A pipe or a device has had the simulator's own output, and gets no more."""
        if not self.raw_path.is_file():
            return
        header = vcd.read_header(self.raw_path)
        period = period_seconds / header.seconds_per_unit

        def time_of(run: RecordedRun, cycle: int) -> int:
            """Just before the rising edge that begins the cycle, whichever way that was rounded."""
            return max(int((run.first_tick + cycle - 0.75) * period), 0)

        runs, window = runs[:1] if self.cycles else runs, None
        if self.cycles and runs:
            window = range(time_of(runs[0], self.cycles.start), time_of(runs[0], self.cycles.stop))
        changes = [
            vcd.Change(time_of(run, cycle), name, text)
            for run in runs
            for cycle, name, text in self._labels(run)
        ]
        named = self.raw_path.with_name(f"{self.raw_path.name}.named")
        vcd.rewrite(self.raw_path, named, sorted(changes, key=lambda c: c.time), window)
        named.replace(self.raw_path)

        header, earliest = vcd.read_header(self.raw_path), window.start if window else 0
        active = (c.time for c in changes if c.text == "active" and c.time >= earliest)
        viewers.write_views(self.path, header, next(active, earliest), period)
        if self.is_fst:
            from .fst import convert

            convert(self.raw_path, self.path)
            self.raw_path.unlink()

    def _labels(self, run: RecordedRun) -> Iterator[tuple[int, str, str]]:
        """Each cycle in which a named signal changes, with the signal and its new text."""
        shown = self.cycles or range(run.cycles)
        for cycle in range(shown.start, min(shown.stop, run.cycles)):
            yield cycle, "cycle", str(cycle)
        for start, _, state in intervals(run.trace, run.cycles).merged():
            yield start, "array", state_in_words(state)
        for engine, starts in run.trace.started.items():
            name, layers = (
                engine.name.lower(),
                self.layers[0].get(engine, ()) if self.layers else (),
            )
            yield 0, name, "-"
            # Instructions overlap, so each shows until it retires or the next one starts.
            times = zip_longest(starts, run.trace.retired[engine], starts[1:], fillvalue=MAX_CYCLES)
            for index, (started, retired, next_started) in enumerate(times):
                layer = f"@{_plain(layers[index])}" if index < len(layers) else ""
                yield started, name, f"{ENGINE_INSTRUCTIONS[engine].mnemonic}#{index}{layer}"
                if retired < next_started:
                    yield retired, name, "-"


def _plain(name: str) -> str:
    """The end of a user's name, in the characters that every viewer takes."""
    return re.sub(r"[^\w./:-]", "_", name, flags=re.ASCII)[-48:]


WaveformSource = Waveform | str | PathLike[str]
