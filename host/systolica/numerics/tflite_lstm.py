"""A time step of TFLite Micro's integer LSTM, after its products. Gates and the cell are int16."""

import math
from dataclasses import replace
from typing import Any

from ..ir import INT16, Quantization, Tensor, VectorOp, require
from . import tflite, tflite_sigmoid

SUMS = Quantization(INT16, 2.0**-12)
"""Of either product, and of the two together."""
_GATE_SCALE = 2.0**-15
_SATURATE: dict[str, Any] = {"low": -(1 << 15), "high": (1 << 15) - 1}


def gates(from_input: Tensor, from_hidden: Tensor, kinds: Tensor) -> VectorOp:
    """All four side by side. `kinds` is as for `tflite_sigmoid.gates`."""
    return tflite_sigmoid.gates(VectorOp(from_input, bias=from_hidden, **_SATURATE), kinds)


def next_cell(i: Tensor, f: Tensor, g: Tensor, c: Tensor, scale: float, clip: float) -> VectorOp:
    kept = VectorOp(_gated(f, c), **tflite.scaling(_GATE_SCALE))
    added = VectorOp(_gated(i, g), **tflite.scaling(_GATE_SCALE**2 / scale))
    if scale < _GATE_SCALE:  # only then can this term saturate on its own
        added = VectorOp(replace(added, **_SATURATE))
    if clip < math.inf:
        most = int(min(clip / scale, _SATURATE["high"]))
        return replace(added, offset=kept, low=-most, high=most)
    return replace(added, offset=kept, **_SATURATE)


def next_hidden(o: Tensor, c: Tensor, cell_scale: float, to: Quantization) -> VectorOp:
    power = round(math.log2(cell_scale))
    require(-30 < power <= 0, f"its cell state has a scale of {cell_scale:.3g}")
    how = tflite.requantization(_GATE_SCALE**2 / to.scale, to)
    # The tanh's sign goes to the multiplier, for which the tanh does not have to wait.
    size = int(how.multiplier)
    signed = VectorOp(c, multiplier=size, low=-size, high=size)
    return how.of(_gated(o, tflite_sigmoid.tanh_magnitude(c, power)), multiplier=signed)


def _gated(gate: Tensor, x: Tensor | VectorOp) -> VectorOp:
    return VectorOp(gate, bias=tflite_sigmoid.HALF, multiplier=x)
