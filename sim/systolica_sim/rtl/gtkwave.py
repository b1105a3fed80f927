"""A GTKWave save file that groups a waveform's signals by block."""

import re
from collections import defaultdict
from pathlib import Path

from vcd.gtkw import GTKWSave

_TOP = ("top", "systolica")
_BLOCK_DEPTH = 3
_INTERNAL = re.compile(r"[$\\]|_\d+$|^(clk|rst)$")


def write_save_file(waveform: Path) -> Path:
    """Write the `.gtkw` beside `waveform`: the chip's ports, then a closed group for each block."""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    scopes: list[str] = []
    # pyvcd's reader refuses some names that the simulators write, and each declaration is a line.
    with waveform.open(encoding="utf-8") as file:
        for line in file:
            match line.split():
                case ["$scope", _, name, *_]:
                    scopes.append(name)
                case ["$upscope", *_]:
                    scopes.pop()
                case ["$var", _, size, _, name, *_] if len(scopes) > 1 and scopes[1] in _TOP:
                    block = tuple(scopes[2:])
                    bits = "" if size == "1" else f"[{int(size) - 1}:0]"
                    wanted = len(block) <= _BLOCK_DEPTH and not _INTERNAL.search(name)
                    if wanted or (name == "clk" and not block):
                        groups[block].append(".".join([*scopes, name + bits]))
                case ["$enddefinitions", *_]:
                    break

    path = waveform.with_suffix(".gtkw")
    with path.open("w", encoding="utf-8") as file:
        save = GTKWSave(file)
        save.dumpfile(waveform.name, abspath=False)
        save.savefile(path.name, abspath=False)
        for block, signals in sorted(groups.items()):
            with save.group(".".join(block) or "chip", closed=bool(block)):
                for signal in signals:
                    save.trace(signal)
    return path
