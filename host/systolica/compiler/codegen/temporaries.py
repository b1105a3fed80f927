"""The order of a vector kernel's ops, and the accumulator rows that hold their values."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from systolica_hdl.config import Config

from ...ir import Tensor, VectorOp
from ..kernels.ir import VectorKernel
from ..kernels.pairs import PairOp
from ..loops import ceil_div

MAX_HOISTED_REGISTERS = 8
"""Hoisting keeps more values alive. Past this many, tiles would be too small to gain from it."""

Axes = tuple[bool, ...]
"""For each of the output's axes but the last, whether a value varies along it."""


class Temporaries:
    """An op that reads only broadcast operands is *hoisted*: it is computed once along the axes
    where it does not vary, and its readers take it with a stride of 0 there. Values that vary along
    the same axes have the same size, and share a pool of registers.

    With `spare`, one more register is left for a part of a split reduction.
    """

    def __init__(
        self, kernel: VectorKernel, ops: Sequence[VectorOp], config: Config, *, spare: bool
    ) -> None:
        self._config, self._is_reduction = config, bool(kernel.reduced)
        self._everywhere = (True,) * (len(kernel.output.shape) - 1)
        self._assign(ops, self._variation(kernel, ops))
        if self._pools.total() > MAX_HOISTED_REGISTERS:
            self._assign(ops, dict.fromkeys(ops, self._everywhere))
        # A short kernel waits for each op's latency, unless other ops run in that time.
        vectors = self._register_rows(self._everywhere, kernel.output.shape)
        if vectors * len(ops) <= config.bank_rows:
            self._assign(_interleaved(ops), self.varies)
        self.spare = VectorOp(ops[-1])
        self.varies[self.spare] = self._everywhere
        self._registers[self.spare] = self._pools[self._everywhere]
        self._pools[self._everywhere] += spare

    def _variation(self, kernel: VectorKernel, ops: Sequence[VectorOp]) -> dict[VectorOp, Axes]:
        if kernel.reduced:
            return dict.fromkeys(ops, self._everywhere)
        varies: dict[VectorOp, Axes] = {}

        def axes(x: Tensor | VectorOp) -> Axes:
            return varies[x] if isinstance(x, VectorOp) else (*map(bool, kernel.views[x].strides),)

        for op in ops[:-1]:
            along = zip(self._everywhere, *map(axes, op.operands), strict=False)
            varies[op] = tuple(any(operands) for _, *operands in along)
        return varies | {ops[-1]: self._everywhere}

    def _assign(self, ops: Sequence[VectorOp], varies: dict[VectorOp, Axes]) -> None:
        """Put each pool's ops together, the most hoisted first, and number their registers."""
        self.ops = sorted(ops, key=lambda op: (sum(varies[op]), varies[op]))
        self.varies, self._registers, self._pools = varies, dict[VectorOp, int](), Counter[Axes]()
        uses, live = Counter(x for op in ops for x in op.operands), set[VectorOp]()
        for op in self.ops[:-1]:
            uses.subtract(op.operands)
            # A reduction cannot work in place.
            read = op.operands if isinstance(op, PairOp) else []
            live = {value for value in live if uses[value] or value in read}
            taken = {self._registers[value] for value in live if varies[value] == varies[op]}
            self._registers[op] = register = min(set(range(len(taken) + 1)) - taken)
            self._pools[varies[op]] = max(self._pools[varies[op]], register + 1)
            live.add(op)

    def _register_rows(self, axes: Axes, tile: Sequence[int]) -> int:
        sizes = (size for size, varies in zip(tile, axes, strict=False) if varies)
        return math.prod(sizes) * ceil_div(tile[len(axes)], self._config.lanes)

    def rows(self, tile: Sequence[int]) -> int:
        """The accumulator rows that all registers take, for tiles of this shape."""
        return sum(count * self._register_rows(axes, tile) for axes, count in self._pools.items())

    def box(self, op: VectorOp, box: Sequence[range]) -> tuple[range, ...]:
        """The part of an output tile on which `op` is computed."""
        outer = zip(box, self.varies[op], strict=False)
        return *(indices if varies else range(1) for indices, varies in outer), box[-1]

    def first_row(self, op: VectorOp, tile: Sequence[int], column: int) -> int:
        """Registers count down from the last accumulator row.

        A reduction's lie at the other end of that bank, and differ with the tile's first `column`.
        So no reuse of rows keeps a part of it from running as soon as its input is there.
        """
        config, below = self._config, 0
        for axes, count in self._pools.items():
            if axes == self.varies[op]:
                below += (self._registers[op] + 1) * self._register_rows(axes, tile)
                break
            below += count * self._register_rows(axes, tile)
        sets = config.bank_rows // self.rows(tile)
        if self._is_reduction and sets:
            below += (sets - 1 - column // tile[len(self._everywhere)] % sets) * self.rows(tile)
        return config.accumulator_rows - below


def _interleaved(ops: Sequence[VectorOp]) -> list[VectorOp]:
    """The op with the longest way to go runs next. While its result is on its way through the
    lanes, there is time for one other that does not need it."""
    height = Counter[Tensor | VectorOp]()
    for op in reversed(ops):
        for x in op.operands:
            height[x] = max(height[x], height[op] + 1)
    waiting, order = sorted(ops, key=lambda op: -height[op]), list[VectorOp]()
    while waiting:
        unfinished = set(waiting)
        ready = (op for op in waiting if unfinished.isdisjoint(op.operands))
        for op in list(itertools.islice(ready, 2)):
            waiting.remove(op)
            order.append(op)
    return order
