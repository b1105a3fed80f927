"""The rows of the report's table: each layer's work, traffic and cycles."""

from collections import defaultdict
from dataclasses import dataclass

from systolica_hdl.isa import MatrixMultiply, Segment
from systolica_hdl.isa.geometry import active_cycles

from ..runtime.profile import LayerProfile, moved_bytes
from ..runtime.result import ARRAY_STATES
from .timeline import Span, Timeline


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    """One layer's figures. If it has cycles, they lie from `start` to `end`. `weight_bytes` are all
    that it reads of the constants, whether they go to the weight FIFO or through the buffer."""

    name: str
    operator: str
    shape: tuple[int, ...]
    macs: int
    issued_macs: int
    padded_macs: int
    moved_bytes: int
    weight_bytes: int
    cycles: int
    utilization: float
    waits: dict[str, int]
    cycles_by_state: dict[str, int]
    start: int | None
    end: int | None


def layer_rows(timeline: Timeline) -> list[LayerRow]:
    spans: dict[int, list[Span]] = defaultdict(list)
    for span in timeline.spans:
        spans[span.layer].append(span)
    layers = timeline.result.layers
    return [_row(layer, spans[index], timeline) for index, layer in enumerate(layers)]


def _row(layer: LayerProfile, spans: list[Span], timeline: Timeline) -> LayerRow:
    config, ops = timeline.config, [span.op for span in spans]
    active = sum(active_cycles(op, config) for op in ops if isinstance(op, MatrixMultiply))
    issued_macs = active * timeline.result.program.peak_macs
    cycles, waits = layer.cycles or 0, layer.waits or {}
    by_state = dict.fromkeys(ARRAY_STATES, 0) | {"active": cycles - sum(waits.values())}
    for cause, waited in waits.items():
        by_state[cause if cause in by_state else "other"] += waited
    return LayerRow(
        name=layer.name,
        operator=layer.operator,
        shape=layer.shape,
        macs=layer.macs,
        issued_macs=issued_macs,
        padded_macs=max(issued_macs - layer.macs, 0),
        moved_bytes=layer.moved_bytes,
        weight_bytes=sum(
            moved_bytes(op, config)
            for op in ops
            if getattr(op, "segment", None) == Segment.CONSTANTS
        ),
        cycles=cycles,
        utilization=layer.utilization or 0.0,
        waits=waits,
        cycles_by_state=by_state,
        start=layer.window.start if layer.window else None,
        end=layer.window.stop if layer.window else None,
    )
