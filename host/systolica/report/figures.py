"""Everything that the report's page shows, as plain values.

The page's scripts compute no figure: they choose units and lay these out. Percentages are text
already, so that they round as the command's do.

A slice's engines and counters are chip 0's, and each chip and link has a lane of its own. Its roof
and its issued MACs are those of all chips, as its useful MACs are, and every chip is taken to do
what chip 0 does.
"""

from collections import Counter
from dataclasses import asdict

from systolica_hdl.isa import Space, engines
from systolica_hdl.isa.footprint import capacity, unit_name
from systolica_sim.stalls import state_in_words

from ..api.advising import Advice
from ..assembly import describe_config
from ..runtime.profile import LayerProfile, shares
from ..runtime.result import ARRAY_STATES
from .layers import LayerRow, layer_rows
from .timeline import Span, Timeline

_LEAST_SHARE_SHOWN = 0.0005
"""A smaller share would read as 0.0%."""
_PIECES_OF_ADVICE = 3
_SLOPE_MARGIN = 1.01
"""A point that is closer to the roof's slope than this looks as if it lay on it."""


def figures(
    timeline: Timeline, title: str, advice: list[Advice] | None = None
) -> dict[str, object]:
    result, config, counters = timeline.result, timeline.config, timeline.counters
    layers = layer_rows(timeline)
    # A port for weights adds to the rate of all traffic, and is the only one that weights use.
    shared_rate, weight_rate = config.port_rate, config.weight_bytes_per_cycle
    rates = {"moved_bytes": shared_rate + weight_rate, "weight_bytes": weight_rate or shared_rate}
    return {
        "title": title,
        "source": timeline.source,
        "estimated": result.estimated,
        "hardware": _hardware(timeline),
        "clock_mhz": config.clock_mhz,
        "batch": result.batch,
        "notes": result.notes,
        "cycles": counters.cycles,
        "seconds": result.seconds,
        "tops": result.tops,
        "utilization": _percent(result.utilization) if result.program.macs else None,
        "moved_bytes": counters.read_bytes + counters.written_bytes,
        "cycles_by_state": _breakdown(result.cycles_by_state),
        "causes": _non_matrix_causes(layers, counters.cycles),
        "macs": _macs(timeline),
        "layers": [
            _layer(row, profile, counters.cycles)
            for row, profile in zip(layers, result.layers, strict=True)
        ],
        "other_bytes": _other_bytes(timeline, layers),
        "operators": _operators_by_time(layers),
        "advice": advice and [_advice(each) for each in advice[:_PIECES_OF_ADVICE]],
        "traffic": "weight_bytes" if config.has_weight_port else "moved_bytes",
        "rooflines": {
            traffic: _roofline(timeline, layers, traffic, rate) for traffic, rate in rates.items()
        },
        "array": _array_lane(timeline, "array"),
        "engines": [
            _span_lane(engine.name.lower(), [s for s in timeline.spans if s.op.engine == engine])
            for engine in engines(config)
        ],
        "chips": [_array_lane(own, f"chip {k}") for k, own in enumerate(timeline.members)],
        "links": [_span_lane(name, spans) for name, spans in timeline.wires.items()],
        "memories": [_memory(timeline, space) for space in timeline.live],
    }


def _other_bytes(timeline: Timeline, layers: list[LayerRow]) -> list[tuple[str, int]]:
    """The bytes that the counters have and no layer does, by their cause."""
    counters = timeline.counters
    rest = counters.read_bytes + counters.written_bytes - sum(row.moved_bytes for row in layers)
    code = min(len(timeline.result.program.image.code), rest)
    return [("The program's own code", code), ("The unused ends of whole beats", rest - code)]


def _operators_by_time(layers: list[LayerRow]) -> list[str]:
    cycles = Counter[str]()
    for layer in layers:
        cycles[layer.operator] += layer.cycles
    return [operator for operator, _ in cycles.most_common()]


def _advice(advice: Advice) -> dict[str, object]:
    change, cycles, gain = advice
    return {"words": change.words, "flags": change.flags, "cycles": cycles, "gain": f"{gain:.2f}"}


def _array_lane(timeline: Timeline, name: str) -> dict[str, object]:
    states = sorted({state for _, _, state in timeline.states})
    return {
        "name": name,
        "names": states,
        "words": list(map(state_in_words, states)),
        "cycles": [start for start, _, _ in timeline.states],
        "states": [states.index(state) for _, _, state in timeline.states],
    }


def _span_lane(name: str, spans: list[Span]) -> dict[str, object]:
    rows = [(s.shown_from, s.retired, s.layer, s.started, s.index, s.text) for s in spans]
    return {"name": name, "spans": rows}


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _hardware(timeline: Timeline) -> str:
    config, chips = timeline.config, timeline.chips
    shape = f"{config.array_size}×{config.array_size}"
    parts = [
        " ".join(describe_config(config)),
        f"{shape} array" if config.arrays == 1 else f"{config.arrays} arrays of {shape}",
    ]
    if chips > 1:
        parts.append(f"{chips} chips, with chip 0's bytes and engines")
    return " · ".join(parts)


def _breakdown(amounts: dict[str, int]) -> dict[str, dict[str, object]]:
    fractions = shares(amounts)
    return {
        name: {"amount": amount, "share": _percent(fractions.get(name))}
        for name, amount in amounts.items()
    }


def _macs(timeline: Timeline) -> dict[str, dict[str, object]]:
    program = timeline.result.program
    issued = timeline.counters.active_cycles * program.peak_macs
    if not program.macs:
        return _breakdown({"issued": issued})
    return _breakdown({"useful": program.macs, "padded": max(issued - program.macs, 0)})


def _non_matrix_causes(layers: list[LayerRow], cycles: int) -> list[tuple[str, str]]:
    """What the array waited for, other than weights, with each one's share of the run."""
    waits = sum((Counter(layer.waits) for layer in layers), Counter[str]())
    return [
        (cause, _percent(waited / cycles))
        for cause, waited in waits.most_common()
        if cause not in ARRAY_STATES and waited >= _LEAST_SHARE_SHOWN * cycles
    ]


def _layer(layer: LayerRow, profile: LayerProfile, run_cycles: int) -> dict[str, object]:
    cause, share = next(iter(profile.wait_shares.items()), ("", None))
    return asdict(layer) | {
        "utilization_text": _percent(layer.utilization) if layer.utilization else "",
        "share_of_run": _percent(layer.cycles / run_cycles),
        "longest_wait": share,
        "longest_wait_text": f"{cause.replace('_', ' ')} {_percent(share)}" if cause else "",
    }


def _roofline(
    timeline: Timeline, layers: list[LayerRow], traffic: str, chip_bytes_per_cycle: float
) -> dict[str, object]:
    """Speeds in MACs a cycle against intensities in MACs for each byte of `traffic`.

    A point's `layer` is None for the whole model, and its `intensity` if it moves no such bytes.
    It is memory-bound if its intensity is below the ridge.
    """
    program, chips = timeline.result.program, timeline.chips
    rate = chips * chip_bytes_per_cycle
    work: list[tuple[int | None, int, int, int]] = [
        (index, layer.macs, layer.cycles, chips * getattr(layer, traffic))
        for index, layer in enumerate(layers)
    ]
    work.append((None, program.macs, timeline.counters.cycles, sum(size for *_, size in work)))
    return {
        "peak": program.peak_macs,
        "rate": rate,
        "ridge": program.peak_macs / rate,
        "points": [
            {
                "layer": index,
                "intensity": macs / size if size else None,
                "speed": macs / cycles,
                "bound": "memory" if macs * rate < size * program.peak_macs else "compute",
                "above_slope": size / cycles > _SLOPE_MARGIN * rate,
            }
            for index, macs, cycles, size in work
            if macs and cycles
        ],
    }


def _memory(timeline: Timeline, space: Space) -> dict[str, object]:
    live, size = timeline.live[space], capacity(space, timeline.config)
    return {
        "name": space.name.lower(),
        "unit": unit_name(space).split()[-1],
        "capacity": size,
        "highest": max(live.units),
        "shares": [_percent(units / size) for units in live.units],
        **live._asdict(),
    }
