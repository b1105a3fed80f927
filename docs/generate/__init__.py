"""The parts of the manual that derive from the source. `make docs` writes them again.

A part stands between `<!-- generated: NAME ARGUMENT ... -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from . import blocks, tables

PAGES = sorted(Path(__file__).parents[1].rglob("*.md"))

_PART = re.compile(r"(<!-- generated: (\w+)(.*?)-->\n)(.*?)(<!-- end -->)", re.DOTALL)


def regenerate(page: str) -> str:
    def part(match: re.Match[str]) -> str:
        opening, name, arguments, old, closing = match.groups()
        if name == "ports":
            text = blocks.ports(*arguments.split(), old)
        elif name == "timing":
            text = blocks.timing(*arguments.split())
        else:
            text = tables.TABLES[name]()
        return f"{opening}{text}\n{closing}"

    return _PART.sub(part, page)
