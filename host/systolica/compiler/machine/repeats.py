"""Runs in which a sequence repeats its shapes, while its values go up in constant steps."""

from collections.abc import Hashable, Iterator, Sequence

_WINDOWS = (1, 4, 16, 64)
_TRIES = 6


class Repeats:
    """A period is the distance to one of the next few places where a short window of shapes comes
    again. How far each period holds is remembered, so asking in order takes about linear time."""

    def __init__(self, shapes: Sequence[Hashable], values: Sequence[tuple[int, ...]]) -> None:
        names = self._shapes = _numbered(shapes)
        self._values = values
        self._next = []
        width = 1
        for window in _WINDOWS:
            while width < window:
                names, width = _numbered(list(zip(names, names[width:], strict=False))), 2 * width
            self._next.append(_next_equal(names))
        self._alike: dict[int, int] = {}
        self._even: dict[int, int] = {}

    def at(self, start: int) -> Iterator[tuple[int, int]]:
        """The period and the number of iterations, two or more, of runs that begin at `start`."""
        periods = set()
        for following in self._next:
            place = start
            for _ in range(_TRIES):
                if not (place := following.get(place, 0)):
                    break
                periods.add(place - start)
        for period in periods:
            if (iterations := (self._end(start, period) - start) // period) > 1:
                yield period, iterations

    def _end(self, start: int, period: int) -> int:
        shapes, values = self._shapes, self._values
        alike = max(start, self._alike.get(period, 0))
        while alike + period < len(shapes) and shapes[alike] == shapes[alike + period]:
            alike += 1
        even = max(start, self._even.get(period, 0))
        while even + period < alike and all(
            a + c == 2 * b
            for a, b, c in zip(*values[even : even + 2 * period + 1 : period], strict=True)
        ):
            even += 1
        self._alike[period], self._even[period] = alike, even
        return min(alike + period, even + 2 * period)


def _numbered(items: Sequence[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(item, len(numbers)) for item in items]


def _next_equal(names: list[int]) -> dict[int, int]:
    latest: dict[int, int] = {}
    following = {}
    for place, name in enumerate(names):
        if name in latest:
            following[latest[name]] = place
        latest[name] = place
    return following
