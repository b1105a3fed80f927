"""The timing model: a discrete-event simulation of the chip that computes no values.

Each block is a process (`events.py`) that follows a program's words, bursts and tiles, with the
latencies in `systolica_hdl.isa.latency`. None is fitted to a model. `chip.py` joins the blocks.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from systolica_hdl.config import Config
from systolica_hdl.isa import Link, Message, decode
from systolica_hdl.topology import Topology

from ..device import Measurement
from . import events
from .chip import ChipModel, executed_instructions
from .effort import check_event_limit, event_count
from .links import LinkModel


def estimate(code: bytes, config: Config) -> Measurement:
    """The counters and the trace that the RTL would give for a program that does not fault.

    An address that depends on the data is taken as if its register were 0. A branch or a size that
    does is an error.
    """
    (measurement,) = _simulate(config, Topology(), code)
    return measurement


def estimate_slice(codes: Sequence[bytes], config: Config, topology: Topology) -> list[Measurement]:
    """The counters and the trace of each chip of a slice, whose links make no errors.

    If no message travels along an axis, the slice falls into independent rows, columns or single
    chips. Those are simulated apart, and identical ones only once.
    """
    ops = (located.instruction for code in set(codes) for located in decode(code, config))
    axes = {op.link.axis for op in ops if isinstance(op, Message)} if config.links else set()
    rows, columns = (size if axis in axes else 1 for axis, size in enumerate(topology.shape))
    groups = defaultdict(list)
    for chip in range(topology.chips):
        row, column = topology.position(chip)
        groups[row // rows, column // columns].append(chip)
    simulate = cache(partial(_simulate, config, Topology((rows, columns), topology.wrap)))
    measurements: dict[int, Measurement] = {}
    for chips in groups.values():
        measurements.update(zip(chips, simulate(*(codes[chip] for chip in chips)), strict=True))
    return [measurements[chip] for chip in range(topology.chips)]


def _simulate(config: Config, topology: Topology, *codes: bytes) -> list[Measurement]:
    """Simulate the chips of `topology` together, each with its code."""
    program = cache(partial(executed_instructions, config=config))
    events_in = cache(lambda code: sum(event_count(each, config) for each in program(code)))
    check_event_limit(map(events_in, codes))
    outgoing: list[dict[Link, LinkModel]] = [{} for _ in codes]
    incoming: list[dict[Link, LinkModel]] = [{} for _ in codes]
    for chip, link, neighbour in topology.wires:
        outgoing[chip][link] = incoming[neighbour][link.opposite] = LinkModel(config)
    chips = [
        ChipModel(program(code), len(code), config, outgoing[chip], incoming[chip])
        for chip, code in enumerate(codes)
    ]
    processes = [process for chip in chips for process in chip.processes]
    processes += [link.transmit() for links in outgoing for link in links.values()]
    events.run(processes)
    return [chip.measurement() for chip in chips]
