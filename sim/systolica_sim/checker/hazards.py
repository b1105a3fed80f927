"""Data hazards: conflicting accesses with no happens-before order, found with vector clocks.

One engine's instructions take effect in order, so hazards lie between engines, or inside one
`activate`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
    Vectors,
)
from systolica_hdl.isa.footprint import Region, capacity, footprint, unit_name, vector_regions
from systolica_hdl.isa.geometry import group_count, input_operands, weight_rows

from ..device import Image
from ..tiles import MissingWeights, TileQueue, WrongTile
from .dynamic import DynamicInstruction, Problem, by_engine
from .grains import Grains
from .unknowns import unknown_addresses

MAX_ACCESSES = 1 << 38
"""The limit on a program's accesses, each of one granule of memory (see `grains.py`)."""

Clock = tuple[int, ...]
"""For each engine, how many of its instructions are sure to have retired."""


class Supplier(NamedTuple):
    """The last `read_weights` that a product takes rows from, and whether it takes the last row."""

    read_weights: DynamicInstruction
    exhausted: bool


class _Conflict(NamedTuple):
    """An engine's `number`-th instruction, counted from 1, accesses `unit` of a memory."""

    number: int
    unit: int


Suppliers = dict[DynamicInstruction, Supplier]


def match_weights(
    program: list[DynamicInstruction], config: Config
) -> tuple[Suppliers, list[Problem]]:
    """Pair each product with the `read_weights` that supplies it, and report those that differ."""
    fifo = TileQueue[tuple[DynamicInstruction, int]](config)  # each with its number of rows
    suppliers: Suppliers = {}
    for instruction in program:
        if isinstance(instruction.op, ReadWeights):
            fifo.push(instruction.op, (instruction, weight_rows(instruction.op, config)))
        elif isinstance(instruction.op, MatrixMultiply):
            try:
                (supplier, rows), taken = fifo.pop(instruction.op)[-1]
            except MissingWeights as missing:
                return suppliers, [instruction.problem("weights", f"needs {missing}")]
            except WrongTile as wrong:
                return suppliers, [instruction.problem("weights", str(wrong))]
            suppliers[instruction] = Supplier(supplier, exhausted=taken.stop == rows)
    return suppliers, [
        instruction.problem("weights", f"reads {rows} rows that no product takes")
        for (instruction, _), rows in fifo.unconsumed()
    ]


def _join(*clocks: Clock) -> Clock:
    """The clock that knows all that any of `clocks` does."""
    return tuple(map(max, zip(*clocks, strict=True)))


def start_clocks(
    program: list[DynamicInstruction], suppliers: Suppliers
) -> Iterator[tuple[DynamicInstruction, Engine | None, Clock]]:
    """Each engine instruction with its engine and the clock at its start. A `read_scalar` comes
    too, with None for its engine."""
    nothing = synced = (0,) * len(Engine)
    # Item n belongs to an engine's n-th instruction, counted from 1.
    started: list[list[Clock]] = [[nothing] for _ in Engine]
    retired: list[list[Clock]] = [[nothing] for _ in Engine]
    for instruction in program:
        if not isinstance(instruction.op, EngineInstruction):
            synced = instruction.earlier if instruction.is_barrier else synced
            if isinstance(instruction.op, ReadScalar):
                yield instruction, None, synced
            continue
        engine = instruction.op.engine
        awaited = [retired[other][max(count, 0)] for other, count in instruction.waits]
        if engine == Engine.VECTOR:  # an `activate` acts as if the one before had retired
            awaited.append(retired[engine][-1])
        start = _join(synced, started[engine][-1], *awaited)
        itself = tuple(len(retired[engine]) if other == engine else 0 for other in Engine)
        end = _join(start, retired[engine][-1], itself)
        if instruction in suppliers:
            # A product that has retired has its weights: their instruction has at least started.
            supplier, exhausted = suppliers[instruction]
            count = supplier.earlier[Engine.WEIGHTS] + 1
            weights_retired = retired[Engine.WEIGHTS][count if exhausted else count - 1]
            end = _join(end, started[Engine.WEIGHTS][count], weights_retired)
        started[engine].append(start)
        retired[engine].append(end)
        yield instruction, engine, start


class _LastAccesses:
    """Shadow memory for one engine's reads, or writes, of one memory: for each granule, the number
    of the last instruction to access it."""

    def __init__(self, grains: Grains, key: str) -> None:
        self.grains, self.last = grains, np.zeros(grains.count[key], np.uint32)
        self.newest = 0

    def record(self, region: Region, count: int) -> None:
        self.grains.of(region).view(self.last)[...] = self.newest = count

    def conflict(self, region: Region, retired: int) -> _Conflict | None:
        """The newest access to `region` that may not have retired, and a unit that it touches."""
        if self.newest <= retired:
            return None
        region = self.grains.of(region)
        if (view := region.view(self.last)).max() <= retired:
            return None
        iteration = np.unravel_index(view.argmax(), view.shape)
        grain = region.start + int(np.dot(iteration[::-1], region.strides))
        return _Conflict(int(view[iteration]), grain * self.grains.size[region.key])


def _too_many_accesses(
    program: list[DynamicInstruction], grains: Grains, config: Config
) -> Problem | None:
    """A problem at the instruction that exceeds `MAX_ACCESSES`, if one does. Accesses that are out
    of range are not tracked, and so not counted."""
    total = 0
    for instruction in program:
        reads, writes = footprint(instruction.op, config)
        for region in (grains.of(r) for r in (*reads, *writes) if r.key in grains.size):
            if region.key in unknown_addresses(instruction.op):
                total += grains.count[region.key]
            elif region.start >= 0 and region.stop <= grains.count[region.key]:
                total += region.size
        if total > MAX_ACCESSES:
            return instruction.problem(
                "unproved",
                f"brings the accesses to {total:,}, and the checker's limit is {MAX_ACCESSES:,}; "
                "use shorter loops or a smaller batch",
            )
    return None


def hazards(
    program: list[DynamicInstruction], suppliers: Suppliers, image: Image, config: Config
) -> Iterator[Problem]:
    """The program's hazards, its accesses that are out of range, and its overlapping operands."""
    sizes = {segment: image.size(segment) for segment in Segment}
    grains = Grains((instruction.op for instruction in program), sizes, config)
    if problem := _too_many_accesses(program, grains, config):
        yield problem
        return
    engine_instructions = by_engine(program)
    histories: dict[str, dict[tuple[Engine, str], _LastAccesses]] = {}
    for instruction, engine, clock in start_clocks(program, suppliers):
        reads, writes = footprint(instruction.op, config)
        accesses = [("reads", r) for r in reads] + [("writes", r) for r in writes]
        unknown = unknown_addresses(instruction.op)
        # Only the newest conflict with each engine is reported: a wait for it covers the others.
        newest: dict[Engine, int] = {}
        descriptions: dict[Engine, str] = {}
        in_range = True
        for verb, region in accesses:
            memory = region.memory
            units = capacity(memory, config) if isinstance(memory, Space) else image.size(memory)
            if region.key in unknown:  # the chip checks the range as it runs
                region, in_range = Region(memory, 0, (max(units, 1),), (1,)), False
            if region.start < 0 or region.stop > units:
                unit = region.start if region.start < 0 else region.stop - 1
                yield instruction.problem("range", f"{verb} {unit_name(memory)} {unit}, of {units}")
                in_range = False
                continue
            if isinstance(memory, Segment) and not memory.writable:
                continue
            known = histories.setdefault(region.key, {})
            for (other, other_verb), history in known.items():
                if other == engine or other_verb == verb == "reads":
                    continue
                conflict = history.conflict(region, clock[other])
                if conflict and conflict.number > newest.get(other, 0):
                    unit = conflict.unit
                    culprit = engine_instructions[other][conflict.number - 1]
                    text = f"{verb} {unit_name(memory)} {unit}, which {culprit} {other_verb}"
                    newest[other], descriptions[other] = conflict.number, text
            if engine is None:  # a `read_scalar` ends before anything later starts
                continue
            if (engine, verb) not in known:
                known[engine, verb] = _LastAccesses(grains, region.key)
            known[engine, verb].record(region, instruction.earlier[engine] + 1)
        for other, text in descriptions.items():
            remedy = f"after={other.name.lower()}:{instruction.earlier[other] + 1 - newest[other]}"
            remedy = "a sync before it" if engine is None else remedy
            yield instruction.problem("hazard", f"{text}, and does not wait for it; add {remedy}")
        if in_range and isinstance(instruction.op, Activate):
            yield from _overlap(instruction, instruction.op, reads, writes, config)


def _overlap(
    instruction: DynamicInstruction,
    op: Activate,
    reads: list[Region],
    writes: list[Region],
    config: Config,
) -> Iterator[Problem]:
    """A problem if `op`'s result overlaps what it reads, other than exactly in place. The vector
    unit is pipelined, so an iteration may overwrite only what that same iteration has read."""
    low, high = min(r.start for r in writes), max(r.stop for r in writes)
    same_memory = [region for region in reads if region.key == writes[0].key]
    if not any(region.start < high and low < region.stop for region in same_memory):
        return
    low, high = min(low, *(r.start for r in same_memory)), max(high, *(r.stop for r in same_memory))

    def mask_of(regions: list[Region]) -> np.ndarray:
        units = np.zeros(high - low, bool)
        for region in regions:
            replace(region, start=region.start - low).view(units)[...] = True
        return units

    for vectors in input_operands(op):
        if _access_pattern(op, vectors, config) != _access_pattern(op, op.result, config):
            continue
        own = vector_regions(op, vectors, config, result=False)
        in_buffer = vectors.space == Space.BUFFER
        units = op.width * vectors.element.bytes if in_buffer else group_count(op.width, config)
        if mask_of(own).sum() == units * math.prod(op.counts):
            for region in own:
                same_memory.remove(region)
    if (both := mask_of(same_memory) & mask_of(writes)).any():
        unit = f"{unit_name(writes[0].memory)} {low + both.argmax()}"
        yield instruction.problem("overlap", f"reads and writes {unit}, and not exactly in place")


def _access_pattern(op: Activate, vectors: Vectors, config: Config) -> tuple[int, ...]:
    """A key that is equal for operands that access the same units in each iteration."""
    counts = (*op.counts, group_count(op.width, config))
    loops = zip(counts, (*vectors.strides, vectors.group_stride), strict=True)
    lane_bytes = vectors.element.bytes if vectors.space == Space.BUFFER else 0
    strides = (stride if count > 1 else 0 for count, stride in loops)
    return vectors.space, vectors.address, vectors.broadcast and op.width > 1, lane_bytes, *strides
