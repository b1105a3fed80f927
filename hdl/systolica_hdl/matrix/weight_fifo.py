"""The weight FIFO, which also shifts its tiles into the array."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..isa.latency import OPEN_WEIGHT_READS, TILE_SHIFT_CYCLES, WEIGHT_ROW_CYCLES
from ..parts.block import Block
from ..parts.nest import Nest
from ..parts.pipeline import delayed, named, staged
from ..parts.ram import Ram
from ..parts.streams import Fifo, first_cycle, flow, moves, stream_of
from .cell import OPERAND, coding_of, operand_shape, operands


def fill_port(lanes: int, *, bfloat16: bool = False, transposer: bool = False) -> wiring.Signature:
    """`runs` is what one `read_weights` says about its rows, with counts that hold one less.

    Rows enter only where the sender has seen room: `freed` pulses for each one that leaves.
    """
    modes = dict.fromkeys(["floating"] * bfloat16 + ["transposed"] * transposer, 1)
    runs = {"depth": 16, "runs": 16, "unsigned": 1, "zero_point": OPERAND, **modes}
    row = flow((16 if bfloat16 else 8) * lanes)
    return wiring.Signature(
        {"runs": Out(stream_of(data.StructLayout(runs))), "row": Out(row), "freed": In(1)}
    )


def tile_port(size: int, bfloat16: bool) -> wiring.Signature:
    """The index of a tile's last row and, above that with `bfloat16`, whether it is floating."""
    return stream_of(range(size << bfloat16))


class WeightFifo(Block):
    """Holds `rows` rows of `size` weights for each array, and keeps the arrays' next tile loaded.

    It cuts each run into tiles. Once a whole tile is here and the previous one has been taken, it
    drives the array's `load` and `weights` 8 cycles later, one row a cycle without a gap.
    `tile` offers the index of that tile's last row from the cycle after the decision, and taking
    it stands for the swap. A tile of h rows can follow every max(h, 2) cycles.
    """

    def __init__(
        self,
        *,
        size: int,
        rows: int,
        arrays: int = 1,
        bfloat16: bool = False,
        transposer: bool = False,
    ) -> None:
        lanes = arrays * size
        super().__init__(
            {
                "fill": In(fill_port(lanes, bfloat16=bfloat16, transposer=transposer)),
                "tile": Out(tile_port(size, bfloat16)),
                "shifting": Out(1),
                "load": Out(1),
                **({"transposed": Out(1)} if transposer else {}),
                "weights": Out(data.ArrayLayout(operand_shape(bfloat16), lanes)),
            }
        )
        self._size, self._rows = size, rows
        self._bfloat16, self._transposer = bfloat16, transposer

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, row_bits = self._size, self._size.bit_length() - 1
        m.submodules.runs = pending = Fifo(self.fill.runs.payload.shape(), OPEN_WEIGHT_READS)
        wiring.connect(m, wiring.flipped(self.fill.runs), pending.i)
        runs = pending.o.payload
        m.submodules.tiles = tiles = Nest([runs.depth[row_bits:], runs.runs])
        m.d.comb += [
            tiles.start.eq(first_cycle(m, pending.o)),
            pending.o.ready.eq(moves(tiles.o) & tiles.o.payload.final),
        ]

        # The next tile to shift in. It has a register of its own to keep the decision short.
        known = Signal()
        begin = Signal()
        m.d.comb += tiles.o.ready.eq(~known | begin)
        last_row = staged(
            m, Mux(tiles.o.payload.last[0], runs.depth[:row_bits], size - 1), enable=tiles.o.ready
        )
        coding = staged(m, coding_of(runs, self._bfloat16), enable=tiles.o.ready)
        with m.If(tiles.o.ready):
            m.d.sync += known.eq(tiles.o.valid)

        unclaimed_rows = Signal(range(self._rows + 1))
        whole = staged(m, known & ~begin & (unclaimed_rows > last_row), reset=True)
        popping = Signal()
        rows_left = Signal(range(size))
        m.d.comb += [
            begin.eq(whole & ~self.tile.valid & (rows_left == 0)),
            self.shifting.eq(whole),
        ]
        arrived = self.fill.row.valid
        with_arrival = named(m, unclaimed_rows + arrived)
        m.d.sync += unclaimed_rows.eq(Mux(begin, with_arrival - last_row - 1, with_arrival))
        with m.If(begin):
            shape = Cat(last_row[:row_bits], coding[-1]) if self._bfloat16 else last_row
            m.d.sync += [self.tile.valid.eq(1), self.tile.payload.eq(shape)]
            m.d.sync += [popping.eq(1), rows_left.eq(last_row)]
        with m.Else():
            m.d.sync += [self.tile.valid.eq(self.tile.valid & ~self.tile.ready)]
            m.d.sync += [popping.eq(rows_left != 0), rows_left.eq(rows_left - (rows_left != 0))]

        m.submodules.rows = rows = Ram(rows=self._rows, word_bits=len(self.fill.row.payload))
        pop = delayed(m, popping, TILE_SHIFT_CYCLES - WEIGHT_ROW_CYCLES, "pop", reset=True)
        m.d.comb += [
            rows.write_enable.eq(arrived),
            rows.write_data.eq(self.fill.row.payload),
            rows.read_enable.eq(pop),
            self.fill.freed.eq(pop),
            self.load.eq(delayed(m, begin, TILE_SHIFT_CYCLES, "load")),
        ]
        for pointer, step in ((rows.write_row, arrived), (rows.read_row, pop)):
            with m.If(step):
                m.d.sync += pointer.eq(Mux(pointer == self._rows - 1, 0, pointer + 1))

        row = staged(m, rows.read_data)
        tile_coding = staged(m, coding, enable=begin)
        row_coding = delayed(m, tile_coding, TILE_SHIFT_CYCLES - 2, "coding")
        weights = staged(m, Cat(operands(row, len(self.weights), row_coding, self._bfloat16)))
        m.d.comb += self.weights.eq(weights)
        if self._transposer:
            transposed = staged(m, runs.transposed, enable=tiles.o.ready)
            m.d.comb += self.transposed.eq(delayed(m, transposed, TILE_SHIFT_CYCLES, "transposed"))
        return m
