"""A lane's multiplier and rounding shifter."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from ..isa import Rounding
from ..parts.block import Block
from ..parts.pipeline import delayed, mask_below, registered, wire

_FLOAT_BITS = 24
_FRACTION_BITS = 31


def _excess(m: Module, value: Value, enable: Value) -> Value:
    """A mask of the low bits of `value` that a float32 has no room for."""
    high = value[_FLOAT_BITS:-1]
    excess = wire(m, Mux(enable, high ^ value[-1].replicate(len(high)), 0))
    for step in range((len(high) - 1).bit_length()):
        excess = wire(m, excess | excess.shift_right(1 << step))
    return excess


def _round_off(value: Value, excess: Value) -> Value:
    """`value` with the bits under `excess` rounded away, to nearest with ties to even."""
    half = excess ^ excess[1:]
    odd = (value[1:] & half).any()
    return (value + excess[1:] + odd) & ~Cat(excess, 0).as_signed()


class Scale(Block):
    """Computes `value · multiplier / 2^shift`, rounded as `rounding` says.

    The result is `floor + up`, and the caller's next adder takes `up` as its carry. It accepts new
    factors every cycle and never stalls. The latency is 5 cycles, or 8 if built with
    `float_rounding`. `rounding` must be stable meanwhile.
    """

    def __init__(self, *, float_rounding: bool) -> None:
        super().__init__(
            {
                "value": In(signed(32)),
                "multiplier": In(signed(32)),
                "shift": In(6),
                "rounding": In(2),
                "floor": Out(signed(64)),
                "up": Out(1),
            }
        )
        self._float_rounding = float_rounding

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        value, multiplier, shift = self.value, self.multiplier, self.shift
        as_float = self.rounding == Rounding.FLOAT
        if self._float_rounding:
            value = registered(m, _round_off(value, _excess(m, value, as_float))[:33].as_signed())
            multiplier = registered(m, multiplier)
            shift = registered(m, shift)

        product = self._multiply(m, value, multiplier, shift)
        shift = delayed(m, shift, 3, "shift")
        if self._float_rounding:
            product_excess = registered(m, _excess(m, product, as_float))
            exact = registered(m, product)
            product = registered(m, _round_off(exact, product_excess)[:64].as_signed())
            shift = delayed(m, shift, 2, "late_shift")
        self._shift_and_round(m, product, shift, as_float)
        return m

    def _shift_and_round(self, m: Module, product: Value, shift: Value, as_float: Value) -> None:
        """Shift by bytes and then by bits. One bit is kept below the result, to round with."""
        doubled = wire(m, product.shift_left(1))
        byte_has_ones = Cat(doubled.word_select(k, 8).any() for k in range(8))
        coarse = registered(m, doubled >> shift[3:].shift_left(3))
        sticky = registered(m, (byte_has_ones & mask_below(shift[3:], 8)).any())
        bit_shift = registered(m, shift[:3])
        fine = wire(m, coarse >> bit_shift)
        half, odd, negative = fine[0], fine[1], coarse[-1]
        above_half = sticky | (coarse[:8] & mask_below(bit_shift, 8)).any()
        tie_goes_up = Mux(self.rounding == Rounding.AWAY, ~negative, ~as_float | odd)
        up = registered(m, half & (self.rounding != Rounding.FLOOR) & (above_half | tie_goes_up))
        floor = registered(m, fine[1:])
        m.d.comb += [self.floor.eq(floor), self.up.eq(up)]

    def _multiply(self, m: Module, value: Value, multiplier: Value, shift: Value) -> Value:
        """The product, 3 cycles later, from partial products that each fit an 18 × 18 DSP block."""
        value_low, value_high = value[:16], value[16:].as_signed()
        factor_low, factor_high = multiplier[:16], multiplier[16:].as_signed()
        low_low = registered(m, value_low * factor_low)
        low_high = registered(m, value_low * factor_high)
        high_low = registered(m, value_high * factor_low)
        high_high = registered(m, value_high * factor_high)

        # TFLite's two roundings are one, to nearest with ties upward, of a product that has been
        # pushed away from zero by half of what the first of them drops.
        twice = (self.rounding == Rounding.DOUBLE) & (shift > _FRACTION_BITS)
        push = registered(m, Cat(twice, twice & (value[-1] ^ multiplier[-1])).as_signed())
        outer = registered(
            m, Cat(low_low, high_high).as_signed() + push.shift_left(_FRACTION_BITS - 1)
        )
        inner = registered(m, low_high + high_low)
        product = Signal(signed(64), reset_less=True)
        m.d.sync += product.eq(outer + inner.shift_left(16))
        return product
