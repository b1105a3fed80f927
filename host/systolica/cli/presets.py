"""`systolica presets`."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated

from typer import Option

from systolica_hdl.config import CURRENT_PRESETS, DEFAULT_PRESET, Config

from .options import ConfigName, Settings, Wrap, chosen_config
from .tables import print_table

if TYPE_CHECKING:
    from systolica_hdl.topology import Topology

EXAMPLE = """\
systolica presets
systolica presets --slice 4x8
systolica presets --config tiny --set array_size=8 > mine.toml"""


def command(
    config: ConfigName = None,
    settings: Settings = None,
    slice: Annotated[
        str | None, Option(metavar="2x4|v5litepod-8", help="Draw this slice instead.")
    ] = None,
    wrap: Wrap = False,
) -> None:
    """List the presets and slices, print one configuration as a TOML file, or draw a slice."""
    from systolica_hdl.topology import SHAPES, Topology

    if slice:
        print(_drawing(Topology.named(slice, wrap=wrap)))
        return
    if config or settings:
        chosen = chosen_config(config, settings)
        rows = [
            (f"{key.name} = {json.dumps(getattr(chosen, key.name))}", f"# {key.metadata['doc']}")
            for key in fields(Config)
        ]
        print_table("<<", [(f'preset = "{chosen.preset}"', "# what the keys below change"), *rows])
        return
    table = [
        (key.name, *(json.dumps(getattr(preset, key.name)) for preset in CURRENT_PRESETS.values()))
        for key in fields(Config)
    ]
    print_table("<" + ">" * len(CURRENT_PRESETS), [("", *CURRENT_PRESETS), *table])
    print(f"\nThe default is {DEFAULT_PRESET}. Add --config NAME to see what the keys mean.")
    print(f"NAME-1.0, such as {DEFAULT_PRESET}-1.0, is the chip of release 1.0: no extensions.\n")
    slices = [("slice", "also called", "hosts", "rings")]
    for topology in map(Topology, SHAPES):
        hosts = topology.host(topology.chips - 1) + 1
        rings = sum(map(topology.is_ring, (0, 1)))
        name, each = f"v5litepod-{topology.chips}", topology.chips // hosts
        slices.append((str(topology), name, f"{hosts} of {each}", f"{rings} of 2 axes"))
    print_table("<<>>", slices)
    print(f"\n{_drawing(Topology((2, 4)))}\nAdd --slice NAME to draw another.")


def _drawing(topology: "Topology") -> str:
    """The slice as a grid of text, with its links."""
    rows, columns = topology.shape
    width = len(f"{topology.chips - 1}/{topology.host(topology.chips - 1)}")
    edge = "<" if topology.is_ring(1) else " "

    def vertical_links(mark: str) -> str:
        return f"  {'   '.join([mark.center(width)] * columns)}".rstrip()

    lines = []
    for row in range(rows):
        chips = range(row * columns, (row + 1) * columns)
        names = " - ".join(f"{chip}/{topology.host(chip)}".center(width) for chip in chips)
        lines += [vertical_links("|"), f"{edge} {names} {edge.replace('<', '>')}".rstrip()]
    lines = (
        [vertical_links("^"), *lines[1:], vertical_links("v")] if topology.is_ring(0) else lines[1:]
    )
    return "\n".join([f"The {topology} slice, as chip/host. Arrows wrap around.", *lines])
