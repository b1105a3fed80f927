"""LSTMs and SVDFs, which keep their state in variable tensors."""

import math
from typing import Any

import numpy as np
import tflite

from ...ir import FLOAT32, INT8, INT32, Quantization, Tensor, require
from ...ops.hybrid import Hybrid
from ...ops.matmul import MatMul
from ...ops.movement import Concat
from ...ops.recurrent import LSTM, MAX_TIME_STEPS
from ...ops.svdf import SVDF
from .layer import ACTIVATIONS, Layer, operator, quantization_of, require_type

# Where an LSTM's inputs are, with the gates in the order input, output, forget, candidate.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = (1, 4, 2, 3), (5, 8, 6, 7), (12, 15, 13, 14)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": range(9, 12), "a projection": (16, 17), "layer norms": range(20, 24)}
_BIAS_TYPES = {"int8": "int32", "int16": "int64", "float32": "float32"}
_CARRIED = "Its [state](command-line.md#state) can be carried from run to run."


def _matrix(layer: Layer, index: int, *types: str) -> Tensor:
    """Weights with one scale and no zero point. A float input takes floats or bytes."""
    in_floats = layer.type(0) == "float32"
    types = ("float32", "int8", "uint8") if in_floats else types
    data, declared = layer.constant(index, "weight tensor", *types), layer.operand(index).declared
    require(data.ndim == 2, f"its weights have shape {data.shape}")
    if data.dtype == FLOAT32:
        return layer.builder.constant(data)
    require(declared.scales.size <= 1, "its weights have a scale for each channel")
    grid = quantization_of(declared)
    if in_floats:  # a hybrid kernel, whose weights early converters call uint8
        layer.needs_litert()
        return Tensor.constant("weights", data.view(INT8), Quantization(INT8, grid.scale))
    require(not grid.zero_point, "its weights have a zero point")
    return Tensor.constant("weights", data, grid)


def _hybrid(layer: Layer, x: Tensor, weights: Tensor) -> Hybrid | None:
    """LiteRT rounds each row of a float input to 8 bits, which shows if one element is large."""
    if x.quantization or not weights.quantization:
        return None
    return Hybrid(MatMul(), (x.rank - 1,), not layer.option("AsymmetricQuantizeInputs"))


def _of_state(layer: Layer, weights: Tensor) -> Tensor:
    """Weights for a state, which are floats if it is."""
    if layer.type(0) != "float32":
        return weights
    layer.spend(4 * weights.size)
    return layer.builder.constant(weights.values)


def _state(layer: Layer, index: int, role: str, *types: str) -> Tensor:
    state = layer.real(index, *types, role=role)
    require(layer.operand(index).declared.variable, f"its {role} is not a variable tensor")
    return state


def _carry(layer: Layer, state: Tensor, after: Tensor) -> None:
    """The runtime resets an int8 tensor to its zero point, and any other to 0."""
    layer.states.append((state, after, state.grid.zero_point if state.dtype == INT8 else 0))


@operator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "int8 or int16, with an int16 cell and constant, symmetric int8 weights that have one scale for"
    " each gate, in a model that TFLite Micro runs. Also float32 and hybrid. Time-major or"
    " batch-major, any batch, any cell clip. As in TFLite Micro: tanh, all four gates, and no"
    " peepholes, projection or layer norms. It is unrolled, to at most"
    f" {MAX_TIME_STEPS:,} time steps. {_CARRIED}",
)
def _lstm(layer: Layer) -> Tensor:
    x, type = layer.real(0, *ACTIVATIONS, "float32"), layer.type(0)
    require(x.rank == 3, f"its input has shape {x.shape}, not three axes")
    require(layer.has_input(_INPUT_WEIGHTS[0]), "it has no input gate (CIFG)")
    for variant, indices in _VARIANTS.items():
        require(not any(map(layer.has_input, indices)), f"it has {variant}")
    require(not layer.option("DiagonalRecurrentTensors"), "its recurrent weights are diagonal")
    activation = layer.option("FusedActivationFunction")
    require(activation == tflite.ActivationFunctionType.TANH, "its activation is not TANH")
    require(
        not (x.quantization and layer.is_litert),
        "it rounds as TFLite Micro does, which cannot run another of this model's operators",
    )
    hidden = _state(layer, _HIDDEN, "hidden state", type)
    cell = _state(layer, _CELL, "cell state", "int16" if x.quantization else type)
    biases = [layer.constant(index, "bias", _BIAS_TYPES[type]) for index in _BIASES]
    require(
        len({b.shape for b in biases}) == biases[0].ndim == 1, "its biases do not fit its units"
    )
    weights = _gates(layer, _INPUT_WEIGHTS), _of_state(layer, _gates(layer, _RECURRENT_WEIGHTS))
    axis, clip = 0 if layer.option("TimeMajor") else 1, layer.option("CellClip")
    op = LSTM(
        time_axis=axis,
        cell_clip=clip if clip > 0 else math.inf,
        quantization=hidden.quantization,
        cell_quantization=cell.grid,
        hybrid=_hybrid(layer, x, weights[0]),
    )
    lengths = layer.builder.constant(np.broadcast_to(np.int32(x.shape[axis]), x.shape[1 - axis]))
    bias = Tensor.constant("bias", np.concatenate(biases))
    y, h, c = layer.builder.add_all(op, x, lengths, hidden, cell, *weights, bias)
    _carry(layer, hidden, h)
    _carry(layer, cell, c)
    return y


def _gates(layer: Layer, indices: tuple[int, ...]) -> Tensor:
    """The four gates' weights, side by side as the columns of one matrix."""
    gates = [_matrix(layer, index, "int8") for index in indices]
    require(len({w.type[:2] for w in gates}) == 1, "its weights differ in shape or type")
    by_column: Any = np.repeat([w.grid.scale for w in gates], gates[0].shape[0])
    grid = Quantization(INT8, by_column) if gates[0].quantization else None
    return Tensor.constant("weights", layer.add(Concat(0), *gates).stored.T, grid)


@operator(
    "SVDF",
    "int8 with an int8 or int16 state, float32 or hybrid. Constant, symmetric weights with one"
    " scale each; any rank, memory and batch. As in the runtime, only floats apply the fused"
    " activation, and a feature that passes the range of a state with a zero point wraps around."
    f" {_CARRIED}",
)
def _svdf(layer: Layer) -> Tensor:
    x, type = layer.real(0, "int8", "float32"), layer.type(0)
    state = _state(layer, 4, "state", *(ACTIVATIONS if x.quantization else [type]))
    features, times = _matrix(layer, 1, "int8"), _of_state(layer, _matrix(layer, 2, layer.type(4)))
    (filters, depth), rank = features.shape, layer.option("Rank")
    fits = rank > 0 and filters % rank == 0 and times.shape[0] == filters
    require(fits, f"its weights do not fit each other and a rank of {rank}")
    units = filters // rank
    bias = np.zeros(units, INT32 if x.quantization else FLOAT32)
    bias = layer.constant(3, "bias", _BIAS_TYPES[type]) if layer.has_input(3) else bias
    require_type(layer.output(), "output", [type])

    # The file keeps each unit's filters together. The chip wants the units along its lanes.
    by_rank = features.stored.reshape(units, rank, depth).T.reshape(depth, filters)
    to = quantization_of(layer.output()) if x.quantization else None
    y, after = layer.builder.add_all(
        SVDF(hybrid=_hybrid(layer, x, features), quantization=to),
        x,
        state,
        Tensor.constant("weights", by_rank, features.quantization),
        Tensor.constant("weights", times.stored.reshape(units, rank, -1).T, times.quantization),
        layer.builder.constant(bias),
    )
    _carry(layer, state, after)
    return y if x.quantization else layer.activated(y)
