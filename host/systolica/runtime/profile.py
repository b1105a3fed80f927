"""Where a run's cycles and bytes went, by layer.

Layers overlap in time, so a rule assigns each cycle to one of them. A cycle in which the array is
active belongs to the layer of the last matrix multiply to start. Any other cycle belongs to the
first unfinished layer.
"""

import math
from dataclasses import dataclass

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import Engine, Instruction, ReadWeights, Transfer, UnknownBranch
from systolica_hdl.isa.geometry import stored_bytes
from systolica_sim.device import Measurement, Trace
from systolica_sim.stalls import Intervals, intervals

from .program import Program


@dataclass(frozen=True, kw_only=True)
class LayerProfile:
    """One layer's work, traffic and time.

    `moved_bytes` went to or from external memory. `waits` splits the cycles in which the array was
    not active by their cause, the longest first. `window` is where in the run the layer lies.
    """

    name: str
    operator: str
    shape: tuple[int, ...]
    macs: int
    moved_bytes: int
    cycles: int | None = None
    utilization: float | None = None
    waits: dict[str, int] | None = None
    window: range | None = None

    @property
    def wait_shares(self) -> dict[str, float]:
        """`waits`, as fractions of the layer's cycles."""
        return {cause: n / self.cycles for cause, n in (self.waits or {}).items() if self.cycles}


def shares(amounts: dict[str, int]) -> dict[str, float]:
    """Each amount as a fraction of their sum. If the sum is 0, there are no fractions."""
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items() if total}


def profile(program: Program, measurement: Measurement | None) -> list[LayerProfile]:
    moved = [0] * len(program.layers)
    owners: dict[Engine, list[int]] = {engine: [] for engine in Engine}
    try:
        issued = list(program.issued()) if program.layers and program.instruction_layers else []
    except UnknownBranch:
        issued = []
    for _, op, layer in issued:
        owners[op.engine].append(layer)
        moved[layer] += moved_bytes(op, program.config)

    timings: list[dict] = [{}] * len(moved)
    if measurement and measurement.trace and any(owners.values()):
        trace, count = measurement.trace, len(moved)
        run = intervals(trace, measurement.counters.cycles)
        owner = _owners(run, trace, owners, count)
        states, windows = _cycles_by_state(run, owner, count), _windows(run, owner, trace, owners)
        timings = [
            _timing(states[k], layer.macs / program.peak_macs) | {"window": windows.get(k)}
            for k, layer in enumerate(program.layers)
        ]
    return [
        LayerProfile(**vars(layer), moved_bytes=size, **timing)
        for layer, size, timing in zip(program.layers, moved, timings, strict=True)
    ]


def moved_bytes(op: Instruction, config: Config) -> int:
    """What one instruction moves to or from external memory."""
    if isinstance(op, ReadWeights) and not op.from_buffer:
        return stored_bytes(op, config)
    return op.size * math.prod(op.counts) if isinstance(op, Transfer) else 0


def _timing(states: dict[str, int], ideal_cycles: float) -> dict:
    cycles = sum(states.values())
    longest_first = sorted(states.items(), key=lambda item: -item[1])
    return {
        "cycles": cycles,
        "utilization": ideal_cycles / cycles if cycles else 0.0,
        "waits": {state: n for state, n in longest_first if n and state != "active"},
    }


def _owners(
    run: Intervals, trace: Trace, layers: dict[Engine, list[int]], count: int
) -> np.ndarray:
    """The layer that each interval belongs to. `layers` has those of each engine's instructions."""
    finished_at = np.zeros(count, np.int64)
    for engine, own in layers.items():
        for layer, at in zip(own, trace.retired.get(engine, []), strict=False):
            finished_at[layer] = max(finished_at[layer], at)
    owner = run.count_by_then(np.maximum.accumulate(finished_at)).clip(max=finished_at.argmax())
    if not layers[Engine.MATRIX]:
        return owner
    product = run.count_by_then(trace.started[Engine.MATRIX]) - 1
    multiplying = np.take(layers[Engine.MATRIX], product, mode="clip")
    return np.where(run.states == "active", multiplying, owner)


def _cycles_by_state(run: Intervals, owners: np.ndarray, count: int) -> list[dict[str, int]]:
    totals = {
        name: np.bincount(owners, np.diff(run.edges) * (run.states == name), count)
        for name in sorted(set(run.states))
    }
    return [{name: int(total[layer]) for name, total in totals.items()} for layer in range(count)]


def _windows(
    run: Intervals, owners: np.ndarray, trace: Trace, layers: dict[Engine, list[int]]
) -> dict[int, range]:
    """The cycles that span what a layer owns, its products and its last vector instruction. Its
    transfers, and the filling of its lookup table, may come long before."""

    def runs(engine: Engine) -> list[tuple[int, int, int]]:
        return list(zip(layers[engine], trace.started[engine], trace.retired[engine], strict=False))

    stretches = list(zip(owners.tolist(), run.edges.tolist(), run.edges[1:].tolist(), strict=False))
    stretches += runs(Engine.MATRIX)
    stretches += {stretch[0]: stretch for stretch in runs(Engine.VECTOR)}.values()
    windows: dict[int, range] = {}
    for layer, start, end in stretches:
        known = windows.get(layer, range(start, end))
        windows[layer] = range(min(known.start, start), max(known.stop, end))
    return windows
