"""`systolica demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..files.outputs import Outputs
from .options import BackendName, Settings, chosen_config

EXAMPLE = "systolica demo --digits 3"

_SHADES = " .:-=+*#@"
_DIGITS_IN_A_ROW = 5


def command(
    digits: Annotated[int, Option(min=1, max=360, help="How many digits to read.")] = 5,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="For the Verilog and the waveform.")
    ] = Path("build"),
    config: Annotated[str, Option(metavar="NAME|FILE.toml", help="The hardware.")] = "tiny",
    settings: Settings = None,
    backend: Annotated[
        BackendName, Option(case_sensitive=False, help="The simulator.")
    ] = BackendName.AMARANTH,
) -> None:
    """Read handwritten digits with a small network, on the RTL."""
    from .. import api
    from ..demo import INK, digits_graph, held_out_digits
    from ..handoff import export_verilog
    from . import console
    from .files import RUN_FAILURES

    images, labels = (array[:digits] for array in held_out_digits())
    on_rtl, waveform = backend != BackendName.GOLDEN, output / "demo.vcd"
    with Outputs() as staging, console.progress() as report:
        chip = chosen_config(config, settings)
        folder = staging.folder(output, kept_after=RUN_FAILURES)
        verilog = output / export_verilog(folder, chip, on_progress=report).name
        result = api.run(
            digits_graph(),
            images,
            chip,
            backend=backend,
            vcd=folder / waveform.name if on_rtl else None,
            check=on_rtl,
            on_progress=report,
        )

    answers = result.output.argmax(axis=1)
    print("Handwritten digits from the UCI set, which the network was not trained on:\n")
    for first in range(0, digits, _DIGITS_IN_A_ROW):
        some = slice(first, first + _DIGITS_IN_A_ROW)
        shades = images[some].astype(int).swapaxes(0, 1) * (len(_SHADES) - 1) // INK
        rows = [["".join(2 * _SHADES[s] for s in line) for line in lines] for lines in shades]
        pairs = zip(answers[some], labels[some], strict=True)
        rows.append([f"    read: {a}" if a == b else f"    read: {a}, not {b}" for a, b in pairs])
        console.print_table("<" * len(rows[0]), rows)
        print()
    console.print_layers(result)
    console.print_summary(result, checked=on_rtl)
    print(f"{(answers == labels).sum()} of {digits} digits were read correctly.")
    print(f"Verilog: {verilog}")
    if on_rtl:
        print(f"Waveform: {waveform}")
