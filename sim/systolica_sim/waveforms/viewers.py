"""The files that set up a waveform's viewers.

`NAME.gtkw` for GTKWave and `NAME.sucl` for Surfer open on the systolic wave. `NAME.all.gtkw` has
every block's signals.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from vcd.gtkw import GTKWSave

from .vcd import NAMES_SCOPE, Header, Variable

CORNER = 4
"""The rows and the columns of cells that the first view has."""
CYCLES_IN_VIEW = 32
_PIXELS_IN_VIEW = 1200
_CELL_REGISTERS = {"value": "activation", "weight_in_use": "weight", "total": "sum"}
_FIRST_ARRAY_CELL = re.compile(r"core\.matrix\.array0?\.grid(?:\.subgrid_0_0)*\.cell_(\d+)_(\d+)")
_BLOCK_DEPTH = 3
_INTERNAL = re.compile(r"[$\\]|_\d+$|^(clk|rst)$")


class _Row(NamedTuple):
    variable: Variable
    label: str
    is_number: bool = False


def write_views(waveform: Path, header: Header, start: int, period: float) -> None:
    """The first view shows some cycles from time `start` on."""
    groups, shown = _wave(header), range(start, start + round(CYCLES_IN_VIEW * period))
    with _save_file(waveform, ".gtkw") as save:
        # GTKWave shows about 2^-zoom units of time on 200 pixels.
        save.timestart(shown.start)
        save.zoom_markers(-math.log2(len(shown) * 200 / _PIXELS_IN_VIEW))
        for title, rows in groups.items():
            with save.group(title):
                for variable, label, is_number in rows:
                    datafmt = "signed" if is_number else "hex"
                    save.trace(_gtkwave_name(variable), alias=label, datafmt=datafmt)
    with _save_file(waveform, ".all.gtkw") as save:
        for block, variables in sorted(_by_block(header).items()):
            with save.group(".".join(block) or "chip", closed=bool(block)):
                for variable in variables:
                    save.trace(_gtkwave_name(variable))
    commands = [*_surfer_commands(groups), f"zoom_to {shown.start} {shown.stop}"]
    waveform.with_suffix(".sucl").write_text("\n".join(commands) + "\n", encoding="utf-8")


def _wave(header: Header) -> dict[str, list[_Row]]:
    """What runs, and then the array's corner. Each row of cells lags the one above by a cycle."""
    clocks = [each for each in header.variables if each.block == () and each.name == "clk"]
    named = [each for each in header.variables if each.scopes == (NAMES_SCOPE,)]
    groups = {"What runs": [_Row(each, each.name) for each in (*clocks[:1], *named)]}
    registers = {}
    for each in header.variables:
        if cell := _FIRST_ARRAY_CELL.fullmatch(".".join(each.block or ())):
            registers[int(cell[2]), int(cell[1]), each.name] = each
    for column in range(CORNER):
        groups[f"Column {column}"] = [
            _Row(registers[column, row, name], f"row_{row}_{label}", is_number=True)
            for row in range(CORNER)
            for name, label in _CELL_REGISTERS.items()
            if (column, row, name) in registers
        ]
    return {title: rows for title, rows in groups.items() if rows}


def _by_block(header: Header) -> dict[tuple[str, ...], list[Variable]]:
    groups: dict[tuple[str, ...], list[Variable]] = defaultdict(list)
    for each in header.variables:
        is_shallow = each.block is not None and len(each.block) <= _BLOCK_DEPTH
        if each.scopes == (NAMES_SCOPE,) or (each.name == "clk" and each.block == ()):
            groups[()].append(each)
        elif is_shallow and not _INTERNAL.search(each.name):
            groups[each.block or ()].append(each)
    return groups


@contextmanager
def _save_file(waveform: Path, suffix: str) -> Iterator[GTKWSave]:
    path = waveform.with_suffix(suffix)
    with path.open("w", encoding="utf-8") as file:
        save = GTKWSave(file)
        save.dumpfile(waveform.name, abspath=False)
        save.savefile(path.name, abspath=False)
        yield save


def _gtkwave_name(variable: Variable) -> str:
    return variable.path + (f"[{variable.bits - 1}:0]" if variable.bits > 1 else "")


def _surfer_commands(groups: dict[str, list[_Row]]) -> Iterator[str]:
    """Surfer addresses a row by its number, in hexadecimal digits that are written a to p."""
    digits, number = str.maketrans("0123456789abcdef", "abcdefghijklmnop"), 0
    for title, rows in groups.items():
        yield f"divider_add {title.replace(' ', '_')}"
        number += 1
        for variable, label, is_number in rows:
            yield f"variable_add {variable.path}"
            yield f"item_focus {f'{number:x}'.translate(digits)}"
            yield f"item_rename {label}"
            yield from ["item_set_format Signed"] * is_number
            yield "item_unfocus"
            number += 1
