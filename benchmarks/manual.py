"""Writes a benchmark's tables into the manual.

A table there that follows `<!-- measured: NAME -->` is replaced by the one with the same header
that the benchmark NAME has printed.
"""

import re
from pathlib import Path

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
_TABLE = r"(?:\|.*\n)+"
MEASURED = re.compile(rf"<!-- measured: (\w+) -->\n({_TABLE})")


def _header(table):
    return tuple(cell.strip() for cell in table.partition("\n")[0].split("|"))


def write_figures(name, output, pages=PAGES):
    """Returns the headers of the benchmark's tables in the manual that `output` lacks."""
    printed = {_header(table): table for table in re.findall(f"(?m)^{_TABLE}", output)}
    missing = []

    def current(found):
        if found[1] != name:
            return found[0]
        if table := printed.get(_header(found[2])):
            return found[0].replace(found[2], table)
        missing.append(found[2].partition("\n")[0])
        return found[0]

    for page in pages:
        old = page.read_text(encoding="utf-8")
        if (new := MEASURED.sub(current, old)) != old:
            page.write_text(new, encoding="utf-8")
    return missing
