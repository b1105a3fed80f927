"""Accesses that nothing puts in order, found with vector clocks.

A clock counts, for each engine, the instructions that are sure to have retired. One engine's
instructions take effect in order, so hazards lie between engines, or inside one `activate`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import (
    Activate,
    Engine,
    EngineInstruction,
    MatrixMultiply,
    ReadScalar,
    ReadWeights,
    Segment,
    Space,
    Term,
    Vectors,
)
from systolica_hdl.isa.footprint import Region, capacity, footprint, unit_name, vector_regions

from ..device import Image
from ..tiles import MissingWeights, TileQueue, WrongTile
from .grains import Grains
from .steps import Problem, Step, by_engine
from .unknowns import unplaced

MAX_ACCESSES = 1 << 38
"""The grains that a program reads and writes, each as often as its loops come to it."""

Clock = tuple[int, ...]
Suppliers = dict[Step, tuple[Step, bool]]
"""For each product, the last `read_weights` that it draws on, and whether it takes its last row."""


def match_weights(steps: list[Step], config: Config) -> tuple[Suppliers, list[Problem]]:
    fifo = TileQueue[tuple[Step, int]](config)
    suppliers: Suppliers = {}
    for step in steps:
        if isinstance(step.op, ReadWeights):
            fifo.push(step.op, (step, step.op.runs * step.op.depth))
        elif isinstance(step.op, MatrixMultiply):
            try:
                (supplier, rows), taken = fifo.pop(step.op)[-1]
            except MissingWeights as missing:
                return suppliers, [step.problem("weights", f"needs {missing}")]
            except WrongTile as wrong:
                return suppliers, [step.problem("weights", str(wrong))]
            suppliers[step] = supplier, taken.stop == rows
    return suppliers, [
        step.problem("weights", f"reads {rows} rows that no product takes")
        for (step, _), rows in fifo.unconsumed()
    ]


def _join(*clocks: Clock) -> Clock:
    return tuple(map(max, zip(*clocks, strict=True)))


def start_clocks(
    steps: list[Step], suppliers: Suppliers
) -> Iterator[tuple[Step, Engine | None, Clock]]:
    """What has retired when each engine instruction starts, and each `read_scalar`."""
    zero = synced = (0,) * len(Engine)
    # Item n belongs to an engine's n-th instruction, counted from 1.
    started: list[list[Clock]] = [[zero] for _ in Engine]
    retired: list[list[Clock]] = [[zero] for _ in Engine]
    for step in steps:
        if not isinstance(step.op, EngineInstruction):
            synced = step.earlier if step.is_barrier else synced
            if isinstance(step.op, ReadScalar):
                yield step, None, synced
            continue
        engine = step.op.engine
        awaited = [retired[other][max(count, 0)] for other, count in step.waits]
        if engine == Engine.VECTOR:
            awaited.append(retired[engine][-1])
        start = _join(synced, started[engine][-1], *awaited)
        itself = tuple(len(retired[engine]) * (other == engine) for other in Engine)
        end = _join(start, retired[engine][-1], itself)
        if step in suppliers:
            supplier, finished = suppliers[step]
            count = supplier.earlier[Engine.WEIGHTS] + 1
            clocks = retired[Engine.WEIGHTS]
            end = _join(end, started[Engine.WEIGHTS][count], clocks[count - (not finished)])
        started[engine].append(start)
        retired[engine].append(end)
        yield step, engine, start


class _History:
    """For each grain of one memory, the last instruction of one engine to read it, or write it."""

    def __init__(self, grains: Grains, key: str) -> None:
        self.grains, self.last = grains, np.zeros(grains.count[key], np.uint32)
        self.newest = 0

    def record(self, region: Region, count: int) -> None:
        self.grains.of(region).view(self.last)[...] = self.newest = count

    def conflict(self, region: Region, retired: int) -> tuple[int, int] | None:
        """The newest access to `region` that may not have retired, and a unit that it touches."""
        if self.newest <= retired:
            return None
        region = self.grains.of(region)
        if (view := region.view(self.last)).max() <= retired:
            return None
        turn = np.unravel_index(view.argmax(), view.shape)
        grain = region.start + int(np.dot(turn[::-1], region.strides))
        return int(view[turn]), grain * self.grains.size[region.key]


def _too_long(steps: list[Step], grains: Grains, config: Config) -> Problem | None:
    """The step at which there are too many accesses to follow. Any out of range cost nothing."""
    total = 0
    for step in steps:
        reads, writes = footprint(step.op, config)
        for region in (grains.of(r) for r in (*reads, *writes) if r.key in grains.size):
            if region.key in unplaced(step.op):
                total += grains.count[region.key]
            elif region.start >= 0 and region.stop <= grains.count[region.key]:
                total += region.size
        if total > MAX_ACCESSES:
            return step.problem(
                "unproved",
                f"brings the accesses to {total:,}, and the checker's limit is {MAX_ACCESSES:,}; "
                "use shorter loops or a smaller batch",
            )
    return None


def hazards(
    steps: list[Step], suppliers: Suppliers, image: Image, config: Config
) -> Iterator[Problem]:
    sizes = {segment: image.size(segment) for segment in Segment}
    grains = Grains((step.op for step in steps), sizes, config)
    if problem := _too_long(steps, grains, config):
        yield problem
        return
    queues = by_engine(steps)
    histories: dict[str, dict[tuple[Engine, str], _History]] = {}
    for step, engine, clock in start_clocks(steps, suppliers):
        reads, writes = footprint(step.op, config)
        accesses = [("reads", r) for r in reads] + [("writes", r) for r in writes]
        anywhere = unplaced(step.op)
        found: dict[Engine, tuple[int, str]] = {}
        in_range = True
        for verb, region in accesses:
            memory = region.memory
            units = capacity(memory, config) if isinstance(memory, Space) else image.size(memory)
            if region.key in anywhere:  # the chip checks the range as it runs
                region, in_range = Region(memory, 0, (max(units, 1),), (1,)), False
            if region.start < 0 or region.stop > units:
                unit = region.start if region.start < 0 else region.stop - 1
                yield step.problem("range", f"{verb} {unit_name(memory)} {unit}, of {units}")
                in_range = False
                continue
            if isinstance(memory, Segment) and not memory.writable:
                continue
            known = histories.setdefault(region.key, {})
            for (other, did), history in known.items():
                if other == engine or did == verb == "reads":
                    continue
                count, unit = history.conflict(region, clock[other]) or (0, 0)
                if count > found.get(other, (0, ""))[0]:
                    culprit = queues[other][count - 1]
                    text = f"{verb} {unit_name(memory)} {unit}, which {culprit} {did}"
                    found[other] = count, text
            if engine is None:  # it is over before anything later starts
                continue
            if (engine, verb) not in known:
                known[engine, verb] = _History(grains, region.key)
            known[engine, verb].record(region, step.earlier[engine] + 1)
        for other, (count, text) in found.items():
            remedy = f"after={other.name.lower()}:{step.earlier[other] + 1 - count}"
            remedy = "a sync before it" if engine is None else remedy
            yield step.problem("hazard", f"{text}, and does not wait for it; add {remedy}")
        if in_range and isinstance(step.op, Activate):
            yield from _overlap(step, step.op, reads, writes, config)


def _overlap(
    step: Step, op: Activate, reads: list[Region], writes: list[Region], config: Config
) -> Iterator[Problem]:
    """The vector unit is pipelined: a turn may overwrite only what that very turn has read."""
    low, high = min(r.start for r in writes), max(r.stop for r in writes)
    near = [region for region in reads if region.key == writes[0].key]
    if not any(region.start < high and low < region.stop for region in near):
        return
    low, high = min(low, *(r.start for r in near)), max(high, *(r.stop for r in near))

    def marked(regions: list[Region]) -> np.ndarray:
        units = np.zeros(high - low, bool)
        for region in regions:
            replace(region, start=region.start - low).view(units)[...] = True
        return units

    for vectors in (op.source, op.second)[: 1 + (op.term != Term.NONE)]:
        if _walk(op, vectors, config) != _walk(op, op.result, config):
            continue
        own = vector_regions(op, vectors, config, result=False)
        in_buffer = vectors.space == Space.BUFFER
        units = op.width * vectors.element.bytes if in_buffer else -(-op.width // config.lanes)
        if marked(own).sum() == units * math.prod(op.counts):
            for region in own:
                near.remove(region)
    if (both := marked(near) & marked(writes)).any():
        unit = f"{unit_name(writes[0].memory)} {low + both.argmax()}"
        yield step.problem("overlap", f"reads and writes {unit}, and not exactly in place")


def _walk(op: Activate, vectors: Vectors, config: Config) -> tuple[int, ...]:
    """Equal for operands that touch the same units at each turn."""
    counts = (*op.counts, -(-op.width // config.lanes))
    loops = zip(counts, (*vectors.strides, vectors.group_stride), strict=True)
    lane_bytes = vectors.element.bytes if vectors.space == Space.BUFFER else 0
    strides = (stride if count > 1 else 0 for count, stride in loops)
    return vectors.space, vectors.address, vectors.broadcast and op.width > 1, lane_bytes, *strides
