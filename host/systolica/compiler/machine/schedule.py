"""The order of the instructions, from an estimate of when each can run.

Tasks are placed in program order, each in the earliest idle time of its resource after its
dependencies. A later task thus moves ahead only into a gap, and delays no earlier one: loads fill
the port's idle time, and lane programs run between the requantizations of the layer before.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from systolica_hdl.config import Config
from systolica_hdl.isa import (
    Activate,
    Engine,
    MatrixMultiply,
    Message,
    ReadHostMemory,
    ReadWeights,
    Transfer,
)

from .. import timing
from .ir import MachineProgram, Task

READS_AHEAD = 8
"""How many `read_weights` can have run before their products."""
GAPS_SEARCHED = 256
WORDS_PER_TASK = 4


class _Timeline:
    """The idle intervals of a resource."""

    def __init__(self) -> None:
        self._gaps = [(0.0, math.inf)]

    @property
    def horizon(self) -> float:
        """The earliest time that is worth searching. It keeps scheduling linear."""
        return self._gaps[-GAPS_SEARCHED][0] if len(self._gaps) > GAPS_SEARCHED else 0

    def _first_gap(self, ready: float) -> int:
        return bisect_right(self._gaps, ready, key=itemgetter(1))

    def _occupy(self, gap: int, start: float, stop: float) -> None:
        low, high = self._gaps[gap]
        self._gaps[gap : gap + 1] = [(a, b) for a, b in ((low, start), (stop, high)) if b - a > 8]

    def take(self, ready: float, cycles: float) -> tuple[float, float]:
        """The start and end of the first unbroken `cycles` from `ready` on."""
        gap = self._first_gap(max(ready, self.horizon))
        while (start := max(ready, self._gaps[gap][0])) + cycles > self._gaps[gap][1]:
            gap += 1
        self._occupy(gap, start, start + cycles)
        return start, start + cycles

    def share(self, ready: float, cycles: float, *others: "_Timeline") -> tuple[float, float]:
        """The start and end of the first `cycles` from `ready` on, in however many pieces, in
        which this resource and the `others` are all idle."""
        first, lines = math.inf, (self, *others)
        while True:
            gaps = [line._gaps[line._first_gap(ready)] for line in lines]
            start = max(ready, *(low for low, _ in gaps))
            stop = min(start + cycles, *(high for _, high in gaps))
            ready = max(start, stop)
            if stop > start:
                first = min(first, start)
                for line in lines:
                    line._occupy(line._first_gap(start), start, stop)
                if stop == start + cycles:
                    return first, stop
                cycles -= stop - start


class _Times(NamedTuple):
    """When a task starts, when it lets its engine's next one start, and when it retires."""

    start: float
    free: float
    retired: float


class _Clock:
    """The resources' timelines, into which each method places one kind of task."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.port, self.vector = _Timeline(), _Timeline()
        self.weight_port = _Timeline() if config.has_weight_port else self.port
        self.fetched = self.array_free = 0.0
        self.products: list[tuple[float, float, int]] = []  # start, end and weight rows

    def transfer(self, op: Transfer, ready: float) -> _Times:
        cycles = timing.transfer_cycles(op.size, math.prod(op.counts), self.config)
        # A load takes the buffer's write port, without which the vector unit stands still.
        also = [self.vector] if isinstance(op, ReadHostMemory) else []
        ready = max(ready, self.port.horizon)
        start, stop = self.port.share(ready, cycles + WORDS_PER_TASK, *also)
        return _Times(start, stop, stop + timing.memory_latency(self.config))

    def activate(self, op: Activate, ready: float) -> _Times:
        start, stop = self.vector.take(ready, timing.activate_cycles(op, self.config))
        return _Times(start, stop, stop)

    def product(
        self, weights: ReadWeights, op: MatrixMultiply, weights_ready: float, ready: float
    ) -> _Times:
        config, rows = self.config, weights.depth * weights.runs
        first = last = max(weights_ready, self.fetched, self._fifo_has_room(rows))
        if not weights.from_buffer:
            cycles = timing.weight_cycles(rows, weights.operand_bytes, config) + 3 * WORDS_PER_TASK
            first, self.fetched = self.weight_port.share(first, cycles)
            first, last = (t + timing.memory_latency(config) for t in (first, self.fetched))
        start = max(ready, self.array_free, first)
        self.array_free = max(start + timing.product_cycles(op, config), last)
        self.products.append((start, self.array_free, rows))
        return _Times(start, self.array_free, self.array_free + timing.product_latency(config))

    def _fifo_has_room(self, rows: int) -> float:
        """When the FIFO can take the first of a product's weights."""
        room = self.config.weight_fifo_rows
        for start, stop, taken in reversed(self.products[-READS_AHEAD:]):
            if taken > room:
                return stop - (stop - start) * room / taken
            room -= taken
        return self.products[-READS_AHEAD][0] if len(self.products) >= READS_AHEAD else 0


def schedule(program: MachineProgram) -> MachineProgram:
    """An order for `tasks`, and their dependencies with some added that keep loads to their time.

    Products keep their order, and each `read_weights` stays just before its product. Nothing
    moves past a send or a receive, since their order is agreed with other chips.
    """
    tasks, after, config = program.tasks, program.dependencies, program.config
    clock, floor, latest = _Clock(config), 0.0, 0.0
    times: list[_Times] = []

    def ready(index: int) -> float:
        """A `read_weights` shares its product's times, but need not wait for the one before."""
        engine = tasks[index].instruction.engine
        others = [times[o].retired for o in after[index] if tasks[o].instruction.engine != engine]
        own = [times[o].free for o in after[index] if engine != Engine.WEIGHTS]
        return max([floor, *others, *own])

    for index, task in enumerate(tasks):
        match op := task.instruction:
            case Transfer():
                times.append(clock.transfer(op, ready(index)))
            case Activate():
                times.append(clock.activate(op, ready(index)))
            case MatrixMultiply():
                weights = tasks[index - 1].instruction
                assert isinstance(weights, ReadWeights)
                times += [clock.product(weights, op, ready(index - 1), ready(index))] * 2
            case Message():
                floor = max(latest, ready(index))
                times.append(_Times(floor, floor, floor))
        latest = max([latest, *(each.start for each in times[-1:])])

    order = sorted(range(len(tasks)), key=lambda index: times[index].start)
    paced = _paced(tasks, after, times, timing.memory_latency(config))
    new_index = {old: new for new, old in enumerate(order)}
    return replace(
        program,
        tasks=[tasks[index] for index in order],
        dependencies=[{new_index[other] for other in paced[index]} for index in order],
    )


def _paced(
    tasks: Sequence[Task], after: Sequence[set[int]], times: Sequence[_Times], latency: int
) -> list[set[int]]:
    """`after`, with what keeps the memory port to the schedule.

    The sequencer runs far ahead, so a load that was meant for idle time would start at once and
    hold up what is needed sooner: it waits for whatever computation ends just before its time.
    Likewise, weights are not fetched ahead while the array waits for a load to begin its work.
    A layer that uses the links keeps their time instead.
    """
    linked = {task.layer for task in tasks if isinstance(task.instruction, Message)}
    engines = [task.instruction.engine for task in tasks]
    computing = [i for i, engine in enumerate(engines) if engine in (Engine.MATRIX, Engine.VECTOR)]
    computing.sort(key=lambda i: times[i].retired)
    paced, awaited = list(after), set[int]()
    for index, engine in enumerate(engines):
        if engine == Engine.LOAD and tasks[index].layer not in linked:
            start = times[index].start
            done = bisect_right(computing, start, key=lambda i: times[i].retired)
            if done:
                paced[index] = after[index] | {computing[done - 1]}
        elif engine == Engine.MATRIX:
            soon = times[index].start - 4 * latency
            loads = (o for o in after[index] if engines[o] == Engine.LOAD)
            awaited = {o for o in loads if times[o].retired > soon}
        elif engine == Engine.WEIGHTS and tasks[index].layer == tasks[0].layer:
            paced[index] = after[index] | awaited
    return paced
