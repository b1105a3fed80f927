"""Reading the files that users bring."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from .errors import SystolicaError

MAX_TEXT_BYTES = 1 << 28


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[None]:
    """Puts a file's name in front of whatever goes wrong with it."""
    try:
        yield
    except OSError as error:
        raise SystolicaError(f"cannot read {path}: {error.strerror or error}") from error
    except SystolicaError as error:
        raise SystolicaError(f"{path}: {error}") from error


def read_bytes(path: str | PathLike[str], limit: int) -> bytes:
    """A file, or a pipe, of at most `limit` bytes."""
    with Path(path).open("rb") as file:
        size = Path(path).stat().st_size
        if size > limit or len(data := file.read(size or limit + 1)) > limit:
            raise SystolicaError(f"it is larger than the limit of {limit >> 20:,} MiB")
    return data


def read_text(path: str | PathLike[str], limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, with or without a byte-order mark, and with any line endings."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), "utf-8-sig").read()
    except UnicodeError as error:
        raise SystolicaError("it is not UTF-8 text; save it as that") from error
