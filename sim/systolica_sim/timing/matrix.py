"""The matrix engine, tile by tile."""

import math

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import (
    Engine,
    MatrixMultiply,
    ReadWeights,
    geometry,
    latency,
)

from ..checker.steps import Step
from .banks import Spread
from .contention import Ports
from .control import Queue
from .events import Process, Tally, Timed
from .transfers import WeightFetch

_ROW_FREED_CYCLES = latency.TILE_SHIFT_CYCLES - latency.WEIGHT_ROW_CYCLES + 1
"""From the decision to shift a tile in to its first row's place in the FIFO being free."""
_RELEASE_CYCLES = latency.PRODUCT_GAP_CYCLES - latency.LOOP_NEST_CYCLES
"""From a product's last row to the engine accepting the next instruction."""


class Matrix:
    """`states` lists each cycle at which the array's state changes, as a trace does."""

    def __init__(
        self, config: Config, queues: list[Queue], fifo: WeightFetch, ports: Ports
    ) -> None:
        self.states: list[tuple[float, str]] = [(0, "instructions")]
        self._config, self._queues, self._fifo, self._ports = config, queues, fifo, ports
        self._whole, self._shifted, self._swapped = Tally(), Tally(), Tally()

    def shift_tiles(self, steps: list[Step]) -> Process:
        """The weight FIFO's part: one tile ahead of the array."""
        fifo, rows, bus_free = self._fifo, 0, 0.0
        for index, step in enumerate(steps):
            assert isinstance(step.op, ReadWeights)
            known = (
                (yield from fifo.runs.reach(index + 1))
                + latency.LOOP_NEST_CYCLES
                + latency.TILE_READY_CYCLES
            )
            for _ in range(step.op.runs):
                for height in geometry.tile_heights(step.op.depth, self._config):
                    rows += height
                    whole = max(
                        known, (yield from fifo.arrived.reach(rows)) + latency.TILE_READY_CYCLES
                    )
                    taken = yield from self._swapped.reach(self._shifted.total)
                    begin = max(whole, bus_free, taken + 1)
                    bus_free = begin + max(height, latency.MIN_TILE_CYCLES)
                    self._whole.add(1, whole)
                    self._shifted.add(1, begin + 1)
                    fifo.freed.add(height, begin + _ROW_FREED_CYCLES + height - 1, height)
            fifo.runs_cut.add(1, taken)

    def run(self, steps: list[Step]) -> Process:
        queue, now = self._queues[Engine.MATRIX], 0.0
        for step in steps:
            assert isinstance(step.op, MatrixMultiply)
            start = yield from queue.issue(step, self._queues)
            for begin, end, engine in queue.waits:
                if end > now:
                    self._enter(begin, engine.name.lower())
                    self._enter(end, "instructions")
            now = yield from self._stream(step.op, start + latency.LOOP_NEST_CYCLES)
            self._enter(now, "instructions")
            queue.released = now - 1 + _RELEASE_CYCLES
            queue.retired.add(1, now - 1 + latency.matrix_retire_cycles(self._config))

    def _stream(self, op: MatrixMultiply, now: float) -> Timed:
        config, ports, size = self._config, self._ports, self._config.array_size
        pixels = math.prod(op.counts)
        rows = geometry.streamed_rows(op.counts, op.depth, op.depthwise)
        loops = zip((*op.counts, *op.kernel), (*op.strides, *op.kernel_strides), strict=True)
        strides = [
            op.group_stride,
            size * op.operand_bytes,
            *(stride for count, stride in loops if count > 1),
        ]
        banks = ports.banks(op.address + op.x_start + op.y_start, strides)
        ports.array_banks.begin(Spread(op, config), now)
        for group in range(geometry.group_count(op.width, config)):
            bank = (op.accumulator + group * pixels) // config.bank_rows % ACCUMULATOR_BANKS
            for tile in range(math.prod(op.kernel) * geometry.tiles_per_run(op.depth, config)):
                ready = yield from self._shifted.reach(self._swapped.total + 1)
                if ready > now:
                    whole = self._whole.ends[int(self._swapped.total) + 1]
                    self._enter(now, "weight_stall")
                    self._enter(max(now, whole), "weight_shift")
                    now = ready
                self._enter(now, "active")
                self._swapped.add(1, now)
                now += rows
                ports.array_banks.reads.add(rows * banks, now, rows)
                ports.array_writes[bank].add(pixels, now + 2 * size, rows)
                if tile or op.accumulate:
                    ports.array_reads[bank].add(pixels, now + 2 * size, rows)
        return now

    def _enter(self, cycle: float, state: str) -> None:
        cycle = max(cycle, self.states[-1][0])
        if cycle == self.states[-1][0]:
            self.states.pop()
        if not self.states or self.states[-1][1] != state:
            self.states.append((cycle, state))
