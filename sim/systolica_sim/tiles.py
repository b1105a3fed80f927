"""Which `read_weights` feeds which product: the weight FIFO's order, without its values."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

from systolica_hdl.config import Config
from systolica_hdl.isa import MatrixMultiply, ReadWeights
from systolica_hdl.isa.geometry import ceil_div, weight_runs

Tag = TypeVar("Tag")


class MissingWeights(Exception):
    """A product needs more rows than the instructions before it have read."""


class WrongTile(Exception):
    """The next tile is not of the height or the type that the product expects."""


@dataclass
class _TileCursor:
    """A position in `runs` runs of `depth` weight rows, each cut into tiles of at most `size` rows.
    `taken` tiles lie before it."""

    depth: int
    runs: int
    size: int
    floating: bool
    paired: bool
    taken: int = 0

    def __post_init__(self) -> None:
        self.tiles_per_run = ceil_div(self.depth, self.size)

    @property
    def left(self) -> int:
        """The tiles from this position on."""
        return self.runs * self.tiles_per_run - self.taken

    def row(self, offset: int = 0) -> int:
        """The first row of the tile that is `offset` tiles further on."""
        run, tile = divmod(self.taken + offset, self.tiles_per_run)
        return run * self.depth + tile * self.size

    def height(self, offset: int) -> int:
        """The rows in the tile that is `offset` tiles further on."""
        return self.row(offset + 1) - self.row(offset)

    @property
    def phase(self) -> tuple[int, int]:
        """A key that is equal for two positions from which the same tile heights follow."""
        return (self.depth, self.taken % self.tiles_per_run) if self.depth % self.size else (0, 0)


class TileQueue(Generic[Tag]):
    """An unbounded weight FIFO that keeps, for each `read_weights`, a tag of the caller's."""

    def __init__(self, config: Config) -> None:
        self._config, self._size = config, config.array_size
        self._queue: deque[tuple[Tag, _TileCursor]] = deque()

    def push(self, op: ReadWeights, tag: Tag) -> None:
        self._queue.append(
            (tag, _TileCursor(op.depth, op.runs, self._size, op.floating, op.paired))
        )

    def pop(self, op: MatrixMultiply) -> list[tuple[Tag, slice]]:
        """Take the rows that `op` consumes: the tag of each `read_weights` that supplies some, and
        which of its rows."""
        runs = weight_runs(op, self._config)
        wanted, parts = _TileCursor(op.depth, runs, self._size, op.floating, op.paired), []
        while wanted.left:
            if not self._queue:
                missing = runs * op.depth - wanted.row()
                raise MissingWeights(f"{missing} weight rows that no earlier read_weights supplies")
            tag, supplied = self._queue[0]
            for mode in ("floating", "paired"):
                if getattr(supplied, mode) != getattr(wanted, mode):
                    raise WrongTile(f"and its weights differ in `{mode}`")
            count = min(wanted.left, supplied.left)
            if supplied.phase != wanted.phase:
                # Two periodic sequences that agree for the sum of their periods always agree.
                for offset in range(min(count, supplied.tiles_per_run + wanted.tiles_per_run)):
                    found, expected = supplied.height(offset), wanted.height(offset)
                    if found != expected:
                        raise WrongTile(f"expects a tile of {expected} rows and finds {found}")
            parts.append((tag, slice(supplied.row(), supplied.row(count))))
            supplied.taken += count
            wanted.taken += count
            if not supplied.left:
                self._queue.popleft()
        return parts

    def unconsumed(self) -> list[tuple[Tag, int]]:
        """The instructions that still have rows in the queue, and how many."""
        return [
            (tag, supplied.runs * supplied.depth - supplied.row()) for tag, supplied in self._queue
        ]
