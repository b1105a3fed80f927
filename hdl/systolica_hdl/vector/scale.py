"""A lane's multiplier and rounding shifter."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value, signed
from amaranth.lib.wiring import In, Out

from ..isa import Rounding
from ..isa.latency import FLOAT_DETOUR_CYCLES
from ..parts.block import Block
from ..parts.pipeline import binary_mux, delayed, registered, wire

_FLOAT_BITS = 24
_FRACTION_BITS = 31
_LOW_BITS = 15
"""A factor's low part. The rest, even of a 33-bit factor, fits an 18 × 18 DSP block."""
_MULTIPLY_CYCLES = 4
_KEPT_BITS = 33
"""What the shifter keeps beside the sign: 32 bits, and one below them to round with."""


def sum_with_carry(a: Value, b: Value, carry: Value) -> Value:
    """`a + b + carry` of signed values, written so that synthesis builds a single adder."""
    return (Cat(1, a).as_signed() + Cat(carry, b).as_signed())[1:].as_signed()


def _through_highest_one(m: Module, value: Value) -> Value:
    """A mask from bit 0 to the highest set bit. A bit looks at the four from itself up, and shares
    the rest of the search with its nibble, which saves half the gates."""
    in_pair = wire(m, value | value.shift_right(1))
    mask = in_pair | in_pair.shift_right(2)
    for low in range(4, len(value), 4):
        mask |= Mux(value[low:].any(), (1 << low) - 1, 0)
    return mask


def _excess(m: Module, value: Value, enable: Value) -> Value:
    """A mask of the low bits of `value` that a float32 has no room for."""
    high = value[_FLOAT_BITS:-1]
    magnitude = wire(m, Mux(value[-1], ~high, high))
    excess = wire(m, Mux(enable, _through_highest_one(m, magnitude), 0))
    return excess


def _round_off(value: Value, excess: Value) -> Value:
    """`value` with the bits under `excess` rounded away, to nearest with ties to even."""
    half = excess & ~Cat(excess[1:], 0)
    odd = (value[1:] & half).any()
    return sum_with_carry(value, Cat(excess[1:], 0), odd) & ~Cat(excess, 0).as_signed()


def _shift_by_digit(
    m: Module, bits: Value, negative: Value, digit: Value, step: int
) -> tuple[Value, Value, Value]:
    """One level of the shifter, which shifts right by `step` times a `digit` from 0 to 3.

    Returns the bits that finer levels may still need, whether it dropped a one below them, and
    whether it dropped anything but copies of the sign above them.
    """
    width = _KEPT_BITS + step - 1
    windows = [(k * step, k * step + width) for k in range(4)]
    signs = Mux(negative, (1 << width) - 1, 0)
    kept = [Cat(bits[low:high], signs)[:width] for low, high in windows]
    below = [bits[:low].any() if low else 0 for low, _ in windows]
    above = [
        Mux(negative, ~bits[high:].all(), bits[high:].any()) if high < len(bits) else 0
        for _, high in windows
    ]
    shifted = wire(m, binary_mux(digit, kept))
    inexact = wire(m, binary_mux(digit, below))
    overflow = wire(m, binary_mux(digit, above))
    return shifted, inexact, overflow


class Scale(Block):
    """Computes `value · multiplier / 2^shift`, rounded as `rounding` says.

    The result is `floor + up`, and the caller's next adder takes `up` as its carry. If `floor`
    needs more than 33 bits, `overflow` is high and only its sign is right. It accepts new inputs
    every cycle and never stalls. The latency is 6 cycles, or 9 if built with `float_rounding`.

    With `shortcuts` too, other roundings than `FLOAT` take only 7. The first two inputs after the
    last `FLOAT` are then lost.
    """

    def __init__(self, *, float_rounding: bool, shortcuts: bool = False) -> None:
        super().__init__(
            {
                "value": In(signed(32)),
                "multiplier": In(signed(32)),
                "shift": In(6),
                "rounding": In(2),
                "floor": Out(signed(33)),
                "up": Out(1),
                "overflow": Out(1),
            }
        )
        self._float_rounding, self._shortcuts = float_rounding, shortcuts

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        value, multiplier, shift, rounding = self.value, self.multiplier, self.shift, self.rounding
        if self._float_rounding:
            excess = _excess(m, value, rounding == Rounding.FLOAT)
            value = registered(m, _round_off(value, excess)[:33].as_signed())
            multiplier = registered(m, multiplier)
            shift = registered(m, shift)
            rounding = registered(m, rounding)

        twice = (rounding == Rounding.DOUBLE) & (shift > _FRACTION_BITS)
        product = self._multiply(m, value, multiplier, twice)
        shift = delayed(m, shift, _MULTIPLY_CYCLES, "shift")
        rounding = delayed(m, rounding, _MULTIPLY_CYCLES, "rounding")
        if self._float_rounding:
            product_excess = registered(m, _excess(m, product, rounding == Rounding.FLOAT))
            exact = registered(m, product)
            rounded = registered(m, _round_off(exact, product_excess)[:64].as_signed())
            late_shift = delayed(m, shift, FLOAT_DETOUR_CYCLES, "late_shift")
            late_rounding = delayed(m, rounding, FLOAT_DETOUR_CYCLES, "late_rounding")
            is_late = late_rounding == Rounding.FLOAT if self._shortcuts else Const(1)
            product = wire(m, Mux(is_late, rounded, product))
            shift = wire(m, Mux(is_late, late_shift, shift))
            rounding = wire(m, Mux(is_late, late_rounding, rounding))
        self._shift_and_round(m, product, shift, rounding)
        return m

    def _multiply(self, m: Module, value: Value, multiplier: Value, twice: Value) -> Value:
        """The product, 4 cycles later, by long multiplication.

        Each partial product is added to the sum so far a cycle after the one before, so a DSP block
        that has an adder does all the work.
        """
        value_low, value_high = value[:_LOW_BITS], value[_LOW_BITS:].as_signed()
        factor_low, factor_high = multiplier[:_LOW_BITS], multiplier[_LOW_BITS:].as_signed()
        value_high_1 = registered(m, value_high)
        value_high_2 = registered(m, value_high_1)
        low_low = registered(m, value_low * factor_low)
        low_high = registered(m, value_low * factor_high)
        high_low = registered(m, value_high_1 * delayed(m, factor_low, 1, "factor_low"))
        high_high = registered(m, value_high_2 * delayed(m, factor_high, 2, "factor_high"))

        # TFLite's two roundings are one, to nearest with ties upward, of a product that has been
        # pushed away from zero by half of what the first of them drops: 2^30, just above `low_low`.
        push = registered(m, Cat(twice, twice & (value[-1] ^ multiplier[-1])))
        first_sum = registered(m, low_high + Cat(low_low[_LOW_BITS:], push).as_signed())
        second_sum = registered(m, high_low + first_sum)
        third_sum = registered(m, high_high + second_sum[_LOW_BITS:].as_signed())
        lowest = delayed(m, low_low[:_LOW_BITS], 3, "lowest")
        middle = registered(m, second_sum[:_LOW_BITS])
        product = wire(m, Cat(lowest, middle, third_sum)[:64].as_signed())
        return product

    def _shift_and_round(self, m: Module, product: Value, shift: Value, rounding: Value) -> None:
        """Shift by multiples of 16 and of 4 in one cycle, and by the rest in the next."""
        by_16, inexact_16, overflow_16 = _shift_by_digit(
            m, Cat(0, product), product[-1], shift[4:], 16
        )
        by_4, inexact_4, overflow_4 = _shift_by_digit(m, by_16, product[-1], shift[2:4], 4)
        coarse = registered(m, by_4)
        sticky = registered(m, inexact_16 | inexact_4)
        coarse_overflow = registered(m, overflow_16 | overflow_4)
        negative = registered(m, product[-1])
        bit_shift = registered(m, shift[:2])
        mode = registered(m, rounding)

        fine, inexact, fine_overflow = _shift_by_digit(m, coarse, negative, bit_shift, 1)
        half, odd = fine[0], fine[1]
        to_even = (mode == Rounding.FLOAT) if self._float_rounding else Const(0)
        tie_goes_up = Mux(mode == Rounding.AWAY, ~negative, ~to_even | odd)
        up = registered(m, half & (mode != Rounding.FLOOR) & (sticky | inexact | tie_goes_up))
        floor = registered(m, Cat(fine[1:], negative))
        overflow = registered(m, coarse_overflow | fine_overflow)
        m.d.comb += [self.floor.eq(floor), self.up.eq(up), self.overflow.eq(overflow)]
