"""Any function of integers that are too wide for one table, as polynomials on 256 segments.

The segments are of equal length, or grow with the distance from zero as a float's steps do. Each
coefficient is a table. The cheapest form that is near enough is chosen, and its error is measured.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from systolica_hdl.isa import INT32_MAX, Function, Rounding

from ..ir import Quantization, Tensor, VectorOp
from . import formula
from .onnxruntime import rescaled

Curve = Callable[[np.ndarray], np.ndarray]
"""A function of stored integers, which may be given values between them."""

_FRACTION = 22
"""A position is a signed segment's number, with this many bits of fraction."""
_SEGMENTS = np.arange(256).astype(np.int8).astype(np.float64)
_DEGREES = (1, 2, 3)
_BITS_IN_AN_OCTAVE = (4, 3, 2)


class Fit(NamedTuple):
    program: VectorOp
    error: float
    """The largest at the samples, as a real."""


def samples(low: int, high: int, centre: int) -> np.ndarray:
    """Integers all over a range, and more of them near its `centre`."""
    distances = np.rint(2 ** np.arange(0, 32, 1 / 128))
    points = np.r_[centre - distances, centre, centre + distances, np.linspace(low, high, 4099)]
    return np.unique(np.clip(np.rint(points), low, high))


@np.errstate(all="ignore")
def fit(x: Tensor, function: Curve, to: Quantization, tolerance: float) -> Fit:
    """The reals that `function` gives, stored as `to`, within `tolerance` if that can be had."""
    low, high = (end - to.zero_point for end in to.range)

    def steps(integers: np.ndarray, margin: float = 0) -> np.ndarray:
        return np.clip(np.nan_to_num(function(integers) / to.scale), low - margin, high + margin)

    # Where the function has levelled off or saturates, the input is clamped.
    zero, allowed = x.grid.zero_point, max(tolerance / to.scale, 1.0 if high > 1 << 16 else 0.0)
    points = samples(*x.grid.range, zero)
    wanted = steps(points)
    flat_below = int(np.argmax(np.abs(wanted - wanted[0]) > allowed / 4))
    flat_above = int(np.argmax(np.abs(wanted[::-1] - wanted[-1]) > allowed / 4))
    first, last = points[max(flat_below - 1, 0)], points[-max(flat_above, 1)]
    core = int(first), int(max(first, last))
    points = np.union1d(points, np.rint(np.linspace(*core, 4099)))
    wanted, best = steps(points), None
    # A margin keeps the corner where the result saturates out of the polynomials.
    for program in _candidates(x, lambda at: steps(at, high - low), core, to):
        found = formula.run(program, {x: points.astype(np.int64)}) - to.zero_point
        error = float(np.abs(found - wanted).max())
        if best is None or error * to.scale < 0.9 * best.error:
            best = Fit(program, error * to.scale)
        if error <= allowed + 0.5:
            break
    assert best
    return best


def _candidates(
    x: Tensor, steps: Curve, core: tuple[int, int], to: Quantization
) -> Iterator[VectorOp]:
    (first, last), (low, high), zero = core, to.range, to.zero_point
    if last - first < 256:
        table = np.clip(np.rint(steps(first + np.arange(256.0))) + zero, low, high)
        yield VectorOp.lookup(x, table, offset=-first, low=0, high=last - first)
        return
    middle, (least, most) = (first + last + 1) // 2, x.grid.range
    wraps = max(most - middle, middle - least) > INT32_MAX
    source = VectorOp(x, low=first, high=last) if wraps else x
    before, at, after = steps(np.array([first, middle, last], np.float64))
    if abs(at + zero) < INT32_MAX:
        line = {"bias": -middle, "offset": round(at) + zero, "low": low, "high": high}
        yield rescaled(source, (after - before) / (last - first), **line)
    for degree in _DEGREES:
        yield _polynomials(*_even(source, middle, last - first), steps, degree, to)
    for bits in _BITS_IN_AN_OCTAVE:
        yield _polynomials(*_by_octaves(x, core, bits), steps, _DEGREES[-1], to)


class _Layout(NamedTuple):
    position: VectorOp
    integers: Curve
    """The input at a position, which is counted in segments."""


def _even(x: Tensor | VectorOp, middle: int, length: int) -> _Layout:
    end, width = (128 << _FRACTION) - 1, length / 256
    position = rescaled(x, 2**_FRACTION / width, bias=-middle, low=-end, high=end)
    return _Layout(position, lambda at: middle + at * width)


def _by_octaves(x: Tensor, core: tuple[int, int], bits: int) -> _Layout:
    """2^bits segments in each octave, and twice as many below 2^base."""
    zero = x.grid.zero_point
    low, high = (max(end - zero, -INT32_MAX) for end in core)
    base = max(max(-low, high).bit_length() - ((128 >> bits) - 2), 1)
    centred = VectorOp(x, offset=-zero, low=low, high=high)
    size = VectorOp(centred, multiplier=-1, low=centred)
    zeros = VectorOp(size, low=1 << base - 1, function=Function.LEADING_ZEROS)
    length = VectorOp(zeros, multiplier=-1, offset=32)
    octave = VectorOp(length, bias=-base, multiplier=VectorOp(centred, low=-1, high=1))
    within = VectorOp(centred, multiplier=2 << bits + _FRACTION, shift=length)

    def integers(at: np.ndarray) -> np.ndarray:
        octaves = np.maximum(np.abs(at) // 2**bits - 1, 0)
        mantissa = np.abs(at) - octaves * 2**bits
        return zero + np.sign(at) * mantissa * 2.0 ** (base + octaves - bits - 1)

    return _Layout(VectorOp(octave, multiplier=1 << bits + _FRACTION, offset=within), integers)


def _polynomials(
    position: VectorOp, integers: Curve, steps: Curve, degree: int, to: Quantization
) -> VectorOp:
    """Horner's rule, for polynomials through each segment's Chebyshev nodes."""
    nodes = (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    values = steps(integers(np.add.outer(nodes, _SEGMENTS)).ravel()).reshape(degree + 1, -1)
    coefficients = np.linalg.solve(np.vander(nodes), values)
    unit = 2.0 ** (math.frexp(1.001 * np.abs(coefficients).sum(0).max())[1] - 31)
    segment = VectorOp(position, shift=_FRACTION)
    fraction = VectorOp(segment, multiplier=-(1 << _FRACTION), offset=position)
    total, *rest = (VectorOp.lookup(segment, np.rint(each / unit)) for each in coefficients)
    for coefficient in rest:
        product = VectorOp(total, multiplier=fraction, shift=_FRACTION, rounding=Rounding.AWAY)
        total = VectorOp(product, bias=coefficient)
    return rescaled(total, unit, offset=to.zero_point, low=to.range[0], high=to.range[1])


def inverse_root(x: Tensor, degree: int, factor: float = 1.0) -> tuple[VectorOp, VectorOp]:
    """`factor` over the `degree`-th root of a positive integer, as m · 2^(e − 29 − 30 / degree).

    It returns m, which has 30 bits if `factor` is from ½ to 1, and e.
    """
    exponent = VectorOp(VectorOp(x, function=Function.LEADING_ZEROS), bias=-2, shift=degree - 1)
    shift = VectorOp(exponent, multiplier=-degree, offset=30)
    span = Quantization(x.dtype, bounds=(1 << 30 - degree, 1 << 30))
    scaled = Tensor("scaled", (), x.dtype, quantization=span)
    to = Quantization(x.dtype, 2.0**-29, bounds=(0, 1 << 30))
    mantissa = fit(scaled, lambda at: factor * (at / 2**30) ** (-1 / degree), to, 2.0**-25).program
    return mantissa.reading({scaled: VectorOp(x, multiplier=1 << 30, shift=shift)}), exponent
