"""A cache on disk for files that are slow to make, such as Verilog and Verilator's builds."""

import glob
import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
from filelock import FileLock

import systolica_hdl


def cache_directory() -> Path:
    return Path(os.environ.get("SYSTOLICA_CACHE") or platformdirs.user_cache_dir("systolica"))


def cached(name: str, key: object, make: Callable[[Path], Path]) -> Path:
    """The file for `key`, which `make` builds in a scratch directory if it is not there yet.

    A file appears whole or not at all, and two processes that want it build it once. Its name has
    a digest of its contents, so one that was damaged since is built again.
    """
    folder, key_digest = cache_directory(), _digest(repr(key).encode())

    def path_for(file: Path) -> Path:
        return folder / f"{key_digest}-{_digest(file.read_bytes())}-{name}"

    def candidates() -> list[Path]:
        return list(folder.glob(f"{key_digest}-*-{glob.escape(name)}"))

    def find_intact() -> Path | None:
        for path in candidates():
            with suppress(OSError):  # it is unreadable, or another process has just removed it
                if path == path_for(path):
                    return path
        return None

    if path := find_intact():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{key_digest}-{name}.lock"):
        if path := find_intact():
            return path
        for damaged in candidates():
            damaged.unlink()
        with TemporaryDirectory(prefix="systolica-") as scratch:
            made = make(Path(scratch))
            with TemporaryDirectory(dir=folder) as staging:  # where a rename is atomic
                return Path(shutil.copy(made, staging)).replace(path_for(made))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def cached_text(name: str, key: object, make: Callable[[], str]) -> str:
    """Text that the hardware's source generates, made again when that source changes."""

    def write(scratch: Path) -> Path:
        (scratch / name).write_text(make(), encoding="utf-8")
        return scratch / name

    return cached(name, (key, _hardware_digest()), write).read_text(encoding="utf-8")


@cache
def _hardware_digest() -> str:
    """A digest of all that the generated Verilog depends on: our source and Amaranth's version."""
    digest = hashlib.sha256(metadata.version("amaranth").encode())
    for path in sorted(Path(systolica_hdl.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".v"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
