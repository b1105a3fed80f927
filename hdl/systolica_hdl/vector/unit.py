"""The vector unit, which joins operand fetch, the SIMD lanes and writeback."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.accumulators import vector_port
from ..interfaces.buffer import read_port, write_port
from ..interfaces.engine import engine_signature
from ..isa import Channels, Element, Engine, Space
from ..isa.latency import lane_cycles
from ..parts.block import Block, shared
from ..parts.pipeline import delayed
from ..parts.streams import first_cycle
from .fetch import VectorFetch
from .lane import OPERANDS, Lane, formula_layout
from .writeback import Writeback


def lane_options(config: Config) -> dict[str, bool]:
    floats = {"bfloat16": True} if config.bfloat16 else {}
    return {"float_rounding": config.float_requantization, **floats}


class VectorUnit(Block):
    """Runs `activate`: requantization, activation functions, pooling and all other elementwise
    work.

    Operands come from the unified buffer or the accumulators, at one beat a cycle, and it stalls
    while either is busy. An instruction of one beat retires 29 cycles after it is issued, or 32
    with `float_requantization`, and each further beat adds a cycle. Instructions do not overlap, so
    the lanes' formula is stable while one runs, and each sees all earlier results.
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
        narrow: dict[str, Any] = {}
        if config.bfloat16:
            op, narrow = self._as_integers(m, op)
        m.submodules.fetch = fetch = VectorFetch(config)
        m.submodules.writeback = writeback = Writeback(config)
        connect(m, fetch.buffer, flipped(self.read))
        connect(m, fetch.row, flipped(self.accumulators.read))
        connect(m, fetch.target, writeback.target)
        connect(m, writeback.buffer, flipped(self.write))
        connect(m, writeback.row, flipped(self.accumulators.write))
        m.d.comb += [
            fetch.op.eq(op),
            fetch.start.eq(first_cycle(m, control.issue)),
            fetch.pc.eq(control.pc),
            fetch.row_data.eq(self.accumulators.data),
            writeback.vectors.eq(op.result),
            control.fault.eq(fetch.fault),
            control.issue.ready.eq(writeback.done),
            control.retired.eq(writeback.done),
            self.active.eq(fetch.load.source),
        ]
        self._add_lanes(m, platform, self._decode_formula(m, op, narrow), fetch, writeback)
        return m

    def _decode_formula(self, m: Module, op: Any, narrow: dict[str, Any]) -> Any:
        """The register that holds the terms and modes which all lanes share."""
        formula = Signal(formula_layout(self._config.bfloat16), reset_less=True)
        decoded = {
            "from_second": 1 << op.term,
            "channel_bias": op.channels != Channels.NONE,
            "channel_scale": op.channels == Channels.ALL,
            **narrow,
        }
        m.d.sync += [
            formula[name].eq(decoded[name] if name in decoded else op[name])
            for name, _ in formula.shape()
        ]
        return formula

    def _add_lanes(
        self, m: Module, platform: Any, formula: Any, fetch: VectorFetch, writeback: Writeback
    ) -> None:
        """Add the lanes, and one delay line for the control signals of them all."""
        config = self._config
        cycles = lane_cycles(config.float_requantization)
        arriving = delayed(m, fetch.load.source, cycles - 1, "arriving", reset=True)
        restart = delayed(m, fetch.restart, cycles - 1, "restart")
        writes = delayed(m, fetch.writes, cycles - 1, "writes")
        results = []
        for k in range(config.lanes):
            lane = shared(platform, Lane, **lane_options(config))
            m.submodules[f"lane{k}"] = lane
            m.d.comb += [
                lane.formula.eq(formula),
                lane.word.eq(fetch.words[k]),
                lane.load.eq(fetch.load),
                lane.arriving.eq(arriving),
                lane.restart.eq(restart),
                lane.table_write.eq(writeback.table),
            ]
            results.append(lane.result)
        m.d.sync += writeback.results.valid.eq(arriving & writes)
        m.d.comb += writeback.results.payload.eq(Cat(results))

    def _as_integers(self, m: Module, op: Any) -> tuple[Any, dict[str, Any]]:
        """`op` with each float type replaced by the integer of its size, and which are bfloat16.

        Fetch and writeback only move bits, so they need not know about floats.
        """
        as_integers = Signal.like(op)
        m.d.comb += as_integers.eq(op)
        narrow = {}
        for name in OPERANDS:
            is_bfloat16 = op[name].element == Element.BFLOAT16
            with m.If(op[name].element > Element.INT32):
                m.d.comb += as_integers[name].element.eq(
                    Mux(is_bfloat16, Element.UINT16, Element.INT32)
                )
            narrow[f"narrow_{name}"] = is_bfloat16 & (op[name].space == Space.BUFFER)
        return as_integers, narrow
