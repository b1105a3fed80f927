"""Text in columns. It imports nothing slow, so that commands which only list things are quick."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Text from a user's file, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_table(alignment: str, rows: Iterable[Sequence[object]]) -> None:
    """Rows in columns, each aligned as its `<` or `>` says. No cell is wrapped or cut."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        columns = zip(row, alignment, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in columns).rstrip())
