"""What would make a model faster: changes of hardware or batch, each tried on the timing model."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa.latency import reads_to_cover_latency

from ..runtime.program import Program
from ..runtime.result import LanguageEstimate, Result
from .compiling import build_program
from .estimating import estimate_model
from .options import OnProgress, Options

_BATCH_FACTOR = 4
_LEAST_GAIN = 1.005
_SPEED_EXTENSIONS = ("vector_overlap", "long_bursts", "line_buffers", "packed_weights")
"""Those that are worth trying on any chip that lacks them."""


class Change(NamedTuple):
    """Some config keys with new values, or another batch."""

    words: str
    settings: Mapping[str, object] = {}
    batch: int | None = None

    @property
    def flags(self) -> str:
        """As the command line takes it."""
        settings = (f"--set {key}={str(value).lower()}" for key, value in self.settings.items())
        return f"--batch {self.batch}" if self.batch else " ".join(settings)


class Advice(NamedTuple):
    """With the `change`, an example is estimated at `cycles`: `gain` times as fast as without."""

    change: Change
    cycles: int
    gain: float


def advise(result: Result, on_progress: OnProgress | None = None) -> list[Advice]:
    """The changes that gain anything, the best first.

    The model is compiled again for each. A stored program cannot be, so only the changes that it
    runs with are tried. Those that the compiler refuses are left out.
    """
    changes, found = list(_changes(result.program)), []
    now = result if result.estimated else estimate_model(result.program, Options())
    for done, change in enumerate(changes):
        if on_progress:
            on_progress("trying other hardware", done / len(changes))
        with suppress(SystolicaError):
            changed = _estimate_with(change, result)
            assert changed.cycles and now.cycles
            found.append(Advice(change, changed.cycles, now.cycles / changed.cycles))
    return sorted(
        (each for each in found if each.gain >= _LEAST_GAIN), key=lambda each: each.cycles
    )


def _estimate_with(change: Change, result: Result) -> Result:
    program = result.program
    model, options = result.origin or (program, Options())
    options = replace(
        options,
        config=program.target.updated(change.settings),
        settings={},
        batch=change.batch or program.batch,
    )
    if isinstance(result, LanguageEstimate) or result.estimated:
        return estimate_model(model, options)
    # A run's inputs may have given the model's symbolic sizes.
    inputs = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in program.inputs]
    return estimate_model(build_program(model, options, inputs), Options())


def _changes(program: Program) -> Iterator[Change]:
    config = program.target

    def doubled(words: str, *keys: str) -> Change:
        return Change(words, {key: _tidy(2 * getattr(config, key)) for key in keys})

    yield Change(f"A batch of {_BATCH_FACTOR * program.batch}", batch=_BATCH_FACTOR * program.batch)
    yield doubled("Memory with twice the bandwidth", "memory_bytes_per_cycle")
    yield doubled("Arrays of twice the side, with four times the cells", "array_size")
    yield doubled("Twice as many arrays", "arrays")
    yield doubled("Twice the unified buffer", "buffer_bytes")
    if config.has_weight_port:
        yield doubled("A weight port with twice the bandwidth", "weight_bytes_per_cycle")
    if program.chip_count > 1:
        yield doubled("Links with twice the bandwidth", "link_bytes_per_cycle")
    yield from _remedies(config)


def _remedies(config: Config) -> Iterator[Change]:
    """Changes that cost little area."""
    if (reads := reads_to_cover_latency(config)) > config.reads_in_flight:
        yield Change("Enough reads in flight for memory's latency", {"reads_in_flight": reads})
    elif half := config.memory_latency_cycles // 2:
        yield Change("Memory with half the latency", {"memory_latency_cycles": half})
    if config.lane_sharing:
        yield Change("A vector lane for each column", {"lane_sharing": 0})
    keys = [*_SPEED_EXTENSIONS, *["wide_rows"] * config.has_float_lanes]
    if lacking := [key for key in keys if not getattr(config, key)]:
        yield Change("The extensions for speed that it lacks", dict.fromkeys(lacking, True))


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else number
