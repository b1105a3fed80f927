"""A product of two matrices, as a model of one layer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_sim.device import MAX_CYCLES
from systolica_sim.slices import LinkErrors

from ..files.inputs import ArraySource, read_array
from ..files.outputs import PathSource, protecting_inputs
from ..ir import Graph
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program
from ..runtime.result import Result
from .compiling import build_program, target_chip
from .options import OnProgress, Options
from .running import run_program

_OPERAND_TYPES = (np.int8, np.uint8, np.int16, np.uint16)


@protecting_inputs()
def matmul(
    a: ArraySource,
    b: ArraySource,
    config: ConfigSource | None = None,
    *,
    slice: SliceSource | None = None,
    partitions: Partitions | None = None,
    link_errors: LinkErrors | None = None,
    backend: str | None = None,
    port: PathSource | None = None,
    vcd: PathSource | None = None,
    vcd_cycles: Sequence[int] | None = None,
    check: bool = False,
    stall_seed: int | None = None,
    max_cycles: int = MAX_CYCLES,
    on_progress: OnProgress | None = None,
) -> Result:
    """Multiply two matrices on the chip. The options are those of `run`.

    Integers of any type must have values that fit 16 bits. Their `output` is int32, and wraps,
    unless numpy's own product would be wider: then an overflow is refused. Floats are rounded to
    bfloat16, and their `output` is float32. In `partitions` the matrices are `a`, `b` and `c`.
    """
    return multiply(a, b, Options.from_keywords(locals()))


def multiply(a: ArraySource, b: ArraySource, options: Options) -> Result:
    """What `matmul` does, with its keywords gathered in `options`."""
    a, b = _read_matrix(a), _read_matrix(b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or 0 in (*a.shape, *b.shape):
        raise SystolicaError(
            f"cannot multiply shapes {a.shape} and {b.shape}: they must be (M, K) and (K, N), "
            "and not empty"
        )
    if a.dtype.kind in "biu" and b.dtype.kind in "biu":
        given = np.result_type(a, b)
        a, b = _narrowed("A", a), _narrowed("B", b)
        if given.itemsize > 2 and given != np.int32:
            _require_no_overflow(a, b, given)
    result = run_program(_matmul_program(a, b, options), a, options)
    return replace(result, notes=(*result.notes, *_accuracy_notes(a, b)))


def _matmul_program(a: np.ndarray, b: np.ndarray, options: Options) -> Program:
    """A program with `b` as its weights. A slice splits the rows of `a` as it would a batch."""
    from ..compiler.slices import compile_slice
    from ..importers.matmul import matmul_graph

    def graph_for(rows: int) -> Graph:
        return matmul_graph((rows, len(b)), a.dtype, b)

    if not options.mesh:
        return build_program(graph_for(len(a)), options)
    options.report_progress("compiling")
    target, partitions = target_chip(options), options.partitions
    if partitions is not None:  # weights are partitioned under their layer's name
        partitions = {"matmul" if name == "b" else name: spec for name, spec in partitions.items()}
    return compile_slice(
        graph_for, len(a), target, options.mesh, partitions, least=target.array_size
    )


def _read_matrix(source: ArraySource) -> np.ndarray:
    """Row-major, and in the host's byte order."""
    matrix = np.asarray(read_array(source), order="C")
    return matrix if matrix.dtype.isnative else matrix.astype(matrix.dtype.newbyteorder("="))


def _narrowed(name: str, matrix: np.ndarray) -> np.ndarray:
    """The same integers, in a type that the chip multiplies."""
    if matrix.dtype in _OPERAND_TYPES:
        return matrix
    low, high = int(matrix.min()), int(matrix.max())
    for dtype in _OPERAND_TYPES:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return matrix.astype(dtype)
    raise SystolicaError(
        f"{name} has values from {low} to {high}, and the chip multiplies integers of up to 16 "
        "bits; scale them down, or give floats to a chip with bfloat16, such as v5e-mini"
    )


def _may_overflow(a: np.ndarray, b: np.ndarray) -> bool:
    largest = [max(-int(x.min()), int(x.max())) for x in (a, b)]
    return largest[0] * largest[1] * len(b) > np.iinfo(np.int32).max


def _require_no_overflow(a: np.ndarray, b: np.ndarray, expected: np.dtype) -> None:
    """Refuse int64 operands whose product would wrap. The host multiplies only to check this."""
    if _may_overflow(a, b):
        exact = a.astype(np.int64) @ b
        if (exact != exact.astype(np.int32)).any():
            raise SystolicaError(
                f"the product needs {expected}, and the chip's sums are int32; scale the values "
                "down, or multiply the matrices in parts along K"
            )


def _accuracy_notes(a: np.ndarray, b: np.ndarray) -> Iterator[str]:
    """Notes for the user on how the result may differ from the exact product."""
    from ..numerics.formula import to_bfloat16

    if a.dtype.kind in "iu":
        if _may_overflow(a, b):
            yield "operands this large can overflow int32; such sums wrap, as numpy's do"
        return
    for name, x in ("A", a), ("B", b):
        exact = x.astype(np.float64)
        if changed := np.count_nonzero((to_bfloat16(x) != exact) & ~np.isnan(exact)):
            yield f"{changed:,} of {name}'s {x.size:,} elements were rounded to bfloat16"
