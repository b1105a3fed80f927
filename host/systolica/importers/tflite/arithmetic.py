"""Elementwise arithmetic, in as few passes of the vector unit as give the runtime's result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from systolica.graph import Step
from systolica_hdl.isa import Function, Rounding

from ..common import Unsupported, require
from .fixed_point import quantize_multiplier, rescale, shift_away
from .layer import ACTIVATIONS, INTEGERS, Layer, Operand, operator
from .options import output_terms, scaling

_BINARY = (
    "int8 or int16. Operands broadcast, and may be constants. Fused activations."
    " Also int32 constants, in arithmetic on shapes."
)
INT8_VALUES = np.arange(256).astype(np.int8).astype(np.int64)  # in the order of a table


def _operands(layer: Layer) -> tuple[Operand, Operand, Operand]:
    a = layer.input(0, *ACTIVATIONS, "int32")
    b = layer.input(1, a.type, role="second input")
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError as error:
        raise Unsupported(f"shapes {a.shape} and {b.shape} do not broadcast") from error
    return a, b, layer.output(shape, a.type)


def _on_shapes(layer: Layer, function: Callable[..., np.ndarray], y: Operand) -> None:
    a, b = (layer.constant(index, "int32 input", "int32") for index in (0, 1))
    require(not y.quantized, "it is quantized to int32")
    require(not layer.option("FusedActivationFunction"), "it has a fused activation on int32")
    layer.fold(y, lambda: function(a, b))


@operator("ADD", _BINARY)
@operator("SUB", _BINARY)
def _add_or_sub(layer: Layer) -> None:
    a, b, y = _operands(layer)
    sign = 1 if layer.source.kind == "ADD" else -1
    if y.type == "int32":
        return _on_shapes(layer, lambda a, b: a + sign * b, y)

    # The runtime shifts both operands left and rescales them to twice the coarser one's scale.
    # For the coarser one that is an exact halving.
    left = 20 if y.type == "int8" else 15
    (fine, fine_sign), (coarse, coarse_sign) = sorted([(a, 1), (b, sign)], key=lambda t: t[0].scale)
    common = 2 * coarse.scale
    ratio, to_output = fine.scale / common, common / (y.scale * 2**left)
    coarse_factor = coarse_sign << (left - 1)

    if y.type == "int16":
        shifted = Step(fine.tensor, bias=-fine.zero, multiplier=1 << left)
        term = Step(shifted, **scaling(ratio))
        term = term if fine_sign > 0 else Step(term, multiplier=-1)
    else:
        # Rounding once instead of twice needs no table, and seldom changes any of the 65,536
        # possible outputs. Where it would, the exact terms are looked up.
        values = INT8_VALUES - fine.zero
        multiplier, shift = map(int, quantize_multiplier(ratio))
        exact = fine_sign * rescale(values << left, ratio)
        quick = fine_sign * shift_away(values * multiplier, shift - left)
        others, differ = (INT8_VALUES[:, None] - coarse.zero) * coarse_factor, exact != quick
        outputs = [rescale(others + terms[differ], to_output) for terms in (exact, quick)]
        if np.array_equal(*(np.clip(each + y.zero, *y.limits) for each in outputs)):
            term = Step(fine.tensor, bias=-fine.zero, multiplier=fine_sign * multiplier)
            term = replace(term, shift=shift - left, rounding=Rounding.AWAY)
        else:
            term = Step(fine.tensor, function=Function.LOOKUP, table=exact.astype(np.int32))
    total = Step(coarse.tensor, bias=-coarse.zero, multiplier=coarse_factor, offset=term)
    layer.elementwise(Step(total, **output_terms(layer, to_output, y)), y)


@operator("MUL", f"{_BINARY} As in the runtime, int16 inputs have no zero point.")
def _mul(layer: Layer) -> None:
    a, b, y = _operands(layer)
    if y.type == "int32":
        return _on_shapes(layer, np.multiply, y)
    # With zero points, a product could pass 32 bits.
    require(y.type == "int8" or a.zero == b.zero == 0, "an int16 input has a zero point")
    ratio = a.scale * b.scale / y.scale
    a, b = (a, b) if a.zero else (b, a)  # an operand with no zero point needs no pass of its own
    factor = Step(b.tensor, bias=-b.zero) if b.zero else b.tensor
    product = Step(a.tensor, bias=-a.zero, multiplier=factor)
    layer.elementwise(Step(product, **output_terms(layer, ratio, y)), y)


@operator(
    "QUANTIZE",
    "Between int8, uint8, int16 and int32. From float32 only at a model's input, on the host.",
)
def _quantize(layer: Layer) -> None:
    x = layer.input(0, *INTEGERS)
    y = layer.output(x.shape, *INTEGERS)
    require(x.type != "int32" or x.zero > x.limits[0], "its zero point is out of range")
    terms = output_terms(layer, x.scale / y.scale, y)
    layer.elementwise(Step(x.tensor, bias=-x.zero, **terms), y)


@operator("DEQUANTIZE", "To float32, only at a model's output, on the host.")
def _dequantize(layer: Layer) -> None:
    layer.input(0, *INTEGERS)
    raise Unsupported("its result is not an output of the model")
