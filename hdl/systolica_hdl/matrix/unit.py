"""The matrix unit, which joins the data setup, the weight FIFO and the systolic arrays.

Activations go from the unified buffer through `Setup` into the arrays. Weights go from weight fetch
through `WeightFifo` into the arrays. The sums leave for the accumulators.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..interfaces.accumulators import SUMS_LAG_CYCLES, array_port
from ..interfaces.buffer import read_port
from ..interfaces.engine import engine_signature
from ..interfaces.operands import cell_options, operand_shape
from ..interfaces.weights import fill_port
from ..isa import Engine
from ..isa.geometry import column_segments
from ..isa.latency import array_cycles
from ..parts.block import Block, shared
from ..parts.pipeline import delayed, registered, sign_extended
from .array import SystolicArray
from .line_buffers import LineBuffers
from .setup import Setup
from .weight_fifo import WeightFifo


def weight_fifo(config: Config) -> WeightFifo:
    """The weight FIFO of a chip with this config."""
    size, rows = config.array_size, config.weight_fifo_rows
    return WeightFifo(size=size, rows=rows, arrays=config.arrays, **cell_options(config))


def line_buffers(config: Config) -> LineBuffers:
    """The line buffers of one array. One of two rows has no use for them."""
    size, bits = config.array_size, operand_shape(**cell_options(config)).width
    return LineBuffers(row_bits=size * bits, segments=column_segments(max(size, 4)))


class MatrixUnit(Block):
    """Runs `matrix_multiply`: activations from `buffer` times weights from `fill`, into
    `accumulators`.

    If there are several N × N arrays, each holds N of a tile's columns. In a dense product they all
    take the same activations. In a depthwise one each takes its own N lanes.

    A tile takes one cycle for each row of activations or each row of weights, whichever are more,
    and at least 2. The unit stalls only for weights. An instruction retires 2N + 10 cycles after
    its last row of activations, early enough that a waiting reader arrives just after the sums.

    Three outputs feed the performance counters, and at most one is high in a cycle:

    - `active`: a row of activations enters.
    - `weight_shift`: the next tile is in the FIFO, behind one that is still shifting into the
      array.
    - `weight_stall`: the next tile has not all arrived.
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
        m.submodules.setup = setup = Setup(self._config)
        m.submodules.weight_fifo = fifo = weight_fifo(self._config)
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
        column_sums = []
        for k in range(self._config.arrays):
            column_sums.extend(self._add_array(m, platform, k, setup, fifo))
        self._update_accumulators(m, setup, column_sums)
        return m

    def _update_accumulators(self, m: Module, setup: Setup, column_sums: list[Value]) -> None:
        """Widen the sums to int32, and delay each row's target to arrive just ahead of them."""
        config = self._config
        sums_cycles = array_cycles(config.array_size) + 1  # the array, and the register below
        update_cycles = sums_cycles - SUMS_LAG_CYCLES
        target = delayed(m, setup.target, update_cycles, "target")
        bit_shift = self._wide_operand_shift(m, target) if config.wide_operands else 0
        sums = registered(m, Cat((sign_extended(s, 32) << bit_shift)[:32] for s in column_sums))
        update = self.accumulators.update
        m.d.comb += [
            update.valid.eq(delayed(m, setup.has_target, update_cycles, "has_target", reset=True)),
            *(update.payload[name].eq(target[name]) for name, _ in update.payload.shape()),
            self.accumulators.sums.eq(sums),
            self.control.retired.eq(delayed(m, setup.final, sums_cycles, "final", reset=True)),
        ]

    def _wide_operand_shift(self, m: Module, target: Any) -> Value:
        """How many bits to shift the sums left: wide operands are multiplied a byte at a time."""
        byte_shift = target.byte_shift
        if self._config.bfloat16:
            byte_shift = Mux(target.floating, 0, byte_shift)
        return delayed(m, byte_shift, SUMS_LAG_CYCLES - 1, "byte_shift").shift_left(3)

    def _add_array(self, m: Module, platform: Any, k: int, setup: Setup, fifo: WeightFifo) -> Any:
        """Add array number k, and return its columns' sums."""
        config, size = self._config, self._config.array_size
        array: Block
        options = cell_options(config) | ({"line_buffers": True} if config.line_buffers else {})
        if config.arrays == 1:
            m.submodules.array = array = SystolicArray(size=size, **options)
        else:
            array = shared(platform, SystolicArray, size=size, **options)
            m.submodules[f"array{k}"] = array
        own_lanes = slice(k * size, (k + 1) * size)
        values = setup.values[:size].as_value()
        if k > 0:
            values = Mux(setup.depthwise, setup.values[own_lanes], values)
        m.d.comb += [
            array.weights.eq(fifo.weights[own_lanes]),
            array.load.eq(fifo.load),
            array.values.eq(values),
            array.rows.eq(setup.rows),
            array.swap.eq(setup.swap),
            array.depthwise.eq(setup.depthwise),
        ]
        if config.bfloat16:
            m.d.comb += array.floating.eq(setup.target.floating)
        if config.transposer:
            m.d.comb += array.transposed.eq(fifo.transposed)
        if "lines" in array.signature.members:
            m.submodules[f"line_buffers{k or ''}"] = buffers = line_buffers(config)
            m.d.comb += [
                buffers.values.eq(setup.values[own_lanes]),
                buffers.mode.eq(setup.line_mode),
                array.lines.eq(buffers.lines),
            ]
        return array.sums
