"""A run's instructions in time, which the page and the Perfetto trace both show."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Engine, EngineInstruction, Send, Space
from systolica_hdl.isa.footprint import footprint
from systolica_sim.stalls import intervals

from ..assembly.disassembler import format_instruction
from ..runtime.program import Layer
from ..runtime.result import Result
from ..runtime.slice_program import SliceProgram
from .occupancy import Access, Occupancy, occupancy


@dataclass(frozen=True, kw_only=True)
class Span:
    """An instruction's time on its engine.

    Engines are pipelined, so one may start before the one ahead of it retires. `shown_from` is the
    later of those two cycles: from there to `retired`, an engine's spans never overlap.
    """

    op: EngineInstruction
    index: int
    layer: int
    started: int
    shown_from: int
    retired: int

    @cached_property
    def text(self) -> str:
        return " ".join(format_instruction(self.op).replace("\\\n", " ").split())


class Timeline:
    """When each instruction of a run started and retired, and what the array did meanwhile.

    `spans` are in program order. `states` are (first cycle, end cycle, the array's state). A
    program without layers is given a single one.
    """

    def __init__(self, result: Result) -> None:
        if not result.measurement or not (trace := result.measurement.trace):
            raise SystolicaError(
                f"the {result.backend} back end gives no trace to report; "
                "use the timing model, amaranth or verilator"
            )
        program = result.program
        if not program.layers or not program.instruction_layers:
            whole = Layer(name="program", operator="", shape=(), macs=program.macs)
            program = replace(program, layers=(whole,), instruction_layers=(0,))
            result = replace(result, program=program)
        self.result, self.config = result, program.target
        self.chips = program.chip_count
        assert result.measurement
        self.counters = result.measurement.counters
        self.source = (
            "Estimated by the timing model"
            if result.estimated
            else f"Measured on the RTL in {result.backend.capitalize()}"
        )
        self.states = list(intervals(trace, self.counters.cycles).merged())

        self.spans: list[Span] = []
        times = {
            engine: zip(
                trace.started.get(engine, []),
                pairwise([0, *trace.retired.get(engine, [])]),
                strict=True,
            )
            for engine in Engine
        }
        for index, op, layer in program.issued():
            started, (free, retired) = next(times[op.engine])
            span = Span(
                op=op,
                index=index,
                layer=layer,
                started=started,
                shown_from=max(started, free),
                retired=retired,
            )
            self.spans.append(span)

    @cached_property
    def members(self) -> list["Timeline"]:
        """On a slice, the timeline of each chip."""
        result = self.result
        if not isinstance(result.program, SliceProgram):
            return []
        pairs = zip(result.program.chips, result.chip_measurements, strict=False)
        members = [Timeline(replace(result, program=chip, measurement=own)) for chip, own in pairs]
        numbers = {layer.name: number for number, layer in enumerate(result.program.layers)}
        for member in members:  # a chip may have layers that chip 0 lacks
            shared = [numbers.get(layer.name, 0) for layer in member.result.program.layers]
            member.spans = [replace(span, layer=shared[span.layer]) for span in member.spans]
        return members

    @cached_property
    def wires(self) -> dict[str, list[Span]]:
        """On a slice, the `send` instructions of each way of each link, by its name."""
        if not isinstance(program := self.result.program, SliceProgram) or not self.members:
            return {}
        return {
            f"{chip} {link.name.lower()} to {neighbour}": [
                span
                for span in self.members[chip].spans
                if isinstance(span.op, Send) and span.op.link == link
            ]
            for chip, link, neighbour in program.topology.wires
        }

    @cached_property
    def live(self) -> dict[Space, Occupancy]:
        accesses = [
            Access(span.started, span.retired, *footprint(span.op, self.config))
            for span in self.spans
        ]
        return {space: occupancy(accesses, space) for space in (Space.BUFFER, Space.ACCUMULATORS)}
