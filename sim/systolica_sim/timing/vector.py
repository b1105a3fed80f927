"""The timing of the vector engine, a batch of results at a time."""

from collections import deque
from typing import NamedTuple

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import Activate, Rounding, Space, Vectors, geometry, latency

from ..checker.dynamic import DynamicInstruction
from .contention import Contender, OnChipTraffic, OwnAccesses, contend
from .control import QueueModel
from .events import EventCounter, Process, Timed
from .interlock import InterlockModel

BATCH_RESULTS = latency.RESULTS_IN_FLIGHT // 4
"""Results that are timed together: so few that a batch never waits for room that it must free."""


class _Accesses(NamedTuple):
    """An instruction's reads or its writes: the beats in all, and those in the unified buffer."""

    beats: float
    buffer_beats: float
    contenders: list[Contender]


class _Batch(NamedTuple):
    """Results whose operands have been read, and their `share` of the instruction's `writes`."""

    results: int
    share: float
    writes: _Accesses
    pipeline_cycles: int
    final: bool


class VectorModel:
    """Two processes: reading operands runs ahead of writing, by up to `RESULTS_IN_FLIGHT`."""

    def __init__(self, config: Config, queue: QueueModel, traffic: OnChipTraffic) -> None:
        self._config, self._queue, self._traffic = config, queue, traffic
        # Both count results.
        self._fetched, self._written = EventCounter(), EventCounter()
        self._in_flight: deque[_Batch] = deque()
        self._interlock = InterlockModel(config, self._written) if config.vector_overlap else None

    def read_operands(self, instructions: list[DynamicInstruction]) -> Process:
        queue, interlock = self._queue, self._interlock
        for instruction in instructions:
            op = instruction.op
            assert isinstance(op, Activate)
            now = (yield from queue.issue(instruction)) + latency.VECTOR_FIRST_READ_CYCLES
            if interlock:
                now = yield from self._read(op, now, (yield from interlock.stalls(op, now)))
                queue.released = yield from interlock.release(op, now)
            else:
                yield from self._read(op, now, [])
                queue.released = yield from self._written.wait_for(self._fetched.total)

    def _read(self, op: Activate, now: float, stalls: list[float]) -> Timed:
        """The cycle of `op`'s last read. Its first results are read no sooner than `stalls`."""
        parts = self._config.vector_parts  # each takes a result's place in the queue
        total, first = geometry.result_vectors(op, self._config), 0
        reads, writes = self._reads(op), self._writes(op)
        own = OwnAccesses(self._traffic.vector_reads, reads.buffer_beats / reads.beats)
        # The engine's latency, less what precedes the first read, that read and the last write.
        retire_cycles = latency.vector_retire_cycles(self._config, op.rounding == Rounding.FLOAT)
        pipeline_cycles = retire_cycles - latency.VECTOR_FIRST_READ_CYCLES - 2
        while first < total:
            results = min(BATCH_RESULTS // parts, total - first)
            if first < len(stalls):
                results, now = 1, max(now, stalls[first] - reads.beats / total)
            share = results / total
            # A result can start once the one `RESULTS_IN_FLIGHT` before it has been written.
            oldest = self._fetched.total - latency.RESULTS_IN_FLIGHT // parts
            start = max(now, (yield from self._written.wait_for(oldest + 1)))
            now = yield from contend(start, reads.beats * share, reads.contenders, own)
            now = max(now, (yield from self._written.wait_for(oldest + results)))
            first += results
            self._in_flight.append(
                _Batch(results, share, writes, pipeline_cycles, final=first == total)
            )
            self._fetched.add(results, now, now - start)
        return now

    def write_results(self) -> Process:
        now = 0.0
        # A vector's first parts are on their way while its last is read.
        parts = self._config.vector_parts
        while True:
            first_ready = yield from self._fetched.wait_for(self._written.total + 1 / parts)
            results, share, writes, pipeline_cycles, final = self._in_flight.popleft()
            start = max(now, first_ready + pipeline_cycles)
            last_ready = yield from self._fetched.wait_for(self._written.total + results)
            last_ready += pipeline_cycles
            beats = writes.beats * share
            now = yield from contend(start, beats, writes.contenders)
            last_beats = max(1, beats / results / parts)
            if now < last_ready + last_beats:  # the reads are the slower side
                now = yield from contend(last_ready, last_beats, writes.contenders)
            if writes.buffer_beats:
                self._traffic.vector_writes.add(beats, now, now - start)
            self._written.add(results, now, now - start)
            if final:
                self._queue.retired.add(1, now)

    def _accumulator_bank(self, vectors: Vectors) -> int:
        return vectors.address // self._config.bank_rows % ACCUMULATOR_BANKS

    def _reads(self, op: Activate) -> _Accesses:
        config, traffic = self._config, self._traffic
        iterations = geometry.iterations(op, config)
        groups = geometry.group_count(op.width, config)
        buffer_beats = groups * geometry.channel_block_beats(op.block, config)
        bank_reads = buffer_beats * traffic.banks_per_access(op.channel_address, [config.lanes])
        accumulator_banks: list[int] = []
        for vectors in geometry.input_operands(op):
            if vectors.space == Space.BUFFER:
                beats = iterations * geometry.operand_beats(vectors, config)
                strides = (*vectors.strides, vectors.group_stride)
                buffer_beats += beats
                bank_reads += beats * traffic.banks_per_access(vectors.address, strides)
            else:
                accumulator_banks.append(self._accumulator_bank(vectors))
        beats = buffer_beats + iterations * len(accumulator_banks) * config.vector_parts
        contenders = [Contender(traffic.accumulator_reads[bank]) for bank in set(accumulator_banks)]
        contenders.append(traffic.array_contender(op, bank_reads / beats))
        used = geometry.used_share(op, config)
        return _Accesses(beats * used, buffer_beats * used, contenders)

    def _writes(self, op: Activate) -> _Accesses:
        config, traffic, result = self._config, self._traffic, op.result
        vectors = geometry.result_vectors(op, config)
        if result.space == Space.TABLE:
            return _Accesses(vectors, 0, [])
        if result.space == Space.ACCUMULATORS:
            array = Contender(traffic.accumulator_writes[self._accumulator_bank(result)])
            return _Accesses(
                vectors * config.vector_parts * geometry.used_share(op, config), 0, [array]
            )
        vectors_per_group = vectors // geometry.group_count(op.width, config)
        beats = vectors_per_group * sum(
            part.groups * geometry.vector_beats(result.element.bytes, config, part.lanes)
            for part in geometry.lane_groups(op.width, config)
        )
        return _Accesses(beats, beats, [Contender(traffic.load_writes)])
