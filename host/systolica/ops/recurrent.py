"""RNNs, GRUs and LSTMs, unrolled in time.

One product gives the inputs' part of all gates at all time steps. A step is then a product of the
hidden state, by weights that all steps share, and a few vector programs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..ir import Approximation, Builder, Operator, Sensitivity, VectorOp, example, require
from ..ir.types import FLOAT32, INT16, INT32, Quantization, Tensor, TensorType
from ..numerics import integer_math, tflite_lstm
from ..numerics.activations import FIXED, RELU, SIGMOID, TANH, Activation
from ..numerics.float_math import Real
from .hybrid import Hybrid
from .matmul import MatMul
from .movement import concat, cut, reinterpret, reshape
from .step_arithmetic import Arithmetic, FixedPoint, columns
from .vector import compute

MAX_TIME_STEPS = 4096
_LARGEST_IN_16_BITS = 8
"""A hidden state that may be larger has 32 bits in fixed point."""

Step = Callable[..., Sequence[Tensor]]
"""From the inputs' part of the gates at one time, and the states, to the next states."""


@dataclass(frozen=True, kw_only=True)
class Recurrent(Operator):
    """A sequence of three axes through a recurrent layer. The results are the hidden state at every
    time step, and the last value of each state. `quantization` is the hidden state's.

    The inputs are the sequence, the length of each of its examples, the first value of each state,
    the weights for the input and for the hidden state, and the bias. Gates lie side by side along
    the last axis of those three. Past its length, an example's results are zeros and its states
    stay as they are. `gate_clip` bounds what the gates' activations are applied to.
    """

    activations: tuple[Activation, ...]
    time_axis: int = 0
    reverse: bool = False
    gate_clip: float = math.inf
    hybrid: Hybrid | None = None
    """The product of a float sequence, if it is rounded to 8 bits for quantized weights."""

    gates: ClassVar[int]
    states: ClassVar[int] = 1
    sensitivity = Sensitivity.APPROXIMATES

    def next_states(self, now: np.ndarray, *operands: np.ndarray) -> Sequence[np.ndarray]:
        """A step's meaning, from the states, the hidden state's weights and any further input."""
        raise NotImplementedError

    def step(self, m: Arithmetic, from_hidden: Tensor, *further: Tensor) -> Step:
        """The same on the chip."""
        raise NotImplementedError

    def state_quantizations(self) -> tuple[Quantization | None, ...]:
        return (self.quantization,)

    def result_types(self, x: Tensor, lengths: Tensor, *inputs: Tensor) -> tuple[TensorType, ...]:
        states, weights = inputs[: self.states], inputs[self.states :]
        require(x.rank == 3, f"its input has shape {x.shape}, not three axes")
        steps, batch = x.shape[self.time_axis], x.shape[1 - self.time_axis]
        limit = f"the limit is {MAX_TIME_STEPS:,}"
        require(steps <= MAX_TIME_STEPS, f"it has {steps:,} time steps; {limit}")
        require(x.size and states[0].size, "its input or its state is empty")
        require(lengths.shape == (batch,), f"its lengths do not fit a batch of {batch}")
        units = states[0].size // batch
        for state in states:
            fits = state.size == batch * units
            require(fits, f"a state of shape {state.shape} does not fit a batch of {batch}")
        width = self.gates * units
        shapes = [(x.shape[2], width), (units, width), (width,), *[(3 * units,)] * len(weights[3:])]
        require([w.shape for w in weights] == shapes, f"its weights do not fit {units} units")
        last = [
            TensorType(state.shape, to.dtype if to else FLOAT32, to)
            for state, to in zip(states, self.state_quantizations(), strict=True)
        ]
        return last[0]._replace(shape=(*x.shape[:2], units)), *last

    def _times(self, steps: int) -> range:
        return range(steps)[:: -1 if self.reverse else 1]

    def _meaning(self, index: int, sums: np.ndarray) -> np.ndarray:
        """A gate, by the activation at `index`."""
        return self.activations[index].meaning(np.clip(sums, -self.gate_clip, self.gate_clip))

    def _gate(self, m: Arithmetic, index: int, sums: Real) -> Real:
        return m.activate(self.activations[index], m.clip(sums, self.gate_clip))

    def evaluate(self, x: np.ndarray, lengths: np.ndarray, *inputs: np.ndarray) -> Any:
        from_input, from_hidden, bias, *further = inputs[self.states :]
        states = [state.reshape(len(lengths), -1) for state in inputs[: self.states]]
        sums = (self.hybrid or MatMul()).evaluate(x, from_input, bias)
        sums, sequence = np.moveaxis(sums, self.time_axis, 0), {}
        for time in self._times(len(sums)):
            new = self.next_states(sums[time], *states, from_hidden, *further)
            running = time < lengths[:, None]
            states = [np.where(running, *pair) for pair in zip(new, states, strict=True)]
            sequence[time] = np.where(running, new[0], 0)
        last = (np.where(lengths[:, None] > 0, state, 0) for state in states)
        return np.stack([sequence[time] for time in sorted(sequence)], self.time_axis), *last

    def decompose(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        return self._in(Arithmetic(builder), *inputs)

    def wide_quantization(self, x: Tensor, lengths: Tensor, *inputs: Tensor) -> Quantization | None:
        """Of the hidden state: 16 bits, if the activations keep it within ±1 or its first range."""
        (h, *_), weights, (gate, *others) = inputs, inputs[self.states :], self.activations
        if not all(w.is_constant for w in weights) or x.is_constant:
            return None
        if not all(function.fixed_point for function in self.activations):
            return None
        first = float(np.abs(h.values).max()) if h.is_constant else h.grid.largest
        shrinks = all(function.low >= -1 and function.high <= 1 for function in self.activations)
        narrow = shrinks and (gate.low >= 0 or not others) and first <= _LARGEST_IN_16_BITS
        return Quantization.spanning(max(first, 1)) if narrow else FIXED

    def error(self, *inputs: Approximation) -> float:
        """As for a layer that does not amplify. No bound holds for one that is chaotic."""
        return max(x.error for x in inputs)

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> list[Tensor] | None:
        if self.quantization:
            return self._in(FixedPoint(builder), *inputs)
        return self.decompose(builder, *inputs) if self.hybrid else None

    def _in(self, m: Arithmetic, x: Tensor, lengths: Tensor, *inputs: Tensor) -> list[Tensor]:
        from_input, from_hidden, bias, *further = inputs[self.states :]
        pairs = zip(inputs, self.state_quantizations(), strict=False)
        states = [m.store(m.read(state), to) for state, to in pairs]
        if self.hybrid:
            sums = m.builder.add(self.hybrid, x, from_input, bias)
        else:
            sums = m.keep(m.product(from_input, bias)(x))
        return self._unrolled(m.builder, sums, lengths, states, self.step(m, from_hidden, *further))

    def _unrolled(
        self, builder: Builder, sums: Tensor, lengths: Tensor, first: Sequence[Tensor], step: Step
    ) -> list[Tensor]:
        axis = self.time_axis
        rows = [1 if k == axis else size for k, size in enumerate(sums.shape[:2])]
        states = [reshape(builder, x, (*rows, x.size // lengths.size)) for x in first]
        lengths = reshape(builder, lengths, (*rows, 1))

        def while_running(time: int, x: Tensor, otherwise: Tensor | None = None) -> Tensor:
            """`x` for the examples that reach this time. It picks bits, so it suits any type."""
            if lengths.is_constant and time < lengths.stored.min():
                return x
            running = VectorOp(lengths, offset=-time, low=0, high=1)
            y = VectorOp(x, multiplier=running)
            if otherwise:
                y = VectorOp(y, bias=VectorOp(otherwise, 0, integer_math.logical_not(running)))
            return reinterpret(builder, compute(builder, y, x.dtype), x.quantization)

        sequence = {}
        for time in self._times(sums.shape[axis]):
            new = step(cut(builder, sums, {axis: range(time, time + 1)}), *states)
            states = [while_running(time, *pair) for pair in zip(new, states, strict=True)]
            sequence[time] = while_running(time, new[0])
        last = zip(states, first, strict=True)
        return [
            concat(builder, [sequence[time] for time in sorted(sequence)], axis),
            *(reshape(builder, while_running(0, state), x.shape) for state, x in last),
        ]


def _sample(*shape: int) -> np.ndarray:
    return 0.4 * np.sin(np.arange(math.prod(shape), dtype=FLOAT32) ** 2).reshape(shape)


def _samples(gates: int) -> tuple[np.ndarray, ...]:
    return _sample(4, 5 * gates), _sample(5, 5 * gates), _sample(5 * gates)


@example((3, 2, 4), np.array([3, 1], INT32), (2, 5), *_samples(1), activations=(RELU,))
@dataclass(frozen=True, kw_only=True)
class RNN(Recurrent):
    """The hidden state is the one gate."""

    activations: tuple[Activation, ...] = (TANH,)
    gates = 1

    def next_states(self, now: np.ndarray, h: np.ndarray, weights: np.ndarray) -> Any:
        return [self._meaning(0, now + h @ weights)]

    def step(self, m: Arithmetic, from_hidden: Tensor) -> Step:
        product = m.product(from_hidden)
        return lambda now, h: [m.store(self._gate(m, 0, m.add(now, product(h))), h.quantization)]


@example((2, 2, 4), np.array([2, 2], INT32), (2, 5), *_samples(3), reverse=True)
@dataclass(frozen=True, kw_only=True)
class GRU(Recurrent):
    """The gates are update, reset and candidate, and the last has the second activation.

    The reset gate scales the hidden state before the candidate's product. If a further input gives
    that product a bias of its own, it scales the result instead, as in PyTorch and cuDNN.
    """

    activations: tuple[Activation, ...] = (SIGMOID, TANH)
    gates = 3

    def next_states(
        self, now: np.ndarray, h: np.ndarray, weights: np.ndarray, *bias: np.ndarray
    ) -> Any:
        at, hidden = 2 * len(weights), h @ weights + sum(bias)
        z, r = np.split(self._meaning(0, (now + hidden)[:, :at]), 2, axis=1)
        reset = r * hidden[:, at:] if bias else (r * h) @ weights[:, at:]
        return [z * h + (1 - z) * self._meaning(1, now[:, at:] + reset)]

    def step(self, m: Arithmetic, from_hidden: Tensor, *bias: Tensor) -> Step:
        units = from_hidden.shape[0]
        if bias:
            for_all = m.product(from_hidden, *bias)
        else:
            for_gates, for_candidate = map(
                m.product, columns(m.builder, from_hidden, 2 * units, units)
            )

        def step(now: Tensor, h: Tensor) -> list[Tensor]:
            gate_inputs, candidate_inputs = m.split(now, 2 * units, units)
            sums: Sequence[Real] = m.split(for_all(h), 2 * units, units) if bias else [for_gates(h)]
            z, r = m.split(self._gate(m, 0, m.add(gate_inputs, sums[0])), units, units)
            if bias:
                reset = m.multiply(r, sums[1])
            else:
                reset = for_candidate(m.store(m.multiply(r, m.read(h)), h.quantization))
            candidate = m.keep(self._gate(m, 1, m.add(candidate_inputs, reset)))
            kept = m.multiply(z, m.subtract(m.read(h), candidate))
            return [m.store(m.add(candidate, kept), h.quantization)]

        return step


@example((2, 2, 4), np.array([2, 2], INT32), (2, 5), (2, 5), *_samples(4), _sample(15), time_axis=1)
@dataclass(frozen=True, kw_only=True)
class LSTM(Recurrent):
    """The states are the hidden state and the cell, which `cell_clip` bounds. The gates are input,
    output, forget and candidate. The second and third activations are the candidate's and cell's.

    A further input has the peepholes of the first three gates. With `coupled`, the forget gate is
    one less the input gate.
    """

    activations: tuple[Activation, ...] = (SIGMOID, TANH, TANH)
    coupled: bool = False
    cell_clip: float = math.inf
    cell_quantization: Quantization = FIXED
    """If the hidden state has one."""

    gates, states = 4, 2

    def state_quantizations(self) -> tuple[Quantization | None, ...]:
        return self.quantization, self.cell_quantization if self.quantization else None

    def next_states(
        self, now: np.ndarray, h: np.ndarray, c: np.ndarray, weights: np.ndarray, *peepholes: Any
    ) -> Any:
        i, o, f, g = np.split(now + h @ weights, 4, axis=1)
        to_i, to_o, to_f = np.split(peepholes[0], 3) if peepholes else (0, 0, 0)
        i = self._meaning(0, i + to_i * c)
        f = 1 - i if self.coupled else self._meaning(0, f + to_f * c)
        c = np.clip(f * c + i * self._meaning(1, g), -self.cell_clip, self.cell_clip)
        return self._meaning(0, o + to_o * c) * self.activations[2].meaning(c), c

    def step(self, m: Arithmetic, from_hidden: Tensor, *peepholes: Tensor) -> Step:
        units, product = from_hidden.shape[0], m.product(from_hidden)
        three = (units,) * 3
        to_i, to_o, to_f = m.split(m.read(*peepholes), *three) if peepholes else [None] * 3

        def peeping(sums: Real, peephole: Tensor | None, c: Tensor) -> Real:
            """A gate that sees the cell. Without a peephole, its activation has been applied."""
            if peephole is None:
                return sums
            return m.keep(self._gate(m, 0, m.add(sums, m.multiply(m.read(c), peephole))))

        def step(now: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            sums, candidate = m.split(m.add(now, product(h)), 3 * units, units)
            inputs, outputs, forgets = m.split(
                sums if peepholes else self._gate(m, 0, sums), *three
            )
            i = peeping(inputs, to_i, c)
            f = m.subtract(m.number(1), i) if self.coupled else peeping(forgets, to_f, c)
            cell = m.add(m.multiply(i, self._gate(m, 1, candidate)), m.multiply(f, m.read(c)))
            c = m.store(m.clip(cell, self.cell_clip), c.quantization)
            hidden = m.multiply(
                peeping(outputs, to_o, c), m.activate(self.activations[2], m.read(c))
            )
            return [m.store(hidden, h.quantization), c]

        return step

    def decompose_quantized(self, builder: Builder, *inputs: Tensor) -> list[Tensor] | None:
        if builder.runtime.is_tflite and self.quantization:
            return self._as_tflite_micro(builder, *inputs)
        return super().decompose_quantized(builder, *inputs)

    def _as_tflite_micro(
        self, builder: Builder, x: Tensor, lengths: Tensor, *inputs: Tensor
    ) -> list[Tensor]:
        """Its kernel has no option but the cell's clip."""
        hidden, cell, from_input, from_hidden, bias = inputs
        units, scale = from_hidden.shape[0], cell.grid.scale
        product = MatMul(quantization=tflite_lstm.SUMS)
        clip, prompt = self.cell_clip, hidden.size <= tflite_lstm.MAX_PROMPT_UNITS

        def step(now: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            gates = tflite_lstm.gates(now, builder.add(product, h, from_hidden), prompt=prompt)
            i, o, f, g = columns(builder, compute(builder, gates, INT16), *[units] * 4)
            terms = tflite_lstm.cell_terms(i, f, g, c, scale)
            cell = tflite_lstm.next_cell(terms, scale, clip)
            if prompt:  # the cell is then stored while the array starts on the next step
                y = tflite_lstm.prompt_hidden(o, terms, scale, clip, hidden.grid)
                h, c = compute(builder, y, hidden.dtype), compute(builder, cell, INT16)
            else:
                c = compute(builder, cell, INT16)
                y = tflite_lstm.next_hidden(o, c, scale, hidden.grid)
                h = compute(builder, y, hidden.dtype)
            return [reinterpret(builder, h, hidden.quantization), c]

        sums = builder.add(product, x, from_input, bias)
        return self._unrolled(builder, sums, lengths, [hidden, cell], step)
