"""Files that are slow to make, kept between runs."""

import hashlib
import os
import shutil
from collections.abc import Callable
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

    A file appears whole or not at all, and two processes that want it build it once.
    """
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    path = cache_directory() / f"{digest}-{name}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), TemporaryDirectory(prefix="systolica-") as scratch:
            if not path.exists():
                made = make(Path(scratch))
                with TemporaryDirectory(dir=path.parent) as beside:  # where a rename is atomic
                    Path(shutil.copy(made, beside)).replace(path)
    return path


def cached_text(name: str, key: object, make: Callable[[], str]) -> str:
    """Text that the hardware's source generates, made again when that source changes."""

    def write(scratch: Path) -> Path:
        (scratch / name).write_text(make(), encoding="utf-8")
        return scratch / name

    return cached(name, (key, _hardware_source()), write).read_text(encoding="utf-8")


@cache
def _hardware_source() -> str:
    digest = hashlib.sha256(metadata.version("amaranth").encode())
    for path in sorted(Path(systolica_hdl.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".v"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
