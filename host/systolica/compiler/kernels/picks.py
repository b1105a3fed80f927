"""A gather at constant indices, as few strided copies.

Indices that follow a pattern, as those of a resize by a fixed ratio do, take the same number of
copies however many they are.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ops.rearrange import progressions
from .ir import View

_LONGEST_PERIOD = 32
"""In runs of the same length and step."""


class Rows(NamedTuple):
    """The rows `first + i · strides[0] + j · strides[1]`, for each (i, j) within `counts`."""

    first: int
    counts: tuple[int, int]
    strides: tuple[int, int]

    def of(self, table: View) -> View:
        """These rows of a view that is (outer, rows, inner)."""
        (outer, _, inner), (across, row, item) = table.shape, table.strides
        return replace(
            table,
            shape=(outer, *self.counts, inner),
            strides=(across, *(stride * row for stride in self.strides), item),
            offset=table.offset + self.first * row,
        )


def strided_copies(indices: list[int]) -> Iterator[tuple[Rows, Rows]]:
    """The rows that each copy reads and writes, so that row k of the result is row `indices[k]`.

    The indices are cut into evenly spaced runs, and like runs that are evenly spaced make a copy.
    """
    starts: dict[tuple[int, int], list[int]] = defaultdict(list)
    for run, step in progressions(indices):
        starts[len(run), step].append(run.start)
    # One number for a run's place and first index, which steps evenly only if both do.
    base = 2 * max(indices) + 1
    for (length, step), places in starts.items():
        points = [place * base + indices[place] for place in places]
        period = _period(np.array(points))
        for phase in range(period):
            for runs, _ in progressions(points[phase::period]):
                at = [places[phase + k * period] for k in runs[:2]]
                counts = len(runs), length
                source = Rows(indices[at[0]], counts, (indices[at[-1]] - indices[at[0]], step))
                yield source, Rows(at[0], counts, (at[-1] - at[0], 1))


def _period(points: np.ndarray) -> int:
    """The n for which every n-th point makes the fewest evenly spaced runs."""

    def runs(n: int) -> int:
        steps = points[n:] - points[:-n]
        return n + int(np.count_nonzero(steps[n:] != steps[:-n]))

    return min(range(1, min(len(points) // 2, _LONGEST_PERIOD) + 1), key=runs, default=1)
