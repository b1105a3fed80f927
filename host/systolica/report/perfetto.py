"""A run in Chrome's Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator

from systolica_hdl.isa import engines
from systolica_hdl.isa.footprint import unit_name
from systolica_sim.stalls import state_in_words

from ..files.outputs import Outputs, PathSource
from ..runtime.result import Result
from .timeline import Timeline

_ARRAY_THREAD = 1
_FIRST_ENGINE_THREAD = 2


def write_perfetto(result: Result, path: PathSource) -> None:
    """Write a track for the array and for each engine, and a counter for each memory."""
    with Outputs() as staging:
        staging.file(path).write_text(trace_text(Timeline(result)), encoding="utf-8")


def trace_text(timeline: Timeline) -> str:
    events = [{"pid": 1, **event} for event in _events(timeline)]
    trace = {"traceEvents": events, "displayTimeUnit": "ns"}
    return json.dumps(trace, separators=(",", ":")) + "\n"


def _events(timeline: Timeline) -> Iterator[dict[str, object]]:
    def nanoseconds(cycle: int) -> int:
        return round(cycle * 1000 / timeline.config.clock_mhz)

    def complete(thread: int, name: str, start: int, end: int) -> dict[str, object]:
        # The format counts microseconds and Perfetto whole nanoseconds. Rounding both ends keeps
        # neighbours from overlapping, which slices of one thread must not.
        start, end = nanoseconds(start), nanoseconds(end)
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        return {"ph": "X", "tid": thread, "name": name, **times}

    yield {"ph": "M", "name": "process_name", "args": {"name": f"Systolica: {timeline.source}"}}
    for thread, name in enumerate(
        ["array", *(e.name.lower() for e in engines(timeline.config))], _ARRAY_THREAD
    ):
        yield {"ph": "M", "tid": thread, "name": "thread_name", "args": {"name": name}}
    for start, end, state in timeline.states:
        yield complete(_ARRAY_THREAD, state_in_words(state), start, end) | {"cat": "array"}
    layers = timeline.result.program.layers
    for span in timeline.spans:
        thread = _FIRST_ENGINE_THREAD + span.op.engine
        yield complete(thread, layers[span.layer].name, span.shown_from, span.retired) | {
            "cat": span.op.mnemonic,
            "args": {
                "instruction": span.index,
                "text": span.text,
                "started_cycle": span.started,
                "retired_cycle": span.retired,
            },
        }
    for space, live in timeline.live.items():
        name = f"{unit_name(space)}s"
        for cycle, units in zip(*live, strict=True):
            yield {
                "ph": "C",
                "name": name,
                "ts": nanoseconds(cycle) / 1000,
                "args": {"live": units},
            }
