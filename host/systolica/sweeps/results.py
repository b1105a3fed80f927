"""A sweep's table and plots."""

import csv
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .points import FIGURES, Row

_PANEL_COLUMNS = 3
_LEGEND_ROWS = 12
_MARKERS = "os^Dv<>p"


def write_table(path: Path, rows: Sequence[Row], keys: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        columns = dict.fromkeys(("workload", *keys, *FIGURES, "source", "error"))
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({"source": "estimate"} | {key: _cell(row[key]) for key in row})


def _cell(value: object) -> object:
    """A CSV cell. Text gets an apostrophe if a spreadsheet would run it as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def _format_value(value: object) -> str:
    """A config value, as `--set` takes it."""
    return str(value).lower().removesuffix(".0")


def write_plot(path: Path, rows: Sequence[Row], key: str, others: Sequence[str]) -> None:
    """TOPS against `key`: a panel for each workload, a line for each choice of the `others`."""
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for row in sorted(rows, key=lambda row: row[key]):
        label = ", ".join(f"{other}={_format_value(row[other])}" for other in others)
        line = panels.setdefault(row["workload"], {}).setdefault(label, [])
        line.append((row[key], row.get("tops", math.nan)))  # a failed point leaves a gap
    ticks = sorted({row[key] for row in rows})
    columns = min(len(panels), _PANEL_COLUMNS)
    panel_rows = math.ceil(len(panels) / columns)

    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(4.2 * columns, 3.2 * panel_rows + 0.4), layout="constrained")
        figure.suptitle(f"Estimated throughput by {key}")
        for number, (workload, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(panel_rows, columns, number)
            for style, (label, line) in enumerate(lines.items()):
                marker = _MARKERS[style % len(_MARKERS)]
                axes.plot(*zip(*line, strict=True), marker=marker, markersize=4, label=label)
            if 0 < 4 * ticks[0] <= ticks[-1]:
                axes.set_xscale("log", base=2)
            shown = ticks[:: math.ceil(len(ticks) / 10)]
            labels = [_format_value(tick) for tick in shown]
            crowded = sum(map(len, labels)) > 30
            axes.set_xticks(shown, labels, rotation=45 if crowded else 0)
            axes.minorticks_off()
            axes.set(title=workload, xlabel=key, ylabel="TOPS")
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
            axes.grid(alpha=0.3)
        if others:
            figure.legend(
                *axes.get_legend_handles_labels(),
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                ncols=math.ceil(len(lines) / (_LEGEND_ROWS * panel_rows)),
                frameon=False,
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(path, dpi=120, bbox_inches="tight")
