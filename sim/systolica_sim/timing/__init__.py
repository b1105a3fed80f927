"""The timing model. It follows a program's words, bursts and tiles, and computes no values."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from systolica_hdl.config import Config
from systolica_hdl.isa import Link, Message, decode
from systolica_hdl.topology import Topology

from ..device import Measurement
from . import events
from .chip import Chip, steps_of
from .effort import events_of, require_events
from .links import Wire


def estimate(code: bytes, config: Config) -> Measurement:
    """The counters and the trace that the RTL would give for a program that does not fault.

    An address that depends on the data is taken as if its register were 0. A branch or a size that
    does is an error.
    """
    return _joined(config, Topology(), code)[0]


def estimate_slice(codes: Sequence[bytes], config: Config, topology: Topology) -> list[Measurement]:
    """The same for each chip of a slice, whose links make no errors.

    Lines of chips that exchange nothing are estimated apart, and equal ones only once.
    """
    code = (each.instruction for code in set(codes) for each in decode(code, config))
    used = {op.link.axis for op in code if isinstance(op, Message)} if config.links else set()
    rows, columns = (size if axis in used else 1 for axis, size in enumerate(topology.shape))
    groups = defaultdict(list)
    for chip in range(topology.chips):
        row, column = topology.position(chip)
        groups[row // rows, column // columns].append(chip)
    estimated = cache(partial(_joined, config, Topology((rows, columns), topology.wrap)))
    found: dict[int, Measurement] = {}
    for chips in groups.values():
        found |= dict(zip(chips, estimated(*(codes[chip] for chip in chips)), strict=True))
    return [found[chip] for chip in range(topology.chips)]


def _joined(config: Config, topology: Topology, *codes: bytes) -> list[Measurement]:
    steps = cache(partial(steps_of, config=config))
    count = cache(lambda code: sum(events_of(step, config) for step in steps(code)))
    require_events(map(count, codes))
    sent: list[dict[Link, Wire]] = [{} for _ in codes]
    arriving: list[dict[Link, Wire]] = [{} for _ in codes]
    for chip, link, neighbour in topology.wires:
        sent[chip][link] = arriving[neighbour][link.opposite] = Wire(config)
    chips = [
        Chip(steps(code), len(code), config, sent[k], arriving[k]) for k, code in enumerate(codes)
    ]
    wires = [wire.carry() for ports in sent for wire in ports.values()]
    events.run([*(process for chip in chips for process in chip.processes), *wires])
    return [chip.measurement() for chip in chips]
