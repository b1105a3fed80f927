"""LSTMs, unrolled in time.

One product gives the inputs' part of all four gates at all time steps. A step is then one product
of the hidden state, and three vector programs: the gates side by side, the cell, and the hidden
state.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..ir import Builder, Operator, VectorOp, example, require
from ..ir.types import INT8, INT16, Quantization, Tensor, TensorType
from ..numerics import tflite, tflite_sigmoid
from .matmul import ArrayMatMul
from .movement import concat, cut, reshape
from .vector import compute

MAX_TIME_STEPS = 4096
_GATE_KINDS = (1, 1, 2, 1)
"""For `tflite_sigmoid.gates`: the cell gate is a tanh, and the others are logistic."""
_SATURATE: dict[str, Any] = {"low": -(1 << 15), "high": (1 << 15) - 1}
_SUM_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15


def _example_weights(rows: int) -> Tensor:
    integers = (np.arange(rows * 20).reshape(rows, 20) * 37 % 101 - 50).astype(INT8)
    return Tensor.constant("weights", integers, Quantization(INT8, 0.005))


@example(
    Tensor("x", (2, 3, 4), INT8, quantization=Quantization(INT8, 0.02, 3)),
    Tensor("h", (2, 5), INT8, quantization=Quantization(INT8, 2**-7, -1)),
    Tensor("c", (2, 5), INT16, quantization=Quantization(INT16, 2**-12)),
    _example_weights(4),
    _example_weights(5),
    np.zeros(20, np.int32),
    time_axis=1,
)
@dataclass(frozen=True)
class LSTM(Operator):
    """A sequence of three axes through an LSTM. The results are the hidden state at every time
    step, and the last hidden state and cell.

    The inputs are the sequence, the first hidden state and cell, the weights for the input and for
    the hidden state, and the bias. Gates lie side by side along the last axis of those, in the
    order input, forget, cell, output. A positive `clip` bounds the cell.
    """

    time_axis: int
    clip: float = 0.0

    def result_types(
        self, x: Tensor, h: Tensor, c: Tensor, *weights: Tensor
    ) -> tuple[TensorType, ...]:
        require(x.rank == 3, f"its input has shape {x.shape}, not three axes")
        steps, batch = x.shape[self.time_axis], x.shape[1 - self.time_axis]
        limit = f"the limit is {MAX_TIME_STEPS:,}"
        require(steps <= MAX_TIME_STEPS, f"it has {steps:,} time steps; {limit}")
        units = h.size // batch
        for state in h, c:
            fits = state.size == batch * units
            require(fits, f"a state of shape {state.shape} does not fit a batch of {batch}")
        shapes = [(x.shape[2], 4 * units), (units, 4 * units), (4 * units,)]
        require([w.shape for w in weights] == shapes, f"its weights do not fit {units} units")
        return TensorType((*x.shape[:2], units), h.dtype, h.quantization), h.type, c.type

    def evaluate(self, x: np.ndarray, h: np.ndarray, c: np.ndarray, *weights: np.ndarray) -> Any:
        (from_input, from_hidden, bias), sequence = weights, []
        h, c = (state.reshape(-1, len(from_hidden)) for state in (h, c))
        for now in np.moveaxis(x, self.time_axis, 0):
            i, f, g, o = np.split(now @ from_input + h @ from_hidden + bias, 4, axis=1)
            c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            c = np.clip(c, -self.clip, self.clip) if self.clip > 0 else c
            sequence.append(h := np.tanh(c) / (1 + np.exp(-o)))
        return np.stack(sequence, self.time_axis), h, c

    def decompose_quantized(
        self, builder: Builder, x: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor
    ) -> list[Tensor]:
        """As TFLite Micro's kernel for an int8 hidden state and an int16 cell."""
        (from_input, from_hidden, bias), axis = weights, self.time_axis
        units = from_hidden.shape[0]
        sums = builder.add(_gate_sums(x, from_input), x, from_input, bias)
        recurrent = _gate_sums(hidden, from_hidden)
        kinds = builder.constant(np.repeat(_GATE_KINDS, units), INT8)
        shape = [1 if k == axis else size for k, size in enumerate((*x.shape[:2], units))]
        h, c, sequence = reshape(builder, hidden, shape), reshape(builder, cell, shape), []
        for time in range(x.shape[axis]):
            now = cut(builder, sums, {axis: range(time, time + 1)})
            total = VectorOp(now, bias=builder.add(recurrent, h, from_hidden), **_SATURATE)
            gates = compute(builder, tflite_sigmoid.gates(total, kinds), INT16)
            i, f, g, o = (
                cut(builder, gates, {2: range(k * units, (k + 1) * units)}) for k in range(4)
            )
            c = compute(builder, self._next_cell(i, f, g, c, cell.grid.scale), INT16)
            h = compute(builder, _next_hidden(o, c, cell.grid.scale, hidden.grid), hidden.dtype)
            sequence.append(h)
        h, c = reshape(builder, h, hidden.shape), reshape(builder, c, cell.shape)
        return [concat(builder, sequence, axis), h, c]

    def _next_cell(self, i: Tensor, f: Tensor, g: Tensor, c: Tensor, scale: float) -> VectorOp:
        kept = VectorOp(_gated(f, c), **tflite.scaling(_GATE_SCALE))
        added = VectorOp(_gated(i, g), **tflite.scaling(_GATE_SCALE**2 / scale))
        if scale < _GATE_SCALE:  # only then can this term saturate on its own
            added = VectorOp(replace(added, **_SATURATE))
        if self.clip > 0:
            most = int(min(self.clip / scale, _SATURATE["high"]))
            return replace(added, offset=kept, low=-most, high=most)
        return replace(added, offset=kept, **_SATURATE)


def _gate_sums(x: Tensor, weights: Tensor) -> ArrayMatMul:
    ratios = x.grid.scale * np.ravel(weights.grid.scale).astype(np.float64) / _SUM_SCALE
    how = tflite.requantization(ratios, Quantization(INT16))
    return ArrayMatMul(input_zero=x.grid.zero_point, requantization=how, element=INT16)


def _next_hidden(o: Tensor, c: Tensor, cell_scale: float, to: Quantization) -> VectorOp:
    power = round(math.log2(cell_scale))
    require(-30 < power <= 0, f"its cell state has a scale of {cell_scale:.3g}")
    product = _gated(o, tflite_sigmoid.tanh_of_power(c, power))
    return tflite.requantization(_GATE_SCALE**2 / to.scale, to).of(product)


def _gated(gate: Tensor, x: Tensor | VectorOp) -> VectorOp:
    return VectorOp(gate, bias=tflite_sigmoid.HALF, multiplier=x)
