"""Reading and rewriting the VCD files that the two simulators write.

They have a declaration or a value on each line, so lines are all the parsing that it takes. pyvcd's
reader refuses some of their names, and is too slow for a large file.
"""

import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

NAMES_SCOPE = "by_name"
"""The scope of the signals that hold text."""
_CHIP_SCOPES = ("top", "systolica")
_EXPONENTS = {"s": 0, "ms": -3, "us": -6, "ns": -9, "ps": -12, "fs": -15}
_TIME = re.compile(rb"\n#(\d+)")


class Variable(NamedTuple):
    scopes: tuple[str, ...]
    name: str
    kind: str
    bits: int
    code: bytes

    @property
    def block(self) -> tuple[str, ...] | None:
        """Its scopes inside the chip, or None if it lies outside."""
        return self.scopes[2:] if self.scopes[1:2] and self.scopes[1] in _CHIP_SCOPES else None

    @property
    def path(self) -> str:
        return ".".join((*self.scopes, self.name))


class Header(NamedTuple):
    """A unit of time is 10 to the `exponent` seconds. `size` counts the declarations' bytes."""

    variables: list[Variable]
    exponent: int
    size: int

    @property
    def seconds_per_unit(self) -> float:
        return 10.0**self.exponent


class Change(NamedTuple):
    """The signal called `name` takes the value `text`, at the first moment from `time` on."""

    time: int
    name: str
    text: str


def read_header(path: Path) -> Header:
    variables, scopes, exponent, size = [], list[str](), -12, 0
    with path.open("rb") as lines:
        for line in lines:
            match line.decode(errors="replace").split():
                case ["$timescale", *words] if found := re.match(r"(10*)(.?s)", "".join(words)):
                    exponent = len(found[1]) - 1 + _EXPONENTS[found[2]]
                case ["$scope", _, name, *_]:
                    scopes.append(name)
                case ["$upscope", *_]:
                    del scopes[-1:]
                case ["$var", kind, bits, code, name, *_]:
                    variables.append(Variable(tuple(scopes), name, kind, int(bits), code.encode()))
                case ["$enddefinitions", *_]:
                    break
            size += len(line)
    return Header(variables, exponent, size)


def values(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The code and the value in each line that has one. A time has the code `b""`."""
    for line in lines:
        match line[:1]:
            case b"b" | b"s":
                value, _, code = line[1:].rstrip().rpartition(b" ")
                yield code, value
            case b"0" | b"1" | b"x" | b"z" as value:
                yield line[1:].rstrip(), value
            case b"#":
                yield b"", line[1:]


def rewrite(source: Path, target: Path, changes: Sequence[Change], window: range | None) -> None:
    """Copy the times in `window`, or all, and add signals with these `changes`, in time order."""
    # No simulator's codes are as long as these.
    codes = {change.name: b"name:" + change.name.encode() for change in changes}
    size = read_header(source).size
    with source.open("rb") as file, target.open("wb") as out:
        out.write(file.read(size))
        out.write(b"$scope module %s $end\n" % NAMES_SCOPE.encode())
        for name, code in codes.items():
            out.write(b"$var string 1 %s %s $end\n" % (code, name.encode()))
        out.write(b"$upscope $end\n$enddefinitions $end")
        if size < source.stat().st_size:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                lines = (
                    (time, b"\ns%s %s" % (value.replace(" ", "_").encode(), codes[name]))
                    for time, name, value in changes
                )
                _copy_moments(text, size, out, lines, window)
        out.write(b"\n")


def _moments(text: mmap.mmap, start: int) -> Iterator[tuple[int, bytes]]:
    """Each time, with its lines of values. Each line has its line break in front."""
    time = None
    for found in _TIME.finditer(text, start):
        if time is not None:
            yield time, text[start : found.start()]
        time, start = int(found[1]), found.end()
    if time is not None:
        yield time, text[start:].rstrip()


def _copy_moments(
    text: mmap.mmap,
    start: int,
    out: BinaryIO,
    added: Iterator[tuple[int, bytes]],
    window: range | None,
) -> None:
    """The window's first moment also gets the last value that each signal had before it."""
    earlier: dict[bytes, bytes] = {}
    upcoming = next(added, None)
    for time, lines in _moments(text, start):
        while upcoming and upcoming[0] <= time:
            lines, upcoming = lines + upcoming[1], next(added, None)
        if window and time >= window.stop:
            return
        if window and (time < window.start or earlier):
            earlier |= {code: line for line in lines.split(b"\n") for code, _ in values([line])}
            if time < window.start:
                continue
            lines, earlier = b"".join(b"\n" + line for line in earlier.values()), {}
        out.write(b"\n#%d%s" % (time, lines))
