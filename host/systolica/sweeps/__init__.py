"""Estimates over a grid of configurations, for several workloads."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from systolica_hdl.config import ConfigSource, plain
from systolica_hdl.errors import require_extra

from ..api.options import OnProgress
from ..files.outputs import Outputs, PathSource, exclusive, protecting_inputs
from .journal import JOURNAL, Journal
from .points import KEYS, Row, grid

TABLE = "sweep.csv"


def plot_name(key: str) -> str:
    return f"tops_by_{key}.png"


@protecting_inputs()
def sweep(
    workloads: Iterable[PathSource],
    vary: Mapping[str, Sequence[object]],
    folder: PathSource,
    config: ConfigSource | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    batch: int | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    on_progress: OnProgress | None = None,
) -> list[Row]:
    """Estimate each workload at each combination of the values in `vary`, whose keys are config
    keys or `batch`. Returns the rows of the table that it leaves in `folder`, beside the plots.

    Points that an earlier sweep finished in `folder` are reused. One that fails gets an `error`.
    They run in `workers` local processes, or on the Dask cluster at the address `scheduler`.
    """
    require_extra("sweep", "a sweep", "distributed", "matplotlib")
    from .cluster import evaluate_all
    from .results import write_plot, write_table

    paths, folder = [Path(path) for path in workloads], Path(folder)
    report = on_progress or (lambda *_: None)
    vary = {key: list(map(plain, values)) for key, values in vary.items()}
    points = grid(paths, vary, config, settings or {}, plain(batch))
    with exclusive(folder), Outputs(paths) as staging:
        for name in (JOURNAL, *(plot_name(key) for key in KEYS if key not in vary)):
            staging.claim(folder / name)
        table = staging.file(folder / TABLE)
        plots = {key: staging.file(folder / plot_name(key)) for key in vary}
        journal = Journal(folder)
        known = {point.key: point.refusal for point in points if point.refusal} | journal.points
        pending = {point.key: point for point in points if point.key not in known}
        if pending:
            report("waiting for workers", None)
            with closing(evaluate_all(list(pending.values()), scheduler, workers)) as finished:
                for count, (point, figures) in enumerate(finished, 1):
                    known[point.key] = figures
                    if "error" not in figures:
                        journal.add(point.key, figures)
                    report(
                        f"estimating {len(pending)} of {len(points)} points", count / len(pending)
                    )
        rows = [{"workload": p.workload.name, **p.values, **known[p.key]} for p in points]
        write_table(table, rows, list(vary))
        for key, file in plots.items():
            write_plot(file, rows, key, [other for other in vary if other != key])
    for key in set(KEYS) - set(vary):  # an earlier sweep's plots would contradict the table
        (folder / plot_name(key)).unlink(missing_ok=True)
    return rows
