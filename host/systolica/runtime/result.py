"""What a run returns."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_sim.device import Measurement
from systolica_sim.rtl.switching import Switching

from .profile import LayerProfile, profile
from .program import Program

ESTIMATE = "estimate"
"""The `backend` of a result that comes from the timing model."""

ARRAY_STATES = ("active", "weight_stall", "weight_shift", "other")
"""The TPU paper's four counters. `other` counts the waits for anything but weights."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """Outputs and taps by name, and the timing of the first run, which is of one batch.

    Cycle counts do not depend on the data. The golden model has no timing, and gives None.
    `notes` tell of any arithmetic that the host did, and of a latency that an estimated chip does
    not cover. `switching` covers all the runs, if asked for. On a slice, cycles last until all
    chips are done, and the other counters and the trace are chip 0's; `link_retries`
    are those of all ports in the last run.
    """

    program: Program
    backend: str
    examples: int
    outputs: dict[str, np.ndarray]
    taps: dict[str, np.ndarray]
    measurement: Measurement | None
    notes: tuple[str, ...] = ()
    switching: Switching | None = None
    link_retries: int = 0
    chip_measurements: tuple[Measurement, ...] = ()
    """On a slice, each chip's own."""
    origin: tuple[Any, Any] | None = field(default=None, repr=False)
    """The model and the options that were compiled, from which a report's advice starts."""

    @property
    def output(self) -> np.ndarray:
        """The output of a model that has one."""
        if self.estimated:
            raise SystolicaError("an estimate computes no values; use `run` for those")
        if len(self.outputs) != 1:
            raise SystolicaError(f"the model's outputs are {list(self.outputs)}; use `outputs`")
        return next(iter(self.outputs.values()))

    @property
    def estimated(self) -> bool:
        return self.backend == ESTIMATE

    @property
    def batch(self) -> int:
        return self.program.batch

    @property
    def macs(self) -> int:
        """The model's own multiply-accumulates, for one example."""
        return self.program.macs // self.batch

    @property
    def batch_cycles(self) -> int | None:
        """From start to done, for one batch."""
        return self.measurement.counters.cycles if self.measurement else None

    @property
    def cycles(self) -> int | None:
        """One example's share of a full batch's cycles, rounded up."""
        return self.batch_cycles and -(-self.batch_cycles // self.batch)

    @property
    def utilization(self) -> float | None:
        """The model's own multiply-accumulates, over what the array could do in that time."""
        cycles, peak = self.batch_cycles, self.program.peak_macs
        return self.program.macs / (cycles * peak) if cycles else None

    @property
    def cycles_by_state(self) -> dict[str, int]:
        """One batch's cycles, split by what the array was doing. Empty on the golden model."""
        if not self.measurement:
            return {}
        counters = self.measurement.counters
        return {state: getattr(counters, f"{state}_cycles") for state in ARRAY_STATES}

    @property
    def seconds(self) -> float | None:
        """One batch's time at the config's clock."""
        return self.batch_cycles and self.batch_cycles / self._clock_hz

    @property
    def tops(self) -> float | None:
        """10¹² operations a second. Each of the model's own multiply-accumulates counts as two."""
        return self.seconds and _tops(self.program.macs / self.seconds)

    @property
    def peak_tops(self) -> float:
        """What `tops` would be with every multiplier of every chip busy in every cycle."""
        return _tops(self.program.peak_macs * self._clock_hz)

    @property
    def _clock_hz(self) -> float:
        return self.program.config.clock_mhz * 1e6

    @cached_property
    def layers(self) -> list[LayerProfile]:
        return profile(self.program, self.measurement)

    def stats(self) -> dict[str, object]:
        """The figures as plain values, for JSON. Those that were not measured are left out.

        `cycles` and `macs` are for one example; the other counters and the layers for a batch.
        """
        figures = {
            "backend": self.backend,
            "examples": self.examples,
            "batch": self.batch,
            "chips": self.program.chip_count,
            "macs": self.macs,
            "utilization": self.utilization,
            "seconds": self.seconds,
            "tops": self.tops,
            **(asdict(self.measurement.counters) if self.measurement else {}),
            "cycles": self.cycles,
            "batch_cycles": self.batch_cycles,
            "config": asdict(self.program.target),
            "layers": [_without_none(asdict(layer) | {"window": None}) for layer in self.layers],
        }
        if self.switching:
            figures["switching"] = {
                "cycles": self.switching.cycles,
                "toggles": self.switching.blocks,
            }
        return _without_none(figures)


@dataclass(frozen=True, kw_only=True, eq=False)
class LanguageEstimate(Result):
    """The estimate of a language model's run for one token, after `context` others.

    `prefill_cycles` last from a prompt of that length to the first token of its answer.
    `prefill` is the estimate of the last of that prompt's runs.
    """

    weights: str
    context: int
    prefill: Result
    prefill_cycles: int

    @property
    def bytes_per_token(self) -> int:
        """What one run moves to and from external memory, for a token of each sequence."""
        assert self.measurement
        return self.measurement.counters.read_bytes + self.measurement.counters.written_bytes

    @property
    def port_share(self) -> float:
        """Those bytes, over what the memory could move in the run's time."""
        config = self.program.config
        rate = config.port_rate + min(config.weight_bytes_per_cycle, config.weight_port_bytes)
        return self.bytes_per_token / (rate * (self.batch_cycles or 1))

    @property
    def tokens_per_second(self) -> float:
        """Of all sequences together, at the config's clock."""
        return self.batch / (self.seconds or 1)

    def stats(self) -> dict[str, object]:
        keys = ("weights", "context", "prefill_cycles", "bytes_per_token")
        own = {key: getattr(self, key) for key in (*keys, "port_share", "tokens_per_second")}
        own |= {"cycles_per_token": self.batch_cycles, "prefill": self.prefill.stats()}
        return super().stats() | own


def _tops(macs_per_second: float) -> float:
    return 2 * macs_per_second / 1e12


def _without_none(figures: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in figures.items() if value is not None}
