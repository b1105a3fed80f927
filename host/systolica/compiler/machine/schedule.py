"""List scheduling: the order of the instructions, from an estimate of when each can run.

Tasks are placed in program order, each in the earliest idle time of its resource after its
dependencies. A later task thus moves ahead only into a gap, and delays no earlier one: loads fill
the memory port's idle time, and vector kernels run between the requantizations of the layer before.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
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
"""How many of a resource's latest gaps a task may move into. The bound keeps scheduling linear."""
SHORTEST_GAP_CYCLES = 8
"""No task fits a gap as short as this, so it is forgotten."""
TRANSFER_CODE_CYCLES = 4
"""The memory port stalled fetches the code. This is its time for a load's or a store's words."""
PRODUCT_CODE_CYCLES = 3 * TRANSFER_CODE_CYCLES
"""The same for a `read_weights`, its `matrix_multiply` and the `activate` after them."""
URGENT_LOAD_LATENCIES = 4
"""A load is urgent if it ends within this many memory latencies of the product that needs it."""


class _Timeline:
    """The idle intervals of one resource, in order."""

    def __init__(self) -> None:
        self._gaps = [(0.0, math.inf)]

    @property
    def horizon(self) -> float:
        """The earliest time at which a task may still be placed."""
        return self._gaps[-GAPS_SEARCHED][0] if len(self._gaps) > GAPS_SEARCHED else 0

    def _first_gap(self, ready: float) -> int:
        return bisect_right(self._gaps, ready, key=itemgetter(1))

    def _occupy(self, gap: int, start: float, stop: float) -> None:
        low, high = self._gaps[gap]
        rest = (low, start), (stop, high)
        self._gaps[gap : gap + 1] = [(a, b) for a, b in rest if b - a > SHORTEST_GAP_CYCLES]

    def take(self, ready: float, cycles: float) -> tuple[float, float]:
        """Reserve the first unbroken `cycles` from `ready` on, and return their start and end."""
        gap = self._first_gap(max(ready, self.horizon))
        while (start := max(ready, self._gaps[gap][0])) + cycles > self._gaps[gap][1]:
            gap += 1
        self._occupy(gap, start, start + cycles)
        return start, start + cycles

    def _common_gaps(self, ready: float, *others: "_Timeline") -> Iterator[tuple[float, float]]:
        """The intervals from `ready` on in which this resource and the `others` are all idle."""
        while True:
            gaps = [line._gaps[line._first_gap(ready)] for line in (self, *others)]
            start = max(ready, *(low for low, _ in gaps))
            stop = min(high for _, high in gaps)
            ready = max(start, stop)
            if stop > start:
                yield start, stop

    def end_of_share(self, ready: float, cycles: float, *others: "_Timeline") -> float:
        """The end that `share` would return. It reserves nothing."""
        for start, stop in self._common_gaps(ready, *others):
            if stop >= start + cycles:
                break
            cycles -= stop - start
        return start + cycles

    def share(self, ready: float, cycles: float, *others: "_Timeline") -> tuple[float, float]:
        """Reserve the first `cycles` from `ready` on in which this resource and the `others` are
        all idle, over any number of gaps. Return the start of the first and the end of the last."""
        first = math.inf
        for start, stop in self._common_gaps(ready, *others):
            first = min(first, start)
            for line in (self, *others):
                line._occupy(line._first_gap(start), start, min(stop, start + cycles))
            if stop >= start + cycles:
                break
            cycles -= stop - start
        return first, start + cycles


class _Times(NamedTuple):
    """When a task starts, when it lets its engine's next one start, and when it retires."""

    start: float
    free: float
    retired: float


class _Product(NamedTuple):
    start: float
    stop: float
    weight_rows: int


@lru_cache(maxsize=1 << 14)
def _vector_cycles(op: Activate, config: Config) -> tuple[float, float]:
    """An `activate`'s own time, and its follower's delay. A program has several forecasts."""
    return timing.activate_cycles(op, config), timing.follower_delay(op, config)


class _Resources:
    """The timelines of the ports, the vector unit and the array. Each method places a task."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.port, self.vector = _Timeline(), _Timeline()
        self.weight_port = _Timeline() if config.has_weight_port else self.port
        self.weights_fetched = self.array_free = 0.0
        self.products: list[_Product] = []

    def transfer(self, op: Transfer, ready: float) -> _Times:
        cycles = timing.transfer_cycles(op.size, math.prod(op.counts), self.config)
        # A load takes the buffer's write port, without which the vector unit stands still.
        stalled = [self.vector] if isinstance(op, ReadHostMemory) else []
        ready = max(ready, self.port.horizon)
        start, stop = self.port.share(ready, cycles + TRANSFER_CODE_CYCLES, *stalled)
        return _Times(start, stop, stop + timing.memory_latency(self.config))

    def activate(self, op: Activate, ready: float) -> _Times:
        cycles, follower_delay = _vector_cycles(op, self.config)
        start, stop = self.vector.take(ready, cycles)
        # An independent task may fill the time between `stop` and the start of a follower.
        follower = start + follower_delay
        return _Times(start, follower, max(follower, stop + timing.activate_latency(self.config)))

    def product(
        self, weights: ReadWeights, op: MatrixMultiply, weights_ready: float, ready: float
    ) -> _Times:
        config, rows = self.config, weights.depth * weights.runs
        first = last = max(weights_ready, self.weights_fetched, self._fifo_has_room())
        if not weights.from_buffer:
            cycles = self._streaming_cycles(weights)
            first, self.weights_fetched = self.weight_port.share(first, cycles)
            first, last = (t + timing.memory_latency(config) for t in (first, self.weights_fetched))
        start = max(ready, self.array_free, first)
        self.array_free = max(start + timing.product_cycles(op, config), last)
        self.products.append(_Product(start, self.array_free, rows))
        return _Times(start, self.array_free, self.array_free + timing.product_latency(config))

    def loaded_by(self, ready: float, cycles: float) -> float:
        """When loads of so many `cycles` would retire, if they were placed."""
        stop = self.port.end_of_share(max(ready, self.port.horizon), cycles, self.vector)
        return stop + timing.memory_latency(self.config)

    def streamed_by(self, weights: ReadWeights, ready: float) -> float:
        """When the last of the next product's weights would arrive from external memory."""
        first = max(ready, self.weights_fetched, self._fifo_has_room())
        stop = self.weight_port.end_of_share(first, self._streaming_cycles(weights))
        return stop + timing.memory_latency(self.config)

    def _streaming_cycles(self, weights: ReadWeights) -> float:
        rows = weights.packed_rows if weights.packed else weights.depth * weights.runs
        return timing.weight_cycles(rows, weights.operand_bytes, self.config) + PRODUCT_CODE_CYCLES

    def _fifo_has_room(self) -> float:
        """When the weight FIFO can take the first of the next product's weights."""
        room = self.config.weight_fifo_rows
        for start, stop, taken in reversed(self.products[-READS_AHEAD:]):
            if taken > room:
                return stop - (stop - start) * room / taken
            room -= taken
        return self.products[-READS_AHEAD].start if len(self.products) >= READS_AHEAD else 0


class Forecast:
    """The `times` of a program's tasks, which are added in their order."""

    def __init__(self, program: MachineProgram) -> None:
        self.tasks, self.after = program.tasks, program.dependencies
        self.resources, self.times = _Resources(program.config), list[_Times]()
        self._barrier = self._latest = 0.0

    @classmethod
    def of(cls, program: MachineProgram) -> "Forecast":
        forecast = cls(program)
        for index in range(len(program.tasks)):
            forecast.add(index)
        return forecast

    def _ready(self, index: int) -> float:
        """When a task's dependencies let it start. A `read_weights` is given its product's times,
        so those of an earlier one say nothing of when the next can start."""
        tasks, times, after = self.tasks, self.times, self.after[index]
        engine = tasks[index].instruction.engine
        others = [times[o].retired for o in after if tasks[o].instruction.engine != engine]
        own = [times[o].free for o in after if engine != Engine.WEIGHTS]
        return max([self._barrier, *others, *own])

    def add(self, index: int, prefetched: tuple[ReadWeights, float] | None = None) -> None:
        """Place the next task. A product's weights may be `prefetched`: read by another
        instruction than the one before it, from the given time on."""
        resources, times = self.resources, self.times
        match op := self.tasks[index].instruction:
            case Transfer():
                times.append(resources.transfer(op, self._ready(index)))
            case Activate():
                times.append(resources.activate(op, self._ready(index)))
            case MatrixMultiply():
                weights, weights_ready = prefetched or self._weights(index)
                times += [resources.product(weights, op, weights_ready, self._ready(index))] * 2
            case Message():
                self._barrier = max(self._latest, self._ready(index))
                times.append(_Times(self._barrier, self._barrier, self._barrier))
        self._latest = max([self._latest, *(each.start for each in times[-1:])])

    def _weights(self, index: int) -> tuple[ReadWeights, float]:
        weights = self.tasks[index - 1].instruction
        assert isinstance(weights, ReadWeights)
        return weights, self._ready(index - 1)

    def product_starts(self, index: int) -> tuple[float, float]:
        """When the next task, a product, could start if its weights were there. And when it would
        have to start then, to end as late as it does while they stream from external memory."""
        op, resources = self.tasks[index].instruction, self.resources
        assert isinstance(op, MatrixMultiply)
        streamed = resources.streamed_by(*self._weights(index))
        unhindered = max(self._ready(index), resources.array_free)
        return unhindered, streamed - timing.product_cycles(op, resources.config)


def schedule(program: MachineProgram) -> MachineProgram:
    """Reorder the tasks by their estimated start, and add dependencies that keep them to it.

    Products keep their order, and each `read_weights` stays just before its product. Nothing
    moves past a send or a receive, since their order is agreed with other chips.
    """
    tasks, after, config = program.tasks, program.dependencies, program.config
    times = Forecast.of(program).times
    order = sorted(range(len(tasks)), key=lambda index: times[index].start)
    paced = [set(earlier) for earlier in after]
    _hold_back_loads(tasks, times, paced)
    _hold_back_weights(tasks, times, paced, timing.memory_latency(config))
    new_index = {old: new for new, old in enumerate(order)}
    return replace(
        program,
        tasks=[tasks[index] for index in order],
        dependencies=[{new_index[other] for other in paced[index]} for index in order],
        scopes=(),
    )


def _hold_back_loads(tasks: Sequence[Task], times: Sequence[_Times], after: list[set[int]]) -> None:
    """Make each load wait for the last computation that ends before the load's planned start.

    The sequencer runs far ahead, so a load that was meant for idle time would otherwise start at
    once, and delay what is needed sooner. In a layer that uses the links, those set the pace.
    """
    linked = {task.layer for task in tasks if isinstance(task.instruction, Message)}
    computing = sorted(
        (times[index].retired, index)
        for index, task in enumerate(tasks)
        if isinstance(task.instruction, MatrixMultiply | Activate)
    )
    for index, task in enumerate(tasks):
        is_paced = isinstance(task.instruction, ReadHostMemory) and task.layer not in linked
        if is_paced and (done := bisect_right(computing, times[index].start, key=itemgetter(0))):
            after[index].add(computing[done - 1][1])


def _hold_back_weights(
    tasks: Sequence[Task], times: Sequence[_Times], after: list[set[int]], latency: int
) -> None:
    """While the array is idle and waits for a load, keep the layer's later weights off the port."""
    urgent, layer, array_free = set[int](), "", 0.0
    for index, task in enumerate(tasks):
        if isinstance(op := task.instruction, MatrixMultiply):
            start = times[index].start
            soon = start - URGENT_LOAD_LATENCIES * latency
            loads = (k for k in after[index] if isinstance(tasks[k].instruction, ReadHostMemory))
            urgent = {k for k in loads if times[k].retired > soon and start > array_free}
            layer, array_free = task.layer, times[index].free
        elif isinstance(op, ReadWeights) and task.layer == layer:
            after[index] |= urgent
