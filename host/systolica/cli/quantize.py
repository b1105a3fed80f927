"""`systolica quantize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from systolica_hdl.errors import SystolicaError

from ..files.outputs import Outputs

if TYPE_CHECKING:
    import numpy as np

    from ..files.inputs import Inputs
    from ..runtime.program import Binding

EXAMPLE = """\
systolica quantize model.onnx --input samples.npy --output int8.onnx
systolica quantize resnet50.onnx --input photos/ --scaling imagenet --output int8.onnx"""


def command(
    model: Annotated[Path, Argument(help="A float32 .onnx model.")],
    inputs: Annotated[
        list[Path],
        Option(
            "--input",
            "-i",
            metavar="FILE",
            help="Samples like the real inputs: a .npy or .npz file whose leading axis counts "
            "them, a picture, or a folder of pictures. Repeats, for more samples or for each "
            "of the model's inputs.",
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="INT8.onnx", help="Where the new model goes.")
    ],
    scaling: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What pixels stood for in training: 0..1, -1..1, 0..255 or imagenet. "
            "Pictures need it.",
        ),
    ] = None,
) -> None:
    """Turn a float ONNX model into an int8 one, and report the error that this adds."""
    from ..api.quantizing import float_inputs, quantize
    from . import console

    with Outputs([model, *inputs]) as staging, console.progress() as progress:
        staging.claim(output)
        progress("quantizing", None)
        bindings = float_inputs(model)
        samples: Inputs = inputs  # as they are, if one .npz file holds all the model's inputs
        if len(bindings) in (1, len(inputs)):
            sources = [inputs] if len(bindings) == 1 else [[path] for path in inputs]
            samples = [
                _read_samples(*each, scaling) for each in zip(sources, bindings, strict=True)
            ]
        elif len(inputs) > 1 or inputs[0].suffix.lower() != ".npz":
            names = ", ".join(repr(binding.name) for binding in bindings)
            raise SystolicaError(f"give one --input for each of the model's inputs: {names}")
        report = quantize(model, samples, output)
    count = "1 sample" if report.samples == 1 else f"{report.samples:,} samples"
    print(f"Wrote {output}. Against the float model, on the {count} that set its ranges:")
    for error in report.outputs:
        top = "" if error.same_top is None else f", same top class {error.same_top:.1%}"
        print(
            f"  {error.name!r}: largest error {error.largest:.4g}, RMS error {error.rms:.4g}, "
            f"signal to noise {error.signal_to_noise_db:.1f} dB{top}"
        )


def _read_samples(paths: list[Path], binding: "Binding", scaling: str | None) -> "np.ndarray":
    from dataclasses import replace

    import numpy as np

    from ..files.images import PICTURE_FORMATS, is_picture
    from ..files.inputs import in_order
    from ..runtime.pictures import load_image

    arrays = []
    for path in paths:
        files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        pictures = [file for file in files if is_picture(file)]
        if not pictures and path.is_dir():
            raise SystolicaError(f"{path} holds no {PICTURE_FORMATS} pictures")
        if not pictures:
            for array in map(np.asarray, in_order([binding.name], path)):
                arrays.append(array[None] if array.ndim < len(binding.shape) else array)
        elif not scaling:
            raise SystolicaError(
                "say what pixels stood for in training: --scaling 0..1, -1..1, 0..255 or imagenet"
            )
        elif 0 in binding.shape:
            raise SystolicaError(f"input {binding.name!r} has no fixed size; give a .npy file")
        else:
            one = replace(binding, shape=(1, *binding.shape[1:]))
            arrays += [load_image(picture, one, scaling) for picture in pictures]
    if len({(array.shape[1:], array.dtype.kind) for array in arrays}) > 1:
        raise SystolicaError(f"the samples of {binding.name!r} differ in shape or type")
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
