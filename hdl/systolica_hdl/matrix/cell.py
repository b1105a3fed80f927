"""The multiply-accumulate cell."""

from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..parts import floats
from ..parts.block import Block
from ..parts.pipeline import staged

OPERAND = signed(9)
"""An int8 or a uint8, less its zero point."""
CELL_OPTIONS = ("bfloat16", "transposer")


def cell_options(config: Config) -> dict[str, bool]:
    """The options that are on, as arguments for a cell and for what holds or feeds cells."""
    return {name: True for name in CELL_OPTIONS if getattr(config, name)}


def operand_shape(bfloat16: bool) -> Shape:
    return signed(16) if bfloat16 else OPERAND


def wave_layout(*, bfloat16: bool = False, transposer: bool = False) -> data.StructLayout:
    """What travels along a row of the array, one cell a cycle."""
    flags = ["valid", "depthwise", "load", "swap"]
    flags += ["floating"] * bfloat16 + ["transposed"] * transposer
    return data.StructLayout({"value": operand_shape(bfloat16), **dict.fromkeys(flags, 1)})


def operands(row: Any, lanes: int, coding: Any, bfloat16: bool) -> list[Any]:
    """What the start of a stored row stands for, given `coding_of` its instruction."""
    unsigned, zero_point = coding[0], coding[1 : 1 + OPERAND.width]
    found = []
    for k in range(lanes):
        byte = row.word_select(k, 8)
        value = (Mux(unsigned, byte, byte.as_signed()) - zero_point)[: OPERAND.width].as_signed()
        found.append(Mux(coding[-1], row.word_select(k, 16), value)[:16] if bfloat16 else value)
    return found


def coding_of(op: Any, bfloat16: bool) -> Any:
    return Cat(op.unsigned, op.zero_point, *([op.floating] if bfloat16 else []))


class Cell(Block):
    """Adds one product to the partial sum that passes through it.

    It holds the weight in use and the next one. `west.load` takes the next one from the column's
    `weight` bus, and `west.swap` puts it to use from that wave on. A valid wave multiplies its own
    value or, if `depthwise`, the one on the column's `tap` bus. Other waves carry 0, so they hold
    the product still and add nothing.

    With `bfloat16`, a `floating` wave multiplies bfloat16 and adds in float32. With `transposer`,
    a `transposed` one loads from the row's bus, `across`.

    A wave reaches `east` after 1 cycle. Its product joins the `north` of 2 cycles after its
    arrival, and shows on `south` 1 cycle later. It never stalls.
    """

    def __init__(self, *, sum_bits: int, bfloat16: bool = False, transposer: bool = False) -> None:
        wave = wave_layout(bfloat16=bfloat16, transposer=transposer)
        buses = ("weight", "tap", *["across"] * transposer)
        super().__init__(
            {
                "west": In(wave),
                "east": Out(wave),
                **dict.fromkeys(buses, In(operand_shape(bfloat16))),
                "north": In(signed(sum_bits)),
                "south": Out(signed(sum_bits)),
            }
        )
        self._bfloat16, self._transposer = bfloat16, transposer

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        west, east = self.west, self.east
        offered = (
            Mux(west.transposed, self.across, self.weight) if self._transposer else self.weight
        )
        next_weight = staged(m, offered, enable=west.load)
        weight_in_use = staged(m, next_weight, enable=west.swap)
        value = staged(m, Mux(west.valid, Mux(west.depthwise, self.tap, west.value), 0))
        flags = staged(m, west.as_value()[len(value) :])
        left, right = (each[: OPERAND.width].as_signed() for each in (value, weight_in_use))
        exact = left * right
        if self._bfloat16:
            real = floats.multiply(m, value, weight_in_use).as_signed()
            exact = Mux(east.floating & east.valid, real, exact)
        product = staged(m, exact)
        added = self.north + product
        if self._bfloat16:
            floating = staged(m, east.floating)
            added = Mux(floating, floats.add(m, self.north, product), added)
        total = Signal.like(self.south, reset_less=True)
        m.d.sync += total.eq(added)
        m.d.comb += [east.eq(Cat(value, flags)), self.south.eq(total)]
        return m
