"""Atomic output files: a command writes all of them whole or none, and never over an input."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import PathSource, explain, read_listener

_SCRATCH_PREFIX = ".systolica-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_Identity = tuple[int, int] | Path
_Failures = tuple[type[BaseException], ...]

_enclosing: ContextVar["Outputs | None"] = ContextVar("enclosing", default=None)


@dataclass(frozen=True)
class _Stage:
    """A scratch folder whose files will be moved to the folder `destination`."""

    scratch: Path
    destination: Path
    kept_after: _Failures = ()


class Outputs:
    """Hands out paths to write to, and moves them into place if its `with` block succeeds.

    Ask for them before the work starts, so that a bad destination is reported at once. No output
    may be a file that is read within the block or an enclosing one, under any name, nor one of
    `inputs`. Readers make themselves known through `systolica_hdl.files.reading`.
    """

    def __init__(self, inputs: Iterable[PathSource] = ()) -> None:
        self._outer = _enclosing.get()
        self._inputs: dict[_Identity, PathSource] = self._outer._inputs if self._outer else {}
        self._claimed: dict[_Identity, PathSource] = {}
        self._stages: list[_Stage] = []
        self._cleanup = ExitStack()
        for path in inputs:
            self._protect(path)

    def file(self, path: PathSource, *, kept_after: _Failures = ()) -> Path:
        """Where to write `path`. It is discarded after any failure but those in `kept_after`."""
        target = self.claim(path)
        if _is_stream(Path(path)) or target.parent.name.startswith(_SCRATCH_PREFIX):
            return Path(path)  # a device or a pipe, or a file that the caller has staged
        with _writing(path):
            self._stages.append(_Stage(self._scratch(target.parent), target.parent, kept_after))
        return self._stages[-1].scratch / target.name

    def folder(self, path: PathSource, *, kept_after: _Failures = ()) -> Path:
        """A folder whose files will be added to `path`, which is made if need be."""
        target = _folder_destination(path)
        self._reserve(path, self._claimed)
        with _writing(path):
            self._stages.append(_Stage(self._scratch(target), target, kept_after))
        return self._stages[-1].scratch

    def claim(self, path: PathSource) -> Path:
        """Check a destination that something else will write."""
        target = _file_destination(path)
        if not (target.parent.is_dir() or _is_stream(Path(path))):
            raise SystolicaError(f"cannot write {path}: there is no folder {Path(path).parent}")
        self._reserve(path, self._claimed)
        return target

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record the files read in this block as inputs. With `finish`, it replaces `with`."""
        with ExitStack() as restore:
            restore.callback(_enclosing.reset, _enclosing.set(self))
            restore.callback(read_listener.reset, read_listener.set(self._protect))
            yield

    def finish(self, failure: BaseException | None = None) -> None:
        """Move the outputs into place, or after a `failure` discard them."""
        stages, self._stages, self._claimed = self._stages, [], {}
        with self._cleanup:
            self._commit(s for s in stages if failure is None or isinstance(failure, s.kept_after))

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self.watching())
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        self.finish(failure)

    def _protect(self, path: PathSource) -> None:
        if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` can raise)
            return
        self._inputs[identity := _identity(path)] = path
        if identity in self._claimed:
            raise _clash(self._claimed[identity], "an input", path)
        if self._outer:
            self._outer._protect(path)

    def _reserve(self, path: PathSource, outputs: dict[_Identity, PathSource]) -> None:
        if _is_stream(Path(path)):
            return
        identity = _identity(path)
        for role, taken in ("an input", self._inputs), ("another output", outputs):
            if identity in taken:
                raise _clash(path, role, taken[identity])
        outputs[identity] = path

    def _scratch(self, folder: Path) -> Path:
        """A new scratch folder on the same file system as `folder`, so that a rename is atomic."""
        near = next(each for each in (folder, *folder.parents) if each.exists())
        scratch = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=near)
        return Path(self._cleanup.enter_context(scratch))

    def _commit(self, stages: Iterable[_Stage]) -> None:
        """Check every destination, then replace each. A failure puts the earlier ones back."""
        moves = [
            (file, stage.destination / file.relative_to(stage.scratch))
            for stage in stages
            for file in sorted(stage.scratch.rglob("*"))
            if file.is_file()
        ]
        # Only now are the names of a folder's files known, and of those written beside a file.
        targets = [_file_destination(path) for _, path in moves]
        reserved: dict[_Identity, PathSource] = {}
        for _, path in moves:
            self._reserve(path, reserved)
        scratches = {}
        for folder in {target.parent for target in targets if not _is_stream(target)}:
            with _writing(folder):
                scratches[folder] = self._scratch(folder)
        with ExitStack() as undo:
            for number, ((file, path), target) in enumerate(zip(moves, targets, strict=True)):
                with _writing(path):
                    if _is_stream(path):
                        path.write_bytes(file.read_bytes())
                    else:  # a link among a folder's files may lead to another file system
                        beside = scratches[target.parent] / str(number)
                        shutil.move(file, beside)
                        _replace(beside, target, undo)
            undo.pop_all()


def _replace(new: Path, target: Path, undo: ExitStack) -> None:
    """Put `new` in the place of `target`, with its owner and mode, and tell `undo` the way back."""
    for folder in reversed(target.parents):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            undo.callback(folder.rmdir)
    if target.exists():
        status, backup = target.stat(), new.with_suffix(".old")
        with suppress(OSError):  # only root may give a file away
            os.chown(new, status.st_uid, status.st_gid)
        shutil.copymode(target, new)
        try:
            backup.hardlink_to(target)
        except OSError:  # a file system without hard links
            shutil.copy2(target, backup)
        undo.callback(backup.replace, target)
    else:
        undo.callback(target.unlink, missing_ok=True)
    new.replace(target)


def _identity(path: PathSource) -> _Identity:
    """A key that is equal for all names of a file: symbolic links, hard links and letter case."""
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        return Path(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _is_folder(path: PathSource) -> bool | None:
    """Whether `path` is a folder, or None if it does not exist. An unusable path is refused."""
    with _writing(path), suppress(FileNotFoundError):
        return stat.S_ISDIR(Path(path).stat().st_mode)
    return None


def _file_destination(path: PathSource) -> Path:
    if _is_folder(path):
        raise SystolicaError(f"cannot write {path}: it is a folder; name a file")
    return Path(os.path.realpath(path))


def _folder_destination(path: PathSource) -> Path:
    if _is_folder(path) is False:
        raise SystolicaError(f"cannot write into {path}: it is a file; name a folder")
    return Path(os.path.realpath(path))


def _clash(output: PathSource, role: str, other: PathSource) -> SystolicaError:
    alias = "" if Path(other) == Path(output) else f", {other}"
    return SystolicaError(f"cannot write {output}: it is also {role}{alias}; choose another name")


@contextmanager
def _writing(path: PathSource) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "; make room on the disk, and run this again" if error.errno in _NO_ROOM else ""
        raise SystolicaError(f"cannot write {path}: {explain(error)}{remedy}") from error


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Decorates a function that reads files before it, or one that it calls, opens `Outputs`."""
    with Outputs():
        yield


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Lock a folder that a long job works in, so that a second job there is refused."""
    from filelock import FileLock, Timeout

    with _writing(folder):
        _folder_destination(folder).mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(Outputs().claim(folder / ".lock")).acquire(timeout=0)
    except Timeout:
        raise SystolicaError(
            f"another run is writing to {folder}; wait, or name another folder"
        ) from None
    with held:
        yield
