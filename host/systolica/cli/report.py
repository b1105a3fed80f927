"""`systolica report`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from systolica_hdl.errors import SystolicaError

from ..files.outputs import Outputs
from .options import (
    BackendName,
    Batch,
    ConfigName,
    Constants,
    Context,
    InputFiles,
    OutputTensors,
    Settings,
    Shards,
    Sizes,
    SliceName,
    Weights,
    Wrap,
    parse_options,
)

if TYPE_CHECKING:
    import numpy as np

    from ..runtime.program import Program

EXAMPLE = """\
systolica report kws.tflite --output kws.html --perfetto kws.json
systolica report kws.tflite --output kws.html --backend verilator
systolica report --array a.npy b.npy --output array.html"""


def command(
    output: Annotated[Path, Option("--output", "-o", metavar="PAGE.html", help="The page.")],
    files: Annotated[
        list[Path] | None,
        Argument(metavar="MODEL | [A.npy B.npy]", help="A model or a program; or see --array."),
    ] = None,
    perfetto: Annotated[
        Path | None, Option(metavar="TRACE.json", help="Also write a trace for Perfetto.")
    ] = None,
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
    backend: Annotated[
        BackendName | None,
        Option(
            case_sensitive=False,
            metavar="amaranth|verilator",
            help="Run the RTL, as --input also does. Default: the timing model.",
        ),
    ] = None,
    inputs: InputFiles = None,
    advice: Annotated[
        bool | None,
        Option(
            "--advice/--no-advice",
            show_default=False,
            help="End with the changes that would gain most. That compiles the model about seven "
            "times more. Default: yes, but for a language model.",
        ),
    ] = None,
    array: Annotated[
        bool,
        Option("--array", help="Step through A times B, or an example, in each cell of the RTL."),
    ] = False,
) -> None:
    """Write a page that shows where the cycles went, or the array at work."""
    from ..api.compiling import as_language_model, build_program
    from ..api.estimating import estimate_model
    from ..api.running import run_program
    from ..files.inputs import read_array
    from ..report import write_array_page, write_report
    from ..runtime.result import LanguageEstimate
    from . import console

    files, inputs = files or [], inputs or []
    of_models = (config, settings, batch, sizes, constants, output_tensors, backend, inputs)
    if array and (
        len(files) not in (0, 2) or perfetto or any((*of_models, weights, context, slice))
    ):
        raise SystolicaError("--array takes two matrices or none, and no option but --output")
    if not array and len(files) != 1:
        raise SystolicaError("give one model, or --array for the array at work")
    if backend == BackendName.GOLDEN:
        raise SystolicaError("the golden model counts no cycles; leave --backend out, or name RTL")

    with Outputs([*files, *inputs, *filter(None, [config])]) as staging:
        page, trace = staging.file(output), perfetto and staging.file(perfetto)
        if array:
            write_array_page(page, *map(read_array, files))
        else:
            with console.progress() as progress:
                options = parse_options(locals(), on_progress=progress)
                if (backend or inputs) and as_language_model(files[0]):
                    raise SystolicaError(
                        "a language model's report is an estimate; `generate` runs it"
                    )
                if backend or inputs:
                    program = build_program(files[0], options, inputs)
                    result = run_program(program, _one_batch(program, inputs), options)
                    result = replace(result, origin=(files[0], options.for_compiling()))
                else:
                    result = estimate_model(files[0], options)
                progress("drawing", None)
                write_report(
                    result,
                    page,
                    title=files[0].name,
                    perfetto=trace,
                    advice=advice,
                    on_progress=progress,
                )
            console.print_summary(result)
            if isinstance(result, LanguageEstimate):
                beside = output.with_stem(f"{output.stem}-prefill")
                write_report(
                    result.prefill,
                    staging.file(beside),
                    title=f"{files[0].name}: prefill",
                    advice=False,
                )
                print(console.printable(f"The prompt's last run is in {beside}."))
    print(console.printable(f"Wrote {output}{f' and {perfetto}' if perfetto else ''}."))


def _one_batch(program: "Program", paths: list[Path]) -> list["np.ndarray"]:
    """The files' first batch, or else zeros: cycle counts do not depend on the data."""
    import numpy as np

    from ..runtime.tensors import Examples
    from .files import read_inputs

    if not paths:
        return [np.zeros(binding.shape, binding.dtype) for binding in program.inputs]
    arrays = read_inputs(paths, program)
    count = Examples.of(program, arrays).count
    return [array[: len(array) * program.batch // count] for array in arrays]
