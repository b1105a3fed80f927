"""The parts of the manual that derive from the source. `make docs` writes them again.

A part stands between `<!-- generated: NAME ARGUMENT ... -->` and `<!-- end -->`.
"""

import ast
import re
import textwrap
from pathlib import Path
from typing import Any

from . import blocks, one_matrix, tables

PAGES = sorted(Path(__file__).parents[1].rglob("*.md"))

_PART = re.compile(r"(<!-- generated: (\w+)(.*?)-->\n)(.*?)(<!-- end -->)", re.DOTALL)


def _source(path: str, name: str) -> str:
    """A function, a class or a `Class.method` of the project, with its decorators."""
    text = (Path(__file__).parents[2] / path).read_text(encoding="utf-8")
    found: Any = ast.parse(text)
    for part in name.split("."):
        (found,) = (node for node in found.body if getattr(node, "name", None) == part)
    first = min(node.lineno for node in (found, *found.decorator_list))
    lines = "\n".join(text.splitlines()[first - 1 : found.end_lineno])
    return f"```python untested\n{textwrap.dedent(lines)}\n```"


def regenerate(page: str) -> str:
    def part(match: re.Match[str]) -> str:
        opening, name, arguments, old, closing = match.groups()
        if name == "ports":
            text = blocks.ports(*arguments.split(), old)
        elif name == "source":
            text = _source(*arguments.split())
        elif name == "timing":
            text = blocks.timing(*arguments.split())
        else:
            text = (tables.TABLES | one_matrix.PARTS)[name]()
        return f"{opening}{text}\n{closing}"

    return _PART.sub(part, page)
