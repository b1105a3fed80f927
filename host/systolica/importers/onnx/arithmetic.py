"""Elementwise arithmetic. onnxruntime does it in float32, and the chip in 31-bit fixed point."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from systolica.graph import Step, Tensor

from ..common import require
from .broadcast import Frame
from .functions import reals, tabulable, tabulated
from .layer import Layer, operator
from .values import Activation, Constant, Quantization, Value

_BROADCAST = "Operands broadcast, and may be constants."
_FUNCTIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def _term(frame: Frame, values: np.ndarray, role: str) -> float | Tensor:
    return frame.term(np.rint(values).astype(np.int32), role)


def _finish(frame: Frame, total: Step, unit: float, largest: float) -> Activation:
    """Quantize `total`, which counts in `unit` and stays within `largest`."""
    target = frame.layer.target(Quantization.spanning(largest))
    last = Step(total, **target.terms(unit / target.quantization.scale))
    y = frame.result(last, target.quantization.dtype)
    return replace(y, quantization=target.quantization, bounds=target.bounds)


def _weighted_sum(
    layer: Layer, terms: Sequence[tuple[Activation, np.ndarray]], constant: np.ndarray
) -> Activation:
    """`constant + Σ x·factor`. A factor with several elements may only be the first."""
    frame = Frame(layer, [constant, *(part for term in terms for part in term)])
    require(constant.size and all(factor.size for _, factor in terms), "a constant is empty")
    largest = float(np.abs(constant).max())
    largest += sum(x.grid.reach * x.grid.scale * float(np.abs(f).max()) for x, f in terms)
    step = layer.target(Quantization.spanning(largest)).quantization.scale
    # A power of two of the output's step keeps ties exact. The margin is for rounded factors.
    unit = step * 2.0 ** (math.frexp(1.001 * largest / step)[1] - 31)
    require(unit < step / 256, "its scales are too far apart")
    offset: float | Tensor | Step = _term(frame, constant / unit, "offset")
    for x, factor in terms:
        multiplier = _term(frame, factor * x.grid.scale / unit, "factor")
        if isinstance(multiplier, Tensor) and not isinstance(offset, int):
            total = Step(Step(frame.tensor(x), -x.grid.zero, multiplier), offset=offset)
        else:
            total = Step(frame.tensor(x), -x.grid.zero, multiplier, offset=offset)
        offset = total
    return _finish(frame, total, unit, largest)


def _floats(layer: Layer, index: int, role: str = "operand") -> np.ndarray:
    values = layer.constant(index, role).value
    require(values.dtype.kind == "f", f"its {role} is {values.dtype}, not a float")
    return values.astype(np.float64)


def _as_table(layer: Layer, kind: str) -> Activation | None:
    """The result, if it is a function of a single tensor's elements."""
    operands = [layer.value(0), layer.value(1, "second input")]
    x, *others = [each for each in operands if isinstance(each, Activation)]
    constants = [each for each in operands if isinstance(each, Constant)]
    if (
        all(map(tabulable, [x, *others]))
        and all((each.tensor, each.layout) == (x.tensor, x.layout) for each in others)
        and all(each.data.size == 1 and len(each.shape) <= len(x.shape) for each in constants)
    ):
        a, b = (
            reals(each) if isinstance(each, Activation) else np.float32(_floats(layer, i).item())
            for i, each in enumerate(operands)
        )
        return tabulated(layer, x, _FUNCTIONS[kind](a, b))
    return None


@operator("Add", _BROADCAST, exact=False)
@operator("Sum", f"Two inputs. {_BROADCAST}", exact=False)
@operator("Sub", _BROADCAST, exact=False)
@operator("Mul", _BROADCAST, exact=False)
@operator("Div", "By a constant, which broadcasts.", exact=False)
def _binary(layer: Layer) -> Value:
    kind = layer.node.op_type.removeprefix("QLinear").replace("Sum", "Add")
    require(len(layer.inputs) == 2, f"it has {len(layer.inputs)} inputs")
    if y := _as_table(layer, kind):
        return y
    varying = [i for i in (0, 1) if isinstance(layer.inputs[i], Activation)]
    zero = np.zeros(())
    if kind in ("Add", "Sub"):
        signs = np.array([1.0, 1.0 if kind == "Add" else -1.0])
        constant = sum((signs[i] * _floats(layer, i) for i in (0, 1) if i not in varying), zero)
        return _weighted_sum(layer, [(layer.real(i), signs[i]) for i in varying], constant)
    if kind == "Div":
        return _weighted_sum(layer, [(layer.real(0), 1 / _floats(layer, 1, "divisor"))], zero)
    if len(varying) == 1:
        return _weighted_sum(layer, [(layer.real(*varying), _floats(layer, 1 - varying[0]))], zero)
    a, b = layer.real(0), layer.real(1)
    frame = Frame(layer, [a, b])
    product = Step(frame.tensor(a), -a.grid.zero, Step(frame.tensor(b), -b.grid.zero))
    unit = a.grid.scale * b.grid.scale
    return _finish(frame, product, unit, unit * a.grid.reach * b.grid.reach)


def batch_normalization(
    layer: Layer, x: Value, statistics: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The factor and the offset that it comes to. Before operator set 14, more outputs train."""
    trains = layer.attribute("training_mode", 0) or any(layer.node.output[1:])
    require(not trains, "it is in training mode")
    require(all(each.shape == x.shape[1:2] != () for each in statistics), "its statistics misfit")
    gain, bias, mean, variance = (s.reshape(-1, *[1] * (len(x.shape) - 2)) for s in statistics)
    factor = gain / np.sqrt(variance + layer.attribute("epsilon", 1e-5))
    return factor, bias - mean * factor


@operator("BatchNormalization", "Constant statistics, as at inference.", exact=False)
def _batch_normalization(layer: Layer) -> Value:
    x, statistics = layer.real(), [_floats(layer, index, "statistic") for index in range(1, 5)]
    factor, offset = batch_normalization(layer, x, statistics)
    return _weighted_sum(layer, [(x, factor)], offset)
