"""LSTMs, unrolled in time.

One product gives the inputs' part of all four gates at all time steps. A step is then one product
of the hidden state, and three sweeps: the gates side by side, the cell, and the hidden state.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite

from systolica.graph import Concat, Conv, Requantization, Reshape, Slice, State, Step, Tensor

from ..common import require
from . import sigmoid
from .layer import Layer, Operand, operator
from .options import scaling

# Where the operator's inputs are. Gates come in the order input, forget, cell, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": range(9, 12), "a projection": (16, 17), "layer norms": range(20, 24)}
_GATE_KINDS = (1, 1, 2, 1)

_INT16 = np.dtype(np.int16)
_SATURATE: dict[str, Any] = {"low": -(1 << 15), "high": (1 << 15) - 1}
_SUM_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15
_MAX_STEPS = 4096
_STEP_BYTES = 4096  # of host memory, roughly


@operator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "int8, with an int16 cell and constant, symmetric int8 weights that have one scale for each"
    " gate. Time-major or batch-major, any batch, any cell clip. As in the runtime: tanh, all four"
    " gates, and no peepholes, projection or layer norms. It is unrolled, to at most"
    f" {_MAX_STEPS:,} time steps."
    " Its [state](command-line.md#state) can be carried from run to run.",
)
def _lstm(layer: Layer) -> None:
    x = layer.input(0, "int8")
    require(len(x.shape) == 3, f"its input has shape {x.shape}, not three axes")
    _require_plain(layer)
    time_axis = 0 if layer.option("TimeMajor") else 1
    steps, batch = x.shape[time_axis], x.shape[1 - time_axis]
    require(steps <= _MAX_STEPS, f"it has {steps:,} time steps; the limit is {_MAX_STEPS:,}")
    layer.spend(steps * _STEP_BYTES)
    hidden = layer.input(_HIDDEN, "int8", role="hidden state")
    cell = layer.input(_CELL, "int16", role="cell state")
    units = math.prod(hidden.shape) // batch
    for state in (hidden, cell):
        require(
            math.prod(state.shape) == batch * units,
            f"a state of shape {state.shape} does not fit a batch of {batch} and {units} units",
        )
    y = layer.output((*x.shape[:2], units), "int8")

    biases = [layer.constant(index, "bias", "int32") for index in _BIASES]
    require(all(b.shape == (units,) for b in biases), f"its biases do not fit {units} units")
    product = _product(layer, _INPUT_WEIGHTS, x, (units, x.shape[2]))
    sums = layer.temporary((*x.shape[:2], 4 * units), _INT16)
    layer.emit(Conv, [x.tensor], sums, bias=np.concatenate(biases), **product)

    kinds = np.repeat(np.array(_GATE_KINDS, np.int8), units)
    unit = _Unit(
        layer=layer,
        hidden=hidden,
        cell=cell,
        product=_product(layer, _RECURRENT_WEIGHTS, hidden, (units, units)),
        kinds=Tensor(f"{layer.name}.gate_kinds", kinds.shape, kinds.dtype, kinds),
    )
    rows = (1, batch) if time_axis == 0 else (batch, 1)
    h, c = (layer.reshaped(state.tensor, (*rows, units)) for state in (hidden, cell))
    sequence = []
    for time in range(steps):
        h, c = unit.step(_part(layer, sums, time_axis, time, steps), h, c)
        sequence.append(h)
    for state, last, reset in ((hidden, h, hidden.zero), (cell, c, 0)):
        layer.states.append(State(state.tensor, layer.reshaped(last, state.shape), reset))
    if steps == 1:
        layer.emit(Reshape, sequence, y.tensor)
    else:
        layer.emit(Concat, sequence, y.tensor, axis=time_axis)


def _require_plain(layer: Layer) -> None:
    require(layer.has_input(_INPUT_WEIGHTS[0]), "it has no input gate (CIFG)")
    for variant, indices in _VARIANTS.items():
        require(not any(map(layer.has_input, indices)), f"it has {variant}")
    require(not layer.option("DiagonalRecurrentTensors"), "its recurrent weights are diagonal")
    activation = layer.option("FusedActivationFunction")
    require(activation == tflite.ActivationFunctionType.TANH, "its activation is not TANH")


def _part(layer: Layer, x: Tensor, axis: int, index: int, parts: int) -> Tensor:
    """One of so many equal parts of `x`, along an axis."""
    if parts == 1:
        return x
    shape, start = list(x.shape), [0, 0, 0]
    shape[axis] //= parts
    start[axis] = index * shape[axis]
    part = layer.temporary(shape, x.dtype)
    return layer.emit(Slice, [x], part, start=tuple(start), step=(1, 1, 1))


def _product(layer: Layer, indices: range, x: Operand, shape: tuple[int, int]) -> dict[str, Any]:
    """The fields of the `Conv` that multiplies `x` by four gates' weights."""
    ratios, weights = [], []
    for index in indices:
        w = layer.input(index, "int8", role="weight tensor")
        require(w.shape == shape, f"it has weights of shape {w.shape}, not {shape}")
        require(w.declared.scales.size <= 1, "its weights have a scale for each channel")
        require(w.zero == 0, "its weights have a zero point")
        layer.spend(math.prod(shape))
        weights.append(layer.constant(index, "weight tensor", "int8"))
        ratios.append(x.scale * w.scale / _SUM_SCALE)
    return {
        "weights": np.concatenate(weights)[:, None, None],
        "input_zero": x.zero,
        "requantization": Requantization(**scaling(np.repeat(ratios, shape[0])), **_SATURATE),
    }


@dataclass(frozen=True, kw_only=True)
class _Unit:
    """What all time steps share. The compiler knows their weights as one array."""

    layer: Layer
    hidden: Operand
    cell: Operand
    product: dict[str, Any]
    kinds: Tensor

    def step(self, inputs: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The next hidden state and cell, given the inputs' part of the gates' sums."""
        layer = self.layer
        recurrent = layer.emit(Conv, [h], layer.temporary(inputs.shape, _INT16), **self.product)
        total = Step(inputs, bias=recurrent, **_SATURATE)
        gates = layer.compute(
            sigmoid.gates(total, self.kinds), layer.temporary(inputs.shape, _INT16)
        )
        i, f, g, o = (_part(layer, gates, 2, index, 4) for index in range(4))
        c = layer.compute(self._next_cell(i, f, g, c), layer.temporary(c.shape, c.dtype))
        return layer.compute(self._next_hidden(o, c), layer.temporary(h.shape, h.dtype)), c

    def _next_cell(self, i: Tensor, f: Tensor, g: Tensor, c: Tensor) -> Step:
        scale, clip = self.cell.scale, self.layer.option("CellClip")
        kept = Step(_gated(f, c), **scaling(_GATE_SCALE))
        added = Step(_gated(i, g), **scaling(_GATE_SCALE**2 / scale))
        if scale < _GATE_SCALE:  # only then can this term saturate on its own
            added = Step(replace(added, **_SATURATE))
        if clip > 0:
            most = int(min(clip / scale, _SATURATE["high"]))
            return replace(added, offset=kept, low=-most, high=most)
        return replace(added, offset=kept, **_SATURATE)

    def _next_hidden(self, o: Tensor, c: Tensor) -> Step:
        power, hidden = round(math.log2(self.cell.scale)), self.hidden
        require(-30 < power <= 0, f"its cell state has a scale of {self.cell.scale:.3g}")
        low, high = hidden.limits
        product = _gated(o, sigmoid.tanh_of_power(c, power))
        terms = scaling(_GATE_SCALE**2 / hidden.scale)
        return Step(product, offset=hidden.zero, low=low, high=high, **terms)


def _gated(gate: Tensor, x: Tensor | Step) -> Step:
    return Step(gate, bias=sigmoid.HALF, multiplier=x)
