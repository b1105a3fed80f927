"""`systolica matmul`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..files.outputs import Outputs
from .options import (
    Backend,
    Check,
    ConfigName,
    Port,
    Settings,
    Shards,
    SliceName,
    Stats,
    Vcd,
    VcdCycles,
    Wrap,
    parse_options,
)

EXAMPLE = """\
systolica matmul a.npy b.npy --output c.npy --set array_size=16
systolica matmul floats_a.npy floats_b.npy --output c.npy --config v5e-mini
systolica matmul a.npy b.npy --slice 2x2 --shard a=data,model --shard b=model,none"""


def command(
    a: Annotated[Path, Argument(metavar="A.npy", help="An M by K matrix of integers or floats.")],
    b: Annotated[Path, Argument(metavar="B.npy", help="A K by N matrix: the weights.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="C.npy", help="The int32 or float32 product.")
    ] = None,
    config: ConfigName = None,
    settings: Settings = None,
    slice: SliceName = None,
    wrap: Wrap = False,
    shards: Shards = None,
    backend: Backend = None,
    port: Port = None,
    vcd: Vcd = None,
    vcd_cycles: VcdCycles = None,
    stats: Stats = None,
    check: Check = False,
) -> None:
    """Multiply two matrices on the chip."""

    from ..api.multiplying import multiply
    from . import console
    from .files import RUN_FAILURES, write_array, write_stats

    with Outputs([a, b]) as staging:
        output_file, stats_file = (path and staging.file(path) for path in (output, stats))
        waveform = vcd and staging.file(vcd, kept_after=RUN_FAILURES)
        with console.progress() as report:
            result = multiply(a, b, parse_options(locals(), vcd=waveform, on_progress=report))
        if output_file:
            write_array(output_file, result.output)
        if stats_file:
            write_stats(stats_file, result.stats())
    console.print_summary(result, checked=check)
    if not output:
        console.print_outputs(result)
