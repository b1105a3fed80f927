"""The syntax of assembly: `name argument key=value key=value,value  # comment`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from systolica_hdl.errors import SystolicaError

LINE_WIDTH = 100
EMPTY = "()"

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|#.*|[=,"\\]|[^\s=,#"\\]+')


@dataclass
class Statement:
    """A parsed line, with lower-case name and keys. A value lists its comma-separated items."""

    name: str
    arguments: list[list[str]] = field(default_factory=list)
    keys: dict[str, list[str]] = field(default_factory=dict)


def logical_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number of each statement's first line, and its tokens."""
    tokens: list[str] = []
    first = 0
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        first = first if tokens else number
        tokens += [token for token in _TOKEN.findall(line) if not token.startswith("#")]
        if tokens[-1:] == ["\\"]:
            tokens.pop()
        elif tokens:
            yield first, tokens
            tokens = []


def parse(tokens: list[str]) -> Statement:
    statement = Statement(tokens[0].lower())
    rest = tokens[:0:-1]

    def word() -> str:
        if not rest or rest[-1] in ("=", ",", '"', "\\"):
            found = repr(rest[-1]) if rest else "the end of the line"
            raise SystolicaError(f"expected a value, and found {found}")
        return rest.pop()

    while rest:
        key = None
        if rest[-2:-1] == ["="]:
            key = word().lower()
            rest.pop()
        if rest[-2:-1] == ["="]:
            raise SystolicaError(f"{key} has no value")
        items = [word()]
        while rest[-1:] == [","]:
            rest.pop()
            items.append(word())
        if key is None:
            statement.arguments.append(items)
        elif key in statement.keys:
            raise SystolicaError(f"{key} is given twice")
        else:
            statement.keys[key] = items
    return statement


def spell(value: object) -> str:
    """A value as assembly text."""
    match value:
        case IntEnum():
            return value.name.lower()
        case bool():
            return str(value).lower()
        case tuple():
            return ",".join(map(spell, value)) or EMPTY
        case str() if not re.fullmatch(r"[\w./:;-]+", value):
            return json.dumps(value)
    return str(value)


def wrap(words: list[str]) -> str:
    """One statement, continued over as many lines as it needs."""
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) + 3 > LINE_WIDTH:
            lines.append("   ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)
