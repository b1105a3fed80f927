"""Two like ops and their sum or maximum, as one `activate` that reduces over two iterations.

The step between the iterations is the distance between the two ops' operands. That saves two
instructions, and a wait for the lanes' latency.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolica_hdl.isa import Reduction

from ...ir import Tensor, VectorOp
from .ir import VectorKernel


@dataclass(frozen=True, eq=False, kw_only=True)
class PairOp(VectorOp):
    """The `reduction` of a vector op and its twin, whose operands are `twins`."""

    twins: tuple[Tensor | VectorOp, ...]
    reduction: Reduction

    @property
    def operands(self) -> list[Tensor | VectorOp]:
        return [*(value for _, value in self.named_operands()), *self.twins]


def _lie_alike(a: Any, b: Any, kernel: VectorKernel) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        first, second = kernel.views[a], kernel.views[b]
        return (first.tensor.dtype, first.strides) == (second.tensor.dtype, second.strides)
    return isinstance(a, VectorOp) and isinstance(b, VectorOp)


def _are_twins(a: Any, b: Any, kernel: VectorKernel) -> bool:
    if type(a) is not VectorOp or type(b) is not VectorOp or a.arithmetic:
        return False
    if not np.array_equal(a.table, b.table):  # type: ignore[arg-type]
        return False
    operands = dict(a.named_operands())
    return all(
        _lie_alike(value, getattr(b, name), kernel)
        if name in operands
        else value == getattr(b, name)
        for name, value in vars(a).items()
        if name != "table"
    )


def _combinations(op: VectorOp) -> Iterator[tuple[Any, Reduction, VectorOp]]:
    """What `op` first adds to its source or compares it with, and the op without that."""
    plain = VectorOp(op.source)
    yield op.bias, Reduction.SUM, replace(op, bias=plain.bias)
    if (op.bias, op.multiplier, op.shift, op.offset) == (0, 1, 0, 0):
        yield op.low, Reduction.MAX, replace(op, low=plain.low)


def pair_up(kernel: VectorKernel) -> VectorKernel:
    """Only a kernel of one row, where latency counts, and no operand is hoisted."""
    if kernel.reduced or len(kernel.output.shape) > 1 or len(kernel.ops) < 3:
        return kernel
    uses = Counter(x for op in kernel.ops for x in op.operands)
    new: dict[Any, Any] = {}
    for old in kernel.ops:
        new[old] = op = replace(old, **{k: new[x] for k, x in old.named_operands() if x in new})
        if op.arithmetic or any(uses[x] > 1 for x in old.operands):
            continue
        for twin, reduction, rest in _combinations(op):
            if _are_twins(op.source, twin, kernel):
                pair = PairOp(**vars(op.source), twins=(*twin.operands,), reduction=reduction)
                does_nothing = rest.table is None and vars(rest) == vars(VectorOp(op.source))
                new[old] = pair if does_nothing else replace(rest, source=pair)
    return replace(kernel, result=new[kernel.result])
