"""Products of two tensors as instructions. The right one reaches the array through the buffer."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import MatrixMultiply, ReadWeights, Space, Vectors

from ...ir import dtype_named
from .. import timing
from ..kernels.ir import Contraction, View, constant
from ..loops import MAX_COUNT, ceil_div, round_up, split, tile_sizes, tiles
from .emitter import Emitter, ProductTail
from .staging import Slots, Staged
from .vector import Operand, activate

_SIZE = 2  # bytes of a bfloat16

Tile = tuple[int, int, int, int]
"""Matrices along the innermost leading axis, rows, columns and depth."""


@cache
def _one() -> View:
    return constant("one", np.ones(1, dtype_named("bfloat16")))


class ContractionLowering:
    def __init__(self, kernel: Contraction, emitter: Emitter) -> None:
        self.emitter, self.config = emitter, emitter.config

        def stacked(view: View) -> View:
            return view.broadcast((1, *view.shape)) if len(view.shape) == 2 else view

        self.left = stacked(kernel.left) if kernel.left else None
        self.right, self.output = stacked(kernel.right), stacked(kernel.output)
        self.transposed = not self.right.is_contiguous(-1)
        self.shape = (*self.output.shape[-3:], self.right.shape[-2])
        tile = min(self._tiles(), key=self._cycles, default=None)
        if tile is None:
            raise SystolicaError(
                f"layer {kernel.layer} does not fit this chip; "
                "raise buffer_bytes or accumulator_rows"
            )
        self.tile, self.slots = tile, Slots.carve(emitter, self._slots(tile))
        stacks, downs, acrosses, pieces = map(ceil_div, self.shape, tile)
        loads, _, stores = map(bool, self._moved(tile))
        each = 2 * self.shape[0] * pieces + stacks * (loads * pieces + 1 + stores)
        self.instructions = math.prod(self.output.shape[:-3]) * downs * acrosses * each
        emitter.tail = ProductTail()

    def _moved(self, tile: Tile) -> list[int]:
        """The bytes of a tile's left operand, right operand and result that must be staged."""
        count, rows, columns, depth = tile
        parts = (
            (self.left, rows * depth),
            (self.right, depth * columns),
            (self.output, rows * columns),
        )
        return [
            count * size * view.itemsize
            if view and not self.emitter.is_resident(view.tensor)
            else 0
            for view, size in parts
        ]

    def _slots(self, tile: Tile) -> list[tuple[int, int]]:
        """The last is never used: weights are read in whole rows and tiles, so past their slot."""
        left, right, output = self._moved(tile)
        return [
            (left if self.left else _SIZE, 2),
            (output, 2),
            (right, 2),
            (self.config.row_bytes, 1),
        ]

    def _tiles(self) -> Iterator[Tile]:
        """For each shape of chunk, the deepest tile that fits, with the most matrices."""
        (count, rows, columns, depth), config = self.shape, self.config

        def fits(tile: Tile) -> bool:
            return sum(map(math.prod, self._slots(tile))) <= self.emitter.staging_bytes

        for m in tile_sizes(rows, config.bank_rows) if self.left else [rows]:
            most = min(config.accumulator_rows // 2 // m, MAX_COUNT // config.lanes)
            for groups in tile_sizes(
                ceil_div(columns, config.lanes), min(most, config.bank_rows // m or 1)
            ):
                n = min(groups * config.lanes, columns)
                depths = tile_sizes(depth, MAX_COUNT // 2) if self.left else [depth]
                counts = tile_sizes(count, config.bank_rows // (m * groups) or 1)
                options = ((b, m, n, k) for k, b in itertools.product(depths, counts))
                yield from itertools.islice(filter(fits, options), 1)

    def _cycles(self, tile: Tile) -> float:
        config, (count, rows, columns, depth) = self.config, tile
        stacks, downs, acrosses, pieces = map(ceil_div, self.shape, tile)
        chunks, groups = stacks * downs * acrosses, ceil_div(columns, config.lanes)
        reads = config.array_size * config.arrays * self.transposed
        product = groups * timing.run_cycles(depth, max(rows, reads), config) + timing.PRODUCT_GAP
        drain = count * rows * groups * timing.vector_beats(self.output.itemsize, config)
        drain += timing.ACTIVATE_LATENCY
        left, right, output = self._moved(tile)
        moved = chunks * (left * pieces + output + right * (pieces if pieces > 1 else 1 / downs))
        rate = min(config.memory_bytes_per_cycle, config.port_bytes)
        busiest = max(chunks * count * pieces * product, chunks * drain, moved / rate)
        return busiest + drain + (left + right + output) / rate

    def run(self) -> None:
        tile, (lefts, outputs, rights, _) = self.tile, self.slots
        lanes, leading = self.config.lanes, self.output.shape[:-2]
        for stack, columns, rows in itertools.product(
            tiles(leading, (*[1] * (len(leading) - 1), tile[0])),
            split(range(self.shape[2]), tile[2]),
            split(range(self.shape[1]), tile[1]),
        ):
            count, each = len(stack[-1]), len(rows) * ceil_div(len(columns), lanes)
            first = self.emitter.product_rows(count * each)
            for piece in split(range(self.shape[3]), tile[3]):
                left = lefts.load(self.left.box([*stack, rows, piece]) if self.left else _one())
                right = rights.load(self.right.box([*stack, piece, columns]))
                for at in range(count):
                    target = {"accumulator": first + at * each, "accumulate": piece.start > 0}
                    self._product(left, right, at, (len(rows), len(columns), len(piece)), target)
            sums = Vectors(address=first, space=Space.ACCUMULATORS, group_stride=len(rows))
            view = self.output.box([*stack, rows, columns])
            with outputs.store(view) as staged:
                result = Operand.staged(
                    view.tensor, Staged(staged.address, staged.strides[-3:]), 2, lanes
                )
                source = Operand(sums, (each, 1))
                activate(self.emitter, (count, len(rows)), source, result, width=len(columns))

    def _product(
        self, left: Staged, right: Staged, at: int, sizes: Sequence[int], target: dict[str, Any]
    ) -> None:
        """Multiply matrix `at` of the staged stacks."""
        (rows, columns, depth), lanes = sizes, self.config.lanes
        groups, (apart, down, across) = ceil_div(columns, lanes), right.strides[-3:]
        walk: dict[str, Any] = {"depth": depth, "strides": (down * (depth > 1), lanes * _SIZE)}
        if self.transposed:
            strides = (across * (columns > 1), across * lanes * (groups > 1))
            whole = round_up(depth, self.config.array_size)
            walk = {"depth": whole, "strides": strides, "transposed": True, "width": columns}
        address = right.address + at * apart
        self.emitter.emit(
            ReadWeights(from_buffer=True, floating=True, address=address, runs=groups, **walk)
        )
        pixels: dict[str, tuple[int, ...]]
        if self.left:
            apart, down, _ = left.strides[-3:]
            aim = {"address": left.address + at * apart, "x_limit": depth * _SIZE}
            pixels = {"counts": (1, rows), "strides": (0, down * (rows > 1))}
        else:  # all but term i of row i is padding, and that one finds the constant 1
            aim = {"address": left.address, "x_limit": _SIZE}
            pixels = {"counts": (rows,), "strides": (-_SIZE,)}
        operands: dict[str, Any] = {**aim, **pixels, **target}
        self.emitter.emit(
            MatrixMultiply(floating=True, depth=walk["depth"], width=columns, **operands)
        )
