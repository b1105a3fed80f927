"""The two tables of TFLite's int16 softmax, as programs for the vector unit."""

from functools import cache

import numpy as np

from systolica_hdl.isa import Rounding

from ..ir import INT16, Quantization, Runtime, VectorOp
from .fixed_point import Integers
from .interpolation import interpolate, knots
from .tflite import scaling
from .tflite_functions import as_in_c

_LEAST, _MOST = -(1 << 15), (1 << 15) - 1
_SPAN = _MOST - _LEAST
_RESULTS = Quantization(INT16, 2 / _SPAN)
_REACH = 10
"""The exponential of anything under −10 counts as that of −10."""


@cache
def _knots(runtime: Runtime) -> tuple[np.ndarray, np.ndarray]:
    """Those of the exponential and of the reciprocal."""
    real = np.float64 if runtime == Runtime.LITERT else np.float32
    return (
        knots(as_in_c(np.exp), Quantization(INT16, _REACH / _SPAN, _MOST), _RESULTS, real),
        knots(lambda x: 1 / (1 + x), Quantization(INT16, 1 / _SPAN, _LEAST), _RESULTS, real),
    )


def exponential(x: Integers, step: float, runtime: Runtime) -> VectorOp:
    """In Q0.15, the exponential of `x · step`, which is not positive."""
    place = VectorOp(x, **scaling(step / (_REACH / _SPAN)), offset=_MOST, low=_LEAST, high=_MOST)
    return interpolate(place, _knots(runtime)[0])


def reciprocal(total: Integers, bits: Integers, runtime: Runtime) -> VectorOp:
    """In Q0.15, one over `total` scaled to lie from 1 to 2. `total` has `bits` significant bits."""
    centre = -(1 << 16) + _LEAST
    place = VectorOp(
        total, multiplier=1 << 17, shift=bits, rounding=Rounding.AWAY, offset=centre, high=_MOST
    )
    return interpolate(place, _knots(runtime)[1])
