"""Loop nests over several operands at once, and the cutting of ranges into tiles."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

MAX_COUNT = 1 << 16
"""The most iterations that one loop of an instruction can have."""


class Loop(NamedTuple):
    """A loop whose every iteration moves each operand by its own stride."""

    iterations: int
    strides: tuple[int, ...]


def nest(shape: Sequence[int], *strides: Sequence[int]) -> list[Loop]:
    """The fewest loops, innermost first, that visit `shape` in row-major order.

    `strides` has each operand's strides. Two axes merge if they are dense in every operand.
    """
    loops: list[Loop] = []
    for iterations, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if iterations == 1:
            continue
        if loops and steps == [stride * loops[-1].iterations for stride in loops[-1].strides]:
            loops[-1] = Loop(loops[-1].iterations * iterations, loops[-1].strides)
        else:
            loops.append(Loop(iterations, tuple(steps)))
    return loops


def fit(
    loops: Sequence[Loop], starts: Sequence[int], depth: int
) -> Iterator[tuple[list[int], list[Loop]]]:
    """Cut a nest into nests of at most `depth` loops and `MAX_COUNT` iterations a loop.

    Each comes with its operands' start addresses. The longest loops are kept and the others are
    unrolled, so the order of the iterations may change.
    """
    inner = sorted(sorted(range(len(loops)), key=lambda i: -loops[i].iterations)[:depth])
    parts = [split(range(n), MAX_COUNT if i in inner else 1) for i, (n, _) in enumerate(loops)]
    for box in itertools.product(*parts):
        moved = [
            start + sum(r.start * loop.strides[k] for r, loop in zip(box, loops, strict=True))
            for k, start in enumerate(starts)
        ]
        yield moved, [Loop(len(box[i]), loops[i].strides) for i in inner]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def split(whole: range, size: int) -> list[range]:
    """`whole` in consecutive parts of `size`. The last may be shorter."""
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def tiles(shape: Iterable[int], tile: Iterable[int]) -> Iterator[tuple[range, ...]]:
    """The tiles that cover `shape`, in row-major order. Each is a range along each axis."""
    return itertools.product(*(split(range(n), t) for n, t in zip(shape, tile, strict=True)))


def balanced(total: int, most: int) -> int:
    """The smallest tile size that cuts `total` into as few tiles as size `most` does."""
    return ceil_div(total, ceil_div(total, most))


@cache
def tile_sizes(total: int, most: int) -> list[int]:
    """The tile sizes worth trying: balanced ones from `most` down to 1, about two per doubling."""
    bounds = (base << power >> 1 for power in range(total.bit_length()) for base in (2, 3))
    even_splits = (ceil_div(total, count) for count in (1, 2, 3, 4))
    sizes = {balanced(total, min(bound, most)) for bound in (*bounds, *even_splits)}
    return sorted(sizes, reverse=True)
