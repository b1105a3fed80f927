"""`systolica synth`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from systolica_hdl.errors import unknown

from ..files.outputs import Outputs
from .options import Settings, Stats, chosen_config

EXAMPLE = """\
systolica synth --target xc7 --config edge-64
systolica synth --target xc7 --config arty --part xc7a35t
systolica synth --target ulx3s"""


def command(
    target: Annotated[
        str, Option(metavar="NAME", help="ecp5-85f, xc7, or ulx3s for a board's bitstream.")
    ],
    config: Annotated[
        str | None,
        Option(metavar="NAME|FILE.toml", help="The hardware. Default: edge-64 on xc7, else ulx3s."),
    ] = None,
    settings: Settings = None,
    part: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The FPGA to count against. On xc7: xc7a35t, xc7a100t, xc7z010, or xc7z020, "
            "the default.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="For logs and products. Default: build/NAME."),
    ] = None,
    route: Annotated[bool, Option(help="Place and route an ECP5, which is slow.")] = True,
    seed: Annotated[int, Option(min=1, help="The placer's seed.")] = 1,
    stats: Stats = None,
) -> None:
    """Synthesize the chip for an FPGA, with Yosys and nextpnr."""
    from ..synthesis import RESOURCES, TARGETS, synthesize
    from . import console
    from .files import write_stats

    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    with Outputs() as staging, console.progress() as report:
        chosen = chosen_config(config or TARGETS[target].preset, settings)
        stats_file = stats and staging.file(stats)
        result = synthesize(
            target,
            chosen,
            output,
            part=part,
            must_fit=False,
            routing=route,
            seed=seed,
            on_progress=report,
        )
        if stats_file:
            write_stats(stats_file, result.stats())

    total, capacity = result.total, result.target.capacity
    rows = [["block", *RESOURCES.values()]]
    for name, usage in (*sorted(result.blocks.items()), ("total", total)):
        rows.append([name, *(f"{usage[resource]:,g}" for resource in RESOURCES)])
    rows.append([f"of the {result.target.part}", *(f"{total[r] / capacity[r]:.0%}" for r in total)])
    console.print_table("<>>>>", rows)
    result.require_fit()
    if result.timing:
        print(f"\nRouted at {result.timing.fmax_mhz:.1f} MHz, speed grade 6. The critical path:")
        console.print_table(
            "><", [(f"{ns:.2f} ns", net) for ns, net in result.timing.critical_path]
        )
    if result.bitstream:
        print(f"\nWrote {result.bitstream}, which runs at {result.clock_mhz:.1f} MHz.")
