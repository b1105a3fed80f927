"""The search for periodic runs in a sequence, from which `rolling` makes loops."""

from collections.abc import Hashable, Iterator, Sequence

_WINDOWS = (1, 4, 16, 64)
"""The lengths of the windows whose recurrences suggest periods."""
_TRIES = 6
"""The recurrences of each window that are tried."""


class Repeats:
    """Finds runs in which items repeat their `shapes` while their `values` change linearly.

    A candidate period is the distance to one of the next places where a short window of shapes
    recurs. How far each period holds is remembered, so asking in order takes about linear time.
    """

    def __init__(self, shapes: Sequence[Hashable], values: Sequence[tuple[int, ...]]) -> None:
        names = self._shapes = _numbered(shapes)
        self._values = values
        self._recurrences = []
        width = 1
        for window in _WINDOWS:
            while width < window:
                names, width = _numbered(list(zip(names, names[width:], strict=False))), 2 * width
            self._recurrences.append(_next_equal(names))
        self._same_shapes_until: dict[int, int] = {}
        self._linear_until: dict[int, int] = {}

    def at(self, start: int) -> Iterator[tuple[int, int]]:
        """The period and the iterations, two or more, of each run that begins at `start`."""
        periods = set()
        for following in self._recurrences:
            place = start
            for _ in range(_TRIES):
                if not (place := following.get(place, 0)):
                    break
                periods.add(place - start)
        for period in periods:
            if (iterations := (self._end(start, period) - start) // period) > 1:
                yield period, iterations

    def _end(self, start: int, period: int) -> int:
        """Where the run that begins at `start` with this period ends."""
        shapes, values = self._shapes, self._values
        same = max(start, self._same_shapes_until.get(period, 0))
        while same + period < len(shapes) and shapes[same] == shapes[same + period]:
            same += 1
        linear = max(start, self._linear_until.get(period, 0))
        while linear + period < same and all(
            a + c == 2 * b
            for a, b, c in zip(*values[linear : linear + 2 * period + 1 : period], strict=True)
        ):
            linear += 1
        self._same_shapes_until[period], self._linear_until[period] = same, linear
        return min(same + period, linear + 2 * period)


def _numbered(items: Sequence[Hashable]) -> list[int]:
    """A number for each item, the same for equal ones."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(item, len(numbers)) for item in items]


def _next_equal(names: list[int]) -> dict[int, int]:
    """For each position whose name occurs again, the next position with that name."""
    latest: dict[int, int] = {}
    following = {}
    for place, name in enumerate(names):
        if name in latest:
            following[latest[name]] = place
        latest[name] = place
    return following
