"""The load, store and weight engines, burst by burst."""

import itertools

from systolica_hdl.config import Config
from systolica_hdl.isa import Engine, ReadWeights, Transfer, geometry, latency

from ..checker.steps import Step
from .contention import Ports, Rivals, contend, contend_in_bulk
from .control import Queue
from .events import Process, Tally, Timed
from .port import MAX_TRAIN_BEATS, Port, Reader, cut
from .trains import trains

_RELEASE = latency.BURST_INTERVAL_CYCLES - 1
"""Operands are let go this long before the first burst of the last run is offered."""
_FAR_AHEAD, _MOST_TILES_AT_ONCE = 8, 8
"""Weights from the buffer are timed n tiles at once while the FIFO holds `_FAR_AHEAD` times n."""


def retire_on_arrival(queue: Queue, arrived: Tally, totals: Tally, ends: list[float]) -> Process:
    """Retire instruction k once `arrived` has reached `ends[k]`; `totals` counts those known."""
    for index in itertools.count():
        yield from totals.reach(index + 1)
        queue.retired.add(1, (yield from arrived.reach(ends[index])) + latency.DMA_RETIRE_CYCLES)


class Load:
    def __init__(self, queues: list[Queue], port: Port) -> None:
        self.reader = port.reader()
        self._queues, self._queue, self._port = queues, queues[Engine.LOAD], port
        self._known, self._ends = Tally(), list[float]()

    def retire(self) -> Process:
        return retire_on_arrival(self._queue, self.reader.arrived, self._known, self._ends)

    def run(self, steps: list[Step]) -> Process:
        total, taken = 0, 0.0
        for step in steps:
            assert isinstance(step.op, Transfer)
            offered = (
                yield from self._queue.issue(step, self._queues)
            ) + latency.FIRST_BURST_CYCLES
            longest = self._port.longest_train(self.reader, offered)
            for beats, bursts, runs in trains(step.op, self._port.width_bytes, *longest):
                offered = max(offered, taken + latency.BURST_INTERVAL_CYCLES)
                if runs:
                    self._queue.released = offered - _RELEASE
                taken = yield from self.reader.request(beats, offered, bursts)
                if bursts > 1:
                    taken = (
                        (yield from self.reader.last_grant()) - latency.BURST_INTERVAL_CYCLES + 1
                    )
                    if runs > 1:
                        self._queue.released = taken - _RELEASE
                total += beats
            self._ends.append(total)
            self._known.add(1, taken)


def store(steps: list[Step], queues: list[Queue], port: Port, ports: Ports) -> Process:
    queue = queues[Engine.STORE]
    taken = read_end = earlier_end = answered = 0.0
    for step in steps:
        op = step.op
        assert isinstance(op, Transfer)
        offered = (yield from queue.issue(step, queues)) + latency.FIRST_BURST_CYCLES
        banks = ports.banks(
            op.address - op.offset % port.width_bytes,
            (*op.buffer_strides, *op.memory_strides, port.width_bytes),
        )
        rivals: Rivals = [
            ports.array_rival(op, banks),
            (ports.vector_reads, 1),
            (ports.weight_reads, 1),
        ]
        # Writes alternate with reads beat by beat, so a long train of them holds up no reader.
        for beats, bursts, runs in trains(op, port.width_bytes, MAX_TRAIN_BEATS, MAX_TRAIN_BEATS):
            offered = max(offered, taken + latency.BURST_INTERVAL_CYCLES)
            if runs:
                queue.released = offered - _RELEASE
            taken, earlier_end = max(offered, earlier_end), read_end
            room = yield from port.written.reach(port.written.total + 1 - latency.STORE_FIFO_BEATS)
            start = max(taken + 1, read_end, room)
            if bursts == 1:
                read_end = yield from contend(start, beats, rivals)
            else:
                read_end = yield from contend_in_bulk(start, beats, rivals)
                # The next burst is taken when the train's last but one has been read.
                each = beats / bursts
                taken += (bursts - 1) * latency.BURST_INTERVAL_CYCLES
                read_end = max(read_end, taken + 1 + each)
                earlier_end = read_end - (read_end - start) / bursts
                taken = max(taken, 2 * earlier_end - read_end)
                if runs > 1:
                    queue.released = taken - _RELEASE
            ports.store_reads.add(beats, read_end, read_end - start)
            lag = latency.STORE_FIRST_BEAT_CYCLES - 1 + latency.AXI_MANAGER_CYCLES
            answered = port.write(beats, start + lag, read_end - 1 + lag)
        queue.retired.add(1, answered + latency.AXI_MANAGER_CYCLES + latency.DMA_RETIRE_CYCLES)


class WeightFetch:
    """`arrived` and `freed` count the rows that enter and leave the FIFO; `runs` and `runs_cut`
    count the instructions that the FIFO has been told of, and has cut into tiles."""

    def __init__(self, config: Config, queues: list[Queue], port: Port, ports: Ports) -> None:
        self.arrived, self.freed, self.runs, self.runs_cut = Tally(), Tally(), Tally(), Tally()
        self._config, self._queues, self._queue = config, queues, queues[Engine.WEIGHTS]
        self._reader: Reader = port.reader()
        self._ports, self._width = ports, port.width_bytes
        self._row_beats: list[int] = []
        """The beats that a row takes, in each burst."""
        self._known, self._ends = Tally(), list[float]()
        self._asked_rows = self._taken = 0.0

    def retire(self) -> Process:
        return retire_on_arrival(self._queue, self.arrived, self._known, self._ends)

    def forward(self) -> Process:
        """Beats from memory, as rows."""
        beats = self._reader.arrived
        for burst in itertools.count(1):
            yield from self._reader.granted.reach(burst)
            self.arrived.add(*beats.step(burst, 1 / self._row_beats[burst - 1]))

    def run(self, steps: list[Step]) -> Process:
        was = (False, False, False)
        for index, step in enumerate(steps):
            op = step.op
            assert isinstance(op, ReadWeights)
            start = yield from self._queue.issue(step, self._queues)
            start = max(
                start, (yield from self.runs_cut.reach(index + 1 - latency.OPEN_WEIGHT_READS))
            )
            if (modes := (op.from_buffer, op.floating, op.transposed)) != was:
                start = max(start, (yield from self._queue.retired.reach(index)) + 1)
            was = modes
            self.runs.add(1, start)
            self._ends.append(self._asked_rows + geometry.weight_rows(op, self._config))
            self._known.add(1, start)
            source = self._from_buffer if op.from_buffer else self._from_memory
            self._queue.released = yield from source(op, start)

    def _room(self, rows: float) -> Timed:
        self._asked_rows += rows
        return self.freed.reach(self._asked_rows - self._config.weight_fifo_rows)

    def _from_memory(self, op: ReadWeights, start: float) -> Timed:
        config, pitch = self._config, self._config.weight_pitch(op.operand_bytes)
        run_bytes, row_beats = op.depth * pitch, pitch // self._width
        most = min(
            latency.MAX_BURST_BEATS, config.array_size * config.weight_pitch(1) // self._width
        )
        offered = released = start + latency.FIRST_BURST_CYCLES + latency.WEIGHT_REQUEST_CYCLES
        for run in range(op.runs):
            released = max(offered, self._taken) - latency.WEIGHT_REQUEST_CYCLES
            for beats in cut(op.offset + run * run_bytes, run_bytes, self._width, most):
                room = yield from self._room(beats / row_beats)
                self._row_beats.append(row_beats)
                offered = max(offered, self._taken + latency.BURST_INTERVAL_CYCLES, room + 2)
                self._taken = yield from self._reader.request(beats, offered)
        return released

    def _from_buffer(self, op: ReadWeights, start: float) -> Timed:
        ports, size = self._ports, self._config.array_size
        banks = ports.banks(op.address, op.strides)
        rivals: Rivals = [ports.array_rival(op, banks), (ports.vector_reads, 1)]
        now, left = start + 1 + latency.LOOP_NEST_CYCLES, geometry.weight_rows(op, self._config)
        while left:
            # The further the FIFO is ahead of the array, the less each tile's own time matters.
            ahead_tiles = int(self._asked_rows - self.freed.by(now)) // size
            rows = min(left, size * max(1, min(ahead_tiles // _FAR_AHEAD, _MOST_TILES_AT_ONCE)))
            reads = rows * (self._config.arrays if op.transposed else 1)
            first = max(now, (yield from self._room(rows)) + 3 - rows)
            now = yield from contend(first, reads, rivals)
            ports.weight_reads.add(reads, now, now - first)
            self.arrived.add(rows, now + latency.BUFFER_READ_CYCLES, now - first)
            left -= rows
        return now
