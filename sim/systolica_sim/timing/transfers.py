"""The timing of the load, store and weight engines, burst by burst."""

import itertools
import math

from systolica_hdl.config import Config
from systolica_hdl.isa import ReadWeights, Transfer, geometry, latency

from ..checker.dynamic import DynamicInstruction
from .contention import Contender, OnChipTraffic, contend, contend_in_bulk
from .control import QueueModel
from .events import EventCounter, Process, Timed
from .memory_port import CREDIT_CYCLES, MAX_TRAIN_BEATS, ExternalPort, burst_lengths
from .trains import trains

_RELEASE_LEAD_CYCLES = latency.BURST_INTERVAL_CYCLES - 1
"""A transfer releases its operands this long before it offers the first burst of its last run."""
_STORE_BEAT_CYCLES = latency.STORE_FIRST_BEAT_CYCLES - 1 + latency.AXI_MANAGER_CYCLES
"""From the store engine's read of the buffer to that beat being on the bus."""
_MAX_TILES_AT_ONCE = 8
_TILES_AHEAD_FOR_EACH = 8
"""Weights from the buffer are timed n tiles at once while the FIFO holds n times this many."""
_UNPACKED_AT_ONCE = 8
"""The most packed rows that are timed together. The unpacker's FIFO has room for several such."""
_UNPACK_LEAD_CYCLES = latency.UNPACK_START_CYCLES - latency.UNPACK_CYCLES
"""From a packed row arriving to the unpacker beginning a row that waits for it."""


class _Retirement:
    """Retires each instruction of an engine when the last of its data has arrived."""

    def __init__(self, queue: QueueModel, arrived: EventCounter) -> None:
        self._queue, self._arrived = queue, arrived
        self._expected = EventCounter()
        self._totals: list[float] = []

    def expect(self, total: float, cycle: float) -> None:
        """Retire the next instruction when `arrived` reaches `total`."""
        self._totals.append(total)
        self._expected.add(1, cycle)

    def run(self) -> Process:
        for index in itertools.count():
            yield from self._expected.wait_for(index + 1)
            arrived = yield from self._arrived.wait_for(self._totals[index])
            self._queue.retired.add(1, arrived + latency.DMA_RETIRE_CYCLES)


class LoadModel:
    """The load engine. Its writes have priority in the buffer, so only the port holds it back."""

    def __init__(self, queue: QueueModel, port: ExternalPort) -> None:
        self.reader = port.add_reader()
        self.retirement = _Retirement(queue, self.reader.arrived)
        self._queue, self._port = queue, port

    def run(self, instructions: list[DynamicInstruction]) -> Process:
        total_beats, accepted = 0, 0.0
        for instruction in instructions:
            op = instruction.op
            assert isinstance(op, Transfer)
            offered = (yield from self._queue.issue(instruction)) + latency.FIRST_BURST_CYCLES
            max_beats, max_bursts = self._port.longest_train(self.reader, offered)
            for beats, bursts, runs in trains(op, self._port, max_beats, max_bursts):
                offered = max(offered, accepted + latency.BURST_INTERVAL_CYCLES)
                if runs:
                    self._queue.released = offered - _RELEASE_LEAD_CYCLES
                accepted = yield from self.reader.request(beats, offered, bursts)
                if bursts > 1:  # the next train follows this one's last burst
                    granted = yield from self.reader.last_grant()
                    accepted = granted - latency.BURST_INTERVAL_CYCLES + 1
                    if runs > 1:
                        self._queue.released = accepted - _RELEASE_LEAD_CYCLES
                total_beats += beats
            self.retirement.expect(total_beats, accepted)


def store(
    instructions: list[DynamicInstruction],
    queue: QueueModel,
    port: ExternalPort,
    traffic: OnChipTraffic,
) -> Process:
    """The store engine. It accepts a burst while it still reads the one before from the buffer."""
    accepted = read_end = previous_read_end = response = 0.0
    for instruction in instructions:
        op = instruction.op
        assert isinstance(op, Transfer)
        offered = (yield from queue.issue(instruction)) + latency.FIRST_BURST_CYCLES
        banks = traffic.banks_per_access(
            op.address - op.offset % port.width_bytes,
            (*op.buffer_strides, *op.memory_strides, port.width_bytes),
        )
        contenders = [
            traffic.array_contender(op, banks),
            Contender(traffic.vector_reads),
            Contender(traffic.weight_reads),
        ]
        # Writes alternate with reads beat by beat, so a long train of them holds up no reader.
        for beats, bursts, runs in trains(op, port, MAX_TRAIN_BEATS, MAX_TRAIN_BEATS):
            offered = max(offered, accepted + latency.BURST_INTERVAL_CYCLES)
            if runs:
                queue.released = offered - _RELEASE_LEAD_CYCLES
            accepted, previous_read_end = max(offered, previous_read_end), read_end
            beats_to_drain = port.beats_written.total + 1 - latency.STORE_FIFO_BEATS
            room = yield from port.beats_written.wait_for(beats_to_drain)
            start = max(accepted + 1, read_end, room)
            if bursts == 1:
                read_end = yield from contend(start, beats, contenders, lowest_priority=True)
            else:
                read_end = yield from contend_in_bulk(start, beats, contenders)
                # Move on to the train's last burst. It was accepted when the last but two had been
                # read, and the next is accepted when the last but one has.
                accepted += (bursts - 1) * latency.BURST_INTERVAL_CYCLES
                read_end = max(read_end, accepted + 1 + beats / bursts)
                previous_read_end = read_end - (read_end - start) / bursts
                accepted = max(accepted, 2 * previous_read_end - read_end)
                if runs > 1:
                    queue.released = accepted - _RELEASE_LEAD_CYCLES
            traffic.store_reads.add(beats, read_end, read_end - start)
            first, last = start + _STORE_BEAT_CYCLES, read_end - 1 + _STORE_BEAT_CYCLES
            response = port.write(beats, bursts, first, last)
        queue.retired.add(1, response + latency.AXI_MANAGER_CYCLES + latency.DMA_RETIRE_CYCLES)


class RowFifo:
    """A FIFO of `capacity` rows, which are `requested`, have `arrived`, and are `freed`."""

    def __init__(self, capacity: int) -> None:
        self.arrived, self.freed = EventCounter(), EventCounter()
        self.requested, self._capacity = 0.0, capacity

    def reserve(self, rows: float) -> Timed:
        """Claim `rows`, and return the cycle from which there is room for them."""
        self.requested += rows
        return self.freed.wait_for(self.requested - self._capacity)


class WeightFetchModel:
    """The weight engine, which fills the weight FIFO from external memory or from the buffer.

    It counts the rows that have arrived in the `fifo`, and the instructions that it has `opened`.
    The matrix engine's model counts the rows that are freed, and the instructions that are
    `closed`: all shifted out.
    """

    def __init__(
        self, config: Config, queue: QueueModel, port: ExternalPort, traffic: OnChipTraffic
    ) -> None:
        self.fifo = RowFifo(config.weight_fifo_rows)
        self._packed_fifo = RowFifo(latency.packed_fifo_rows(config))
        self.opened, self.closed = EventCounter(), EventCounter()
        self.retirement = _Retirement(queue, self.fifo.arrived)
        self._config, self._queue, self._traffic = config, queue, traffic
        self._reader, self._port_bytes = port.add_reader(), port.width_bytes
        self._bursts: list[tuple[RowFifo, int]] = []
        """For each burst that has been requested, where it goes and its beats for each row."""
        self._accepted = 0.0

    def assemble_rows(self) -> Process:
        """Count the beats that come from external memory as rows in the FIFO."""
        for burst in itertools.count(1):
            yield from self._reader.granted.wait_for(burst)
            fifo, beats_per_row = self._bursts[burst - 1]
            fifo.arrived.copy_increment(self._reader.arrived, burst, 1 / beats_per_row)

    def unpack(self, instructions: list[DynamicInstruction]) -> Process:
        """The unpacker, a tile at a time. The model sees no weights, so it takes every row of an
        instruction to be packed as tightly as the others."""
        packed, size, now = self._packed_fifo, self._config.array_size, 0.0
        for instruction in instructions:
            op = instruction.op
            assert isinstance(op, ReadWeights)
            if not op.packed:
                continue
            before, rows = packed.freed.total, geometry.weight_rows(op, self._config)
            # A step must fit both FIFOs.
            most = max(1, min(size, rows * _UNPACKED_AT_ONCE // op.packed_rows))
            heights = geometry.tile_heights(op.depth, self._config) * op.runs
            steps = (min(most, tile - at) for tile in heights for at in range(0, tile, most))
            now, done = now + latency.UNPACK_GAP_CYCLES, 0
            for step in steps:
                # Its window reaches a row further into the stream than the row that it unpacks.
                first, last = (
                    before + min(op.packed_rows, op.packed_rows * row // rows + 2)
                    for row in (done + 1, done + step)
                )
                start = (yield from packed.arrived.wait_for(first)) + _UNPACK_LEAD_CYCLES
                supplied = (yield from packed.arrived.wait_for(last)) + _UNPACK_LEAD_CYCLES
                room = (yield from self.fifo.reserve(step)) + CREDIT_CYCLES
                now, done = max(now + step, start + step - 1, supplied, room), done + step
                self.fifo.arrived.add(step, now + latency.UNPACK_CYCLES, step)
                if last > packed.freed.total:
                    packed.freed.add(last - packed.freed.total, now, step)

    def run(self, instructions: list[DynamicInstruction]) -> Process:
        previous_modes, total_rows = (False,) * 5, 0
        for index, instruction in enumerate(instructions):
            op = instruction.op
            assert isinstance(op, ReadWeights)
            issued = yield from self._queue.issue(instruction)
            room = yield from self.closed.wait_for(index + 1 - latency.OPEN_WEIGHT_READS)
            start = max(issued, room)
            modes = op.from_buffer, op.floating, op.paired, op.transposed, op.packed
            if modes != previous_modes:  # the engine drains before it changes its mode
                start = max(start, (yield from self._queue.retired.wait_for(index)) + 1)
            previous_modes = modes
            self.opened.add(1, start)
            total_rows += geometry.weight_rows(op, self._config)
            self.retirement.expect(total_rows, start)
            read = self._read_buffer if op.from_buffer else self._read_memory
            self._queue.released = yield from read(
                op, self._packed_fifo if op.packed else self.fifo, start
            )

    def _read_memory(self, op: ReadWeights, fifo: RowFifo, start: float) -> Timed:
        """Request `op`'s bursts, and return the cycle in which its operands are released."""
        config, width = self._config, self._port_bytes
        row_bytes = config.weight_pitch(op.operand_bytes)
        depth, runs = geometry.stored_rows(op)
        run_bytes, beats_per_row = depth * row_bytes, row_bytes // width
        max_beats = latency.weight_burst_beats(config)
        offered = released = start + latency.FIRST_BURST_CYCLES + latency.WEIGHT_REQUEST_CYCLES
        for run in range(runs):
            released = max(offered, self._accepted) - latency.WEIGHT_REQUEST_CYCLES
            for beats in burst_lengths(op.offset + run * run_bytes, run_bytes, width, max_beats):
                room = yield from fifo.reserve(beats / beats_per_row)
                self._bursts.append((fifo, beats_per_row))
                after_previous = self._accepted + latency.BURST_INTERVAL_CYCLES
                offered = max(offered, after_previous, room + CREDIT_CYCLES)
                self._accepted = yield from self._reader.request(beats, offered)
        return released

    def _read_buffer(self, op: ReadWeights, fifo: RowFifo, start: float) -> Timed:
        """Read `op`'s rows, and return the cycle in which its operands are released."""
        traffic, size = self._traffic, self._config.array_size
        banks = traffic.banks_per_access(op.address, op.strides)
        contenders = [traffic.array_contender(op, banks), Contender(traffic.vector_reads)]
        reads_per_row = self._config.arrays if op.transposed else 1
        now = start + 1 + latency.LOOP_NEST_CYCLES
        rows_left = math.prod(geometry.stored_rows(op))
        while rows_left:
            # The further the FIFO is ahead of the array, the less each tile's own time matters.
            tiles_ahead = int(fifo.requested - fifo.freed.count_at(now)) // size
            tiles = max(1, min(tiles_ahead // _TILES_AHEAD_FOR_EACH, _MAX_TILES_AT_ONCE))
            rows = min(rows_left, _UNPACKED_AT_ONCE if op.packed else tiles * size)
            # Rows are freed one a cycle, so the first can be read before the last has room.
            room_for_last = yield from fifo.reserve(rows)
            first = max(now, room_for_last + (CREDIT_CYCLES + 1) - rows)
            now = yield from contend(first, rows * reads_per_row, contenders)
            # A request that waits for a bank keeps the readers of lower priority waiting too.
            traffic.weight_reads.add(now - first, now, now - first)
            fifo.arrived.add(rows, now + latency.BUFFER_READ_CYCLES, now - first)
            rows_left -= rows
        return now
