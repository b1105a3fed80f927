"""The vector engine, a few results at a time."""

import math
from collections import deque
from typing import NamedTuple

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.isa import Activate, Engine, Reduction, Space, Term, Vectors

from ..checker.steps import Step
from . import latencies as cycles
from .contention import Ports, Rivals, contend
from .control import Queue
from .events import Process, Tally

BATCH_RESULTS = cycles.RESULTS_IN_FLIGHT // 4
"""Results to a step. Few enough that a step never awaits one that is still under way."""


def results(op: Activate, config: Config) -> int:
    """The vectors that an instruction writes."""
    kept = op.counts if op.reduction == Reduction.NONE else op.counts[op.reduced_loops :]
    return math.prod(kept) * -(-op.width // config.lanes)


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
            now = (yield from queue.issue(step, self._queues)) + cycles.VECTOR_FIRST_READ
            total = results(op, self._config)
            reads, from_buffer = self._reads(op)
            own = self._ports.vector_reads, from_buffer / reads.cycles
            writes = self._writes(op, total // self._groups(op))
            for first in range(0, total, BATCH_RESULTS):
                count = min(BATCH_RESULTS, total - first)
                share, room = count / total, self._fetched.total - cycles.RESULTS_IN_FLIGHT
                start = max(now, (yield from self._written.reach(room + 1)))
                now = yield from contend(start, reads.cycles * share, reads.rivals, own)
                now = max(now, (yield from self._written.reach(room + count)))
                self._unwritten.append((count, writes._replace(cycles=writes.cycles * share)))
                self._fetched.add(count, now, now - start)
            queue.released = yield from self._written.reach(self._fetched.total)
            queue.retired.add(1, queue.released)

    def write(self) -> Process:
        lag = cycles.vector_retire(self._config) - cycles.VECTOR_FIRST_READ - 2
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

    def _groups(self, op: Activate) -> int:
        return -(-op.width // self._config.lanes)

    def _beats(self, element_bytes: int, lanes: int | None = None) -> int:
        return -(-(lanes or self._config.lanes) * element_bytes // self._config.row_bytes)

    def _bank(self, vectors: Vectors) -> int:
        return vectors.address // self._config.bank_rows % ACCUMULATOR_BANKS

    def _reads(self, op: Activate) -> tuple[_Work, int]:
        """All of an instruction's reads, and how many of them are from the buffer."""
        ports, groups = self._ports, self._groups(op)
        turns = groups * math.prod(op.counts)
        from_buffer = groups * (0, self._beats(4), 2 * self._beats(4) + 1)[op.channels]
        banks = from_buffer * ports.banks(op.channel_address, [self._config.lanes])
        rows: list[int] = []
        for vectors in (op.source, op.second)[: 1 + (op.term != Term.NONE)]:
            if vectors.space == Space.BUFFER:
                count = turns * (1 if vectors.broadcast else self._beats(vectors.element.bytes))
                strides = (*vectors.strides, vectors.group_stride)
                from_buffer += count
                banks += count * ports.banks(vectors.address, strides)
            else:
                rows.append(self._bank(vectors))
        total = from_buffer + turns * len(rows)
        rivals = [(ports.array_reads[bank], 1.0) for bank in set(rows)]
        return _Work(total, [*rivals, ports.array_rival(op, banks / total)]), from_buffer

    def _writes(self, op: Activate, turns: int) -> _Work:
        groups, result = self._groups(op), op.result
        if result.space == Space.BUFFER:
            size, last_lanes = result.element.bytes, op.width % self._config.lanes
            beats = (groups - 1) * self._beats(size) + self._beats(size, last_lanes)
            return _Work(turns * beats, [(self._ports.load_writes, 1)], in_buffer=True)
        rivals = [(self._ports.array_writes[self._bank(result)], 1.0)]
        return _Work(turns * groups, rivals if result.space == Space.ACCUMULATORS else [])
