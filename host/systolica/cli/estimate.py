"""`systolica estimate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ..files.outputs import Outputs
from .options import (
    Batch,
    ConfigName,
    Constants,
    Context,
    OutputTensors,
    Settings,
    Shards,
    Sizes,
    SliceName,
    Stats,
    Weights,
    Wrap,
    parse_options,
)

EXAMPLE = """\
systolica estimate mobilenet_v2.tflite --config v1 --batch 8
systolica estimate alexnet.csv --config v1 --set array_size=512 --stats alexnet.json"""


def command(
    model: Annotated[
        Path,
        Argument(
            help="A .tflite or .onnx model, a language model, a .tpu program, .s assembly "
            "or a .csv table."
        ),
    ],
    config: ConfigName = None,
    settings: Settings = None,
    batch: Batch = None,
    sizes: Sizes = None,
    constants: Constants = None,
    output_tensors: OutputTensors = None,
    weights: Weights = None,
    context: Context = None,
    slice: SliceName = None,
    wrap: Wrap = False,
    shards: Shards = None,
    stats: Stats = None,
) -> None:
    """Estimate a model's cycles with the timing model, at any size."""
    from ..api.estimating import estimate_model
    from . import console
    from .files import write_stats

    with Outputs([model]) as staging, console.progress() as report:
        stats_file = stats and staging.file(stats)
        result = estimate_model(model, parse_options(locals(), on_progress=report))
        if stats_file:
            write_stats(stats_file, result.stats())
    console.print_layers(result)
    console.print_summary(result)
