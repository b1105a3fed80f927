"""The weight FIFO, which buffers tiles of weights and shifts them into the array."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..interfaces.operands import number_modes, operand_shape
from ..interfaces.weights import fill_port
from ..isa.latency import OPEN_WEIGHT_READS, TILE_SHIFT_CYCLES, WEIGHT_ROW_CYCLES
from ..parts.block import Block
from ..parts.loop_nest import LoopNest
from ..parts.pipeline import delayed, registered, wire
from ..parts.ram import Ram
from ..parts.streams import Fifo, fires, first_cycle, stream_of
from .decode import decode_row, encoding_of


@dataclass(frozen=True)
class _NextTile:
    """Registers that describe the next tile to shift in. They keep that decision's path short."""

    known: Value
    last_row: Value
    encoding: Any
    transposed: Value | None


def tile_port(size: int, **options: bool) -> wiring.Signature:
    """A stream of `tile_shape`s."""
    return stream_of(range(size << len(number_modes(**options))))


def tile_shape(last_row: Value, encoding: Any, **options: bool) -> Value:
    """What a tile and its product must agree on: the last row's index, and the kind of number."""
    return Cat(last_row, *(encoding[mode] for mode in number_modes(**options)))


class WeightFifo(Block):
    """Buffers `rows` rows of weights, and keeps the arrays' next tile loaded.

    Weight fetch sends matrices through `fill`, and the FIFO cuts each into tiles of up to `size`
    rows. It begins to shift a tile in once all its rows have arrived and the previous tile is in
    use. After a latency of 8 cycles it drives the arrays' `load` and `weights`, one row a cycle
    without a gap.

    From the cycle after it begins, `tile` offers the tile's shape to the data setup. Accepting it
    means that the setup swaps the tile in. A tile of h rows can follow every max(h, 2) cycles.
    """

    def __init__(self, *, size: int, rows: int, arrays: int = 1, **options: bool) -> None:
        lanes, transposer = arrays * size, options.get("transposer")
        ports = {
            "fill": In(fill_port(lanes, **options)),
            "tile": Out(tile_port(size, **options)),
            "shifting": Out(1),
            "load": Out(1),
        }
        if transposer:
            ports["transposed"] = Out(1)
        ports["weights"] = Out(data.ArrayLayout(operand_shape(**options), lanes))
        super().__init__(ports)
        self._row_bits = size.bit_length() - 1
        self._size, self._rows = size, rows
        self._options, self._transposer = options, transposer

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        begin = Signal()  # the decision to shift the next tile in
        tile = self._cut_into_tiles(m, begin)
        popping = self._schedule(m, tile, begin)
        row = self._store_rows(m, popping)

        tile_encoding = registered(m, tile.encoding, enable=begin)
        row_encoding = delayed(m, tile_encoding, TILE_SHIFT_CYCLES - 2, "encoding")
        operands = decode_row(row, len(self.weights), row_encoding, **self._options)
        weights = registered(m, Cat(operands))
        m.d.comb += [
            self.weights.eq(weights),
            self.load.eq(delayed(m, begin, TILE_SHIFT_CYCLES, "load")),
        ]
        if self._transposer:
            m.d.comb += self.transposed.eq(
                delayed(m, tile.transposed, TILE_SHIFT_CYCLES, "transposed")
            )
        return m

    def _cut_into_tiles(self, m: Module, begin: Value) -> _NextTile:
        """Queue the descriptors, and step through their tiles, one for each `begin`."""
        descriptors = Fifo(self.fill.descriptor.payload.shape(), OPEN_WEIGHT_READS)
        m.submodules.descriptors = descriptors
        wiring.connect(m, wiring.flipped(self.fill.descriptor), descriptors.i)
        descriptor = descriptors.o.payload
        m.submodules.tiles = tiles = LoopNest([descriptor.depth[self._row_bits :], descriptor.runs])

        known = Signal()
        advance = tiles.o.ready
        m.d.comb += [
            tiles.start.eq(first_cycle(m, descriptors.o)),
            descriptors.o.ready.eq(fires(tiles.o) & tiles.o.payload.final),
            advance.eq(~known | begin),
        ]
        with m.If(advance):
            m.d.sync += known.eq(tiles.o.valid)

        # Only the last tile of a matrix can be short.
        short_last_row = descriptor.depth[: self._row_bits]
        last_row = registered(
            m, Mux(tiles.o.payload.last[0], short_last_row, self._size - 1), enable=advance
        )
        encoding = registered(m, encoding_of(descriptor, **self._options), enable=advance)
        transposed = None
        if self._transposer:
            transposed = registered(m, descriptor.transposed, enable=advance)
        return _NextTile(known, last_row, encoding, transposed)

    def _schedule(self, m: Module, tile: _NextTile, begin: Signal) -> Value:
        """Drive `begin`, and offer the tile. Returns a signal that is high once for each row."""
        unclaimed_rows = Signal(range(self._rows + 1))  # arrived, and in no tile that has begun
        complete = registered(m, tile.known & ~begin & (unclaimed_rows > tile.last_row), reset=True)
        popping = Signal()
        rows_left = Signal(range(self._size))
        m.d.comb += [
            begin.eq(complete & ~self.tile.valid & (rows_left == 0)),
            self.shifting.eq(complete),
        ]
        with_arrival = wire(m, unclaimed_rows + self.fill.row.valid)
        m.d.sync += unclaimed_rows.eq(Mux(begin, with_arrival - tile.last_row - 1, with_arrival))

        shape = tile_shape(tile.last_row[: self._row_bits], tile.encoding, **self._options)
        with m.If(begin):
            m.d.sync += [self.tile.valid.eq(1), self.tile.payload.eq(shape)]
            m.d.sync += [popping.eq(1), rows_left.eq(tile.last_row)]
        with m.Else():
            m.d.sync += [self.tile.valid.eq(self.tile.valid & ~self.tile.ready)]
            m.d.sync += [popping.eq(rows_left != 0), rows_left.eq(rows_left - (rows_left != 0))]
        return popping

    def _store_rows(self, m: Module, popping: Value) -> Value:
        """The circular buffer of rows. Returns each popped row, a cycle before it is due."""
        m.submodules.rows = rows = Ram(rows=self._rows, word_bits=len(self.fill.row.payload))
        push = self.fill.row.valid
        pop = delayed(m, popping, TILE_SHIFT_CYCLES - WEIGHT_ROW_CYCLES, "pop", reset=True)
        m.d.comb += [
            rows.write_enable.eq(push),
            rows.write_data.eq(self.fill.row.payload),
            rows.read_enable.eq(pop),
            self.fill.freed.eq(pop),
        ]
        for pointer, step in ((rows.write_row, push), (rows.read_row, pop)):
            with m.If(step):
                m.d.sync += pointer.eq(Mux(pointer == self._rows - 1, 0, pointer + 1))
        row = registered(m, rows.read_data)
        return row
