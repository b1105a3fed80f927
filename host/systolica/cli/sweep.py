"""`systolica sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from systolica_hdl.errors import SystolicaError

from .options import Batch, ConfigName, Settings, parse_settings

EXAMPLE = """\
systolica sweep kws.tflite vww.tflite --vary array_size=4,8,16 --vary batch=1,8 -o study
systolica sweep mlp.csv --config v1 --vary batch=16,256,4096 -o study --scheduler tcp://head:8786"""


def command(
    workloads: Annotated[list[Path], Argument(help="Models, programs or .csv layer tables.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Where the table and the plots go. Points already finished there are reused.",
        ),
    ],
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,...", help="The values of a config key, or of batch. Repeats."),
    ] = None,
    config: ConfigName = None,
    settings: Settings = None,
    batch: Batch = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Default: local processes.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Local processes. Default: one a core.")
    ] = None,
) -> None:
    """Estimate workloads at every combination of some config keys' values."""
    from ..sweeps import TABLE, plot_name, sweep
    from . import console

    if scheduler and workers:
        raise SystolicaError("--workers counts local processes; leave it out with --scheduler")
    axes = _axes(vary or [])
    with console.progress() as report:
        rows = sweep(
            workloads,
            axes,
            output,
            config,
            settings=parse_settings(settings),
            batch=batch,
            scheduler=scheduler,
            workers=workers,
            on_progress=report,
        )
    lines = [["workload", *axes, "cycles an example", "TOPS", "util", ""]]
    for row in rows:
        if "error" in row:
            figures = ["", "", "", f"failed: {' '.join(row['error'].split())}"]
        else:
            figures = [f"{row['cycles']:,}", f"{row['tops']:.4g}", f"{row['utilization']:.1%}", ""]
        lines.append([row["workload"], *(str(row[key]).lower() for key in axes), *figures])
    console.print_table(f"<{'>' * len(axes)}>>><", lines)
    print(f"\nThese are estimates. Wrote {', '.join([TABLE, *map(plot_name, axes)])} in {output}.")
    if failed := sum("error" in row for row in rows):
        raise SystolicaError(f"{failed} of {len(rows)} points failed; {TABLE} has the causes")


def _axes(requests: list[str]) -> dict[str, list[object]]:
    axes: dict[str, list[object]] = {}
    for request in requests:
        key, _, text = (part.strip() for part in request.partition("="))
        if not text:
            raise SystolicaError(f"--vary takes KEY=A,B,..., not {request!r}")
        items = filter(str.strip, text.split(","))
        axes.setdefault(key, []).extend(parse_settings([f"{key}={item}"])[key] for item in items)
    return axes
