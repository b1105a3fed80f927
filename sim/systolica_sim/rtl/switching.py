"""Switching activity, counted in a waveform. It is a proxy for energy, and has no unit.

Signals are sampled once a cycle, before the clock's rising edge, so glitches do not count. Nor do
the clock, the words inside memories, or the nodes inside an operator such as a multiplier.

A waveform shows one net under many names: as a port, a field, a slice. It does not say which are
joined, so bits of different signals that toggle in exactly the same cycles are taken as one net.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from systolica_hdl.errors import SystolicaError

from ..waveforms import vcd

_SHELL = "shell"
_MEMORY_WORD = re.compile(r"\[\d+\]$")
_MAX_BUFFERED_CHANGES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Switching:
    """Bit toggles in `cycles` cycles, by block and by signal, the busiest first."""

    cycles: int
    blocks: dict[str, int]
    signals: dict[str, int] = field(repr=False)

    @property
    def toggles(self) -> int:
        return sum(self.blocks.values())

    @property
    def per_cycle(self) -> float:
        return self.toggles / self.cycles


class _Signal:
    """For each bit, its `toggles` and a `history` that is a digest of their cycles."""

    def __init__(self, path: tuple[str, ...], width: int) -> None:
        self.path, self.width = path, width
        self.changes: dict[int, bytes] = {}
        self.toggles, self.history = np.zeros((2, width), np.uint64)

    @property
    def block(self) -> str:
        """A child of the core, or else the AXI shell around it."""
        if self.path[0] != "core" or len(self.path) == 1:
            return _SHELL
        name = self.path[1] if len(self.path) > 2 else "sequencer"
        return "control" if name.endswith("_queue") or name in ("fetch", "sequencer") else name

    def count(self) -> None:
        """Count the toggles in `changes`. The last value stays, to be compared with the next."""
        if len(self.changes) < 2:
            return
        digits = b"".join([value.rjust(self.width, b"0") for value in self.changes.values()])
        bits = np.frombuffer(digits, np.uint8).reshape(-1, self.width) == ord("1")
        flips = bits[1:] != bits[:-1]
        self.toggles += flips.sum(0, np.uint64)
        self.history += _hash_cycles(np.fromiter(self.changes, np.uint64)[1:]) @ flips
        self.changes = dict([self.changes.popitem()])


def _hash_cycles(cycles: np.ndarray) -> np.ndarray:
    """A hash of each cycle number, so that different sets of cycles almost surely differ in sum."""
    for _ in range(3):
        cycles = (cycles ^ cycles >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return cycles


def _signals(header: vcd.Header) -> tuple[dict[bytes, _Signal], bytes | None]:
    """The chip's signals by their codes, each under its innermost name, and the clock's code."""
    signals: dict[bytes, _Signal] = {}
    clocks: list[bytes] = []
    for each in header.variables:
        if each.block is None or each.kind == "string" or _MEMORY_WORD.search(each.name):
            continue
        path = (*each.block, each.name)
        if each.name == "clk":
            clocks.append(each.code)
        elif each.code not in signals or len(path) > len(signals[each.code].path):
            signals[each.code] = _Signal(path, each.bits)
    return {c: s for c, s in signals.items() if c not in clocks}, next(iter(clocks), None)


def _time_steps(lines: Iterator[bytes]) -> Iterator[dict[bytes, bytes]]:
    """The values that change at each moment, by code."""
    values: dict[bytes, bytes] = {}
    for code, value in vcd.values(lines):
        if code:
            values[code] = value
        else:
            yield values
            values = {}
    yield values


def count_switching(waveform: str | PathLike[str]) -> Switching:
    """The activity in a VCD file that either simulator wrote, from its first cycle to its last."""
    cycle = buffered = 0
    signals, clock = _signals(header := vcd.read_header(Path(waveform)))
    with Path(waveform).open("rb") as lines:
        lines.seek(header.size)
        for values in _time_steps(lines) if clock else ():
            if values.get(clock or b"") == b"1":
                if buffered > _MAX_BUFFERED_CHANGES:
                    buffered = 0
                    for each in signals.values():
                        each.count()
                cycle += 1
            buffered += len(values)
            for code, value in values.items():
                if signal := signals.get(code):
                    signal.changes[cycle] = value
    if not cycle:
        raise SystolicaError(f"{waveform} shows no cycle of a chip; write one with --vcd")

    nets: Counter[int] = Counter()
    blocks: Counter[str] = Counter()
    named: Counter[str] = Counter()
    for signal in sorted(signals.values(), key=lambda signal: (-len(signal.path), signal.path)):
        signal.count()
        # Bits of one signal are distinct nets, however alike they behave.
        own: Counter[int] = Counter()
        for history, toggles in zip(signal.history.tolist(), signal.toggles.tolist(), strict=True):
            own[history] += 1
            if toggles and own[history] > nets[history]:
                nets[history] += 1
                blocks[signal.block] += toggles
                named[".".join(signal.path)] += toggles
    return Switching(
        cycles=cycle, blocks=dict(blocks.most_common()), signals=dict(named.most_common())
    )
