"""The weight-stationary systolic array.

`SystolicArray` is a `Grid` of cells between two sets of delay lines. The skew delays input row r by
r cycles, so that each activation meets its partial sum. The deskew lines the columns' sums up
again.
"""

from typing import Any

from amaranth import Cat, Module, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..errors import SystolicaError, unknown
from ..interfaces.operands import CELL_OPTIONS, OPERAND, mode_flags
from ..isa.latency import array_cycles
from ..parts.block import Block, shared
from ..parts.parameters import whole_number
from ..parts.pipeline import Skew
from .cell import cell_class

MAX_SIZE = 512
MIN_SUBGRID_SIZE = 16
"""The side of the smallest grid that a larger one is built from."""


class SystolicArray(Block):
    """Multiplies one row of `values` a cycle by a `size` × `size` tile of weights w.

    `sums[c]` is the sum of `values[r] · w[r][c]` over the rows r whose bit in `rows` is set. The
    latency is `2 · size + 1` cycles, and the array never stalls.

    To load a tile, pulse `load` with its row 0 on `weights`, and give row r exactly r cycles later.
    A pulse on `swap` puts that tile to use, starting with the `values` of the same cycle. `swap`
    may come as early as 1 cycle after `load`, while the tile is still arriving, and the next `load`
    may come with it. So the array never drains between tiles.

    With `depthwise` high, each column is a FIR filter for its own lane: `sums[c]` is the sum of
    `w[r][c]` times the `values[c]` of r cycles later.

    `size` is any number from 1 to 512. Each of the two `options` adds an input:

    - `bfloat16` adds `floating`, which goes with `values` and makes the operands bfloat16.
    - `transposer` adds `transposed`, which goes with `load` and says that `weights` carries the
      tile's columns in place of its rows.
    """

    def __init__(self, *, size: int, **options: bool) -> None:
        self.size = size = whole_number("size", size, 1, MAX_SIZE)
        self._options = _checked_options(options)
        self._cell = cell_class(**self._options)
        self.latency_cycles = array_cycles(size)
        if "bfloat16" in self._options:
            self.sum_bits = 32
        else:
            self.sum_bits = 2 * OPERAND.width + size.bit_length() - 1
        row = data.ArrayLayout(self._cell.operand, size)
        super().__init__(
            {
                "weights": In(row),
                "load": In(1),
                "values": In(row),
                "rows": In(size),
                "swap": In(1),
                "depthwise": In(1),
                **dict.fromkeys(mode_flags(**self._options), In(1)),
                "sums": Out(data.ArrayLayout(signed(self.sum_bits), size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, activation = self.size, self._cell.activation_layout()
        m.submodules.activation_skew = activation_skew = Skew(width=activation.size, lanes=size)
        m.submodules.weight_skew = weight_skew = Skew(width=self._cell.operand.width, lanes=size)
        m.submodules.grid = grid = Grid(size=size, sum_bits=self.sum_bits, **self._options)
        m.submodules.deskew = deskew = Skew(width=self.sum_bits, lanes=size, reverse=True)

        # Each row has its own value and valid bit. The other flags are the same in all rows.
        activations = Signal(data.ArrayLayout(activation, size))
        for row in range(size):
            m.d.comb += [
                activations[row].value.eq(self.values[row]),
                activations[row].valid.eq(self.rows[row]),
                activations[row].depthwise.eq(self.depthwise),
                activations[row].load.eq(self.load),
                activations[row].swap.eq(self.swap),
            ]
            for mode in mode_flags(**self._options):
                m.d.comb += activations[row][mode].eq(getattr(self, mode))

        m.d.comb += [
            activation_skew.i.eq(activations),
            grid.west.eq(activation_skew.o),
            weight_skew.i.eq(self.weights),
            grid.weight.eq(weight_skew.o),
            grid.north.eq(0),
            deskew.i.eq(grid.south),
            self.sums.eq(deskew.o),
        ]

        # Column c runs c cycles late, as row c does. So the skewed activations can also drive the
        # columns' tap buses, and the skewed weights the rows' buses.
        skewed = data.View(activations.shape(), activation_skew.o)
        m.d.comb += grid.tap.eq(Cat(skewed[column].value for column in range(size)))
        if "transposer" in self._options:
            m.d.comb += grid.across.eq(weight_skew.o)
        return m


class Grid(Block):
    """`size` × `size` cells, each wired to its eastern and southern neighbour.

    Its ports are those of a cell, concatenated over the rows or columns. A large grid is built from
    equal subgrids, so that Verilog tools process each size once. That adds no register, and so
    changes no timing.
    """

    def __init__(self, *, size: int, sum_bits: int, **options: bool) -> None:
        self._cell = cell = cell_class(**options)
        super().__init__(
            {
                "west": In(size * cell.activation_layout().size),
                "east": Out(size * cell.activation_layout().size),
                **{bus: In(size * cell.operand.width) for bus in cell.buses},
                "north": In(size * sum_bits),
                "south": Out(size * sum_bits),
            }
        )
        self._size, self._sum_bits, self._options = size, sum_bits, options

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        parts_per_side = _subgrids_per_side(self._size) or self._size

        def split(port: Value) -> list[Value]:
            return [port.word_select(k, len(port) // parts_per_side) for k in range(parts_per_side)]

        # What enters the next part of each row and of each column.
        activations, sums = split(self.west), split(self.north)
        weights, taps = split(self.weight), split(self.tap)
        for row in range(parts_per_side):
            for column in range(parts_per_side):
                part = self._add_part(m, platform, row, column)
                m.d.comb += [
                    part.west.eq(activations[row]),
                    part.north.eq(sums[column]),
                    part.weight.eq(weights[column]),
                    part.tap.eq(taps[column]),
                ]
                if "across" in self._cell.buses:
                    m.d.comb += part.across.eq(split(self.across)[row])
                activations[row], sums[column] = Value.cast(part.east), part.south
        m.d.comb += [self.east.eq(Cat(activations)), self.south.eq(Cat(sums))]
        return m

    def _add_part(self, m: Module, platform: Any, row: int, column: int) -> Block:
        """Add the subgrid or the cell at this position."""
        if subgrids := _subgrids_per_side(self._size):
            size = self._size // subgrids
            part = shared(platform, Grid, size=size, sum_bits=self._sum_bits, **self._options)
            m.submodules[f"subgrid_{row}_{column}"] = part
        else:
            part = shared(platform, self._cell, sum_bits=self._sum_bits)
            m.submodules[f"cell_{row}_{column}"] = part
        return part


def _subgrids_per_side(size: int) -> int | None:
    """How many equal subgrids make a side of a grid, or None if it is built directly of cells."""
    return next((n for n in (4, 3, 2) if size % n == 0 and size // n >= MIN_SUBGRID_SIZE), None)


def _checked_options(options: dict[str, bool]) -> dict[str, bool]:
    """The cell options that are on, in a fixed order. Refuses unknown names and other values."""
    for name, value in options.items():
        if name not in CELL_OPTIONS:
            raise unknown("option", name, CELL_OPTIONS)
        if value not in (False, True):
            raise SystolicaError(f"{name} must be True or False, not {value!r}")
    return {name: True for name in CELL_OPTIONS if options.get(name)}
