"""The reference runtimes whose arithmetic the chip matches, and the note that names them."""

from pathlib import Path

from ..assembly import ASSEMBLY_SUFFIXES
from ..ir import Runtime
from ..runtime.program import Program

TFLITE_MICRO = "tflite-micro 0.dev20261023"
LITERT = "ai-edge-litert 2.4.1"
ONNXRUNTIME = "onnxruntime 1.32.0"

_CLAIMS = {
    Runtime.TFLITE_MICRO: f"A quantized .tflite model gives the bytes of TFLite Micro "
    f"({TFLITE_MICRO}), which desktop LiteRT may not give.",
    Runtime.LITERT: "A quantized .tflite model that TFLite Micro cannot run gives the bytes of "
    f"LiteRT's reference kernels ({LITERT}), which its default kernels may not give.",
    Runtime.ONNXRUNTIME: f"A quantized .onnx model gives the results of {ONNXRUNTIME}'s integer "
    "kernels, exactly or within one step an operator, which its default settings may not give.",
}


def rounding_note(program: Program) -> str | None:
    """What a chip that cannot round as onnxruntime does makes of its models."""
    if program.config.float_requantization or program.runtime not in (Runtime.ONNXRUNTIME, None):
        return None
    return (
        "This chip has no float_requantization, so any layer of an .onnx model may be one step "
        "off onnxruntime's."
    )


def reference_note(model: Path, program: Program) -> str | None:
    """What the outputs of `program`, made from the file `model`, can be compared with."""
    if model.suffix.lower() in ASSEMBLY_SUFFIXES or not program.layers:
        return None
    # A .tpu file does not record what it was compiled from.
    lines = [_CLAIMS[program.runtime]] if program.runtime else [*_CLAIMS.values()]
    if note := rounding_note(program):
        lines.append(note)
    if program.config.has_float_lanes:
        lines.append("Float operators are near the runtime's results, not equal to them.")
    return "\n".join([*lines, 'See "The same bytes on a desktop" in docs/command-line.md.'])
