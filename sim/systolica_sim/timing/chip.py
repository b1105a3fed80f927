"""The models of one chip's blocks, joined, and the measurement that they add up to."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Endless, Engine, Link, engines, follow, latency

from ..checker.dynamic import DynamicInstruction, by_engine, dynamic_instructions
from ..checker.unknowns import unknown_shapes
from ..device import Counters, Hang, Measurement, Trace
from .contention import OnChipTraffic
from .control import ControlModel
from .links import LinkModel, receive, send
from .matrix import MatrixModel
from .memory_port import ExternalPort
from .transfers import LoadModel, WeightFetchModel, store
from .vector import VectorModel


def executed_instructions(code: bytes, config: Config) -> list[DynamicInstruction]:
    """The instructions that run. It is an error if their timing depends on the program's data."""
    try:
        program = dynamic_instructions(follow(code, config))
    except Endless as endless:
        raise Hang(str(endless)) from None
    for instruction, operand in unknown_shapes(program):
        raise SystolicaError(
            f"word {instruction.pc}: {instruction} takes {operand} from a value that is read from "
            "the buffer, so only a run can tell how long it takes"
        )
    return program


class ChipModel:
    """One chip that runs `program`. Run its `processes`, and then take its `measurement`."""

    def __init__(
        self,
        program: list[DynamicInstruction],
        code_bytes: int,
        config: Config,
        outgoing: Mapping[Link, LinkModel],
        incoming: Mapping[Link, LinkModel],
    ) -> None:
        port = weight_port = ExternalPort(
            config, config.port_bytes, config.port_rate, latency.memory_cycles(config)
        )
        ports = [port]
        if config.has_weight_port:
            width, rate = config.weight_port_bytes, config.weight_bytes_per_cycle
            ports.append(
                weight_port := ExternalPort(config, width, rate, config.memory_latency_cycles)
            )

        control = ControlModel(config, program, code_bytes, port)
        queues, work = control.queues, by_engine(program)
        load = LoadModel(queues[Engine.LOAD], port)
        traffic = OnChipTraffic(config, load_writes=load.reader.arrived)
        weights = WeightFetchModel(config, queues[Engine.WEIGHTS], weight_port, traffic)
        matrix = MatrixModel(config, queues[Engine.MATRIX], weights, traffic)
        vector = VectorModel(config, queues[Engine.VECTOR], traffic)
        self.processes = [
            *(each.arbitrate_reads() for each in ports),
            control.fetch(),
            control.sequence(),
            load.run(work[Engine.LOAD]),
            load.retirement.run(),
            weights.run(work[Engine.WEIGHTS]),
            weights.assemble_rows(),
            weights.unpack(work[Engine.WEIGHTS]),
            weights.retirement.run(),
            matrix.shift_tiles(work[Engine.WEIGHTS]),
            matrix.run(work[Engine.MATRIX]),
            vector.read_operands(work[Engine.VECTOR]),
            vector.write_results(),
            store(work[Engine.STORE], queues[Engine.STORE], port, traffic),
            send(work[Engine.SEND], queues[Engine.SEND], outgoing, traffic, config),
            receive(work[Engine.RECEIVE], queues[Engine.RECEIVE], incoming, traffic, config),
        ]
        self._control, self._matrix, self._ports = control, matrix, ports
        self._queues = {engine: queues[engine] for engine in engines(config)}

    def measurement(self) -> Measurement:
        """The counters and the trace that the chip would show."""
        if self._control.total_cycles is None:
            raise Hang(
                "the program never reaches a halt; the static checker says what waits for what"
            )
        total = round(self._control.total_cycles)
        states = [(_traced(cycle), state) for cycle, state in self._matrix.states]
        spent: Counter[str] = Counter()
        for (start, state), (end, _) in pairwise([*states, (total, "")]):
            spent[state] += end - start
        counters = Counters(
            cycles=total,
            active_cycles=spent["active"],
            weight_stall_cycles=spent["weight_stall"],
            weight_shift_cycles=spent["weight_shift"],
            other_cycles=total - spent["active"] - spent["weight_stall"] - spent["weight_shift"],
            read_bytes=sum(round(p.beats_read.total) * p.width_bytes for p in self._ports),
            written_bytes=sum(round(p.beats_written.total) * p.width_bytes for p in self._ports),
        )
        started, retired = {}, {}
        for engine, queue in self._queues.items():
            started[engine] = list(map(_traced, queue.start_cycles))
            retired[engine] = list(map(_traced, queue.retired.end_cycles[1:]))
        trace = Trace(started=started, retired=retired, array=states)
        return Measurement(counters=counters, trace=trace)


def _traced(cycle: float) -> int:
    """The cycle in which the chip's trace port shows an event, which is one cycle late."""
    return round(cycle) + 1
