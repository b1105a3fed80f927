"""The vector engine, a few results at a time."""

from collections import deque
from typing import NamedTuple

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import Activate, Engine, Space, Vectors, geometry, latency

from ..checker.steps import Step
from .contention import Ports, Rivals, contend
from .control import Queue
from .events import Process, Tally

BATCH_RESULTS = latency.RESULTS_IN_FLIGHT // 4
"""Results to a step. Few enough that a step never awaits one that is still under way."""


class _Work(NamedTuple):
    """Cycles on a port, and those who may take it away."""

    cycles: float
    rivals: Rivals
    in_buffer: bool = False


class Vector:
    """Fetching runs ahead of writing, by as many results as the unit has room for."""

    def __init__(self, config: Config, queues: list[Queue], ports: Ports) -> None:
        self._config, self._queues, self._ports = config, queues, ports
        self._fetched, self._written = Tally(), Tally()
        self._unwritten: deque[tuple[int, _Work]] = deque()

    def fetch(self, steps: list[Step]) -> Process:
        queue = self._queues[Engine.VECTOR]
        for step in steps:
            op = step.op
            assert isinstance(op, Activate)
            now = (yield from queue.issue(step, self._queues)) + latency.VECTOR_FIRST_READ_CYCLES
            total = geometry.result_vectors(op, self._config)
            reads, from_buffer = self._reads(op)
            own = self._ports.vector_reads, from_buffer / reads.cycles
            writes = self._writes(op, total // geometry.group_count(op.width, self._config))
            for first in range(0, total, BATCH_RESULTS):
                count = min(BATCH_RESULTS, total - first)
                share, room = count / total, self._fetched.total - latency.RESULTS_IN_FLIGHT
                start = max(now, (yield from self._written.reach(room + 1)))
                now = yield from contend(start, reads.cycles * share, reads.rivals, own)
                now = max(now, (yield from self._written.reach(room + count)))
                self._unwritten.append((count, writes._replace(cycles=writes.cycles * share)))
                self._fetched.add(count, now, now - start)
            queue.released = yield from self._written.reach(self._fetched.total)
            queue.retired.add(1, queue.released)

    def write(self) -> Process:
        lag = latency.vector_retire_cycles(self._config) - latency.VECTOR_FIRST_READ_CYCLES - 2
        now = 0.0
        while True:
            start = max(now, (yield from self._fetched.reach(self._written.total + 1)) + lag)
            count, writes = self._unwritten.popleft()
            last = (yield from self._fetched.reach(self._written.total + count)) + lag
            now = yield from contend(start, writes.cycles, writes.rivals)
            if now < last + writes.cycles / count:
                now = yield from contend(last, writes.cycles / count, writes.rivals)
            if writes.in_buffer:
                self._ports.vector_writes.add(writes.cycles, now, now - start)
            self._written.add(count, now, now - start)

    def _bank(self, vectors: Vectors) -> int:
        return vectors.address // self._config.bank_rows % ACCUMULATOR_BANKS

    def _reads(self, op: Activate) -> tuple[_Work, int]:
        """All of an instruction's reads, and how many of them are from the buffer."""
        ports, groups = self._ports, geometry.group_count(op.width, self._config)
        turns = geometry.iterations(op, self._config)
        from_buffer = groups * geometry.channel_block_beats(op.channels, self._config)
        banks = from_buffer * ports.banks(op.channel_address, [self._config.lanes])
        rows: list[int] = []
        for vectors in geometry.input_operands(op):
            if vectors.space == Space.BUFFER:
                count = turns * geometry.operand_beats(vectors, self._config)
                strides = (*vectors.strides, vectors.group_stride)
                from_buffer += count
                banks += count * ports.banks(vectors.address, strides)
            else:
                rows.append(self._bank(vectors))
        total = from_buffer + turns * len(rows)
        rivals = [(ports.array_reads[bank], 1.0) for bank in set(rows)]
        return _Work(total, [*rivals, ports.array_rival(op, banks / total)]), from_buffer

    def _writes(self, op: Activate, turns: int) -> _Work:
        groups, result = geometry.group_count(op.width, self._config), op.result
        if result.space == Space.BUFFER:
            size, last_lanes = result.element.bytes, op.width % self._config.lanes
            beats = (groups - 1) * geometry.vector_beats(size, self._config)
            beats += geometry.vector_beats(size, self._config, last_lanes)
            return _Work(turns * beats, [(self._ports.load_writes, 1)], in_buffer=True)
        rivals = [(self._ports.array_writes[self._bank(result)], 1.0)]
        return _Work(turns * groups, rivals if result.space == Space.ACCUMULATORS else [])
