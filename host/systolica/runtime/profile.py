"""Where a run's cycles and bytes went, by layer.

Layers overlap, so a rule must share the cycles out. One in which the array is active belongs to
the layer of the product that started last. Any other belongs to the first unfinished layer.
"""

import math
from dataclasses import dataclass

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import Engine, Instruction, ReadWeights, Transfer, UnknownBranch
from systolica_sim.device import Measurement, Trace

from .program import Program

_BLAMED = [
    Engine[name] for name in ["VECTOR", "STORE", "LOAD", "RECEIVE", "SEND", "WEIGHTS", "MATRIX"]
]
"""Of several engines at work, the first takes the blame for an idle array."""


@dataclass(frozen=True, kw_only=True)
class LayerProfile:
    """`moved_bytes` went to or from external memory. `waits` splits the cycles in which the
    array was not active by their cause, the longest first."""

    name: str
    operator: str
    shape: tuple[int, ...]
    macs: int
    moved_bytes: int
    cycles: int | None = None
    utilization: float | None = None
    waits: dict[str, int] | None = None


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
        shares = _share(measurement.trace, measurement.counters.cycles, owners, len(moved))
        timings = [
            _timing(states, layer.macs / program.peak_macs)
            for layer, states in zip(program.layers, shares, strict=True)
        ]
    return [
        LayerProfile(**vars(layer), moved_bytes=size, **timing)
        for layer, size, timing in zip(program.layers, moved, timings, strict=True)
    ]


def moved_bytes(op: Instruction, config: Config) -> int:
    """What one instruction moves to or from external memory."""
    if isinstance(op, ReadWeights) and not op.from_buffer:
        return op.runs * op.depth * config.weight_pitch(op.operand_bytes)
    return op.size * math.prod(op.counts) if isinstance(op, Transfer) else 0


def _timing(states: dict[str, int], least_cycles: float) -> dict:
    cycles = sum(states.values())
    longest_first = sorted(states.items(), key=lambda item: -item[1])
    return {
        "cycles": cycles,
        "utilization": least_cycles / cycles if cycles else 0.0,
        "waits": {state: n for state, n in longest_first if n and state != "active"},
    }


def _share(
    trace: Trace, cycles: int, owners: dict[Engine, list[int]], layers: int
) -> list[dict[str, int]]:
    """For each layer, its cycles by the array's state."""
    changes = [(0, "instructions"), *trace.array]
    events = [*trace.started.values(), *trace.retired.values(), [at for at, _ in changes], [cycles]]
    edges = np.unique(np.concatenate(events).astype(np.int64).clip(0, cycles))
    times = edges[:-1]

    def so_far(moments: list[int] | np.ndarray) -> np.ndarray:
        return np.searchsorted(moments, times, side="right")

    state = np.array([name for _, name in changes], object)[so_far([at for at, _ in changes]) - 1]
    ends = np.zeros(layers, np.int64)
    for engine in _BLAMED:
        started, retired = trace.started.get(engine, []), trace.retired.get(engine, [])
        for layer, at in zip(owners[engine], retired, strict=False):
            ends[layer] = max(ends[layer], at)
        # An array with nothing to run is really waiting for whichever engine is at work.
        state[(state == "instructions") & (so_far(started) > so_far(retired))] = engine.name.lower()

    owner = so_far(np.maximum.accumulate(ends)).clip(max=ends.argmax())
    if owners[Engine.MATRIX]:
        product = so_far(trace.started[Engine.MATRIX]) - 1
        owner = np.where(
            state == "active", np.take(owners[Engine.MATRIX], product, mode="clip"), owner
        )
    totals = {
        name: np.bincount(owner, np.diff(edges) * (state == name), layers)
        for name in sorted(set(state))
    }
    return [{name: int(total[layer]) for name, total in totals.items()} for layer in range(layers)]
