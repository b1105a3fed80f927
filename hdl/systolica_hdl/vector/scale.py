"""A lane's multiplier and rounding shifter."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from ..isa import Rounding
from ..parts.block import Block
from ..parts.pipeline import delayed, lanes_below, named, staged

_FLOAT_BITS = 24
_FRACTION_BITS = 31


def _excess(m: Module, value: Value, enable: Value) -> Value:
    """A mask of the low bits of `value` that a float32 has no room for."""
    high = value[_FLOAT_BITS:-1]
    excess = named(m, Mux(enable, high ^ value[-1].replicate(len(high)), 0))
    for step in range((len(high) - 1).bit_length()):
        excess = named(m, excess | excess.shift_right(1 << step))
    return excess


def _round_off(value: Value, excess: Value) -> Value:
    """`value` with the bits under `excess` rounded away, to nearest with ties to even."""
    half = excess ^ excess[1:]
    odd = (value[1:] & half).any()
    return (value + excess[1:] + odd) & ~Cat(excess, 0).as_signed()


class Scale(Block):
    """`value · multiplier / 2^shift` is `floor + up`, rounded as `rounding` says.

    It takes new factors every cycle and answers 5 cycles later, or 8 if built with
    `float_rounding`. `rounding` must hold still meanwhile. The product is made of four parts that
    each fit an FPGA's 18 × 18 multiplier.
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
            value = staged(m, _round_off(value, _excess(m, value, as_float))[:33].as_signed())
            multiplier = staged(m, multiplier)
            shift = staged(m, shift)

        product = self._multiply(m, value, multiplier, shift)
        shift = delayed(m, shift, 3, "shift")
        if self._float_rounding:
            product_excess = staged(m, _excess(m, product, as_float))
            exact = staged(m, product)
            product = staged(m, _round_off(exact, product_excess)[:64].as_signed())
            shift = delayed(m, shift, 2, "late_shift")

        # Shift by bytes, then by bits. The half bit rides along, below the result.
        doubled = named(m, product.shift_left(1))
        byte_has_ones = Cat(doubled.word_select(k, 8).any() for k in range(8))
        coarse = staged(m, doubled >> shift[3:].shift_left(3))
        lost_bytes = staged(m, (byte_has_ones & lanes_below(shift[3:], 8)).any())
        bit_shift = staged(m, shift[:3])
        fine = named(m, coarse >> bit_shift)
        half, odd, negative = fine[0], fine[1], coarse[-1]
        above_half = lost_bytes | (coarse[:8] & lanes_below(bit_shift, 8)).any()
        tie_goes_up = Mux(self.rounding == Rounding.AWAY, ~negative, ~as_float | odd)
        up = staged(m, half & (self.rounding != Rounding.FLOOR) & (above_half | tie_goes_up))
        floor = staged(m, fine[1:])
        m.d.comb += [self.floor.eq(floor), self.up.eq(up)]
        return m

    def _multiply(self, m: Module, value: Value, multiplier: Value, shift: Value) -> Value:
        value_low, value_high = value[:16], value[16:].as_signed()
        factor_low, factor_high = multiplier[:16], multiplier[16:].as_signed()
        low_low = staged(m, value_low * factor_low)
        low_high = staged(m, value_low * factor_high)
        high_low = staged(m, value_high * factor_low)
        high_high = staged(m, value_high * factor_high)

        # TFLite's two roundings are one, to nearest with ties upward, of a product that has been
        # pushed away from zero by half of what the first of them drops.
        twice = (self.rounding == Rounding.DOUBLE) & (shift > _FRACTION_BITS)
        push = staged(m, Cat(twice, twice & (value[-1] ^ multiplier[-1])).as_signed())
        outer = staged(m, Cat(low_low, high_high).as_signed() + push.shift_left(_FRACTION_BITS - 1))
        inner = staged(m, low_high + high_low)
        product = Signal(signed(64), reset_less=True)
        m.d.sync += product.eq(outer + inner.shift_left(16))
        return product
