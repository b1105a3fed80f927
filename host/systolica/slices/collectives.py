"""A collective on its own, as a program."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from systolica_hdl.config import ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, unknown

from ..compiler import compile_graph
from ..graph import Graph, Tensor, dtype_named
from ..program import Program
from .mesh import Axes, Mesh, Names, SliceSource
from .program import SliceProgram
from .writer import Writer, port_of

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
    graphs = (_graph(kind, x, along, Writer(mesh, chip)) for chip in range(mesh.size))
    chips = [compile_graph(graph, target, programs=mesh.size) for graph in graphs]
    starts = [{"inputs": [(chip, 0)], "outputs": [(chip, 0)]} for chip in range(mesh.size)]
    return SliceProgram.of(chips, mesh.topology, starts)


def _graph(kind: str, x: Tensor, axes: Axes, out: Writer) -> Graph:
    out.begin(kind, kind.upper())
    count, size = out.mesh.count(axes), math.prod(x.shape)
    if kind == "all_reduce":
        y = out.all_reduce(x, axes)
    elif kind == "all_gather":
        y = out.reshaped(out.all_gather(out.flat(x), [size] * count, axes), 1, count, *x.shape[1:])
    else:
        each = -(-size // count)
        y = out.reduce_scatter(out.padded(x, each * count), [each] * count, axes)
        y = out.reshaped(y, 1, each)
    return out.graph([port_of(x)], [port_of(y, "y")])
