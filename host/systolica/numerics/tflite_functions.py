"""More of TFLite's integer kernels for each element, in the form of those in `tflite`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Rounding

from ..ir import INT8, INT16, INT32, Quantization, Tensor, VectorOp, require
from . import fixed_point, formula, integer_math, interpolation, litert
from .fixed_point import Integers, product, shifted
from .gemmlowp import quantize_multiplier
from .onnxruntime import byte_values
from .tflite import requantization, scaling

Kernel = Callable[..., VectorOp]
RealFunction = Callable[[np.ndarray], np.ndarray]


def steps(x: Tensor) -> Integers:
    """How far each element is from the zero point."""
    return VectorOp(x, bias=-x.grid.zero_point) if x.grid.zero_point else x


def _tabulated(x: Tensor, program: VectorOp) -> VectorOp:
    """A program that reads only `x`: on 8 bits, as a table of its results."""
    if x.dtype.itemsize > 1:
        return program
    return VectorOp.lookup(x, formula.run(program, {x: np.arange(256).astype(x.dtype)}))


def _shifted_and_scaled(x: Tensor, left: int, ratio: float) -> VectorOp:
    """The runtime's way to keep fractional bits: it shifts left before it rescales."""
    wide = VectorOp(x, bias=-x.grid.zero_point, multiplier=1 << left) if left else steps(x)
    return _tabulated(x, VectorOp(wide, **scaling(ratio)))


def comparison_grid(a: Tensor, b: Tensor) -> Quantization:
    """Where comparisons take both of their operands, in the fewest bits that hold them."""
    return Quantization(INT16 if max(a.grid.largest, b.grid.largest) < 127 else INT32, 2.0**-8)


def comparable(to: Quantization, x: Tensor) -> VectorOp:
    return _shifted_and_scaled(x, 8, x.grid.scale)


def absolute(to: Quantization, x: Tensor) -> VectorOp:
    ratio = x.grid.scale / to.scale
    return _tabulated(x, requantization(ratio, to).of(integer_math.absolute(steps(x))))


def prelu(to: Quantization, x: Tensor, slope: Tensor) -> VectorOp:
    """Each branch is zero on the other's side, so that their sum is the function.

    Constant slopes often allow a pass less, which is proved by trying each with every input.
    """
    zero, scale = x.grid.zero_point, x.grid.scale
    above = requantization(scale / to.scale, to)
    below = requantization(scale * slope.grid.scale / to.scale, to)
    positive = above.of(x, bias=-zero, low=to.zero_point, high=INT32_MAX)
    sloped = VectorOp(
        slope, bias=-slope.grid.zero_point, multiplier=VectorOp(x, bias=-zero, high=0)
    )
    general = below.of(sloped, offset=positive)
    if not slope.is_constant or x.dtype.itemsize > 1 or slope.dtype.itemsize > 1:
        return general
    factors = slope.stored.astype(INT16) - slope.grid.zero_point
    narrowest = INT8 if np.abs(factors).max() < 128 else INT16
    factor = Tensor.constant(slope.name, factors.astype(narrowest))
    both_sides = VectorOp(x, bias=-zero, multiplier=factor)
    quicker = (
        below.of(both_sides, low=x),  # for slopes up to 1, if the grids are the same
        below.of(both_sides, low=above.of(x, bias=-zero)),  # for slopes up to 1
        below.of(replace(both_sides, high=0), offset=positive),  # for slopes from 0
    )
    slopes, places = np.unique(slope.stored, return_index=True)
    every = {x: np.arange(256).astype(x.dtype)[:, None], slope: slopes}
    every[factor] = factors.ravel()[places]
    expected = formula.run(general, every)
    return next((y for y in quicker if np.array_equal(formula.run(y, every), expected)), general)


def squared_difference(to: Quantization, a: Tensor, b: Tensor) -> VectorOp:
    left = 7 if to.dtype.itemsize == 1 else 0
    common = 2 * max(a.grid.scale, b.grid.scale)
    first, second = (_term(x, left, x.grid.scale / common) for x in (a, b))
    difference = VectorOp(second, multiplier=-1, offset=first)
    square = VectorOp(difference, multiplier=difference)
    return requantization(common**2 / (to.scale * 4**left), to).of(square)


def _term(x: Tensor, left: int, ratio: float) -> VectorOp:
    """An operand on a common grid. The coarser one is only halved, which needs no table."""
    if left and ratio == 0.5:
        return VectorOp(x, bias=-x.grid.zero_point, multiplier=1 << (left - 1))
    return _shifted_and_scaled(x, left, ratio)


def divide(to: Quantization, a: Tensor, b: Tensor) -> VectorOp:
    """The dividend, shifted left as far as it goes, times the reciprocal of the divisor's
    magnitude. The runtime stops at a divisor of zero; here that counts as one step."""
    ratio = a.grid.scale / (b.grid.scale * to.scale)
    multiplier, shift = map(int, quantize_multiplier(ratio))
    size = VectorOp(integer_math.absolute(steps(b)), low=1)
    divisor_bits = fixed_point.bit_length(size)
    inverse = _tabulated(b, fixed_point.reciprocal(size, divisor_bits))

    sign = VectorOp(b, bias=-b.grid.zero_point, multiplier=-2, offset=-1, low=-1, high=1)
    negated = VectorOp(a, bias=-a.grid.zero_point, multiplier=sign)  # of a · sign(b)
    # A negative number has the bits of its complement.
    complement = VectorOp(negated, offset=-1)
    bits = fixed_point.bit_length(VectorOp(negated, multiplier=-1, low=complement))
    quotient = product(VectorOp(negated, multiplier=INT32_MIN, shift=bits), inverse)
    right = VectorOp(bits, bias=1 - shift, multiplier=-1, offset=divisor_bits, low=0, high=63)
    scaled, (low, high) = product(quotient, multiplier), to.range
    y = VectorOp(shifted(scaled, right), bias=_overshifted(scaled, right))
    return replace(y, offset=to.zero_point, low=low, high=high)


def _overshifted(x: VectorOp, bits: VectorOp) -> VectorOp:
    """What the runtimes make of a rounding shift by 32 bits or more, and 0 for a shorter one.

    C leaves it undefined. On x86 the count wraps around, and a result that is not negative gains 1.
    """
    wrapped = VectorOp(x, shift=VectorOp(bits, bias=-32, low=0))
    rounded = VectorOp(wrapped, bias=VectorOp(x, offset=1, low=0, high=1))
    return VectorOp(rounded, multiplier=VectorOp(bits, bias=-31, low=0, high=1))


def rsqrt(to: Quantization, x: Tensor) -> VectorOp:
    """Zero gives the largest result. So does a negative input, at which the runtime stops."""
    ratio = 1 / (math.sqrt(x.grid.scale) * to.scale)
    multiplier, shift = fixed_point.inverse_root(steps(x))
    in_q20 = VectorOp(multiplier, shift=VectorOp(shift, bias=11), rounding=Rounding.DOUBLE)
    low, high = to.range
    least = VectorOp(x, bias=-x.grid.zero_point - 1, multiplier=low - high, offset=low, low=low)
    return _tabulated(x, requantization(ratio / 2**20, to).of(in_q20, low=least, high=high))


def sqrt(to: Quantization, x: Tensor) -> VectorOp:
    """LiteRT computes it in floats, and cuts off the fraction. For int16 this takes x / √x in fixed
    point, and can be one step from that."""
    if x.dtype.itemsize == 1:
        roots = np.sqrt(np.maximum(byte_values(x), 0)) / np.float32(to.scale)
        return VectorOp.lookup(x, np.clip(np.trunc(roots) + to.zero_point, *to.range))
    positive = VectorOp(x, bias=-x.grid.zero_point, low=0)
    multiplier, shift = fixed_point.inverse_root(positive)
    in_q23 = VectorOp(positive, multiplier=VectorOp(multiplier, shift=shift), shift=8)
    how = requantization(math.sqrt(x.grid.scale) / to.scale / 2**23, to)
    return replace(how, rounding=Rounding.FLOOR).of(in_q23)


def sum_of_steps(to: Quantization, grid: Quantization, total: Integers) -> VectorOp:
    """The result of ADD_N or CUMSUM, from the sum of their int8 inputs' steps.

    TFLite Micro starts such a sum from the stored integer 0, not from the zero point, so the result
    is off by that much unless the zero point is 0.
    """
    fine = VectorOp(total, bias=-grid.zero_point, multiplier=1 << 19)
    return requantization(grid.scale / (to.scale * 2**19), to).of(fine)


def product_step(x: Integers, factor: int | Integers, ratio: float) -> VectorOp:
    """`x · factor · ratio`, as REDUCE_PROD rounds it: once, and with 15 bits of the ratio."""
    multiplier, shift = map(int, quantize_multiplier(ratio))
    multiplier, shift = min((multiplier + (1 << 15)) >> 16, (1 << 15) - 1), shift - 16
    require(shift > 0, "its scales are too far apart")
    scaled = (
        factor * multiplier if isinstance(factor, int) else VectorOp(factor, multiplier=multiplier)
    )
    return VectorOp(VectorOp(x, multiplier=scaled, shift=shift - 1), bias=1, shift=1)


def as_in_c(function: RealFunction) -> RealFunction:
    """The function of float32 as a C library rounds it. numpy's own can be further off."""
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def _interpolated(function: RealFunction) -> Kernel:
    def kernel(to: Quantization, x: Tensor) -> VectorOp:
        require(not (x.grid.zero_point or to.zero_point), "an int16 operand has a zero point")
        return interpolation.interpolate(x, interpolation.knots(function, x.grid, to))

    return kernel


def tables_of(function: RealFunction) -> dict[str, Any]:
    """LiteRT's two kernels for a function that it looks up, as the fields of a `Function`."""
    return {"litert": litert.table_of(function), "litert_int16": _interpolated(function)}


def _gelu(x: np.ndarray) -> np.ndarray:
    erfc = as_in_c(np.vectorize(math.erfc))
    return np.float32(0.5) * x * erfc(x * np.float32(-math.sqrt(0.5)))


def _gelu_by_tanh(x: np.ndarray) -> np.ndarray:
    inner = np.float32(math.sqrt(2 / math.pi)) * (x + np.float32(0.044715) * x * x * x)
    return np.float32(0.5) * x * (1 + as_in_c(np.tanh)(inner))


EXP = tables_of(as_in_c(np.exp))
LOG = tables_of(as_in_c(lambda x: np.log(np.maximum(x, 0))))
GELU, GELU_BY_TANH = tables_of(_gelu), tables_of(_gelu_by_tanh)
rsqrt_by_table = _interpolated(lambda x: 1 / np.sqrt(np.maximum(x, 0)))
elu = litert.table_of(as_in_c(lambda x: np.where(x < 0, np.expm1(x), x)))
