"""The timing of the matrix engine, tile by tile.

Weights are double-buffered: a tile shifts into the array while the one before it is in use, and
a swap puts it to use.
"""

import math
from typing import NamedTuple

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import MatrixMultiply, ReadWeights, geometry, latency

from ..checker.dynamic import DynamicInstruction
from .banks import BankDistribution
from .contention import OnChipTraffic
from .control import QueueModel
from .events import EventCounter, Process, Timed
from .transfers import WeightFetchModel

_ROW_FREED_CYCLES = latency.TILE_SHIFT_CYCLES - latency.WEIGHT_ROW_CYCLES + 1
"""From the decision to shift a tile in to its first row's place in the FIFO being free."""
_RELEASE_CYCLES = latency.PRODUCT_GAP_CYCLES - latency.LOOP_NEST_CYCLES
"""From a product's last row to the release of its operands."""


class StateChange(NamedTuple):
    """The array enters one of the states that `device.Trace` names."""

    cycle: float
    state: str


class MatrixModel:
    """The weight FIFO's output and the array. `states` is the history of the array's state."""

    def __init__(
        self, config: Config, queue: QueueModel, weights: WeightFetchModel, traffic: OnChipTraffic
    ) -> None:
        self.states = [StateChange(0, "instructions")]
        self._config, self._queue, self._weights, self._traffic = config, queue, weights, traffic
        # Tiles that are complete in the FIFO, that have begun to shift in, and that are swapped in.
        self._complete, self._shifted = EventCounter(), EventCounter()
        self._swapped = EventCounter()

    def shift_tiles(self, weight_reads: list[DynamicInstruction]) -> Process:
        """Shift each tile in, once it is complete and the tile before it has been swapped in."""
        weights, rows, bus_free = self._weights, 0, 0.0
        for index, instruction in enumerate(weight_reads):
            op = instruction.op
            assert isinstance(op, ReadWeights)
            shape_known = (yield from weights.opened.wait_for(index + 1)) + latency.LOOP_NEST_CYCLES
            for _ in range(op.runs):
                for height in geometry.tile_heights(op.depth, self._config):
                    rows += height
                    arrived = yield from weights.fifo.arrived.wait_for(rows)
                    complete = max(shape_known, arrived) + latency.TILE_READY_CYCLES
                    previous_swap = yield from self._swapped.wait_for(self._shifted.total)
                    start = max(complete, bus_free, previous_swap + 1)
                    bus_free = start + max(height, latency.MIN_TILE_CYCLES)
                    self._complete.add(1, complete)
                    self._shifted.add(1, start + 1)
                    weights.fifo.freed.add(height, start + _ROW_FREED_CYCLES + height - 1, height)
            weights.closed.add(1, previous_swap)

    def run(self, products: list[DynamicInstruction]) -> Process:
        queue, now = self._queue, 0.0
        for instruction in products:
            assert isinstance(instruction.op, MatrixMultiply)
            start = yield from queue.issue(instruction)
            for stall in queue.stalls:
                if stall.end > now:
                    self._enter(stall.start, stall.awaited.name.lower())
                    self._enter(stall.end, "instructions")
            now = yield from self._stream(instruction.op, start + latency.LOOP_NEST_CYCLES)
            self._enter(now, "instructions")
            last_row = now - 1
            queue.released = last_row + _RELEASE_CYCLES
            queue.retired.add(1, last_row + latency.matrix_retire_cycles(self._config))

    def _stream(self, op: MatrixMultiply, now: float) -> Timed:
        """Stream `op`'s rows past each of its tiles, and return the cycle after the last row."""
        config, traffic = self._config, self._traffic
        pixels = math.prod(op.counts)
        rows = geometry.streamed_rows(op)
        tiles_per_group = math.prod(op.kernel) * geometry.tiles_per_run(op.depth, config)
        banks = self._banks_per_row(op)
        traffic.array_reads.begin_product(BankDistribution(op, config), now)
        for group in range(geometry.group_count(op.width, config)):
            bank = (op.accumulator + group * pixels) // config.bank_rows % ACCUMULATOR_BANKS
            for tile in range(tiles_per_group):
                shifted = yield from self._shifted.wait_for(self._swapped.total + 1)
                if shifted > now:
                    complete = self._complete.end_cycles[int(self._swapped.total) + 1]
                    self._enter(now, "weight_stall")
                    self._enter(max(now, complete), "weight_shift")
                    now = shifted
                self._enter(now, "active")
                self._swapped.add(1, now)
                now += rows
                traffic.array_reads.reads.add(rows * banks, now, rows)
                last_sums = now + (latency.array_cycles(config.array_size) - 1)
                traffic.accumulator_writes[bank].add(pixels, last_sums, rows)
                if tile or op.accumulate:
                    traffic.accumulator_reads[bank].add(pixels, last_sums, rows)
        return now

    def _banks_per_row(self, op: MatrixMultiply) -> float:
        """The banks of the buffer that a row of `op`'s activations lies in, on average."""
        loops = zip((*op.counts, *op.kernel), (*op.strides, *op.kernel_strides), strict=True)
        tile_stride = self._config.array_size * op.operand_bytes
        strides = [op.group_stride, tile_stride, *(stride for count, stride in loops if count > 1)]
        return self._traffic.banks_per_access(op.address + op.x_start + op.y_start, strides)

    def _enter(self, cycle: float, state: str) -> None:
        """Record a change of state. A state that lasts no time is dropped."""
        if cycle <= self.states[-1].cycle:
            cycle = self.states.pop().cycle
        if not self.states or self.states[-1].state != state:
            self.states.append(StateChange(cycle, state))
