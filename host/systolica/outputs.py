"""Output files that appear whole, and all together, or not at all."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Self

from systolica_hdl.errors import SystolicaError

PathSource = str | PathLike[str]


class Outputs:
    """Hands out paths to write to, and moves them into place if its `with` block succeeds.

    Ask for them before the work starts, so that a bad destination is reported at once.
    `inputs` are files that must not be overwritten.
    """

    def __init__(self, inputs: Iterable[PathSource] = ()) -> None:
        self._taken = {Path(path).resolve(): "an input" for path in inputs}
        self._moves: list[tuple[Path, Path]] = []
        self._cleanup = contextlib.ExitStack()

    def file(self, path: PathSource) -> Path:
        target = self.claim(path)
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe
            return Path(path)
        return self._stage(path, target.parent, target.parent) / target.name

    def folder(self, path: PathSource) -> Path:
        """A folder whose files will be added to `path`, which is made if need be."""
        target = Path(path).resolve()
        return self._stage(path, next(p for p in (target, *target.parents) if p.exists()), target)

    def claim(self, path: PathSource) -> Path:
        """Check a destination that something else will write."""
        target = Path(path).resolve()
        if target in self._taken:
            raise SystolicaError(f"cannot write {path}: it is also {self._taken[target]}")
        if target.is_dir():
            raise SystolicaError(f"cannot write {path}: it is a folder; name a file")
        if not target.parent.is_dir():
            raise SystolicaError(f"cannot write {path}: there is no folder {Path(path).parent}")
        self._taken[target] = "another output"
        return target

    def _stage(self, path: PathSource, near: Path, target: Path) -> Path:
        # On the destination's own file system, where a rename is atomic.
        try:
            scratch = tempfile.TemporaryDirectory(prefix=".systolica-", dir=near)
        except OSError as error:
            raise SystolicaError(f"cannot write {path}: {error.strerror}") from error
        self._moves.append((staged := Path(self._cleanup.enter_context(scratch)), target))
        return staged

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            for staged, target in () if failure else self._moves:
                for file in [path for path in staged.rglob("*") if path.is_file()]:
                    destination = target / file.relative_to(staged)
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    file.replace(destination)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other runs out of a folder that a long job works in."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise SystolicaError(
            f"another run is writing to {folder}; wait, or name another folder"
        ) from None
    with held:
        yield
