"""The pass that replaces each chosen group by its strips, which are ordinary kernels.

A group's windows lie in one tensor, its *arena*, and each strip's operands are aliases into that.
A window keeps its address, so after each step its halo is copied to its start.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...ir import Tensor
from ..kernels.ir import Kernel, View, copy
from ..kernels.program import KernelProgram
from ..loops import split
from .groups import Dataflow
from .planning import Plan, Planner
from .rows import extent

BYTE = np.dtype(np.uint8)


def run_in_strips(program: KernelProgram) -> KernelProgram:
    """Run kernels strip by strip, wherever that is estimated to be faster than spilling."""
    flow = Dataflow(program)
    kernels, aliases, arenas = list(program.kernels), dict(program.aliases), list[Tensor]()
    for plan in reversed(Planner(flow).plans()):
        strips, inner = _Strips(plan, flow), plan.group.inner
        kernels[plan.group.first : plan.group.last + 1] = strips.kernels()
        aliases = {x: place for x, place in aliases.items() if place[0] not in inner}
        aliases |= strips.aliases
        arenas.insert(0, strips.arena)
    return replace(program, kernels=kernels, aliases=aliases, arenas=tuple(arenas))


class _Strips:
    """Makes the kernels of one group, and the aliases that they use."""

    def __init__(self, plan: Plan, flow: Dataflow) -> None:
        self.plan, self.group, self.program = plan, plan.group, flow.program
        self.arena = Tensor(f"{self.group.members[-1].rows.kernel.layer}.arena", (plan.size,), BYTE)
        self.aliases: dict[Tensor, tuple[Tensor, int]] = {}
        self._parts: dict[tuple[Tensor, int, int, np.dtype], Tensor] = {}
        self._users: dict[Tensor, list[int]] = {tensor: [] for tensor in plan.offsets}
        for index, (rows, *_) in enumerate(self.group.members):
            for footprint in (*rows.reads, rows.writes):
                self._users.get(footprint.holder, []).append(index)
        self._step = 0

    def _is_bypassed(self, tensor: Tensor, step: int) -> bool:
        """Whether a step reads an input where it lies. The first has no earlier step to hide a
        window's load behind, so the only reader of an input stages it tile by tile instead."""
        return step == 0 and tensor in self.group.inputs and len(self._users[tensor]) == 1

    def _kept(self, tensor: Tensor, step: int) -> int:
        """The bytes of a window that `step` takes over from the step before."""
        halo = int(self.group.windows[tensor].halos[step])
        return 0 if self._is_bypassed(tensor, step - 1) else halo

    def kernels(self) -> Iterator[Kernel]:
        """In each step, a member follows the loads of the windows that it is the first to use.
        A window's store follows its writer, and its halo moves after its last user."""
        group, moved = self.group, self.plan.moved
        for self._step in range(group.steps):
            for index, (rows, done, _) in enumerate(group.members):
                layer = rows.kernel.layer
                for tensor, users in self._users.items():
                    if users[0] == index and tensor in group.inputs:
                        yield from (copy(layer, *views) for views in self._new_bytes(tensor))
                yield from rows.parts(range(*done[self._step : self._step + 2]), self._moved)
                if (tensor := rows.writes.holder) in moved:
                    yield from (copy(layer, *views[::-1]) for views in self._new_bytes(tensor))
                for tensor, users in self._users.items():
                    if users[-1] == index and self._step + 1 < group.steps:
                        yield from (copy(layer, *views) for views in self._halo(tensor))

    def _new_bytes(self, tensor: Tensor) -> Iterator[tuple[View, View]]:
        """What this step adds to a window, if anything: in the whole tensor, and in the window."""
        window, step = self.group.windows[tensor], self._step
        start, stop = int(window.starts[step]) + self._kept(tensor, step), int(window.stops[step])
        if stop > start and not self._is_bypassed(tensor, step):
            whole = self._bytes(tensor.name, tensor, start, stop - start)
            yield whole, self._bytes(tensor.name, *self._place(tensor, start), stop - start)

    def _halo(self, tensor: Tensor) -> Iterator[tuple[View, View]]:
        """The sources and destinations of the copies that prepare a window for the next step."""
        window, step, base = self.group.windows[tensor], self._step, self.plan.offsets[tensor]
        distance = int(window.starts[step + 1] - window.starts[step])
        for piece in split(range(self._kept(tensor, step + 1)), distance) if distance else ():
            source, destination = (
                self._bytes(tensor.name, self.arena, base + at, len(piece))
                for at in (piece.start + distance, piece.start)
            )
            yield source, destination

    def _place(self, holder: Tensor, offset: int) -> tuple[Tensor, int]:
        """Where a byte of `holder` lies in this step."""
        if holder not in self.plan.offsets or self._is_bypassed(holder, self._step):
            return holder, offset
        start = int(self.group.windows[holder].starts[self._step])
        return self.arena, self.plan.offsets[holder] + offset - start

    def _moved(self, view: View) -> View:
        """`view`, as one of a tensor that has just the bytes under it, where they lie now."""
        tensor, (start, stop) = view.tensor, extent(view)
        if tensor.is_constant:
            return view
        holder, offset = self.program.aliases.get(tensor, (tensor, 0))
        shape = view.shape if view.dense else ((stop - start) // view.itemsize,)
        part = self._part(tensor.name, *self._place(holder, offset + start), shape, tensor.dtype)
        return replace(view, tensor=part, offset=view.offset - start)

    def _bytes(self, name: str, holder: Tensor, offset: int, size: int) -> View:
        return View.of(self._part(name, holder, offset, (size,), BYTE), (size,))

    def _part(
        self, name: str, holder: Tensor, offset: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> Tensor:
        """An alias. A reader of just what a kernel wrote gets the same one, since the code
        generator overlaps two kernels where it sees that."""
        key = holder, offset, math.prod(shape), dtype
        if key not in self._parts:
            self._parts[key] = Tensor(f"{name}.strip", shape, dtype)
            self.aliases[self._parts[key]] = holder, offset
        return self._parts[key]
