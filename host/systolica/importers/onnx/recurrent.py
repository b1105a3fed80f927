"""RNN, GRU and LSTM. Each direction is an operator of its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from ...ir import FLOAT32, INT32, Tensor, require
from ...numerics import activations
from ...numerics.activations import Activation
from ...ops.elementwise import ADD
from ...ops.movement import concat, cut
from ...ops.product import rearranged, transposed
from ...ops.recurrent import GRU, LSTM, MAX_TIME_STEPS, RNN, Recurrent
from ...ops.step_arithmetic import columns
from .layer import ONE_STEP, Layer, Results, operator
from .values import Constant

_X, _W, _R, _BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES, _SCALES = 0, 1, 2, 3, 4, 5, 7, 8
_IS_REVERSE = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, tuple[Callable[..., Activation], tuple[float | None, ...]]] = {
    "relu": (lambda: activations.RELU, ()),
    "tanh": (lambda: activations.TANH, ()),
    "sigmoid": (lambda: activations.SIGMOID, ()),
    "softsign": (lambda: activations.SOFTSIGN, ()),
    "softplus": (lambda: activations.SOFTPLUS, ()),
    "affine": (activations.affine, (None, None)),
    "scaledtanh": (activations.scaled_tanh, (None, None)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "thresholdedrelu": (activations.thresholded_relu, (None,)),
    "elu": (activations.elu, (1.0,)),
}
"""Each with its defaults for alpha and beta: None where the standard and onnxruntime disagree."""

_LIMITS = (
    "Every direction, layout, activation and option; any input may be computed. It is unrolled, to"
    f" at most {MAX_TIME_STEPS:,} time steps. Quantized, it has constant weights, which may be"
    " floats, and first states that are quantized or constant. It then computes in fixed point up"
    " to ±32,768, with any activation but Elu, Softplus, Softsign and ThresholdedRelu."
)


def _listed(layer: Layer, name: str) -> list:
    """An attribute that is a list of strings or of floats."""
    found = (each for each in layer.node.attribute if each.name == name)
    attribute = next(found, onnx.AttributeProto())
    if name == "activations":
        return [each.decode(errors="replace") for each in attribute.strings]
    require(np.all(np.isfinite(attribute.floats)), f"its {name} is not finite")
    return list(attribute.floats)


def _activations(layer: Layer, op: Recurrent, directions: int) -> Iterator[Activation]:
    """Those that take an alpha or a beta consume the lists in turn. An RNN's may have one each."""
    names, count = _listed(layer, "activations"), directions * len(op.activations)
    if not names:
        yield from op.activations * directions
        return
    is_rnn = isinstance(op, RNN)  # whose default names two, even for one direction
    require(len(names) in (count, 2 if is_rnn else count), f"it has {len(names)} activations")
    lists = [_listed(layer, f"activation_{name}") for name in ("alpha", "beta")]
    remaining = [*map(iter, lists)]
    for position, name in enumerate(names[:count]):
        require(name.lower() in _ACTIVATIONS, f"its activation {name!r} is unknown")
        make, defaults = _ACTIVATIONS[name.lower()]
        parameters = [
            given[position] if is_rnn and len(given) >= count else next(unread, default)
            for given, unread, default in zip(lists, remaining, defaults, strict=False)
        ]
        require(None not in parameters, f"its activation {name} lacks its alpha or beta")
        yield make(*parameters)


def _of_direction(layer: Layer, x: Tensor, axis: int, direction: int) -> Tensor:
    if x.is_constant:
        return rearranged(x, lambda each: np.moveaxis(each, axis, 0)[direction])
    part = cut(layer.builder, x, {axis: range(direction, direction + 1)})
    return layer.reshape(part, x.shape[:axis] + x.shape[axis + 1 :])


def _operand(layer: Layer, index: int, role: str, shape: tuple[int, ...]) -> Tensor:
    """Zeros, if it is left out. Weights that are quantized stay so."""
    if (given := layer.given(index)) is None:
        require(index > _R, f"its {role} is missing")
        return layer.builder.constant(np.broadcast_to(np.float32(0), shape))
    require(given.shape == shape, f"its {role} has shape {given.shape}, not {shape}")
    if index <= _R and isinstance(given, Constant) and given.scale is not None:
        return given.quantized
    return layer.floats(index, role)


def _lengths(layer: Layer, steps: int, batch: int) -> Tensor:
    if layer.given(_LENGTHS) is None:
        return layer.builder.constant(np.full(batch, steps), INT32)
    lengths = layer.input(_LENGTHS)
    require(lengths.dtype == INT32, f"its sequence_lens are {lengths.dtype}, not integers")
    fit = not lengths.is_constant or np.all((lengths.stored >= 0) & (lengths.stored <= steps))
    require(fit, f"its sequence_lens are not all from 0 to {steps}")
    return lengths


def _recurrent(layer: Layer, op: Recurrent) -> list[Tensor]:
    x, builder = layer.floats(_X), layer.builder
    direction, layout = layer.attribute("direction", "forward"), layer.attribute("layout", 0)
    require(direction in _IS_REVERSE, f"its direction {direction!r} is unknown")
    require(layout in (0, 1), f"its layout {layout} is unknown")
    require(x.rank == 3 == len(layer.value(_R, "R").shape), "its X or R does not have three axes")
    require((clip := layer.attribute("clip", math.inf)) > 0, "its clip is not positive")
    count, units = len(_IS_REVERSE[direction]), layer.value(_R).shape[2]
    require(layer.attribute("hidden_size", units) == units, "its hidden_size does not fit its R")
    steps, batch, width = x.shape[layout], x.shape[1 - layout], op.gates * units

    state_shape = (batch, count, units) if layout else (count, batch, units)
    first = [_operand(layer, _FIRST_STATE + k, "state", state_shape) for k in range(op.states)]
    weights = [
        _operand(layer, _W, "W", (count, width, x.shape[2])),
        _operand(layer, _R, "R", (count, width, units)),
        _operand(layer, _BIAS, "B", (count, 2 * width)),
        *(
            [_operand(layer, _PEEPHOLES, "P", (count, 3 * units))]
            if layer.given(_PEEPHOLES)
            else []
        ),
    ]
    lengths, functions = _lengths(layer, steps, batch), [*_activations(layer, op, count)]
    sequences, states = [], []
    for k, reverse in enumerate(_IS_REVERSE[direction]):
        w, r, both, *peepholes = (_of_direction(layer, each, 0, k) for each in weights)
        biases = columns(builder, both, width, width)
        if not layer.attribute("linear_before_reset", 0):
            biases = [layer.add(ADD, *biases)]
        own = functions[k * len(op.activations) :][: len(op.activations)]
        y, *last = builder.add_all(
            replace(op, activations=tuple(own), time_axis=layout, reverse=reverse, gate_clip=clip),
            x,
            lengths,
            *(_of_direction(layer, each, layout, k) for each in first),
            transposed(builder, w),
            transposed(builder, r),
            *biases,
            *peepholes,
        )
        sequences.append(y)
        states.append(last)
    by_state = (_stacked(layer, each, layout) for each in zip(*states, strict=True))
    return [_stacked(layer, sequences, layout + 1), *by_state]


def _stacked(layer: Layer, parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concat(layer.builder, [layer.reshape(x, shape) for x in parts], axis)


@operator("RNN", _LIMITS, ONE_STEP)
def _rnn(layer: Layer) -> Results:
    return _recurrent(layer, RNN())


@operator("GRU", "As RNN.", ONE_STEP)
def _gru(layer: Layer) -> Results:
    return _recurrent(layer, GRU())


@operator(
    "LSTM", "As RNN. As in onnxruntime, `clip` bounds the gates' sums, not the cell.", ONE_STEP
)
def _lstm(layer: Layer) -> Results:
    return _recurrent(layer, LSTM(coupled=bool(layer.attribute("input_forget", 0))))


@operator(
    "com.microsoft.DynamicQuantizeLSTM",
    "As LSTM in floats, with constant weights. Its activations are not rounded to 8 bits.",
)
def _dynamic_lstm(layer: Layer) -> Results:
    inputs = layer.inputs[:_SCALES]
    for index, at in (_W, _SCALES), (_R, _SCALES + 2):
        data = layer.constant(index, "weight tensor").data
        scale, zero = (layer.constant(at + k, "scale or zero point").data for k in (0, 1))
        fits = data.ndim == 3 and {scale.shape, zero.shape} <= {data.shape[:1], data.shape[::2]}
        require(fits and data.dtype.kind in "iu", "its scales or zero points misfit its weights")
        scale, zero = (each.reshape(len(data), 1, -1) for each in (scale, zero))
        weights = Constant(data, scale.astype(FLOAT32), zero.astype(np.int64))
        inputs[index] = weights.transposed((0, 2, 1))
    return _lstm(replace(layer, inputs=inputs))
