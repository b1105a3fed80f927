"""`systolica run`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from systolica_hdl.errors import SystolicaError

from ..files.outputs import Outputs
from .options import (
    Backend,
    Batch,
    CarryState,
    Check,
    ConfigName,
    Constants,
    InputFiles,
    OutputTensors,
    Port,
    PrintIr,
    Settings,
    Shards,
    Sizes,
    SliceName,
    Stats,
    Vcd,
    VcdCycles,
    VcdLayer,
    Wrap,
    parse_options,
)

if TYPE_CHECKING:
    from ..runtime.program import Program

EXAMPLE = """\
systolica run kws.tflite --input x.npy --output y.npy --config edge-256 --check
systolica run anomaly.tflite --input x.npy --batch 64
systolica run vww.tflite --input x.npy --slice 2x4
systolica run mobilenet_v2.tflite --input cat.jpg --labels imagenet.txt
systolica run kws.tflite --input x.npy --backend serial --port /dev/ttyUSB0"""


def command(
    model: Annotated[
        Path, Argument(help="A .tflite or .onnx model, a .tpu program or .s assembly.")
    ],
    inputs: InputFiles = None,
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE.npy", help="Repeats, for each of the outputs."),
    ] = None,
    config: ConfigName = None,
    settings: Settings = None,
    batch: Batch = None,
    sizes: Sizes = None,
    constants: Constants = None,
    output_tensors: OutputTensors = None,
    carry_state: CarryState = False,
    slice: SliceName = None,
    wrap: Wrap = False,
    shards: Shards = None,
    backend: Backend = None,
    port: Port = None,
    vcd: Vcd = None,
    vcd_cycles: VcdCycles = None,
    vcd_layer: VcdLayer = None,
    stats: Stats = None,
    check: Check = False,
    switching: Annotated[
        bool, Option("--switching", help="Count bit toggles by block, a proxy for energy. Slow.")
    ] = False,
    max_cycles: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Stop a run of the RTL after so many cycles."),
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="The classes' names, one on each line.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Classes to print, for pictures or labels.")] = 5,
    scaling: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What pixels stand for: 0..1, -1..1, 0..255, imagenet or, by default, "
            "full-range, where black and white are the limits of the input's quantized range.",
        ),
    ] = None,
    dump: Annotated[
        list[str] | None,
        Option(metavar="LAYER=FILE.npy", help="Save a layer's output, by name or number. Repeats."),
    ] = None,
    dump_all: Annotated[
        Path | None, Option(metavar="DIR", help="Save every layer's output.")
    ] = None,
    print_ir: PrintIr = False,
) -> None:
    """Run a model on the chip, and show where its cycles went."""
    from ..api.compiling import build_program, layer_names
    from ..api.references import reference_note
    from ..api.running import run_program
    from ..files.images import is_picture
    from . import console
    from .files import RUN_FAILURES, read_inputs, require_output_count, write_array, write_stats

    inputs, outputs = inputs or [], outputs or []
    dumps = [_parse_dump(request) for request in dump or ()]
    with Outputs([model, *inputs, *filter(None, [labels])]) as staging:
        output_files = [staging.file(path) for path in outputs]
        dump_files = [staging.file(path) for _, path in dumps]
        dump_folder = dump_all and staging.folder(dump_all)
        stats_file = stats and staging.file(stats)
        waveform = vcd and staging.file(vcd, kept_after=RUN_FAILURES)
        with console.progress() as report:
            taps = bool(dump_all) or [layer for layer, _ in dumps]
            options = parse_options(locals(), taps=taps, vcd=waveform, on_progress=report)
            program = build_program(model, options, inputs)
            layers = [layer.name for layer in program.layers]
            dumped = [layer_names([layer], layers)[0] for layer, _ in dumps]
            require_output_count(program, outputs)
            names = _read_labels(labels, program) if labels else []
            reference = reference_note(model, program)
            result = run_program(program, read_inputs(inputs, program, scaling), options)
        for file, array in zip(output_files, result.outputs.values(), strict=False):
            write_array(file, array)
        for file, layer in zip(dump_files, dumped, strict=True):
            write_array(file, result.taps[layer])
        if dump_folder:
            for layer, array in result.taps.items():
                stem = re.sub(r"[^\w-]+", "_", layer, flags=re.ASCII)[-60:]
                write_array(dump_folder / f"{layers.index(layer):03}_{stem}.npy", array)
        if stats_file:
            write_stats(stats_file, result.stats())

    console.print_layers(result)
    console.print_summary(result, checked=check)
    if reference:
        print(reference)
    console.print_switching(result)
    pictures = [str(path) for path in inputs if is_picture(path)]
    if (labels or pictures) and program.outputs:
        console.print_classes(result, pictures, names, top)
    elif not outputs:
        console.print_outputs(result)


def _parse_dump(request: str) -> tuple[str, Path]:
    layer, _, path = request.rpartition("=")
    if not layer or not path:
        raise SystolicaError(f"--dump takes LAYER=FILE.npy, not {request!r}")
    return layer, Path(path)


def _read_labels(path: Path, program: "Program") -> list[str]:
    from ..files.images import read_labels
    from .console import class_count

    names = read_labels(path)
    classes = class_count(program) if program.outputs else 0
    if len(names) != classes:
        remedy = "use the labels that came with the model"
        if len(names) == classes - 1:
            remedy = "if its class 0 is the background, add a first line for that"
        raise SystolicaError(f"{path} has {len(names)} labels for {classes} classes; {remedy}")
    return names
