"""What must come before what, found from the bytes that instructions touch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import MAX_DISTANCE, Engine, ReadHostMemory, Segment
from systolica_hdl.isa.footprint import Region, footprint
from systolica_sim.checker.grains import Grains

from ..codegen.emitter import Task


def _distinct(marks: np.ndarray) -> list[int]:
    """The values in `marks`, some more than once. They come in long runs."""
    flat = marks.ravel()
    return [int(flat[0]), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()]


def dependencies(
    tasks: Sequence[Task], sizes: Mapping[Segment, int], config: Config
) -> list[set[int]]:
    """For each task, earlier ones that it must follow, directly or through these.

    Each grain of memory remembers its last writer, and its last reader on each engine. Reads by
    one engine keep their order, so that the last stands for them all.
    """
    grains = Grains((task.instruction for task in tasks), sizes, config)
    last: dict[str, dict[Engine | None, np.ndarray]] = defaultdict(dict)

    def marks(region: Region, reader: Engine | None) -> np.ndarray:
        if reader not in last[region.key]:
            last[region.key][reader] = np.zeros(grains.count[region.key], np.int32)
        return grains.of(region).view(last[region.key][reader])

    found = []
    for number, task in enumerate(tasks, 1):
        reads, writes = footprint(task.instruction, config)
        if (
            isinstance(op := task.instruction, ReadHostMemory)
            and op.indexed
            and op.segment.writable
        ):
            reads = [Region.of(op.segment, 0, [(sizes[op.segment], 1)])]
        touched = [(r, op.engine) for r in (*reads, *task.reads) if r.key in grains.size]
        earlier = {0, number}
        for region, engine in touched:
            earlier.update(_distinct(marks(region, None)), _distinct(marks(region, engine)))
            marks(region, engine)[...] = number
        for region in writes:
            for reader in {None, *last[region.key]}:
                earlier.update(_distinct(view := marks(region, reader)))
                if reader is None or view.any():
                    view[...] = number if reader is None else 0
        found.append({other - 1 for other in earlier - {0, number}})
    return found


def place_waits(
    tasks: Sequence[Task], after: Sequence[set[int]], order: Sequence[int]
) -> list[Task]:
    """The tasks in `order`, each with the waits between engines that nothing else implies."""
    position: dict[int, int] = {}
    # known[e][i][f]: how many of f's instructions have retired when e's i-th starts
    known = {engine: [[0] * len(Engine)] for engine in Engine}
    placed = []
    for index in order:
        task = tasks[index]
        engine, needed = task.instruction.engine, dict.fromkeys(Engine, 0)
        for other in after[index]:
            source = tasks[other].instruction.engine
            needed[source] = max(needed[source], position[other])
        retired = list(known[engine][-1])
        del needed[engine]
        for source, count in needed.items():
            retired = list(map(max, retired, known[source][count]))
        waits = []
        for source, count in needed.items():
            if count > retired[source]:
                retired[source] = count
                waits.append((source, min(len(known[source]) - count, MAX_DISTANCE)))
        position[index] = len(known[engine])
        known[engine].append(retired)
        placed.append(replace(task, instruction=replace(task.instruction, after=tuple(waits))))
    return placed
