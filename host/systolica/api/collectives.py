"""A program that performs one collective operation, such as an all-reduce, on a slice."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from systolica_hdl.config import ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, unknown

from ..compiler import compile_graph
from ..ir import Graph, IOTensor, Tensor, dtype_named
from ..ops.movement import reshape
from ..runtime.chip_builder import ChipBuilder
from ..runtime.mesh import Axes, Mesh, Names, SliceSource
from ..runtime.program import Program
from ..runtime.slice_program import SliceProgram

KINDS = ("all_gather", "reduce_scatter", "all_reduce")


def collective(
    kind: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    config: ConfigSource = "v5e-mini",
    *,
    slice: SliceSource,
    axes: Names = None,
) -> Program:
    """A program to `run` or `estimate`, in which each chip has int32 or float32 of this shape.

    The leading axis of its input and output counts chips. Each chip exchanges with the n chips
    that differ from it only along the mesh's `axes`, by default both. `all_reduce` gives it their
    sum, `all_gather` all n arrays, and `reduce_scatter` its n-th of the flat sum, padded with 0.
    """
    mesh, target = Mesh.of(slice), load_config(config, links=True)
    dtype = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if kind not in KINDS:
        raise unknown("collective", kind, KINDS)
    if dtype not in (np.int32, np.float32) or min(shape, default=1) < 1:
        raise SystolicaError(f"a collective takes some int32 or float32, not {shape} of {dtype}")
    along = mesh.axes(mesh.axis_names if axes is None else axes)
    x = Tensor("x", (1, *shape), dtype)
    graphs = (_graph(kind, x, along, ChipBuilder(mesh, chip)) for chip in range(mesh.size))
    chips = [compile_graph(graph, target, programs=mesh.size) for graph in graphs]
    starts = [{"inputs": [(chip, 0)], "outputs": [(chip, 0)]} for chip in range(mesh.size)]
    return SliceProgram.of(chips, mesh.topology, starts)


def _graph(kind: str, x: Tensor, axes: Axes, builder: ChipBuilder) -> Graph:
    builder.begin(kind, kind.upper())
    count = builder.mesh.count(axes)
    if kind == "all_reduce":
        y = builder.all_reduce(x, axes)
    elif kind == "all_gather":
        y = builder.all_gather(builder.flat(x), [x.size] * count, axes)
        y = reshape(builder, y, (1, count, *x.shape[1:]))
    else:
        each = -(-x.size // count)
        y = builder.reduce_scatter(builder.flat(x, each * count), [each] * count, axes)
        y = reshape(builder, y, (1, each))
    return builder.graph([IOTensor.of(x)], [IOTensor.of(y, "y")])
