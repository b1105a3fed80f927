"""The journal of finished points, from which an interrupted sweep resumes."""

import json
from contextlib import suppress
from pathlib import Path

from .points import Row

JOURNAL = "points.jsonl"


class Journal:
    """A JSON Lines file with each point's key and figures, appended as the point finishes."""

    def __init__(self, folder: Path) -> None:
        self.points: dict[str, Row] = {}
        self._path = folder / JOURNAL
        self._path.touch()
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                self.points |= json.loads(line)

    def add(self, key: str, figures: Row) -> None:
        # The line break comes first, to end a line that an interruption cut short.
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps({key: figures}))
