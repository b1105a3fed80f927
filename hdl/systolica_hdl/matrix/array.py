"""The weight-stationary systolic array."""

from typing import Any

from amaranth import Cat, Module, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..errors import SystolicaError, unknown
from ..isa.latency import array_cycles
from ..parts.block import Block, shared
from ..parts.parameters import whole_number
from ..parts.pipeline import Skew
from .cell import CELL_OPTIONS, OPERAND, Cell, operand_shape, wave_layout

MAX_SIZE = 512
TILE_SIZE = 16
"""The side of the smallest tile."""


def _tiles_across(size: int) -> int | None:
    """How many equal tiles make a side of a grid, or None if the grid is made of cells.

    A large grid is a grid of grids, so that tools handle each size once. Tiles add no register,
    so a size that does not divide into them behaves the same.
    """
    return next((n for n in (4, 3, 2) if size % n == 0 and size // n >= TILE_SIZE), None)


class Grid(Block):
    """`size` × `size` cells. Its ports are those of a cell, side by side, and are not skewed."""

    def __init__(self, *, size: int, sum_bits: int, **options: bool) -> None:
        wave = wave_layout(**options)
        buses = ("weight", "tap", *["across"] * options.get("transposer", False))
        super().__init__(
            {
                "west": In(size * wave.size),
                "east": Out(size * wave.size),
                **dict.fromkeys(buses, In(size * wave["value"].width)),
                "north": In(size * sum_bits),
                "south": Out(size * sum_bits),
            }
        )
        self._size, self._options = size, {"sum_bits": sum_bits, **options}

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        tiled = _tiles_across(self._size)
        across = tiled or self._size

        def cut(port: Value) -> list[Value]:
            return [port.word_select(k, len(port) // across) for k in range(across)]

        waves, weights, taps, sums = map(cut, (self.west, self.weight, self.tap, self.north))
        row_weights = cut(self.across) if self._options.get("transposer") else []
        for row in range(across):
            for column in range(across):
                if tiled:
                    part = shared(platform, Grid, size=self._size // across, **self._options)
                else:
                    part = shared(platform, Cell, **self._options)
                m.submodules[f"{'tile' if tiled else 'cell'}_{row}_{column}"] = part
                m.d.comb += [
                    part.west.eq(waves[row]),
                    part.weight.eq(weights[column]),
                    part.tap.eq(taps[column]),
                    part.north.eq(sums[column]),
                ]
                if row_weights:
                    m.d.comb += part.across.eq(row_weights[row])
                waves[row], sums[column] = Value.cast(part.east), part.south
        m.d.comb += [self.east.eq(Cat(waves)), self.south.eq(Cat(sums))]
        return m


class SystolicArray(Block):
    """Multiplies one row of `values` a cycle by a tile of weights, skew and deskew included.

    A pulse on `load` comes with row 0 of the next tile on `weights`, and row r follows r cycles
    later. `swap` puts that tile to use, starting with the values of the same cycle. It may come
    from 1 cycle after `load`, while the tile is still arriving, and the next `load` may come with
    it. So the array never drains between tiles.

    `sums[c]` is the sum of `values[r] · w[r][c]` over the rows r whose bit in `rows` is set. With
    `depthwise`, each column is a FIR filter for its own lane: the sum is of `w[r][c]` times the
    `values[c]` of r cycles later. Sums take `2 · size + 1` cycles. It never stalls.

    `size` is any number from 1 to 512, and `options` are those of a cell. With `bfloat16`,
    `floating` goes with the values. With `transposer`, `transposed` goes with `load`, and says that
    columns come in place of rows: cell (r, c) finds its weight in the same cycle either way, on
    lane c or on lane r of the skew.
    """

    def __init__(self, *, size: int, **options: bool) -> None:
        size = whole_number("size", size, 1, MAX_SIZE)
        for name, value in options.items():
            if name not in CELL_OPTIONS:
                raise unknown("option", name, CELL_OPTIONS)
            if value not in (False, True):
                raise SystolicaError(f"{name} must be True or False, not {value!r}")
        options = {name: True for name in CELL_OPTIONS if options.get(name)}
        self.size, self._options = size, options
        self.latency_cycles = array_cycles(size)
        bfloat16 = options.get("bfloat16", False)
        self.sum_bits = 32 if bfloat16 else 2 * OPERAND.width + size.bit_length() - 1
        self._wave, row = wave_layout(**options), data.ArrayLayout(operand_shape(bfloat16), size)
        self._modes = [name for name, _ in self._wave if name in ("floating", "transposed")]
        super().__init__(
            {
                "weights": In(row),
                "load": In(1),
                "values": In(row),
                "rows": In(size),
                "swap": In(1),
                "depthwise": In(1),
                **dict.fromkeys(self._modes, In(1)),
                "sums": Out(data.ArrayLayout(signed(self.sum_bits), size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, wave = self.size, self._wave
        m.submodules.wave_skew = wave_skew = Skew(width=wave.size, lanes=size)
        m.submodules.weight_skew = weight_skew = Skew(width=wave["value"].width, lanes=size)
        m.submodules.grid = grid = Grid(size=size, sum_bits=self.sum_bits, **self._options)
        m.submodules.deskew = deskew = Skew(width=self.sum_bits, lanes=size, reverse=True)

        waves = Signal(data.ArrayLayout(wave, size))
        for row in range(size):
            m.d.comb += [
                waves[row].value.eq(self.values[row]),
                waves[row].valid.eq(self.rows[row]),
                waves[row].depthwise.eq(self.depthwise),
                waves[row].load.eq(self.load),
                waves[row].swap.eq(self.swap),
                *(waves[row][name].eq(getattr(self, name)) for name in self._modes),
            ]
        # Column c runs c cycles late, as row c does, so the rows' skew also serves the tap buses.
        skewed = data.View(waves.shape(), wave_skew.o)
        m.d.comb += [
            wave_skew.i.eq(waves),
            weight_skew.i.eq(self.weights),
            grid.west.eq(wave_skew.o),
            grid.tap.eq(Cat(skewed[column].value for column in range(size))),
            grid.weight.eq(weight_skew.o),
            grid.north.eq(0),
            deskew.i.eq(grid.south),
            self.sums.eq(deskew.o),
        ]
        if "transposed" in self._modes:
            m.d.comb += grid.across.eq(weight_skew.o)
        return m
