"""The files that commands read arrays from, and write arrays and figures to."""

import io
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_sim.device import ChipFault, Hang

from ..api import Divergence
from ..runtime.pictures import DEFAULT_SCALING
from ..runtime.program import Program
from ..runtime.tensors import input_arrays

RUN_FAILURES = (ChipFault, Hang, Divergence)
"""A waveform is kept after these, since it shows how the program failed."""


def read_inputs(
    paths: list[Path], program: Program, scaling: str | None = None
) -> list[np.ndarray]:
    """The arrays that `--input` names: one for each of the program's inputs."""
    return input_arrays(program, paths, scaling or DEFAULT_SCALING, called="--input")


def write_array(path: Path, array: np.ndarray) -> None:
    # Given the path, numpy would add `.npy` to it, and not say why a write failed.
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def write_stats(path: Path, stats: Mapping[str, object]) -> None:
    path.write_text(json.dumps(stats, indent=2) + "\n", encoding="utf-8")


def require_output_count(program: Program, outputs: list[Path]) -> None:
    if outputs and len(outputs) != len(program.outputs):
        names = [binding.name for binding in program.outputs]
        raise SystolicaError(
            f"give one --output for each of the model's outputs, {names}; there are {len(outputs)}"
        )
