"""A time step of TFLite Micro's integer LSTM, after its products. Gates and the cell are int16.

A wide layer takes as long as its ops take to fetch their operands. In a narrow one, each op waits
for the one before it, so it has *prompt* programs: the same results from a shorter chain of ops.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import INT8, INT16, Quantization, Tensor, VectorOp, require
from . import tflite, tflite_sigmoid

SUMS = Quantization(INT16, 2.0**-12)
"""Of either product, and of the two together."""
MAX_PROMPT_UNITS = 32
"""In all examples together. With more, fetching the operands takes longer than waiting for them."""
_GATE_SCALE = 2.0**-15
_SATURATE: dict[str, Any] = {"low": -(1 << 15), "high": (1 << 15) - 1}


def gates(from_input: Tensor, from_hidden: Tensor, *, prompt: bool) -> VectorOp:
    """All four side by side, of which only the last is a tanh."""
    is_tanh = np.repeat([False, False, False, True], from_hidden.shape[-1] // 4)
    program = tflite_sigmoid.prompt_gates if prompt else tflite_sigmoid.gates
    return program(VectorOp(from_input, bias=from_hidden, **_SATURATE), is_tanh)


def cell_terms(i: Tensor, f: Tensor, g: Tensor, c: Tensor, scale: float) -> tuple[VectorOp, ...]:
    """What is kept of the cell, and what is added to it."""
    kept = VectorOp(_gated(f, c), **tflite.scaling(_GATE_SCALE))
    added = VectorOp(_gated(i, g), **tflite.scaling(_GATE_SCALE**2 / scale))
    if scale < _GATE_SCALE:  # only then can this term saturate on its own
        added = VectorOp(replace(added, **_SATURATE))
    return kept, added


def _cell_bounds(scale: float, clip: float) -> dict[str, Any]:
    if clip == math.inf:
        return _SATURATE
    most = int(min(clip / scale, _SATURATE["high"]))
    return {"low": -most, "high": most}


def next_cell(terms: tuple[VectorOp, ...], scale: float, clip: float) -> VectorOp:
    kept, added = terms
    return replace(added, offset=kept, **_cell_bounds(scale, clip))


def _power(cell_scale: float) -> int:
    power = round(math.log2(cell_scale))
    require(-30 < power <= 0, f"its cell state has a scale of {cell_scale:.3g}")
    return power


def next_hidden(o: Tensor, c: Tensor, cell_scale: float, to: Quantization) -> VectorOp:
    product = _gated(o, tflite_sigmoid.tanh_of_power(c, _power(cell_scale)))
    return tflite.requantization(_GATE_SCALE**2 / to.scale, to).of(product)


def prompt_hidden(
    o: Tensor, terms: tuple[VectorOp, ...], scale: float, clip: float, to: Quantization
) -> VectorOp:
    """`next_hidden` from the cell's `terms`, so that it need not wait for the cell's store."""
    # With their shifts as operands, the two terms are twins.
    kept, added = (
        replace(op, shift=Tensor.constant("shift", np.array(op.shift, INT8))) for op in terms
    )
    cell, bounds, power = VectorOp(kept, bias=added), _cell_bounds(scale, clip), _power(scale)
    clip_matters = bounds["high"] * 2.0**power <= tflite_sigmoid.TANH_FLAT_FROM
    cell = replace(cell, **bounds) if clip_matters else cell
    # The tanh's sign goes to the multiplier, for which the tanh does not have to wait.
    how = tflite.requantization(_GATE_SCALE**2 / to.scale, to)
    size = int(how.multiplier)
    signed = VectorOp(cell, multiplier=size, low=-size, high=size)
    return how.of(_gated(o, tflite_sigmoid.prompt_tanh_magnitude(cell, power)), multiplier=signed)


def _gated(gate: Tensor, x: Tensor | VectorOp) -> VectorOp:
    return VectorOp(gate, bias=tflite_sigmoid.HALF, multiplier=x)
