"""Data hazards between instructions, and the waits between engines that resolve them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import MAX_DISTANCE, Engine

from ..loops import ceil_div, round_up
from .accesses import Access, accesses
from .ir import MachineProgram

MAX_BLOCKS = 1 << 29
"""The most blocks that the scoreboard of one memory tracks. Each takes four bytes."""
COARSE_BLOCK_BYTES = 64
_NOBODY = -1


class _Scoreboard:
    """The last task that wrote each block of one memory, and each engine's last to read it since.

    A block is the largest size that no access splits. Where that makes too many, blocks are
    coarser, and an access counts for every block that it touches. That can only add a dependency.

    Many blocks have the same users, so each holds only an index into `_users`, whose entries are a
    reader for each engine and then a writer.
    """

    def __init__(self, memory: str, all_accesses: Sequence[Access]) -> None:
        strides = {stride for access in all_accesses for _, stride in access.loops}
        edges = {edge for access in all_accesses for edge in (access.start, access.length)}
        self._block = math.gcd(*strides, *edges)
        size = max(access.stop for access in all_accesses)
        self._is_exact = size // self._block <= MAX_BLOCKS
        if not self._is_exact:
            self._block = round_up(ceil_div(size, MAX_BLOCKS), COARSE_BLOCK_BYTES)
        self._entries = np.zeros(ceil_div(size, self._block), np.int32)
        self._users = [(_NOBODY,) * (len(Engine) + 1)]
        self._successor = np.empty(0, np.int32)  # scratch space, from old entries to new ones

    def _blocks(self, access: Access) -> tuple[np.ndarray, Any]:
        """The entries under `access`, as an array and an index into it."""
        block, item = self._block, self._entries.itemsize
        if self._is_exact:
            shape, strides = [access.length // block], [item]
            for count, stride in access.loops:
                shape.insert(0, count)
                strides.insert(0, stride // block * item)
            offset = access.start // block * item
            return np.ndarray(shape, np.int32, self._entries, offset, strides), ...
        starts = np.array([access.start])
        for count, stride in access.loops:
            starts = np.add.outer(stride * np.arange(count), starts).ravel()
        first, last = starts[:, None] // block, (starts[:, None] + access.length - 1) // block
        return self._entries, np.minimum(first + np.arange(access.length // block + 2), last)

    def read(self, access: Access, task: int, engine: Engine) -> list[int]:
        """Record a read, and return the tasks that it must follow.

        Those are the writers and this engine's earlier readers. Keeping an engine's reads in order
        lets a later write wait for the last one alone.
        """
        array, index = self._blocks(access)
        if len(self._successor) < len(self._users):
            self._successor = np.empty(2 * len(self._users), np.int32)
        earlier, added = list[int](), dict[tuple[int, ...], int]()
        for entry in _distinct(entries := array[index]):
            users = self._users[entry]
            earlier += users[-1], users[engine]
            users = (*users[:engine], task, *users[engine + 1 :])
            self._successor[entry] = added.setdefault(users, len(self._users) + len(added))
        array[index] = self._successor.take(entries) if len(added) > 1 else len(self._users)
        self._users += added
        return earlier

    def write(self, access: Access, task: int) -> list[int]:
        """Record a write, and return the tasks that it must follow: all that used these blocks."""
        array, index = self._blocks(access)
        entries = _distinct(array[index])
        array[index] = len(self._users)
        self._users.append((_NOBODY,) * len(Engine) + (task,))
        return [user for entry in entries for user in self._users[entry]]


def _distinct(entries: np.ndarray) -> set[int]:
    """Equal entries come in long runs, so only the start of each run need be looked at."""
    flat = entries.ravel()
    return {flat.item(0), *flat[1:][flat[1:] != flat[:-1]].tolist()}


def find_dependencies(program: MachineProgram) -> MachineProgram:
    """Find each task's read-after-write, write-after-read and write-after-write dependencies."""
    touched = [accesses(task.instruction, program.config) for task in program.tasks]
    by_memory: dict[str, list[Access]] = defaultdict(list)
    for task, (reads, writes) in zip(program.tasks, touched, strict=True):
        reads += task.reads
        writes += task.writes
        for access in (*reads, *writes):
            by_memory[access.memory].append(access)
    written = {access.memory for _, writes in touched for access in writes}
    scoreboards = {memory: _Scoreboard(memory, by_memory[memory]) for memory in sorted(written)}

    dependencies = []
    for index, (task, (reads, writes)) in enumerate(zip(program.tasks, touched, strict=True)):
        earlier = set[int]()
        for access in reads:
            if scoreboard := scoreboards.get(access.memory):
                earlier.update(scoreboard.read(access, index, task.instruction.engine))
        for access in writes:
            earlier.update(scoreboards[access.memory].write(access, index))
        dependencies.append(earlier - {_NOBODY, index})
    return replace(program, dependencies=dependencies)


def place_waits(program: MachineProgram) -> MachineProgram:
    """Make each instruction wait for its dependencies on other engines.

    An engine runs its own instructions in order. Vector clocks drop each wait that others imply:
    `clocks[e][i][f]` is how many of engine f's instructions have retired when e's i-th one starts.
    """
    clocks = {engine: [[0] * len(Engine)] for engine in Engine}
    positions: list[tuple[Engine, int]] = []  # each task's engine, and its number there from 1
    tasks = []
    for task, earlier in zip(program.tasks, program.dependencies, strict=True):
        engine = task.instruction.engine
        needed = dict(sorted(positions[other] for other in earlier))  # the last on each engine
        needed.pop(engine, None)
        retired = list(clocks[engine][-1])
        for source, number in needed.items():
            retired = list(map(max, retired, clocks[source][number]))
        waits = []
        for source, number in needed.items():
            if number > retired[source]:
                retired[source] = number
                waits.append((source, min(len(clocks[source]) - number, MAX_DISTANCE)))
        positions.append((engine, len(clocks[engine])))
        clocks[engine].append(retired)
        if waits:
            task = replace(task, instruction=replace(task.instruction, after=tuple(waits)))
        tasks.append(task)
    return replace(program, tasks=tasks)
