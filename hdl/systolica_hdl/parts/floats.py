"""Combinational float32 arithmetic: IEEE 754's, with subnormals flushed and a single NaN.

Every result is rounded to nearest, with ties to even. Operands are bits: 32, or 16 for a bfloat16.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value

from .pipeline import wire

NAN = 0x7FC0_0000
_BIAS, _FRACTION_BITS, _TOP_EXPONENT = 127, 23, 255


class _Fields:
    """A float32 or a bfloat16, unpacked. `flushed` is its bits with a subnormal made zero."""

    def __init__(self, m: Module, bits: Value) -> None:
        operand = wire(m, bits.as_unsigned())
        self.sign, self.exponent, self.fraction = operand[-1], operand[-9:-1], operand[:-9]
        self.is_zero, self.is_special = self.exponent == 0, self.exponent.all()
        self.is_nan = self.is_special & self.fraction.any()
        self.significand = Cat(self.fraction, 1)
        self.flushed = Cat(Mux(self.is_zero, 0, operand[:-1]), self.sign)


def _normalized(m: Module, value: Value) -> tuple[Value, Value]:
    """`value` shifted left until its top bit is set, and the shift distance."""
    distance: list[Value] = []
    for step in reversed(range((len(value) - 1).bit_length())):
        empty = wire(m, value[-(1 << step) :] == 0)
        shifted = wire(m, Mux(empty, value.shift_left(1 << step)[: len(value)], value))
        value, distance = shifted, [empty, *distance]
    return value, Cat(distance)


def _rounded(m: Module, exponent: Value, normalized: Value) -> Value:
    """The 31 bits of magnitude, from a signed, biased exponent and a significand of any length."""
    normalized = Cat(Const(0, max(0, _FRACTION_BITS + 3 - len(normalized))), normalized)
    kept, dropped = normalized[-1 - _FRACTION_BITS : -1], normalized[: -1 - _FRACTION_BITS]
    # Just below the smallest normal number, IEEE 754 has one bit fewer, and so rounds up sooner.
    up = dropped[-1] & (dropped[:-1].any() | kept[0]) | (exponent == 0) & kept.all()
    rounded = wire(m, Cat(kept, exponent).as_signed() + up)
    top = rounded.shift_right(_FRACTION_BITS)
    finite = Mux(top > 0, rounded[:31], 0)
    return Mux(top >= _TOP_EXPONENT, _TOP_EXPONENT << _FRACTION_BITS, finite)


def _result(
    m: Module, sign: Value, magnitude: Value, *, zero: Any, infinite: Any, nan: Any
) -> Value:
    """Pack a float32, with the special cases in place of `magnitude` where they hold."""
    special = Mux(infinite, _TOP_EXPONENT << _FRACTION_BITS, 0)
    result = wire(m, Mux(nan, NAN, Cat(Mux(zero | infinite, special, magnitude), sign)))
    return result


def add(m: Module, a: Value, b: Value) -> Value:
    """The float32 sum: align the smaller operand, add or subtract, normalize, and round."""
    swap = wire(m, a[:31] < b[:31])
    large, small = _Fields(m, Mux(swap, b[:32], a[:32])), _Fields(m, Mux(swap, a[:32], b[:32]))
    gap = wire(m, (large.exponent - small.exponent)[:8])
    aligned = wire(
        m, Mux(small.is_zero, 0, small.significand).shift_left(26) >> Mux(gap > 26, 26, gap[:5])
    )
    # Three bits below the significand suffice: the guard, round and sticky bits.
    left, right = large.significand.shift_left(3), Cat(aligned[:24].any(), aligned[24:])
    subtract = large.sign ^ small.sign
    total = wire(m, Mux(subtract, left - right, left + right)[:28])
    normalized, distance = _normalized(m, total)
    exponent = wire(m, large.exponent + 1 - distance)
    zero = wire(m, large.is_zero | (total == 0))
    return _result(
        m,
        large.sign & ~(zero & subtract),
        _rounded(m, exponent, normalized),
        zero=zero,
        infinite=large.is_special,
        nan=large.is_nan | small.is_special & subtract,
    )


def multiply(m: Module, a: Value, b: Value) -> Value:
    """The float32 product of two float32, or of two bfloat16."""
    x, y = _Fields(m, a), _Fields(m, b)
    product = wire(m, x.significand * y.significand)
    normalized = wire(m, Mux(product[-1], product, product.shift_left(1)[:-1]))
    exponent = wire(m, x.exponent + y.exponent + product[-1] - _BIAS)
    zero, infinite = x.is_zero | y.is_zero, x.is_special | y.is_special
    return _result(
        m,
        x.sign ^ y.sign,
        _rounded(m, exponent, normalized),
        zero=zero,
        infinite=infinite,
        nan=x.is_nan | y.is_nan | zero & infinite,
    )


def compare(m: Module, a: Value, b: Value) -> tuple[Value, Value]:
    """Whether `a` is less than `b`, and whether it is equal. Neither holds with a NaN."""
    x, y = _Fields(m, a), _Fields(m, b)
    ordered = ~x.is_nan & ~y.is_nan
    left = wire(m, Mux(x.sign, -x.flushed[:31], x.flushed[:31]))
    right = wire(m, Mux(y.sign, -y.flushed[:31], y.flushed[:31]))
    return ordered & (left < right), ordered & (left == right)


def extreme(m: Module, a: Value, b: Value, *, least: bool = False) -> Value:
    """The maximum, or the minimum if `least`. It is NaN if either is, and `a` if they are equal."""
    x, y = _Fields(m, a), _Fields(m, b)
    takes_b, _ = compare(m, b, a) if least else compare(m, a, b)
    chosen = wire(m, Mux(x.is_nan | y.is_nan, NAN, Mux(takes_b, y.flushed, x.flushed)))
    return chosen


def from_integer(m: Module, value: Value) -> Value:
    """The float32 nearest to an int32."""
    magnitude = wire(m, abs(value.as_signed()))
    normalized, distance = _normalized(m, magnitude)
    exponent = wire(m, _BIAS + 31 - distance)
    rounded = _rounded(m, exponent, normalized)
    return _result(m, value[-1], rounded, zero=value == 0, infinite=0, nan=0)


def to_integer(m: Module, value: Value) -> Value:
    """The int32 toward zero, saturated, or 0 for a NaN."""
    x = _Fields(m, value)
    magnitude = wire(m, x.significand.shift_left(7) >> (_BIAS + 30 - x.exponent)[:5])
    exact = Mux(x.sign, -magnitude, magnitude)[:32]
    saturated = Mux(x.exponent > _BIAS + 30, Cat((~x.sign).replicate(31), x.sign), exact)
    return Mux(x.is_nan | (x.exponent < _BIAS), 0, saturated)


def to_bfloat16(m: Module, value: Value) -> Value:
    """The bfloat16 nearest to a float32."""
    x = _Fields(m, value)
    flushed = wire(m, x.flushed)
    return Mux(x.is_nan, NAN >> 16, (flushed + 0x7FFF + flushed[16])[16:32])
