"""The weight-stationary systolic array.

`SystolicArray` is a `Grid` of cells between two sets of delay lines. The skew delays input row r by
r cycles, so that each activation meets its partial sum. The deskew lines the columns' sums up
again.
"""

from typing import Any, NamedTuple

from amaranth import Cat, Module, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..errors import SystolicaError, unknown
from ..interfaces.operands import CELL_OPTIONS, OPERAND, mode_flags
from ..isa.geometry import Segments, column_segments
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

    `size` is any number from 1 to 512. These are the `options`:

    - `bfloat16` adds `floating`, which goes with `values` and makes the operands bfloat16.
    - `transposer` adds `transposed`, which goes with `load` and says that `weights` carries the
      tile's columns in place of its rows.
    - `int8_pairs`, with `bfloat16`, makes each integer operand two of 9 bits, the first in the low
      bits. A cell adds both products.

    `line_buffers` cuts the columns into segments, and adds `lines`. In depthwise mode, segment s
    then filters `lines[s - 1]`, and only the first one `values`.
    """

    def __init__(self, *, size: int, line_buffers: bool = False, **options: bool) -> None:
        self.size = size = whole_number("size", size, 1, MAX_SIZE)
        self.segments = column_segments(size) if line_buffers and size > 1 else Segments(1, size)
        self._options = _checked_options(options)
        self._cell = cell_class(**self._options)
        self._modes = [mode for mode in mode_flags(**self._options) if mode in self._cell.flags]
        self.latency_cycles = array_cycles(size)
        if "bfloat16" in self._options:
            self.sum_bits = 32
        else:
            self.sum_bits = 2 * OPERAND.width + size.bit_length() - 1
        row = data.ArrayLayout(self._cell.operand, size)
        lines = data.ArrayLayout(row, self.segments.number - 1)
        super().__init__(
            {
                "weights": In(row),
                "load": In(1),
                "values": In(row),
                **({"lines": In(lines)} if lines.length else {}),
                "rows": In(size),
                "swap": In(1),
                "depthwise": In(1),
                **dict.fromkeys(self._modes, In(1)),
                "sums": Out(data.ArrayLayout(signed(self.sum_bits), size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size, activation = self.size, self._cell.activation_layout()
        m.submodules.activation_skew = activation_skew = Skew(width=activation.size, lanes=size)
        m.submodules.weight_skew = weight_skew = Skew(width=self._cell.operand.width, lanes=size)
        taps = TapBuses(*self.segments)._asdict() if self.segments.number > 1 else {}
        m.submodules.grid = grid = Grid(size=size, sum_bits=self.sum_bits, **taps, **self._options)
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
            for mode in self._modes:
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
        tap_buses = [Cat(skewed[column].value for column in range(size))]
        for k in range(self.segments.number - 1):
            line_skew = Skew(width=self._cell.operand.width, lanes=size)
            m.submodules[f"line{k + 1}_skew"] = line_skew
            m.d.comb += line_skew.i.eq(self.lines[k])
            tap_buses.append(line_skew.o)
        m.d.comb += grid.tap.eq(Cat(tap_buses))
        if "transposer" in self._options:
            m.d.comb += grid.across.eq(weight_skew.o)
        return m


class TapBuses(NamedTuple):
    """A column has `tap_buses`, which each serve `bus_rows` of its cells, from the top. The last
    one serves all the rest. `first_row` is where a grid begins in the array."""

    tap_buses: int = 1
    bus_rows: int = 1
    first_row: int = 0

    def bus_of(self, row: int) -> int:
        return min((self.first_row + row) // self.bus_rows, self.tap_buses - 1)


class Grid(Block):
    """`size` × `size` cells, each wired to its eastern and southern neighbour.

    Its ports are those of a cell, concatenated over the rows or columns. A large grid is built from
    equal subgrids, so that Verilog tools process each size once. That adds no register, and so
    changes no timing. The `parameters` are the cell's options, and any fields of `TapBuses`.
    """

    def __init__(self, *, size: int, sum_bits: int, **parameters: int) -> None:
        options = {name: True for name in CELL_OPTIONS if parameters.pop(name, False)}
        self._cell = cell = cell_class(**options)
        self._taps = TapBuses(**parameters)
        super().__init__(
            {
                "west": In(size * cell.activation_layout().size),
                "east": Out(size * cell.activation_layout().size),
                **{bus: In(size * cell.operand.width) for bus in cell.buses},
                "tap": In(self._taps.tap_buses * size * cell.operand.width),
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
        weights, bus_bits = split(self.weight), len(self.weight)
        taps = [split(self.tap.word_select(k, bus_bits)) for k in range(self._taps.tap_buses)]
        for row in range(parts_per_side):
            for column in range(parts_per_side):
                part, buses = self._add_part(m, platform, row, column)
                m.d.comb += [
                    part.west.eq(activations[row]),
                    part.north.eq(sums[column]),
                    part.weight.eq(weights[column]),
                    part.tap.eq(Cat(taps[bus][column] for bus in buses)),
                ]
                if "across" in self._cell.buses:
                    m.d.comb += part.across.eq(split(self.across)[row])
                activations[row], sums[column] = Value.cast(part.east), part.south
        m.d.comb += [self.east.eq(Cat(activations)), self.south.eq(Cat(sums))]
        return m

    def _add_part(self, m: Module, platform: Any, row: int, column: int) -> tuple[Block, range]:
        """Add the subgrid or the cell at this position. Returns it, and its tap buses."""
        subgrids, taps = _subgrids_per_side(self._size), self._taps
        size = self._size // (subgrids or self._size)
        buses = range(taps.bus_of(row * size), taps.bus_of(row * size + size - 1) + 1)
        if not subgrids:
            part = shared(platform, self._cell, sum_bits=self._sum_bits)
            m.submodules[f"cell_{row}_{column}"] = part
            return part, buses
        own: dict[str, int] = {}
        if len(buses) > 1:
            first_row = taps.first_row + row * size - buses[0] * taps.bus_rows
            own = TapBuses(len(buses), taps.bus_rows, first_row)._asdict()
        part = shared(platform, Grid, size=size, sum_bits=self._sum_bits, **own, **self._options)
        m.submodules[f"subgrid_{row}_{column}"] = part
        return part, buses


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
    if options.get("int8_pairs") and not options.get("bfloat16"):
        raise SystolicaError("int8_pairs needs bfloat16")
    return {name: True for name in CELL_OPTIONS if options.get(name)}
