"""The vector unit, which joins operand fetch, the SIMD lanes and writeback."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.accumulators import vector_port
from ..interfaces.buffer import read_port, write_port
from ..interfaces.engine import engine_signature
from ..isa import Engine, Rounding
from ..isa.latency import FLOAT_DETOUR_CYCLES, lane_cycles
from ..parts.block import Block, shared
from ..parts.pipeline import delayed
from ..parts.streams import fires, first_cycle
from .fetch import VectorFetch
from .interlock import Interlock
from .lane import Lane
from .operand_bus import OperandBus
from .writeback import Writeback


def lane_options(config: Config) -> dict[str, Any]:
    floats = {"bfloat16": True} if config.has_float_lanes else {}
    parts = {"parts": config.vector_parts} if config.vector_parts > 1 else {}
    shortcuts = {"shortcuts": True} if config.vector_overlap else {}
    return {"float_rounding": config.float_requantization, **floats, **parts, **shortcuts}


class VectorUnit(Block):
    """Runs `activate`: requantization, activation functions, pooling and all other elementwise
    work.

    Operands come from the unified buffer or the accumulators, at one beat a cycle, and it stalls
    while either is busy. An instruction of one beat retires 29 cycles after it is issued, or 32
    with `float_requantization`, and each further beat adds a cycle. The next starts after that.

    With `vector_overlap` the next starts after 7 cycles without a read, and still sees all earlier
    results. The 29 cycles become 27, and the 32 become 28, or 30 for `rounding=float`.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.VECTOR, config)),
                "read": Out(read_port(config)),
                "write": Out(write_port(config)),
                "accumulators": Out(vector_port(config.lanes, config.accumulator_rows)),
                "active": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, control, op = self._config, self.control, self.control.issue.payload
        m.submodules.fetch = fetch = VectorFetch(config)
        m.submodules.bus = bus = OperandBus(config)
        m.submodules.writeback = writeback = Writeback(config)
        connect(m, fetch.buffer, flipped(self.read.request))
        connect(m, fetch.row, flipped(self.accumulators.read))
        connect(m, fetch.beat, bus.beat)
        connect(m, fetch.target, writeback.target)
        connect(m, writeback.buffer, flipped(self.write))
        connect(m, writeback.row, flipped(self.accumulators.write))
        m.d.comb += [
            fetch.op.eq(op),
            fetch.start.eq(first_cycle(m, control.issue)),
            fetch.pc.eq(control.pc),
            bus.op.eq(op),
            bus.start.eq(fetch.start),
            bus.buffer_data.eq(self.read.data),
            bus.row_data.eq(self.accumulators.data),
            control.fault.eq(fetch.fault),
            control.retired.eq(writeback.done),
            self.active.eq(bus.load.source),
        ]
        self._add_lanes(m, platform, bus, writeback)
        if config.vector_overlap:
            self._add_interlock(m, fetch, writeback)
        else:
            m.d.comb += control.issue.ready.eq(writeback.done)
        return m

    def _add_lanes(self, m: Module, platform: Any, bus: OperandBus, writeback: Writeback) -> None:
        config = self._config
        results = []
        for k in range(config.vector_lanes):
            lane = shared(platform, Lane, **lane_options(config))
            m.submodules[f"lane{k}"] = lane
            m.d.comb += [
                lane.word.eq(bus.words[k]),
                lane.load.eq(bus.load),
                lane.mode.eq(bus.mode),
                lane.table_write.eq(writeback.table),
            ]
            results.append(lane.result)
        entering = bus.load.source & bus.writes
        if config.float_requantization and config.vector_overlap:
            detours = bus.mode.rounding == Rounding.FLOAT
            late = delayed(m, entering & detours, FLOAT_DETOUR_CYCLES, "detour", reset=True)
            entering = entering & ~detours | late
        cycles = lane_cycles(config.float_requantization, config.vector_overlap)
        has_result = delayed(m, entering, cycles, "has_result", reset=True)
        m.d.comb += [
            writeback.results.valid.eq(has_result),
            writeback.results.payload.eq(Cat(results)),
        ]

    def _add_interlock(self, m: Module, fetch: VectorFetch, writeback: Writeback) -> None:
        """Take the next instruction as soon as this one's operands have all been requested."""
        m.submodules.interlock = interlock = Interlock(self._config)
        connect(m, fetch.next_read, interlock.read)
        connect(m, writeback.stored, interlock.stored)
        m.d.comb += [
            interlock.target.valid.eq(fires(fetch.target)),
            interlock.target.payload.eq(fetch.target.payload),
            interlock.fetched.eq(fetch.beat.valid & fetch.beat.payload.final),
            interlock.done.eq(writeback.done),
            fetch.blocked.eq(interlock.blocked),
            self.control.issue.ready.eq(interlock.release),
        ]
