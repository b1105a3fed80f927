"""Reading the files that users bring."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path

from .errors import SystolicaError

MAX_TEXT_BYTES = 1 << 28

PathSource = str | PathLike[str]

read_listener: ContextVar[Callable[[PathSource], None]] = ContextVar("read_listener")
"""Told of each user's file before it is read, so that no output replaces it."""


def announce_read(path: PathSource) -> None:
    if listener := read_listener.get(None):
        listener(path)


def explain(error: OSError) -> str:
    """The cause, without the file's name."""
    if error.errno == errno.ELOOP:
        return "its symbolic links form a loop; mend the link, or name another path"
    return error.strerror or str(error)


@contextmanager
def reading(path: PathSource) -> Iterator[None]:
    """Announces that a file is read, and puts its name in front of whatever goes wrong with it."""
    announce_read(path)
    try:
        yield
    except OSError as error:
        raise SystolicaError(f"cannot read {path}: {explain(error)}") from error
    except SystolicaError as error:
        raise SystolicaError(f"{path}: {error}") from error


def read_bytes(path: PathSource, limit: int) -> bytes:
    """A file, or a pipe, of at most `limit` bytes."""
    with Path(path).open("rb") as file:
        size = Path(path).stat().st_size
        if size > limit or len(data := file.read(size or limit + 1)) > limit:
            raise SystolicaError(f"it is larger than the limit of {limit >> 20:,} MiB")
    return data


def read_text(path: PathSource, limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, with or without a byte-order mark, and with any line endings."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), "utf-8-sig").read()
    except UnicodeError as error:
        raise SystolicaError("it is not UTF-8 text; save it as that") from error
