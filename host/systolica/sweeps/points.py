"""A sweep's points. Each carries all that its estimate needs, so a worker reads no user's file."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import systolica
import systolica_hdl
import systolica_sim
from systolica_hdl.config import DEFAULT_PRESET, Config, ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.files import reading

from ..api import compile, estimate
from ..api.loading import is_program_file
from ..runtime.program import require_batch

Row = dict[str, Any]

KEYS = (*(key.name for key in fields(Config)), "batch")
FIGURES = (
    *("batch", "cycles", "batch_cycles", "seconds", "tops", "utilization", "macs"),
    *("active_cycles", "weight_stall_cycles", "weight_shift_cycles", "other_cycles"),
    *("read_bytes", "written_bytes"),
)


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    suffix: str
    content: bytes

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest() + self.suffix


@dataclass(frozen=True, eq=False)
class Point:
    """One workload on one configuration.

    `values` are those of the varied keys. If they describe no valid chip, `refusal` says why.
    """

    workload: Workload
    values: dict[str, object]
    config: Config
    batch: int | None
    refusal: Row | None = None

    @cached_property
    def key(self) -> str:
        """A digest of all that the figures depend on."""
        parts = (code_digest(), self.workload.digest, self.config, self.batch, self.refusal)
        return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def code_digest() -> str:
    """A digest of Systolica's source, since the version number does not change with each edit."""
    digest = hashlib.sha256()
    for package in (systolica, systolica_sim, systolica_hdl):
        for file in sorted(Path(package.__path__[0]).rglob("*.py"), key=lambda path: path.parts):
            digest.update(file.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def grid(
    paths: Sequence[Path],
    vary: Mapping[str, Sequence[object]],
    config: ConfigSource | None,
    settings: Mapping[str, object],
    batch: int | None,
) -> list[Point]:
    """A point for each workload at each combination of the values in `vary`."""
    fixed: Row = {**settings, **({} if batch is None else {"batch": batch})}
    for key in (*vary, *fixed):
        if key not in KEYS:
            raise unknown("key", key, KEYS)
    for key, values in vary.items():
        if key in fixed:
            raise SystolicaError(f"{key} is both set and varied; choose one")
        if not values or not all(isinstance(value, int | float) for value in values):
            raise SystolicaError(f"{key} must vary over numbers, or true and false, not {values}")
    points = []
    for path in (paths := list(dict.fromkeys(paths))):
        same_name = sum(other.name == path.name for other in paths)
        name = str(path) if same_name > 1 else path.name
        workload = Workload(name, path.suffix.lower(), _content(path))
        uses_own_config = is_program_file(path) and not config
        base = compile(path).target if uses_own_config else load_config(config or DEFAULT_PRESET)
        for combination in itertools.product(*map(dict.fromkeys, vary.values())):
            chosen = dict(zip(vary, combination, strict=True))
            changes = fixed | chosen
            try:
                size = cast(int | None, changes.pop("batch", None))
                if size is not None:
                    require_batch(size)
                points.append(Point(workload, chosen, base.updated(changes), size))
            except SystolicaError as error:
                points.append(Point(workload, chosen, base, None, {"error": str(error)}))
    if points and all(point.refusal for point in points):
        raise SystolicaError(f"no point is valid: {(points[0].refusal or {})['error']}")
    if not points:
        raise SystolicaError("a sweep needs a workload")
    return points


def _content(path: Path) -> bytes:
    with reading(path):
        content = path.read_bytes()
    if path.suffix.lower() == ".onnx":
        # Its weights may lie in other files. What is wrong with it, the importer will say.
        with suppress(Exception):
            from ..importers.onnx.reader import read_model

            return read_model(path).SerializeToString(deterministic=True)
    return content


def evaluate(workload: Workload, config: Config, batch: int | None, code: str) -> Row:
    """One point's figures, or its `error`. This is what a worker runs."""
    if code != code_digest():
        return {"error": "the worker has another version of Systolica; install this one there"}
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"workload{workload.suffix}")).write_bytes(workload.content)
        try:
            stats = estimate(path, config, batch=batch).stats()
        except SystolicaError as error:
            return {"error": str(error).replace(str(path), workload.name)}
    return {name: stats[name] for name in FIGURES}
