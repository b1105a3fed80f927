"""The reference runtimes whose arithmetic the chip matches, and the note that names them."""

from pathlib import Path

from ..assembly import ASSEMBLY_SUFFIXES
from ..importers import model_format
from ..runtime.program import Program
from .loading import is_program_file

TFLITE_MICRO = "tflite-micro 0.dev20261023"
ONNXRUNTIME = "onnxruntime 1.32.0"

_CLAIMS = {
    "tflite": f"the bytes of TFLite Micro ({TFLITE_MICRO}), which desktop LiteRT may not give",
    "onnx": f"the results of {ONNXRUNTIME}'s integer kernels, exactly or within one step an "
    "operator, which its default settings may not give",
}


def reference_note(model: Path, program: Program) -> str | None:
    """What the outputs of `program`, made from the file `model`, can be compared with."""
    if model.suffix.lower() in ASSEMBLY_SUFFIXES or not program.layers:
        return None
    # A .tpu file does not record what it was compiled from.
    formats = list(_CLAIMS) if is_program_file(model) else [model_format(model)]
    lines = [f"A quantized .{name} model gives {_CLAIMS[name]}." for name in formats]
    if "onnx" in formats and program.config.bfloat16:
        lines.append("Float operators are near onnxruntime's results, not equal to them.")
    return "\n".join([*lines, 'See "The same bytes on a desktop" in docs/command-line.md.'])
