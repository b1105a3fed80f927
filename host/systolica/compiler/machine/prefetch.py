"""Fetching late weights early, through bytes of the buffer that no kernel needs at the time.

Weights that stream from external memory can be no further ahead of the array than the weight FIFO
is deep. So a layer with many weights and few pixels waits for the port, which was idle in the
layers before it. Where the forecast shows such a wait, and idle time and room before it, the
`read_weights` becomes a load and a `read_weights` from the buffer. The scheduler moves the load up.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from systolica_hdl.isa import MatrixMultiply, ReadHostMemory, ReadWeights

from .. import timing
from ..loops import ceil_div, split
from .accesses import accesses
from .hazards import find_dependencies
from .ir import MachineProgram, Scope, Task
from .schedule import Forecast

PAGES = 256
"""The buffer's free space is tracked in this many equal parts."""
LEAST_GAIN_LATENCIES = 2
"""Weight fetch drains when its source changes, there and back, so a smaller gain is none."""
LOOKAHEAD_KERNELS = 8
"""A page that this many later kernels leave alone is as good as one that all do."""


def prefetch_weights(program: MachineProgram) -> MachineProgram:
    """Load weights into the buffer ahead of time, if that makes the whole program faster."""
    if program.config.has_weight_port:  # loads use the host link, which does not lead to them
        return program
    tasks = list(_Prefetcher(program).tasks())
    if len(tasks) == len(program.tasks):
        return program
    prefetching = find_dependencies(replace(program, tasks=tasks, scopes=()))
    return min(program, prefetching, key=lambda each: Forecast.of(each).times[-1].retired)


class _Prefetcher:
    """Follows a program's forecast, and the time from which each page of the buffer is free."""

    def __init__(self, program: MachineProgram) -> None:
        self.program, self.config, self.forecast = program, program.config, Forecast(program)
        self.page_bytes = max(self.config.buffer_bytes // PAGES, self.config.row_bytes)
        self.free_from = np.zeros(self.config.buffer_bytes // self.page_bytes)
        self.taken = np.array([self._pages(scope) for scope in program.scopes])
        """For each kernel, whether it uses each page."""
        self._prefetching = -1
        """The last kernel with a prefetch."""

    def _pages(self, scope: Scope) -> np.ndarray:
        taken = np.zeros(len(self.free_from), bool)
        for used in scope.buffer:
            taken[used.start // self.page_bytes : ceil_div(used.stop, self.page_bytes)] = True
        return taken

    def tasks(self) -> Iterator[Task]:
        tasks, times = self.program.tasks, self.forecast.times
        for kernel, scope in enumerate(self.program.scopes):
            self.free_from[self.taken[kernel]] = np.inf
            for index in scope.tasks:
                if isinstance(tasks[index].instruction, MatrixMultiply):
                    yield from self._product(index, kernel)
                elif not isinstance(tasks[index].instruction, ReadWeights):
                    self.forecast.add(index)
                    yield tasks[index]
            retired = max((times[index].retired for index in scope.tasks), default=0)
            self.free_from[self.taken[kernel]] = retired

    def _product(self, index: int, kernel: int) -> Iterator[Task]:
        """A product and its `read_weights`, after the loads that prefetch those weights if any."""
        config, forecast = self.config, self.forecast
        read, product = self.program.tasks[index - 1 : index + 1]
        op = read.instruction
        assert isinstance(op, ReadWeights)
        size = accesses(op, config)[0][0].length
        pages = None if op.from_buffer else self._room(index, kernel, size)
        if pages is None:
            forecast.add(index)
            yield from (read, product)
            return
        address, pitch = pages.start * self.page_bytes, config.weight_pitch(op.operand_bytes)
        ready, loaded = self.free_from[pages].max(), 0.0
        for piece in split(range(size), timing.TRANSFER_BEATS * config.port_bytes):
            load = ReadHostMemory(
                segment=op.segment,
                offset=op.offset + piece.start,
                offset_high=op.offset_high,
                address=address + piece.start,
                size=len(piece),
            )
            loaded = forecast.resources.transfer(load, ready).retired
            yield Task(load, read.layer)
        strides = pitch, pitch * op.depth * (size > pitch * op.depth)  # unused, it may overflow
        op = replace(
            op, from_buffer=True, offset=0, offset_high=0, address=address, strides=strides
        )
        forecast.add(index, prefetched=(op, loaded))
        self.free_from[pages], self._prefetching = forecast.times[index].free, kernel
        yield from (replace(read, instruction=op), product)

    def _room(self, index: int, kernel: int, size: int) -> slice | None:
        """Pages through which a product's weights arrive well before they would by streaming.

        Of those it takes the ones that later kernels need last, since their loads would wait.
        """
        config, forecast, count = self.config, self.forecast, ceil_div(size, self.page_bytes)
        least_gain = LEAST_GAIN_LATENCIES * timing.memory_latency(config)
        unhindered, streaming = forecast.product_starts(index)
        deadline = streaming - least_gain
        if self._prefetching == kernel:  # a stream would only compete with the loads for the port
            deadline = max(deadline, unhindered)
        if deadline < unhindered or count > len(self.free_from):
            return None
        free_from = sliding_window_view(self.free_from, count).max(1)
        cycles = timing.transfer_cycles(size, 1, config)
        soon = self.taken[kernel + 1 : kernel + 1 + LOOKAHEAD_KERNELS]
        spared = sliding_window_view(np.cumprod(~soon, axis=0).sum(0), count).min(1)
        for kernels in sorted(set(spared.tolist()), reverse=True):
            times = np.where(spared >= kernels, free_from, np.inf)
            ready = times[first := int(times.argmin())]
            if ready < deadline and forecast.resources.loaded_by(ready, cycles) < deadline:
                return slice(first, first + count)
        return None
