"""Mapping Verilog to an FPGA's cells, and counting them by block."""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path

from .multipliers import absorb_registers
from .targets import RESOURCES, Target
from .tools import run_tool

NETLIST = "netlist.json"

Usage = dict[str, float]

_BLOCKS = re.compile(
    r"core(_(load|store|weight_fetch|vector|buffer|accumulators|matrix(_array)?))?$"
)
_REPEATED = re.compile(r"systolica_(lane|cell)(_\d+)+$")


def map_design(source: Path, top: str, target: Target, *, extra: str = "") -> dict[str, Usage]:
    """Write `NETLIST` beside `source`, and return each block's usage without its sub-blocks.

    The blocks are not flattened, so their counts are exact and add up to the total. Neither are
    the array's cells and the vector lanes, so Yosys maps each of those only once.
    """
    modules = re.findall(r"^module (\w+)", source.read_text("utf-8"), re.M)
    kept = [name for name in modules if _BLOCKS.search(name) or _REPEATED.match(name)]
    script = [
        f"read_verilog {source.name}",
        *(f"setattr -mod -set keep_hierarchy 1 {name}" for name in kept),
        target.script.format(top=top),
        f"write_json {NETLIST}",
        extra,
    ]
    (source.parent / "map.ys").write_text("\n".join(script), encoding="utf-8")
    run_tool("yosys", "-s", "map.ys", folder=source.parent)
    design = json.loads((source.parent / NETLIST).read_bytes())
    netlist = design["modules"]
    if target.routed:
        for module in netlist.values():
            absorb_registers(module)
        (source.parent / NETLIST).write_text(json.dumps(design), encoding="utf-8")
    blocks: dict[str, Usage] = {}

    @cache
    def cells(module: str) -> Counter[str]:
        return Counter(cell["type"] for cell in netlist[module]["cells"].values())

    def count(module: str, block: str, times: int) -> None:
        if found := _BLOCKS.search(module):
            block = found[1][1:].replace("matrix_", "matrix.") if found[1] else "control"
        usage = blocks.setdefault(block, dict.fromkeys(RESOURCES, 0))
        for kind, number in cells(module).items():
            if kind in kept:
                count(kind, block, times * number)
            for pattern, (resource, amount) in target.costs.items():
                usage[resource] += times * number * amount if re.fullmatch(pattern, kind) else 0

    count(top, "shell and board" if target.board else "shell", 1)
    return blocks
