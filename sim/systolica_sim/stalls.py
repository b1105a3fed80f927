"""What the array does or waits for in each cycle of a trace, by the names that users see.

The command's table, the report and the waveforms all take their names from here.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import Engine

from .device import Trace

_WAIT_CAUSES = [
    Engine[name] for name in ["VECTOR", "STORE", "LOAD", "RECEIVE", "SEND", "WEIGHTS", "MATRIX"]
]
"""When the array is idle and several engines are busy, the first in this list is the cause."""


class Intervals(NamedTuple):
    """A run, cut wherever anything happens. Interval i has the state `states[i]`, and lasts from
    cycle `edges[i]` to `edges[i + 1]`."""

    edges: np.ndarray
    states: np.ndarray

    def count_by_then(self, moments: ArrayLike) -> np.ndarray:
        """For each interval, how many of some ascending cycles have come by its start."""
        return np.searchsorted(moments, self.edges[:-1], side="right")

    def merged(self) -> Iterator[tuple[int, int, str]]:
        """The start, the end and the state of each longest stretch in one state."""
        firsts = np.flatnonzero(self.states != np.append("", self.states[:-1]))
        edges = np.append(self.edges[firsts], self.edges[-1]).tolist()
        return zip(edges, edges[1:], self.states[firsts], strict=False)


def intervals(trace: Trace, cycles: int) -> Intervals:
    """The states are those of `Trace.array`, except that an array with nothing to run is said to
    wait for whichever engine is at work. Only with none at work does it wait for `instructions`."""
    moments, names = zip((0, "instructions"), *trace.array, strict=True)
    events = [*trace.started.values(), *trace.retired.values(), moments, [cycles]]
    edges = np.unique(np.concatenate(events).astype(np.int64).clip(0, cycles))
    count_by_then = Intervals(edges, np.empty(0)).count_by_then
    states = np.array(names, object)[count_by_then(moments) - 1]
    for engine in _WAIT_CAUSES:
        started, retired = trace.started.get(engine, []), trace.retired.get(engine, [])
        is_busy = count_by_then(started) > count_by_then(retired)
        states[(states == "instructions") & is_busy] = engine.name.lower()
    return Intervals(edges, states)


def state_in_words(state: str) -> str:
    is_own_state = state == "active" or state.startswith("weight_")
    return state.replace("_", " ") if is_own_state else f"waits for {state}"
