"""TFLite's integer kernels for functions of each element, in as few passes as give its results.

Each takes the result's quantization, and then its quantized operands. On 8 bits, a function of one
operand is a table of all 256 results. Ratios of scales are taken in float64, as the runtime's are.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Rounding

from ..ir import Quantization, Requantization, Tensor, VectorOp, limits, require
from . import gemmlowp, tflite_sigmoid
from .gemmlowp import quantize_multiplier, rescale, shift_away, shift_up


def scaling(ratio: ArrayLike) -> dict[str, Any]:
    """The terms that multiply by `ratio` with TFLite's two roundings."""
    multiplier, shift = (t if t.ndim else int(t) for t in quantize_multiplier(ratio))
    return {"multiplier": multiplier, "shift": shift, "rounding": Rounding.DOUBLE}


def requantization(ratio: ArrayLike, to: Quantization) -> Requantization:
    """From sums, of which one is `ratio` steps of the result."""
    low, high = to.range
    return Requantization(**scaling(ratio), offset=to.zero_point, low=low, high=high)


def byte_steps(x: Tensor) -> np.ndarray:
    """How far each value of an 8-bit tensor is from its zero point, in the order of a table."""
    return np.arange(256).astype(x.dtype).astype(np.int64) - x.grid.zero_point


def _look_up(to: Quantization, x: Tensor, results: np.ndarray) -> VectorOp:
    return VectorOp.lookup(x, np.clip(results, *to.range))


def require_output(to: Quantization, steps: int, zero_point: int) -> None:
    require(
        to.zero_point == zero_point and math.isclose(to.scale, 1 / steps, rel_tol=0.01),
        f"its output must have a scale of 1/{steps} and a zero point of {zero_point}",
    )


def requantize(to: Quantization, x: Tensor) -> VectorOp:
    require(x.grid.zero_point > -(1 << 31), "its zero point is out of range")
    return requantization(x.grid.scale / to.scale, to).of(x, bias=-x.grid.zero_point)


def add(to: Quantization, a: Tensor, b: Tensor, sign: int = 1) -> VectorOp:
    """`a + sign · b`. The runtime shifts both operands left, and rescales them to twice the
    coarser one's scale. For the coarser one that is an exact halving."""
    left = 20 if to.dtype.itemsize == 1 else 15
    by_scale = sorted([(a, 1), (b, sign)], key=lambda signed: signed[0].grid.scale)
    (fine, fine_sign), (coarse, coarse_sign) = by_scale
    common = 2 * coarse.grid.scale
    ratio, to_output = fine.grid.scale / common, common / (to.scale * 2**left)
    coarse_factor = coarse_sign << (left - 1)

    if to.dtype.itemsize > 1:
        shifted = VectorOp(fine, bias=-fine.grid.zero_point, multiplier=1 << left)
        term = VectorOp(shifted, **scaling(ratio))
        term = term if fine_sign > 0 else VectorOp(term, multiplier=-1)
    else:
        # Rounding once instead of twice needs no table, and seldom changes any of the 65,536
        # possible outputs. Where it would, the exact terms are looked up.
        multiplier, shift = map(int, quantize_multiplier(ratio))
        exact = fine_sign * rescale(byte_steps(fine) << left, ratio)
        quick = fine_sign * shift_away(byte_steps(fine) * multiplier, shift - left)
        others, differ = byte_steps(coarse)[:, None] * coarse_factor, exact != quick
        outputs = [rescale(others + terms[differ], to_output) for terms in (exact, quick)]
        if np.array_equal(*(np.clip(y + to.zero_point, *limits(to.dtype)) for y in outputs)):
            term = VectorOp(fine, bias=-fine.grid.zero_point, multiplier=fine_sign * multiplier)
            term = replace(term, shift=shift - left, rounding=Rounding.AWAY)
        else:
            term = VectorOp.lookup(fine, exact)
    other = VectorOp(coarse, bias=-coarse.grid.zero_point, multiplier=coarse_factor)
    how = requantization(to_output, to)
    if a.size == b.size:
        return how.of(replace(other, offset=term))
    # The term of an operand that is broadcast is an op of its own, which is then seldom computed.
    return how.of(other, bias=term) if fine.size < coarse.size else how.of(term, bias=other)


def subtract(to: Quantization, a: Tensor, b: Tensor) -> VectorOp:
    return add(to, a, b, sign=-1)


def multiply(to: Quantization, a: Tensor, b: Tensor) -> VectorOp:
    ratio = a.grid.scale * b.grid.scale / to.scale
    # b takes a pass of its own, which is short if it is broadcast, and needless with no zero point.
    if a.size < b.size or (a.size == b.size and not a.grid.zero_point):
        a, b = b, a
    # With zero points, a product of 16-bit operands could pass 32 bits.
    centred = not (a.grid.zero_point or b.grid.zero_point)
    require(a.dtype.itemsize == 1 or centred, "an int16 input has a zero point")
    factor = VectorOp(b, bias=-b.grid.zero_point) if b.grid.zero_point else b
    product = VectorOp(a, bias=-a.grid.zero_point, multiplier=factor)
    return requantization(ratio, to).of(product)


def _sigmoid_table(to: Quantization, x: Tensor, *, is_tanh: bool) -> VectorOp:
    function, bits, zero = (gemmlowp.tanh, 7, 0) if is_tanh else (gemmlowp.logistic, 8, -128)
    values, to_q27 = byte_steps(x), x.grid.scale * 2**27
    require(to_q27 >= 1, "its input's scale is too small")
    radius = gemmlowp.input_radius(to_q27, 4) if to_q27 < INT32_MAX else 0
    inner = rescale(values * (np.abs(values) < radius), min(to_q27, INT32_MAX))
    results = shift_away(function(inner), 31 - bits) + zero
    return _look_up(to, x, np.select([values <= -radius, values >= radius], to.range, results))


def logistic(to: Quantization, x: Tensor, *, is_tanh: bool = False) -> VectorOp:
    if x.dtype.itemsize == 1:
        return _sigmoid_table(to, x, is_tanh=is_tanh)
    require_output(to, 1 << 15, 0)
    require(x.grid.zero_point == 0, "its int16 input has a zero point")
    return (tflite_sigmoid.tanh if is_tanh else tflite_sigmoid.logistic)(x, x.grid.scale)


def tanh(to: Quantization, x: Tensor) -> VectorOp:
    return logistic(to, x, is_tanh=True)


def leaky_relu(to: Quantization, x: Tensor, alpha: float) -> VectorOp:
    above, below = (x.grid.scale * slope / to.scale for slope in (1, alpha))
    if x.dtype.itemsize == 1:
        values = byte_steps(x)
        return _look_up(to, x, rescale(values, np.where(values >= 0, above, below)) + to.zero_point)
    # Each branch is clamped to zero on the other's side, so that their sum is the function.
    positive = VectorOp(x, bias=-x.grid.zero_point, low=0, **scaling(above))
    negative = VectorOp(x, bias=-x.grid.zero_point, **scaling(below))
    negative = replace(negative, high=0) if below >= 0 else replace(negative, low=0)
    low, high = to.range
    return VectorOp(positive, bias=negative, offset=to.zero_point, low=low, high=high)


def hard_swish(to: Quantization, x: Tensor, ratios: type = float) -> VectorOp:
    """`ratios` is the type that ratios of scales are rounded to."""

    def saturate(values: np.ndarray) -> np.ndarray:
        return np.clip(values, -(1 << 15), (1 << 15) - 1)

    def in_16_bits(real: float) -> tuple[np.ndarray, int]:
        multiplier, shift = quantize_multiplier(ratios(real))
        return saturate(shift_up(multiplier, 16)), 31 - int(shift)

    # The runtime works in int16, on inputs with seven more fractional bits.
    values, fine_scale = byte_steps(x) << 7, x.grid.scale / 128
    to_output, output_exponent = in_16_bits(fine_scale / to.scale)
    require(output_exponent <= 0, "its output's scale is too small")
    to_gate, exponent = in_16_bits(fine_scale / (3 / 32768))

    gate = shift_up(saturate(values << max(exponent - 1, 0)) * to_gate, 15)
    gate = saturate(2 * gate) if exponent > 0 else shift_away(gate, -exponent)
    product = ((gate + (1 << 15)) >> 1) * shift_up(values * to_output, 15)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return _look_up(to, x, shift_away(truncated, -output_exponent) + to.zero_point)


def softmax_exponents(step: float) -> np.ndarray:
    """In Q5.26, the exponent of an input that is 0 to 255 such steps under its row's largest, or
    the least int32 where the runtime leaves that input out."""
    to_q26 = min(step * 2**26, INT32_MAX)
    require(to_q26 > 1, "its beta, times its input's scale, is too small")
    below = np.arange(256)
    counted = below <= gemmlowp.input_radius(to_q26, 5)
    return np.where(counted, rescale(-below * counted, to_q26), INT32_MIN)


def softmax_exponentials(step: float) -> np.ndarray:
    """In Q0.31, the exponentials of those."""
    exponents = softmax_exponents(step)
    return (exponents > INT32_MIN) * gemmlowp.exp_of_negative(exponents, 5)


def mean_requantization(ratio: float, count: int, to: Quantization) -> Requantization:
    """From the sum of `count` inputs, of which one step is `ratio` steps of the result."""
    how = requantization(ratio, to)
    extra = min(count.bit_length() - 1, 62 - int(how.shift))
    return replace(how, multiplier=(int(how.multiplier) << extra) // count, shift=how.shift + extra)


def division(count: int, to: Quantization) -> Requantization:
    """An average pool's division, to nearest with ties away from zero.

    A multiplier just above 1/count carries no sum of up to 2^29 across a tie.
    """
    require(count * max(map(abs, limits(to.dtype))) <= 1 << 29, "its window is too large")
    shift, (low, high) = 30 + (count - 1).bit_length(), to.range
    multiplier = -(-(1 << shift) // count)
    return Requantization(
        multiplier=multiplier, shift=shift, rounding=Rounding.AWAY, low=low, high=high
    )
