"""The parts of the manual that derive from the source. `make docs` writes them again.

A part stands between `<!-- generated: NAME ARGUMENT ... -->` and `<!-- end -->`.
"""

import ast
import re
from pathlib import Path

from . import blocks, tables

PAGES = sorted(Path(__file__).parents[1].rglob("*.md"))

_PART = re.compile(r"(<!-- generated: (\w+)(.*?)-->\n)(.*?)(<!-- end -->)", re.DOTALL)


def _source(path: str, name: str) -> str:
    """A function or a class of the project, with its decorators."""
    text = (Path(__file__).parents[2] / path).read_text(encoding="utf-8")
    (found,) = (node for node in ast.parse(text).body if getattr(node, "name", None) == name)
    first = min(node.lineno for node in (found, *found.decorator_list))
    return "\n".join(
        ["```python untested", *text.splitlines()[first - 1 : found.end_lineno], "```"]
    )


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
            text = tables.TABLES[name]()
        return f"{opening}{text}\n{closing}"

    return _PART.sub(part, page)
