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

from .program import Program

_WAIT_CAUSES = [
    Engine[name] for name in ["VECTOR", "STORE", "LOAD", "RECEIVE", "SEND", "WEIGHTS", "MATRIX"]
]
"""When the array is idle and several engines are busy, the first in this list is the cause."""


@dataclass(frozen=True, kw_only=True)
class LayerProfile:
    """One layer's work, traffic and time.

    `moved_bytes` went to or from external memory. `waits` splits the cycles in which the array was
    not active by their cause, the longest first.
    """

    name: str
    operator: str
    shape: tuple[int, ...]
    macs: int
    moved_bytes: int
    cycles: int | None = None
    utilization: float | None = None
    waits: dict[str, int] | None = None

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
        by_layer = _cycles_by_layer(
            measurement.trace, measurement.counters.cycles, owners, len(moved)
        )
        timings = [
            _timing(states, layer.macs / program.peak_macs)
            for layer, states in zip(program.layers, by_layer, strict=True)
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


def _cycles_by_layer(
    trace: Trace, cycles: int, owners: dict[Engine, list[int]], layers: int
) -> list[dict[str, int]]:
    """For each layer, its cycles by the array's state."""
    changes = [(0, "instructions"), *trace.array]
    events = [*trace.started.values(), *trace.retired.values(), [at for at, _ in changes], [cycles]]
    edges = np.unique(np.concatenate(events).astype(np.int64).clip(0, cycles))
    times = edges[:-1]

    def count_by_then(moments: list[int] | np.ndarray) -> np.ndarray:
        return np.searchsorted(moments, times, side="right")

    state = np.array([name for _, name in changes], object)[
        count_by_then([at for at, _ in changes]) - 1
    ]
    finished_at = np.zeros(layers, np.int64)
    for engine in _WAIT_CAUSES:
        started, retired = trace.started.get(engine, []), trace.retired.get(engine, [])
        for layer, at in zip(owners[engine], retired, strict=False):
            finished_at[layer] = max(finished_at[layer], at)
        # An array with nothing to run is really waiting for whichever engine is at work.
        state[(state == "instructions") & (count_by_then(started) > count_by_then(retired))] = (
            engine.name.lower()
        )

    owner = count_by_then(np.maximum.accumulate(finished_at)).clip(max=finished_at.argmax())
    if owners[Engine.MATRIX]:
        product = count_by_then(trace.started[Engine.MATRIX]) - 1
        owner = np.where(
            state == "active", np.take(owners[Engine.MATRIX], product, mode="clip"), owner
        )
    totals = {
        name: np.bincount(owner, np.diff(edges) * (state == name), layers)
        for name in sorted(set(state))
    }
    return [{name: int(total[layer]) for name, total in totals.items()} for layer in range(layers)]
