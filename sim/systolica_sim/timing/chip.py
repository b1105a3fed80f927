"""One chip's processes, and the measurement that they add up to."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Endless, Engine, Link, engines, follow

from ..checker.steps import Step, by_engine, number
from ..checker.unknowns import unknown_shapes
from ..device import Counters, Hang, Measurement, Trace
from .contention import Ports
from .control import Control
from .links import Wire, receive, send
from .matrix import Matrix
from .port import Port
from .transfers import Load, WeightFetch, store
from .vector import Vector


def steps_of(code: bytes, config: Config) -> list[Step]:
    """The instructions that run, if the data decide nothing about their times."""
    try:
        steps = number(list(follow(code, config)))
    except Endless as endless:
        raise Hang(str(endless)) from None
    for step, operand in unknown_shapes(steps):
        raise SystolicaError(
            f"word {step.pc}: {step} takes {operand} from a value that is read from the "
            "buffer, so only a run can tell how long it takes"
        )
    return steps


class Chip:
    def __init__(
        self,
        steps: list[Step],
        code_bytes: int,
        config: Config,
        sent: Mapping[Link, Wire],
        arriving: Mapping[Link, Wire],
    ) -> None:
        own = by_engine(steps)
        port = weight_port = Port(config, config.port_bytes, config.memory_bytes_per_cycle)
        if config.has_weight_port:
            weight_port = Port(config, config.weight_port_bytes, config.weight_bytes_per_cycle)
        memory_ports = dict.fromkeys((port, weight_port))

        control = Control(config, steps, code_bytes, port)
        queues = control.queues
        load = Load(queues, port)
        ports = Ports(config, load.reader.arrived)
        weights = WeightFetch(config, queues, weight_port, ports)
        matrix = Matrix(config, queues, weights, ports)
        vector = Vector(config, queues, ports)
        self.processes = [
            *(each.manage_reads() for each in memory_ports),
            *(control.fetch(), control.sequence()),
            *(load.run(own[Engine.LOAD]), load.retire()),
            *(weights.run(own[Engine.WEIGHTS]), weights.forward(), weights.retire()),
            *(matrix.shift_tiles(own[Engine.WEIGHTS]), matrix.run(own[Engine.MATRIX])),
            *(vector.fetch(own[Engine.VECTOR]), vector.write()),
            store(own[Engine.STORE], queues, port, ports),
            send(own[Engine.SEND], queues, sent, ports, config),
            receive(own[Engine.RECEIVE], queues, arriving, ports, config),
        ]
        self._control, self._matrix, self._ports = control, matrix, list(memory_ports)
        self._engines = engines(config)

    def measurement(self) -> Measurement:
        """Once the processes have run."""
        control, queues, port = self._control, self._control.queues, self._ports[0]
        if control.finished is None:
            raise Hang(
                "the program never reaches a halt; the static checker says what waits for what"
            )

        total = round(control.finished)
        # The activity port shows everything a cycle late.
        states = [(round(cycle) + 1, state) for cycle, state in self._matrix.states]
        spent: Counter[str] = Counter()
        for (start, state), (end, _) in pairwise([*states, (total, "")]):
            spent[state] += end - start
        named = {
            f"{kind}_cycles": spent[kind] for kind in ("active", "weight_stall", "weight_shift")
        }
        counters = Counters(
            cycles=total,
            **named,
            other_cycles=total - sum(named.values()),
            read_bytes=sum(round(each.read.total) * each.width_bytes for each in self._ports),
            written_bytes=round(port.written.total) * port.width_bytes,
        )
        trace = Trace(
            started={e: [round(cycle) + 1 for cycle in queues[e].started] for e in self._engines},
            retired={
                e: [round(cycle) + 1 for cycle in queues[e].retired.ends[1:]] for e in self._engines
            },
            array=states,
        )
        return Measurement(counters=counters, trace=trace)
