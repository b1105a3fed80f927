"""A vector program of two tensors, of which one is padded with more channels.

A residual sum has that form where a block widens. It can read the tensor before its padding, and in
the padded channels it is a function of the other tensor's byte, which one lookup gives.
"""

import math
from dataclasses import replace

import numpy as np

from systolica_hdl.config import TABLE_ENTRIES, Config

from ...ir import Tensor, VectorOp
from ...numerics import formula
from ...ops.movement import ConstantPad
from ..loops import ceil_div
from ..timing import ACTIVATE_LATENCY
from .ir import VectorKernel, View

PADDING_EXPOSED = 1 / 2
"""The share of the padding's copy that does not hide behind the block's products."""


def without_padding(
    kernel: VectorKernel, padded: Tensor, pad: ConstantPad, source: View, config: Config
) -> list[VectorKernel] | None:
    """Kernels for `kernel` that read `source` in place of `padded`, if those are quicker."""
    (*pixels, channels), inside = kernel.output.shape, source.shape[-1]
    others = {name: view for name, view in kernel.views.items() if name is not padded}
    if len(others) != 1 or source.shape[:-1] != (*pixels,) or padded.shape != kernel.output.shape:
        return None
    ((name, other),) = others.items()
    if (
        other.itemsize > 1
        or not other.dense
        or {padded.dtype.kind, kernel.output.tensor.dtype.kind} - {"i", "u"}
    ):
        return None
    if pad.widths.get(len(pixels)) != (0, channels - inside) or inside == channels:
        return None
    if any(op.arithmetic or op.table is not None for op in kernel.ops):
        return None

    fetches, rows = sum(len(op.operands) for op in kernel.ops), math.prod(pixels)
    kept, added = (ceil_div(count, config.lanes) for count in (inside, channels - inside))
    whole = rows * (fetches * channels / config.lanes + PADDING_EXPOSED * (kept + added))
    if rows * (fetches * kept + added) + TABLE_ENTRIES + ACTIVATE_LATENCY >= whole:
        return None

    def part(view: View, start: int, stop: int) -> View:
        return view.box([*map(range, pixels), range(start, stop)])

    every = {name: np.arange(TABLE_ENTRIES).astype(name.dtype), padded: np.array(int(pad.value))}
    results = formula.run(kernel.result, every).astype(kernel.output.tensor.dtype)
    both = {padded: source, name: part(other, 0, inside)}
    return [
        replace(kernel, views=both, output=part(kernel.output, 0, inside)),
        VectorKernel(
            layer=kernel.layer,
            result=VectorOp.lookup(name, results),
            views={name: part(other, inside, channels)},
            output=part(kernel.output, inside, channels),
        ),
    ]
