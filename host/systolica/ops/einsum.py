"""Einstein summation, as transpositions, sums and matrix products."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..ir import Builder, Tensor, require
from .elementwise import MUL
from .matmul import MatMul
from .movement import cut
from .product import reshaped, transposed
from .reduce import ReduceSum

Label = str | int
"""A letter, or for an axis under an ellipsis its place counted from the last, as -1."""
_TERM = r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)"


class _Operand(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def grouped(
        self, builder: Builder, groups: Sequence[Sequence[Label]], sizes: Mapping[Label, int]
    ) -> Tensor:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return reshaped(builder, transposed(builder, self.tensor, order), shape)


def einsum(builder: Builder, equation: str, *tensors: Tensor) -> Tensor:
    """numpy's `einsum`. The operands are contracted from left to right."""
    terms, output = _parse(equation, [x.rank for x in tensors])
    sizes: dict[Label, int] = {}
    for x, labels in zip(tensors, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            fits = size == 1 or sizes.get(label, 1) in (1, size)
            require(fits, f"shape {x.shape} does not fit the other operands of {equation!r}")
            sizes[label] = max(size, sizes.get(label, 1))
    operands = [_simplified(builder, *each) for each in zip(tensors, terms, strict=True)]
    y, *rest = operands
    while rest:
        other, *rest = rest
        needed = {*output, *(label for each in rest for label in each.labels)}
        a, b = (other, y) if y.tensor.is_constant else (y, other)  # the array holds the right one
        a, b = _summed(builder, a, {*needed, *b.labels}), _summed(builder, b, {*needed, *a.labels})
        y = _contracted(builder, a, b, needed, sizes)
    y = _summed(builder, y, output)
    return y.grouped(builder, [[label] if label in y.labels else [] for label in output], sizes)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""
    problem = f"its equation {equation!r} does not fit operands of {[*ranks]} axes"

    def labels(term: str, rank: int | None, hidden: int = 0) -> list[Label]:
        require(match := re.fullmatch(_TERM, term), problem)
        assert match
        head, dots, tail = match.groups()
        hidden = hidden if rank is None else rank - len(head + tail)
        found = [*head, *range(-hidden if dots else 0, 0), *tail]
        require(rank in (None, len(found)), problem)
        return found

    left, arrow, right = equation.replace(" ", "").partition("->")
    require(left.count(",") + 1 == len(ranks), problem)
    terms = [*map(labels, left.split(","), ranks)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        once = (label for label, n in counts.items() if n == 1 and isinstance(label, str))
        right = "..." + "".join(sorted(once))
    output = labels(right, None, sum(isinstance(label, int) for label in counts))
    require(len({*output}) == len(output) and {*output} <= counts.keys(), problem)
    return terms, output


def _floats(builder: Builder, x: Tensor) -> Tensor:
    """Only a matrix product takes a constant that is still quantized."""
    return builder.constant(x.values) if x.is_constant and x.quantization else x


def _simplified(builder: Builder, x: Tensor, labels: list[Label]) -> _Operand:
    """With no axes of size 1, which broadcast, and just the diagonal where a label repeats."""
    sizes = {label: size for label, size in zip(labels, x.shape, strict=True) if size > 1}
    kept = [label for label, size in zip(labels, x.shape, strict=True) if size > 1]
    x = reshaped(builder, x, [sizes[label] for label in kept])
    for label, size in sizes.items():
        if (count := kept.count(label)) > 1:
            order = sorted(range(x.rank), key=[each == label for each in kept].__getitem__)
            x = transposed(builder, _floats(builder, x), order)
            x = reshaped(builder, x, (*x.shape[:-count], size**count))
            x = cut(
                builder, x, {x.rank - 1: range(0, size**count, (size**count - 1) // (size - 1))}
            )
            kept = [*(each for each in kept if each != label), label]
    return _Operand(x, kept)


def _summed(builder: Builder, x: _Operand, needed: Collection[Label]) -> _Operand:
    if not (axes := tuple(k for k, label in enumerate(x.labels) if label not in needed)):
        return x
    y = builder.add(ReduceSum(axes), _floats(builder, x.tensor))
    y = reshaped(builder, y, [size for size in y.shape if size > 1])
    return _Operand(y, [label for label in x.labels if label in needed])


def _contracted(
    builder: Builder, a: _Operand, b: _Operand, needed: set[Label], sizes: Mapping[Label, int]
) -> _Operand:
    shared = [label for label in a.labels if label in b.labels]
    stack = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    leading = [[label] for label in stack]
    left = a.grouped(builder, [*leading, rows, summed], sizes)
    right = b.grouped(builder, [*leading, summed, columns], sizes)
    if summed:
        y = builder.add(MatMul(), left, right)
    else:
        y = builder.add(MUL, _floats(builder, left), _floats(builder, right))
    labels = stack + rows + columns
    return _Operand(reshaped(builder, y, [sizes[label] for label in labels]), labels)
