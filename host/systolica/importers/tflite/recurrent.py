"""LSTMs."""

from typing import Any

import numpy as np
import tflite

from ...ir import INT8, Quantization, Tensor, require
from ...ops.movement import Concat
from ...ops.recurrent import LSTM, MAX_TIME_STEPS
from .layer import Layer, operator, quantization_of

# Where the operator's inputs are. Gates come in the order input, forget, cell, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": range(9, 12), "a projection": (16, 17), "layer norms": range(20, 24)}


@operator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "int8, with an int16 cell and constant, symmetric int8 weights that have one scale for each"
    " gate. Time-major or batch-major, any batch, any cell clip. As in the runtime: tanh, all four"
    " gates, and no peepholes, projection or layer norms. It is unrolled, to at most"
    f" {MAX_TIME_STEPS:,} time steps."
    " Its [state](command-line.md#state) can be carried from run to run.",
)
def _lstm(layer: Layer) -> Tensor:
    x = layer.real(0, "int8")
    require(layer.has_input(_INPUT_WEIGHTS[0]), "it has no input gate (CIFG)")
    for variant, indices in _VARIANTS.items():
        require(not any(map(layer.has_input, indices)), f"it has {variant}")
    require(not layer.option("DiagonalRecurrentTensors"), "its recurrent weights are diagonal")
    activation = layer.option("FusedActivationFunction")
    require(activation == tflite.ActivationFunctionType.TANH, "its activation is not TANH")
    hidden = layer.real(_HIDDEN, "int8", role="hidden state")
    cell = layer.real(_CELL, "int16", role="cell state")
    biases = [layer.constant(index, "bias", "int32") for index in _BIASES]
    require(
        len({b.shape for b in biases}) == biases[0].ndim == 1, "its biases do not fit its units"
    )
    weights = [_gates(layer, indices) for indices in (_INPUT_WEIGHTS, _RECURRENT_WEIGHTS)]
    op = LSTM(time_axis=0 if layer.option("TimeMajor") else 1, clip=layer.option("CellClip"))
    bias = Tensor.constant("bias", np.concatenate(biases))
    y, h, c = layer.builder.add_all(op, x, hidden, cell, *weights, bias)
    layer.states += [(hidden, h, hidden.grid.zero_point), (cell, c, 0)]
    return y


def _gates(layer: Layer, indices: range) -> Tensor:
    """The four gates' weights, side by side as the columns of one matrix."""
    gates, scales = [layer.constant(index, "weight tensor", "int8") for index in indices], []
    require(
        len({w.shape for w in gates}) == 1 and gates[0].ndim == 2, "its weights differ in shape"
    )
    for declared in (layer.operand(index).declared for index in indices):
        require(declared.scales.size <= 1, "its weights have a scale for each channel")
        require(not declared.zero_points.any(), "its weights have a zero point")
        scales.append(quantization_of(declared).scale)
    by_column: Any = np.repeat(scales, len(gates[0]))
    joined = layer.add(Concat(0), *map(layer.builder.constant, gates))
    return Tensor.constant("weights", joined.stored.T, Quantization(INT8, by_column))
