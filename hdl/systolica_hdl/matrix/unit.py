"""The matrix engine: setup, weight FIFO and arrays, joined."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..control.issue import engine_signature
from ..isa import Engine
from ..isa.latency import array_cycles
from ..memory.buffer import read_port
from ..parts.block import Block, shared
from ..parts.pipeline import delayed, extended, staged
from .accumulators import SUMS_LAG_CYCLES, array_port
from .array import SystolicArray
from .cell import cell_options
from .setup import Setup
from .weight_fifo import WeightFifo, fill_port


def weight_fifo(config: Config) -> WeightFifo:
    size, rows = config.array_size, config.weight_fifo_rows
    return WeightFifo(size=size, rows=rows, arrays=config.arrays, **cell_options(config))


class MatrixUnit(Block):
    """Runs `matrix_multiply`.

    Several arrays stand side by side, each with N of a tile's columns. They all take the same row
    of a dense product, and each its own lanes of a depthwise one.

    A tile takes as many cycles as it has rows of activations, or of weights if those are more,
    and at least 2. An instruction retires 2N + 10 cycles after its last row, by when a reader
    that it wakes finds the sums in the accumulators.

    In each cycle at most one is high of `active` (a row enters), `weight_shift` (the next tile
    is in the FIFO, behind one that is shifting in) and `weight_stall` (it is not all there).
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.MATRIX, config)),
                "fill": In(fill_port(config.lanes, **cell_options(config))),
                "buffer": Out(read_port(config)),
                "accumulators": Out(
                    array_port(config.lanes, config.accumulator_rows, config.bfloat16)
                ),
                "active": Out(1),
                "weight_shift": Out(1),
                "weight_stall": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, size = self._config, self._config.array_size
        m.submodules.setup = setup = Setup(config)
        m.submodules.weight_fifo = fifo = weight_fifo(config)
        totals = [
            total
            for k in range(config.arrays)
            for total in self._array(m, platform, k, setup, fifo)
        ]
        connect(m, flipped(self.control.issue), setup.issue)
        connect(m, flipped(self.fill), fifo.fill)
        connect(m, setup.buffer, flipped(self.buffer))
        connect(m, fifo.tile, setup.tile)
        m.d.comb += [
            setup.pc.eq(self.control.pc),
            self.control.fault.eq(setup.fault),
            self.active.eq(setup.active),
            self.weight_shift.eq(setup.starved & fifo.shifting),
            self.weight_stall.eq(setup.starved & ~fifo.shifting),
        ]

        lead = array_cycles(size) + 1 - SUMS_LAG_CYCLES
        target = delayed(m, setup.target, lead, "target")
        bit_shift = 0
        if config.wide_operands:
            wanted = (
                Mux(target.floating, 0, target.byte_shift) if config.bfloat16 else target.byte_shift
            )
            byte_shift = delayed(m, wanted, SUMS_LAG_CYCLES - 1, "byte_shift")
            bit_shift = byte_shift.shift_left(3)
        sums = staged(m, Cat((extended(total, 32) << bit_shift)[:32] for total in totals))
        update = self.accumulators.update
        m.d.comb += [
            update.valid.eq(delayed(m, setup.has_target, lead, "has_target", reset=True)),
            *(update.payload[name].eq(target[name]) for name, _ in update.payload.shape()),
            self.accumulators.sums.eq(sums),
            self.control.retired.eq(delayed(m, setup.final, lead + 4, "final", reset=True)),
        ]
        return m

    def _array(self, m: Module, platform: Any, k: int, setup: Setup, fifo: WeightFifo) -> Any:
        """Add array k, and return its sums."""
        config, size = self._config, self._config.array_size
        array: Block
        if config.arrays == 1:
            m.submodules.array = array = SystolicArray(size=size, **cell_options(config))
        else:
            array = shared(platform, SystolicArray, size=size, **cell_options(config))
            m.submodules[f"array{k}"] = array
        own, first = slice(k * size, (k + 1) * size), setup.values[:size].as_value()
        m.d.comb += [
            array.weights.eq(fifo.weights[own]),
            array.load.eq(fifo.load),
            array.values.eq(Mux(setup.depthwise, setup.values[own], first) if k else first),
            array.rows.eq(setup.rows),
            array.swap.eq(setup.swap),
            array.depthwise.eq(setup.depthwise),
        ]
        if config.bfloat16:
            m.d.comb += array.floating.eq(setup.target.floating)
        if config.transposer:
            m.d.comb += array.transposed.eq(fifo.transposed)
        return array.sums
