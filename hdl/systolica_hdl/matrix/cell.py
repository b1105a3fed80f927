"""The multiply-accumulate (MAC) cell of the systolic array.

                 north (partial sum)
                        |
                  +-----v-----+
    west -------> | x · w + s | -------> east
    (activation)  +-----+-----+
                        v
                 south (partial sum)

`Cell` is the integer cell. Each option is a subclass that replaces one part of it.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..interfaces.operands import OPERAND, PAIR_OPERAND, WIDE_OPERAND
from ..parts import floats
from ..parts.block import Block
from ..parts.pipeline import masked


class Cell(Block):
    """Multiplies an activation by a stationary weight, and adds the product to a partial sum.

    Activations move from `west` to `east`, and partial sums from `north` to `south`. Four flags
    travel with each activation:

    - `valid`: the activation counts. If not, it is replaced by 0 and adds nothing.
    - `depthwise`: multiply the value on the column's `tap` bus instead.
    - `load`: copy the column's `weight` bus into `next_weight`.
    - `swap`: copy `next_weight` into `weight_in_use`, starting with this activation.

    So weights are double-buffered: the next tile loads while the current one is in use.

    An activation that arrives in cycle 0 is on `east` in cycle 1. Its product is added to the
    `north` of cycle 2, and the sum is on `south` in cycle 3. The cell takes one activation a cycle
    and never stalls.
    """

    operand = OPERAND
    flags: tuple[str, ...] = ("valid", "depthwise", "load", "swap")
    buses: tuple[str, ...] = ("weight", "tap")

    def __init__(self, *, sum_bits: int) -> None:
        super().__init__(
            {
                "west": In(self.activation_layout()),
                "east": Out(self.activation_layout()),
                **{bus: In(self.operand) for bus in self.buses},
                "north": In(signed(sum_bits)),
                "south": Out(signed(sum_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        west = self.west

        # The weight stays in place.
        next_weight = Signal(self.operand, reset_less=True)
        weight_in_use = Signal(self.operand, reset_less=True)
        with m.If(west.load):
            m.d.sync += next_weight.eq(self.incoming_weight())
        with m.If(west.swap):
            m.d.sync += weight_in_use.eq(next_weight)

        # The activation and its flags move east.
        value = Signal(self.operand, reset_less=True)
        flags = Signal(len(self.flags), reset_less=True)
        m.d.sync += value.eq(masked(Mux(west.depthwise, self.tap, west.value), west.valid))
        m.d.sync += flags.eq(Cat(west[flag] for flag in self.flags))
        m.d.comb += self.east.eq(Cat(value, flags))

        # The partial sum moves south, and gains the product.
        total = Signal.like(self.south, reset_less=True)
        m.d.sync += total.eq(self.multiply_add(m, value, weight_in_use))
        m.d.comb += self.south.eq(total)
        return m

    def multiply_add(self, m: Module, value: Value, weight: Value) -> Value:
        """`north + value · weight`, with a pipeline register after the multiplier."""
        product = Signal(signed(2 * OPERAND.width), reset_less=True)
        m.d.sync += product.eq(value * weight)
        return self.north + product

    def incoming_weight(self) -> Value:
        """The weight that `load` copies."""
        return self.weight

    @classmethod
    def activation_layout(cls) -> data.StructLayout:
        """What `west` and `east` carry: an activation's `value`, and its flags."""
        return data.StructLayout({"value": cls.operand, **dict.fromkeys(cls.flags, 1)})


class Bfloat16Cell(Cell):
    """A cell that can also multiply two bfloat16 and add in float32, with the same timing.

    It does so for activations with the `floating` flag. For the others it is an integer cell.
    """

    operand = WIDE_OPERAND
    flags: tuple[str, ...] = (*Cell.flags, "floating")

    def multiply_add(self, m: Module, value: Value, weight: Value) -> Value:
        east = self.east  # the flags that belong to `value`
        integer_product = self.integer_product(value, weight)
        float_product = floats.multiply(m, value[:16], weight[:16]).as_signed()

        product = Signal(signed(32), reset_less=True)
        floating = Signal(reset_less=True)
        # An invalid activation takes the integer product, 0: in floats, 0 times infinity is NaN.
        m.d.sync += product.eq(Mux(east.floating & east.valid, float_product, integer_product))
        m.d.sync += floating.eq(east.floating)
        return Mux(floating, floats.add(m, self.north, product), self.north + product)

    def integer_product(self, value: Value, weight: Value) -> Value:
        return value[: OPERAND.width].as_signed() * weight[: OPERAND.width].as_signed()


class PairCell(Bfloat16Cell):
    """A cell with a second integer multiplier, which doubles its rate in int8.

    The wires that carry a bfloat16 have nearly room for two bytes. So an operand can be a pair of
    neighbouring terms of the sum, and the cell adds both of their products.
    """

    operand = PAIR_OPERAND

    def integer_product(self, value: Value, weight: Value) -> Value:
        second = value[OPERAND.width :].as_signed() * weight[OPERAND.width :].as_signed()
        return super().integer_product(value, weight) + second


class TransposingCell(Cell):
    """A cell that can also load its weight from `across`, a bus that runs along its row.

    It does so when `load` comes with the `transposed` flag. A tile that is sent along the rows
    instead of down the columns lands in the array transposed.
    """

    flags: tuple[str, ...] = (*Cell.flags, "transposed")
    buses = (*Cell.buses, "across")

    def incoming_weight(self) -> Value:
        return Mux(self.west.transposed, self.across, self.weight)


class TransposingBfloat16Cell(TransposingCell, Bfloat16Cell):
    """A transposing cell that also multiplies bfloat16."""

    flags = (*Bfloat16Cell.flags, "transposed")


class TransposingPairCell(TransposingBfloat16Cell, PairCell):
    """A cell with every option."""

    operand = PAIR_OPERAND


def cell_class(
    *, bfloat16: bool = False, transposer: bool = False, int8_pairs: bool = False
) -> type[Cell]:
    """The kind of cell that has these options. `int8_pairs` includes `bfloat16`."""
    if int8_pairs:
        return TransposingPairCell if transposer else PairCell
    if transposer:
        return TransposingBfloat16Cell if bfloat16 else TransposingCell
    return Bfloat16Cell if bfloat16 else Cell
